//! The pieces of Newton's method on one row of X. The lanes run across the row's entries, so a
//! component at zero costs nothing, and `basis` holds one component of H in each row.

use super::entries::{unobserved, with_literal_loss};
use crate::matrix::{Panel, PanelMut, Weighted};
use crate::model::Terms;
use crate::runtime::{Real, steps};
use crate::simd::{Isa, MAX_LANES, Pack, dispatch};

/// A row's x and its model y, in whole registers, and how many entries they have.
pub type RowEntries<'a> = (Weighted<&'a [f64]>, &'a [f64], usize);

/// `y = Σ w[a] basis[a]` over `support`.
pub fn combine<T: Real>(y: &mut [T], basis: Panel<T>, w: &[f64], support: &[usize]) {
    dispatch!(isa => combine_with(isa, y, basis, w, support));
}

#[inline(always)]
fn combine_with<T: Real, S: Isa>(
    isa: S,
    y: &mut [T],
    basis: Panel<T>,
    w: &[f64],
    support: &[usize],
) {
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

/// Runs `$body` on each register of `$entries`, from entry `$at`. Lanes past the end are unobserved.
macro_rules! for_entries {
    ($isa:ident, $entries:expr, |$at:ident, $x:ident, $weight:ident, $y:ident| $body:block) => {{
        let ((Weighted { values: xs, weights }, ys, count), lanes) =
            ($entries, $isa.lanes::<f64>());
        let length = count.next_multiple_of(lanes);
        let packs = xs[..length].chunks_exact(lanes).zip(ys[..length].chunks_exact(lanes));
        for (index, (xs, ys)) in packs.enumerate() {
            let ($at, mut $x, mut $y) = (index * lanes, Pack::load($isa, xs), Pack::load($isa, ys));
            if count - $at < lanes {
                $x = $x.first(count - $at, unobserved($isa));
                $y = $y.first(count - $at, $y.constant(1.0));
            }
            #[allow(clippy::manual_map)] // A closure would not get the instruction set.
            let $weight = match weights {
                Some(weights) => Some(Pack::<f64, _>::load($isa, &weights[$at..])),
                None => None,
            };
            $body
        }
    }};
}

/// The gradient in each entry. The denominators are left alone if β is 1.
pub fn row_gradient(
    terms: Terms,
    entries: RowEntries,
    numerator: &mut [f64],
    denominator: &mut [f64],
) {
    dispatch!(isa => with_literal_loss!(terms => for_entries!(isa, entries, |at, x, weight, y| {
        let gradient = terms.at(x, weight, y).gradient();
        gradient.0.store(&mut numerator[at..]);
        if !terms.divergence.has_unit_denominator() {
            gradient.1.store(&mut denominator[at..]);
        }
    })));
}

/// The divergence when the model has moved `share` of the way to `other`.
pub fn row_loss(terms: Terms, entries: RowEntries, other: &[f64], share: f64) -> f64 {
    dispatch!(isa => {
        let mut loss = Pack::<f64, _>::zero(isa);
        let (moved, kept) = (loss.constant(share), loss.constant(1.0 - share));
        with_literal_loss!(terms => for_entries!(isa, entries, |at, x, weight, y| {
            let y = Pack::load(isa, &other[at..]).mul_add(moved, y * kept);
            loss += terms.at(x, weight, y).loss(y);
        }));
        loss.sum()
    })
}

/// `out = (of_numerator * numerator + of_denominator * denominator) / y` in each entry: a second derivative of the loss.
/// Under β = 2 that is the weight of each observed entry, whatever the model.
pub fn curvatures(
    out: &mut [f64],
    terms: Terms,
    entries: RowEntries,
    (of_numerator, of_denominator): (f64, f64),
) {
    /// What a smaller y is raised to, so that the quotient stays finite.
    const FLOOR: f64 = 1e-120;
    /// Beyond Huber's threshold there is none. This share of its bound keeps a Hessian definite.
    const BEYOND: f64 = 1e-3;
    dispatch!(isa => with_literal_loss!(terms => for_entries!(isa, entries, |at, x, weight, y| {
        let (entries, one) = (terms.at(x, weight, y), x.constant(1.0));
        let (numerator, denominator) = entries.gradient();
        let mixed = numerator.mul_add(x.constant(of_numerator), denominator * x.constant(of_denominator));
        let curvature = if let Some(damping) = entries.damping {
            entries.weigh(one.if_above(damping, x.constant(BEYOND), one))
        } else if terms.divergence.is_squared() {
            entries.weigh(one)
        } else {
            mixed / y.max(x.constant(FLOOR))
        };
        curvature.store(&mut out[at..]);
    })));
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

/// `out[i, j] = Σ weights · basis[free[i]] · basis[free[j]]`, summed over the entries.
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

/// How the model changes on its way to `new` in the entries where x is positive, as the least and
/// the greatest of their ratios.
pub fn model_change(entries: RowEntries, new: &[f64]) -> (f64, f64) {
    dispatch!(isa => {
        let (zero, one) = (Pack::zero(isa), Pack::splat(isa, 1.0));
        let (mut least, mut greatest) = (one, one);
        for_entries!(isa, entries, |at, x, _weight, old| {
            let ratio = old.if_above(zero, Pack::load(isa, &new[at..]) / old, one);
            let ratio = x.if_above(zero, ratio, one);
            (least, greatest) = (least.min(ratio), greatest.max(ratio));
        });
        (least.least(), greatest.greatest())
    })
}
