//! Updates of rows that must sum to 1.

use super::copy::transpose_with;
use super::elementwise::pack_starts;
use super::sweep::SWEEP_ROWS;
use crate::matrix::{Factor, Panel, PanelMut};
use crate::model::power;
use crate::runtime::{Real, Result};
use crate::simd::{Isa, Pack, dispatch};

/// The transposed tiles of w, of the gradient, and of G's column for each row's largest entry.
pub struct SimplexScratch<T>([Factor<T>; 3]);

impl<T: Real> SimplexScratch<T> {
    pub fn new(k: usize) -> Result<Self> {
        let lanes = || Factor::zeros(k, SWEEP_ROWS);
        Ok(Self([lanes()?, lanes()?, lanes()?]))
    }
}

/// Divides each row by its sum. A row of zeros is left so.
pub fn normalize_rows<T: Real>(mut w: PanelMut<T>) {
    dispatch!(_isa => for row in 0..w.rows() {
        let values = w.row_mut(row);
        let sum = values.iter().fold(T::zero(), |sum, &value| sum + value);
        if sum > T::zero() {
            for value in values {
                *value /= sum;
            }
        }
    });
}

/// Descends `½ wᵀGw - bᵀw` over the simplex by `count` sweeps, in each of which every entry trades
/// with the row's largest. The lanes run across rows, as in [`sweep`](super::sweep()).
///
/// A row that does not sum to 1 is first divided by its sum, or if that is zero moved to its best
/// vertex.
pub fn sweep_simplex<T: Real>(
    mut w: PanelMut<T>,
    b: Panel<T>,
    gram: Panel<T>,
    count: usize,
    SimplexScratch([lanes, gradients, columns]): &mut SimplexScratch<T>,
) {
    assert!(w.shape() == b.shape() && w.width() == lanes.rows() && gram.rows() == w.width());
    normalize_rows(w.reborrow());
    for row in 0..w.rows() {
        if w.row_mut(row).iter().all(|&value| value == T::zero()) {
            let value = |a: &usize| 0.5 * gram.row(*a)[*a].wide() - b.row(row)[*a].wide();
            let best = (0..w.width()).min_by(|a, c| value(a).total_cmp(&value(c)));
            w.row_mut(row)[best.expect("there is a component")] = T::one();
        }
    }
    dispatch!(isa => {
        transpose_with(isa, lanes.view_mut(), w.view());
        transpose_with(isa, gradients.view_mut(), b);
        let [mut own, mut gradients, mut columns] = [lanes.view_mut(), gradients.view_mut(), columns.view_mut()];
        let [own, gradients, columns] = [own.values_mut(), gradients.values_mut(), columns.values_mut()];
        let mut group = Group {
            isa,
            first: 0,
            gram,
            w: own.as_chunks_mut().0,
            gradients: gradients.as_chunks_mut().0,
            columns: columns.as_chunks_mut().0,
        };
        for first in (0..w.rows()).step_by(isa.lanes::<T>()) {
            group.first = first;
            group.find_gradients();
            for _ in 0..count {
                group.sweep();
            }
        }
        transpose_with(isa, w.reborrow(), lanes.view());
    });
}

/// The rows of one register, from `first` on.
struct Group<'a, T, S> {
    isa: S,
    first: usize,
    gram: Panel<'a, T>,
    w: &'a mut [[T; SWEEP_ROWS]],
    gradients: &'a mut [[T; SWEEP_ROWS]],
    columns: &'a mut [[T; SWEEP_ROWS]],
}

