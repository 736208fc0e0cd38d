//! The pieces of Newton's method on one row of X. The lanes run across the row's cells, so a
//! component at zero costs nothing, and `basis` holds one component of H in each row.

use super::cells::{Terms, unobserved};
use crate::matrix::{Panel, PanelMut};
use crate::parallel::steps;
use crate::simd::{Isa, MAX_LANES, Pack, Real, dispatch};

/// A value for each cell of a row, padded as a row of the basis is.
pub struct RowSlopes<'a, T> {
    pub pull: &'a mut [T],
    pub push: &'a mut [T],
    pub model: &'a mut [T],
}

/// Fills `out` at y = Σ w[a] basis[a] over `support`. Returns the divergence if `with_loss`.
pub fn row_slopes<T: Real>(
    terms: Terms,
    x: &[T],
    basis: Panel<T>,
    (w, support): (&[f64], &[usize]),
    out: RowSlopes<T>,
    with_loss: bool,
) -> f64 {
    dispatch!(isa => {
        combine(isa, out.model, basis, w, support);
        match terms.beta {
            0.0 => cell_slopes(isa, Terms { beta: 0.0, ..terms }, x, basis.width(), out, with_loss),
            1.0 => cell_slopes(isa, Terms { beta: 1.0, ..terms }, x, basis.width(), out, with_loss),
            _ => cell_slopes(isa, terms, x, basis.width(), out, with_loss),
        }
    })
}

#[inline(always)]
fn combine<T: Real, S: Isa>(isa: S, y: &mut [T], basis: Panel<T>, w: &[f64], support: &[usize]) {
    let (lanes, stride) = (Pack::<T, S>::LANES, basis.stride());
    let mut at = 0;
    macro_rules! by_packs {
        ($packs:literal) => {
            while at + $packs * lanes <= stride {
                let mut sums = [Pack::zero(isa); $packs];
                for &a in support {
                    let weight = Pack::splat(isa, T::of(w[a]));
                    let row = &basis.values()[a * stride + at..][..$packs * lanes];
                    for p in 0..$packs {
                        sums[p] = weight.mul_add(Pack::load(isa, &row[p * lanes..]), sums[p]);
                    }
                }
                for p in 0..$packs {
                    sums[p].store(&mut y[at + p * lanes..]);
                }
                at += $packs * lanes;
            }
        };
    }
    by_packs!(8);
    by_packs!(4);
    by_packs!(2);
    by_packs!(1);
}

#[inline(always)]
fn cell_slopes<T: Real, S: Isa>(
    isa: S,
    terms: Terms,
    x: &[T],
    cells: usize,
    out: RowSlopes<T>,
    with_loss: bool,
) -> f64 {
    let lanes = Pack::<T, S>::LANES;
    let mut loss = Pack::zero(isa);
    for at in (0..cells).step_by(lanes) {
        let (mut x, mut y) = (Pack::load(isa, &x[at..]), Pack::load(isa, &out.model[at..]));
        if cells - at < lanes {
            (x, y) = (x.first(cells - at, unobserved(isa)), y.first(cells - at, y.constant(1.0)));
        }
        let slopes = terms.slopes(x, y);
        if with_loss {
            loss += terms.loss(x, y, slopes);
        }
        slopes.0.store(&mut out.pull[at..]);
        slopes.1.store(&mut out.push[at..]);
    }
    loss.sum()
}

/// `out[a] = basis[a] · values`, for every a.
pub fn dots<T: Real>(out: &mut [f64], basis: Panel<T>, values: &[T]) {
    assert!(out.len() == basis.rows() && values.len() >= basis.stride());
    dispatch!(isa => dots_with(isa, out, basis, values));
}

#[inline(always)]
fn dots_with<T: Real, S: Isa>(isa: S, out: &mut [f64], basis: Panel<T>, values: &[T]) {
    const ROWS: usize = 8;
    for rows in steps(0..basis.rows(), ROWS) {
        let mut starts = [basis.values().as_ptr(); ROWS];
        for i in 0..ROWS {
            starts[i] = basis.padded_row((rows.start + i).min(rows.end - 1)).as_ptr();
        }
        let mut sums = [Pack::zero(isa); MAX_LANES];
        for at in (0..basis.width()).step_by(Pack::<T, S>::LANES) {
            let values = Pack::load(isa, &values[at..]);
            for i in 0..ROWS {
                // SAFETY: `at` is a multiple of the lanes below the width of this padded row.
                sums[i] = values.mul_add(unsafe { Pack::read(isa, starts[i].add(at)) }, sums[i]);
            }
        }
        let totals = reduce::<T, S, ROWS>(sums);
        for (out, total) in out[rows].iter_mut().zip(totals) {
            *out = total.wide();
        }
    }
}

