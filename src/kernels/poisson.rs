//! The pieces of a sparse row's Kullback-Leibler solve, nearly all in single precision.
//!
//! A row has at least one entry, and its vectors are padded rows in which x is zero in the padding.

use crate::matrix::{Panel, PanelMut, padded};
use crate::runtime::steps;
use crate::simd::{Isa, MAX_LANES, Pack, dispatch};

/// A smaller value is left out in single precision: its square would be subnormal.
const NEGLIGIBLE: f64 = 1e-18;
/// What a smaller y is raised to there, so that the quotients stay finite.
const FLOOR: f64 = 1e-14;

/// `out[row, i] = factor · h[columns[i], a]`, where `places[a]` is `(row, factor)` and `h` is Hᵀ.
/// The padding repeats the last entry.
pub fn lay_out(mut out: PanelMut<f32>, h: Panel<f64>, columns: &[usize], places: &[(usize, f32)]) {
    assert!(out.width() == columns.len() && places.len() == h.width());
    assert!(places.iter().all(|&(row, _)| row < out.rows()));
    let (stride, out) = (out.stride(), out.values_mut().as_mut_ptr());
    dispatch!(isa => for first in (0..stride).step_by(isa.lanes::<f32>()) {
        let (lanes, zero) = (isa.lanes::<f32>(), Pack::<f32, _>::zero(isa));
        let mut rows = [h.values().as_ptr(); MAX_LANES];
        for i in 0..lanes {
            rows[i] = h.padded_row(columns[(first + i).min(columns.len() - 1)]).as_ptr();
        }
        for at in (0..places.len()).step_by(lanes) {
            // Spelled out, because the square stays in registers only under literal indices.
            macro_rules! turn {
                ($most:expr) => { turn!($most; 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15) };
                ($most:expr; $($i:literal)*) => {{
                    let (count, mut square) = (lanes.min($most), [zero; MAX_LANES]);
                    $(if $i < lanes {
                        let mut values = [0.0; MAX_LANES];
                        // SAFETY: `at` is a multiple of the lanes below the width of a padded row,
                        // and more than one of its cache lines is read only if it has them.
                        let row = unsafe { std::slice::from_raw_parts(rows[$i].add(at), count) };
                        values[..count].copy_from_slice(row);
                        square[$i] = Pack::load_mapped(isa, &values, #[inline(always)] |same| same);
                    })*
                    Pack::transpose(&mut square);
                    $(if $i < count && let Some(&(row, factor)) = places.get(at + $i) {
                        let values = square[$i] * Pack::splat(isa, factor);
                        let values = values.if_above(zero.constant(NEGLIGIBLE), values, zero);
                        // SAFETY: the row was asserted to exist, and `first` is a multiple of the
                        // lanes below the stride.
                        unsafe { values.write(out.add(row * stride + first)) };
                    })*
                }};
            }
            let line = padded::<f64>(1);
            if places.len() - at > line { turn!(MAX_LANES) } else { turn!(line) }
        }
    });
}

/// Sets `x / y` and `x / y²`, and moves y to `previous`. Gives the greatest factor by which y has
/// fallen from there where x is positive.
pub fn quotients([slopes, curvatures, previous]: [&mut [f32]; 3], [x, y]: [&[f32]; 2]) -> f64 {
    let length = x.len();
    let (slopes, curvatures) = (&mut slopes[..length], &mut curvatures[..length]);
    let (previous, y) = (&mut previous[..length], &y[..length]);
    dispatch!(isa => {
        let (zero, lanes) = (Pack::<f32, _>::zero(isa), isa.lanes::<f32>());
        let (one, mut fall) = (zero.constant(1.0), zero.constant(1.0));
        for at in (0..length / lanes).map(|pack| pack * lanes) {
            let (x, y) = (Pack::load(isa, &x[at..]), Pack::load(isa, &y[at..]));
            let y = y.max(zero.constant(FLOOR));
            let inverse = one / y;
            fall = fall.max(x.if_above(zero, Pack::load(isa, &previous[at..]) * inverse, one));
            y.store(&mut previous[at..]);
            (x * inverse).store(&mut slopes[at..]);
            (x * inverse * inverse).store(&mut curvatures[at..]);
        }
        fall.greatest()
    })
}

/// Turns each change of y into that of `x / y`, with all its digits however small it is. Gives the
/// greatest of the first, as a share of y, where x is positive.
pub fn quotient_changes(changes: &mut [f32], [x, y]: [&[f32]; 2]) -> f64 {
    let (changes, y) = (&mut changes[..x.len()], &y[..x.len()]);
    dispatch!(isa => {
        let (zero, lanes) = (Pack::<f32, _>::zero(isa), isa.lanes::<f32>());
        let mut drift = zero;
        for at in (0..x.len() / lanes).map(|pack| pack * lanes) {
            let (x, change) = (Pack::load(isa, &x[at..]), Pack::load(isa, &changes[at..]));
            let y = Pack::load(isa, &y[at..]).max(zero.constant(FLOOR));
            let inverse = zero.constant(1.0) / (y * (y + change).max(zero.constant(FLOOR)));
            let share = x.if_above(zero, change * inverse, zero);
            drift = drift.max((share * y).abs().max((share * (y + change)).abs()));
            (zero - x * share).store(&mut changes[at..]);
        }
        drift.greatest()
    })
}

/// In double precision, straight from `h`, which is Hᵀ: sets `y = h[columns] w`, which is about
/// `near`, and `sums = h[columns]ᵀ (x / y)`. Gives the least y where x is positive and, if `with_logs`,
/// `Σ x ln(x / y)`.
pub fn exact_quotients(
    [sums, y]: [&mut [f64]; 2],
    (h, columns): (Panel<f64>, &[usize]),
    [w, x]: [&[f64]; 2],
    (near, with_logs): (&[f32], bool),
) -> (f64, f64) {
    /// Entries that take each stage together, so that no stage waits for the one before.
    const RUN: usize = 64;
    let (sums, w) = (&mut sums[..h.stride()], &w[..h.stride()]);
    sums.fill(0.0);
    dispatch!(isa => {
        let (zero, lanes) = (Pack::<f64, _>::zero(isa), isa.lanes::<f64>());
        let (mut least, mut logs, packs) = (zero.constant(1.0), zero, w.len() / lanes);
        let (mut rows, mut quotients) = ([w.as_ptr(); RUN], [0.0; RUN]);
        for run in steps(0..columns.len(), RUN) {
            let (groups, length) = (run.len().div_ceil(lanes), run.len().next_multiple_of(lanes));
            let (x, y) = (&x[run.start..][..length], &mut y[run.start..][..length]);
            let (near, firsts) = (&near[run.start..][..length], (0..groups).map(|group| group * lanes));
            // Beside a power of 2 above y, each term is rounded by itself. So the order of the
            // components does not reach y, but for ties where the products are rounded first.
            for first in firsts.clone() {
                let above = Pack::<f64, _>::load_converted(isa, &near[first..][..lanes]) * zero.constant(4.0);
                (above & zero.constant(f64::INFINITY)).store(&mut y[first..]);
            }
            // Past the last entry, any earlier row will do.
            for (row, &j) in rows.iter_mut().zip(&columns[run]) {
                *row = h.padded_row(j).as_ptr();
            }
            for first in firsts.clone() {
                let (rows, powers) = (&rows[first..][..lanes], &y[first..][..lanes]);
                let mut terms = [zero; MAX_LANES];
                for i in 0..lanes {
                    terms[i] = Pack::splat(isa, powers[i]);
                }
                for at in (0..packs).map(|pack| pack * lanes) {
                    let w = Pack::load(isa, &w[at..]);
                    for i in 0..lanes {
                        // SAFETY: each row is as long as `w`, and the lanes from `at` end within that.
                        terms[i] = unsafe { Pack::read(isa, rows[i].add(at)) }.mul_add(w, terms[i]);
                    }
                }
                for i in 0..lanes {
                    terms[i] = terms[i] - Pack::splat(isa, powers[i]);
                }
                Pack::sums(terms).store(&mut y[first..]);
            }
            for first in firsts {
                let (x, y) = (Pack::load(isa, &x[first..]), Pack::load(isa, &y[first..]));
                let quotient = x.if_above(zero, x / y, zero);
                quotient.store(&mut quotients[first..]);
                least = least.min(x.if_above(zero, y, least));
                if with_logs {
                    logs = x.mul_add(quotient.ln(), logs);
                }
            }
            for at in (0..packs).map(|pack| pack * lanes) {
                let mut terms = [zero; MAX_LANES];
                for (rows, quotients) in rows[..length].chunks_exact(lanes).zip(quotients.chunks_exact(lanes)) {
                    for i in 0..lanes {
                        // SAFETY: as above.
                        let values = unsafe { Pack::read(isa, rows[i].add(at)) };
                        terms[i] = values.mul_add(Pack::splat(isa, quotients[i]), terms[i]);
                    }
                }
                let mut sum = Pack::load(isa, &sums[at..]);
                for i in 0..lanes {
                    sum += terms[i];
                }
                sum.store(&mut sums[at..]);
            }
        }
        (least.least(), logs.sum())
    })
}
