//! The passes that set, change or fetch W, which stays with its block.

use super::Sums;
use crate::matrix::{ColumnTotals, Factor};
use crate::model::{Model, Scaling};
use crate::runtime::{Real, add_fields};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

/// Gives each block its rows of a whole W.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct SetW<'a, T: Real> {
    pub scaling: Cow<'a, Scaling>,
    pub w: Cow<'a, Factor<T>>,
}

/// Collects W from the blocks.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct TakeW<'a, T: Real>(pub Model<'a, T>);

/// Replaces column a of W by `scales[a] w + floors[a]`.
#[derive(Serialize, Deserialize)]
pub struct RescaleW {
    pub scales: Vec<f64>,
    pub floors: Vec<f64>,
    pub is_single: bool,
}

/// Sets W to `X coefficients`, with `fill` where that is not positive.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct StartW<'a, T: Real> {
    pub scaling: Cow<'a, Scaling>,
    pub coefficients: Cow<'a, Factor<T>>,
    pub fill: Vec<f64>,
}

/// Leaves the optimal W with each block.
#[derive(Serialize, Deserialize)]
pub struct SolveW<'a> {
    pub model: Model<'a, f64>,
    /// What the columns of the blocks' W must be multiplied by to be a good guess, if they are one.
    pub guess: Option<Vec<f64>>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct SolvedW {
    /// A quadratic loss leaves out `½ ‖X‖²`.
    pub loss: f64,
    pub w: ColumnTotals,
    /// Of the squares of its entries.
    pub squared: ColumnTotals,
}

impl Sums for SolvedW {
    add_fields!(loss, w, squared);
}

/// Replaces W by `W mixing`.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct MixW<'a, T: Real> {
    pub model: Model<'a, T>,
    pub mixing: Factor<f64>,
    /// Whether the old W is kept aside.
    pub keeps: bool,
}

/// What becomes of the W that a block kept aside last. A block that has lost it solves W again.
#[derive(Serialize, Deserialize)]
pub enum KeptW {
    Keep,
    Restore,
    Forget,
}
