//! Sums over the rows of a block, with a result for each column: `XᵀW` and its like.

use super::{Rows, SPARSE_TILE};
use crate::kernels::{Strided, Write, add_outer, gather, multiply, scatter};
use crate::linalg::for_tiles;
use crate::matrix::{Factor, Panel, PanelMut, padded};
use crate::runtime::{Partition, Real, Result, Split, TILE_ROWS, TOUCH, steps, task_count};
use std::ops::Range;

/// Columns of a dense block that one task multiplies back.
const BAND_COLUMNS: usize = 256;
/// A partial sum is at least this many times smaller than the rows that it comes from.
const ROWS_PER_SUM: usize = 16;

impl<T: Real> Rows<'_, '_, T> {
    /// `out = XᵀW`, without the rows' weights.
    pub fn transposed_times(&self, w: Panel<T>, out: &mut Factor<T>) -> Result<()> {
        let (width, workers) = (w.width(), &self.workers);
        out.ensure_shape(self.shape().1, width)?;
        if let Some(transposed) = self.transposed() {
            let partition = transposed.layout().partition(w.stride(), TOUCH * w.stride());
            partition.tiled(SPARSE_TILE).for_each(workers, out.view_mut(), |columns, out| {
                gather(out, transposed.slice_rows(columns), w);
            })?;
        } else if let Some(x) = self.sparse() {
            let bands = self.scatter_bands(w.stride());
            workers.map(bands.split(out.view_mut()), |(band, mut out)| {
                out.clear();
                self.for_scattered_rows(|rows| {
                    scatter(out.reborrow(), x.slice_rows(rows.clone()), &band, w.slice(rows));
                })
            })?;
        } else {
            let (outs, buffer) = (&mut [&mut *out], || self.tile_buffer(BAND_COLUMNS));
            self.sum_over_tiles(outs, BAND_COLUMNS, buffer, |buffer, rows, columns, outs| {
                let x = Strided::transposed(self.tile(rows, columns, buffer));
                multiply(outs[0].reborrow(), x, w.slice(rows.clone()), Write::Add);
            })?;
        }
        self.take_off_offset(w, out)
    }

    /// Completes `out = XᵀW` if the offset was left out of it.
    pub fn take_off_offset(&self, w: Panel<T>, out: &mut Factor<T>) -> Result<()> {
        let Some(offset) = self.late_offset() else { return Ok(()) };
        let sums = self.column_sums(w, |_| -1.0)?;
        for_tiles(out, 0, &self.workers, |columns, tile| {
            add_outer(tile, |j| offset[columns.start + j], sums.view());
        })
    }

    /// Bands of columns for a scatter into rows of `stride` values: one for each thread, since each
    /// band must search every row for its entries.
    pub fn scatter_bands(&self, stride: usize) -> Partition {
        let layout = self.sparse().expect("only a sparse block scatters").layout();
        layout.column_bands(self.workers.threads_for(layout.work_before(self.shape().0, stride)))
    }

    /// Calls `job` on runs of rows, in order, with a check for cancellation between them.
    pub fn for_scattered_rows(&self, mut job: impl FnMut(Range<usize>)) -> Result<()> {
        steps(0..self.shape().0, SPARSE_TILE).try_for_each(|rows| {
            job(rows);
            self.workers.check()
        })
    }

    /// Sets `outs`, which have a row for each column of X, to what `job` adds for each tile of X.
    pub fn sum_over_tiles<Scratch>(
        &self,
        outs: &mut [&mut Factor<T>],
        tile_columns: usize,
        make_scratch: impl Fn() -> Result<Scratch> + Sync,
        job: impl Fn(&mut Scratch, &Range<usize>, &Range<usize>, &mut [PanelMut<T>]) + Sync,
    ) -> Result<()> {
        let ((rows, columns), count) = (self.shape(), outs.len());
        let width = outs.iter().map(|out| out.width()).max().unwrap_or(0);
        let row_work = columns * (padded::<T>(width) + TOUCH);
        let workers = &self.workers.for_work(rows * row_work);
        // Bands need no partial sums; groups of rows do, so there are only as many as are needed.
        let needed = task_count(rows * row_work) / columns.div_ceil(tile_columns).max(1);
        let groups = Partition::even(rows, row_work).at_most(needed.min(rows / summed_rows(width)));
        let partial = |at: usize| Factor::zeros(columns, outs[at % count].width());
        let mut partials =
            (count..count * groups.count()).map(partial).collect::<Result<Vec<_>>>()?;

        let factors = outs.iter_mut().map(|out| &mut **out).chain(&mut partials);
        let (mut panels, mut tasks) = (Vec::from_iter(factors.map(Factor::view_mut)), Vec::new());
        for (group, panels) in groups.tasks().zip(panels.chunks_mut(count)) {
            for band in steps(0..columns, tile_columns) {
                let outs = Vec::from_iter(panels.iter_mut().map(|all| all.take_rows(band.len())));
                tasks.push((group.clone(), band, outs));
            }
        }
        workers.map_with(tasks, make_scratch, |scratch, (group, band, mut outs)| {
            outs.iter_mut().for_each(PanelMut::clear);
            steps(group, TILE_ROWS).try_for_each(|rows| {
                job(scratch, &rows, &band, &mut outs);
                workers.check()
            })
        })?;
        for (i, out) in outs.iter_mut().enumerate().filter(|_| groups.count() > 1) {
            let row_work = TOUCH * groups.count() * width;
            for_tiles(out, row_work, workers, |columns, mut tile| {
                for partial in partials.iter().skip(i).step_by(count) {
                    tile.add(partial.view().slice(columns.clone()));
                }
            })?;
        }
        Ok(())
    }
}

/// Rows of a dense block that repay a partial sum of their own, in time and in memory.
pub fn summed_rows(width: usize) -> usize {
    ROWS_PER_SUM * width.max(padded::<f32>(1))
}
