//! What every batch solver is given beside its problem, and what it gives back.

use crate::exec::Source;
use crate::linalg::column_totals;
use crate::matrix::{ColumnTotals, Factor, Statistics};
use crate::model::{Backgrounds, Divergence, Model, Prior, Terms};
use crate::passes::TotalLoss;
use crate::runtime::{Real, Result, Workers};

#[derive(Clone, Copy)]
pub struct Limits {
    pub max_iterations: usize,
    pub tolerance: f64,
    /// The iterations that together must gain less than the tolerance.
    pub window: usize,
}

impl Limits {
    pub const fn new(max_iterations: usize, tolerance: f64) -> Self {
        Self { max_iterations, tolerance, window: 5 }
    }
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
    pub w: Option<Factor<f64>>,
    /// If the rows are in batches.
    pub backgrounds: Option<Backgrounds>,
    /// The length of each column of W.
    pub w_lengths: Vec<f64>,
    /// The sums of the first, second and fourth powers of each column of W.
    pub w_powers: Option<[Vec<f64>; 3]>,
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
        let size = |a: usize| self.w_lengths[a] * squares[a].sqrt();
        let mut order = Vec::from_iter(0..squares.len());
        order[first_free..].sort_by(|&a, &b| size(b).total_cmp(&size(a)));
        Ok(order)
    }
}

/// H, and the column totals of the W that was left with the blocks.
pub struct Start<T> {
    pub components: Factor<T>,
    pub w_totals: ColumnTotals,
}

/// A Frobenius `loss` from Gram matrices or, if that has cancelled away, from the residuals.
pub fn exact_if_cancelled<T: Real>(
    source: &mut Source,
    model: Model<T>,
    loss: f64,
    statistics: &Statistics,
) -> Result<f64> {
    /// A loss below this share of `‖X‖²` has lost too many digits.
    const CANCELLED: f64 = 1e-6;
    /// Entries that may be visited for each positive one, and in any case.
    const AFFORDABLE: (f64, f64) = (100.0, 1e8);
    let entries = source.shape().0 as f64 * source.shape().1 as f64;
    let cancelled = if T::IS_SINGLE { CANCELLED.sqrt() } else { CANCELLED };
    if loss > cancelled * statistics.squares
        || model.scaling.backgrounds.is_some()
        || entries > AFFORDABLE.0 * statistics.positives + AFFORDABLE.1
    {
        return Ok(loss);
    }
    source.run(&TotalLoss {
        model,
        terms: Terms::exact::<T>(Divergence::Frobenius),
        by_gram: false,
    })
}
