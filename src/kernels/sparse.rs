//! Products of a sparse matrix and a factor.

use super::indexed::{Width, with_width};
use crate::matrix::{Csr, Indices, Layout, Panel, PanelMut};
use crate::runtime::{Real, steps};
use crate::simd::{Isa, Pack, dispatch};
use std::ops::Range;

/// Rows that are zeroed just before they are summed, while they fit in the first-level cache.
const CLEARED_ROWS: usize = 64;
/// A row of fewer entries is summed in one chain, and so has the same bits when summed entry by entry.
const SHORT: usize = 4;
/// Up to this many entries in those rows, one loop over all the entries beats a loop for each row,
/// whose end no processor can foresee.
const FEW_ENTRIES: usize = 2 * CLEARED_ROWS;

/// `out = x factor`.
pub fn gather<T: Real>(mut out: PanelMut<T>, x: Csr<T>, factor: Panel<T>) {
    assert!(x.layout().shape() == (out.rows(), factor.rows()) && out.width() == factor.width());
    dispatch!(isa => with_width!(isa, factor, width => {
        for rows in steps(0..out.rows(), CLEARED_ROWS) {
            let (out, x) = (out.slice_mut(rows.clone()), x.slice_rows(rows));
            // SAFETY: this is the width of `factor`, whose rows were asserted to be the columns of
            // `x`.
            unsafe { gather_rows(isa, width, out, x, factor) };
        }
    }));
}

/// # Safety
/// `out` and `factor` must have this width, and `factor` a row for each column of `x`.
#[inline(always)]
unsafe fn gather_rows<T: Real, S: Isa, const KNOWN: usize>(
    isa: S,
    width: Width<KNOWN>,
    mut out: PanelMut<T>,
    x: Csr<T>,
    factor: Panel<T>,
) {
    assert_eq!(out.rows(), x.layout().shape().0);
    out.clear();
    if x.layout().stored() > FEW_ENTRIES {
        for row in 0..out.rows() {
            // SAFETY: a checked index is below the columns of `x`; the rest is the caller's
            // promise.
            unsafe { width.gather(isa, out.padded_row_mut(row), x.row(row), factor) };
        }
        return;
    }
    let (owners, mut long) = owners_of_entries(x.layout());
    for ((&owner, column), &value) in
        owners.iter().zip(x.layout().indices().columns()).zip(x.values())
    {
        let term = factor.padded_row(column);
        // SAFETY: an owner is a row of `x`, asserted to be one of `out`.
        unsafe { width.scatter(isa, &mut out, 0, (Indices::Wide(&[owner]), &[value]), term) };
    }
    while long != 0 {
        let row = long.trailing_zeros() as usize;
        long &= long - 1;
        out.padded_row_mut(row).fill(T::zero());
        // SAFETY: as for the rows above.
        unsafe { width.gather(isa, out.padded_row_mut(row), x.row(row), factor) };
    }
}

/// The row of each of a few entries, and a bit for each row that is not short.
#[inline(always)]
fn owners_of_entries(layout: Layout) -> ([u32; FEW_ENTRIES + SHORT], u64) {
    let (mut owners, mut long) = ([0; FEW_ENTRIES + SHORT], 0);
    for row in 0..layout.shape().0 {
        let entries = layout.entries(row);
        // What is written past a row's end is overwritten by the rows that follow.
        owners[entries.start..][..SHORT].fill(row as u32);
        if entries.len() >= SHORT {
            owners[entries].fill(row as u32);
            long |= 1 << row;
        }
    }
    (owners, long)
}

/// Adds the rows `band` of `xᵀ factor` to `out`. Each gets its terms in the order of the rows of
/// `x`, so the result does not depend on how the columns are cut into bands.
pub fn scatter<T: Real>(mut out: PanelMut<T>, x: Csr<T>, band: &Range<usize>, factor: Panel<T>) {
    assert!(x.layout().shape().0 == factor.rows() && out.shape() == (band.len(), factor.width()));
    dispatch!(isa => with_width!(isa, factor, width => for row in 0..factor.rows() {
        let entries = x.row_within(row, band);
        // SAFETY: indices are sorted, so these are within `band`, asserted to be the rows of `out`.
        unsafe { width.scatter(isa, &mut out, band.start, entries, factor.padded_row(row)) };
    }));
}

/// What is taken from the product of row i, and given back, when a sparse matrix stands for
/// `x - levels bᵀ`.
pub struct Centring<'a, T> {
    /// One for each row of x, or none if all are 1.
    pub levels: Option<&'a [f64]>,
    /// `bᵀ factor`, as one row.
    pub shift: Panel<'a, T>,
    /// Gets each row's product times its level, as one row.
    pub total: PanelMut<'a, T>,
}

/// Adds `xᵀ diag(weights) x factor` to `out`, in one visit to each row. `scores` is a spare row.
pub fn gather_and_scatter<T: Real>(
    mut out: PanelMut<T>,
    (x, weights): (Csr<T>, Option<&[f64]>),
    factor: Panel<T>,
    mut centring: Option<Centring<T>>,
    scores: &mut [T],
) {
    assert!(out.shape() == factor.shape() && x.layout().shape().1 == factor.rows());
    dispatch!(isa => with_width!(isa, factor, width => for row in 0..x.layout().shape().0 {
        let (entries, zero, lanes) = (x.row(row), Pack::<T, _>::zero(isa), isa.lanes::<T>());
        let level = centring.as_ref().and_then(|all| all.levels).map_or(1.0, |levels| levels[row]);
        for at in (0..width.packs()).map(|pack| pack * lanes) {
            match &centring {
                Some(all) => Pack::load(isa, &all.shift.values()[at..]) * zero.constant(-level),
                None => zero,
            }
            .store(&mut scores[at..]);
        }
        // SAFETY: a checked index is below the columns of `x`, asserted to be the rows of `factor`.
        unsafe { width.gather(isa, scores, entries, factor) };
        for at in (0..width.packs()).map(|pack| pack * lanes) {
            let mut pack = Pack::load(isa, &scores[at..]);
            if let Some(weights) = weights {
                pack = pack * zero.constant(weights[row]);
                pack.store(&mut scores[at..]);
            }
            if let Some(Centring { total, .. }) = &mut centring {
                let total = &mut total.values_mut()[at..];
                pack.mul_add(zero.constant(level), Pack::load(isa, total)).store(total);
            }
        }
        // SAFETY: as above; `out` was asserted to have the shape of `factor`.
        unsafe { width.scatter(isa, &mut out, 0, entries, scores) };
    }));
}
