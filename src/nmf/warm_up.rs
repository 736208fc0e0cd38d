//! Better starts for multiplicative updates, from a few iterations under an easier loss.

use super::backgrounds::yield_to_backgrounds;
use super::descent::{Problem, WeightedHals, descend_quietly};
use super::run::{Limits, Start};
use super::start::{Init, Starter};
use crate::exec::{Moments, Source};
use crate::linalg::{FAINT, add_row, column_totals, scale_each_row};
use crate::matrix::Statistics;
use crate::model::{Divergence, Loss, Missing, Normalization, Scaling, Strengths};
use crate::passes::{KeptW, RescaleW};
use crate::runtime::{Real, Result, Workers};

/// The share of the entries that must be positive for a Frobenius warm-up.
const DENSE: f64 = 0.5;
const FROBENIUS: Limits = Limits::new(30, 0.03);
/// Enough iterations to tell which of two starts will end lower.
const TRIAL: Limits = Limits::new(9, 0.0);
/// The share of the plain start's loss that the other must come under: a narrow lead does not last.
const CLEAR_LEAD: f64 = 0.95;
/// What is added to every entry after a change of loss, as a share of its component's mean.
const LIFT: f64 = 0.05;

/// The start that `init` asks for, warmed up if that helps.
pub fn warmed<T: Real>(
    source: &mut Source,
    starter: &Starter,
    problem: &Problem,
    init: &Init,
) -> Result<Start<T>> {
    let Problem { loss, statistics, weight, .. } = *problem;
    let (rows, columns) = source.shape();
    let is_free = starter.constraint.fixed() == 0 && !matches!(init, Init::Given { .. });
    let is_dense = (loss.missing != Missing::Unstored || loss.divergence.is_of_residual())
        && statistics.positives
            >= DENSE * weight * (columns as f64 - statistics.nans / rows as f64);
    let normalization = &Normalization::new(Strengths::default(), 1.0, loss.beta(), Vec::new());
    let problem = &Problem { normalization, ..*problem };
    let is_robust = matches!(loss.divergence, Divergence::Huber(_));
    // Least squares without the weights would only make random starts alike.
    let needs_no_help = matches!(init, Init::Random)
        && (is_robust || source.column_levels().is_some())
        && WeightedHals::<T>::suits(problem, (columns, starter.k));
    if is_free && loss.divergence.weighs_faint_entries() {
        by_race(source, starter, problem, init)
    } else if !is_free || loss.is_quadratic() || needs_no_help {
        let start = starter.start(source, init)?;
        if !matches!(init, Init::Given { .. }) {
            yield_to_backgrounds::<T>(source, starter.k)?;
        }
        Ok(start)
    } else if is_robust {
        // Least squares may spend a component on the outliers, and a random start does not.
        let rough = |source: &mut Source| starter.start(source, &Init::Random);
        let eased = |source: &mut Source| by_frobenius(source, starter, problem, init);
        race(source, problem, (rough, eased), 1.0)
    } else if is_dense {
        by_frobenius(source, starter, problem, init)
    } else {
        starter.start(source, init)
    }
}

/// Data with few zeros has nearly parallel components, which multiplicative updates part only
/// slowly, so Frobenius iterations do that work first. On mostly zeros they lead to worse minima.
fn by_frobenius<T: Real>(
    source: &mut Source,
    starter: &Starter,
    problem: &Problem,
    init: &Init,
) -> Result<Start<T>> {
    let levelled = Levelled::new(source, problem)?;
    let (scaling, loss) = (&levelled.scaling, Loss::of(Divergence::Frobenius));
    let statistics = Statistics { squares: levelled.squares, ..problem.statistics };
    let start = Starter { scaling, loss, ..*starter }.start::<T>(source, init)?;
    let reached = descend_quietly(
        source,
        &Problem { scaling, loss, statistics, ..*problem },
        start,
        FROBENIUS,
    )?;
    levelled.undo(lifted(source, reached.start, problem.weight)?, &source.workers)
}

/// Near a column's mean m the divergence is `½ m^(β-2) (x - y)²`. In these units that is `½ (x - y)²`,
/// so that a decomposition of X sees each column as the loss does. Under Frobenius, what stands in
/// for a loud column's missing entries would drown the faint columns, so all get the same size.
struct Levelled {
    scaling: Scaling,
    scales: Vec<f64>,
    /// Of X in these units.
    squares: f64,
}

