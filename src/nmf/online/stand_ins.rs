//! A few rows that stand for all that a stream has seen.
//!
//! The past rows are near W H, and what a change of H costs them depends, to second order, only on
//! the Gram matrix of W. So the k rows R H will do, for any R with that Gram matrix.

use super::Online;
use super::memory::Memory;
use crate::linalg::{column_totals, eigen, product, scaled};
use crate::matrix::{Factor, Matrix, Selection, Storage};
use crate::runtime::{Result, Workers};

pub struct StandIns {
    /// The rows, as columns, in the user's units.
    transposed: Factor<f64>,
    /// Those that stand for anything, and how many rows each stands for.
    used: Vec<usize>,
    weights: Vec<f64>,
}

impl StandIns {
    /// Each row gets the mean total of the real ones, so that penalties bear on it alike.
    pub fn of(online: &Online, memory: &Memory, kept: f64, workers: &Workers) -> Result<Self> {
        let mut h = scaled::<f32, f64>(&memory.components, None, workers)?;
        if !online.loss.divergence.allows_zeros() {
            // These losses allow no zero in a row.
            h = online.smoothed(h, &memory.tally, workers)?;
        }
        let (k, sums) = (h.width(), column_totals(&h, &h, workers)?.sums);
        let total_of = |w: &[f64]| w.iter().zip(&sums).map(|(w, h)| w * h).sum::<f64>();
        let mean = total_of(&memory.w.columns.sums) / memory.tally.weight;
        let root = non_negative_root(&memory.w.gram, workers)?;
        let totals = Vec::from_iter((0..k).map(|row| total_of(root.row(row))));
        let weight = |row: usize| kept * totals[row].powi(2) / mean.powf(online.loss.beta());
        let used = Vec::from_iter((0..k).filter(|&row| weight(row).is_normal()));
        let size = mean / memory.tally.factor();
        let mixing = Factor::from_fn(k, k, |a, row| {
            if weight(row).is_normal() { root[(row, a)] * size / totals[row] } else { 0.0 }
        })?;
        let weights = used.iter().map(|&row| weight(row)).collect();
        Ok(Self { transposed: product(h.view(), &mixing, workers)?, used, weights })
    }

    /// These rows above some `rows` of `matrix`, and the weights of all.
    pub fn above(
        &self,
        matrix: Matrix,
        rows: &[usize],
        weights: impl Iterator<Item = f64>,
        workers: &Workers,
    ) -> Result<(Selection<f64>, Vec<f64>)> {
        let own = Matrix::Double(Storage::Dense(self.transposed.view().array().reversed_axes()));
        let stack = Selection::of(&[(own, &self.used), (matrix, rows)], workers)?;
        Ok((stack, self.weights.iter().copied().chain(weights).collect()))
    }
}

/// R ≥ 0 with `RᵀR` near `gram`, and equal to it on the diagonal: the square root of the cosines,
/// whose few negative entries are small.
fn non_negative_root(gram: &Factor<f64>, workers: &Workers) -> Result<Factor<f64>> {
    let k = gram.rows();
    let lengths = Vec::from_iter((0..k).map(|a| gram[(a, a)].max(0.0).sqrt()));
    let cosine = |a: usize, b: usize| gram[(a, b)] / lengths[a] / lengths[b];
    let cosines =
        Factor::from_fn(k, k, |a, b| Some(cosine(a, b)).filter(|c| c.is_finite()).unwrap_or(0.0))?;
    let pairs = eigen(cosines.view(), workers)?;
    let right =
        Factor::from_fn(k, k, |i, a| pairs.values[i].max(0.0).sqrt() * pairs.vectors[(a, i)])?;
    let mut root = product(pairs.vectors.view(), &right, workers)?;
    root.update(|_, _, value| value.max(0.0));
    let squares = column_totals(&root, &root, workers)?.products;
    root.update(
        |_, a, value| if value > 0.0 { value * lengths[a] / squares[a].sqrt() } else { 0.0 },
    );
    Ok(root)
}
