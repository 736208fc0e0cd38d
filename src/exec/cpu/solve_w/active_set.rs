//! A minimum of `½ ‖R w - c‖² + lᵀw` over `w ≥ 0`, by Lawson and Hanson's method on R itself.
//!
//! Rotations keep the support's columns triangular. No Gram matrix squares the condition number,
//! and the gradient comes from the rows below the triangle, where nothing cancels.

use super::qr::DEPENDENT;
use super::triangle::{back_substitute, is_positive, most_changes, step_to_boundary};
use crate::kernels::{Combination, SLACK, rotate};
use crate::matrix::{Factor, Panel, padded};
use crate::runtime::{Result, Workers};

/// A gradient within this share of the terms that made it may be zero.
const TIED: f64 = 1e-11;
/// Components from which a step takes long enough to need interrupting.
const MANY: usize = 128;

/// Buffers for problems of up to a given size. R's columns have unit length, or none.
pub struct ActiveSet {
    /// R and c, as rotated so far.
    matrix: Factor<f64>,
    target: Vec<f64>,
    linear: Vec<f64>,
    pub w: Vec<f64>,
    /// Independent columns, in the triangle's order.
    support: Vec<usize>,
    /// In that order: the minimum over them, signs ignored, and the residual there, `R⁻ᵀ l`.
    minimum: Vec<f64>,
    residual: Vec<f64>,
    /// The residual times R, over the triangle's rows and over those below.
    head: Combination,
    tail: Combination,
    /// Columns whose gradient at this point proved to be rounding error.
    is_barred: Vec<bool>,
}

impl ActiveSet {
    pub fn new(rank: usize, k: usize) -> Result<Self> {
        Ok(Self {
            matrix: Factor::zeros(rank, k)?,
            target: Vec::new(),
            linear: Vec::new(),
            w: Vec::new(),
            support: Vec::new(),
            minimum: vec![0.0; k],
            residual: Vec::new(),
            head: Combination::new(padded::<f64>(k)),
            tail: Combination::new(padded::<f64>(k)),
            is_barred: vec![false; k],
        })
    }

    /// Sets `w`. R is triangular in its `independent` columns. One whose `linear` term is infinite
    /// stays at zero.
    pub fn solve(
        &mut self,
        (r, independent): (Panel<f64>, &[usize]),
        (c, linear): (&[f64], impl Iterator<Item = f64>),
        workers: &Workers,
    ) -> Result<()> {
        let k = r.width();
        self.linear.clear();
        self.linear.extend(linear);
        self.matrix.scratch(c.len(), k).copy_from(r);
        c.clone_into(&mut self.target);
        independent.clone_into(&mut self.support);
        self.w.clear();
        self.w.resize(k, 0.0);
        self.is_barred.fill(false);
        for position in (0..self.support.len()).rev() {
            if self.linear[self.support[position]] == f64::INFINITY {
                self.remove(position);
            }
        }
        // A first feasible point: the columns that come out negative all leave at once.
        while !self.minimise() {
            for position in (0..self.support.len()).rev() {
                if !is_positive(self.minimum[position]) {
                    self.remove(position);
                }
            }
        }
        self.accept();
        for _ in 0..most_changes(k) {
            let Some(newcomer) = self.steepest() else { break };
            if self.admit(newcomer) {
                while !self.minimise()
                    && let Some(position) =
                        step_to_boundary(&mut self.w, &self.support, &self.minimum)
                {
                    self.remove(position);
                }
                self.accept();
            }
            if self.w[newcomer] > 0.0 {
                self.is_barred.fill(false);
            } else {
                self.is_barred[newcomer] = true;
            }
            if k > MANY {
                workers.check()?;
            }
        }
        Ok(())
    }

    /// The columns that an optimum may use: the support, and those without a gradient.
    pub fn tied(&self) -> impl Iterator<Item = usize> {
        let largest = |values: &[f64]| values.iter().fold(0.0, |most, x| x.abs().max(most));
        let (whole, left) = (largest(&self.target), largest(&self.target[self.support.len()..]));
        (0..self.w.len()).filter(move |&a| {
            let size = self.head.sizes[a] + self.linear[a].abs() + whole * self.distance(a);
            self.w[a] > 0.0
                || (size.is_finite() && -self.descent(a) <= TIED * size + DEPENDENT * left)
        })
    }

