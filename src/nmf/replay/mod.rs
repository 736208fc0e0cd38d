//! The solvers that scikit-learn names, with its arithmetic, floors and stopping rules.

mod transform;

use super::run::{Fit, Limits, Observer, exact_if_cancelled};
use crate::exec::Source;
use crate::linalg::{
    QuadraticStep, Rule, Update, column_totals, inner, scaled, update_components, update_factor,
};
use crate::matrix::{Factor, Statistics};
use crate::model::{
    Constraint, Divergence, Loss, Model, Penalty, Scaling, Strengths, Terms, error_of,
};
use crate::passes::{
    GradientPass, GradientSums, QuadraticPass, QuadraticSums, SetW, TakeW, TotalLoss,
};
use crate::runtime::{Real, Result};
use std::borrow::Cow::{Borrowed, Owned};

/// scikit-learn's floor, in either precision.
const FLOOR: f64 = f32::EPSILON as f64;
/// The multiplicative solver looks at the error only this often.
const CHECK_INTERVAL: usize = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    CoordinateDescent,
    Multiplicative,
}

/// One run of a replayed solver.
pub struct Replay<'a> {
    pub method: Method,
    pub beta: f64,
    pub strengths: Strengths,
    pub limits: Limits,
    pub scaling: &'a Scaling,
    /// Of X in `scaling`.
    pub statistics: Statistics,

    pub observer: &'a dyn Observer,
}

/// What one iteration reports.
struct Progress {
    violation: f64,
    /// The loss, if the iteration learnt it for free.
    loss: Option<f64>,
}

