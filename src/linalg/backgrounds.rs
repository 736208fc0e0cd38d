//! The batches' backgrounds, given what the model leaves of their means.

use crate::kernels::{Write, multiply};
use crate::matrix::{Factor, Panel};
use crate::model::Batches;
use crate::runtime::{Partition, Real, Result, TOUCH, Workers, nothing};
use crate::simd::dispatch;

/// Batches that are summed side by side. A padded row holds a whole number of them.
const LANES: usize = 8;

/// For each column of X, minimises `Σ n_b (r_b - a_b)² + Σ κ_b (a_b - ā)²` over `a_b ≥ 0`, where
/// batch b has weight `n_b` and its mean residual is `r_b`.
pub struct BackgroundStep<T> {
    /// The rows are `n_b`, `κ_b`, the trust `t = n_b / (n_b + κ_b)`, and `1 - t`.
    constants: Factor<T>,
    learns_typical: bool,
}

impl<T: Real> BackgroundStep<T> {
    pub fn new(weights: &[f64], batches: &Batches) -> Result<Self> {
        let constants = Factor::from_fn(4, weights.len(), |row, b| {
            let (own, prior) = (weights[b], batches.pull(weights[b]));
            [own, prior, own / (own + prior), prior / (own + prior)][row]
        })?;
        Ok(Self { constants, learns_typical: batches.typical.is_none() })
    }

    /// Sets the `backgrounds` for the residuals `means - h mean_w`, all with a row for each column
    /// of X, and moves ā. Gives what they add to `‖X‖²`, their penalty included.
    pub fn apply(
        &self,
        (backgrounds, typical): (&mut Factor<T>, &mut [f64]),
        means: &Factor<T>,
        [h, mean_w]: [Panel<T>; 2],
        workers: &Workers,
    ) -> Result<f64> {
        let row_work = means.view().stride() * (h.width() + 2 * TOUCH) + 16 * TOUCH;
        let (partition, out) =
            (Partition::even(means.rows(), row_work), (backgrounds.view_mut(), typical));
        partition.reduce(
            workers,
            out,
            nothing,
            || Ok(0.0),
            |(), sum, rows, (mut tile, typical)| {
                let means = means.view().slice(rows.clone());
                tile.copy_from(means);
                multiply(tile.reborrow(), h.slice(rows), mean_w, Write::Subtract);
                dispatch!(_isa => for (row, typical) in typical.iter_mut().enumerate() {
                    let residuals = tile.padded_row_mut(row);
                    if self.learns_typical {
                        *typical = self.newton_step(residuals, T::of(*typical));
                    }
                    *sum += self.settle(residuals, means.padded_row(row), T::of(*typical));
                });
                Ok(())
            },
        )
    }

    #[inline(always)]
    fn constants(&self) -> [&[[T; LANES]]; 4] {
        [0, 1, 2, 3].map(|row| self.constants.view().padded_row(row).as_chunks().0)
    }

    /// Toward the ā that is the mean of its backgrounds. Exact once the same ones stay at zero.
    #[inline(always)]
    fn newton_step(&self, residuals: &[T], typical: T) -> f64 {
        let [_, _, trust, rest] = self.constants();
        let (mut above, mut below) = ([T::zero(); LANES], [T::zero(); LANES]);
        for ((r, trust), rest) in residuals.as_chunks::<LANES>().0.iter().zip(trust).zip(rest) {
            for i in 0..LANES {
                let is_free = trust[i] * r[i] + rest[i] * typical >= T::zero();
                above[i] += if is_free { trust[i] * r[i] } else { T::zero() };
                below[i] += trust[i] + if is_free { T::zero() } else { rest[i] };
            }
        }
        (total(above) / total(below)).max(0.0)
    }

    /// Turns residuals into backgrounds.
    #[inline(always)]
    fn settle(&self, residuals: &mut [T], means: &[T], typical: T) -> f64 {
        let ([weight, prior, trust, rest], mut sums) = (self.constants(), [T::zero(); LANES]);
        let pairs = residuals.as_chunks_mut::<LANES>().0.iter_mut();
        for (at, (r, mean)) in pairs.zip(means.as_chunks::<LANES>().0).enumerate() {
            let [weight, prior, trust, rest] = [weight[at], prior[at], trust[at], rest[at]];
            for i in 0..LANES {
                let free = trust[i] * r[i] + rest[i] * typical;
                let a = if free > T::zero() { free } else { T::zero() };
                sums[i] += weight[i] * a * (a - mean[i] - mean[i])
                    + prior[i] * (a - typical) * (a - typical);
                r[i] = a;
            }
        }
        total(sums)
    }
}

#[inline(always)]
fn total<T: Real>(lanes: [T; LANES]) -> f64 {
    lanes.iter().map(|lane| lane.wide()).sum()
}
