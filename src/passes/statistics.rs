//! The passes that describe the values of X.

use super::Sums;
use crate::matrix::Statistics;
use serde::{Deserialize, Serialize};

/// The sums of each column less `shift`.
#[derive(Serialize, Deserialize)]
pub struct ShiftedSums {
    pub shift: Option<Vec<f64>>,
    /// Whether a sparse block's unstored entries are left out, rather than read as zeros.
    pub stored_only: bool,
}

/// The statistics of the stored values, column j times `gain[j]`, with the rows' weights.
#[derive(Default, Serialize, Deserialize)]
pub struct Describe {
    pub gain: Option<Vec<f64>>,
}

impl Sums for Statistics {
    fn add(&mut self, later: Self) {
        Self::add(self, &later, 1.0);
    }
}
