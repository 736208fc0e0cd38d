//! Algebra on the factors and on small matrices, in this process. Nothing here sees X.

mod decompose;
mod multiplicative;
mod orthonormal;
mod prior;
mod quadratic;
mod symmetric;
mod tall;
mod totals;

pub use decompose::*;
pub use multiplicative::*;
pub use orthonormal::*;
pub use prior::*;
pub use quadratic::*;
pub use symmetric::*;
pub use tall::*;
pub use totals::*;

pub use crate::kernels::{Write, oja_epoch};
