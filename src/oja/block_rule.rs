//! Oja's rule for a block of rows, with no learning rate.
//!
//! The past is a sketch S = Q Λ^½ whose S Sᵀ stands for the scatter so far. With the new centred
//! rows B, the step Q ← orth(QΛ + BᵀBQ) is one step of subspace iteration on M = [Sᵀ; B], and is
//! repeated until Λ is true. The iterate is kept on M's short side, as an orthonormal U with
//! S ← MᵀU, so nothing as long as a row of X is ever orthogonalised.

use crate::exec::Source;
use crate::linalg::{
    Orthonormal, from_array, inner, leading_pairs, leading_values, orthonormalize, product,
    product_plus, random, scale_each_row, scaled,
};
use crate::matrix::Factor;
use crate::model::Scaling;
use crate::passes::{BackProduct, Operands, Pieces, Product};
use crate::runtime::{Real, Result, Workers};

/// The variances count as true once a step raises none of the wanted ones by more than this share.
const SETTLED: f64 = 0.03;
/// Below this share of the largest variance, a rise is rounding error.
const NOISE: f64 = 1e-14;
/// How much of the new rows goes into the first iterate.
const STIR: f64 = 0.3;
const MAX_STEPS: usize = 12;
/// If the least variance kept is this share of the largest, what a sketch drops dwarfs the rounding
/// of single precision.
const COARSE: f64 = 1e-5;

/// The `width` columns that keep most of the sketch `past`.
pub fn shorten(past: &Factor<f64>, width: usize, workers: &Workers) -> Result<Factor<f64>> {
    let gram = inner(past.view(), past.view(), workers)?;
    product(past.view(), &leading_pairs(gram.view(), width, workers)?.vectors, workers)
}

/// The rows of M.
pub struct Stack<'s, 'a> {
    /// As columns: the sketch, and the shift of the mean.
    pub past: &'s Factor<f64>,
    /// The new rows, which `scaling` centre.
    pub source: &'s mut Source<'a>,
    pub scaling: &'s Scaling,
    /// The square roots of their sample weights.
    pub roots: Option<&'s [f64]>,
}

impl Stack<'_, '_> {
    /// The sketch of `width` columns that keeps most of M, settled in its `wanted` leading ones.
    /// Only the products with the new rows are in `T`. None if that is too coarse.
    pub fn compress<T: Real>(
        &mut self,
        width: usize,
        wanted: usize,
        seed: u64,
    ) -> Result<Option<Factor<f64>>> {
        let (workers, past) = (&self.source.workers.clone(), self.past.width());
        let height = past + self.source.shape().0;
        if height <= width {
            let all = Factor::from_fn(height, width, |i, j| f64::from(i == j))?;
            // Turned to its principal axes, or the sketch would be the user's rows, one by one.
            return (!T::IS_SINGLE)
                .then(|| shorten(&self.back::<T>(&all)?, width, workers))
                .transpose();
        }
        // The old sketch, with a little of the new rows, which may be orthogonal to all of it.
        let mut left = random::<f64>(height, width, seed, workers)?;
        let stir = STIR / (width as f64).sqrt();
        left.update(|i, j, draw| if i < past { f64::from(i == j) } else { stir * draw });
        if past >= width {
            let sketch = self.back::<T>(&left)?;
            left = self.forward::<T>(&sketch)?;
        }
        let (mut variances, mut steps) = (vec![0.0; wanted], 0);
        loop {
            orthonormalize(&mut left, &[], Orthonormal::Fully, workers)?;
            let sketch = self.back::<T>(&left)?;
            let gram = inner(sketch.view(), sketch.view(), workers)?;
            let gathered = leading_values(gram.view(), width, workers)?;
            if T::IS_SINGLE && gathered[width - 1] <= COARSE * gathered[0] {
                return Ok(None);
            }
            let is_settled =
                |(old, new): (&f64, &f64)| new - old <= SETTLED * new + NOISE * gathered[0];
            steps += 1;
            if steps == MAX_STEPS || variances.iter().zip(&gathered).all(is_settled) {
                return Ok(Some(sketch));
            }
            variances.copy_from_slice(&gathered[..wanted]);
            // The unwanted variances lie between 0 and the least one kept. Centring that range on
            // zero nearly doubles the rate at which they fade.
            let (image, shift) = (self.forward::<T>(&sketch)?, gathered[width - 1].max(0.0) / 2.0);
            left.update(|i, j, value| image[(i, j)] - shift * value);
        }
    }

    /// `M Z`.
    fn forward<T: Real>(&mut self, sketch: &Factor<f64>) -> Result<Factor<f64>> {
        let narrow = scaled::<f64, T>(sketch, None, &self.source.workers)?;
        let scores = self.source.run(&Product(Operands::often(self.scaling, &narrow)))?.joined()?;
        let workers = &self.source.workers;
        let top = inner(self.past.view(), sketch.view(), workers)?;
        Pieces(vec![top, scaled(&self.weigh(scores)?, None, workers)?]).joined()
    }

    /// `MᵀU`.
    fn back<T: Real>(&mut self, left: &Factor<f64>) -> Result<Factor<f64>> {
        let (top, bottom) = (0..self.past.width(), self.past.width()..left.rows());
        let bottom =
            self.weigh::<T>(from_array(left.view().slice(bottom).array(), &self.source.workers)?)?;
        let of_rows = self.source.run(&BackProduct(Operands::often(self.scaling, &bottom)))?;
        product_plus(self.past.view(), left.view().slice(top), &of_rows, &self.source.workers)
    }

    fn weigh<T: Real>(&self, mut scores: Factor<T>) -> Result<Factor<T>> {
        if let Some(roots) = self.roots {
            scale_each_row(&mut scores, roots, &self.source.workers)?;
        }
        Ok(scores)
    }
}
