//! One row's optimum: a few multiplicative steps bring it near, and projected Newton ends it.

use super::nnls::Nnls;
use crate::error::Result;
use crate::kernels::{
    RowSlopes, Terms, curvatures, dots, mark_observed, model_change, row_slopes, weighted_gram,
};
use crate::matrix::{Factor, Panel, padded};
use crate::nmf::objective::Model;
use crate::parallel::Workers;

const WARM_STEPS: usize = 6;
/// An entry of a guess below this share of an even one is taken to be on its way to zero.
const FAINT: f64 = 0.01;
/// A guess is dropped if it leaves a component that should be this many times larger.
const FAR: f64 = 8.0;
const MAX_STEPS: usize = 200;
/// A row is solved when no gradient exceeds this share of its positive part.
const TOLERANCE: f64 = 1e-10;
/// A step shrinks the model in no positive cell below this share: from there Newton's is slow.
const SHRINKAGE: f64 = 0.2;
/// Within this relative change of the model, the quadratic is true enough to need no check.
const TRUSTED_CHANGE: f64 = 0.1;
/// Added to the Hessian's diagonal, as a share of it, for rows with fewer cells than components.
const DAMPING: f64 = 1e-10;

/// A row's cells: their values, and each component's values there.
pub struct Cells<'a> {
    pub x: &'a [f64],
    pub basis: Panel<'a, f64>,
}

/// A value of w, and the loss's slopes there.
struct Point {
    w: Vec<f64>,
    /// For each cell: the pull, the push and the model.
    cells: [Vec<f64>; 3],
    /// For each component: the gradient is `push - pull`, the penalties included.
    pull: Vec<f64>,
    push: Vec<f64>,
}

impl Point {
    fn new(k: usize, longest: usize) -> Result<Self> {
        let cells = || crate::memory::zeros(padded::<f64>(longest));
        Ok(Self {
            w: vec![0.0; k],
            cells: [cells()?, cells()?, cells()?],
            pull: vec![0.0; k],
            push: vec![0.0; k],
        })
    }

    fn slopes(&mut self, length: usize) -> (&[f64], RowSlopes<'_, f64>) {
        let [pull, push, model] = self.cells.each_mut().map(|values| &mut values[..length]);
        (&self.w, RowSlopes { pull, push, model })
    }
}

pub struct Solver<'a> {
    model: &'a Model<'a, f64>,
    terms: Terms,
    point: Point,
    trial: Point,
    /// The slope of the loss over the cells that are not visited.
    linear: Vec<f64>,
    /// Each component's sum over the observed cells.
    observed: Vec<f64>,
    curvatures: Vec<f64>,
    hessian: Factor<f64>,
    nnls: Nnls,
    support: Vec<usize>,
    free: Vec<usize>,
    /// Over `free`: the right-hand side of the quadratic, and its minimum.
    target: Vec<f64>,
    minimum: Vec<f64>,
}

impl<'a> Solver<'a> {
    pub fn new(model: &'a Model<f64>, longest: usize) -> Result<Self> {
        let k = model.components.width();
        Ok(Self {
            model,
            terms: Terms::exact::<f64>(model.loss.beta),
            point: Point::new(k, longest)?,
            trial: Point::new(k, longest)?,
            linear: vec![0.0; k],
            observed: vec![0.0; k],
            curvatures: crate::memory::zeros(padded::<f64>(longest))?,
            hessian: Factor::zeros(k, k)?,
            nnls: Nnls::new(k)?,
            support: Vec::new(),
            free: Vec::new(),
            target: Vec::new(),
            minimum: Vec::new(),
        })
    }

    /// Moves `out`, a guess or zeros, to the row's optimum. Returns its loss, without the penalties.
    pub fn solve(
        &mut self,
        cells: &Cells,
        sums: Option<&[f64]>,
        out: &mut [f64],
        workers: &Workers,
    ) -> Result<f64> {
        let total = self.prepare(cells, sums);
        if !self.start_from_guess(cells, out, total) && !self.start_evenly(cells, total) {
            out.fill(0.0);
            return Ok(self.evaluate(cells, true));
        }
        for _ in 0..MAX_STEPS {
            workers.check()?;
            if self.is_solved() || !self.newton_step(cells) {
                break;
            }
        }
        out.copy_from_slice(&self.point.w);
        self.trial.w.copy_from_slice(out);
        Ok(self.evaluate(cells, true) + dot(&self.linear, out))
    }

