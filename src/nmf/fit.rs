//! The default solver from end to end: choose the units, start, descend, and solve W exactly.

use super::backgrounds::{BackgroundFit, change_of_squares};
use super::descent::{Ending, Minimum, Problem};
use super::minimise::{Minimiser, Purpose};
use super::prior;
use super::restarts::best_of;
use super::run::{Fit, Limits, Observer, exact_if_cancelled};
use super::start::{Init, Starter};
use crate::exec::Source;
use crate::linalg::{column_totals, inner, inverse_cholesky, scaled};
use crate::matrix::{Factor, Statistics, padded};
use crate::model::{
    Constraint, Loss, Model, Normalization, Penalty, Scaling, Strengths, Volume, error_of,
};
use crate::passes::{SolveW, TakeW};
use crate::runtime::{Result, Workers, ensure_room};

/// Positive entries from which single precision saves time worth having.
const SINGLE_FROM: f64 = 2e4;
/// The same where each entry adds to a Gram matrix.
const WEIGHTED_SINGLE_FROM: f64 = 4e3;
/// The least eigenvalue of the components' cosines at which they count as independent.
const INDEPENDENT: f64 = 1e-3;

/// One fit by the default solver.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub k: usize,
    pub loss: Loss,
    pub strengths: Strengths,
    pub limits: Limits,
    pub scaling: &'a Scaling,
    /// Of X in `scaling`.
    pub statistics: Statistics,
    /// The sum of the rows' weights.
    pub weight: f64,
    pub constraint: &'a Constraint,
    /// Whether H will be stored in single precision.
    pub is_single: bool,
    /// If a prior is to be learnt, how many repeats of a row a sample weight of 1 stands for.
    pub repeats: Option<f64>,
    /// Only if the loss is quadratic.
    pub volume: Option<Volume>,
    /// Whether it is one of the fits of a consensus.
    pub stays_at_ties: bool,
}

/// Refuses at once a factorization whose factors cannot fit.
pub fn ensure_room_for_factors(source: &Source, k: usize) -> Result<()> {
    let (rows, columns) = source.shape();
    let held_rows = if source.in_memory().is_some() { rows } else { 0 };
    let vectors = 2.0 * held_rows as f64 + 4.0 * columns as f64 + 8.0 * k as f64;
    ensure_room(8.0 * vectors * padded::<f64>(k) as f64)
}

/// Fits H, and then solves each row of W to its own optimum, as a transform would. With several
/// seeds, H is the best that they lead to.
pub fn fit(
    source: &mut Source,
    job: &Job,
    init: &Init,
    seeds: &[u64],
    observer: &dyn Observer,
) -> Result<Fit> {
    let (mut fit, guess) = if let [seed] = *seeds {
        let (fit, to_user) =
            job.find_components(source, init, seed, Purpose::Answer, &|error| {
                observer.iteration(Some(error))
            })?;
        let is_guess = job.has_one_optimum(&fit.components, &source.workers)?;
        (fit, is_guess.then_some(to_user))
    } else {
        (best_of(source, job, init, seeds, observer)?, None)
    };
    source.release();
    let scaling = &Scaling { backgrounds: fit.backgrounds.clone(), ..job.scaling.clone() };
    let model = || Model {
        prior: fit.prior.clone(),
        sums_to_one: job.constraint.sums_to_one,
        ..Model::new(
            scaling,
            job.loss,
            &fit.components,
            Penalty::uniform(job.k, job.strengths.on_w),
        )
    };
    let solved = source.run(&SolveW { model: model(), guess })?;
    let loss = if job.loss.is_quadratic() {
        let squares = job.statistics.squares + change_of_squares(source, scaling)?;
        exact_if_cancelled(source, model(), solved.loss + 0.5 * squares, &job.statistics)?
    } else {
        solved.loss
    };
    if source.in_memory().is_some() {
        fit.w = Some(source.run(&TakeW(model()))?.joined()?);
    }
    fit.w_lengths = solved.w.products.iter().map(|squares| squares.sqrt()).collect();
    fit.w_powers = Some([solved.w.sums, solved.w.products, solved.squared.products]);
    fit.error = error_of(loss);
    fit.curve.pop();
    fit.curve.push(fit.error);
    Ok(fit)
}

