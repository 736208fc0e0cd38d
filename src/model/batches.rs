//! Batches of rows, each with a background of its own: `X_b ≈ W_b H + 1 a_bᵀ`, with `a_b ≥ 0`.

use crate::matrix::Factor;
use serde::{Deserialize, Serialize};

/// A batch with a smaller share of the prior's weight is pulled as if it had this one.
const LEAST_SHARE: f64 = 0.1;

/// What a solver knows of the batches. Their labels stay with the blocks.
///
/// The objective gains `½ Σ κ_b ‖a_b - ā‖²`, so that a small batch borrows its background
/// from the typical one, ā, the mean of them all, and cannot hide its rows in it.
#[derive(Clone)]
pub struct Batches {
    pub count: usize,
    /// The weight of a batch that trusts its own rows as much as ā.
    pub prior_weight: f64,
    /// ā, before any gain, if it is known.
    pub typical: Option<Vec<f64>>,
}

impl Batches {
    /// `κ_b` for a batch of this weight. It fades as the batch grows, or a component would be spent
    /// on what the pull leaves of a strong background.
    pub fn pull(&self, weight: f64) -> f64 {
        self.prior_weight * (self.prior_weight / weight.max(LEAST_SHARE * self.prior_weight))
    }
}

/// With a row for each column of X, and a column for each batch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Backgrounds(pub Factor<f64>);

impl PartialEq for Backgrounds {
    fn eq(&self, other: &Self) -> bool {
        self.0.view().array() == other.0.view().array()
    }
}
