//! Oja's rule for a block of rows, with no learning rate.
//!
//! The past is a sketch S = Q Λ^½ whose S Sᵀ stands for the scatter so far. With the new centred
//! rows B, the step Q ← orth(QΛ + BᵀBQ) is one step of subspace iteration on M = [Sᵀ; B], and is
//! repeated until Λ is true. The iterate is kept on M's short side, as an orthonormal U with
//! S ← MᵀU, so nothing as long as a row of X is ever orthogonalised.

use crate::error::Result;
use crate::kernels::{Write, eigen, scale_rows};
use crate::matrix::{Factor, Panel};
use crate::parallel::Workers;
use crate::source::Rows;
use crate::tall::{Orthonormal, combine, for_tiles, inner, orthonormalize, product, random};
use std::borrow::Cow;

/// The variances count as true once a step raises none of the wanted ones by more than this share.
const SETTLED: f64 = 0.03;
/// How much of the new rows goes into the first iterate.
const STIR: f64 = 0.3;
const MAX_STEPS: usize = 12;

/// The rows of M.
pub struct Stack<'a> {
    /// As columns: the sketches, and the shift of the mean.
    pub past: &'a Factor<f64>,
    /// Centred. The square roots of their weights multiply them.
    pub rows: Option<&'a Rows<'a, 'a, f64>>,
    /// The squared scale of each column: the metric in which variance is measured.
    pub metric: Option<&'a [f64]>,
    pub workers: &'a Workers<'a>,
}

impl Stack<'_> {
    /// The sketch of `width` columns that keeps most of M, settled in its `wanted` leading ones.
    pub fn compress(&self, width: usize, wanted: usize, seed: u64) -> Result<Factor<f64>> {
        let workers = self.workers;
        let height = self.past.width() + self.rows.map_or(0, |rows| rows.shape().0);
        if height <= width {
            return self.back(&Factor::from_fn(height, width, |i, j| f64::from(i == j))?);
        }
        if self.rows.is_none() {
            let pairs = eigen(self.forward(self.past)?.view(), workers)?;
            return self.back(&pairs.vectors.select(&Vec::from_iter(0..width))?);
        }
        // The old sketch, with a little of the new rows, which may be orthogonal to all of it.
        let (mut left, past) = (random::<f64>(height, width, seed, workers)?, self.past.width());
        let stir = STIR / (width as f64).sqrt();
        left.update(|i, j, draw| if i < past { f64::from(i == j) } else { stir * draw });
        if past >= width {
            left = self.forward(&self.back(&left)?)?;
        }
        let mut variances = vec![0.0; wanted];
        for _ in 1..MAX_STEPS {
            orthonormalize(&mut left, &[], Orthonormal::Fully, workers)?;
            let sketch = self.back(&left)?;
            let gathered = self.variances(&sketch)?;
            let is_settled =
                |(old, new): (&f64, &f64)| new - old <= SETTLED * new + 1e-14 * gathered[0];
            if variances.iter().zip(&gathered).all(is_settled) {
                return Ok(sketch);
            }
            variances.copy_from_slice(&gathered[..wanted]);
            // The unwanted variances lie between 0 and the least one kept. Centring that range on zero
            // nearly doubles the rate at which they fade.
            let (image, shift) = (self.forward(&sketch)?, gathered[width - 1].max(0.0) / 2.0);
            left.update(|i, j, value| image[(i, j)] - shift * value);
        }
        orthonormalize(&mut left, &[], Orthonormal::Fully, workers)?;
        self.back(&left)
    }

    fn variances(&self, sketch: &Factor<f64>) -> Result<Vec<f64>> {
        let gram = inner(sketch.view(), self.measured(sketch)?.view(), self.workers)?;
        Ok(eigen(gram.view(), self.workers)?.values)
    }

    fn measured<'s>(&self, sketch: &'s Factor<f64>) -> Result<Cow<'s, Factor<f64>>> {
        let Some(metric) = self.metric else { return Ok(Cow::Borrowed(sketch)) };
        let mut measured = Factor::zeros(sketch.rows(), sketch.width())?;
        for_tiles(&mut measured, 0, self.workers, |rows, mut tile| {
            tile.copy_from(sketch.view().slice(rows.clone()));
            scale_rows(tile, &metric[rows]);
        })?;
        Ok(Cow::Owned(measured))
    }

    /// `M Z`, in the metric.
    fn forward(&self, sketch: &Factor<f64>) -> Result<Factor<f64>> {
        let measured = self.measured(sketch)?;
        let top = inner(self.past.view(), measured.view(), self.workers)?;
        let Some(rows) = self.rows else { return Ok(top) };
        let bottom = self.weigh(rows.times(measured.view())?);
        let mut stacked = Factor::zeros(top.rows() + bottom.rows(), top.width())?;
        let mut view = stacked.view_mut();
        view.slice_mut(0..top.rows()).copy_from(top.view());
        view.slice_mut(top.rows()..top.rows() + bottom.rows()).copy_from(bottom.view());
        Ok(stacked)
    }

    /// `MᵀU`.
    fn back(&self, left: &Factor<f64>) -> Result<Factor<f64>> {
        let Some(rows) = self.rows else { return product(self.past.view(), left, self.workers) };
        let (top, bottom): (Panel<f64>, _) = (
            left.view().slice(0..self.past.width()),
            left.view().slice(self.past.width()..left.rows()),
        );
        let mut weighted = Factor::zeros(bottom.rows(), bottom.width())?;
        weighted.view_mut().copy_from(bottom);
        let mut sketch = Factor::default();
        rows.transposed_times(self.weigh(weighted).view(), &mut sketch)?;
        combine(&mut sketch, &[self.past.view()], &[top], Write::Add, self.workers)?;
        Ok(sketch)
    }

    fn weigh(&self, mut scores: Factor<f64>) -> Factor<f64> {
        if let Some(weights) = self.rows.and_then(|rows| rows.weights) {
            scale_rows(
                scores.view_mut(),
                &Vec::from_iter(weights.iter().map(|weight| weight.sqrt())),
            );
        }
        scores
    }
}
