//! The generalised Kullback-Leibler divergence, `x ln(x / y) - x + y`.

use super::{Formula, Terms};
use crate::runtime::Real;
use crate::simd::{Isa, Pack};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct KullbackLeibler;

impl Formula for KullbackLeibler {
    fn beta(self) -> f64 {
        1.0
    }

    #[inline(always)]
    fn gradient<T: Real, S: Isa>(
        self,
        terms: &Terms,
        x: Pack<T, S>,
        y: Pack<T, S>,
    ) -> (Pack<T, S>, Pack<T, S>) {
        (x / terms.floored(y), x.constant(1.0))
    }

    #[inline(always)]
    fn loss<T: Real, S: Isa>(
        self,
        terms: &Terms,
        x: Pack<T, S>,
        y: Pack<T, S>,
        (numerator, _): (Pack<T, S>, Pack<T, S>),
    ) -> Pack<T, S> {
        x.if_above(x.constant(terms.cutoff), x.mul_add(numerator.ln(), y - x), y)
    }
}