impl Replay<'_> {
    /// Improves both factors. `h` is Hᵀ.
    pub fn fit<T: Real>(&self, source: &mut Source, w: Factor<T>, mut h: Factor<T>) -> Result<Fit> {
        let workers = &source.workers.clone();
        source.run(&SetW { scaling: Borrowed(self.scaling), w: Owned(w) })?;
        let mut curve = Vec::new();
        let iterations = if self.loss().is_quadratic() {
            let (mut gram, mut sums) =
                (inner(h.view(), h.view(), workers)?, QuadraticSums::default());
            self.iterate(source, &mut h, &mut curve, |source, h, _| {
                let pass = QuadraticPass {
                    model: self.model(h),
                    gram: Borrowed(&gram),
                    rule: self.rule(h)?,
                    momentum: None,
                };
                source.run_into(&pass, &mut sums)?;
                let step = QuadraticStep::new(
                    &self.rule(h)?,
                    &sums.w.gram,
                    &Penalty::uniform(h.width(), self.strengths.on_h),
                )?;
                let updated = update_factor(h, &sums.cross, &step, None, workers)?;
                let loss = updated.loss(self.statistics.squares, &sums.w.gram);
                gram = updated.totals.gram;
                Ok(Progress { violation: sums.violation + updated.violation, loss: Some(loss) })
            })?
        } else {
            let (mut totals, mut sums) = (column_totals(&h, &h, workers)?, GradientSums::default());
            let penalty = Penalty::uniform(h.width(), self.strengths.on_h);
            self.iterate(source, &mut h, &mut curve, |source, h, _| {
                source.run_into(&self.gradient_pass(h, &totals.sums, 0.0, true), &mut sums)?;
                let rule = (&self.update::<T>(self.beta <= 1.0), self.loss(), &penalty);
                totals = update_components(
                    (h, None),
                    sums.parts(),
                    rule,
                    &Constraint::default(),
                    workers,
                )?;
                Ok(Progress { violation: 0.0, loss: None })
            })?
        };
        let components = scaled(&h, None, workers)?;
        drop(h);
        let error = error_of(self.divergence(source, &components)?);
        let weights = Some(source.run(&TakeW(self.model(&components)))?.joined()?);
        let is_converged = iterations < self.limits.max_iterations;
        Ok(Fit { components, w: weights, error, curve, iterations, is_converged, ..Fit::default() })
    }

    /// Calls `step`, with the number of iterations done, until the method's rule says to stop.
    fn iterate<T: Real>(
        &self,
        source: &mut Source,
        h: &mut Factor<T>,
        curve: &mut Vec<f64>,
        mut step: impl FnMut(&mut Source, &mut Factor<T>, usize) -> Result<Progress>,
    ) -> Result<usize> {
        let Limits { max_iterations, tolerance, .. } = self.limits;
        let first_error =
            if self.checks_error_after(0) { error_of(self.divergence(source, h)?) } else { 0.0 };
        let (mut last_error, mut first_violation) = (first_error, None);
        for iteration in 1..=max_iterations {
            let progress = step(source, h, iteration - 1)?;
            curve.extend(progress.loss.map(error_of));
            self.observer.iteration(progress.loss.map(error_of))?;
            if self.method != Method::Multiplicative {
                let first = *first_violation.get_or_insert(progress.violation);
                if self.is_settled(first, progress.violation) {
                    return Ok(iteration);
                }
            } else if self.checks_error_after(iteration) {
                let error = error_of(self.divergence(source, h)?);
                if first_error == 0.0 || (last_error - error) / first_error < tolerance {
                    return Ok(iteration);
                }
                last_error = error;
            }
        }
        Ok(max_iterations)
    }

    /// Coordinate descent's stopping rule, on the sizes of the first projected gradient and the
    /// last.
    fn is_settled(&self, first: f64, last: f64) -> bool {
        first == 0.0 || last / first <= self.limits.tolerance
    }

    fn checks_error_after(&self, iteration: usize) -> bool {
        self.method == Method::Multiplicative
            && self.limits.tolerance > 0.0
            && iteration.is_multiple_of(CHECK_INTERVAL)
    }

    fn loss(&self) -> Loss {
        Loss::of(Divergence::of(self.beta))
    }

    fn terms(&self) -> Terms {
        Terms { divergence: self.loss().divergence, floor: FLOOR, cutoff: FLOOR, as_squares: false }
    }

    fn model<'m, T: Real>(&'m self, h: &'m Factor<T>) -> Model<'m, T> {
        Model::new(self.scaling, self.loss(), h, Penalty::uniform(h.width(), self.strengths.on_w))
    }

    fn rule<T: Real>(&self, h: &Factor<T>) -> Result<Rule> {
        Ok(match self.method {
            Method::CoordinateDescent => {
                Rule::Sweeps { order: self.observer.permutation(h.width())?, count: 1 }
            }
            Method::Multiplicative => Rule::Multiplicative { empty: FLOOR },
        })
    }

    /// `is_flushed` is whether scikit-learn zeroes this factor's smallest values.
    fn update<T: Real>(&self, is_flushed: bool) -> Update {
        // Subnormal values are zeroed in any case: they change no sum, and slow every one.
        let flush = if is_flushed { f64::EPSILON } else { T::min_positive_value().wide() };
        Update { exponent: self.loss().safe_exponent(), empty: FLOOR, flush, momentum: None }
    }

    fn gradient_pass<'p, T: Real>(
        &'p self,
        h: &'p Factor<T>,
        sums: &[f64],
        added: f64,
        with_gradient: bool,
    ) -> GradientPass<'p, T> {
        let (model, terms, update) =
            (self.model(h), self.terms(), self.update::<T>(self.beta < 1.0));
        let component_sums = sums.iter().map(|sum| sum + added).collect();
        GradientPass { model, terms, component_sums, update, with_loss: false, with_gradient }
    }

    fn divergence<T: Real>(&self, source: &mut Source, h: &Factor<T>) -> Result<f64> {
        let by_gram = self.loss().is_quadratic();
        let loss = source.run(&TotalLoss { model: self.model(h), terms: self.terms(), by_gram })?;
        if by_gram {
            exact_if_cancelled(
                source,
                self.model(h),
                loss + 0.5 * self.statistics.squares,
                &self.statistics,
            )
        } else {
            Ok(loss)
        }
    }
}
