//! A fit with a learnt prior from end to end.

use super::descent::{Learning, PriorDescent};
use super::hyperparameters::{Hyperparameters, Side};
use crate::exec::{Moments, Source};
use crate::linalg::{column_totals, scaled, unit_columns};
use crate::matrix::ColumnTotals;
use crate::model::{Missing, Model, Prior, trust};
use crate::nmf::descent::{Ending, Minimum, Problem, iterate};
use crate::nmf::minimise::{Minimiser, Purpose};
use crate::nmf::run::{Limits, Start};
use crate::nmf::start::{Init, Starter};
use crate::nmf::warm_up::warmed;
use crate::passes::SolveW;
use crate::runtime::{Error, Real, Result};

/// The first dispersion, as a share of that about the columns' means.
const FIRST_DISPERSION: f64 = 0.1;
/// The least dispersion, as a share of the entries' size.
const LEAST_DISPERSION: f64 = 1e-12;
/// The first concentration, shared among the components.
const FIRST_CONCENTRATION: f64 = 2.0;
/// The share of the loss that such a minimum must come under, to be given a prior of its own.
const CLEAR_LEAD: f64 = 0.95;

/// The factors, and the prior on W. X has missing entries and some positive value, and there is no
/// penalty.
pub fn learn(
    source: &mut Source,
    plain: &mut Minimiser,
    starts_single: bool,
) -> Result<(Minimum<f64>, Prior)> {
    if starts_single { learn_in::<f32>(source, plain) } else { learn_in::<f64>(source, plain) }
}

fn learn_in<T: Real>(source: &mut Source, plain: &mut Minimiser) -> Result<(Minimum<f64>, Prior)> {
    let Minimiser { problem, starter, init, limits, repeats, report, .. } = *plain;
    let fresh = |source: &mut Source| {
        let learning = first_learning(source, problem, starter.k, repeats)?;
        Ok::<_, Error>(Run { problem, limits, learning, losses: Vec::new(), report })
    };
    let mut run = fresh(source)?;
    let start = run.start::<T>(source, starter, init)?;
    let mut best = run.descend(source, start)?;

    if plain.purpose != Purpose::Trial && plain.is_well_observed(source)? {
        let loss = run.losses.last().copied().unwrap_or_default();
        let from = Minimum { objective: loss, ..best.cast::<T>(&source.workers)? };
        let found =
            Minimiser { report: &|_| Ok(()), losses: run.losses.clone(), tied: None, ..*plain }
                .improve(source, from)?;
        if found.objective < CLEAR_LEAD * loss {
            let mut second = Run { report: &|_| Ok(()), ..fresh(source)? };
            let init = &Init::Given { components: &found.start.components, w: None };
            let start = second.start::<T>(source, starter, init)?;
            let reached = second.descend(source, start)?;
            if reached.objective < best.objective {
                (best, run) = (reached, second);
            }
        }
    }
    plain.losses = run.losses;
    let [prior, _] = run.learning.hyperparameters.priors();
    Ok((best, prior))
}

/// Weak priors, which leave a good start alone. Their means are left to the start.
fn first_learning(
    source: &mut Source,
    problem: &Problem,
    k: usize,
    repeats: f64,
) -> Result<Learning> {
    let &Problem { scaling, loss, statistics, constraint, .. } = problem;
    let Moments { weight: counts, mean, scatter, .. } =
        Moments::of(source, loss.missing == Missing::Unstored)?;
    let observed = counts.iter().sum::<f64>();
    let (mut spread, mut size) = (0.0, 0.0);
    for j in (0..mean.len()).filter(|&j| mean[j] > 0.0) {
        let level = (mean[j] * scaling.total_gain(j)).powf(loss.beta());
        spread += level * (scatter[j] / mean[j] / mean[j]);
        size += level * counts[j];
    }
    let least_dispersion = LEAST_DISPERSION * size / observed;
    let side = |weight, first_free| Side {
        means: vec![statistics.sum / observed; k],
        concentrations: vec![FIRST_CONCENTRATION / k as f64; k],
        weight,
        first_free,
    };
    let hyperparameters = Hyperparameters {
        dispersion: (FIRST_DISPERSION * spread / observed).max(least_dispersion),
        dispersions: (least_dispersion, spread / observed),
        updates: 0,
        tethers: vec![0.0; k],
        observed,
        sides: [side(1.0, 0), side(repeats.recip(), constraint.fixed())],
    };
    let trust = counts.iter().map(|count| trust(count * repeats, k)).collect();
    Ok(Learning { hyperparameters, trust, objective: None })
}

/// What the descents in both precisions share.
struct Run<'a> {
    problem: &'a Problem<'a>,
    limits: Limits,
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
        let Init::Given { components, w: None } = *init else {
            let start = warmed::<T>(source, starter, self.problem, init)?;
            self.share_out(&column_totals(&start.components, &start.components, workers)?);
            return Ok(start);
        };
        let mut h = unit_columns(components, workers)?.0;
        starter.ready(&mut h, workers)?;
        self.share_out(&column_totals(&h, &h, workers)?);
        // Without a prior, W would be wild in the rows that have few entries.
        let [prior, _] = self.learning.hyperparameters.priors();
        let model = Model::with_prior(starter.scaling, starter.loss, &h, prior);
        let w_totals = source.run(&SolveW { model, guess: None })?.w;
        Ok(Start { components: scaled(&h, None, workers)?, w_totals })
    }

    /// Sets the means so that each component of this H explains an equal share of X.
    fn share_out(&mut self, components: &ColumnTotals) {
        let Hyperparameters { sides: [w, h], observed, .. } = &mut self.learning.hyperparameters;
        let (share, columns) = (
            self.problem.statistics.sum / *observed / h.means.len() as f64,
            self.learning.trust.len() as f64,
        );
        h.set_means(components.sums.iter().map(|sum| sum / columns));
        w.set_means(h.means.iter().map(|mean| share / mean));
    }

    /// Goes on in double precision if it must. The objective is that of the evidence.
    fn descend<T: Real>(&mut self, source: &mut Source, start: Start<T>) -> Result<Minimum<f64>> {
        let Self { problem, limits, report, .. } = *self;
        let descent = PriorDescent::new(problem, &mut self.learning, start, &source.workers)?;
        let reached =
            iterate(source, problem, Box::new(descent), limits, &mut self.losses, report)?;
        let reached = reached.cast(&source.workers)?;
        if T::IS_SINGLE && reached.ending == Ending::OutOfPrecision {
            return self.descend::<f64>(source, reached.start);
        }
        Ok(Minimum { objective: self.learning.objective.unwrap_or_default(), ..reached })
    }
}
