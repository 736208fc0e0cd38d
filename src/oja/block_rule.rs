//! Oja's rule for a block of rows, with no learning rate.
//!
//! The past is a sketch S = Q Λ^½ whose S Sᵀ stands for the scatter so far. With the new centred
//! rows B, the step Q ← orth(QΛ + BᵀBQ) is one step of subspace iteration on M = [Sᵀ; B], and is
//! repeated until Λ is true. The iterate is kept on M's short side, as an orthonormal U with
//! S ← MᵀU, so nothing as long as a row of X is ever orthogonalised.

use crate::error::Result;
use crate::kernels::{Write, add_widened, multiply, scale_rows};
use crate::matrix::{Factor, padded};
use crate::parallel::Workers;
use crate::simd::Real;
use crate::source::Rows;
use crate::svd::{leading_pairs, leading_values};
use crate::tall::{
    Orthonormal, for_tiles, from_array, inner, orthonormalize, product, random, scaled,
};

/// The variances count as true once a step raises none of the wanted ones by more than this share.
const SETTLED: f64 = 0.03;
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

/// The rows of M. Only the products with the new rows are in `T`.
pub struct Stack<'a, T> {
    /// As columns: the sketch, and the shift of the mean.
    pub past: &'a Factor<f64>,
    /// Centred. The square roots of their weights multiply them.
    pub rows: Rows<'a, 'a, T>,
}

impl<T: Real> Stack<'_, T> {
    /// The sketch of `width` columns that keeps most of M, settled in its `wanted` leading ones.
    /// None if `T` is too coarse for it.
    pub fn compress(&self, width: usize, wanted: usize, seed: u64) -> Result<Option<Factor<f64>>> {
        let (workers, past) = (&self.rows.workers, self.past.width());
        let height = past + self.rows.shape().0;
        if height <= width {
            let all = Factor::from_fn(height, width, |i, j| f64::from(i == j))?;
            // Turned to its principal axes, or the sketch would be the user's rows, one by one.
            return (!T::IS_SINGLE).then(|| shorten(&self.back(&all)?, width, workers)).transpose();
        }
        // The old sketch, with a little of the new rows, which may be orthogonal to all of it.
        let mut left = random::<f64>(height, width, seed, workers)?;
        let stir = STIR / (width as f64).sqrt();
        left.update(|i, j, draw| if i < past { f64::from(i == j) } else { stir * draw });
        if past >= width {
            left = self.forward(&self.back(&left)?)?;
        }
        let (mut variances, mut steps) = (vec![0.0; wanted], 0);
        loop {
            orthonormalize(&mut left, &[], Orthonormal::Fully, workers)?;
            let sketch = self.back(&left)?;
            let gram = inner(sketch.view(), sketch.view(), workers)?;
            let gathered = leading_values(gram.view(), width, workers)?;
            if T::IS_SINGLE && gathered[width - 1] <= COARSE * gathered[0] {
                return Ok(None);
            }
            let is_settled =
                |(old, new): (&f64, &f64)| new - old <= SETTLED * new + 1e-14 * gathered[0];
            steps += 1;
            if steps == MAX_STEPS || variances.iter().zip(&gathered).all(is_settled) {
                return Ok(Some(sketch));
            }
            variances.copy_from_slice(&gathered[..wanted]);
            // The unwanted variances lie between 0 and the least one kept. Centring that range on
            // zero nearly doubles the rate at which they fade.
            let (image, shift) = (self.forward(&sketch)?, gathered[width - 1].max(0.0) / 2.0);
            left.update(|i, j, value| image[(i, j)] - shift * value);
        }
    }

    /// `M Z`.
    fn forward(&self, sketch: &Factor<f64>) -> Result<Factor<f64>> {
        let workers = &self.rows.workers;
        let top = inner(self.past.view(), sketch.view(), workers)?;
        let bottom = self.weigh(self.rows.times(scaled(sketch, None, workers)?.view())?);
        let mut stacked = Factor::zeros(top.rows() + bottom.rows(), top.width())?;
        let mut view = stacked.view_mut();
        view.slice_mut(0..top.rows()).copy_from(top.view());
        add_widened(view.slice_mut(top.rows()..top.rows() + bottom.rows()), bottom.view());
        Ok(stacked)
    }

    /// `MᵀU`.
    fn back(&self, left: &Factor<f64>) -> Result<Factor<f64>> {
        let (workers, past) = (&self.rows.workers, self.past.width());
        let bottom = from_array(left.view().slice(past..left.rows()).array(), workers)?;
        let mut of_rows = Factor::default();
        self.rows.transposed_times(self.weigh(bottom).view(), &mut of_rows)?;
        let mut sketch = Factor::zeros(self.past.rows(), left.width())?;
        for_tiles(
            &mut sketch,
            past * padded::<f64>(left.width()),
            workers,
            |columns, mut tile| {
                let own = self.past.view().slice(columns.clone());
                multiply(tile.reborrow(), own, left.view().slice(0..past), Write::Replace);
                add_widened(tile, of_rows.view().slice(columns));
            },
        )?;
        Ok(sketch)
    }

    fn weigh(&self, mut scores: Factor<T>) -> Factor<T> {
        if let Some(weights) = self.rows.weights {
            let roots = Vec::from_iter(weights.iter().map(|weight| weight.sqrt()));
            scale_rows(scores.view_mut(), &roots);
        }
        scores
    }
}
