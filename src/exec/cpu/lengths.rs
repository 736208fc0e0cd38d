//! The length of each row of a block.

use super::Rows;
use crate::kernels::add_row_squares;
use crate::runtime::{Result, nothing, steps, zeros};

/// Columns of a dense tile, few enough for the first-level cache.
const TILE_COLUMNS: usize = 64;

/// A sum that keeps what rounding loses, so that a huge term can be taken out again.
#[derive(Clone, Copy, Default)]
struct LongSum {
    rounded: f64,
    lost: f64,
}

impl LongSum {
    /// Knuth's two-sum.
    fn plus(self, term: f64) -> Self {
        let rounded = self.rounded + term;
        let kept = rounded - self.rounded;
        Self { rounded, lost: self.lost + ((self.rounded - (rounded - kept)) + (term - kept)) }
    }
}

impl Rows<'_, '_, f64> {
    pub fn squared_lengths(&self) -> Result<Vec<f64>> {
        let (mut lengths, partition) = (zeros(self.shape().0)?, self.partition(1, 0));
        let offset = self.late_offset();
        let of_zeros = offset
            .into_iter()
            .flatten()
            .fold(LongSum::default(), |sum, mean| sum.plus(mean * mean));
        let (out, buffer) = (&mut lengths[..], || self.tile_buffer(TILE_COLUMNS));
        partition.reduce(&self.workers, out, buffer, nothing, |buffer, (), rows, out| {
            let Some(x) = self.sparse() else {
                for columns in steps(0..self.shape().1, TILE_COLUMNS) {
                    let mut tile = buffer.scratch(rows.len(), columns.len());
                    self.load(&rows, &columns, tile.reborrow());
                    add_row_squares(out, tile.view(), None);
                }
                return Ok(());
            };
            for (length, (columns, values)) in out.iter_mut().zip(rows.map(|row| x.row(row))) {
                let (mut stored, mut unstored) = (0.0, of_zeros);
                for (&column, value) in columns.iter().zip(values) {
                    let mean = offset.map_or(0.0, |all| all[column as usize]);
                    (stored, unstored) =
                        (stored + (value - mean).powi(2), unstored.plus(-mean * mean));
                }
                *length = stored + (unstored.rounded + unstored.lost);
            }
            Ok(())
        })?;
        Ok(lengths)
    }
}
