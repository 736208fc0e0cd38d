//! How much of a loss each row and column could claim, and weights that cap the loudest rows.

use super::survey::for_cells;
use super::{Block, Pass, Sums};
use crate::error::Result;
use crate::matrix::{Matrix, with_storage};
use crate::memory::zeros;
use crate::tall::{TOUCH, chunks, for_values, summing_chunks};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Measures a row or column by `Σ weight (gain x)^β` over its positive entries.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Loudness {
    pub beta: f64,
    /// For each column.
    pub gain: Vec<f64>,
}

/// Lowers the weight of each row that is louder than `level`, until it is not.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct RowCap {
    pub loudness: Loudness,
    pub level: f64,
}

/// How many positive values there are in each octave.
#[derive(Default, Serialize, Deserialize)]
pub struct Octaves(BTreeMap<i32, usize>);

#[derive(Default, Serialize, Deserialize)]
pub struct Levels {
    pub rows: Octaves,
    pub columns: Vec<f64>,
    /// The sum of the rows' weights.
    pub weight: f64,
}

impl Octaves {
    pub fn of(values: &[f64]) -> Self {
        let mut octaves = Self::default();
        for &value in values {
            octaves.count(value);
        }
        octaves
    }

    fn count(&mut self, value: f64) {
        if value.is_normal() {
            *self.0.entry(value.log2().ceil() as i32).or_default() += 1;
        }
    }

    /// The top of the octave that holds the quantile `share`, or 0 if nothing was counted.
    pub fn quantile(&self, share: f64) -> f64 {
        let mut left = share * self.0.values().sum::<usize>() as f64;
        let found = self.0.iter().find(|&(_, &count)| {
            left -= count as f64;
            left <= 0.0
        });
        found.map_or(0.0, |(&octave, _)| 2_f64.powi(octave))
    }
}

impl Sums for Levels {
    fn add(&mut self, later: Self) {
        for (octave, count) in later.rows.0 {
            *self.rows.0.entry(octave).or_default() += count;
        }
        self.columns.iter_mut().zip(later.columns).for_each(|(sum, term)| *sum += term);
        self.weight += later.weight;
    }
}

impl Loudness {
    /// The loudness of a row of this weight. `visit` gets each column's part of it.
    fn of_row(&self, x: Matrix, row: usize, weight: f64, mut visit: impl FnMut(usize, f64)) -> f64 {
        let mut total = 0.0;
        with_storage!(x, x => for_cells(x, row, |column, value| {
            let value = value.max(0.0) * self.gain[column];
            let part = weight * match self.beta {
                2.0 => value * value,
                1.0 => value,
                beta => if value > 0.0 { value.powf(beta) } else { 0.0 },
            };
            total += part;
            visit(column, part);
        }));
        total
    }
}

fn row_work(matrix: Matrix) -> usize {
    4 * TOUCH * matrix.stored().div_ceil(matrix.shape().0.max(1))
}

impl Pass for Loudness {
    type Sums = Levels;

    fn run(&self, block: &mut Block, sums: &mut Levels) -> Result<()> {
        let (matrix, (rows, columns)) = (block.matrix, block.matrix.shape());
        // Each task's sums take no more room than its entries.
        let least_rows = (16 * rows).saturating_mul(columns) / matrix.stored().max(1);
        let parts =
            block.workers.map(summing_chunks(rows, row_work(matrix), least_rows), |rows| {
                let mut part = Levels { columns: zeros(columns)?, ..Levels::default() };
                for row in rows {
                    block.workers.check()?;
                    let weight = block.weights.map_or(1.0, |weights| weights[row]);
                    let total = self.of_row(matrix, row, weight, |j, term| part.columns[j] += term);
                    part.rows.count(total);
                    part.weight += weight;
                }
                Ok(part)
            })?;
        *sums = Levels { columns: zeros(columns)?, ..Levels::default() };
        for part in parts {
            sums.add(part);
        }
        Ok(())
    }
}

impl RowCap {
    /// The block's weights under this cap.
    pub(super) fn weights(&self, block: &Block) -> Result<Vec<f64>> {
        let (matrix, rows) = (block.matrix, block.matrix.shape().0);
        let mut capped = zeros(rows)?;
        for_values(&mut capped, chunks(rows, row_work(matrix)), &block.workers, |rows, capped| {
            for (row, capped) in rows.zip(capped) {
                let weight = block.weights.map_or(1.0, |weights| weights[row]);
                *capped =
                    weight.min(self.level / self.loudness.of_row(matrix, row, 1.0, |_, _| ()));
            }
            Ok(())
        })?;
        Ok(capped)
    }
}
