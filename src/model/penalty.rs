//! L1 and L2 penalties on the factors.

use crate::matrix::Factor;
use crate::runtime::Result;
use serde::{Deserialize, Serialize};

/// The penalty on one factor: `l1[a] Σ w + ½ l2[a] Σ w²` for each component a.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Penalty {
    pub l1: Vec<f64>,
    pub l2: Vec<f64>,
}

impl Penalty {
    pub fn uniform(k: usize, (l1, l2): (f64, f64)) -> Self {
        Self { l1: vec![l1; k], l2: vec![l2; k] }
    }

    pub fn none(k: usize) -> Self {
        Self::uniform(k, (0.0, 0.0))
    }
}

/// `gram` with the L2 penalty on its diagonal.
pub fn with_ridge(gram: &Factor<f64>, penalty: &Penalty) -> Result<Factor<f64>> {
    let mut ridged = gram.cast()?;
    for (a, l2) in penalty.l2.iter().enumerate() {
        ridged[(a, a)] += l2;
    }
    Ok(ridged)
}

/// The user's penalties, as `(l1, l2)` on each factor.
#[derive(Clone, Copy, Debug, Default)]
pub struct Strengths {
    pub on_w: (f64, f64),
    pub on_h: (f64, f64),
}

impl Strengths {
    pub fn are_zero(self) -> bool {
        self.on_w == (0.0, 0.0) && self.on_h == (0.0, 0.0)
    }
}
