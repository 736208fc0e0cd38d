//! Algebra on the factors and on small matrices, in this process. Nothing here sees X.

mod backgrounds;
mod decompose;
mod multiplicative;
mod normal_equations;
mod orthonormal;
mod prior;
mod quadratic;
mod symmetric;
mod tall;
mod totals;

pub use backgrounds::*;
pub use decompose::*;
pub use multiplicative::*;
pub use normal_equations::*;
pub use orthonormal::*;
pub use prior::*;
pub use quadratic::*;
pub use symmetric::*;
pub use tall::*;
pub use totals::*;

pub use crate::kernels::{Write, extrapolate, oja_epoch, triangle};
