//! The divergence of X from the model, over the observed entries.

mod entrywise;

pub use entrywise::*;

use serde::{Deserialize, Serialize};

/// Which entries are unobserved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Missing {
    None,
    Nan,
    Unstored,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Loss {
    pub beta: f64,
    pub missing: Missing,
}

impl Loss {
    /// Whether every row of W minimises a quadratic with the same Gram matrix.
    pub fn is_quadratic(self) -> bool {
        self.beta == 2.0 && self.missing == Missing::None
    }

    /// Whether every entry's denominator is 1, so that a factor's column sums stand for them all.
    pub fn has_constant_denominator(self) -> bool {
        self.beta == 1.0 && self.missing == Missing::None
    }

    /// Whether a sparse matrix's stored entries are all that must be visited.
    pub fn is_sparse(self) -> bool {
        self.has_constant_denominator() || self.missing == Missing::Unstored
    }

    /// Whether zeros are observed, and yet cost no time if they are not stored.
    pub fn skips_zeros(self) -> bool {
        self.is_quadratic() || self.has_constant_denominator()
    }

    /// The power of the multiplicative update that never raises the loss (Févotte and Idier 2011).
    pub fn safe_exponent(self) -> f64 {
        1.0 / (2.0 - self.beta).max(self.beta - 1.0).max(1.0)
    }
}

/// The error that users see.
pub fn error_of(loss: f64) -> f64 {
    if loss < 0.0 { 0.0 } else { (2.0 * loss).sqrt() }
}
