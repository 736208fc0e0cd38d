//! What is minimised: a β-divergence over the observed cells, plus penalties.

use crate::error::Result;
use crate::kernels::{ColumnTotals, Tallies};
use crate::matrix::Factor;
use crate::parallel::Workers;
use crate::simd::Real;
use crate::source::{Sums, Units};
use crate::tall::{self, TOUCH};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::ops::Range;

/// Which cells are unobserved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Missing {
    None,
    Nan,
    Unstored,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Loss {
    pub beta: f64,
    pub missing: Missing,
}

impl Loss {
    /// Whether every row of W minimises a quadratic with the same Gram matrix.
    pub fn is_quadratic(self) -> bool {
        self.beta == 2.0 && self.missing == Missing::None
    }

    /// Whether every cell's push is 1, so that a factor's column sums stand for them all.
    pub fn has_constant_push(self) -> bool {
        self.beta == 1.0 && self.missing == Missing::None
    }

    /// Whether a sparse matrix's stored cells are all that must be visited.
    pub fn is_sparse(self) -> bool {
        self.has_constant_push() || self.missing == Missing::Unstored
    }

    /// Whether zeros are observed, and yet cost no time if they are not stored.
    pub fn skips_zeros(self) -> bool {
        self.is_quadratic() || self.has_constant_push()
    }

    /// The power of the multiplicative update that never raises the loss (Févotte and Idier 2011).
    pub fn safe_exponent(self) -> f64 {
        1.0 / (2.0 - self.beta).max(self.beta - 1.0).max(1.0)
    }
}

/// The error that users see.
pub fn error_of(loss: f64) -> f64 {
    if loss < 0.0 { 0.0 } else { (2.0 * loss).sqrt() }
}

/// The penalty on one factor: `l1[a] Σ w + ½ l2[a] Σ w²` for each component a.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Penalty {
    pub l1: Vec<f64>,
    pub l2: Vec<f64>,
}

impl Penalty {
    pub fn uniform(k: usize, (l1, l2): (f64, f64)) -> Self {
        Self { l1: vec![l1; k], l2: vec![l2; k] }
    }

    pub fn none(k: usize) -> Self {
        Self::uniform(k, (0.0, 0.0))
    }
}

/// `gram` with the L2 penalty on its diagonal.
pub fn with_ridge(gram: &Factor<f64>, penalty: &Penalty) -> Result<Factor<f64>> {
    let mut ridged = gram.cast()?;
    for (a, l2) in penalty.l2.iter().enumerate() {
        ridged[(a, a)] += l2;
    }
    Ok(ridged)
}

/// The user's penalties, as `(l1, l2)` on each factor.
#[derive(Clone, Copy, Debug, Default)]
pub struct Strengths {
    pub on_w: (f64, f64),
    pub on_h: (f64, f64),
}

impl Strengths {
    pub fn are_zero(self) -> bool {
        self.on_w == (0.0, 0.0) && self.on_h == (0.0, 0.0)
    }
}

/// A prior on one factor: the penalty `barriers[a] (u - 1 - ln u) + ½ springs[a] (u - 1)²` on each
/// entry w of component a, with `u = w / means[a]`. The means and the barriers are positive.
/// A row gets a share of it, which falls as its observed entries grow in number.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prior {
    pub means: Vec<f64>,
    pub barriers: Vec<f64>,
    pub springs: Vec<f64>,
}

impl Prior {
    /// As the kernels take them.
    pub fn parameters<T: Real>(&self) -> Result<Factor<T>> {
        let rows = [&self.means, &self.barriers, &self.springs];
        Factor::from_fn(rows.len(), self.means.len(), |row, a| rows[row][a])
    }
}

impl<const N: usize> Sums for Tallies<N>
where
    Self: Default + Serialize + DeserializeOwned,
{
    fn add(&mut self, later: Self) {
        for (sums, later) in self.iter_mut().zip(later) {
            sums.iter_mut().zip(later).for_each(|(sum, term)| *sum += term);
        }
    }
}

/// All that a block needs to find its rows of W.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Model<'a, T: Real> {
    pub units: Cow<'a, Units>,
    pub loss: Loss,
    /// Hᵀ.
    pub components: Cow<'a, Factor<T>>,
    /// On W.
    pub penalty: Penalty,
    /// On W, and only with missing entries. There is then no other penalty.
    pub prior: Option<Prior>,
    /// Whether a row that many W fit gets the shortest, or the first that Newton's method finds.
    pub breaks_ties: bool,
}

impl<'a, T: Real> Model<'a, T> {
    pub fn new(units: &'a Units, loss: Loss, components: &'a Factor<T>, penalty: Penalty) -> Self {
        let (units, components) = (Cow::Borrowed(units), Cow::Borrowed(components));
        Self { units, loss, components, penalty, prior: None, breaks_ties: true }
    }

    pub fn with_prior(
        units: &'a Units,
        loss: Loss,
        components: &'a Factor<T>,
        prior: Prior,
    ) -> Self {
        let plain = Self::new(units, loss, components, Penalty::none(prior.means.len()));
        Self { prior: Some(prior), ..plain }
    }
}

/// `factor` with columns of unit length, and what each was divided by: 1, if it is all zeros.
pub fn unit_columns(factor: &Factor<f64>, workers: &Workers) -> Result<(Factor<f64>, Vec<f64>)> {
    let length = |squares: f64| if squares > 0.0 { squares.sqrt() } else { 1.0 };
    let lengths =
        Vec::from_iter(column_totals(factor, factor, workers)?.products.into_iter().map(length));
    let inverses = Vec::from_iter(lengths.iter().map(|length| length.recip()));
    Ok((tall::scaled(factor, Some(&inverses), workers)?, lengths))
}

/// The sum and the sum of squares of each column of `factor`; `weighted` is it or a weighted copy.
pub fn column_totals<T: Real>(
    factor: &Factor<T>,
    weighted: &Factor<T>,
    workers: &Workers,
) -> Result<ColumnTotals> {
    let chunks = tall::chunks(factor.rows(), TOUCH * factor.view().stride());
    let of_rows = |rows: Range<usize>| {
        Ok(ColumnTotals::of(factor.view().slice(rows.clone()), weighted.view().slice(rows)))
    };
    let mut totals = ColumnTotals::new(factor.width());
    for part in workers.map(chunks, of_rows)? {
        totals.add(&part);
    }
    Ok(totals)
}