/// The sum of each of the first `COUNT` packs.
#[inline(always)]
fn reduce<T: Real, S: Isa, const COUNT: usize>(packs: [Pack<T, S>; MAX_LANES]) -> [T; MAX_LANES] {
    let lanes = Pack::<T, S>::LANES;
    let mut totals = [T::zero(); MAX_LANES];
    for group in 0..COUNT.div_ceil(lanes) {
        let mut moved = packs;
        for i in 0..lanes {
            moved[i] = packs[group * lanes + i];
        }
        Pack::sums(moved).store(&mut totals[group * lanes..]);
    }
    totals
}

/// `out[i, j] = Σ weights · basis[free[i]] · basis[free[j]]`, summed over the cells.
pub fn weighted_gram<T: Real>(out: PanelMut<f64>, basis: Panel<T>, weights: &[T], free: &[usize]) {
    assert!(out.shape() == (free.len(), free.len()) && weights.len() >= basis.stride());
    dispatch!(isa => weighted_gram_with(isa, out, basis, weights, free));
}

#[inline(always)]
fn weighted_gram_with<T: Real, S: Isa>(
    isa: S,
    mut out: PanelMut<f64>,
    basis: Panel<T>,
    weights: &[T],
    free: &[usize],
) {
    const WIDE: usize = 4;
    let (tall, stride) = (if S::REGISTER_COUNT >= 32 { 4 } else { 2 }, out.stride());
    let out = out.values_mut();
    let last = free.len().saturating_sub(1);
    for top in (0..free.len()).step_by(tall) {
        for left in (0..=top).step_by(WIDE) {
            let mut starts = [[basis.values().as_ptr(); WIDE]; 2];
            for i in 0..WIDE {
                starts[0][i] = basis.padded_row(free[(top + i).min(last)]).as_ptr();
                starts[1][i] = basis.padded_row(free[(left + i).min(last)]).as_ptr();
            }
            let mut sums = [Pack::zero(isa); MAX_LANES];
            for at in (0..basis.width()).step_by(Pack::<T, S>::LANES) {
                let weights = Pack::load(isa, &weights[at..]);
                for i in 0..tall {
                    // SAFETY: `at` is a multiple of the lanes below the width of these padded rows.
                    let weighted = weights * unsafe { Pack::read(isa, starts[0][i].add(at)) };
                    for j in 0..WIDE {
                        // SAFETY: as above.
                        let other = unsafe { Pack::read(isa, starts[1][j].add(at)) };
                        sums[i * WIDE + j] = weighted.mul_add(other, sums[i * WIDE + j]);
                    }
                }
            }
            let totals = reduce::<T, S, MAX_LANES>(sums);
            for i in 0..tall.min(free.len() - top) {
                for j in 0..WIDE.min(top + i + 1 - left) {
                    out[(top + i) * stride + left + j] = totals[i * WIDE + j].wide();
                    out[(left + j) * stride + top + i] = totals[i * WIDE + j].wide();
                }
            }
        }
    }
}

/// Solves A z = b by elimination, for `system = [A b]` with A symmetric, and leaves it spoilt.
/// False if A proves not to be positive definite.
pub fn solve_definite(system: PanelMut<f64>, solution: &mut [f64]) -> bool {
    assert!(system.width() == system.rows() + 1 && solution.len() == system.rows());
    dispatch!(isa => solve_with(isa, system, solution))
}

