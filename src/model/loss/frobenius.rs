//! Half the squared difference.

use super::{Formula, Terms};
use crate::runtime::Real;
use crate::simd::{Isa, Pack};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Frobenius;

impl Formula for Frobenius {
    fn beta(self) -> f64 {
        2.0
    }

    #[inline(always)]
    fn gradient<T: Real, S: Isa>(
        self,
        _: &Terms,
        x: Pack<T, S>,
        y: Pack<T, S>,
    ) -> (Pack<T, S>, Pack<T, S>) {
        // Both stay positive where noise has made x negative.
        let below = x.min(x.constant(0.0));
        (x - below, y - below)
    }

    #[inline(always)]
    fn loss<T: Real, S: Isa>(
        self,
        _: &Terms,
        x: Pack<T, S>,
        y: Pack<T, S>,
        _: (Pack<T, S>, Pack<T, S>),
    ) -> Pack<T, S> {
        (x - y) * (x - y) * x.constant(0.5)
    }
}