impl Levelled {
    fn new(source: &mut Source, problem: &Problem) -> Result<Self> {
        let Problem { scaling, loss, weight, .. } = *problem;
        let columns = source.shape().1;
        let moments = Moments::of(source, loss.missing == Missing::Unstored)?;
        let gain = |j| scaling.total_gain(j);
        let means = Vec::from_iter((0..columns).map(|j| moments.mean[j] * gain(j)));
        let scale = |j: usize| match means[j] {
            ..=0.0 => 1.0,
            mean if loss.divergence.is_of_residual() => {
                let deviation = (moments.scatter[j] / moments.weight[j]).sqrt() * gain(j);
                mean.hypot(deviation).max(FAINT).recip()
            }
            mean => mean.max(FAINT).powf(loss.divergence.curvature_power() / 2.0),
        };
        let scales = Vec::from_iter((0..columns).map(scale));
        let gains = Vec::from_iter((0..columns).map(|j| gain(j) * scales[j]));
        let count =
            |j: usize| if loss.missing == Missing::Unstored { moments.weight[j] } else { weight };
        let squares = (0..columns)
            .map(|j| (moments.scatter[j] + count(j) * moments.mean[j].powi(2)) * gains[j].powi(2))
            .sum();
        let fill = (loss.missing == Missing::Nan)
            .then(|| (0..columns).map(|j| means[j] * scales[j]).collect());
        Ok(Self {
            scaling: Scaling { gain: Some(gains), fill, ..Scaling::default() },
            scales,
            squares,
        })
    }

    fn undo<T: Real>(&self, mut start: Start<T>, workers: &Workers) -> Result<Start<T>> {
        let inverses = Vec::from_iter(self.scales.iter().map(|scale| scale.recip()));
        scale_each_row(&mut start.components, &inverses, workers)?;
        Ok(start)
    }
}

/// Below β = 1 there are many poor minima. A start by way of Kullback-Leibler avoids most of them,
/// but on some spectra it is the plain start that ends lower, so both get a trial.
fn by_race<T: Real>(
    source: &mut Source,
    starter: &Starter,
    problem: &Problem,
    init: &Init,
) -> Result<Start<T>> {
    let plain = |source: &mut Source| {
        let levelled = Levelled::new(source, problem)?;
        let start = Starter { scaling: &levelled.scaling, ..*starter }.start(source, init)?;
        levelled.undo(start, &source.workers)
    };
    let eased = |source: &mut Source| {
        let loss = Loss { divergence: Divergence::KullbackLeibler, ..problem.loss };
        let easier = Problem { loss, ..*problem };
        let start = warmed::<T>(source, &Starter { loss, ..*starter }, &easier, init)?;
        let reached = descend_quietly(source, &easier, start, TRIAL)?.start;
        lifted(source, reached, problem.weight)
    };
    race(source, problem, (plain, eased), CLEAR_LEAD)
}

/// Gives two starts a trial. The second wins if it comes under the share `lead` of the first's loss.
fn race<T: Real>(
    source: &mut Source,
    problem: &Problem,
    (plain, eased): (
        impl Fn(&mut Source) -> Result<Start<T>>,
        impl Fn(&mut Source) -> Result<Start<T>>,
    ),
    lead: f64,
) -> Result<Start<T>> {
    let start = plain(source)?;
    let plain = descend_quietly(source, problem, start, TRIAL)?;
    source.run(&KeptW::Keep)?;
    let start = eased(source)?;
    let eased = descend_quietly(source, problem, start, TRIAL)?;
    let is_eased = eased.objective <= lead * plain.objective;
    source.run(if is_eased { &KeptW::Forget } else { &KeptW::Restore })?;
    Ok(if is_eased { eased.start } else { plain.start })
}

/// Moves both factors away from zero. `weight` is the sum of the rows' weights.
fn lifted<T: Real>(source: &mut Source, start: Start<T>, weight: f64) -> Result<Start<T>> {
    let Start { mut components, mut w_totals } = start;
    let (columns, k) = components.shape();
    let lifts = |sums: &[f64], rows: f64| {
        let least = 1e-3 * sums.iter().sum::<f64>() / k as f64;
        Vec::from_iter(sums.iter().map(|sum| LIFT * sum.max(least) / rows))
    };
    let floors = lifts(&w_totals.sums, weight);
    w_totals.sums.iter_mut().zip(&floors).for_each(|(sum, floor)| *sum += floor * weight);
    source.run(&RescaleW { scales: vec![1.0; k], floors, is_single: T::IS_SINGLE })?;
    let sums = column_totals(&components, &components, &source.workers)?.sums;
    add_row(&mut components, &lifts(&sums, columns as f64), &source.workers)?;
    Ok(Start { components, w_totals })
}
