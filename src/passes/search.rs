//! The passes by which a fit looks for a better minimum.

use super::Sums;
use crate::matrix::Factor;
use crate::model::Model;
use crate::runtime::Real;
use serde::{Deserialize, Serialize};

/// Finds the rows of greatest loss.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct WorstRows<'a, T: Real> {
    pub model: Model<'a, T>,
    pub count: usize,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Residuals<T: Real> {
    /// Each row's loss and the positive part of its residual, worst first, and no two the same.
    pub rows: Vec<(f64, Factor<T>)>,
    pub count: usize,
}

impl<T: Real> Residuals<T> {
    pub fn insert(&mut self, loss: f64, residual: Factor<T>) {
        if !self.rows.iter().any(|other| other.0 == loss && other.1.row(0) == residual.row(0)) {
            self.rows.insert(self.rows.partition_point(|other| other.0 >= loss), (loss, residual));
            self.rows.truncate(self.count);
        }
    }
}

impl<T: Real> Sums for Residuals<T> {
    fn add(&mut self, later: Self) {
        later.rows.into_iter().for_each(|(loss, residual)| self.insert(loss, residual));
    }
}

/// [`curved_gram`] of W, given the mean total of a row of the model.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct GramOfW<'a, T: Real> {
    pub model: Model<'a, T>,
    pub total: f64,
}
