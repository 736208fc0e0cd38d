//! The quadratic model of one row's loss, and its minimum over `w ≥ 0`.
//!
//! The Hessian is what a Newton step costs, and it decides only how soon a search ends, not where.
//! So it is formed in single precision where that will do, and kept for as long as it serves.

use super::banded_gram::BandedGram;
use super::nnls::Nnls;
use super::point::{Point, RoughBasis, Setting};
use crate::kernels::{Affine, convert_values, curvatures, residual, secant_update, weighted_gram};
use crate::matrix::{Factor, Statistics, Weighted, padded};
use crate::runtime::{Result, zeros};

/// Added to the diagonal, as a share of it, for rows with fewer entries than components.
const DAMPING: f64 = 1e-10;
/// The same in single precision, to cover its rounding.
const ROUGH_DAMPING: f64 = 1e-6;
/// Positive entries for each component from which a row's Hessian is formed in single precision.
const ROUGH_ENTRIES: f64 = 8.0;
/// Free components from which that is done by matrix products.
const BANDED_FROM: usize = 96;
/// Entries times components from which correcting a Hessian costs less than forming a new one.
const WORTH_KEEPING: usize = 6000;
/// Only with a pivot within this many times the least eigenvalue allowed is that worth looking at.
const PIVOT_MARGIN: f64 = 100.0;

/// One thread's buffers.
pub struct Workspace {
    curvatures: Vec<f64>,
    rough_curvatures: Vec<f32>,
    banded: BandedGram,
    nnls: Nnls,
    /// Over the free components.
    vectors: [Vec<f64>; 3],
    every: Vec<usize>,
}

impl Workspace {
    pub fn new(k: usize, longest: usize) -> Result<Self> {
        Ok(Self {
            curvatures: zeros(padded::<f32>(longest))?,
            rough_curvatures: zeros(padded::<f32>(longest))?,
            banded: BandedGram::new(k)?,
            nnls: Nnls::new(k)?,
            vectors: [(); 3].map(|()| vec![0.0; padded::<f64>(k)]),
            every: (0..k).collect(),
        })
    }
}

/// Where a Hessian is wanted.
pub struct Curved<'a> {
    pub x: Weighted<&'a [f64]>,
    pub statistics: &'a Statistics,
    pub point: &'a Point,
    pub may_be_rough: bool,
}

pub struct Hessian {
    /// The components that may move, and the Hessian over them.
    free: Vec<usize>,
    matrix: Factor<f64>,
    is_exact: bool,
    has_small_pivot: bool,
    minimum: Vec<f64>,
}

impl Hessian {
    pub fn new(k: usize) -> Result<Self> {
        let matrix = Factor::zeros(k, k)?;
        Ok(Self {
            free: Vec::new(),
            matrix,
            is_exact: false,
            has_small_pivot: false,
            minimum: Vec::new(),
        })
    }

    /// Whether it was formed at the last point, in full precision.
    pub fn is_exact(&self) -> bool {
        self.is_exact
    }

    pub fn has_small_pivot(&self) -> bool {
        self.has_small_pivot
    }

    /// Whether it was so far from singular, over the support of `w`, that no other w fits as well.
    pub fn is_decisive(&mut self, w: &[f64], setting: &Setting, workspace: &mut Workspace) -> bool {
        let size = self.free.len();
        let support = (0..size).filter(|&i| w[self.free[i]] > 0.0);
        let matrix = self.matrix.scratch(size, size).into_view();
        !self.has_small_pivot
            || workspace.nnls.are_independent(matrix, support, setting.least_eigenvalue)
    }

    /// Each free component, and its value at the minimum.
    pub fn minimum(&self) -> impl Iterator<Item = (usize, f64)> {
        self.free.iter().copied().zip(self.minimum.iter().copied())
    }

