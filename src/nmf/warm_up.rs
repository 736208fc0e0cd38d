//! A better start for multiplicative updates on data with few zeros.
//!
//! Such data has nearly parallel components, which those updates part only slowly. Near a column's
//! mean m the divergence is `½ m^(β-2) (x - y)²`, so a few Frobenius iterations on columns scaled
//! to match do that work first. On data that is mostly zeros they lead to worse minima.

use super::descent::{Gauge, Problem, descend};
use super::fit::Limits;
use super::objective::{Loss, Missing, Strengths, column_totals};
use super::start::{Init, Start, Starter};
use super::weights::RescaleWeights;
use crate::error::Result;
use crate::kernels::{Extent, add_outer, scale_rows};
use crate::matrix::Factor;
use crate::simd::Real;
use crate::source::{Moments, Source, Units};

/// The share of the cells that must be positive.
const DENSE: f64 = 0.5;
const LIMITS: Limits = Limits { max_iterations: 30, tolerance: 0.03 };
/// What is added to every entry afterwards, as a share of its component's mean.
const LIFT: f64 = 0.05;

/// The start that `init` asks for, warmed up if that helps.
pub fn warmed<T: Real>(
    source: &mut Source,
    starter: &Starter,
    problem: &Problem,
    init: &Init,
) -> Result<Start<T>> {
    let Problem { units, loss, extent, weight, .. } = *problem;
    let ((rows, columns), k) = (source.shape(), starter.k);
    let helps = !loss.is_quadratic()
        && loss.beta >= 1.0
        && loss.missing != Missing::Unstored
        && extent.positives >= DENSE * weight * (columns as f64 - extent.nans / rows as f64);
    if !helps || starter.fixed.width() > 0 || matches!(init, Init::Given { .. }) {
        return starter.start(source, init);
    }

    let moments = Moments::of(source, false)?;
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
    let gauge = &Gauge::new(Strengths::default(), 1.0, loss.beta, Vec::new());
    let problem = Problem { units, loss, gauge, extent: Extent { squares, ..extent }, ..*problem };
    let start = Starter { units, loss, ..*starter }.start::<T>(source, init)?;
    let (Start { mut components, mut weight_totals }, _) =
        descend(source, &problem, start, LIMITS, &mut Vec::new(), &|_| Ok(()))?;

    let lifts = |sums: &[f64], rows: f64| {
        let least = 1e-3 * sums.iter().sum::<f64>() / k as f64;
        Vec::from_iter(sums.iter().map(|sum| LIFT * sum.max(least) / rows))
    };
    let floors = lifts(&weight_totals.sums, weight);
    weight_totals.sums.iter_mut().zip(&floors).for_each(|(sum, floor)| *sum += floor * weight);
    source.run(&RescaleWeights { scales: vec![1.0; k], floors, is_single: T::IS_SINGLE })?;
    let floors =
        lifts(&column_totals(&components, &components, &source.workers)?.sums, columns as f64);
    add_outer(components.view_mut(), |_| 1.0, Factor::from_row(&floors)?.view());
    scale_rows(components.view_mut(), &Vec::from_iter(scales.iter().map(|scale| scale.recip())));
    Ok(Start { components, weight_totals })
}
