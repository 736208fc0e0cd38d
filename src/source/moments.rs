//! Each column's mean, scatter and range, right even under a huge mean.

use super::{Block, Pass, Source, Sums, TILE_ROWS, Units};
use crate::error::Result;
use crate::kernels::{ColumnSums, sum_dense_columns, sum_sparse_columns};
use crate::matrix::{Csr, Factor, Storage, with_storage};
use crate::memory::ensure_room;
use crate::parallel::{carve, split_evenly, steps, task_count};
use crate::simd::Real;
use crate::tall::TOUCH;
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// A scatter below this share of the sum of squares has lost too many digits to the mean.
const CANCELLED: f64 = 1e-5;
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
        let add = |mut total: Vec<_>, part| {
            Sums::add(&mut total, part);
            total
        };
        Ok(parts.into_iter().reduce(add).expect("there is always a group"))
    }

    fn of_sparse<U: Real>(&self, x: Csr<U>, block: &Block) -> Result<Vec<ColumnSums>> {
        let ((rows, columns), weights) = (x.layout().shape(), block.weights);
        let workers = &block.workers;
        let bands = x.layout().column_bands(workers.threads_for(x.layout().work_before(rows, 32)));
        // Added in the order that a full column's weights are, so that the two cancel exactly.
        let total =
            weights.map_or(rows as f64, |weights| weights.iter().fold(0.0, |sum, w| sum + w));
        let mut sums = vec![ColumnSums::EMPTY; columns];
        let tasks = bands.iter().zip(carve(&mut sums, bands.iter().map(Range::len)));
        workers.map(tasks, |(band, out)| {
            let (mut stored, shift) =
                (vec![(ColumnSums::EMPTY, 0.0); band.len()], self.shift.as_deref());
            for rows in steps(0..rows, 16 * TILE_ROWS) {
                workers.check()?;
                let weights = weights.map(|weights| &weights[rows.clone()]);
                sum_sparse_columns(&mut stored, x.slice_rows(rows), band, shift, weights);
            }
            for ((out, (sums, weight)), column) in out.iter_mut().zip(stored).zip(band.clone()) {
                *out = sums;
                if !self.stored_only && weight < total {
                    out.include(shift.map_or(0.0, |shift| -shift[column]), total - weight);
                }
            }
            Ok(())
        })?;
        Ok(sums)
    }
}
