//! The β-divergence, for any β that has no formula of its own.

use super::{Formula, Terms, power};
use crate::runtime::Real;
use crate::simd::{Isa, Pack};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Beta(pub f64);

impl Formula for Beta {
    fn beta(self) -> f64 {
        self.0
    }

    #[inline(always)]
    fn gradient<T: Real, S: Isa>(
        self,
        terms: &Terms,
        x: Pack<T, S>,
        y: Pack<T, S>,
    ) -> (Pack<T, S>, Pack<T, S>) {
        let (beta, floored) = (self.0, terms.floored(y));
        let denominator = floored.pow(beta - 1.0);
        let numerator = x * denominator / floored;
        if beta < 1.0 || y.least() >= terms.floor {
            return (numerator, denominator);
        }
        // A positive power needs no floor.
        let low_numerator = if beta > 2.0 { x * power(y, beta - 2.0) } else { numerator };
        (x.constant(terms.floor).if_above(y, low_numerator, numerator), power(y, beta - 1.0))
    }

    #[inline(always)]
    fn loss<T: Real, S: Isa>(
        self,
        terms: &Terms,
        x: Pack<T, S>,
        y: Pack<T, S>,
        (_, denominator): (Pack<T, S>, Pack<T, S>),
    ) -> Pack<T, S> {
        let (beta, zero, cutoff) = (self.0, x.constant(0.0), x.constant(terms.cutoff));
        let (cross, own) = if y.least() >= terms.floor {
            (x * denominator, y * denominator)
        } else {
            (x * terms.floored(y).pow(beta - 1.0), power(y, beta))
        };
        let with_x = x.if_above(cutoff, x.pow(beta) - cross * x.constant(beta), zero);
        own.mul_add(x.constant(beta - 1.0), with_x) * x.constant(1.0 / (beta * (beta - 1.0)))
    }
}
