//! The units that a solver works in.

use crate::kernels::Affine;
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// The units that a solver sees the matrix in: `(x - offset[j]) * gain[j] * factor`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Units {
    pub offset: Option<Vec<f64>>,
    pub gain: Option<Vec<f64>>,
    pub factor: f64,
    /// What NaN in column j is read as, in these units.
    pub fill: Option<Vec<f64>>,
    /// Whether the offset is so small beside each column's spread that dense products may take it
    /// off afterwards, as sparse ones do, and so read the matrix without converting it.
    pub is_offset_mild: bool,
}

impl Default for Units {
    fn default() -> Self {
        Self { offset: None, gain: None, factor: 1.0, fill: None, is_offset_mild: false }
    }
}

impl Units {
    pub fn new(offset: Option<Vec<f64>>, gain: Option<Vec<f64>>) -> Self {
        Self { offset, gain, ..Self::default() }
    }

    /// What `column` is multiplied by in all.
    pub fn total_gain(&self, column: usize) -> f64 {
        self.factor * self.gain.as_ref().map_or(1.0, |gain| gain[column])
    }

    /// The change of units for some columns, counted from the first of them.
    pub(super) fn affine(&self, columns: &Range<usize>) -> Affine<'_> {
        let [offset, gain] =
            [&self.offset, &self.gain].map(|all| all.as_ref().map(|all| &all[columns.clone()]));
        Affine { offset, gain, factor: self.factor }
    }
}