    /// How far a column is from the span of the support.
    fn distance(&self, a: usize) -> f64 {
        if self.tail.squares[a] > DEPENDENT * DEPENDENT { self.tail.squares[a].sqrt() } else { 0.0 }
    }

    /// Positive where a zero should grow.
    fn descent(&self, a: usize) -> f64 {
        let is_independent = self.tail.squares[a] > DEPENDENT * DEPENDENT;
        self.head.sums[a] - self.linear[a] + if is_independent { self.tail.sums[a] } else { 0.0 }
    }

    /// The column that would gain most by joining the support.
    fn steepest(&self) -> Option<usize> {
        let size = |a: usize| self.head.sizes[a] + self.linear[a].abs();
        let growing = |&a: &usize| {
            self.w[a] == 0.0 && !self.is_barred[a] && self.descent(a) > SLACK * size(a)
        };
        let gain = |a| (self.descent(a) / self.distance(a).max(DEPENDENT), a);
        let gains = (0..self.w.len()).filter(growing).map(gain);
        gains.max_by(|x, y| x.0.total_cmp(&y.0)).map(|(_, a)| a)
    }

    /// Adds a column to the support, if it can be.
    fn admit(&mut self, newcomer: usize) -> bool {
        if self.distance(newcomer) == 0.0 && !self.make_way_for(newcomer) {
            return false;
        }
        let (size, rows) = (self.support.len(), self.target.len());
        let places = (size..rows - 1).rev().map(|row| (row, newcomer));
        rotate(self.matrix.scratch(rows, self.w.len()), &mut self.target, places);
        self.support.push(newcomer);
        true
    }

    /// A dependent column fits the same for a lower `lᵀw`: it grows until another reaches zero.
    fn make_way_for(&mut self, newcomer: usize) -> bool {
        let matrix = self.matrix.scratch(self.target.len(), self.w.len()).into_view();
        let shares = &mut self.minimum[..self.support.len()];
        shares.iter_mut().enumerate().for_each(|(row, share)| *share = matrix.row(row)[newcomer]);
        back_substitute(matrix, &self.support, shares, DEPENDENT);
        let lasting =
            |position: usize| (self.w[self.support[position]] / shares[position], position);
        let falling = (0..shares.len()).filter(|&position| shares[position] > 0.0).map(lasting);
        let Some((step, position)) = falling.min_by(|x, y| x.0.total_cmp(&y.0)) else {
            return false;
        };
        for (&a, share) in self.support.iter().zip(&*shares) {
            self.w[a] = (self.w[a] - step * share).max(0.0);
        }
        self.w[newcomer] = step;
        self.remove(position);
        true
    }

    fn remove(&mut self, position: usize) {
        self.w[self.support.remove(position)] = 0.0;
        let places = self.support.iter().copied().enumerate().skip(position);
        rotate(self.matrix.scratch(self.target.len(), self.w.len()), &mut self.target, places);
    }

    /// Sets `minimum` and `residual` for the current support. False unless the minimum is positive.
    fn minimise(&mut self) -> bool {
        let matrix = self.matrix.scratch(self.target.len(), self.w.len()).into_view();
        let (support, residual) = (&self.support, &mut self.residual);
        residual.clear();
        residual.extend(support.iter().map(|&a| self.linear[a]));
        for (i, &a) in support.iter().enumerate() {
            if residual[i] != 0.0 {
                let (row, own) = (matrix.row(i), residual[i] / matrix.row(i)[a]);
                let later = residual[i + 1..].iter_mut().zip(&support[i + 1..]);
                later.for_each(|(value, &c)| *value -= own * row[c]);
                residual[i] = own;
            }
            self.minimum[i] = self.target[i] - residual[i];
        }
        back_substitute(matrix, support, &mut self.minimum, 0.0);
        self.minimum[..support.len()].iter().copied().all(is_positive)
    }

    /// Moves to the minimum, and finds the gradient there.
    fn accept(&mut self) {
        for (&a, &value) in self.support.iter().zip(&self.minimum) {
            self.w[a] = value;
        }
        let (size, rows) = (self.support.len(), self.target.len());
        let matrix = self.matrix.scratch(rows, self.w.len()).into_view();
        self.head.form(matrix, &self.residual);
        self.tail.form(matrix.slice(size..rows), &self.target[size..]);
    }
}
