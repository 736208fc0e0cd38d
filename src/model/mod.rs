//! What is minimised, as types.

mod batches;
mod constraint;
mod loss;
mod normalization;
mod penalty;
mod prior;
mod scaling;

pub use batches::*;
pub use constraint::*;
pub use loss::*;
pub use normalization::*;
pub use penalty::*;
pub use prior::*;
pub use scaling::*;

use crate::matrix::Factor;
use crate::runtime::Real;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

/// All that a block needs to find its rows of W.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Model<'a, T: Real> {
    pub scaling: Cow<'a, Scaling>,
    pub loss: Loss,
    /// Hᵀ.
    pub components: Cow<'a, Factor<T>>,
    /// On W.
    pub penalty: Penalty,
    /// On W, and only with missing entries. There is then no other penalty.
    pub prior: Option<Prior>,
    /// Whether a row that many W fit gets the shortest, or the first that Newton's method finds.
    pub breaks_ties: bool,
}

impl<'a, T: Real> Model<'a, T> {
    pub fn new(
        scaling: &'a Scaling,
        loss: Loss,
        components: &'a Factor<T>,
        penalty: Penalty,
    ) -> Self {
        let (scaling, components) = (Cow::Borrowed(scaling), Cow::Borrowed(components));
        Self { scaling, loss, components, penalty, prior: None, breaks_ties: true }
    }

    pub fn with_prior(
        scaling: &'a Scaling,
        loss: Loss,
        components: &'a Factor<T>,
        prior: Prior,
    ) -> Self {
        let plain = Self::new(scaling, loss, components, Penalty::none(prior.means.len()));
        Self { prior: Some(prior), ..plain }
    }
}
