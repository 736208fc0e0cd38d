//! Parallel algebra on tall, thin matrices.

use crate::kernels::{
    Affine, Strided, Write, add_outer, add_widened, convert, dots, multiply, scale_rows, square,
};
use crate::matrix::{Factor, Panel, PanelMut, padded};
use crate::runtime::{Real, Result, Workers, carve, split_evenly, steps, task_count, zeros};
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

/// `a b + addend`, for a small `b`.
pub fn product_plus<T: Real>(
    a: Panel<f64>,
    b: Panel<f64>,
    addend: &Factor<T>,
    workers: &Workers,
) -> Result<Factor<f64>> {
    let mut out = Factor::zeros(a.rows(), b.width())?;
    for_tiles(&mut out, a.width() * padded::<f64>(b.width()), workers, |rows, mut tile| {
        multiply(tile.reborrow(), a.slice(rows.clone()), b, Write::Replace);
        add_widened(tile, addend.view().slice(rows));
    })?;
    Ok(out)
}

/// `a b`, for a small `b`.
pub fn product<T: Real>(a: Panel<T>, b: &Factor<f64>, workers: &Workers) -> Result<Factor<T>> {
    let mut out = Factor::zeros(a.rows(), b.width())?;
    combine(&mut out, &[a], &[b.cast()?.view()], Write::Replace, workers)?;
    Ok(out)
}

/// Replaces each value that is not positive by its column's `fill`.
pub fn clip<T: Real>(factor: &mut Factor<T>, fill: &[f64], workers: &Workers) -> Result<()> {
    let fill = Vec::from_iter(fill.iter().map(|&fill| T::of(fill)));
    for_tiles(factor, 0, workers, |rows, mut tile| {
        for row in 0..rows.len() {
            for (value, &fill) in tile.row_mut(row).iter_mut().zip(&fill) {
                *value = if *value > T::zero() { *value } else { fill };
            }
        }
    })
}

pub fn squares<T: Real>(factor: &Factor<T>, workers: &Workers) -> Result<Factor<T>> {
    let mut squares = Factor::zeros(factor.rows(), factor.width())?;
    for_tiles(&mut squares, 0, workers, |rows, tile| square(tile, factor.view().slice(rows)))?;
    Ok(squares)
}

/// Multiplies row i by `scales[i]`.
pub fn scale_each_row<T: Real>(
    factor: &mut Factor<T>,
    scales: &[f64],
    workers: &Workers,
) -> Result<()> {
    for_tiles(factor, 0, workers, |rows, tile| scale_rows(tile, &scales[rows]))
}

/// Adds `row` to every row.
pub fn add_row<T: Real>(factor: &mut Factor<T>, row: &[f64], workers: &Workers) -> Result<()> {
    let row = Factor::from_row(row)?;
    for_tiles(factor, 0, workers, |_, tile| add_outer(tile, |_| 1.0, row.view()))
}

/// `factor vector`.
pub fn times_vector<T: Real>(factor: &Factor<T>, vector: &[f64]) -> Result<Vec<f64>> {
    let mut product = zeros(factor.rows())?;
    dots(&mut product, factor.view(), Factor::from_row(vector)?.view().values());
    Ok(product)
}

pub fn transposed<T: Real>(factor: &Factor<T>) -> Result<Factor<T>> {
    let mut turned = Factor::zeros(factor.width(), factor.rows())?;
    crate::kernels::transpose(turned.view_mut(), factor.view());
    Ok(turned)
}
