//! The passes of an iteration: each updates W, or measures it, and answers with what H needs.

use super::Sums;
use crate::linalg::{Rule, Totals, Update};
use crate::matrix::{ColumnTotals, Factor, Tallies};
use crate::model::{Model, Terms};
use crate::runtime::{Real, add_fields};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

/// Updates W, and answers with what the update of H needs.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct GradientPass<'a, T: Real> {
    pub model: Model<'a, T>,
    pub terms: Terms,
    /// The sum of each component of H.
    pub component_sums: Vec<f64>,
    pub update: Update,
    pub with_loss: bool,
    /// False when H is held fixed.
    pub with_gradient: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct GradientSums<T: Real> {
    /// The numerators, transposed, times the new W.
    pub numerator: Factor<T>,
    /// Likewise; empty if the loss has a constant denominator.
    pub denominator: Factor<T>,
    /// Of the new W.
    pub w: ColumnTotals,
    /// The loss where the update began, momentum included, and W's totals there.
    pub loss: f64,
    pub before: ColumnTotals,
    /// If W has a prior, its deviations there, and the sums for its new means.
    pub deviations: Tallies<4>,
    pub means: Tallies<2>,
}

impl<T: Real> Sums for GradientSums<T> {
    add_fields!(numerator, denominator, w, loss, before, deviations, means);
}

/// The loss of the blocks' W, with the rows' weights.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct TotalLoss<'a, T: Real> {
    pub model: Model<'a, T>,
    pub terms: Terms,
    /// Whether a Frobenius loss may come from Gram matrices, less `½ ‖X‖²`.
    pub by_gram: bool,
}

/// Updates W, and answers with what the update of H needs.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct QuadraticPass<'a, T: Real> {
    pub model: Model<'a, T>,
    /// `H Hᵀ`.
    pub gram: Cow<'a, Factor<f64>>,
    pub rule: Rule,
    pub momentum: Option<f64>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct QuadraticSums<T: Real> {
    /// `XᵀW`.
    pub cross: Factor<T>,
    pub w: Totals,
    pub violation: f64,
}

impl<T: Real> Sums for QuadraticSums<T> {
    add_fields!(cross, w, violation);
}

/// Updates W by weighted least squares, and answers with the normal equations of each column.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct NormalPass<'a, T: Real> {
    pub model: Model<'a, T>,
    pub sweeps: usize,
    pub momentum: f64,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct NormalSums<T: Real> {
    /// With a row for each column: the right-hand side, and the lower triangle of the Gram matrix.
    pub targets: Factor<T>,
    pub grams: Factor<T>,
    /// Of the new W.
    pub w: ColumnTotals,
    pub loss: f64,
}

impl<T: Real> Sums for NormalSums<T> {
    add_fields!(targets, grams, w, loss);
}

/// Finds the diagonal of the loss's expected Hessian, `Σ y^(β-2) h²`, in both factors.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct EvidencePass<'a, T: Real>(pub Model<'a, T>);

#[derive(Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Evidence<T: Real> {
    /// Of W, as `PriorTerms::add_evidence` gives it.
    pub of_w: Tallies<3>,
    /// In each entry of Hᵀ.
    pub curvatures: Factor<T>,
}

impl<T: Real> Sums for Evidence<T> {
    add_fields!(of_w, curvatures);
}

impl<T: Real> GradientSums<T> {
    /// As the update of H takes them.
    pub fn parts(&self) -> (&Factor<T>, &Factor<T>, &[f64]) {
        (&self.numerator, &self.denominator, &self.w.sums)
    }
}
