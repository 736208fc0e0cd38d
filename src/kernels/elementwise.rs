//! Updates that treat each entry of a factor alike.

use crate::matrix::{Factor, Panel, PanelMut};
use crate::model::power;
use crate::runtime::{Real, Result};
use crate::simd::{Isa, Pack, dispatch};
use std::iter::StepBy;
use std::ops::Range;

/// Under a [`Floor`], a component counts as having at least this share of all the mass.
const LIGHTEST: f64 = 1e-6;
/// An entry within this factor of its floor rests on it.
const RESTING: f64 = 1.01;

/// Where each register of a row of `width` values starts.
#[inline(always)]
pub(super) fn pack_starts<T: Real, S: Isa>(_: S, width: usize) -> StepBy<Range<usize>> {
    (0..width).step_by(Pack::<T, S>::LANES)
}

/// The multiplicative update `w ← w (numerator / (denominator + constant + l2 w))^exponent`.
pub struct Rescale<T> {
    /// One row: the part of the denominator that all rows share.
    pub constant: Factor<T>,
    /// One row.
    pub l2: Factor<T>,
    pub exponent: f64,
    /// What stands in for a denominator of zero.
    pub empty: f64,
    /// A smaller result becomes zero.
    pub flush: f64,
}

pub fn rescale<T: Real>(
    mut w: PanelMut<T>,
    numerator: Panel<T>,
    denominator: Option<Panel<T>>,
    rule: &Rescale<T>,
) {
    dispatch!(isa => for at in pack_starts::<T, _>(isa, w.width()) {
        let constant = Pack::load(isa, &rule.constant.view().values()[at..]);
        let l2 = Pack::load(isa, &rule.l2.view().values()[at..]);
        let [zero, empty, flush] = [0.0, rule.empty, rule.flush].map(T::of);
        let (zero, empty) = (Pack::splat(isa, zero), Pack::splat(isa, empty));
        for row in 0..w.rows() {
            let target = &mut w.padded_row_mut(row)[at..];
            let old = Pack::load(isa, target);
            let mut divisor = l2.mul_add(old, constant);
            if let Some(denominator) = denominator {
                divisor += Pack::load(isa, &denominator.padded_row(row)[at..]);
            }
            let ratio = Pack::load(isa, &numerator.padded_row(row)[at..])
                / divisor.if_above(zero, divisor, empty);
            let new = old * if rule.exponent == 1.0 { ratio } else { power(ratio, rule.exponent) };
            Pack::splat(isa, flush).if_above(new, zero, new).store(target);
        }
    });
}

/// Moves `w` on past itself, away from `previous`, to `max(0, w + momentum (w - previous))`.
/// `previous` becomes the `w` that came in.
pub fn extrapolate<T: Real>(mut w: PanelMut<T>, mut previous: PanelMut<T>, momentum: f64) {
    let momentum = T::of(momentum);
    dispatch!(_isa => for (w, previous) in w.values_mut().iter_mut().zip(previous.values_mut()) {
        let ahead = *w + momentum * (*w - *previous);
        *previous = std::mem::replace(w, if ahead > T::zero() { ahead } else { T::zero() });
    });
}

/// The least that an entry may be: `Σ_c w[c] masses[c]`, over its row, times `shares` of its
/// column.
///
/// From zero a multiplicative update never returns, and from far below its row only slowly.
pub struct Floor<T> {
    masses: Factor<T>,
    shares: Factor<T>,
}

impl<T: Real> Floor<T> {
    /// Keeps `share` of each row's mass spread over the components, whose own masses are given.
    pub fn new(share: f64, masses: &[f64]) -> Result<Self> {
        let k = masses.len();
        let least_mass =
            LIGHTEST * masses.iter().sum::<f64>() + T::min_positive_value().wide().sqrt();
        let shares = Factor::from_fn(1, k, |_, a| share / (k as f64 * masses[a].max(least_mass)))?;
        Ok(Self { masses: Factor::from_row(masses)?, shares })
    }

    #[inline(always)]
    fn mass<S: Isa>(&self, isa: S, row: &[T]) -> Pack<T, S> {
        let mut mass = Pack::zero(isa);
        for at in pack_starts::<T, _>(isa, self.masses.width()) {
            mass = Pack::load(isa, &row[at..])
                .mul_add(Pack::load(isa, &self.masses.view().values()[at..]), mass);
        }
        mass.constant(mass.sum())
    }

    /// Sets to zero the entries from column `first` on that rest on the floor.
    pub fn remove(&self, mut w: PanelMut<T>, first: usize) {
        dispatch!(isa => for row in 0..w.rows() {
            let mass = self.mass(isa, w.padded_row_mut(row)).lanes()[0] * T::of(RESTING);
            for (value, &share) in w.row_mut(row).iter_mut().zip(self.shares.row(0)).skip(first) {
                *value = if *value > mass * share { *value } else { T::zero() };
            }
        });
    }
}

/// As [`extrapolate`], by ratios instead of differences, so that an entry on its way to zero gains
/// speed too, and is stopped by the floor.
pub fn accelerate<T: Real>(
    mut w: PanelMut<T>,
    mut previous: PanelMut<T>,
    momentum: f64,
    floor: &Floor<T>,
) {
    /// An entry moves by at most a factor of (1 + this) / (1 - this).
    const REACH: f64 = 0.6;
    dispatch!(isa => for row in 0..w.rows() {
        let (values, memory) = (w.padded_row_mut(row), previous.padded_row_mut(row));
        let mass = floor.mass(isa, values);
        let tiny = Pack::splat(isa, T::min_positive_value());
        for at in pack_starts::<T, _>(isa, floor.masses.width()) {
            let least = mass * Pack::load(isa, &floor.shares.view().values()[at..]);
            let new = Pack::load(isa, &values[at..]).max(least);
            let old = Pack::load(isa, &memory[at..]);
            // (new / old)^momentum by its Padé approximant, (sum + step) / (sum - step).
            let sum = new + old + tiny;
            let (step, reach) = (sum.constant(momentum) * (new - old), sum * sum.constant(REACH));
            let step = step.min(reach).max(sum.constant(0.0) - reach);
            (new * ((sum + step) / (sum - step))).max(least).store(&mut values[at..]);
            new.store(&mut memory[at..]);
        }
    });
}

/// Multiplies row i by `scales[i]`.
pub fn scale_rows<T: Real>(mut factor: PanelMut<T>, scales: &[f64]) {
    assert_eq!(factor.rows(), scales.len());
    dispatch!(isa => for (row, &scale) in scales.iter().enumerate() {
        let (width, scale) = (factor.width(), Pack::splat(isa, T::of(scale)));
        let values = factor.padded_row_mut(row);
        for at in pack_starts::<T, _>(isa, width) {
            (Pack::load(isa, &values[at..]) * scale).store(&mut values[at..]);
        }
    });
}

/// Adds `scale(i) * row` to row i. `row` is a single row.
pub fn add_outer<T: Real>(mut factor: PanelMut<T>, scale: impl Fn(usize) -> f64, row: Panel<T>) {
    dispatch!(isa => for i in 0..factor.rows() {
        let (values, scale) = (factor.padded_row_mut(i), Pack::splat(isa, T::of(scale(i))));
        for at in pack_starts::<T, _>(isa, row.width()) {
            let term = Pack::load(isa, &row.values()[at..]);
            scale.mul_add(term, Pack::load(isa, &values[at..])).store(&mut values[at..]);
        }
    });
}
