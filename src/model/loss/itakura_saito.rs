//! The Itakura-Saito divergence, `x / y - ln(x / y) - 1`.

use super::{Formula, Terms};
use crate::runtime::Real;
use crate::simd::{Isa, Pack};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ItakuraSaito;

impl Formula for ItakuraSaito {
    fn beta(self) -> f64 {
        0.0
    }

    #[inline(always)]
    fn gradient<T: Real, S: Isa>(
        self,
        terms: &Terms,
        x: Pack<T, S>,
        y: Pack<T, S>,
    ) -> (Pack<T, S>, Pack<T, S>) {
        let inverse = x.constant(1.0) / terms.floored(y);
        (x * inverse * inverse, inverse)
    }

    #[inline(always)]
    fn loss<T: Real, S: Isa>(
        self,
        terms: &Terms,
        x: Pack<T, S>,
        _: Pack<T, S>,
        (_, denominator): (Pack<T, S>, Pack<T, S>),
    ) -> Pack<T, S> {
        let ratio = x * denominator;
        x.if_above(x.constant(terms.cutoff), ratio - ratio.ln(), x.constant(0.0)) - x.constant(1.0)
    }
}