#[inline(always)]
fn solve_with<S: Isa>(isa: S, mut system: PanelMut<f64>, solution: &mut [f64]) -> bool {
    let (lanes, size, stride) = (Pack::<f64, S>::LANES, system.rows(), system.stride());
    let values = system.values_mut();
    // Only the upper triangle is kept true. `solution` holds the pivots' inverses meanwhile.
    for pivot in 0..size {
        let (top, below) = values[pivot * stride..].split_at_mut(stride);
        if top[pivot] > 0.0 {
            solution[pivot] = 1.0 / top[pivot];
        } else {
            return false;
        }
        let (top, below) = (top.as_ptr(), below.as_mut_ptr());
        let minus_inverse = Pack::splat(isa, -solution[pivot]);
        for at in ((pivot + 1) / lanes * lanes..=size).step_by(lanes) {
            // SAFETY: `at` is a multiple of the lanes below the width, `size + 1`, of a padded row,
            // and `below` holds the rows from `pivot + 1` to `size`.
            unsafe {
                let scaled = Pack::read(isa, top.add(at)) * minus_inverse;
                for row in pivot + 1..size.min(at + lanes) {
                    let target = below.add((row - pivot - 1) * stride + at);
                    let multiple = Pack::splat(isa, *top.add(row));
                    multiple.mul_add(scaled, Pack::read(isa, target)).write(target);
                }
            }
        }
    }
    for row in (0..size).rev() {
        let entries = &values[row * stride..][..=size];
        let mut rest = entries[size];
        for column in (row + 1..size).rev() {
            rest -= entries[column] * solution[column];
        }
        solution[row] *= rest;
    }
    true
}

/// `out = b - Σ values[i] gram[support[i]]`. `out` is as long as a padded row.
pub fn residual(out: &mut [f64], b: &[f64], gram: Panel<f64>, support: &[usize], values: &[f64]) {
    out[..b.len()].copy_from_slice(b);
    dispatch!(isa => residual_with(isa, out, gram, support, values));
}

#[inline(always)]
fn residual_with<S: Isa>(
    isa: S,
    out: &mut [f64],
    gram: Panel<f64>,
    support: &[usize],
    values: &[f64],
) {
    for at in (0..gram.width()).step_by(Pack::<f64, S>::LANES) {
        let mut sum = Pack::zero(isa);
        for (&a, &value) in support.iter().zip(values) {
            sum = Pack::splat(isa, value).mul_add(Pack::load(isa, &gram.padded_row(a)[at..]), sum);
        }
        (Pack::load(isa, &out[at..]) - sum).store(&mut out[at..]);
    }
}

/// How the model changes from `old` to `new` in the cells where x is positive, as the least and
/// the greatest of `new / old`.
pub fn model_change<T: Real>(x: &[T], old: &[T], new: &[T], cells: usize) -> (f64, f64) {
    dispatch!(isa => model_change_with(isa, x, old, new, cells))
}

#[inline(always)]
fn model_change_with<T: Real, S: Isa>(
    isa: S,
    x: &[T],
    old: &[T],
    new: &[T],
    cells: usize,
) -> (f64, f64) {
    let (zero, one) = (Pack::zero(isa), Pack::splat(isa, T::one()));
    let (mut least, mut greatest) = (one, one);
    for at in (0..cells).step_by(Pack::<T, S>::LANES) {
        let old = Pack::load(isa, &old[at..]);
        let ratio = old.if_above(zero, Pack::load(isa, &new[at..]) / old, one);
        let ratio = Pack::load(isa, &x[at..]).if_above(zero, ratio, one).first(cells - at, one);
        (least, greatest) = (least.min(ratio), greatest.max(ratio));
    }
    (least.least(), greatest.greatest())
}

/// `out = (of_pull * pull + of_push * push) / y` in each cell: a second derivative of the loss.
pub fn curvatures<T: Real>(
    out: &mut [T],
    slopes: &RowSlopes<T>,
    (of_pull, of_push): (f64, f64),
    floor: f64,
) {
    let (of_pull, of_push, floor) = (T::of(of_pull), T::of(of_push), T::of(floor));
    let cells = slopes.pull.iter().zip(slopes.push.iter()).zip(slopes.model.iter());
    dispatch!(_isa => for (out, ((&pull, &push), &y)) in out.iter_mut().zip(cells) {
        *out = (of_pull * pull + of_push * push) / if y > floor { y } else { floor };
    });
}

/// Sets `out` to 1 where x is observed and to 0 elsewhere, and returns the sum of the observed x.
pub fn mark_observed(out: &mut [f64], x: &[f64]) -> f64 {
    dispatch!(isa => {
        let (zero, mut total) = (Pack::<f64, _>::zero(isa), Pack::zero(isa));
        for at in (0..out.len()).step_by(zero.lanes().len()) {
            let rest = x.get(at..).unwrap_or_default();
            let x = Pack::load_converted(isa, rest).first(rest.len(), unobserved(isa));
            x.if_above(unobserved(isa), x.constant(1.0), zero).store(&mut out[at..]);
            total += x.if_above(zero, x, zero);
        }
        total.sum()
    })
}
