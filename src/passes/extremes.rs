//! The pass of successive projection.

use super::{Operands, Sums};
use crate::matrix::Factor;
use serde::{Deserialize, Serialize};

/// Finds the row whose scores, `X V`, lie farthest from the span of some directions.
#[derive(Serialize, Deserialize)]
pub struct FarthestRow<'a> {
    /// The orthonormal V, and then a column of ones.
    pub operands: Operands<'a, f64>,
    /// If rows are convex mixtures, the constant that stands as every row's last score. Otherwise
    /// that score is zero, and distances are divided by the rows' sums.
    pub level: Option<f64>,
    /// Orthonormal rows. Those of a pass begin with those of the pass before, unless there are none.
    pub directions: Factor<f64>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Farthest {
    pub distance: f64,
    /// Empty if no row counts.
    pub scores: Vec<f64>,
}

impl Sums for Farthest {
    fn add(&mut self, later: Self) {
        if !later.scores.is_empty() && (self.scores.is_empty() || later.distance > self.distance) {
            *self = later;
        }
    }
}
