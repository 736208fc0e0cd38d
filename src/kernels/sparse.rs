//! Products of a sparse matrix and a factor.

use super::indexed::{Width, with_width};
use crate::matrix::{Csr, Panel, PanelMut};
use crate::simd::{Real, dispatch};
use std::ops::Range;

/// Rows that are zeroed just before they are summed, while they fit in the first-level cache.
const CLEARED_ROWS: usize = 64;

/// `out = x factor`.
pub fn gather<T: Real>(mut out: PanelMut<T>, x: Csr<T>, factor: Panel<T>) {
    assert!(x.layout().shape() == (out.rows(), factor.rows()) && out.width() == factor.width());
    dispatch!(isa => with_width!(isa, factor, width => for row in 0..out.rows() {
        if row % CLEARED_ROWS == 0 {
            out.slice_mut(row..out.rows().min(row + CLEARED_ROWS)).clear();
        }
        // SAFETY: a checked index is below the columns of `x`, asserted to be the rows of `factor`.
        unsafe { width.gather(isa, out.padded_row_mut(row), x.row(row), factor) };
    }));
}

/// Adds the rows `band` of `xᵀ factor` to `out`. Each gets its terms in the order of the rows of
/// `x`, so the result does not depend on how the columns are cut into bands.
pub fn scatter<T: Real>(mut out: PanelMut<T>, x: Csr<T>, band: &Range<usize>, factor: Panel<T>) {
    assert!(x.layout().shape().0 == factor.rows() && out.shape() == (band.len(), factor.width()));
    dispatch!(isa => with_width!(isa, factor, width => for row in 0..factor.rows() {
        let cells = x.row_within(row, band);
        // SAFETY: indices are sorted, so these are within `band`, asserted to be the rows of `out`.
        unsafe { width.scatter(isa, &mut out, band.start, cells, factor.padded_row(row)) };
    }));
}
