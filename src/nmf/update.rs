//! The multiplicative update of a factor, given its slopes.

use super::objective::{Loss, Penalty};
use crate::error::Result;
use crate::kernels::{Floor, Rescale, accelerate};
use crate::matrix::{Factor, PanelMut};
use crate::simd::Real;
use serde::{Deserialize, Serialize};

/// A multiplicative update of either factor.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Update {
    pub exponent: f64,
    /// What stands in for a denominator of zero.
    pub empty: f64,
    /// A smaller result becomes zero.
    pub flush: f64,
    /// Its size, and the share of a row that its [`Floor`] keeps spread over the components.
    pub momentum: Option<(f64, f64)>,
}

/// An [`Update`] laid out for one penalty.
pub struct Step<T> {
    pub rule: Rescale<T>,
    momentum: Option<(f64, Floor<T>)>,
}

impl<T: Real> Step<T> {
    /// `other_sums` are the column sums of the other factor.
    pub fn new(update: &Update, loss: Loss, penalty: &Penalty, other_sums: &[f64]) -> Result<Self> {
        let push = |a: usize| if loss.has_constant_push() { other_sums[a] } else { 0.0 };
        let constant = Factor::from_fn(1, other_sums.len(), |_, a| push(a) + penalty.l1[a])?;
        let &Update { exponent, empty, flush, .. } = update;
        let momentum = update
            .momentum
            .map(|(size, share)| Floor::new(share, other_sums).map(|floor| (size, floor)));
        Ok(Self {
            rule: Rescale { constant, l2: Factor::from_row(&penalty.l2)?, exponent, empty, flush },
            momentum: momentum.transpose()?,
        })
    }

    /// Carries a factor on past its last plain update, if there is momentum.
    pub fn accelerate(&self, w: PanelMut<T>, previous: Option<PanelMut<T>>) {
        if let (Some((size, floor)), Some(previous)) = (&self.momentum, previous) {
            accelerate(w, previous, *size, floor);
        }
    }
}
