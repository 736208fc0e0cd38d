//! Sums over the rows of a block, with a result for each column: `XᵀW` and its like.

use super::gram_products::groups;
use super::{Rows, SPARSE_TILE};
use crate::kernels::{Strided, Write, add_outer, gather, multiply, scatter};
use crate::linalg::for_tiles;
use crate::matrix::{Factor, Panel, PanelMut, padded};
use crate::runtime::{
    Partition, Real, Result, Split, TILE_ROWS, TOUCH, nothing, steps, task_count,
};
use std::ops::Range;

/// Columns of a dense block that one task multiplies back.
const BAND_COLUMNS: usize = 256;
/// A partial sum is at least this many times smaller than the rows that it comes from.
const ROWS_PER_SUM: usize = 16;
/// A group of rows with this many entries in a column hardly feels its partial sum. Up to this many
/// such groups are made, since they cost less than bands do.
const ENTRIES_PER_GROUP: usize = 64;
const AMPLE_GROUPS: usize = 64;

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
            self.scatter_into(&mut [&mut *out], |rows, band, outs| {
                scatter(outs[0].reborrow(), x.tile(rows)?.csr(), band, w.slice(rows.clone()));
                Ok(())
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

    /// Whether groups of rows can afford sums of their own, for a factor of ordinary width.
    pub fn scatters_well(&self) -> bool {
        const ORDINARY: usize = 32;
        self.matrix.layout().is_some_and(|layout| groups::<T>(layout, ORDINARY).is_some())
    }

    /// Sets `outs`, which have a row for each column of a sparse X, to what `job` adds for some rows
    /// and a band of columns. Groups of rows keep sums of their own if they can. Bands make up for
    /// too few groups, at the price of a search in every row for its entries.
    pub fn scatter_into(
        &self,
        outs: &mut [&mut Factor<T>],
        job: impl Fn(&Range<usize>, &Range<usize>, &mut [PanelMut<T>]) -> Result<()> + Sync,
    ) -> Result<()> {
        let (layout, workers) = (self.matrix.layout().expect("the block is sparse"), &self.workers);
        let (rows, columns) = layout.shape();
        let width = outs.iter().map(|out| out.view().stride()).sum();
        let threads = workers.threads_for(layout.work_before(rows, width));
        let groups = groups::<T>(layout, width).map(|usual| {
            let cheap = (layout.stored() / (ENTRIES_PER_GROUP * columns.max(1))).min(AMPLE_GROUPS);
            let finer = layout.partition(width, 0).at_most(cheap);
            if finer.count() > usual.count() { finer } else { usual }
        });
        let bands =
            layout.column_bands(threads.div_ceil(groups.as_ref().map_or(1, Partition::count)));
        let zero = |band: &Range<usize>| -> Result<Vec<_>> {
            outs.iter().map(|out| partial_sum(band.len(), out.width())).collect()
        };
        let sums = groups.map(|groups| {
            groups.reduce_bands(&bands, workers, nothing, zero, |(), sums, rows, band| {
                job(&rows, band, &mut Vec::from_iter(sums.iter_mut().map(Factor::view_mut)))
            })
        });
        let mut panels = Vec::from_iter(outs.iter_mut().map(|out| out.view_mut()));
        let tasks = bands.tasks().map(|band| {
            (Vec::from_iter(panels.iter_mut().map(|all| all.take_rows(band.len()))), band)
        });
        if let Some(sums) = sums.transpose()? {
            let copiers = workers.for_work(TOUCH * columns * width);
            let copied = copiers.map(tasks.zip(sums), |((outs, _), sums)| {
                outs.into_iter().zip(sums).for_each(|(mut out, sum)| out.copy_from(sum.view()));
                Ok(())
            });
            return copied.map(drop);
        }
        let outcomes = workers.map(tasks, |(mut outs, band)| {
            outs.iter_mut().for_each(PanelMut::clear);
            steps(0..rows, TILE_ROWS)
                .try_for_each(|rows| job(&rows, &band, &mut outs).and(workers.check()))
        });
        outcomes.map(drop)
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

/// Zeros to add to.
pub fn partial_sum<T: Real>(rows: usize, width: usize) -> Result<Factor<T>> {
    let mut partial = Factor::zeros(rows, width)?;
    // Written before it is read, or the system would map each fresh page twice.
    partial.view_mut().clear();
    Ok(partial)
}

/// Rows of a dense block that repay a partial sum of their own, in time and in memory.
pub fn summed_rows(width: usize) -> usize {
    ROWS_PER_SUM * width.max(padded::<f32>(1))
}
