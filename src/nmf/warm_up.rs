//! Better starts for multiplicative updates, from a few iterations under an easier loss.

use super::descent::{Gauge, Problem, descend};
use super::objective::{Loss, Missing, Strengths, column_totals};
use super::run::Limits;
use super::start::{Init, Starter};
use super::weights::{RescaleWeights, Start};
use crate::error::Result;
use crate::kernels::{Extent, add_outer, scale_rows};
use crate::matrix::Factor;
use crate::simd::Real;
use crate::source::{Moments, Source, Units};

/// The share of the cells that must be positive for a Frobenius warm-up.
const DENSE: f64 = 0.5;
const FROBENIUS: Limits = Limits { max_iterations: 30, tolerance: 0.03 };
/// Enough iterations to tell which of two starts will end lower.
const TRIAL: Limits = Limits { max_iterations: 9, tolerance: 0.0 };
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
    let Problem { loss, extent, weight, .. } = *problem;
    let (rows, columns) = source.shape();
    let is_free = starter.fixed.width() == 0 && !matches!(init, Init::Given { .. });
    let is_dense = loss.missing != Missing::Unstored
        && extent.positives >= DENSE * weight * (columns as f64 - extent.nans / rows as f64);
    let gauge = &Gauge::new(Strengths::default(), 1.0, loss.beta, Vec::new());
    let problem = &Problem { gauge, ..*problem };
    if is_free && loss.beta < 1.0 {
        by_race(source, starter, problem, init)
    } else if is_free && is_dense && !loss.is_quadratic() {
        by_frobenius(source, starter, problem, init)
    } else {
        starter.start(source, init)
    }
}

/// Data with few zeros has nearly parallel components, which multiplicative updates part only
/// slowly. Near a column's mean m the divergence is `½ m^(β-2) (x - y)²`, so Frobenius iterations
/// on columns scaled to match do that work first. On mostly zeros they lead to worse minima.
fn by_frobenius<T: Real>(
    source: &mut Source,
    starter: &Starter,
    problem: &Problem,
    init: &Init,
) -> Result<Start<T>> {
    let Problem { units, loss, extent, weight, .. } = *problem;
    let (columns, moments) = (source.shape().1, Moments::of(source, false)?);
    let gain = |j| units.total_gain(j);
    let means = Vec::from_iter((0..columns).map(|j| moments.mean[j] * gain(j)));
    let scale = |mean: &f64| {
        if *mean > 0.0 { mean.max(1e-6).powf(loss.beta.min(4.0) / 2.0 - 1.0) } else { 1.0 }
    };
    let scales = Vec::from_iter(means.iter().map(scale));
    let gains = Vec::from_iter((0..columns).map(|j| gain(j) * scales[j]));
    let squares = (0..columns)
        .map(|j| (moments.scatter[j] + weight * moments.mean[j].powi(2)) * gains[j].powi(2))
        .sum();
    let fill = (loss.missing == Missing::Nan)
        .then(|| (0..columns).map(|j| means[j] * scales[j]).collect());
    let units = &Units { gain: Some(gains), fill, ..Units::default() };

    let loss = Loss { beta: 2.0, missing: Missing::None };
    let problem = Problem { units, loss, extent: Extent { squares, ..extent }, ..*problem };
    let start = Starter { units, loss, ..*starter }.start::<T>(source, init)?;
    let (reached, _) = iterate(source, &problem, start, FROBENIUS)?;
    let mut start = lifted(source, reached, weight)?;
    let inverses = Vec::from_iter(scales.iter().map(|scale| scale.recip()));
    scale_rows(start.components.view_mut(), &inverses);
    Ok(start)
}

/// Below β = 1 there are many poor minima. A start by way of Kullback-Leibler avoids most of them,
/// but on some spectra it is the plain start that ends lower, so both get a trial.
fn by_race<T: Real>(
    source: &mut Source,
    starter: &Starter,
    problem: &Problem,
    init: &Init,
) -> Result<Start<T>> {
    let plain = starter.start::<T>(source, init)?;
    let (_, plain_loss) = iterate(source, problem, plain, TRIAL)?;

    let loss = Loss { beta: 1.0, ..problem.loss };
    let easier = Problem { loss, ..*problem };
    let start = warmed::<T>(source, &Starter { loss, ..*starter }, &easier, init)?;
    let (reached, _) = iterate(source, &easier, start, TRIAL)?;
    let start = lifted(source, reached, problem.weight)?;
    let (tempered, tempered_loss) = iterate(source, problem, start, TRIAL)?;
    // The blocks hold only the last W, so the plain start must be made anew.
    if tempered_loss <= CLEAR_LEAD * plain_loss {
        Ok(tempered)
    } else {
        starter.start(source, init)
    }
}

/// Where some iterations lead, and the loss there.
fn iterate<T: Real>(
    source: &mut Source,
    problem: &Problem,
    start: Start<T>,
    limits: Limits,
) -> Result<(Start<T>, f64)> {
    let mut losses = Vec::new();
    let (reached, _) = descend(source, problem, start, limits, &mut losses, &|_| Ok(()))?;
    Ok((reached, losses.into_iter().fold(f64::INFINITY, f64::min)))
}

/// Moves both factors away from zero. `weight` is the sum of the rows' weights.
fn lifted<T: Real>(source: &mut Source, start: Start<T>, weight: f64) -> Result<Start<T>> {
    let Start { mut components, mut weight_totals } = start;
    let (columns, k) = components.shape();
    let lifts = |sums: &[f64], rows: f64| {
        let least = 1e-3 * sums.iter().sum::<f64>() / k as f64;
        Vec::from_iter(sums.iter().map(|sum| LIFT * sum.max(least) / rows))
    };
    let floors = lifts(&weight_totals.sums, weight);
    weight_totals.sums.iter_mut().zip(&floors).for_each(|(sum, floor)| *sum += floor * weight);
    source.run(&RescaleWeights { scales: vec![1.0; k], floors, is_single: T::IS_SINGLE })?;
    let sums = column_totals(&components, &components, &source.workers)?.sums;
    add_outer(
        components.view_mut(),
        |_| 1.0,
        Factor::from_row(&lifts(&sums, columns as f64))?.view(),
    );
    Ok(Start { components, weight_totals })
}