impl<T: Real, S: Isa> Group<'_, T, S> {
    #[inline(always)]
    fn load(&self, line: &[T; SWEEP_ROWS]) -> Pack<T, S> {
        Pack::load(self.isa, &line[self.first..])
    }

    #[inline(always)]
    fn splat(&self, value: T) -> Pack<T, S> {
        Pack::splat(self.isa, value)
    }

    /// Turns b into `G w - b`.
    #[inline(always)]
    fn find_gradients(&mut self) {
        for a in 0..self.w.len() {
            let mut gradient = self.splat(T::zero()) - self.load(&self.gradients[a]);
            for (&entry, w) in self.gram.row(a).iter().zip(&*self.w) {
                gradient = self.splat(entry).mul_add(self.load(w), gradient);
            }
            gradient.store(&mut self.gradients[a][self.first..]);
        }
    }

    #[inline(always)]
    fn sweep(&mut self) {
        let (k, first, zero) = (self.w.len(), self.first, self.splat(T::zero()));
        // Of each row's largest entry: its value, place, gradient and curvature.
        let [mut held, mut place, mut slope, mut curvature] = [zero; 4];
        for a in 0..k {
            let (value, row) = (self.load(&self.w[a]), self.gram.row(a));
            place = value.if_above(held, zero.constant(a as f64), place);
            slope = value.if_above(held, self.load(&self.gradients[a]), slope);
            curvature = value.if_above(held, self.splat(row[a]), curvature);
            for (&entry, column) in row.iter().zip(&mut *self.columns) {
                let old = Pack::load(self.isa, &column[first..]);
                value.if_above(held, Pack::splat(self.isa, entry), old).store(&mut column[first..]);
            }
            held = held.max(value);
        }
        for a in 0..k {
            let (old, shared) = (self.load(&self.w[a]), self.load(&self.columns[a]));
            let bend = (self.splat(self.gram.row(a)[a]) - shared) + (curvature - shared);
            let wanted = (slope - self.load(&self.gradients[a]))
                / bend.max(self.splat(T::min_positive_value()));
            let distance = (place - zero.constant(a as f64)).abs();
            let step = distance.if_above(zero, wanted.max(zero - old).min(held), zero);
            (old + step).store(&mut self.w[a][first..]);
            (held, slope) = (held - step, (shared - curvature).mul_add(step, slope));
            for (c, &entry) in self.gram.row(a).iter().enumerate() {
                let change = self.splat(entry) - self.load(&self.columns[c]);
                let gradient = change.mul_add(step, self.load(&self.gradients[c]));
                gradient.store(&mut self.gradients[c][first..]);
            }
        }
        for a in 0..k {
            let distance = (place - zero.constant(a as f64)).abs();
            distance.if_above(zero, self.load(&self.w[a]), held).store(&mut self.w[a][first..]);
        }
    }
}

/// Turns `numerator` into `numerator / (denominator + l2 w + μ)`, with the μ of each row at which the
/// multiplicative update sums to 1 (Leplat, Gillis and Idier 2021).
pub fn balance_ratios<T: Real>(
    w: Panel<T>,
    mut numerator: PanelMut<T>,
    (denominator, l2): (Panel<T>, &[T]),
) {
    /// The share of a row's denominator that is added to both sides, which leaves the gradient as it
    /// is, so that an entry with no numerator can still take its part of the sum.
    const SHIFT: f64 = 1e-3;
    /// Newton's steps on the reciprocal of the sum, which is concave and nearly linear in μ.
    const STEPS: usize = 4;
    dispatch!(_isa => for row in 0..w.rows() {
        let (w, above, below) = (w.row(row), numerator.row_mut(row), denominator.row(row));
        // A negative numerator, which negative noise can give, belongs on the other side.
        let parts = |a: usize, above: T| {
            (above.wide().max(0.0), (below[a] + l2[a] * w[a]).wide() - above.wide().min(0.0))
        };
        let below = |a: usize| parts(a, above[a]).1;
        let used = || (0..w.len()).filter(|&a| w[a] > T::zero());
        let shift = SHIFT * used().map(|a| w[a].wide() * below(a)).sum::<f64>() + 1e-100;
        let mass = |a: usize| w[a].wide() * (parts(a, above[a]).0 + shift);
        // Measured from the least denominator, so that no divisor cancels to zero.
        let least = used().map(below).fold(f64::INFINITY, f64::min);
        let excess = |a: usize| below(a) - least;
        // Both are lower bounds of the root: one term alone, and Jensen's inequality.
        let total = used().map(mass).sum::<f64>();
        let mean = used().map(|a| mass(a) * excess(a)).sum::<f64>() / total;
        let mut level = used().map(|a| mass(a) - excess(a)).fold(total - mean, f64::max);
        for _ in 0..STEPS {
            let (mut sum, mut fall) = (0.0, 0.0);
            for a in used() {
                let inverse = (excess(a) + level).recip();
                (sum, fall) = (sum + mass(a) * inverse, fall + mass(a) * inverse * inverse);
            }
            level += (sum * (sum - 1.0) / fall).max(0.0);
        }
        for a in 0..w.len() {
            let (own, below) = parts(a, above[a]);
            let ratio = (own + shift) / (below - least + level);
            above[a] = if w[a] > T::zero() { T::of(ratio) } else { T::one() };
        }
    });
}

/// `w ← w ratios^exponent`.
pub fn raise<T: Real>(mut w: PanelMut<T>, ratios: Panel<T>, exponent: f64) {
    dispatch!(isa => for row in 0..w.rows() {
        for at in pack_starts::<T, _>(isa, ratios.width()) {
            let target = &mut w.padded_row_mut(row)[at..];
            let (old, ratio) = (Pack::load(isa, target), Pack::load(isa, &ratios.padded_row(row)[at..]));
            let new = old * if exponent == 1.0 { ratio } else { power(ratio, exponent) };
            old.if_above(Pack::zero(isa), new, old).store(target);
        }
    });
}
