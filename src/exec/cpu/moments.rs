//! Each column's mean, scatter and range, right even under a huge mean.

use super::{Block, Run, TILE_ROWS};
use crate::kernels::{sum_dense_columns, sum_sparse_columns};
use crate::linalg::TOUCH;
use crate::matrix::{ColumnSums, Csr, Factor, Storage, with_storage};
use crate::model::Scaling;
use crate::passes::{ShiftedSums, Sums};
use crate::runtime::{Real, Result, split_by_cost, split_evenly, steps, task_count};

/// Stored entries for each column that repay a group of sparse rows its own sums.
const ENTRIES_PER_SUM: usize = 20;
/// Columns of a dense tile, few enough for the first-level cache.
const TILE_COLUMNS: usize = 256;

impl Run for ShiftedSums {
    fn run(&self, block: &mut Block, sums: &mut Self::Sums) -> Result<()> {
        *sums = with_storage!(block.matrix, x => match x {
            Storage::Dense(_) => self.of_dense(block)?,
            Storage::Sparse(x) => self.of_sparse(x, block)?,
        });
        Ok(())
    }
}

impl ShiftedSums {
    fn of_dense(&self, block: &mut Block) -> Result<Vec<ColumnSums>> {
        let scaling = Scaling::new(self.shift.clone(), None);
        let x = block.read::<f64>(&scaling)?;
        let (rows, columns) = x.shape();
        let groups = task_count(rows * columns * 2 * TOUCH).min(rows / (2 * TILE_ROWS)).max(1);
        let parts = x.workers.map_with(
            split_evenly(rows, 1 << groups.ilog2(), 16),
            || Factor::zeros(rows.min(TILE_ROWS), columns.min(TILE_COLUMNS)),
            |buffer, group| {
                let mut sums = vec![ColumnSums::EMPTY; columns];
                for rows in steps(group, TILE_ROWS) {
                    x.workers.check()?;
                    for band in steps(0..columns, TILE_COLUMNS) {
                        let mut tile = buffer.scratch(rows.len(), band.len());
                        x.load(&rows, &band, tile.reborrow());
                        let weights = x.sample_weights.map(|weights| &weights[rows.clone()]);
                        sum_dense_columns(&mut sums[band], tile.view(), weights);
                    }
                }
                Ok(sums)
            },
        )?;
        Ok(added(parts))
    }

    fn of_sparse<U: Real>(&self, x: Csr<U>, block: &Block) -> Result<Vec<ColumnSums>> {
        let (layout, shift, workers) = (x.layout(), self.shift.as_deref(), &block.workers);
        let (rows, columns) = layout.shape();
        let affordable = (layout.stored() / (ENTRIES_PER_SUM * columns.max(1))).max(1);
        let count = task_count(layout.work_before(rows, 2 * TOUCH)).min(affordable);
        let groups = split_by_cost(rows, 1 << count.ilog2(), |row| layout.entries_before(row));
        let parts = workers.map(groups, |group| {
            let mut stored = vec![(ColumnSums::EMPTY, 0.0); columns];
            for rows in steps(group.clone(), 16 * TILE_ROWS) {
                workers.check()?;
                let weights = block.sample_weights.map(|weights| &weights[rows.clone()]);
                sum_sparse_columns(&mut stored, x.slice_rows(rows), shift, weights);
            }
            // Added in the order that a full column's weights are, so that the two cancel exactly.
            let total = block.sample_weights.map_or(group.len() as f64, |weights| {
                weights[group].iter().fold(0.0, |sum, weight| sum + weight)
            });
            let with_zeros = |(column, (mut sums, weight)): (usize, (ColumnSums, f64))| {
                if !self.stored_only && weight < total {
                    sums.include(shift.map_or(0.0, |shift| -shift[column]), total - weight);
                }
                sums
            };
            Ok(stored.into_iter().enumerate().map(with_zeros).collect())
        })?;
        Ok(added(parts))
    }
}

fn added(parts: Vec<Vec<ColumnSums>>) -> Vec<ColumnSums> {
    let add = |mut total: Vec<_>, part| {
        Sums::add(&mut total, part);
        total
    };
    parts.into_iter().reduce(add).expect("there is always a group")
}
