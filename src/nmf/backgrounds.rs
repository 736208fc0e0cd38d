//! The batches' backgrounds, under Frobenius.
//!
//! Their optimum follows from H and each batch's means of X and of W, so no start carries them:
//! every descent finds them again from its factors.

use super::descent::Problem;
use crate::exec::Source;
use crate::linalg::{BackgroundStep, Write, column_totals, combine, inner, scaled};
use crate::matrix::Factor;
use crate::model::{Backgrounds, Scaling};
use crate::passes::{
    BatchPass, BatchSums, BatchTotals, BatchTotalsOfW, QuadraticPass, QuadraticSums, RescaleW,
};
use crate::runtime::{Real, Result, Workers, zeros};
use std::borrow::Cow::Borrowed;

/// Steps that bring the typical background from zero to its optimum, or near enough.
const FIRST_STEPS: usize = 4;

/// The backgrounds of one descent, in its units.
pub struct BackgroundFit<T> {
    step: BackgroundStep<T>,
    weights: Vec<f64>,
    /// Both with a row for each column of X, and a column for each batch.
    means: Factor<T>,
    backgrounds: Factor<T>,
    typical: Vec<f64>,
    /// With a row for each batch.
    w_sums: Factor<f64>,
}

impl<T: Real> BackgroundFit<T> {
    /// The best for `h` and the blocks' W, if the rows are in batches.
    pub fn new(source: &mut Source, problem: &Problem, h: &Factor<T>) -> Result<Option<Self>> {
        let Some(batches) = source.batches else { return Ok(None) };
        let (scaling, count, workers) = (problem.scaling, batches.count, &source.workers.clone());
        let BatchSums { weights, sums, .. } =
            source.run(&BatchTotals { scaling: Borrowed(scaling), count, with_squares: false })?;
        let mut typical = zeros(h.rows())?;
        for (j, known) in batches.typical.iter().flatten().enumerate() {
            typical[j] = known * scaling.total_gain(j);
        }
        let inverses = Vec::from_iter(weights.iter().map(|&weight| share(1.0, weight)));
        let mut fit = Self {
            step: BackgroundStep::new(&weights, batches)?,
            weights,
            means: scaled(&sums, Some(&inverses), workers)?,
            backgrounds: Factor::zeros(h.rows(), count)?,
            typical,
            w_sums: source.run(&BatchTotalsOfW { model: problem.model(h), count })?,
        };
        for _ in 0..FIRST_STEPS {
            fit.update(h, workers)?;
        }
        Ok(Some(fit))
    }

    /// Runs `pass` on X less the backgrounds. Gives what they add to `‖X‖²`, with their penalty.
    pub fn run(
        &mut self,
        source: &mut Source,
        pass: QuadraticPass<T>,
        sums: &mut QuadraticSums<T>,
    ) -> Result<f64> {
        let workers = &source.workers.clone();
        let shifts = inner(self.backgrounds.view(), pass.model.components.view(), workers)?;
        let mut answer = (std::mem::take(sums), Factor::default());
        let pass = BatchPass { pass, shifts: shifts.cast()? };
        source.run_into(&pass, &mut answer)?;
        (*sums, self.w_sums) = answer;
        let change = self.update(&pass.pass.model.components, workers)?;
        let (backgrounds, w_sums) = (self.backgrounds.view(), self.w_sums.cast()?);
        combine(&mut sums.cross, &[backgrounds], &[w_sums.view()], Write::Subtract, workers)?;
        Ok(change)
    }

    /// In the units that were multiplied by `factor`.
    pub fn finish(self, factor: f64, workers: &Workers) -> Result<Backgrounds> {
        let inverses = vec![factor.recip(); self.weights.len()];
        scaled(&scaled::<T, f64>(&self.backgrounds, None, workers)?, Some(&inverses), workers)
            .map(Backgrounds)
    }

    fn update(&mut self, h: &Factor<T>, workers: &Workers) -> Result<f64> {
        let mean = |a, b| share(self.w_sums[(b, a)], self.weights[b]);
        let mean_w = Factor::from_fn(h.width(), self.weights.len(), mean)?;
        let out = (&mut self.backgrounds, &mut self.typical[..]);
        self.step.apply(out, &self.means, [h.view(), mean_w.view()], workers)
    }
}

/// Empties W, so that the backgrounds start at the batches' means. Components that began on what
/// parts the batches then find nothing there, and turn to what varies within them.
pub fn yield_to_backgrounds<T: Real>(source: &mut Source, k: usize) -> Result<()> {
    if source.batches.is_none() {
        return Ok(());
    }
    source.run(&RescaleW { scales: vec![0.0; k], floors: vec![0.0; k], is_single: T::IS_SINGLE })
}

/// What taking off the backgrounds of `scaling`, if it has any, adds to `‖X‖²`.
pub fn change_of_squares(source: &mut Source, scaling: &Scaling) -> Result<f64> {
    let Some(Backgrounds(backgrounds)) = &scaling.backgrounds else { return Ok(0.0) };
    let (count, plain) = (backgrounds.width(), scaling.without_backgrounds());
    let BatchSums { weights, sums, .. } =
        source.run(&BatchTotals { scaling: Borrowed(&plain), count, with_squares: false })?;
    let squares = column_totals(backgrounds, backgrounds, &source.workers)?.products;
    let cross = column_totals(backgrounds, &sums, &source.workers)?.products;
    Ok((0..count).map(|b| weights[b] * squares[b] - 2.0 * cross[b]).sum())
}

/// A batch of no weight has no mean.
fn share(sum: f64, weight: f64) -> f64 {
    if weight.is_normal() { sum / weight } else { 0.0 }
}