impl Job<'_> {
    /// Units in which the positive values have a root mean square of 1.
    pub(super) fn working_scaling(&self) -> Scaling {
        let factor = (self.statistics.positives / self.statistics.squares).sqrt();
        // Single-precision values that are near enough are used as they are, without a copy.
        let is_near = self.is_single && (1.0 / 32.0..=32.0).contains(&factor);
        Scaling {
            factor: if factor.is_normal() && !is_near { factor } else { 1.0 },
            ..self.scaling.clone()
        }
    }

    /// Whether a minimum is left only for one that is clearly better. A looser simplex always gains
    /// a little, by enclosing more of the noise, unless its volume is charged for.
    pub(super) fn stays_at_ties(&self) -> bool {
        self.stays_at_ties || (self.constraint.sums_to_one && self.volume.is_none())
    }

    fn problem<'p>(
        &self,
        scaling: &'p Scaling,
        normalization: &'p Normalization,
        constraint: &'p Constraint,
    ) -> Problem<'p> {
        let statistics = self.statistics.times(scaling.factor);
        Problem {
            scaling,
            loss: self.loss.times(scaling.factor),
            normalization,
            statistics,
            weight: self.weight,
            constraint,
        }
    }

    pub(super) fn starts_single(&self, scaling: &Scaling) -> bool {
        let normalization =
            Normalization::new(self.strengths, scaling.factor, self.loss.beta(), Vec::new());
        // Overwhelming penalties drive a factor below the range of single precision.
        let (on_w, on_h) = (self.strengths.on_w, self.strengths.on_h);
        let is_mild = (on_w.0 + on_w.1 + on_h.0 + on_h.1) * scaling.factor.max(1.0)
            < self.statistics.positives;
        let is_weighted = self.loss.divergence.is_of_residual()
            && !self.loss.is_quadratic()
            && self.repeats.is_none();
        self.statistics.positives >= if is_weighted { WEIGHTED_SINGLE_FROM } else { SINGLE_FROM }
            && is_mild
            && self.statistics.greatest.max(-self.statistics.least) * scaling.factor < 1e15
            && self.problem(scaling, &normalization, self.constraint).fits_single()
    }

    /// Whether a row's optimum is the same from any start, so that Newton's method may begin at the
    /// iteration's W and still end where a transform would.
    fn has_one_optimum(&self, components: &Factor<f64>, workers: &Workers) -> Result<bool> {
        if !self.loss.has_constant_denominator() {
            return Ok(false);
        }
        let mut gram = inner(components.view(), components.view(), workers)?;
        gram.update(|i, j, value| if i == j { value * (1.0 - INDEPENDENT) } else { value });
        Ok(inverse_cholesky(gram.view())?.is_some())
    }

    /// Fits H. Also gives what the blocks' columns of W must be multiplied by to go with this H.
    pub(super) fn find_components(
        &self,
        source: &mut Source,
        init: &Init,
        seed: u64,
        purpose: Purpose,
        report: &dyn Fn(f64) -> Result<()>,
    ) -> Result<(Fit, Vec<f64>)> {
        let (scaling, workers) = (self.working_scaling(), source.workers.clone());
        let (ref constraint, normalization) = self.in_units(scaling.factor, &workers)?;
        let problem = self.problem(&scaling, &normalization, constraint);
        let starter = Starter {
            scaling: &scaling,
            loss: problem.loss,
            k: self.k,
            constraint,
            weight: self.weight,
            seed,
        };
        let user_error = |loss: f64| error_of(loss) * scaling.factor.powf(-self.loss.beta() / 2.0);
        let report = |loss| report(user_error(loss));

        let (problem, starter, limits) = (&problem, &starter, self.limits);
        let mut run = Minimiser {
            repeats: self.repeats.unwrap_or(1.0),
            problem,
            starter,
            init,
            limits,
            purpose,
            is_single: self.is_single,
            stays_at_ties: self.stays_at_ties(),
            tied: None,
            report: &report,
            losses: Vec::new(),
        };
        let starts_single = self.starts_single(&scaling);
        // Zeros, or noise about them, have no scale for a prior to take.
        let (minimum, mut prior) = match self.repeats.filter(|_| self.statistics.sum > 0.0) {
            Some(_) => prior::learn(source, &mut run, starts_single)
                .map(|(minimum, prior)| (minimum, Some(prior)))?,
            None => (run.run(source, starts_single)?, None),
        };
        let Minimum { start: reached, ending, objective, .. } = minimum;
        let backgrounds = BackgroundFit::new(source, problem, &reached.components)?
            .map(|found| found.finish(scaling.factor, &workers));

        let totals = column_totals(&reached.components, &reached.components, &workers)?;
        let scales = Vec::from_iter(
            normalization.scales(&reached.w_totals, &totals).iter().map(|t| t.recip()),
        );
        let mut components = if self.is_single {
            scaled(
                &scaled::<f64, f32>(&reached.components, Some(&scales), &workers)?,
                None,
                &workers,
            )?
        } else {
            scaled(&reached.components, Some(&scales), &workers)?
        };
        self.constraint.enforce(&mut components);
        if let Some(prior) = &mut prior {
            // Under a prior, even a fixed component's length drifts.
            let after = column_totals(&components, &components, &workers)?.products;
            for a in 0..self.k {
                let stretch = (totals.products[a] / after[a]).sqrt();
                prior.means[a] *= if stretch.is_normal() { stretch } else { 1.0 } / scaling.factor;
                prior.barriers[a] *= scaling.factor.powf(-self.loss.beta());
                prior.springs[a] *= scaling.factor.powf(-self.loss.beta());
            }
        }
        let curve = Vec::from_iter(run.losses.into_iter().map(user_error));
        let (error, iterations) = (curve.last().copied().unwrap_or_default(), curve.len());
        let is_converged = ending != Ending::OutOfIterations;
        let objective = user_error(objective);
        let fit = Fit {
            components,
            error,
            objective,
            backgrounds: backgrounds.transpose()?,
            tied: run.tied,
            prior,
            curve,
            iterations,
            is_converged,
            ..Fit::default()
        };
        Ok((fit, scales.iter().map(|scale| (scale * scaling.factor).recip()).collect()))
    }
}
