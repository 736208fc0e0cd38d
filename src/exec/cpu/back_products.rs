//! Sums over the rows of a block, with a result for each column: `XᵀW` and its like.

use super::{Rows, TILE_ROWS};
use crate::kernels::{Strided, Write, add_outer, gather, multiply, scatter};
use crate::linalg::{self, TOUCH};
use crate::matrix::{Factor, Panel, PanelMut, padded};
use crate::runtime::{Real, Result, split_evenly, steps, task_count};
use std::ops::Range;

/// Columns of a dense block that one task multiplies back.
const BAND_COLUMNS: usize = 256;
/// Rows between checks for cancellation in a scatter.
const SCATTER_ROWS: usize = 1024;

impl<T: Real> Rows<'_, '_, T> {
    /// `out = XᵀW`, without the rows' weights.
    pub fn transposed_times(&self, w: Panel<T>, out: &mut Factor<T>) -> Result<()> {
        let (width, workers) = (w.width(), &self.workers);
        out.ensure_shape(self.shape().1, width)?;
        if let Some(transposed) = self.transposed() {
            let chunks = transposed.layout().row_chunks(w.stride(), TOUCH * w.stride());
            workers.map(chunks.iter().zip(out.split(&chunks)), |(columns, out)| {
                gather(out, transposed.slice_rows(columns.clone()), w);
                Ok(())
            })?;
        } else if let Some(x) = self.sparse() {
            let bands = self.scatter_bands(w.stride());
            workers.map(bands.iter().zip(out.split(&bands)), |(band, mut out)| {
                out.clear();
                self.for_scattered_rows(|rows| {
                    scatter(out.reborrow(), x.slice_rows(rows.clone()), band, w.slice(rows));
                })
            })?;
        } else {
            let buffer = || self.tile_buffer(BAND_COLUMNS);
            self.sum_over_tiles(
                &mut [out],
                BAND_COLUMNS,
                buffer,
                |buffer, rows, columns, outs| {
                    let x = Strided::transposed(self.tile(rows, columns, buffer));
                    multiply(outs[0].reborrow(), x, w.slice(rows.clone()), Write::Add);
                },
            )?;
        }
        self.take_off_offset(w, out)
    }

    /// Completes `out = XᵀW` if the offset was left out of it.
    pub fn take_off_offset(&self, w: Panel<T>, out: &mut Factor<T>) -> Result<()> {
        let Some(offset) = self.late_offset() else { return Ok(()) };
        let sums = self.column_sums(w, |_| -1.0)?;
        linalg::for_tiles(out, 0, &self.workers, |columns, tile| {
            add_outer(tile, |j| offset[columns.start + j], sums.view());
        })
    }

    /// Bands of columns for a scatter into rows of `stride` values: one for each thread, since each
    /// band must search every row for its entries.
    pub fn scatter_bands(&self, stride: usize) -> Vec<Range<usize>> {
        let layout = self.sparse().expect("only a sparse block scatters").layout();
        layout.column_bands(self.workers.threads_for(layout.work_before(self.shape().0, stride)))
    }

    /// Calls `job` on runs of rows, in order, with a check for cancellation between them.
    pub fn for_scattered_rows(&self, mut job: impl FnMut(Range<usize>)) -> Result<()> {
        steps(0..self.shape().0, SCATTER_ROWS).try_for_each(|rows| {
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
        let ((rows, columns), width, count) = (self.shape(), outs[0].width(), outs.len());
        let work = rows * columns * (padded::<T>(width) + TOUCH);
        let (wanted, workers) = (task_count(work), &self.workers.for_work(work));
        let bands: Vec<_> = steps(0..columns, tile_columns).collect();
        // Bands need no partial sums; groups of rows do, so there are only as many as are needed.
        let groups = (wanted / bands.len()).min(rows / summed_rows(width)).max(1);
        let groups = split_evenly(rows, 1 << groups.ilog2(), TILE_ROWS);
        let partial = |_| Factor::zeros(columns, width);
        let mut partials =
            (count..count * groups.len()).map(partial).collect::<Result<Vec<_>>>()?;

        let mut panels: Vec<_> = (outs.iter_mut().map(|out| &mut **out).chain(&mut partials))
            .map(|factor| factor.split(&bands).into_iter())
            .collect();
        let mut tasks = Vec::new();
        for (group, panels) in groups.iter().zip(panels.chunks_mut(count)) {
            for band in &bands {
                let outs = Vec::from_iter(panels.iter_mut().filter_map(Iterator::next));
                tasks.push((group, band, outs));
            }
        }
        workers.map_with(tasks, make_scratch, |scratch, (group, band, mut outs)| {
            outs.iter_mut().for_each(PanelMut::clear);
            steps(group.clone(), TILE_ROWS).try_for_each(|rows| {
                job(scratch, &rows, band, &mut outs);
                workers.check()
            })
        })?;
        drop(panels);
        for (i, out) in outs.iter_mut().enumerate().filter(|_| groups.len() > 1) {
            linalg::for_tiles(out, TOUCH * groups.len() * width, workers, |columns, mut tile| {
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
    (16 * width).max(256)
}
