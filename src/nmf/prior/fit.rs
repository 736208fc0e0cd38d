//! A fit with a learnt prior from end to end.

use super::descent::{Learning, PriorDescent};
use super::hyperparameters::{Hyperparameters, Side};
use super::trust::trust;
use crate::error::Result;
use crate::kernels::ColumnTotals;
use crate::matrix::Factor;
use crate::nmf::descent::{Ending, Gauge, Problem, iterate};
use crate::nmf::fit::Job;
use crate::nmf::objective::{Missing, Model, Prior, Strengths, column_totals, error_of};
use crate::nmf::run::{Fit, Observer};
use crate::nmf::start::{Init, Starter};
use crate::nmf::warm_up::warmed;
use crate::nmf::weights::{Projection, Start, TakeWeights};
use crate::parallel::Workers;
use crate::simd::Real;
use crate::source::{Moments, Source};
use crate::tall::{random, scaled};

/// The first dispersion, as a share of that about the columns' means.
const FIRST_DISPERSION: f64 = 0.1;
/// The least dispersion, as a share of the entries' size.
const LEAST_DISPERSION: f64 = 1e-12;
/// The first concentration, shared among the components.
const FIRST_CONCENTRATION: f64 = 2.0;
/// What a zero of a given H becomes, as a share of its component's mean.
const GIVEN_FILL: f64 = 1e-4;

/// A [`Job`] with missing entries, no penalty and some positive value.
#[derive(Clone, Copy)]
pub struct PriorJob<'a> {
    pub job: &'a Job<'a>,
    /// How many repeats of a row a sample weight of 1 stands for.
    pub repeats: f64,
}

/// A factorization and its prior, in the user's units.
pub struct Learnt {
    pub fit: Fit,
    /// On W.
    pub prior: Prior,
    /// By which fits of the same X compare: the lower, the greater the evidence. It is on the scale
    /// of the error, which it nears as the prior's part vanishes.
    pub objective: f64,
}

impl PriorJob<'_> {
    /// Fits H and the prior, and then solves each row of W to its own optimum, as a transform would.
    pub fn fit(
        &self,
        source: &mut Source,
        init: &Init,
        seed: u64,
        observer: &dyn Observer,
    ) -> Result<Learnt> {
        let report = |error| observer.iteration(Some(error));
        let mut learnt = self.find_components(source, init, seed, &report)?;
        let (Learnt { fit, prior, .. }, Job { units, loss, .. }) = (&mut learnt, *self.job);
        if let Some(block) = source.block() {
            block.state.release_cells();
        }
        let model = || Model::with_prior(units, loss, &fit.components, prior.clone());
        let solved = source.run(&Projection { model: model(), guess: None })?;
        if source.block().is_some() {
            fit.weights = Some(source.run(&TakeWeights(model()))?.joined()?);
        }
        fit.weight_lengths = solved.weights.products.iter().map(|squares| squares.sqrt()).collect();
        fit.error = error_of(solved.loss);
        fit.curve.pop();
        fit.curve.push(fit.error);
        Ok(learnt)
    }

    /// H and the prior, without W.
    pub fn find_components(
        &self,
        source: &mut Source,
        init: &Init,
        seed: u64,
        report: &dyn Fn(f64) -> Result<()>,
    ) -> Result<Learnt> {
        let (job, workers) = (self.job, &source.workers.clone());
        let (units, beta) = (job.working_units(), job.loss.beta);
        let fixed = with_unit_columns(job.fixed, workers)?;
        let gauge = Gauge::new(Strengths::default(), 1.0, beta, Vec::new());
        let problem = job.problem(&units, &gauge, &fixed);
        let starter = Starter { units: &units, loss: job.loss, k: job.k, fixed: &fixed, seed };
        let user_error = |loss: f64| error_of(loss) * units.factor.powf(-beta / 2.0);
        let mut run = Run {
            job,
            problem: &problem,
            learning: self.first_learning(source, &problem)?,
            losses: Vec::new(),
            report: &|loss| report(user_error(loss)),
        };

        let (mut reached, mut ending) = if job.starts_single(&units) {
            let start = run.start::<f32>(source, &starter, init)?;
            let (Start { components, weight_totals }, ending) = run.descend(source, start)?;
            (Start { components: scaled(&components, None, workers)?, weight_totals }, ending)
        } else {
            (run.start::<f64>(source, &starter, init)?, Ending::OutOfPrecision)
        };
        if ending == Ending::OutOfPrecision {
            (reached, ending) = run.descend(source, reached)?;
        }

        let mut components = with_unit_columns(&reached.components, workers)?;
        if job.is_single {
            components = scaled(&scaled::<f64, f32>(&components, None, workers)?, None, workers)?;
        }
        components.overwrite_columns(job.fixed);
        let (before, after) =
            (lengths(&reached.components, workers)?, lengths(&components, workers)?);
        let [mut prior, _] = run.learning.hyperparameters.priors();
        for a in 0..job.k {
            prior.means[a] *= before[a] / after[a] / units.factor;
            prior.barriers[a] *= units.factor.powf(-beta);
            prior.springs[a] *= units.factor.powf(-beta);
        }
        let curve = Vec::from_iter(run.losses.into_iter().map(user_error));
        let fit = Fit {
            components,
            weights: None,
            weight_lengths: Vec::new(),
            error: curve.last().copied().unwrap_or_default(),
            iterations: curve.len(),
            curve,
            is_converged: ending != Ending::OutOfIterations,
        };
        Ok(Learnt { fit, prior, objective: user_error(run.learning.objective.unwrap_or_default()) })
    }

    /// Weak priors, which leave a good start alone. Their means are left to the start.
    fn first_learning(&self, source: &mut Source, problem: &Problem) -> Result<Learning> {
        let (&Problem { units, loss, extent, fixed, .. }, k) = (problem, self.job.k);
        let Moments { weight: counts, mean, scatter, .. } =
            Moments::of(source, loss.missing == Missing::Unstored)?;
        let observed = counts.iter().sum::<f64>();
        let (mut spread, mut size) = (0.0, 0.0);
        for j in (0..mean.len()).filter(|&j| mean[j] > 0.0) {
            let level = (mean[j] * units.total_gain(j)).powf(loss.beta);
            spread += level * (scatter[j] / mean[j] / mean[j]);
            size += level * counts[j];
        }
        let least_dispersion = LEAST_DISPERSION * size / observed;
        let side = |weight, first_free| Side {
            means: vec![extent.sum / observed; k],
            concentrations: vec![FIRST_CONCENTRATION / k as f64; k],
            weight,
            first_free,
        };
        let hyperparameters = Hyperparameters {
            dispersion: (FIRST_DISPERSION * spread / observed).max(least_dispersion),
            dispersions: (least_dispersion, spread / observed),
            updates: 0,
            observed,
            sides: [side(1.0, 0), side(self.repeats.recip(), fixed.width())],
        };
        let trust = counts.iter().map(|count| trust(count * self.repeats, k)).collect();
        Ok(Learning { hyperparameters, trust, objective: None })
    }
}

