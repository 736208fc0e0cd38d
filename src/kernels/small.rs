//! Algebra on one row's own small symmetric matrix.

use crate::matrix::{Panel, PanelMut};
use crate::runtime::steps;
use crate::simd::{Isa, Pack, dispatch};

/// Solves A z = b by elimination, for `system = [A b]` with A symmetric, and leaves it spoilt.
/// False if A proves not to be positive definite.
pub fn solve_definite(system: PanelMut<f64>, solution: &mut [f64]) -> bool {
    assert!(system.width() == system.rows() + 1 && solution.len() == system.rows());
    dispatch!(isa => solve_with(isa, system, solution))
}

#[inline(always)]
fn solve_with<S: Isa>(isa: S, mut system: PanelMut<f64>, solution: &mut [f64]) -> bool {
    /// Pivots that are taken from the rows below them in one visit.
    const BLOCK: usize = 4;
    let (size, stride) = (system.rows(), system.stride());
    // Only the upper triangle is kept true. `solution` holds the pivots' inverses meanwhile.
    for block in steps(0..size, BLOCK) {
        for pivot in block.clone() {
            let entry = system.values_mut()[pivot * stride + pivot];
            if entry > 0.0 {
                solution[pivot] = 1.0 / entry;
            } else {
                return false;
            }
            eliminate::<S, 1>(isa, &mut system, solution, pivot, block.end);
        }
        if block.end < size {
            eliminate::<S, BLOCK>(isa, &mut system, solution, block.start, size);
        }
    }
    for row in (0..size).rev() {
        let (entries, (own, known)) =
            (&system.view().row(row)[row + 1..], solution.split_at_mut(row + 1));
        // From the far end, whose values are known first; in pairs, for two chains of additions.
        let mut sums = [entries[known.len()], 0.0];
        let ((entry, entries), (value, known)) =
            (entries[..known.len()].as_rchunks::<2>(), known.as_rchunks::<2>());
        for (entries, known) in entries.iter().zip(known).rev() {
            sums = [sums[0] - entries[0] * known[0], sums[1] - entries[1] * known[1]];
        }
        own[row] *= sums[0] + sums[1] - entry.first().map_or(0.0, |entry| entry * value[0]);
    }
    true
}

/// Takes the `COUNT` pivot rows from `first` out of the rows that follow them, up to `end`.
#[inline(always)]
fn eliminate<S: Isa, const COUNT: usize>(
    isa: S,
    system: &mut PanelMut<f64>,
    inverses: &[f64],
    first: usize,
    end: usize,
) {
    let (lanes, stride) = (Pack::<f64, S>::LANES, system.stride());
    assert!(first + COUNT <= end && end <= system.rows() && end < system.width());
    let (inverses, values) = (&inverses[first..][..COUNT], system.values_mut().as_mut_ptr());
    let mut at = (first + COUNT) / lanes * lanes;
    while at < system.width() && first + COUNT < end {
        // SAFETY: `at` is a multiple of the lanes below the width of a padded row, and the
        // assertion keeps every row, and every column that is named by a row, within the system.
        unsafe {
            let (top, mut scaled) = (values.add(first * stride), [Pack::zero(isa); COUNT]);
            for i in 0..COUNT {
                scaled[i] =
                    Pack::read(isa, top.add(i * stride + at)) * Pack::splat(isa, -inverses[i]);
            }
            for row in first + COUNT..end.min(at + lanes) {
                let target = values.add(row * stride + at);
                let mut entries = Pack::read(isa, target);
                for i in 0..COUNT {
                    entries =
                        Pack::splat(isa, *top.add(i * stride + row)).mul_add(scaled[i], entries);
                }
                entries.write(target);
            }
        }
        at += lanes;
    }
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

/// The BFGS update, after which `matrix step = change`; none if the curvature along the step is not
/// positive. The vectors are as long as a padded row, with zeros in the padding.
pub fn secant_update(mut matrix: PanelMut<f64>, step: &[f64], change: &[f64], spare: &mut [f64]) {
    let size = matrix.rows();
    dispatch!(isa => {
        let (zero, starts) = (Pack::zero(isa), (0..size).step_by(isa.lanes::<f64>()));
        let [mut expected, mut found] = [zero; 2];
        for at in starts.clone() {
            let mut image = zero;
            for row in 0..size {
                let entries = Pack::load(isa, &matrix.padded_row_mut(row)[at..]);
                image = entries.mul_add(Pack::splat(isa, step[row]), image);
            }
            image.store(&mut spare[at..]);
            expected = image.mul_add(Pack::load(isa, &step[at..]), expected);
            found = Pack::load(isa, &change[at..]).mul_add(Pack::load(isa, &step[at..]), found);
        }
        let (expected, found) = (expected.sum(), found.sum());
        for at in starts.filter(|_| expected > 0.0 && found > 0.0) {
            let gained = Pack::load(isa, &change[at..]) / zero.constant(found);
            let lost = Pack::load(isa, &spare[at..]) / zero.constant(-expected);
            for row in 0..size {
                let entries = &mut matrix.padded_row_mut(row)[at..];
                let rest = lost.mul_add(Pack::splat(isa, spare[row]), Pack::load(isa, entries));
                gained.mul_add(Pack::splat(isa, change[row]), rest).store(entries);
            }
        }
    });
}

/// Goodnight's sweep, which is its own inverse: for each of `pivots`, swaps that unknown with its
/// equation. `tableau` is a symmetric matrix, with any further rows of right-hand sides below it.
/// False, and spoilt, unless each pivot has this `sign`. `spare` holds two padded rows.
pub fn exchange(
    mut tableau: PanelMut<f64>,
    pivots: &[usize],
    sign: f64,
    spare: &mut [f64],
) -> bool {
    let ((rows, size), stride) = (tableau.shape(), tableau.stride());
    assert!(size <= rows && pivots.iter().all(|&pivot| pivot < size));
    let (scaled, kept) = spare[..2 * stride].split_at_mut(stride);
    kept.fill(1.0);
    let (values, scaled, kept) =
        (tableau.values_mut().as_mut_ptr(), scaled.as_mut_ptr(), kept.as_mut_ptr());
    dispatch!(isa => {
        let (lanes, zero) = (isa.lanes::<f64>(), Pack::<f64, _>::zero(isa));
        let packs = size.div_ceil(lanes);
        for &pivot in pivots {
            // SAFETY: the assertion makes `pivot` a row and a column, and each pack starts at a
            // multiple of the lanes below the width of a padded row.
            unsafe {
                let own = values.add(pivot * stride);
                let inverse = sign / *own.add(pivot);
                if !(inverse > 0.0 && inverse.is_finite()) {
                    return false;
                }
                *kept.add(pivot) = 0.0;
                // With these in its own row, the step that clears the others also scales that row.
                for at in (0..packs).map(|pack| pack * lanes) {
                    let entries = Pack::read(isa, own.add(at)) * zero.constant(-sign * inverse);
                    Pack::read(isa, kept.add(at)).if_above(zero, entries, zero.constant(inverse)).write(scaled.add(at));
                    zero.write(own.add(at));
                }
                *own.add(pivot) = -sign;
                for row in (0..rows).map(|row| values.add(row * stride)) {
                    let factor = Pack::splat(isa, *row.add(pivot));
                    for at in (0..packs).map(|pack| pack * lanes) {
                        let old = Pack::read(isa, row.add(at)) * Pack::read(isa, kept.add(at));
                        factor.mul_add(Pack::read(isa, scaled.add(at)), old).write(row.add(at));
                    }
                }
                *kept.add(pivot) = 1.0;
            }
        }
        true
    })
}
