//! Each column's mean, scatter and range, right even under a huge mean.

use super::{Block, Pass, Source, Sums, TILE_ROWS, Units};
use crate::error::Result;
use crate::kernels::{ColumnSums, sum_dense_columns, sum_sparse_columns};
use crate::matrix::{Csr, Factor, Storage, with_storage};
use crate::memory::ensure_room;
use crate::parallel::{split_by_cost, split_evenly, steps, task_count};
use crate::simd::Real;
use crate::tall::TOUCH;
use serde::{Deserialize, Serialize};

/// A scatter below this share of the sum of squares has lost too many digits to the mean.
const CANCELLED: f64 = 1e-5;
/// Stored cells for each column that repay a group of sparse rows its own sums.
const CELLS_PER_SUM: usize = 20;
/// Columns of a dense tile, few enough for the first-level cache.
const TILE_COLUMNS: usize = 256;

/// What is known of each column, over the cells that are observed, with the rows' weights.
#[derive(Clone, Debug, Default)]
pub struct Moments {
    pub weight: Vec<f64>,
    pub mean: Vec<f64>,
    /// The sum of squared deviations from the mean.
    pub scatter: Vec<f64>,
    pub least: Vec<f64>,
    pub greatest: Vec<f64>,
}

impl Moments {
    /// One pass, and a second about the mean only if some column needs it.
    pub fn of(source: &mut Source, stored_only: bool) -> Result<Self> {
        ensure_room(source.shape().1 as f64 * 3.0 * size_of::<ColumnSums>() as f64)?;
        let sums = source.run(&ShiftedSums { shift: None, stored_only })?;
        let moments = Self::from_sums(&sums, |_| 0.0);
        let is_cancelled = |(column, &scatter): (&ColumnSums, &f64)| {
            column.least < column.greatest && scatter < CANCELLED * column.squares
        };
        if !sums.iter().zip(&moments.scatter).any(is_cancelled) {
            return Ok(moments);
        }
        let sums = source.run(&ShiftedSums { shift: Some(moments.mean.clone()), stored_only })?;
        let Self { weight, mean, scatter, .. } = Self::from_sums(&sums, |j| moments.mean[j]);
        Ok(Self { weight, mean, scatter, ..moments })
    }

    fn from_sums(sums: &[ColumnSums], shift: impl Fn(usize) -> f64) -> Self {
        let mut moments = Self::default();
        for (j, column) in sums.iter().enumerate() {
            let (mean, scatter) = if column.weight == 0.0 {
                (0.0, 0.0)
            } else if column.least == column.greatest {
                // Exactly, so that a constant column is exactly zero once centred.
                (column.least, 0.0)
            } else {
                let mean = column.sum / column.weight;
                (mean, (column.squares - mean * column.sum).max(0.0))
            };
            moments.weight.push(column.weight);
            moments.mean.push(shift(j) + mean);
            moments.scatter.push(scatter);
            moments.least.push(column.least);
            moments.greatest.push(column.greatest);
        }
        moments
    }
}

/// The sums of each column less `shift`.
#[derive(Serialize, Deserialize)]
pub struct ShiftedSums {
    shift: Option<Vec<f64>>,
    /// Whether a sparse block's unstored cells are left out, rather than read as zeros.
    stored_only: bool,
}

impl Sums for Vec<ColumnSums> {
    fn add(&mut self, later: Self) {
        self.iter_mut().zip(&later).for_each(|(column, later)| column.add(later));
    }
}

impl Pass for ShiftedSums {
    type Sums = Vec<ColumnSums>;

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
        let units = Units::new(self.shift.clone(), None);
        let x = block.read::<f64>(&units)?;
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
                        let weights = x.weights.map(|weights| &weights[rows.clone()]);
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
        let affordable = (layout.stored() / (CELLS_PER_SUM * columns.max(1))).max(1);
        let count = task_count(layout.work_before(rows, 2 * TOUCH)).min(affordable);
        let groups = split_by_cost(rows, 1 << count.ilog2(), |row| layout.cells_before(row));
        let parts = workers.map(groups, |group| {
            let mut stored = vec![(ColumnSums::EMPTY, 0.0); columns];
            for rows in steps(group.clone(), 16 * TILE_ROWS) {
                workers.check()?;
                let weights = block.weights.map(|weights| &weights[rows.clone()]);
                sum_sparse_columns(&mut stored, x.slice_rows(rows), shift, weights);
            }
            // Added in the order that a full column's weights are, so that the two cancel exactly.
            let total = block.weights.map_or(group.len() as f64, |weights| {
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
