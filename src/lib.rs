//! The core of rankfold: non-negative matrix factorization, Oja's rule and truncated SVD.
//!
//! Each module uses only those listed before it.

pub mod error;

pub mod memory;

pub mod parallel;

pub mod simd;

pub mod matrix;

pub mod kernels;

pub mod tall;

pub mod source;

pub mod svd;

pub mod oja;

pub mod nmf;

#[cfg(feature = "python")]
mod python;
