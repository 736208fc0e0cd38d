//! What every batch solver is given beside its problem, and what it gives back.

use super::objective::{Prior, column_totals};
use crate::error::Result;
use crate::matrix::Factor;
use crate::parallel::Workers;

#[derive(Clone, Copy)]
pub struct Limits {
    pub max_iterations: usize,
    pub tolerance: f64,
}

/// What a solver needs from its caller as it runs.
pub trait Observer: Sync {
    /// An iteration has ended, at this error if it is known.
    fn iteration(&self, error: Option<f64>) -> Result<()>;
    /// The order in which a replayed sweep visits `0..length`.
    fn permutation(&self, length: usize) -> Result<Vec<usize>>;
    /// Whether that order differs from sweep to sweep.
    fn shuffles(&self) -> bool;
}

/// A factorization, in the user's units.
#[derive(Default)]
pub struct Fit {
    /// Hᵀ.
    pub components: Factor<f64>,
    /// W, unless it is left to a later transform.
    pub weights: Option<Factor<f64>>,
    /// The length of each column of W.
    pub weight_lengths: Vec<f64>,
    pub error: f64,
    /// By which fits of the same X compare, on the scale of the error. It counts the penalties or,
    /// under a prior, the evidence.
    pub objective: f64,
    /// Hᵀ at the first minimum that tied with this one, up to scale and order, if there was another.
    pub tied: Option<Factor<f64>>,
    /// On W, if one was learnt.
    pub prior: Option<Prior>,
    /// The error after each iteration.
    pub curve: Vec<f64>,
    pub iterations: usize,
    pub is_converged: bool,
}

impl Fit {
    /// The components, those from `first_free` on in falling order of `‖w‖ ‖h‖`.
    pub fn order(&self, first_free: usize, workers: &Workers) -> Result<Vec<usize>> {
        let squares = column_totals(&self.components, &self.components, workers)?.products;
        let size = |a: usize| self.weight_lengths[a] * squares[a].sqrt();
        let mut order = Vec::from_iter(0..squares.len());
        order[first_free..].sort_by(|&a, &b| size(b).total_cmp(&size(a)));
        Ok(order)
    }
}