    /// Sums each component over the observed cells, and returns the sum of x.
    fn prepare(&mut self, cells: &Cells, sums: Option<&[f64]>) -> f64 {
        let is_observed = &mut self.curvatures[..cells.basis.stride()];
        let total = mark_observed(is_observed, &cells.x[..cells.basis.width()]);
        dots(&mut self.observed, cells.basis, is_observed);
        for a in 0..self.observed.len() {
            self.linear[a] = sums.map_or(0.0, |sums| (sums[a] - self.observed[a]).max(0.0));
        }
        total
    }

    /// Starts at the guess without its faintest entries. False if that is far from the optimum.
    fn start_from_guess(&mut self, cells: &Cells, guess: &[f64], total: f64) -> bool {
        let least = FAINT * total / guess.len() as f64;
        for (a, &w) in guess.iter().enumerate() {
            let is_kept = self.observed[a] > 0.0 && w * (self.observed[a] + self.linear[a]) > least;
            self.trial.w[a] = if is_kept { w } else { 0.0 };
        }
        if self.trial.w.iter().all(|&w| w == 0.0) {
            return false;
        }
        self.evaluate(cells, false);
        self.accept(cells);
        self.point.pull.iter().zip(&self.point.push).all(|(&pull, &push)| pull <= FAR * push)
    }

    /// Starts with an equal share of the row's total in each component. False if w must be zero.
    fn start_evenly(&mut self, cells: &Cells, total: f64) -> bool {
        let k = self.observed.len();
        for a in 0..k {
            let reach = self.observed[a] + self.linear[a];
            self.trial.w[a] = if self.observed[a] > 0.0 { total / (k as f64 * reach) } else { 0.0 };
        }
        if self.trial.w.iter().all(|&w| w == 0.0) {
            return false;
        }
        self.evaluate(cells, false);
        self.accept(cells);
        for _ in 0..WARM_STEPS {
            self.multiplicative_step(cells, 1.0);
        }
        true
    }

    /// Finds the cells' slopes at the trial point, and their loss if asked.
    fn evaluate(&mut self, cells: &Cells, with_loss: bool) -> f64 {
        let (w, slopes) = self.trial.slopes(cells.basis.stride());
        self.support.clear();
        self.support.extend((0..w.len()).filter(|&a| w[a] > 0.0));
        row_slopes(self.terms, cells.x, cells.basis, (w, &self.support), slopes, with_loss)
    }

    /// Moves to the trial point, which has been evaluated, and finds the gradient there.
    fn accept(&mut self, cells: &Cells) {
        std::mem::swap(&mut self.point, &mut self.trial);
        let (Point { w, cells: [cell_pull, cell_push, _], pull, push }, penalty) =
            (&mut self.point, &self.model.penalty);
        dots(pull, cells.basis, cell_pull);
        if self.terms.beta == 1.0 {
            push.copy_from_slice(&self.observed);
        } else {
            dots(push, cells.basis, cell_push);
        }
        for a in 0..w.len() {
            push[a] += self.linear[a] + penalty.l1[a] + penalty.l2[a] * w[a];
        }
    }

    fn multiplicative_step(&mut self, cells: &Cells, exponent: f64) {
        let Point { w, pull, push, .. } = &self.point;
        let exponent = if (0.0..=2.0).contains(&self.terms.beta) {
            exponent
        } else {
            self.model.loss.safe_exponent()
        };
        for a in 0..w.len() {
            let ratio = if push[a] > 0.0 { pull[a] / push[a] } else { 0.0 };
            self.trial.w[a] = w[a] * if exponent == 1.0 { ratio } else { ratio.powf(exponent) };
        }
        self.evaluate(cells, false);
        self.accept(cells);
    }

