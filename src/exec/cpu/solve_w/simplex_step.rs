//! The exact minimum of a convex quadratic over the rows that are non-negative and sum to 1.
//!
//! One entry, the pivot, is written as 1 less the others, which leaves non-negative least squares.
//! If the pivot comes out negative, convexity makes it zero at the optimum, so it leaves for good.

use super::nnls::Nnls;
use crate::matrix::{Factor, Panel};
use crate::runtime::Result;

/// Shares of the diagonal that are added in turn, until the quadratic is positive definite.
const DAMPINGS: [f64; 3] = [1e-14, 1e-10, 1e-6];

/// Buffers for problems of up to a given size.
pub struct SimplexStep {
    nnls: Nnls,
    reduced: Factor<f64>,
    /// The components beside the pivot that may still be positive, their targets and their values.
    others: Vec<usize>,
    target: Vec<f64>,
    values: Vec<f64>,
    /// The gradient where the pivots that left have given their part to the present one.
    slope: Vec<f64>,
}

impl SimplexStep {
    pub fn new(k: usize) -> Result<Self> {
        Ok(Self {
            nnls: Nnls::new(k)?,
            reduced: Factor::zeros(k, k)?,
            others: Vec::new(),
            target: Vec::new(),
            values: Vec::new(),
            slope: vec![0.0; k],
        })
    }

    /// Moves `w`, which is on the simplex, to the minimum of the quadratic that has this `gradient`
    /// there, over the `allowed` components. If the Hessian is not positive semidefinite, it gives
    /// false, and `w` is spoilt.
    pub fn minimise(
        &mut self,
        hessian: Panel<f64>,
        gradient: &[f64],
        allowed: &[usize],
        w: &mut [f64],
    ) -> bool {
        allowed.clone_into(&mut self.others);
        self.slope.copy_from_slice(gradient);
        let mut pivot = self.take_pivot(w);
        loop {
            if !DAMPINGS.iter().any(|&damping| self.solve_reduced(hessian, w, pivot, damping)) {
                return false;
            }
            let rest = 1.0 - self.values.iter().sum::<f64>();
            // Only as far as the pivot stays non-negative.
            let share = if rest < 0.0 { w[pivot] / (w[pivot] - rest) } else { 1.0 };
            let ends = self.others.iter().zip(&self.values).chain([(&pivot, &rest)]);
            for (&a, &end) in ends {
                let step = share * (end - w[a]);
                self.slope.iter_mut().zip(hessian.row(a)).for_each(|(g, entry)| *g += step * entry);
                w[a] = if rest < 0.0 { (w[a] + step).max(0.0) } else { end };
            }
            if rest >= 0.0 {
                return true;
            }
            w[pivot] = 0.0;
            pivot = self.take_pivot(w);
        }
    }

    fn take_pivot(&mut self, w: &[f64]) -> usize {
        let value = |at: &usize| w[self.others[*at]];
        let largest = (0..self.others.len()).max_by(|a, c| value(a).total_cmp(&value(c)));
        self.others.remove(largest.expect("a row may use some component"))
    }

    /// Sets `values` to the minimum with the pivot's sign ignored. The damping is about `w`.
    fn solve_reduced(
        &mut self,
        hessian: Panel<f64>,
        w: &[f64],
        pivot: usize,
        damping: f64,
    ) -> bool {
        let Self { nnls, reduced, others, target, values, slope } = self;
        let (mut reduced, shared) =
            (reduced.scratch(others.len(), others.len()), hessian.row(pivot));
        reduced.clear();
        values.clear();
        values.extend(others.iter().map(|&a| w[a]));
        target.clear();
        for (i, &a) in others.iter().enumerate() {
            let (row, own) = (reduced.row_mut(i), hessian.row(a));
            for (entry, &c) in row.iter_mut().zip(&*others) {
                *entry = (own[c] - shared[c]) - (own[pivot] - shared[pivot]);
            }
            // Where the loss is linear, the slope alone gives the damping its scale.
            let fall = slope[pivot] - slope[a];
            let size = own[a].abs() + shared[pivot].abs() + fall.abs();
            row[i] += damping * if size > 0.0 { size } else { 1.0 };
            target.push(fall + row.iter().zip(&*values).map(|(g, w)| g * w).sum::<f64>());
        }
        others.is_empty()
            || (nnls.solve(reduced.view(), target, values) && values.iter().all(|v| v.is_finite()))
    }
}
