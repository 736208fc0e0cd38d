//! How much of a loss each row and column could claim, and weights that cap the loudest rows.

use super::{Block, ENTRIES_PER_SUM, Run, by_entries, for_entries};
use crate::matrix::{Matrix, with_storage};
use crate::passes::{Levels, Loudness, RowCap};
use crate::runtime::{Result, TOUCH, zeros};

/// What an entry's part costs, counted in multiply-adds.
const ENTRY_WORK: usize = 4 * TOUCH;

impl Loudness {
    /// The loudness of a row of this weight. `visit` gets each column's part of it.
    fn of_row(&self, x: Matrix, row: usize, weight: f64, mut visit: impl FnMut(usize, f64)) -> f64 {
        let mut total = 0.0;
        with_storage!(x, x => for_entries(x, row, |column, value| {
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

impl Run for Loudness {
    fn run(&self, block: &mut Block, sums: &mut Levels) -> Result<()> {
        let (matrix, (rows, columns)) = (block.matrix, block.matrix.shape());
        let least_rows = (ENTRIES_PER_SUM * rows).saturating_mul(columns) / matrix.stored().max(1);
        let partition = by_entries(matrix, ENTRY_WORK).no_shorter_than(least_rows).tiled(1);
        let zero = || Ok(Levels { columns: zeros(columns)?, ..Levels::default() });
        *sums = partition.sum(&block.workers, zero, |sums, rows| {
            let weight = block.sample_weights.map_or(1.0, |weights| weights[rows.start]);
            let total = self.of_row(matrix, rows.start, weight, |j, term| sums.columns[j] += term);
            sums.rows.count(total);
            sums.weight += weight;
        })?;
        Ok(())
    }
}

impl RowCap {
    /// The block's weights under this cap.
    pub fn weights(&self, block: &Block) -> Result<Vec<f64>> {
        let (matrix, rows) = (block.matrix, block.matrix.shape().0);
        let mut capped = zeros(rows)?;
        let partition = by_entries(matrix, ENTRY_WORK);
        partition.for_each(&block.workers, &mut capped[..], |rows, capped| {
            for (row, capped) in rows.zip(capped) {
                let weight = block.sample_weights.map_or(1.0, |weights| weights[row]);
                *capped =
                    weight.min(self.level / self.loudness.of_row(matrix, row, 1.0, |_, _| ()));
            }
        })?;
        Ok(capped)
    }
}
