//! The loss of one entry and its gradient.

use crate::runtime::Real;
use crate::simd::{Isa, Pack};
use serde::{Deserialize, Serialize};

/// A β-divergence, with the guards that keep it finite.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Terms {
    pub beta: f64,
    /// What a smaller y is raised to wherever it divides.
    pub floor: f64,
    /// An x up to this counts as zero in the loss.
    pub cutoff: f64,
}

impl Terms {
    /// The divergence itself, guarded only against the ends of `T`'s range.
    pub fn exact<T: Real>(beta: f64) -> Self {
        let smallest: f64 = if T::IS_SINGLE { 1e-30 } else { 1e-280 };
        Self { beta, floor: smallest.powf(1.0 / (2.0 - beta).max(1.0)), cutoff: 0.0 }
    }

    /// `(numerator, denominator)`, zero in unobserved entries.
    #[inline(always)]
    pub fn gradient<T: Real, S: Isa>(
        &self,
        x: Pack<T, S>,
        y: Pack<T, S>,
    ) -> (Pack<T, S>, Pack<T, S>) {
        let (beta, one) = (self.beta, x.constant(1.0));
        let floored = y.max(x.constant(self.floor));
        let (numerator, denominator) = if beta == 1.0 {
            (x / floored, one)
        } else if beta == 2.0 {
            (x, y)
        } else if beta == 0.0 {
            let inverse = one / floored;
            (x * inverse * inverse, inverse)
        } else {
            let denominator = floored.pow(beta - 1.0);
            let numerator = x * denominator / floored;
            if beta < 1.0 || y.least() >= self.floor {
                (numerator, denominator)
            } else {
                // A positive power needs no floor.
                let low_numerator = if beta > 2.0 { x * power(y, beta - 2.0) } else { numerator };
                (x.constant(self.floor).if_above(y, low_numerator, numerator), power(y, beta - 1.0))
            }
        };
        (if_observed(x, numerator), if_observed(x, denominator))
    }

    /// The divergence, given the gradient at the same point. Zero in unobserved entries.
    #[inline(always)]
    pub fn loss<T: Real, S: Isa>(
        &self,
        x: Pack<T, S>,
        y: Pack<T, S>,
        (numerator, denominator): (Pack<T, S>, Pack<T, S>),
    ) -> Pack<T, S> {
        let (beta, zero, cutoff) = (self.beta, x.constant(0.0), x.constant(self.cutoff));
        let floored = y.max(x.constant(self.floor));
        let loss = if beta == 1.0 {
            x.if_above(cutoff, x.mul_add(numerator.ln(), y - x), y)
        } else if beta == 2.0 {
            (x - y) * (x - y) * x.constant(0.5)
        } else if beta == 0.0 {
            let ratio = x * denominator;
            x.if_above(cutoff, ratio - ratio.ln(), zero) - x.constant(1.0)
        } else {
            let (cross, own) = if y.least() >= self.floor {
                (x * denominator, y * denominator)
            } else {
                (x * floored.pow(beta - 1.0), power(y, beta))
            };
            let with_x = x.if_above(cutoff, x.pow(beta) - cross * x.constant(beta), zero);
            own.mul_add(x.constant(beta - 1.0), with_x) * x.constant(1.0 / (beta * (beta - 1.0)))
        };
        if_observed(x, loss)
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
