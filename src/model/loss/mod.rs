//! The divergence of X from the model, over the observed entries.

mod beta;
mod divergence;
mod entrywise;
mod frobenius;
mod huber;
mod itakura_saito;
mod kullback_leibler;

pub use beta::*;
pub use divergence::*;
pub use entrywise::*;
pub use frobenius::*;
pub use huber::*;
pub use itakura_saito::*;
pub use kullback_leibler::*;

use serde::{Deserialize, Serialize};

/// Which entries have a weight of zero. Unless it is `None`, the others may have weights too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Missing {
    None,
    Nan,
    Unstored,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Loss {
    pub divergence: Divergence,
    pub missing: Missing,
}

impl Loss {
    /// With every entry observed.
    pub fn of(divergence: Divergence) -> Self {
        Self { divergence, missing: Missing::None }
    }

    /// The same loss, up to a factor, for values that are multiplied by `factor`.
    pub fn times(self, factor: f64) -> Self {
        match self.divergence {
            Divergence::Huber(c) => Self { divergence: Divergence::Huber(c * factor), ..self },
            _ => self,
        }
    }

    pub fn beta(self) -> f64 {
        self.divergence.beta()
    }

    /// Whether every row of W minimises a quadratic with the same Gram matrix.
    pub fn is_quadratic(self) -> bool {
        self.divergence.is_squared() && self.missing == Missing::None
    }

    /// Whether every entry's denominator is 1, so that a factor's column sums stand for them all.
    pub fn has_constant_denominator(self) -> bool {
        self.divergence.has_unit_denominator() && self.missing == Missing::None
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
        1.0 / (2.0 - self.beta()).max(self.beta() - 1.0).max(1.0)
    }

    /// `bold`, under the losses that can bear it.
    pub fn exponent(self, bold: f64) -> f64 {
        if self.divergence.is_mild() { bold } else { self.safe_exponent() }
    }
}

/// The error that users see.
pub fn error_of(loss: f64) -> f64 {
    if loss < 0.0 { 0.0 } else { (2.0 * loss).sqrt() }
}
