//! Products of a sparse matrix and a factor. The factor's row stays in registers.

use crate::matrix::{Csr, Panel, PanelMut};
use crate::parallel::steps;
use crate::simd::{Isa, Pack, Real, dispatch};
use std::ops::Range;

/// The most registers of a row that are worked on at once.
const MAX_PACKS: usize = 8;

/// Calls `$kernel::<_, _, PACKS>` for each group of registers of a row of `$width` values.
macro_rules! for_register_groups {
    ($width:expr, $kernel:ident($isa:ident, $($argument:expr),*)) => {{
        let lanes = lanes::<T, _>($isa);
        for group in steps(0..$width.div_ceil(lanes), MAX_PACKS) {
            let column = group.start * lanes;
            match group.len() {
                1 => $kernel::<_, _, 1>($isa, $($argument,)* column),
                2 => $kernel::<_, _, 2>($isa, $($argument,)* column),
                3 => $kernel::<_, _, 3>($isa, $($argument,)* column),
                4 => $kernel::<_, _, 4>($isa, $($argument,)* column),
                5 => $kernel::<_, _, 5>($isa, $($argument,)* column),
                6 => $kernel::<_, _, 6>($isa, $($argument,)* column),
                7 => $kernel::<_, _, 7>($isa, $($argument,)* column),
                _ => $kernel::<_, _, MAX_PACKS>($isa, $($argument,)* column),
            }
        }
    }};
}

#[inline(always)]
fn lanes<T: Real, S: Isa>(_: S) -> usize {
    Pack::<T, S>::LANES
}

/// `out = x factor`. The padding of `out` must be zero already.
pub fn gather<T: Real>(mut out: PanelMut<T>, x: Csr<T>, factor: Panel<T>) {
    assert!(x.layout().shape() == (out.rows(), factor.rows()) && out.width() == factor.width());
    dispatch!(isa => for_register_groups!(factor.width(), gather_group(isa, &mut out, x, factor)));
}

#[inline(always)]
fn gather_group<T: Real, S: Isa, const PACKS: usize>(
    isa: S,
    out: &mut PanelMut<T>,
    x: Csr<T>,
    factor: Panel<T>,
    column: usize,
) {
    let (lanes, stride) = (Pack::<T, S>::LANES, factor.stride());
    assert!(column + PACKS * lanes <= stride);
    let start = factor.values().as_ptr().wrapping_add(column);
    let add = {
        #[inline(always)]
        |sums: &mut [Pack<T, S>; PACKS], index: u32, value: T| {
            let value = Pack::splat(isa, value);
            for j in 0..PACKS {
                // SAFETY: a checked index is below the columns of `x`, which `gather` asserted to
                // be the rows of `factor`; the assertion above keeps the lanes within the row.
                let row =
                    unsafe { Pack::read(isa, start.add(index as usize * stride + j * lanes)) };
                sums[j] = value.mul_add(row, sums[j]);
            }
        }
    };
    // Independent chains of additions hide the latency of each.
    let chains = (4 / PACKS).max(1) + usize::from(PACKS == 3 || PACKS == 4);
    for row in 0..out.rows() {
        let (indices, values) = x.row(row);
        let ((index_fours, index_rest), (value_fours, value_rest)) =
            (indices.as_chunks::<4>(), values.as_chunks::<4>());
        let mut sums = [[Pack::zero(isa); PACKS]; 4];
        for (indices, values) in index_fours.iter().zip(value_fours) {
            for cell in 0..4 {
                add(&mut sums[cell % chains], indices[cell], values[cell]);
            }
        }
        for (&index, &value) in index_rest.iter().zip(value_rest) {
            add(&mut sums[0], index, value);
        }
        let target = &mut out.padded_row_mut(row)[column..][..PACKS * lanes];
        for j in 0..PACKS {
            let mut sum = sums[0][j];
            for chain in 1..chains {
                sum += sums[chain][j];
            }
            sum.store(&mut target[j * lanes..]);
        }
    }
}

/// Adds the rows `band` of `xᵀ factor` to `out`. Each gets its terms in the order of the rows of
/// `x`, so the result does not depend on how the columns are cut into bands.
pub fn scatter<T: Real>(mut out: PanelMut<T>, x: Csr<T>, band: &Range<usize>, factor: Panel<T>) {
    assert!(x.layout().shape().0 == factor.rows() && out.shape() == (band.len(), factor.width()));
    let width = factor.width();
    dispatch!(isa => for_register_groups!(width, scatter_group(isa, &mut out, x, band, factor)));
}

#[inline(always)]
fn scatter_group<T: Real, S: Isa, const PACKS: usize>(
    isa: S,
    out: &mut PanelMut<T>,
    x: Csr<T>,
    band: &Range<usize>,
    factor: Panel<T>,
    column: usize,
) {
    let (lanes, stride) = (Pack::<T, S>::LANES, out.stride());
    assert!(column + PACKS * lanes <= stride);
    let start = out.values_mut().as_mut_ptr().wrapping_add(column);
    for row in 0..factor.rows() {
        let mut own = [Pack::zero(isa); PACKS];
        for j in 0..PACKS {
            own[j] = Pack::load(isa, &factor.padded_row(row)[column + j * lanes..]);
        }
        let (indices, values) = x.row_within(row, band);
        for (&index, &value) in indices.iter().zip(values) {
            let value = Pack::splat(isa, value);
            for j in 0..PACKS {
                // SAFETY: indices are sorted, so `row_within` gives only those in `band`, whose
                // length `scatter` asserted to be the rows of `out`; the lanes are within a row.
                unsafe {
                    let target = start.add((index as usize - band.start) * stride + j * lanes);
                    value.mul_add(own[j], Pack::read(isa, target)).write(target);
                }
            }
        }
    }
}