    /// Finds the minimum: with the Hessian of an `earlier` point, corrected for the step since,
    /// else with the true one if it is positive definite, else with its expectation.
    pub fn minimise(
        &mut self,
        setting: &Setting,
        at: &Curved,
        earlier: Option<&Point>,
        workspace: &mut Workspace,
    ) -> bool {
        let Point { w, numerator, denominator, .. } = at.point;
        let free = (0..w.len()).filter(|&a| w[a] > 0.0 || numerator[a] > denominator[a]);
        let mut known = self.free.iter();
        if let Some(earlier) = earlier
            && setting.basis.width() * self.free.len() >= WORTH_KEEPING
            && free.clone().all(|a| known.any(|&other| other == a))
        {
            self.is_exact = false;
            self.correct(earlier, at.point, workspace);
            if self.solve(setting, at.point, workspace) {
                return true;
            }
        }
        self.free.clear();
        self.free.extend(free);
        let is_long =
            at.statistics.positives >= ROUGH_ENTRIES * (w.len() as f64).max(ROUGH_ENTRIES);
        let rough = setting.rough.filter(|_| at.may_be_rough && is_long);
        [setting.terms.divergence.curvature_mixture(), (0.0, 1.0)].into_iter().any(|mixture| {
            let entries = (at.x, &at.point.model[..], setting.basis.width());
            curvatures(&mut workspace.curvatures, setting.terms, entries, mixture);
            self.form(setting, at, rough, workspace);
            self.solve(setting, at.point, workspace)
        })
    }

    fn form(
        &mut self,
        setting: &Setting,
        at: &Curved,
        rough: Option<&RoughBasis>,
        workspace: &mut Workspace,
    ) {
        let (size, entries) = (self.free.len(), setting.basis.width());
        let mut matrix = self.matrix.scratch(size, size);
        self.is_exact = !rough.is_some_and(|RoughBasis { values, sums }| {
            let unit = at.statistics.sum.powf(setting.terms.divergence.beta() - 2.0);
            let affine = Affine { factor: unit.recip(), ..Affine::IDENTITY };
            convert_values(
                &mut workspace.rough_curvatures[..entries],
                &workspace.curvatures,
                affine,
            );
            let (out, weights) = (matrix.reborrow(), &workspace.rough_curvatures);
            if size >= BANDED_FROM {
                workspace.banded.form(out, values.view(), weights, &self.free);
            } else {
                weighted_gram(out, values.view(), weights, &self.free);
            }
            let scales = &mut workspace.vectors[0];
            scales.iter_mut().zip(&self.free).for_each(|(scale, &a)| *scale = sums[a]);
            (0..size).all(|i| {
                let (row, own) = (matrix.row_mut(i), unit * scales[i]);
                row.iter_mut().zip(&*scales).for_each(|(entry, other)| *entry *= own * other);
                row[i].is_normal()
            })
        });
        if self.is_exact {
            weighted_gram(matrix.reborrow(), setting.basis, &workspace.curvatures, &self.free);
        }
        let damping = if self.is_exact { DAMPING } else { ROUGH_DAMPING };
        for (i, &a) in self.free.iter().enumerate() {
            let diagonal = &mut matrix.row_mut(i)[i];
            *diagonal = (*diagonal + setting.penalty.l2[a]) * (1.0 + damping);
        }
    }

    /// Makes the Hessian agree with how the gradient changed from `old` to `new`.
    fn correct(&mut self, old: &Point, new: &Point, workspace: &mut Workspace) {
        let [step, change, spare] = &mut workspace.vectors;
        step.fill(0.0);
        change.fill(0.0);
        for (i, &a) in self.free.iter().enumerate() {
            (step[i], change[i]) = (new.w[a] - old.w[a], new.gradient(a) - old.gradient(a));
        }
        secant_update(self.matrix.scratch(self.free.len(), self.free.len()), step, change, spare);
    }

    /// False if the Hessian proves not to be positive definite.
    fn solve(&mut self, setting: &Setting, point: &Point, workspace: &mut Workspace) -> bool {
        let size = self.free.len();
        let matrix = self.matrix.scratch(size, size).into_view();
        let [target, descent, negated] = &mut workspace.vectors;
        self.minimum.clear();
        for (i, &a) in self.free.iter().enumerate() {
            self.minimum.push(point.w[a]);
            (descent[i], negated[i]) = (-point.gradient(a), -point.w[a]);
        }
        residual(target, &descent[..size], matrix, &workspace.every[..size], negated);
        let is_definite = workspace.nnls.solve(matrix, &target[..size], &mut self.minimum);
        self.has_small_pivot = !is_definite
            || workspace.nnls.had_pivot_below(matrix, PIVOT_MARGIN * setting.least_eigenvalue);
        is_definite
    }
}
