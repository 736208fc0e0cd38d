//! The solvers that scikit-learn names, with its arithmetic, floors and stopping rules.

use super::cellwise::{CellPass, Divergence, SlopeSums, update_components};
use super::fit::{Fit, Limits, Observer, exact_if_cancelled};
use super::objective::{Loss, Missing, Model, Penalty, Strengths, column_totals, error_of};
use super::quadratic::{QuadraticPass, QuadraticSums, Rule, Step, update_factor};
use super::update::Update;
use super::weights::{SetWeights, TakeWeights};
use crate::error::Result;
use crate::kernels::{Extent, Terms};
use crate::matrix::Factor;
use crate::simd::Real;
use crate::source::{Source, Units};
use crate::tall::{inner, scaled};
use std::borrow::Cow::Borrowed;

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
    pub units: &'a Units,
    /// Of X in `units`.
    pub extent: Extent,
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
        source.run(&SetWeights {
            units: Borrowed(self.units),
            weights: std::borrow::Cow::Owned(w),
        })?;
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
                let step = Step::new(
                    &self.rule(h)?,
                    &sums.weights.gram,
                    &Penalty::uniform(h.width(), self.strengths.on_h),
                )?;
                let updated = update_factor(h, &sums.cross, &step, None, workers)?;
                let loss = updated.loss(self.extent.squares, &sums.weights.gram);
                gram = updated.totals.gram;
                Ok(Progress { violation: sums.violation + updated.violation, loss: Some(loss) })
            })?
        } else {
            let (mut totals, mut sums) = (column_totals(&h, &h, workers)?, SlopeSums::default());
            let penalty = Penalty::uniform(h.width(), self.strengths.on_h);
            self.iterate(source, &mut h, &mut curve, |source, h, _| {
                source.run_into(&self.cell_pass(h, &totals.sums, 0.0, true), &mut sums)?;
                let rule = (&self.update::<T>(self.beta <= 1.0), self.loss(), &penalty);
                totals = update_components((h, None), &sums, rule, &Factor::default(), workers)?;
                Ok(Progress { violation: 0.0, loss: None })
            })?
        };
        let components = scaled(&h, None, workers)?;
        drop(h);
        let error = error_of(self.divergence(source, &components)?);
        let weights = Some(source.run(&TakeWeights(self.model(&components)))?.joined()?);
        let is_converged = iterations < self.limits.max_iterations;
        Ok(Fit {
            components,
            weights,
            weight_lengths: Vec::new(),
            error,
            curve,
            iterations,
            is_converged,
        })
    }

    /// Finds W for a matrix in memory, with H held fixed. Also says whether it converged.
    pub fn transform<T: Real>(
        &self,
        source: &mut Source,
        mut h: Factor<T>,
    ) -> Result<(Factor<T>, bool)> {
        let ((rows, columns), k, workers) = (source.shape(), h.width(), &source.workers.clone());
        let mean = self.extent.sum / (rows as f64 * columns as f64);
        let start =
            if self.method == Method::Multiplicative { (mean / k as f64).sqrt() } else { 0.0 };
        let mut w = Factor::<T>::from_fn(rows, k, |_, _| start)?;
        source.run(&SetWeights { units: Borrowed(self.units), weights: Borrowed(&w) })?;
        let iterations = if self.loss().is_quadratic() {
            let targets = source.block_for("transform")?.read::<T>(self.units)?.times(h.view())?;
            let (gram, penalty) =
                (inner(h.view(), h.view(), workers)?, Penalty::uniform(k, self.strengths.on_w));
            self.iterate(source, &mut h, &mut Vec::new(), |source, h, done| {
                let updated = update_factor(
                    &mut w,
                    &targets,
                    &Step::new(&self.rule(h)?, &gram, &penalty)?,
                    None,
                    workers,
                )?;
                if self.checks_error_after(done + 1) {
                    source
                        .run(&SetWeights { units: Borrowed(self.units), weights: Borrowed(&w) })?;
                }
                Ok(Progress {
                    violation: updated.violation,
                    loss: Some(updated.loss(self.extent.squares, &gram)),
                })
            })?
        } else {
            let sums = column_totals(&h, &h, workers)?.sums;
            let iterations = self.iterate(source, &mut h, &mut Vec::new(), |source, h, done| {
                // scikit-learn adds the L1 penalty into the sums that it keeps, once per iteration.
                let gathered = self.strengths.on_w.0 * done as f64;
                source.run(&self.cell_pass(h, &sums, gathered, false))?;
                Ok(Progress { violation: 0.0, loss: None })
            })?;
            w = source.run(&TakeWeights(self.model(&h)))?.joined()?;
            iterations
        };
        Ok((w, iterations < self.limits.max_iterations))
    }

    /// Calls `step`, with the number of iterations done, until the method's rule says to stop.
    fn iterate<T: Real>(
        &self,
        source: &mut Source,
        h: &mut Factor<T>,
        curve: &mut Vec<f64>,
        mut step: impl FnMut(&mut Source, &mut Factor<T>, usize) -> Result<Progress>,
    ) -> Result<usize> {
        let Limits { max_iterations, tolerance } = self.limits;
        let first_error =
            if self.checks_error_after(0) { error_of(self.divergence(source, h)?) } else { 0.0 };
        let (mut last_error, mut first_violation) = (first_error, None);
        for iteration in 1..=max_iterations {
            let progress = step(source, h, iteration - 1)?;
            curve.extend(progress.loss.map(error_of));
            self.observer.iteration(progress.loss.map(error_of))?;
            if self.method != Method::Multiplicative {
                let first = *first_violation.get_or_insert(progress.violation);
                if first == 0.0 || progress.violation / first <= tolerance {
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

    fn checks_error_after(&self, iteration: usize) -> bool {
        self.method == Method::Multiplicative
            && self.limits.tolerance > 0.0
            && iteration.is_multiple_of(CHECK_INTERVAL)
    }

    fn loss(&self) -> Loss {
        Loss { beta: self.beta, missing: Missing::None }
    }

    fn terms(&self) -> Terms {
        Terms { beta: self.beta, floor: FLOOR, cutoff: FLOOR }
    }

    fn model<'m, T: Real>(&'m self, h: &'m Factor<T>) -> Model<'m, T> {
        Model::new(self.units, self.loss(), h, Penalty::uniform(h.width(), self.strengths.on_w))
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

    fn cell_pass<'p, T: Real>(
        &'p self,
        h: &'p Factor<T>,
        sums: &[f64],
        added: f64,
        with_slopes: bool,
    ) -> CellPass<'p, T> {
        let (model, terms, update) =
            (self.model(h), self.terms(), self.update::<T>(self.beta < 1.0));
        let component_sums = sums.iter().map(|sum| sum + added).collect();
        CellPass { model, terms, component_sums, update, with_loss: false, with_slopes }
    }

    fn divergence<T: Real>(&self, source: &mut Source, h: &Factor<T>) -> Result<f64> {
        let by_gram = self.loss().is_quadratic();
        let loss =
            source.run(&Divergence { model: self.model(h), terms: self.terms(), by_gram })?;
        if by_gram {
            exact_if_cancelled(
                source,
                self.model(h),
                loss + 0.5 * self.extent.squares,
                &self.extent,
            )
        } else {
            Ok(loss)
        }
    }
}
