//! How much of a loss each row and column could claim, and weights that cap the loudest rows.

use super::{Block, Run, by_columns, by_entries, for_entries};
use crate::matrix::with_storage;
use crate::passes::{Levels, Loudness, RowCap};
use crate::runtime::{Result, TOUCH, zeros};

/// What an entry's part costs, counted in multiply-adds.
const ENTRY_WORK: usize = 4 * TOUCH;

impl Loudness {
    /// The loudness of a row of this weight. `visit` gets each column's part of it.
    fn of_row(
        &self,
        block: &Block,
        row: usize,
        weight: f64,
        mut visit: impl FnMut(usize, f64),
    ) -> f64 {
        let (mut total, mut place) = (0.0, 0);
        with_storage!(block.matrix, x => for_entries(x, row, |column, value| {
            let weight = weight * block.entry_weights.map_or(1.0, |all| all.at(row, place));
            place += 1;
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
        let (partition, columns) = (by_columns(block.matrix, ENTRY_WORK), block.matrix.shape().1);
        let zero = || Ok(Levels { columns: zeros(columns)?, ..Levels::default() });
        *sums = partition.sum(&block.workers, zero, |sums, rows| {
            let weight = block.sample_weights.map_or(1.0, |weights| weights[rows.start]);
            let total = self.of_row(block, rows.start, weight, |j, term| sums.columns[j] += term);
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
                *capped = weight.min(self.level / self.loudness.of_row(block, row, 1.0, |_, _| ()));
            }
        })?;
        Ok(capped)
    }
}
