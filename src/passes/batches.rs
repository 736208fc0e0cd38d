//! The passes that sum the rows of each batch.

use super::{QuadraticPass, QuadraticSums, Sums};
use crate::matrix::Factor;
use crate::model::{Model, Scaling};
use crate::runtime::{Real, add_fields};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

/// Sums X in `scaling`, without its backgrounds, over each of `count` batches.
#[derive(Serialize, Deserialize)]
pub struct BatchTotals<'a> {
    pub scaling: Cow<'a, Scaling>,
    pub count: usize,
    pub with_squares: bool,
}

/// With the rows' weights.
#[derive(Default, Serialize, Deserialize)]
pub struct BatchSums {
    pub weights: Vec<f64>,
    /// With a row for each column of X, and a column for each batch.
    pub sums: Factor<f64>,
    /// Likewise, or with no columns.
    pub squares: Factor<f64>,
}

impl Sums for BatchSums {
    add_fields!(weights, sums, squares);
}

/// Sums W over each of `count` batches, with the rows' weights.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct BatchTotalsOfW<'a, T: Real> {
    pub model: Model<'a, T>,
    pub count: usize,
}

/// A [`QuadraticPass`] whose W is fitted to X less the backgrounds. Its `XᵀW` leaves them in.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct BatchPass<'a, T: Real> {
    pub pass: QuadraticPass<'a, T>,
    /// Each batch's background times Hᵀ, which is all that W needs to know of it.
    pub shifts: Factor<T>,
}

/// The pass's own sums, and those of [`BatchTotalsOfW`].
pub type BatchPassSums<T> = (QuadraticSums<T>, Factor<f64>);
