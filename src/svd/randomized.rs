//! Randomized subspace iteration (Halko, Martinsson and Tropp 2011).
//!
//! It spans the same subspaces as scikit-learn's from the same draws, but holds only matrices with
//! a row for each column of X, so that it runs on any source.

use super::{MEMORY_WAIT, formed_gram};
use crate::exec::{InMemory, Source};
use crate::linalg::{Orthonormal, eigen, inner, orthonormalize, product, scaled, singular_vectors};
use crate::matrix::{ColumnTotals, Factor};
use crate::model::Scaling;
use crate::passes::{BackProduct, Describe, GramProduct, Operands};
use crate::runtime::{Real, Result};

/// The least share of the largest variance that a power step keeps, in each precision.
const RESOLVED: f64 = 1e-7;
const RESOLVED_SINGLE: f64 = 1e-4;
/// The largest entries for which power steps stay well within the range of single precision.
const SINGLE_SIZES: std::ops::Range<f64> = 1e-3..1e5;
/// Rounding errors that a direction must exceed to count as new.
const ROUNDINGS: f64 = 100.0;

/// An approximate decomposition `X ≈ U diag(values) Vᵀ`.
pub struct Sketch<T> {
    pub values: Vec<f64>,
    /// V.
    pub right: Factor<T>,
    /// The C with `U = X C`.
    pub left: Factor<T>,
}

/// The leading `count` triplets from `draws`, which has a row for each index of X's shorter side.
pub fn randomized(
    source: &mut Source,
    scaling: &Scaling,
    draws: Factor<f64>,
    steps: usize,
    count: usize,
) -> Result<Sketch<f64>> {
    let (rows, columns) = source.shape();
    // More vectors than dimensions span nothing more.
    let draws = draws.select(&Vec::from_iter(0..draws.width().min(draws.rows())))?;
    let (draws, steps) = match steps_on_formed_gram(source, scaling, &draws, steps)? {
        Some(image) => (image, 0),
        None => (draws, steps),
    };
    let start = if rows >= columns {
        draws
    } else {
        source.run(&BackProduct(Operands::once(scaling, &draws)))?
    };
    let (start, steps) = match steps_in_single(source, scaling, &start, steps)? {
        Some(image) => (image, 0),
        None => (start, steps),
    };
    if rows >= columns {
        return range_of_columns(source, scaling, start, steps, count, false);
    }
    let (basis, image) = iterate(source, scaling, start, steps, Orthonormal::Fully, false)?;
    let workers = &source.workers;
    let ritz =
        eigen(inner(basis.view(), image.view(), workers)?.view(), workers)?.select(0..count)?;
    let values: Vec<f64> = ritz.values.iter().map(|value| value.max(0.0).sqrt()).collect();
    let mut rotation = ritz.vectors;
    let right = product(basis.view(), &rotation, workers)?;
    rotation.update(|_, j, value| value * inverse_or_zero(values[j]));
    Ok(Sketch { values, right, left: product(basis.view(), &rotation, workers)? })
}

/// `G^steps draws` for the Gram matrix G of the shorter side, up to a change of basis, if X is dense
/// and in memory, forming G is cheaper than the steps, and its rounding loses no direction.
fn steps_on_formed_gram(
    source: &mut Source,
    scaling: &Scaling,
    draws: &Factor<f64>,
    steps: usize,
) -> Result<Option<Factor<f64>>> {
    let ((rows, columns), width) = (source.shape(), draws.width());
    let (short, long) = (rows.min(columns) as f64, rows.max(columns) as f64);
    // Multiply-adds for each index of the shorter side.
    let formed = long * short / 2.0 + steps as f64 * short * width as f64;
    let is_cheaper = formed < 2.0 * steps as f64 * long * (width + MEMORY_WAIT) as f64;
    let is_plain = |x: InMemory| x.sparse_entries.is_none() && !x.has_sample_weights;
    if steps < 2 || !is_cheaper || !source.in_memory().is_some_and(is_plain) {
        return Ok(None);
    }
    let (workers, is_single) = (&source.workers.clone(), suits_single(source, scaling)?);
    let gram = formed_gram(source, scaling, rows < columns, is_single)?;
    let mut image = draws.cast()?;
    for step in 0..steps {
        let mut basis = image;
        let goal = if step == 1 { Orthonormal::Fully } else { Orthonormal::Roughly };
        orthonormalize(&mut basis, &[], goal, workers)?;
        image = product(gram.view(), &basis, workers)?;
        if step == 1 && !is_resolved(&basis, &image, is_single) {
            return Ok(None);
        }
    }
    orthonormalize(&mut image, &[], Orthonormal::Fully, workers)?;
    Ok(Some(image))
}

/// Whether the first power step has kept every direction of `basis`, given its `image` by the next.
fn is_resolved<T: Real>(basis: &Factor<T>, image: &Factor<T>, is_single: bool) -> bool {
    let least_share = if is_single { RESOLVED_SINGLE } else { RESOLVED };
    let variances = ColumnTotals::of(basis.view(), image.view()).products;
    variances.iter().all(|&variance| variance >= least_share * variances[0])
}