/// What the descents in both precisions share.
struct Run<'a> {
    job: &'a Job<'a>,
    problem: &'a Problem<'a>,
    learning: Learning,
    losses: Vec<f64>,
    report: &'a dyn Fn(f64) -> Result<()>,
}

impl Run<'_> {
    /// Makes the start, and gives the priors its scales.
    fn start<T: Real>(
        &mut self,
        source: &mut Source,
        starter: &Starter,
        init: &Init,
    ) -> Result<Start<T>> {
        let workers = &source.workers.clone();
        let Init::Given { components, weights: None } = *init else {
            let start = warmed::<T>(source, starter, self.problem, init)?;
            self.share_out(&column_totals(&start.components, &start.components, workers)?);
            return Ok(start);
        };
        let mut h = with_unit_columns(components, workers)?;
        let sums = column_totals(&h, &h, workers)?.sums;
        let (columns, k) = h.shape();
        let draws = random::<f64>(columns, k, starter.seed, workers)?;
        h.update(|j, a, value| match value {
            _ if sums[a] == 0.0 => draws[(j, a)].abs(),
            0.0 => GIVEN_FILL * sums[a] / columns as f64,
            _ => value,
        });
        h.overwrite_columns(starter.fixed);
        self.share_out(&column_totals(&h, &h, workers)?);
        // Without a prior, W would be wild in the rows that have few entries.
        let [prior, _] = self.learning.hyperparameters.priors();
        let model = Model::with_prior(starter.units, starter.loss, &h, prior);
        let weight_totals = source.run(&Projection { model, guess: None })?.weights;
        Ok(Start { components: scaled(&h, None, workers)?, weight_totals })
    }

    /// Sets the means so that each component of this H explains an equal share of X.
    fn share_out(&mut self, components: &ColumnTotals) {
        let Hyperparameters { sides: [w, h], observed, .. } = &mut self.learning.hyperparameters;
        let (share, columns) = (
            self.problem.extent.sum / *observed / self.job.k as f64,
            self.learning.trust.len() as f64,
        );
        h.set_means(components.sums.iter().map(|sum| sum / columns));
        w.set_means(h.means.iter().map(|mean| share / mean));
    }

    fn descend<T: Real>(
        &mut self,
        source: &mut Source,
        start: Start<T>,
    ) -> Result<(Start<T>, Ending)> {
        let descent = PriorDescent::new(self.problem, &mut self.learning, start, &source.workers)?;
        iterate(
            source,
            self.problem,
            Box::new(descent),
            self.job.limits,
            &mut self.losses,
            self.report,
        )
    }
}

/// The length of each column, or 1 for a column of zeros.
fn lengths(factor: &Factor<f64>, workers: &Workers) -> Result<Vec<f64>> {
    let length = |squares: f64| if squares > 0.0 { squares.sqrt() } else { 1.0 };
    Ok(column_totals(factor, factor, workers)?.products.into_iter().map(length).collect())
}

fn with_unit_columns(factor: &Factor<f64>, workers: &Workers) -> Result<Factor<f64>> {
    let inverses = Vec::from_iter(lengths(factor, workers)?.into_iter().map(f64::recip));
    scaled(factor, Some(&inverses), workers)
}
