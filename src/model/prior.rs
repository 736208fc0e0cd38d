//! A prior on a factor, and how much of it a row gets.
//!
//! With many more entries than components a row needs none, and where the model is only roughly
//! right, as for images, shrinking it costs accuracy. So the prior fades as the entries grow in
//! number. A spring's part of it stays, or the components that the evidence has pruned would fit
//! noise.

use crate::matrix::Factor;
use crate::runtime::{Real, Result};
use serde::{Deserialize, Serialize};

/// A prior on one factor: the penalty `barriers[a] (u - 1 - ln u) + ½ springs[a] (u - 1)²` on each
/// entry w of component a, with `u = w / means[a]`. The means and the barriers are positive.
/// A row gets a share of it, which falls as its observed entries grow in number.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prior {
    pub means: Vec<f64>,
    pub barriers: Vec<f64>,
    pub springs: Vec<f64>,
}

impl Prior {
    /// As the kernels take them.
    pub fn parameters<T: Real>(&self) -> Result<Factor<T>> {
        let rows = [&self.means, &self.barriers, &self.springs];
        Factor::from_fn(rows.len(), self.means.len(), |row, a| rows[row][a])
    }
}

/// Half of the prior is left at this many entries, and this many more for each component.
const HALF: (f64, f64) = (30.0, 2.0);
/// The share that never fades, which keeps the optimum unique and off zero.
const LEAST: f64 = 0.03;

/// The share for `entries` observed entries and k components. Saved models depend on it.
pub fn trust(entries: f64, k: usize) -> f64 {
    let surplus = entries / (HALF.0 + HALF.1 * k as f64);
    (1.0 + surplus * surplus).recip().max(LEAST)
}
