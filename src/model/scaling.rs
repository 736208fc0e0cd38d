//! The units that a solver works in.

use super::Backgrounds;
use serde::{Deserialize, Serialize};

/// The units that a solver sees the matrix in: `(x - offset[j]) * gain[j] * factor`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scaling {
    pub offset: Option<Vec<f64>>,
    pub gain: Option<Vec<f64>>,
    pub factor: f64,
    /// What NaN in column j is read as, in these units.
    pub fill: Option<Vec<f64>>,
    /// Whether the offset is so small beside each column's spread that dense products may take it
    /// off afterwards, as sparse ones do, and so read the matrix without converting it.
    pub is_offset_mild: bool,
    /// What `X V` takes off each batch's rows, in these units. No other use of X sees them.
    pub backgrounds: Option<Backgrounds>,
}

impl Default for Scaling {
    fn default() -> Self {
        Self {
            offset: None,
            gain: None,
            factor: 1.0,
            fill: None,
            is_offset_mild: false,
            backgrounds: None,
        }
    }
}

impl Scaling {
    pub fn new(offset: Option<Vec<f64>>, gain: Option<Vec<f64>>) -> Self {
        Self { offset, gain, ..Self::default() }
    }

    pub fn without_backgrounds(&self) -> Self {
        let [offset, gain, fill] = [&self.offset, &self.gain, &self.fill].map(Clone::clone);
        Self { offset, gain, fill, backgrounds: None, ..*self }
    }

    /// What `column` is multiplied by in all.
    pub fn total_gain(&self, column: usize) -> f64 {
        self.factor * self.gain.as_ref().map_or(1.0, |gain| gain[column])
    }
}

/// The weights of a stream's newest `rows`, if each row multiplies those before it by `decay`.
pub fn decayed_weights(decay: f64, rows: usize) -> Option<Vec<f64>> {
    (decay < 1.0).then(|| (0..rows).rev().map(|age| decay.powf(age as f64)).collect())
}
