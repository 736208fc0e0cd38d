//! The length of each row of a block.

use super::Rows;
use crate::kernels::{add_row_squares, scan};
use crate::matrix::Panel;
use crate::runtime::{Real, Result, nothing, steps, zeros};
use std::ops::Range;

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

impl<T: Real> Rows<'_, '_, T> {
    /// `½ ‖x - w H‖²` for each row of a tile, from its W, `W H Hᵀ` and `X Hᵀ`.
    pub fn quadratic_losses(
        &self,
        rows: &Range<usize>,
        [w, fitted, b]: [Panel<T>; 3],
        losses: &mut [f64],
    ) -> Result<()> {
        if let Some(x) = self.sparse() {
            let tile = x.tile(rows)?;
            losses
                .iter_mut()
                .enumerate()
                .for_each(|(row, sum)| *sum = scan(tile.csr().row(row).1).squares);
        } else {
            let mut buffer = self.tile_buffer(TILE_COLUMNS)?;
            for columns in steps(0..self.shape().1, TILE_COLUMNS) {
                let mut tile = buffer.scratch(rows.len(), columns.len());
                self.load(rows, &columns, tile.reborrow());
                losses
                    .iter_mut()
                    .enumerate()
                    .for_each(|(row, sum)| *sum += scan(tile.row_mut(row)).squares);
            }
        }
        for (row, loss) in losses.iter_mut().enumerate() {
            let terms = w.row(row).iter().zip(fitted.row(row)).zip(b.row(row));
            let model = terms.map(|((w, fitted), b)| w.wide() * (fitted.wide() - 2.0 * b.wide()));
            *loss = 0.5 * (*loss + model.sum::<f64>());
        }
        Ok(())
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
            let tile = x.tile(&rows)?;
            for (row, length) in out.iter_mut().enumerate() {
                let (columns, values) = tile.csr().row(row);
                let (mut stored, mut unstored) = (0.0, of_zeros);
                for (column, value) in columns.columns().zip(values) {
                    let mean = offset.map_or(0.0, |all| all[column]);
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