/// `(XᵀX)^steps start`, up to a change of basis, if single precision is enough for it.
fn steps_in_single(
    source: &mut Source,
    scaling: &Scaling,
    start: &Factor<f64>,
    steps: usize,
) -> Result<Option<Factor<f64>>> {
    if steps < 2 || !suits_single(source, scaling)? {
        return Ok(None);
    }
    let workers = &source.workers.clone();
    let start = scaled::<f64, f32>(start, None, workers)?;
    let (basis, mut image) = iterate(source, scaling, start, 1, Orthonormal::Fully, false)?;
    if !is_resolved(&basis, &image, true) {
        return Ok(None);
    }
    if steps > 2 {
        (_, image) = iterate(source, scaling, image, steps - 3, Orthonormal::Roughly, false)?;
    }
    scaled(&image, None, workers).map(Some)
}

/// Whether the power steps may be in single precision: X is held so, in memory, and is well within
/// its range. Sparse rows would be centred after their products, which it would not survive.
fn suits_single(source: &mut Source, scaling: &Scaling) -> Result<bool> {
    let is_candidate = source
        .in_memory()
        .is_some_and(|x| x.is_single && (x.sparse_entries.is_none() || scaling.offset.is_none()));
    if !is_candidate || scaling.gain.is_some() {
        return Ok(false);
    }
    let statistics = source.run(&Describe::default())?;
    Ok(SINGLE_SIZES.contains(&statistics.greatest.max(-statistics.least)))
}

/// Projects X on the range of `X (XᵀX)^steps start`, and decomposes that.
pub fn range_of_columns<T: Real>(
    source: &mut Source,
    scaling: &Scaling,
    start: Factor<T>,
    steps: usize,
    count: usize,
    is_frequent: bool,
) -> Result<Sketch<T>> {
    let (basis, image) = iterate(source, scaling, start, steps, Orthonormal::Roughly, is_frequent)?;
    let workers = &source.workers;
    // Q = X basis whitener is orthonormal, and so XᵀQ = image whitener.
    let whitener = whitener(&inner(basis.view(), image.view(), workers)?, T::epsilon().wide())?;
    let projected = product(image.view(), &whitener, workers)?;
    let mut axes = image;
    orthonormalize(&mut axes, &[], Orthonormal::Fully, workers)?;
    // QᵀX = small axesᵀ.
    let small = inner(projected.view(), axes.view(), workers)?;
    let pairs = singular_vectors(small.view(), workers)?.select(0..count)?;
    let values: Vec<f64> = pairs.values.iter().map(|value| value.sqrt()).collect();
    let rotation = pairs.vectors;
    let mut small_left = product(small.view(), &rotation, workers)?;
    small_left.update(|_, j, value| value * inverse_or_zero(values[j]));
    Ok(Sketch {
        values,
        right: product(axes.view(), &rotation, workers)?,
        left: product(basis.view(), &product(whitener.view(), &small_left, workers)?, workers)?,
    })
}

/// A basis of `(XᵀX)^steps start`, and `XᵀX` times it.
fn iterate<T: Real>(
    source: &mut Source,
    scaling: &Scaling,
    start: Factor<T>,
    steps: usize,
    last: Orthonormal,
    is_frequent: bool,
) -> Result<(Factor<T>, Factor<T>)> {
    let (mut basis, mut image) = (Factor::default(), start);
    for step in 0..=steps {
        std::mem::swap(&mut basis, &mut image);
        let goal = if step == steps { last } else { Orthonormal::Roughly };
        orthonormalize(&mut basis, &[], goal, &source.workers)?;
        let pass = GramProduct(Operands { is_frequent, ..Operands::once(scaling, &basis) });
        source.run_into(&pass, &mut image)?;
    }
    Ok((basis, image))
}

/// A matrix M with `Mᵀ gram M = I`, but for columns of zeros where `gram` has lost rank.
/// faer's Cholesky factor and its eigenvectors both let noise into such a matrix's null values.
fn whitener(gram: &Factor<f64>, epsilon: f64) -> Result<Factor<f64>> {
    let (size, noise) = (gram.rows(), ROUNDINGS * epsilon);
    let largest = (0..size).map(|j| gram[(j, j)]).fold(0.0, f64::max);
    let is_noise = |j: usize| gram[(j, j)] <= largest * noise.powi(2);
    let scales = Vec::from_iter(
        (0..size).map(|j| if is_noise(j) { 0.0 } else { gram[(j, j)].sqrt().recip() }),
    );
    // Gram-Schmidt in the order of the columns, so that noise in a late one cannot spoil an early
    // one.
    let mut rows = Factor::<f64>::zeros(size, size)?;
    for j in 0..size {
        // Above the diagonal: below it, a small column's product is swamped by a large one's
        // rounding.
        let cosines = Vec::from_iter((0..=j).map(|i| gram[(i, j)] * scales[i] * scales[j]));
        let overlap = |earlier: usize| {
            rows.row(earlier).iter().zip(&cosines).map(|(a, b)| a * b).sum::<f64>()
        };
        let overlaps = Vec::from_iter((0..j).map(overlap));
        let rest = cosines[j] - overlaps.iter().map(|overlap| overlap * overlap).sum::<f64>();
        if rest > noise {
            let mut row = vec![0.0; j + 1];
            row[j] = 1.0;
            for (earlier, overlap) in overlaps.iter().enumerate() {
                row.iter_mut()
                    .zip(rows.row(earlier))
                    .for_each(|(value, part)| *value -= overlap * part);
            }
            (0..=j).for_each(|i| rows[(j, i)] = row[i] / rest.sqrt());
        }
    }
    Factor::from_fn(size, size, |i, j| rows[(j, i)] * scales[i])
}

fn inverse_or_zero(value: f64) -> f64 {
    if value > 0.0 { value.recip() } else { 0.0 }
}
