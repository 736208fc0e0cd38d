//! Huber's loss: half the square of the weighted residual up to a threshold, and linear beyond.

use super::{Formula, Frobenius, Terms};
use crate::runtime::Real;
use crate::simd::{Isa, Pack};
use serde::{Deserialize, Serialize};

/// Holds the threshold.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Huber(pub f64);

impl Formula for Huber {
    fn beta(self) -> f64 {
        2.0
    }

    #[inline(always)]
    fn gradient<T: Real, S: Isa>(
        self,
        terms: &Terms,
        x: Pack<T, S>,
        y: Pack<T, S>,
    ) -> (Pack<T, S>, Pack<T, S>) {
        Frobenius.gradient(terms, x, y)
    }

    #[inline(always)]
    fn loss<T: Real, S: Isa>(
        self,
        terms: &Terms,
        x: Pack<T, S>,
        y: Pack<T, S>,
        gradient: (Pack<T, S>, Pack<T, S>),
    ) -> Pack<T, S> {
        Frobenius.loss(terms, x, y, gradient)
    }

    #[inline(always)]
    fn damping<T: Real, S: Isa>(
        self,
        x: Pack<T, S>,
        weight: Option<Pack<T, S>>,
        y: Pack<T, S>,
    ) -> Option<Pack<T, S>> {
        let (threshold, mut residual) = (x.constant(self.0), (x - y).abs());
        if let Some(weight) = weight {
            residual = residual * weight.sqrt();
        }
        Some(residual.if_above(threshold, threshold / residual, x.constant(1.0)))
    }
}
