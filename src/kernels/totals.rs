//! Sums over the rows or the columns of a factor, kept in `f64`.

use super::elementwise::pack_starts;
use crate::matrix::{ColumnTotals, Panel, PanelMut};
use crate::runtime::{Real, steps};
use crate::simd::{Isa, Pack, dispatch};

/// Rows that are summed in the working type before the sum moves to `f64`.
pub(super) const SHORT_SUM: usize = 64;

/// Adds each row's sum of squares to `out`, with column j times entry j of the one row `weights`.
pub fn add_row_squares(out: &mut [f64], x: Panel<f64>, weights: Option<Panel<f64>>) {
    assert_eq!(out.len(), x.rows());
    dispatch!(isa => for (total, row) in out.iter_mut().zip(x.values().chunks_exact(x.stride())) {
        let mut squares = Pack::zero(isa);
        for at in pack_starts::<f64, _>(isa, x.width()) {
            let value = Pack::load(isa, &row[at..]);
            let weighted = match weights {
                Some(weights) => value * Pack::load(isa, &weights.values()[at..]),
                None => value,
            };
            squares = value.mul_add(weighted, squares);
        }
        *total += squares.sum();
    });
}

impl ColumnTotals {
    pub fn new(width: usize) -> Self {
        Self { sums: vec![0.0; width], products: vec![0.0; width] }
    }

    pub fn of<T: Real>(a: Panel<T>, b: Panel<T>) -> Self {
        let mut totals = Self::new(a.width());
        totals.include(a, b);
        totals
    }

    pub fn include<T: Real>(&mut self, a: Panel<T>, b: Panel<T>) {
        assert!(a.shape() == b.shape() && a.width() == self.sums.len());
        dispatch!(isa => for rows in steps(0..a.rows(), SHORT_SUM) {
            for at in pack_starts::<T, _>(isa, a.width()) {
                let packs = short_sums(isa, a.slice(rows.clone()), b.slice(rows.clone()), at);
                for (totals, pack) in [&mut self.sums, &mut self.products].into_iter().zip(packs) {
                    for (total, lane) in totals[at..].iter_mut().zip(pack.lanes()) {
                        *total += lane.wide();
                    }
                }
            }
        });
    }

    /// The totals once column j of both factors is multiplied by `scales[j]`.
    pub fn scale(&mut self, scales: &[f64]) {
        for (column, scale) in scales.iter().enumerate() {
            self.sums[column] *= scale;
            self.products[column] *= scale * scale;
        }
    }
}

/// The sum of b and of a times b, for the register of columns from `at`.
#[inline(always)]
fn short_sums<T: Real, S: Isa>(isa: S, a: Panel<T>, b: Panel<T>, at: usize) -> [Pack<T, S>; 2] {
    /// Independent chains of additions hide the latency of each.
    const CHAINS: usize = 4;
    assert!(a.shape() == b.shape() && at + Pack::<T, S>::LANES <= a.stride());
    let [mut sums, mut products] = [[Pack::zero(isa); CHAINS]; 2];
    for first in (0..a.rows()).step_by(CHAINS) {
        for chain in 0..CHAINS {
            if first + chain < a.rows() {
                let offset = (first + chain) * a.stride() + at;
                let (a, b) = (a.values().as_ptr(), b.values().as_ptr());
                // SAFETY: both panels have this row, and the assertion keeps the lanes within it.
                let (a, b) =
                    unsafe { (Pack::read(isa, a.add(offset)), Pack::read(isa, b.add(offset))) };
                sums[chain] += b;
                products[chain] = a.mul_add(b, products[chain]);
            }
        }
    }
    [
        (sums[0] + sums[1]) + (sums[2] + sums[3]),
        (products[0] + products[1]) + (products[2] + products[3]),
    ]
}

/// `sum += term`, in `f64`.
pub fn add_widened<T: Real>(mut sum: PanelMut<f64>, term: Panel<T>) {
    assert_eq!(sum.shape(), term.shape());
    dispatch!(isa => for row in 0..term.rows() {
        let (sum, values) = (sum.padded_row_mut(row), term.padded_row(row));
        for at in pack_starts::<f64, _>(isa, term.width()) {
            let total = Pack::load(isa, &sum[at..]) + Pack::load_converted(isa, &values[at..]);
            total.store(&mut sum[at..]);
        }
    });
}
