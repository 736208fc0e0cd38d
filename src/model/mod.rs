//! What is minimised, as types.

mod batches;
mod constraint;
mod loss;
mod mask;
mod normalization;
mod penalty;
mod prior;
mod scaling;
mod volume;

pub use batches::*;
pub use constraint::*;
pub use loss::*;
pub use mask::*;
pub use normalization::*;
pub use penalty::*;
pub use prior::*;
pub use scaling::*;
pub use volume::*;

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
    /// Whether each row of W sums to 1. There is then no prior.
    pub sums_to_one: bool,
}

impl<'a, T: Real> Model<'a, T> {
    pub fn new(
        scaling: &'a Scaling,
        loss: Loss,
        components: &'a Factor<T>,
        penalty: Penalty,
    ) -> Self {
        let (scaling, components) = (Cow::Borrowed(scaling), Cow::Borrowed(components));
        Self {
            scaling,
            loss,
            components,
            penalty,
            prior: None,
            breaks_ties: true,
            sums_to_one: false,
        }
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
