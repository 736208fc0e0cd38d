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
}

impl Terms {
    /// The divergence itself, guarded only against the ends of `T`'s range.
    pub fn exact<T: Real>(divergence: Divergence) -> Self {
        let smallest: f64 = if T::IS_SINGLE { 1e-30 } else { 1e-280 };
        Self {
            divergence,
            floor: smallest.powf(1.0 / (2.0 - divergence.beta()).max(1.0)),
            cutoff: 0.0,
        }
    }

    #[inline(always)]
    pub fn floored<T: Real, S: Isa>(&self, y: Pack<T, S>) -> Pack<T, S> {
        y.max(y.constant(self.floor))
    }

    /// `(numerator, denominator)`, zero in unobserved entries.
    #[inline(always)]
    pub fn gradient<T: Real, S: Isa>(
        &self,
        x: Pack<T, S>,
        y: Pack<T, S>,
    ) -> (Pack<T, S>, Pack<T, S>) {
        let (numerator, denominator) =
            with_formula!(self.divergence => |_, formula| formula.gradient(self, x, y));
        (if_observed(x, numerator), if_observed(x, denominator))
    }

    /// The divergence, given the gradient at the same point. Zero in unobserved entries.
    #[inline(always)]
    pub fn loss<T: Real, S: Isa>(
        &self,
        x: Pack<T, S>,
        y: Pack<T, S>,
        gradient: (Pack<T, S>, Pack<T, S>),
    ) -> Pack<T, S> {
        if_observed(
            x,
            with_formula!(self.divergence => |_, formula| formula.loss(self, x, y, gradient)),
        )
    }
}

#[inline(always)]
pub fn if_observed<T: Real, S: Isa>(x: Pack<T, S>, value: Pack<T, S>) -> Pack<T, S> {
    x.if_above(x.constant(-1.0), value, x.constant(0.0))
}

/// `y^exponent`, and exactly zero at zero.
#[inline(always)]
pub fn power<T: Real, S: Isa>(y: Pack<T, S>, exponent: f64) -> Pack<T, S> {
    y.if_above(y.constant(0.0), y.pow(exponent), y.constant(0.0))
}
