//! The default solver's iteration: one loop and one stopping rule over three kinds of step.

mod extrapolation;
mod hals;
mod multiplicative;
mod volume;
mod weighted;

use super::run::{Limits, Start};
use crate::exec::Source;
use crate::linalg::{column_totals, scaled};
use crate::matrix::{Factor, Statistics};
use crate::model::{Constraint, Loss, Model, Normalization, Penalty, Scaling, error_of};
use crate::runtime::{Error, Real, Result, Workers};
use hals::Hals;
use multiplicative::Multiplicative;
pub use weighted::WeightedHals;

/// What is being fitted, in units where the values of X are of order 1.
pub struct Problem<'a> {
    pub scaling: &'a Scaling,
    pub loss: Loss,
    pub normalization: &'a Normalization,
    pub statistics: Statistics,
    /// The sum of the rows' weights.
    pub weight: f64,
    pub constraint: &'a Constraint,
}

impl Problem<'_> {
    /// The size of the terms that cancel in the loss.
    pub fn magnitude(&self) -> f64 {
        if self.loss.divergence.is_smooth_on_zeros() {
            self.statistics.squares
        } else {
            self.statistics.sum.max(self.statistics.positives * (1.0 - self.loss.beta()))
        }
    }

    /// The rounding error of a loss that is computed in `T`.
    pub fn noise<T: Real>(&self) -> f64 {
        T::epsilon().wide() * self.magnitude()
    }

    /// For a pass that needs H only in case a block has lost its W.
    pub fn model<'m, T: Real>(&'m self, components: &'m Factor<T>) -> Model<'m, T> {
        let free =
            Model::new(self.scaling, self.loss, components, Penalty::none(components.width()));
        Model { sums_to_one: self.constraint.sums_to_one, ..free }
    }

    /// The free components whose part of the model is lost in the rounding of the rest.
    pub fn dead_components<T: Real>(
        &self,
        start: &Start<T>,
        workers: &Workers,
    ) -> Result<Vec<usize>> {
        let h = column_totals(&start.components, &start.components, workers)?;
        let masses = Vec::from_iter(h.sums.iter().zip(&start.w_totals.sums).map(|(h, w)| h * w));
        let least = f64::EPSILON * masses.iter().sum::<f64>();
        Ok((self.constraint.fixed()..masses.len()).filter(|&a| masses[a] <= least).collect())
    }

    /// The least share of a row of either factor that multiplicative updates keep in every
    /// component.
    fn lowest_floor(&self) -> f64 {
        // Below β = 1 an entry matters however small it is, so the model must be able to reach it.
        let needed = if self.loss.divergence.weighs_faint_entries() {
            1e-3 * self.statistics.least_positive
        } else {
            1.0
        };
        needed.clamp(1e-100, 1e-9)
    }

    /// Whether single precision has the range for these values and their powers.
    pub fn fits_single(&self) -> bool {
        self.loss.divergence.is_mild() && self.lowest_floor() >= 1e-12
    }
}

/// What an iteration reached.
pub struct Reached {
    pub loss: f64,
    /// The loss and the penalties.
    pub objective: f64,
    /// False for a step that momentum spoilt, which says nothing about convergence.
    pub is_progress: bool,
}

pub trait Descent<T> {
    fn step(&mut self, source: &mut Source) -> Result<Reached>;
    fn finish(self: Box<Self>, workers: &Workers) -> Result<Start<T>>;
}

/// Why [`descend`] returned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Converged,
    OutOfIterations,
    /// Rounding hides the remaining gains.
    OutOfPrecision,
}

/// Where a descent ended.
pub struct Minimum<T> {
    pub start: Start<T>,
    pub ending: Ending,
    pub objective: f64,
    pub iterations: usize,
}

impl<T: Real> Minimum<T> {
    /// A copy in either precision.
    pub fn cast<U: Real>(&self, workers: &Workers) -> Result<Minimum<U>> {
        let &Self { ref start, ending, objective, iterations } = self;
        let (components, w_totals) =
            (scaled(&start.components, None, workers)?, start.w_totals.clone());
        Ok(Minimum { start: Start { components, w_totals }, ending, objective, iterations })
    }
}

/// As [`descend`], for iterations that the user is not told of.
pub fn descend_quietly<T: Real>(
    source: &mut Source,
    problem: &Problem,
    start: Start<T>,
    limits: Limits,
) -> Result<Minimum<T>> {
    descend(source, problem, start, limits, &mut Vec::new(), &|_| Ok(()))
}

/// Iterates from `start`, adding each iteration's loss to `losses`.
pub fn descend<T: Real>(
    source: &mut Source,
    problem: &Problem,
    start: Start<T>,
    limits: Limits,
    losses: &mut Vec<f64>,
    report: &dyn Fn(f64) -> Result<()>,
) -> Result<Minimum<T>> {
    let descent: Box<dyn Descent<T>> = if problem.loss.is_quadratic() {
        Box::new(Hals::new(problem, start, source)?)
    } else if WeightedHals::<T>::suits(problem, start.components.shape()) {
        Box::new(WeightedHals::new(problem, start, &source.workers)?)
    } else {
        Box::new(Multiplicative::new(problem, start, &source.workers)?)
    };
    iterate(source, problem, descent, limits, losses, report)
}

/// Takes the steps of any descent until the stopping rule is met.
pub fn iterate<T: Real>(
    source: &mut Source,
    problem: &Problem,
    mut descent: Box<dyn Descent<T> + '_>,
    limits: Limits,
    losses: &mut Vec<f64>,
    report: &dyn Fn(f64) -> Result<()>,
) -> Result<Minimum<T>> {
    let (noise, first) = (problem.noise::<T>(), losses.len());
    let (mut objectives, mut objective, mut ending) =
        (Vec::<f64>::new(), f64::INFINITY, Ending::OutOfIterations);
    while ending == Ending::OutOfIterations && losses.len() < limits.max_iterations {
        let reached = descent.step(source)?;
        if !reached.objective.is_finite() {
            return Err(Error::NotFinite { stage: "the factorization" });
        }
        objective = reached.objective;
        losses.push(reached.loss);
        report(reached.loss)?;
        if !reached.is_progress {
            continue;
        }
        objectives.push(reached.objective);
        let Some(&earlier) = objectives.iter().rev().nth(limits.window) else { continue };
        let (error, gain) = (error_of(reached.objective), earlier - reached.objective);
        // A gain within the noise proves convergence only if the noise is within the tolerance.
        if error_of(earlier.max(reached.objective + noise)) - error < limits.tolerance * error {
            ending = Ending::Converged;
        } else if gain <= noise && (T::IS_SINGLE || limits.tolerance > 0.0) {
            ending = Ending::OutOfPrecision;
        }
    }
    Ok(Minimum {
        start: descent.finish(&source.workers)?,
        ending,
        objective,
        iterations: losses.len() - first,
    })
}
