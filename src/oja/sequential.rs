//! The textbook single neuron (Oja 1982), one component after another, with deflation.

use crate::exec::Source;
use crate::linalg::{Write, combine, inner, oja_epoch};
use crate::matrix::Factor;
use crate::model::Scaling;
use crate::passes::{GramProduct, Load, Operands};
use crate::runtime::{Result, Workers, steps, zeros};
use std::borrow::Cow::Borrowed;

/// Entries between checks for cancellation.
const ENTRIES_PER_CHECK: usize = 1 << 16;
/// The sine of the angle between w and the covariance times w, past which w is no eigenvector.
const MISALIGNED: f64 = 0.02;
/// A component whose cosine with each earlier one is below this is a new direction.
const DISTINCT: f64 = 0.1;
/// Below this share of the largest scatter, a residual is rounding error.
const NOISE: f64 = 1e-12;

pub struct Neurons {
    /// As columns, in the order found.
    pub components: Factor<f64>,
    /// The sum of squares of the projections on each.
    pub scatters: Vec<f64>,
    /// The components that have not reached an eigenvector.
    pub unconverged: Vec<usize>,
    /// The most epochs that a component took.
    pub epochs: usize,
}

/// Component j gets `min(10^j, max_epochs)` epochs, fewer once one moves it by less than
/// `tolerance`.
pub fn sequential(
    source: &mut Source,
    scaling: &Scaling,
    start: &[f64],
    count: usize,
    max_epochs: usize,
    tolerance: f64,
) -> Result<Neurons> {
    let ((n, columns), workers) = (source.shape(), &source.workers.clone());
    let mut x = source.run(&Load(Borrowed(scaling)))?.joined()?;
    let mut outputs = zeros::<f64>(n)?;
    let mut w = Factor::from_row(start)?;
    let length = norm(start.iter().copied());
    w.update(|_, _, value| value / length);

    let (mut components, mut most_epochs) = (Factor::zeros(columns, count)?, 0);
    for component in 0..count {
        let limit = 10_usize.saturating_pow(component as u32 + 1).min(max_epochs);
        let mut before = w.clone();
        for epoch in 1..=limit {
            before.view_mut().copy_from(w.view());
            for run in steps(0..n, ENTRIES_PER_CHECK.div_ceil(columns)) {
                let x = x.view().slice(run.clone());
                oja_epoch(w.view_mut(), x, 1.0 / n as f64, &mut outputs[run]);
                workers.check()?;
            }
            most_epochs = most_epochs.max(epoch);
            if norm(w.row(0).iter().zip(before.row(0)).map(|(new, old)| new - old)) < tolerance {
                break;
            }
        }
        x.update(|i, j, value| value - outputs[i] * w[(0, j)]);
        for column in 0..columns {
            components[(column, component)] = w[(0, column)];
        }
    }
    let image = source.run(&GramProduct(Operands::once(scaling, &components)))?;
    let (scatters, unconverged) = assess(&components, image, workers)?;
    Ok(Neurons { components, scatters, unconverged, epochs: most_epochs })
}

/// Each component's scatter, and those that the covariance turns away from themselves. The part
/// along earlier components may be left out, since the rule keeps them only nearly orthogonal.
fn assess(
    components: &Factor<f64>,
    mut image: Factor<f64>,
    workers: &Workers,
) -> Result<(Vec<f64>, Vec<usize>)> {
    let count = components.width();
    let mut overlaps = inner(components.view(), image.view(), workers)?;
    let scatters: Vec<f64> = (0..count).map(|j| overlaps[(j, j)]).collect();
    let cosines = inner(components.view(), components.view(), workers)?;
    let columns = 0..image.rows();
    let alone =
        |j: usize| norm(columns.clone().map(|i| image[(i, j)] - scatters[j] * components[(i, j)]));
    let is_new = |j: usize| (0..j).all(|i| cosines[(i, j)].abs() < DISTINCT);
    let alone =
        Vec::from_iter((0..count).map(|j| if is_new(j) { alone(j) } else { f64::INFINITY }));
    overlaps.update(|i, j, value| if i <= j { value } else { 0.0 });
    combine(&mut image, &[components.view()], &[overlaps.view()], Write::Subtract, workers)?;
    let residual = |j: usize| norm(columns.clone().map(|i| image[(i, j)])).min(alone[j]);
    let is_off = |&j: &usize| residual(j) > MISALIGNED * scatters[j] + NOISE * scatters[0];
    let unconverged = (0..count).filter(is_off).collect();
    Ok((scatters, unconverged))
}

fn norm(values: impl Iterator<Item = f64>) -> f64 {
    values.map(|value| value * value).sum::<f64>().sqrt()
}
