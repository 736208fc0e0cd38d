//! The exact minimum of `½ wᵀGw - (b - l1)ᵀw` over `w ≥ 0`, for many rows with one small G.
//!
//! Each lane holds a row. Its support is a mask, under which one `L D Lᵀ` factorization serves all
//! lanes: a component outside the support gets `1 / D = 0`, and so drops out of every sum.

use super::copy::transpose_with;
use crate::matrix::{Factor, Panel, PanelMut};
use crate::runtime::Result;
use crate::simd::{Isa, Pack, dispatch};

/// Rows in a call: a cache line of lanes.
pub const PIVOT_ROWS: usize = 8;
/// A gradient within this share of the terms that made it is rounding error.
pub const SLACK: f64 = 1e-13;

type Line = [f64; PIVOT_ROWS];

/// Buffers for [`pivot`], with a line of lanes for each entry.
pub struct Pivoting {
    w: Factor<f64>,
    b: Factor<f64>,
    /// `1 / D`, and a row of `L D`.
    inverses: Factor<f64>,
    scaled: Factor<f64>,
    /// The rows of L one after another, and then the right-hand side as a last row.
    lower: Factor<f64>,
}

impl Pivoting {
    pub fn new(k: usize) -> Result<Self> {
        let lines = |count| Factor::zeros(count, PIVOT_ROWS);
        let lower = lines(k * (k + 1) / 2)?;
        Ok(Self { w: lines(k)?, b: lines(k)?, inverses: lines(k)?, scaled: lines(k)?, lower })
    }
}

/// One round of block principal pivoting: each row moves to its minimum over the components where
/// it is positive, and then every violator changes sides. Says which rows had none, and are solved.
/// A row's result depends on that row alone, bit for bit.
pub fn pivot(
    mut w: PanelMut<f64>,
    b: Panel<f64>,
    (gram, l1): (Panel<f64>, &[f64]),
    scratch: &mut Pivoting,
) -> [bool; PIVOT_ROWS] {
    assert!(w.shape() == b.shape() && w.width() == scratch.w.rows() && gram.rows() == w.width());
    let mut violations = [0.0; PIVOT_ROWS];
    dispatch!(isa => {
        transpose_with(isa, scratch.w.view_mut(), w.view());
        transpose_with(isa, scratch.b.view_mut(), b);
        for first in (0..w.rows()).step_by(isa.lanes::<f64>()) {
            assert!(first <= PIVOT_ROWS - isa.lanes::<f64>());
            let round = Round { isa, first, gram, l1 };
            round.factorize(scratch);
            round.substitute(scratch);
            round.exchange(scratch).store(&mut violations[first..]);
        }
        transpose_with(isa, w.reborrow(), scratch.w.view());
    });
    violations.map(|count| count == 0.0)
}

#[inline(always)]
fn lines(factor: &mut Factor<f64>) -> &mut [Line] {
    factor.view_mut().into_values().as_chunks_mut().0
}

/// Where a row of L starts, among the rows that follow one another.
#[inline(always)]
fn row_start(row: usize) -> usize {
    (row * row - row) / 2
}

/// One round, for the register of lanes from `first`.
struct Round<'a, S> {
    isa: S,
    first: usize,
    gram: Panel<'a, f64>,
    l1: &'a [f64],
}

impl<S: Isa> Round<'_, S> {
    #[inline(always)]
    fn load(&self, line: &Line) -> Pack<f64, S> {
        Pack::load(self.isa, &line[self.first..])
    }

    #[inline(always)]
    fn splat(&self, value: f64) -> Pack<f64, S> {
        Pack::splat(self.isa, value)
    }

    #[inline(always)]
    fn dot(&self, a: &[Line], b: &[Line]) -> Pack<f64, S> {
        let mut sum = self.splat(0.0);
        for (a, b) in a.iter().zip(b) {
            sum = self.load(a).mul_add(self.load(b), sum);
        }
        sum
    }

    /// Forms L a row at a time. The right-hand side, as a last row, becomes `D⁻¹ L⁻¹ (b - l1)`.
    #[inline(always)]
    fn factorize(&self, Pivoting { w, b, inverses, scaled, lower }: &mut Pivoting) {
        let (w, b, lower) = (lines(w), lines(b), lines(lower));
        let (inverses, scaled) = (lines(inverses), lines(scaled));
        let (k, first, zero) = (w.len(), self.first, self.splat(0.0));
        for i in 0..=k {
            let (above, own) = lower.split_at_mut(row_start(i));
            for j in 0..i {
                let entry = if i < k {
                    self.splat(self.gram.row(i)[j])
                } else {
                    self.load(&b[j]) - self.splat(self.l1[j])
                };
                let rest = entry - self.dot(&scaled[..j], &above[row_start(j)..]);
                rest.store(&mut scaled[j][first..]);
                (rest * self.load(&inverses[j])).store(&mut own[j][first..]);
            }
            if i < k {
                let diagonal = self.splat(self.gram.row(i)[i]);
                let pivot = diagonal - self.dot(&scaled[..i], own);
                let inverse = pivot.if_above(zero, self.splat(1.0) / pivot, zero);
                self.load(&w[i]).if_above(zero, inverse, zero).store(&mut inverses[i][first..]);
            }
        }
    }

    /// Turns that last row into the minimum over the support, signs ignored.
    #[inline(always)]
    fn substitute(&self, scratch: &mut Pivoting) {
        let k = self.gram.rows();
        let (lower, minimum) = lines(&mut scratch.lower).split_at_mut(row_start(k));
        for i in (1..k).rev() {
            let known = self.splat(0.0) - self.load(&minimum[i]);
            for (target, entry) in minimum[..i].iter_mut().zip(&lower[row_start(i)..]) {
                known.mul_add(self.load(entry), self.load(target)).store(&mut target[self.first..]);
            }
        }
    }

    /// Moves w to that minimum, with every violator on its other side. Counts the violators.
    #[inline(always)]
    fn exchange(&self, Pivoting { w, b, lower, .. }: &mut Pivoting) -> Pack<f64, S> {
        let (w, b, lower) = (lines(w), lines(b), lines(lower));
        let (minimum, zero, one) = (&lower[row_start(w.len())..], self.splat(0.0), self.splat(1.0));
        let mut violations = zero;
        for a in 0..w.len() {
            let (target, mut fitted) = (self.load(&b[a]) - self.splat(self.l1[a]), zero);
            for (&entry, value) in self.gram.row(a).iter().zip(minimum) {
                fitted = self.splat(entry).mul_add(self.load(value), fitted);
            }
            // A newcomer gets the value that a sweep would give it.
            let step = (target - fitted) / self.splat(self.gram.row(a)[a]);
            let grown = (target - fitted).if_above(target.abs() * self.splat(SLACK), step, zero);
            let (old, value) = (self.load(&w[a]), self.load(&minimum[a]));
            let new = old.if_above(zero, value.if_above(zero, value, zero), grown);
            violations += (old.if_above(zero, one, zero) - new.if_above(zero, one, zero)).abs();
            new.store(&mut w[a][self.first..]);
        }
        violations
    }
}
