//! The loss of one entry and its gradient.

use super::{Divergence, Formula, with_formula};
use crate::runtime::Real;
use crate::simd::{Isa, Pack};
use serde::{Deserialize, Serialize};

/// A divergence, with the guards that keep it finite.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Terms {
    pub divergence: Divergence,
    /// What a smaller y is raised to wherever it divides.
    pub floor: f64,
    /// An x up to this counts as zero in the loss.
    pub cutoff: f64,
    /// Whether x and 1 take the place of the gradient's parts, so that their weighted sums are the
    /// normal equations.
    pub as_squares: bool,
}

impl Terms {
    /// The divergence itself, guarded only against the ends of `T`'s range.
    pub fn exact<T: Real>(divergence: Divergence) -> Self {
        let smallest: f64 = if T::IS_SINGLE { 1e-30 } else { 1e-280 };
        Self {
            divergence,
            floor: smallest.powf(1.0 / (2.0 - divergence.beta()).max(1.0)),
            cutoff: 0.0,
            as_squares: false,
        }
    }

    #[inline(always)]
    pub fn floored<T: Real, S: Isa>(&self, y: Pack<T, S>) -> Pack<T, S> {
        y.max(y.constant(self.floor))
    }

    /// The entries with data x and model y. One whose x is NaN has a weight of zero.
    #[inline(always)]
    pub fn at<T: Real, S: Isa>(
        self,
        x: Pack<T, S>,
        weight: Option<Pack<T, S>>,
        y: Pack<T, S>,
    ) -> Evaluated<T, S> {
        let (parts, damping) = with_formula!(self.divergence => |_, formula| {
            (formula.gradient(&self, x, y), formula.damping(x, weight, y))
        });
        Evaluated { terms: self, x, weight, parts, damping }
    }
}

/// A register of entries under one model.
#[derive(Clone, Copy)]
pub struct Evaluated<T, S: Isa> {
    terms: Terms,
    x: Pack<T, S>,
    weight: Option<Pack<T, S>>,
    /// Of the gradient, without any weight.
    parts: (Pack<T, S>, Pack<T, S>),
    pub damping: Option<Pack<T, S>>,
}

impl<T: Real, S: Isa> Evaluated<T, S> {
    /// `value` times each entry's weight and damping.
    #[inline(always)]
    pub fn weigh(&self, mut value: Pack<T, S>) -> Pack<T, S> {
        if let Some(weight) = self.weight {
            value = value * weight;
        }
        if let Some(damping) = self.damping {
            value = value * damping;
        }
        self.x.if_above(value.constant(f64::NEG_INFINITY), value, value.constant(0.0))
    }

    /// `(numerator, denominator)`.
    #[inline(always)]
    pub fn gradient(&self) -> (Pack<T, S>, Pack<T, S>) {
        let as_squares = self.terms.divergence.is_of_residual() && self.terms.as_squares;
        let parts = if as_squares { (self.x, self.x.constant(1.0)) } else { self.parts };
        (self.weigh(parts.0), self.weigh(parts.1))
    }

    #[inline(always)]
    pub fn loss(&self, y: Pack<T, S>) -> Pack<T, S> {
        let Self { ref terms, x, parts, .. } = *self;
        let loss = with_formula!(terms.divergence => |_, formula| formula.loss(terms, x, y, parts));
        self.weigh(match self.damping {
            Some(damping) => loss * (x.constant(2.0) - damping),
            None => loss,
        })
    }
}

/// `y^exponent`, and exactly zero at zero.
#[inline(always)]
pub fn power<T: Real, S: Isa>(y: Pack<T, S>, exponent: f64) -> Pack<T, S> {
    y.if_above(y.constant(0.0), y.pow(exponent), y.constant(0.0))
}
