//! A prior on each column of a factor, as the penalty `barrier (u - 1 - ln u) + ½ spring (u - 1)²`
//! with `u = w / mean`: a Gamma density times a normal one. Each row has its own share of it.

use super::elementwise::pack_starts;
use super::totals::SHORT_SUM;
use crate::matrix::{Panel, PanelMut, Tallies};
use crate::runtime::{Real, steps};
use crate::simd::{Isa, Pack, dispatch};
use std::ops::Range;

/// A ratio of curvatures is held below this, so that it stays finite in single precision.
const GREATEST_RATIO: f64 = 1e30;

/// A prior, as it bears on some rows of a factor.
#[derive(Clone, Copy)]
pub struct PriorTerms<'a, T> {
    /// Three rows: the means and the barriers, which are positive, and the springs.
    pub parameters: Panel<'a, T>,
    /// The share that each row gets of a prior with no spring. It always gets the spring's part.
    pub trust: &'a [f64],
    /// How many times each row counts in a sum.
    pub weights: Option<&'a [f64]>,
}

/// Adds to each of `$totals` its one of `$terms`, summed down each column with the rows' weights.
macro_rules! sum_columns {
    ($isa:ident, $prior:ident, $totals:ident, |$own:pat_param, $row:ident, $at:ident| $terms:block) => {
        for $at in pack_starts::<T, _>($isa, $prior.parameters.width()) {
            let (shared, zero) = ($prior.load($isa, $at), Pack::<T, _>::zero($isa));
            for rows in steps(0..$prior.trust.len(), SHORT_SUM) {
                let mut sums = [zero; 4];
                for $row in rows {
                    let weight = zero.constant($prior.weights.map_or(1.0, |all| all[$row]));
                    let $own = $prior.of_row(shared, $row);
                    let terms = $terms;
                    for i in 0..terms.len() {
                        sums[i] = weight.mul_add(terms[i], sums[i]);
                    }
                }
                for (totals, sum) in $totals.iter_mut().zip(&sums) {
                    for (total, lane) in totals[$at..].iter_mut().zip(sum.lanes()) {
                        *total += lane.wide();
                    }
                }
            }
        }
    };
}

