//! What one row's search works on: its setting, and a point with the gradient there.

use super::components::Order;
use crate::kernels::{Affine, convert_values};
use crate::matrix::{Factor, Panel, Weighted};
use crate::model::{Loss, Penalty, Terms};
use crate::runtime::{Result, zeros};

/// A smaller share of a component is left out in single precision: its square would be subnormal.
const NEGLIGIBLE: f32 = 1e-14;
/// A gradient within this share of its positive part may be zero at the optimum.
pub const TIED: f64 = 1e-7;

/// What the searches of some rows have in common.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub loss: Loss,
    pub terms: Terms,
    pub penalty: &'a Penalty,
    /// Each component's values in the row's entries.
    pub basis: Panel<'a, f64>,
    /// The sum of each component over all columns, if that is at hand.
    pub sums: Option<&'a [f64]>,
    /// The order of the components in everything here, and in a search.
    pub order: &'a Order,
    /// Of a Hessian's cosines, for a search to end by itself.
    pub least_eigenvalue: f64,
    /// The length of each component.
    pub norms: &'a [f64],
    /// Whether the row's entries leave out zeros that count.
    pub skips_zeros: bool,
    pub rough: Option<&'a RoughBasis>,
    /// Whether the loss at the optimum will be asked for.
    pub with_loss: bool,
    pub breaks_ties: bool,
}

impl Setting<'_> {
    pub fn is_convex(&self) -> bool {
        self.terms.divergence.is_convex()
    }
}

/// Room for one row's entries, with NaN for one that is left out, and for their weights.
pub struct RowValues(pub Weighted<Factor<f64>>);

impl RowValues {
    pub fn new(longest: usize, is_weighted: bool) -> Result<Self> {
        let weights = is_weighted.then(|| Factor::zeros(1, longest)).transpose()?;
        Ok(Self(Weighted { values: Factor::zeros(1, longest)?, weights }))
    }

    pub fn view(&self) -> Weighted<&[f64]> {
        let Weighted { values, weights } = &self.0;
        Weighted { values, weights: weights.as_ref() }.map(|row| row.view().values())
    }
}

/// A value of w, and the loss's gradient there.
pub struct Point {
    pub w: Vec<f64>,
    /// y, in each entry.
    pub model: Vec<f64>,
    /// For each component: the gradient is `denominator - numerator`.
    pub numerator: Vec<f64>,
    pub denominator: Vec<f64>,
}

impl Point {
    pub fn new(k: usize, entries: usize) -> Result<Self> {
        Ok(Self {
            w: vec![0.0; k],
            model: zeros(entries)?,
            numerator: vec![0.0; k],
            denominator: vec![0.0; k],
        })
    }

    pub fn gradient(&self, a: usize) -> f64 {
        self.denominator[a] - self.numerator[a]
    }

    /// Whether a component at zero has so slight a gradient that it might as well be used, if each
    /// gradient may yet move by `drift` of its positive part.
    pub fn has_tie(&self, drift: f64) -> bool {
        let is_slight = |a: usize| self.gradient(a).abs() < (TIED + drift) * self.denominator[a];
        (0..self.w.len()).any(|a| self.w[a] == 0.0 && is_slight(a))
    }

    /// The largest share of its positive part that a gradient has, among those that point inward.
    pub fn violation(&self) -> f64 {
        let mut worst = 0.0;
        for ((&w, &numerator), &denominator) in
            self.w.iter().zip(&self.numerator).zip(&self.denominator)
        {
            let size =
                if w > 0.0 { (numerator - denominator).abs() } else { numerator - denominator };
            worst = if size > worst * denominator { size / denominator } else { worst };
        }
        worst
    }
}

/// H in single precision, each component divided by its sum.
pub struct RoughBasis {
    pub values: Factor<f32>,
    pub sums: Vec<f64>,
}

impl RoughBasis {
    pub fn new(basis: Panel<f64>, sums: &[f64]) -> Result<Self> {
        let mut values = Factor::zeros(basis.rows(), basis.width())?;
        for (a, sum) in sums.iter().enumerate() {
            let (mut view, factor) = (values.view_mut(), sum.recip());
            convert_values(view.row_mut(a), basis.row(a), Affine { factor, ..Affine::IDENTITY });
            for value in view.row_mut(a) {
                *value = if *value > NEGLIGIBLE { *value } else { 0.0 };
            }
        }
        Ok(Self { values, sums: sums.to_vec() })
    }
}