    fn is_solved(&self) -> bool {
        let Point { w, pull, push, .. } = &self.point;
        (0..w.len()).all(|a| {
            let gradient = push[a] - pull[a];
            (if w[a] > 0.0 { gradient.abs() } else { -gradient }) <= TOLERANCE * push[a]
        })
    }

    /// Minimises the quadratic model, with the true Hessian if it is positive definite and with
    /// its expectation if not. False if neither will do.
    fn minimise_quadratic(&mut self, cells: &Cells) -> bool {
        let (beta, length) = (self.terms.beta, cells.basis.stride());
        let Point { w, pull, push, .. } = &self.point;
        self.free.clear();
        self.free.extend((0..w.len()).filter(|&a| w[a] > 0.0 || pull[a] > push[a]));
        let size = self.free.len();
        [(2.0 - beta, beta - 1.0), (0.0, 1.0)].into_iter().any(|mixture| {
            let curvature = &mut self.curvatures[..length];
            if beta == 2.0 {
                mark_observed(curvature, &cells.x[..cells.basis.width()]);
            } else {
                curvatures(curvature, &self.point.slopes(length).1, mixture, 1e-120);
            }
            curvature[cells.basis.width()..].fill(0.0);
            let Point { w, pull, push, .. } = &self.point;
            let mut hessian = self.hessian.scratch(size, size);
            weighted_gram(hessian.reborrow(), cells.basis, curvature, &self.free);
            self.minimum.clear();
            self.minimum.extend(self.free.iter().map(|&a| w[a]));
            self.target.clear();
            for (i, &a) in self.free.iter().enumerate() {
                let row = hessian.row_mut(i);
                row[i] = (row[i] + self.model.penalty.l2[a]) * (1.0 + DAMPING);
                self.target.push(dot(row, &self.minimum) + pull[a] - push[a]);
            }
            self.nnls.solve(hessian.view(), &self.target, &mut self.minimum)
        })
    }

    /// The objective at the trial point, which this evaluates.
    fn objective(&mut self, cells: &Cells) -> f64 {
        let (loss, w, penalty) = (self.evaluate(cells, true), &self.trial.w, &self.model.penalty);
        loss + (0..w.len())
            .map(|a| w[a] * (self.linear[a] + penalty.l1[a] + 0.5 * penalty.l2[a] * w[a]))
            .sum::<f64>()
    }

    /// Puts the trial point `share` of the way to the quadratic's minimum.
    fn aim(&mut self, share: f64) {
        self.trial.w.copy_from_slice(&self.point.w);
        for (&a, minimum) in self.free.iter().zip(&self.minimum) {
            self.trial.w[a] = (1.0 - share) * self.point.w[a] + share * minimum;
        }
    }

    /// False once no step can gain anything.
    fn newton_step(&mut self, cells: &Cells) -> bool {
        if !self.minimise_quadratic(cells) {
            self.multiplicative_step(cells, self.model.loss.safe_exponent());
            return true;
        }
        self.aim(1.0);
        self.evaluate(cells, false);
        let (least, greatest) =
            model_change(cells.x, &self.point.cells[2], &self.trial.cells[2], cells.basis.width());
        let change = (1.0 - least).max(greatest - 1.0);
        if self.terms.beta == 2.0
            || (change <= TRUSTED_CHANGE && (self.terms.beta == 1.0 || change <= 1e-3))
        {
            let has_moved = self
                .trial
                .w
                .iter()
                .zip(&self.point.w)
                .any(|(new, old)| (new - old).abs() > 1e-14 * old);
            self.accept(cells);
            return has_moved;
        }
        let longest = if least < SHRINKAGE { (1.0 - SHRINKAGE) / (1.0 - least) } else { 1.0 };
        self.aim(0.0);

        let before = self.objective(cells);
        for halvings in 0..30 {
            let share = longest * 0.5_f64.powi(halvings);
            self.aim(share);
            if self.objective(cells) <= before {
                self.accept(cells);
                if share < 1.0 || greatest > 1.5 {
                    // Far from its scale, a component gets there sooner by ratios.
                    self.multiplicative_step(cells, self.model.loss.safe_exponent());
                }
                return true;
            }
        }
        false
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
