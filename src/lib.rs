//! The core of rankfold: non-negative matrix factorization, Oja's rule and truncated SVD.
//!
//! Each module uses only those listed before it.

pub mod runtime;

pub mod simd;

pub mod matrix;

pub mod model;

pub mod kernels;

pub mod linalg;

pub mod passes;

pub mod exec;

pub mod svd;

pub mod oja;

pub mod nmf;

#[cfg(feature = "python")]
mod python;
