//! Each column's mean, scatter and range, right even under a huge mean.

use super::{Block, ENTRIES_PER_SUM, Run, by_columns, for_entries};
use crate::kernels::{sum_dense_columns, sum_sparse_columns};
use crate::matrix::{ColumnSums, Csr, EntryWeights, Factor, Storage, with_storage};
use crate::model::Scaling;
use crate::passes::ShiftedSums;
use crate::runtime::{Partition, Real, Result, TILE_ROWS, TOUCH, nothing, steps};
use std::ops::Range;

/// Columns of a dense tile, few enough for the first-level cache.
const TILE_COLUMNS: usize = 256;

impl Run for ShiftedSums {
    fn run(&self, block: &mut Block, sums: &mut Self::Sums) -> Result<()> {
        if let Some(weights) = block.entry_weights {
            *sums = with_storage!(block.matrix, x => self.by_credit(x, weights, block)?);
            return Ok(());
        }
        *sums = with_storage!(block.matrix, x => match x {
            Storage::Dense(_) => self.of_dense(block)?,
            Storage::Sparse(x) => self.of_sparse(x, block)?,
        });
        Ok(())
    }
}

impl ShiftedSums {
    /// Over the stored entries, of which the doubtful count for less.
    fn by_credit<U: Real>(
        &self,
        x: Storage<U>,
        weights: EntryWeights,
        block: &Block,
    ) -> Result<Vec<ColumnSums>> {
        let zero = || Ok(vec![ColumnSums::EMPTY; block.matrix.shape().1]);
        by_columns(block.matrix, 8 * TOUCH).sum(&block.workers, zero, |sums, rows| {
            let (row, mut places) = (rows.start, 0..);
            let weight = block.sample_weights.map_or(1.0, |weights| weights[row]);
            for_entries(x, row, |column, value| {
                let credit = weights.credit(row, places.next().unwrap_or_default(), column);
                if !value.is_nan() {
                    let shift = self.shift.as_ref().map_or(0.0, |shift| shift[column]);
                    sums[column].include(value - shift, weight * credit);
                }
            });
        })
    }

    fn of_dense(&self, block: &mut Block) -> Result<Vec<ColumnSums>> {
        let scaling = Scaling::new(self.shift.clone(), None);
        let x = block.read::<f64>(&scaling)?;
        let (rows, columns) = x.shape();
        let groups = Partition::even(rows, 2 * TOUCH * columns).no_shorter_than(2 * TILE_ROWS);
        let bands = Partition::ending_at(steps(0..columns, TILE_COLUMNS).map(|band| band.end));
        let buffer = || Factor::zeros(rows.min(TILE_ROWS), columns.min(TILE_COLUMNS));
        let zero = |band: &Range<usize>| Ok(vec![ColumnSums::EMPTY; band.len()]);
        let workers = &x.workers.for_work(2 * TOUCH * rows * columns);
        let sums =
            groups.reduce_bands(&bands, workers, buffer, zero, |buffer, sums, rows, band| {
                let mut tile = buffer.scratch(rows.len(), band.len());
                x.load(&rows, band, tile.reborrow());
                sum_dense_columns(sums, tile.view(), x.weights(&rows));
                Ok(())
            })?;
        Ok(sums.concat())
    }

    fn of_sparse<U: Real>(&self, x: Csr<U>, block: &Block) -> Result<Vec<ColumnSums>> {
        let (layout, shift, workers) = (x.layout(), self.shift.as_deref(), &block.workers);
        let columns = layout.shape().1;
        let affordable = layout.stored() / (ENTRIES_PER_SUM * columns.max(1));
        let groups = layout.partition(2 * TOUCH, 0).at_most(affordable).untiled();
        let zero = || Ok(vec![ColumnSums::EMPTY; columns]);
        groups.reduce(workers, (), nothing, zero, |(), sums, group, ()| {
            let mut stored = vec![(ColumnSums::EMPTY, 0.0); columns];
            for rows in steps(group.clone(), TILE_ROWS) {
                workers.check()?;
                let weights = block.sample_weights.map(|weights| &weights[rows.clone()]);
                sum_sparse_columns(&mut stored, x.slice_rows(rows), shift, weights);
            }
            // Added in the order that a full column's weights are, so that the two cancel exactly.
            let total = block.sample_weights.map_or(group.len() as f64, |weights| {
                weights[group].iter().fold(0.0, |sum, weight| sum + weight)
            });
            for (column, (sums, (mut own, weight))) in sums.iter_mut().zip(stored).enumerate() {
                if !self.stored_only && weight < total {
                    own.include(shift.map_or(0.0, |shift| -shift[column]), total - weight);
                }
                *sums = own;
            }
            Ok(())
        })
    }
}
