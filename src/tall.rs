//! Parallel algebra on tall, thin matrices.

use crate::error::{Error, Result};
use crate::kernels::{Affine, Strided, Write, add_widened, convert, inverse_cholesky, multiply};
use crate::matrix::{Factor, Panel, PanelMut, padded};
use crate::parallel::{Workers, carve, split_evenly, steps, task_count};
use crate::simd::Real;
use ndarray::{ArrayView2, s};
use std::ops::Range;

/// What reading and writing a value costs, counted in multiply-adds.
pub const TOUCH: usize = 8;
/// Rows that are used for several products while they are in the cache.
const TILE_ROWS: usize = 256;

/// Tasks over `rows` rows that cost `row_work` multiply-adds each.
pub fn chunks(rows: usize, row_work: usize) -> Vec<Range<usize>> {
    split_evenly(rows, task_count(rows.saturating_mul(row_work)), 16)
}

/// As [`chunks`], for tasks that each return a square of side `width`: together they then take
/// no more memory than the rows do.
pub fn summing_chunks(rows: usize, row_work: usize, width: usize) -> Vec<Range<usize>> {
    let most = 1 << (rows / width.max(1)).max(1).ilog2();
    split_evenly(rows, task_count(rows.saturating_mul(row_work)).min(most), 16)
}

/// Calls `job` on tiles that cover `factor`.
pub fn for_tiles<T: Real>(
    factor: &mut Factor<T>,
    row_work: usize,
    workers: &Workers,
    job: impl Fn(Range<usize>, PanelMut<T>) + Sync,
) -> Result<()> {
    let chunks = chunks(factor.rows(), row_work + TOUCH * padded::<T>(factor.width()));
    let tasks = chunks.iter().zip(factor.split(&chunks));
    let done = workers.map(tasks, |(chunk, mut panel)| {
        steps(0..chunk.len(), TILE_ROWS).try_for_each(|tile| {
            job(chunk.start + tile.start..chunk.start + tile.end, panel.slice_mut(tile));
            workers.check()
        })
    });
    done.map(drop)
}

/// Calls `job` on each of `chunks`, with its part of `values`, which has one for each row.
pub fn for_values(
    values: &mut [f64],
    chunks: Vec<Range<usize>>,
    workers: &Workers,
    job: impl Fn(Range<usize>, &mut [f64]) -> Result<()> + Sync,
) -> Result<()> {
    let parts = carve(values, chunks.iter().map(Range::len));
    workers.map(chunks.into_iter().zip(parts), |(rows, values)| job(rows, values)).map(drop)
}

/// A padded copy of an array with any strides.
pub fn from_array<U: Real, T: Real>(x: ArrayView2<U>, workers: &Workers) -> Result<Factor<T>> {
    let mut factor = Factor::zeros(x.nrows(), x.ncols())?;
    for_tiles(&mut factor, 0, workers, |rows, tile| {
        convert(tile, x.slice(s![rows, ..]), Affine::IDENTITY);
    })?;
    Ok(factor)
}

/// A copy in either precision, with column j times `scales[j]`.
pub fn scaled<U: Real, T: Real>(
    factor: &Factor<U>,
    scales: Option<&[f64]>,
    workers: &Workers,
) -> Result<Factor<T>> {
    let mut copy = Factor::zeros(factor.rows(), factor.width())?;
    let affine = Affine { gain: scales, ..Affine::IDENTITY };
    for_tiles(&mut copy, 0, workers, |rows, tile| {
        convert(tile, factor.view().slice(rows).array(), affine);
    })?;
    Ok(copy)
}

/// Entries uniform in [-1, 1), the same for a seed on any number of threads.
pub fn random<T: Real>(
    rows: usize,
    width: usize,
    seed: u64,
    workers: &Workers,
) -> Result<Factor<T>> {
    let mut factor = Factor::zeros(rows, width)?;
    let stream = fastrand::Rng::with_seed(seed).u64(..);
    for_tiles(&mut factor, 64 * width, workers, |rows, mut tile| {
        let mut random = fastrand::Rng::with_seed(stream ^ rows.start as u64).fork();
        for row in 0..rows.len() {
            tile.row_mut(row).fill_with(|| T::of(f64::from(random.i32(..)) / -f64::from(i32::MIN)));
        }
    })?;
    Ok(factor)
}

