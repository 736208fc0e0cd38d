//! What a stream remembers of its rows.

use super::watch::Watch;
use crate::linalg::{Totals, column_totals};
use crate::matrix::{Factor, Statistics};
use crate::model::{Loss, Scaling};
use crate::runtime::{Result, Workers};

/// It is never changed: each block gives a new one.
pub struct Memory {
    /// Hᵀ. All zero until a positive value has been seen.
    pub components: Factor<f32>,
    /// `XᵀW` under Frobenius. Otherwise the numerator of H's multiplicative update, times H.
    pub cross: Factor<f32>,
    /// The denominator of that update. It has no rows where the totals of W stand for it.
    pub denominator: Factor<f32>,
    /// Of W. In the Gram matrix, a row whose fit has the total s also counts `s^(β-2)` times, as
    /// it does in the curvature of the loss.
    pub w: Totals,
    pub tally: Tally,
    pub watch: Watch,
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub rows: f64,
    /// The rows' total weight, and their weighted count and sum of squares of positive values.
    pub weight: f64,
    pub positives: f64,
    pub squares: f64,
    /// The sum of every block's loss, each before H learnt from it.
    pub loss: f64,
}

impl Tally {
    /// What X is multiplied by in the sums, to keep them within the range of single precision.
    pub fn factor(&self) -> f64 {
        Some((self.positives / self.squares).sqrt())
            .filter(|factor| factor.is_normal())
            .unwrap_or(1.0)
    }

    pub fn scaling(&self) -> Scaling {
        Scaling { factor: self.factor(), ..Scaling::default() }
    }

    /// With the share `kept` of the past, and then a block.
    pub fn followed_by(
        &self,
        kept: f64,
        rows: usize,
        weight: f64,
        statistics: &Statistics,
    ) -> Self {
        Self {
            rows: self.rows + rows as f64,
            weight: kept * self.weight + weight,
            positives: kept * self.positives + statistics.positives,
            squares: kept * self.squares + statistics.squares,
            loss: self.loss,
        }
    }
}

impl Memory {
    /// The rows that the denominator has under this loss.
    pub fn denominator_rows(loss: Loss, columns: usize) -> usize {
        if loss.skips_zeros() { 0 } else { columns }
    }

    pub fn empty(loss: Loss, columns: usize, k: usize) -> Result<Self> {
        Ok(Self {
            components: Factor::zeros(columns, k)?,
            cross: Factor::zeros(columns, k)?,
            denominator: Factor::zeros(Self::denominator_rows(loss, columns), k)?,
            w: Totals::new(k)?,
            tally: Tally::default(),
            watch: Watch::default(),
        })
    }

    /// The memory of the same rows, had column j been multiplied by `ratios[j]`.
    pub fn rescaled(&self, ratios: &[f64], loss: Loss, workers: &Workers) -> Result<Self> {
        // The common part of the change goes to the units, so that the sums stay within range.
        let h = &self.components;
        let before: f64 = column_totals(h, h, workers)?.products.iter().sum();
        let squares = |j: usize| h.row(j).iter().map(|&h| f64::from(h).powi(2)).sum::<f64>();
        let after: f64 = ratios.iter().enumerate().map(|(j, r)| r * r * squares(j)).sum();
        let common = if after > 0.0 { (after / before).sqrt() } else { 1.0 };
        let times = |sums: &Factor<f32>, power: f64| {
            let gains = Vec::from_iter(ratios.iter().map(|ratio| (ratio / common).powf(power)));
            Factor::from_fn(sums.rows(), sums.width(), |j, a| f64::from(sums[(j, a)]) * gains[j])
        };
        Ok(Self {
            components: times(h, 1.0)?,
            cross: times(&self.cross, if loss.is_quadratic() { 1.0 } else { loss.beta() })?,
            denominator: times(&self.denominator, loss.beta() - 1.0)?,
            w: Totals { gram: self.w.gram.cast()?, columns: self.w.columns.clone() },
            tally: Tally { squares: self.tally.squares * common * common, ..self.tally },
            watch: self.watch,
        })
    }

    /// Whether the rows have no use for one of the components from `first` on.
    pub fn has_unused(&self, first: usize) -> bool {
        let squares = &self.w.columns.products;
        let noise = 1e-10 * squares.iter().sum::<f64>();
        squares[first..].iter().any(|&squares| squares < noise)
    }
}
