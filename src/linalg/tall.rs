//! Parallel algebra on tall, thin matrices.

use crate::kernels::{
    Affine, Strided, Write, add_outer, add_widened, convert, dots, multiply, scale_rows, square,
};
use crate::matrix::{Factor, Panel, PanelMut, padded};
use crate::runtime::{Partition, Real, Result, TOUCH, Workers, zeros};
use ndarray::{ArrayView2, s};
use std::ops::Range;

/// Rows that are used for several products while they are in the cache.
const TALL_TILE: usize = 256;
/// What a random number costs, counted in multiply-adds.
const DRAW_WORK: usize = 64;

/// Calls `job` on tiles that cover `factor`.
#[track_caller]
pub fn for_tiles<T: Real>(
    factor: &mut Factor<T>,
    row_work: usize,
    workers: &Workers,
    job: impl Fn(Range<usize>, PanelMut<T>) + Sync,
) -> Result<()> {
    let row_work = row_work + TOUCH * padded::<T>(factor.width());
    let partition = Partition::even(factor.rows(), row_work).tiled(TALL_TILE);
    partition.for_each(workers, factor.view_mut(), job)
}

/// The factor of this shape whose tiles `job` writes over zeros.
#[track_caller]
pub fn from_tiles<T: Real>(
    (rows, width): (usize, usize),
    row_work: usize,
    workers: &Workers,
    job: impl Fn(Range<usize>, PanelMut<T>) + Sync,
) -> Result<Factor<T>> {
    let mut factor = Factor::zeros(rows, width)?;
    for_tiles(&mut factor, row_work, workers, job).map(|()| factor)
}

/// A padded copy of an array with any strides.
#[track_caller]
pub fn from_array<U: Real, T: Real>(x: ArrayView2<U>, workers: &Workers) -> Result<Factor<T>> {
    from_tiles(x.dim(), 0, workers, |rows, tile| {
        convert(tile, x.slice(s![rows, ..]), Affine::IDENTITY);
    })
}

/// A copy in either precision, with column j times `scales[j]`.
#[track_caller]
pub fn scaled<U: Real, T: Real>(
    factor: &Factor<U>,
    scales: Option<&[f64]>,
    workers: &Workers,
) -> Result<Factor<T>> {
    let affine = Affine { gain: scales, ..Affine::IDENTITY };
    from_tiles(factor.shape(), 0, workers, |rows, tile| {
        convert(tile, factor.view().slice(rows).array(), affine);
    })
}

/// Entries uniform in [-1, 1), the same for a seed on any number of threads.
pub fn random<T: Real>(
    rows: usize,
    width: usize,
    seed: u64,
    workers: &Workers,
) -> Result<Factor<T>> {
    let stream = fastrand::Rng::with_seed(seed).u64(..);
    from_tiles((rows, width), DRAW_WORK * width, workers, |rows, mut tile| {
        let mut random = fastrand::Rng::with_seed(stream ^ rows.start as u64).fork();
        for row in 0..rows.len() {
            tile.row_mut(row).fill_with(|| T::of(f64::from(random.i32(..)) / -f64::from(i32::MIN)));
        }
    })
}

/// `out = Σ parts`, added in order.
#[track_caller]
pub fn sum<T: Real>(out: &mut Factor<T>, parts: &[Factor<T>], workers: &Workers) -> Result<()> {
    out.ensure_shape(parts[0].rows(), parts[0].width())?;
    for_tiles(out, TOUCH * parts.len() * parts[0].width(), workers, |rows, mut tile| {
        tile.copy_from(parts[0].view().slice(rows.clone()));
        for part in &parts[1..] {
            tile.add(part.view().slice(rows.clone()));
        }
    })
}

/// `aᵀb` for each of several `a`, in one pass over `b`.
#[track_caller]
pub fn inner_each<T: Real>(
    left: &[Panel<T>],
    b: Panel<T>,
    workers: &Workers,
) -> Result<Vec<Factor<f64>>> {
    let width: usize = left.iter().map(Panel::width).sum();
    let zeros =
        || left.iter().map(|a| Factor::zeros(a.width(), b.width())).collect::<Result<Vec<_>>>();
    let widest = left.iter().map(Panel::width).max().unwrap_or(0);
    let partition = Partition::even(b.rows(), width * (b.stride() + TOUCH));
    let partition = partition.no_shorter_than(4 * b.width()).tiled(TALL_TILE);
    let scratch = || Factor::zeros(widest, b.width());
    partition.reduce(workers, (), scratch, zeros, |scratch, sums, rows, ()| {
        for (a, sum) in left.iter().zip(sums) {
            add_inner(sum, a.slice(rows.clone()), b.slice(rows.clone()), scratch);
        }
        Ok(())
    })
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
#[track_caller]
pub fn inner<T: Real>(a: Panel<T>, b: Panel<T>, workers: &Workers) -> Result<Factor<f64>> {
    Ok(inner_each(&[a], b, workers)?.remove(0))
}

/// Writes `Σ blocks[i] coefficients[i]` to `out`.
#[track_caller]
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
    from_tiles((a.rows(), b.width()), a.width() * b.stride(), workers, |rows, mut tile| {
        multiply(tile.reborrow(), a.slice(rows.clone()), b, Write::Replace);
        add_widened(tile, addend.view().slice(rows));
    })
}

/// `a b`, for a small `b`.
#[track_caller]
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
    from_tiles(factor.shape(), 0, workers, |rows, tile| square(tile, factor.view().slice(rows)))
}

/// Multiplies row i by `scales[i]`.
pub fn scale_each_row<T: Real>(
    factor: &mut Factor<T>,
    scales: &[f64],
    workers: &Workers,
) -> Result<()> {
    for_tiles(factor, 0, workers, |rows, tile| scale_rows(tile, &scales[rows]))
}

/// A copy with row i times `scale(i)`, which costs `work`.
pub fn with_scaled_rows<T: Real>(
    factor: &Factor<T>,
    work: usize,
    workers: &Workers,
    scale: impl Fn(usize) -> f64 + Sync,
) -> Result<Factor<T>> {
    let work = work + 2 * TOUCH * padded::<T>(factor.width());
    from_tiles(factor.shape(), work, workers, |rows, mut tile| {
        tile.copy_from(factor.view().slice(rows.clone()));
        scale_rows(tile, &Vec::from_iter(rows.map(&scale)));
    })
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