/// `out = Σ parts`, added in order.
pub fn sum<T: Real>(out: &mut Factor<T>, parts: &[&Factor<T>], workers: &Workers) -> Result<()> {
    out.ensure_shape(parts[0].rows(), parts[0].width())?;
    for_tiles(out, TOUCH * parts.len() * parts[0].width(), workers, |rows, mut tile| {
        tile.copy_from(parts[0].view().slice(rows.clone()));
        for part in &parts[1..] {
            tile.add(part.view().slice(rows.clone()));
        }
    })
}

/// `aᵀb` for each of several `a`, in one pass over `b`.
pub fn inner_each<T: Real>(
    left: &[Panel<T>],
    b: Panel<T>,
    workers: &Workers,
) -> Result<Vec<Factor<f64>>> {
    let width: usize = left.iter().map(Panel::width).sum();
    let zeros =
        || left.iter().map(|a| Factor::zeros(a.width(), b.width())).collect::<Result<Vec<_>>>();
    let widest = left.iter().map(Panel::width).max().unwrap_or(0);
    let parts = workers.map_with(
        summing_chunks(b.rows(), width * (b.stride() + TOUCH), 4 * b.width()),
        || Factor::zeros(widest, b.width()),
        |scratch, chunk| {
            let mut sums = zeros()?;
            for rows in steps(chunk, TILE_ROWS) {
                workers.check()?;
                for (a, sum) in left.iter().zip(&mut sums) {
                    add_inner(sum, a.slice(rows.clone()), b.slice(rows.clone()), scratch);
                }
            }
            Ok(sums)
        },
    )?;
    let mut totals = zeros()?;
    for part in &parts {
        totals.iter_mut().zip(part).for_each(|(total, term)| total.add(term));
    }
    Ok(totals)
}

/// `sum += aᵀb` for one tile: multiplied in the working type, and added up in `f64`.
pub fn add_inner<T: Real>(
    sum: &mut Factor<f64>,
    a: Panel<T>,
    b: Panel<T>,
    scratch: &mut Factor<T>,
) {
    let mut product = scratch.scratch(a.width(), b.width());
    multiply(product.reborrow(), Strided::transposed(a), b, Write::Replace);
    add_widened(sum.view_mut(), product.view());
}

/// `aᵀb`.
pub fn inner<T: Real>(a: Panel<T>, b: Panel<T>, workers: &Workers) -> Result<Factor<f64>> {
    Ok(inner_each(&[a], b, workers)?.remove(0))
}

/// Writes `Σ blocks[i] coefficients[i]` to `out`.
pub fn combine<T: Real>(
    out: &mut Factor<T>,
    blocks: &[Panel<T>],
    coefficients: &[Panel<T>],
    write: Write,
    workers: &Workers,
) -> Result<()> {
    let depth: usize = blocks.iter().map(Panel::width).sum();
    for_tiles(out, depth * (padded::<T>(out.width()) + TOUCH), workers, |rows, mut tile| {
        for (i, (block, &coefficients)) in blocks.iter().zip(coefficients).enumerate() {
            let write = if write == Write::Replace { Write::first_if(i == 0) } else { write };
            multiply(tile.reborrow(), block.slice(rows.clone()), coefficients, write);
        }
    })
}

/// `a b`, for a small `b`.
pub fn product<T: Real>(a: Panel<T>, b: &Factor<f64>, workers: &Workers) -> Result<Factor<T>> {
    let mut out = Factor::zeros(a.rows(), b.width())?;
    combine(&mut out, &[a], &[b.cast()?.view()], Write::Replace, workers)?;
    Ok(out)
}