impl<T: Real> PriorTerms<'_, T> {
    #[must_use]
    pub fn slice(self, rows: Range<usize>) -> Self {
        let weights = self.weights.map(|all| &all[rows.clone()]);
        Self { trust: &self.trust[rows], weights, ..self }
    }

    /// The share that every row gets, the inverse of the mean, the barrier and the spring. All are
    /// zero in the padding.
    #[inline(always)]
    fn load<S: Isa>(&self, isa: S, at: usize) -> [Pack<T, S>; 4] {
        let (own, zero) = (self.parameters, Pack::zero(isa));
        let (barrier, spring) = (packed(isa, own, 1, at), packed(isa, own, 2, at));
        let inverse = zero.constant(1.0) / packed(isa, own, 0, at);
        let (kept, left) = (spring / (barrier + spring), own.width() - at);
        [kept.first(left, zero), inverse.first(left, zero), barrier, spring]
    }

    /// A row's share, and the other three for that row.
    #[inline(always)]
    fn of_row<S: Isa>(
        &self,
        [kept, inverse, barrier, spring]: [Pack<T, S>; 4],
        row: usize,
    ) -> [Pack<T, S>; 4] {
        let trust = (kept.constant(1.0) - kept).mul_add(kept.constant(self.trust[row]), kept);
        [trust, inverse, trust * barrier, trust * spring]
    }

    /// Adds the prior's gradient to the loss's, for an update with this `exponent`.
    ///
    /// Above 1, that counts on the loss being less curved than its denominator says. The prior is not, so
    /// its curvature is added to both its parts, which shortens the step and keeps the fixed point.
    ///
    /// A zero, which no update could leave, is first raised to where the barrier would hold it.
    pub fn add_gradient(
        &self,
        [mut w, mut numerator, mut denominator]: [PanelMut<T>; 3],
        exponent: f64,
    ) {
        dispatch!(isa => for at in pack_starts::<T, _>(isa, w.width()) {
            let (shared, tiny) = (self.load(isa, at), Pack::splat(isa, T::min_positive_value()));
            let excess = tiny.constant((exponent - 1.0).max(0.0));
            let is_bold = tiny.constant(f64::from(exponent > 1.0));
            for row in 0..w.rows() {
                let [_, inverse, barrier, spring] = self.of_row(shared, row);
                let below = packed(isa, denominator.view(), row, at);
                let least = barrier / barrier.mul_add(inverse, below).max(tiny);
                let value = packed(isa, w.view(), row, at);
                let value = value.if_above(tiny, value, least);
                let own_denominator = spring.mul_add(value * inverse, barrier) * inverse;
                let repulsion = barrier / value.max(tiny);
                let damping = excess.mul_add(own_denominator, is_bold * repulsion);
                let above = packed(isa, numerator.view(), row, at) + spring.mul_add(inverse, repulsion);
                value.store(&mut w.padded_row_mut(row)[at..]);
                (above + damping).store(&mut numerator.padded_row_mut(row)[at..]);
                (below + own_denominator + damping).store(&mut denominator.padded_row_mut(row)[at..]);
            }
        });
    }

    /// Adds each column's sums of w and of 1, times the trust.
    pub fn add_means(&self, totals: &mut Tallies<2>, w: Panel<T>) {
        dispatch!(isa => sum_columns!(isa, self, totals, |[trust, ..], row, at| {
            [trust * packed(isa, w, row, at), trust]
        }));
    }

    /// Adds each column's sums of 1, `u - 1`, `u - 1 - ln u` and `(u - 1)²`, times the trust.
    pub fn add_deviations(&self, totals: &mut Tallies<4>, w: Panel<T>) {
        dispatch!(isa => sum_columns!(isa, self, totals, |[trust, inverse, ..], row, at| {
            let ratio = packed(isa, w, row, at) * inverse;
            let excess = ratio - ratio.constant(1.0);
            [trust, trust * excess, trust * (excess - ratio.ln()), trust * excess * excess]
        }));
    }

    /// Adds two sums for each column, whose ratio is the mean that the column will have after a
    /// multiplicative update in which the prior's mean follows it.
    pub fn add_next_means(
        &self,
        totals: &mut Tallies<2>,
        [w, numerator, denominator]: [Panel<T>; 3],
    ) {
        dispatch!(isa => sum_columns!(isa, self, totals, |[trust, inverse, barrier, spring], row, at| {
            let (denominator, tiny) = (packed(isa, denominator, row, at), T::min_positive_value());
            let both = (barrier + spring).mul_add(inverse, denominator).max(Pack::splat(isa, tiny));
            let share = trust / both;
            [packed(isa, w, row, at) * (packed(isa, numerator, row, at) * share), denominator * share]
        }));
    }

    /// Adds each column's sums of `p / (1 + p)`, of that times the trust, and of `ln(1 + p)`, where
    /// p is how many times the loss's curvature exceeds the prior's.
    pub fn add_evidence(&self, totals: &mut Tallies<3>, [w, curvatures]: [Panel<T>; 2]) {
        dispatch!(isa => sum_columns!(isa, self, totals, |[trust, inverse, barrier, spring], row, at| {
            let (value, one) = (packed(isa, w, row, at), inverse.constant(1.0));
            let own = (value * inverse * spring).mul_add(value * inverse, barrier);
            let ratio = value * packed(isa, curvatures, row, at) * value / own;
            let ratio = ratio.min(one.constant(GREATEST_RATIO));
            let determined = ratio / (one + ratio);
            [determined, trust * determined, (one + ratio).ln()]
        }));
    }
}

#[inline(always)]
fn packed<T: Real, S: Isa>(isa: S, panel: Panel<T>, row: usize, at: usize) -> Pack<T, S> {
    Pack::load(isa, &panel.padded_row(row)[at..])
}

/// Squares each entry.
pub fn square<T: Real>(mut out: PanelMut<T>, factor: Panel<T>) {
    assert_eq!(out.shape(), factor.shape());
    dispatch!(_isa => for (out, &value) in out.values_mut().iter_mut().zip(factor.values()) {
        *out = value * value;
    });
}