/// Takes from `block` its parts along the orthonormal `basis`, and returns their coefficients.
pub fn project_out<T: Real>(
    block: &mut Factor<T>,
    basis: &[Panel<T>],
    workers: &Workers,
) -> Result<Vec<Factor<f64>>> {
    if basis.is_empty() {
        return Ok(Vec::new());
    }
    let coefficients = inner_each(basis, block.view(), workers)?;
    let rounded = coefficients.iter().map(Factor::cast).collect::<Result<Vec<Factor<T>>>>()?;
    let rounded: Vec<_> = rounded.iter().map(Factor::view).collect();
    combine(block, basis, &rounded, Write::Subtract, workers)?;
    Ok(coefficients)
}

/// How orthonormal a basis must be.
#[derive(Clone, Copy)]
pub enum Orthonormal {
    /// Independent enough for another power step.
    Roughly,
    /// To within a modest multiple of the rounding error.
    Fully,
}

/// Makes the columns of `block` orthonormal, and orthogonal to `basis`, as Gram-Schmidt would.
///
/// Each round is a Cholesky QR, shifted so that it cannot break down. A column that depends on
/// those before it becomes an arbitrary new direction, so there must be room for that.
pub fn orthonormalize<T: Real>(
    block: &mut Factor<T>,
    basis: &[Panel<T>],
    goal: Orthonormal,
    workers: &Workers,
) -> Result<()> {
    const MAX_ROUNDS: u64 = 16;
    /// Rounds after which even a direction at the level of rounding has come out.
    const PATIENCE: u64 = 4;
    let (rows, width) = block.shape();
    let epsilon = T::epsilon().wide();
    let allowed = match goal {
        Orthonormal::Roughly => 1e-3 / epsilon,
        Orthonormal::Fully => 100.0,
    };
    for round in 1..=MAX_ROUNDS {
        let removed = project_out(block, basis, workers)?;
        let gram = inner(block.view(), block.view(), workers)?;
        let (rotation, growth) = normalizer(&gram, epsilon)?;
        // What was removed carried the basis's own errors, which must not grow from block to block.
        let removed_share = |j: usize| {
            let squares = |c: &Factor<f64>| (0..c.rows()).map(|i| c[(i, j)].powi(2)).sum::<f64>();
            removed.iter().map(squares).sum::<f64>() / gram[(j, j)]
        };
        let is_done =
            (0..width).all(|j| growth[j] <= allowed && removed_share(j) * growth[j] <= 0.25);
        *block = product(block.view(), &rotation, workers)?;
        if is_done {
            return Ok(());
        }
        let is_lost = |j: usize| {
            growth[j].is_nan()
                || (round >= PATIENCE && growth[j] * (1.0 + removed_share(j)) > 0.01 / epsilon)
        };
        if (0..width).any(is_lost) {
            let fresh = random::<T>(rows, width, round + 31 * basis.len() as u64, workers)?;
            block.update(|i, j, value| if is_lost(j) { fresh[(i, j)].wide() } else { value });
        }
    }
    Err(Error::NotFinite { stage: "an orthogonalisation" })
}

/// The upper triangular matrix that makes columns with this Gram matrix orthonormal, and how
/// much it magnifies each column's squared error: NaN for a column of zeros.
fn normalizer(gram: &Factor<f64>, epsilon: f64) -> Result<(Factor<f64>, Vec<f64>)> {
    let width = gram.rows();
    let inverse_length = |j| Some(gram[(j, j)].sqrt().recip()).filter(|scale| scale.is_finite());
    let scales: Vec<f64> = (0..width).map(|j| inverse_length(j).unwrap_or(0.0)).collect();
    let mut shift = epsilon;
    while shift < 1.0 {
        let cosine = |i, j| if i == j { 1.0 + shift } else { gram[(i, j)] * scales[i] * scales[j] };
        if let Some(mut inverse) = inverse_cholesky(Factor::from_fn(width, width, cosine)?.view())?
        {
            let squares = |j: usize| (0..=j).map(|i| inverse[(i, j)].powi(2)).sum::<f64>();
            let growth =
                |j: usize| if scales[j] > 0.0 { squares(j) * shift / epsilon } else { f64::NAN };
            let growth = (0..width).map(growth).collect();
            inverse.update(|i, _, value| value * scales[i]);
            return Ok((inverse, growth));
        }
        shift *= 16.0;
    }
    Err(Error::NotFinite { stage: "an orthogonalisation" })
}
