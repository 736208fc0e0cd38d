//! Rows of W that sum to 1. Under Frobenius, sweeps over a whole tile guess each row's support and
//! one exact step ends it. Every other loss takes Newton's steps, each to the exact minimum of its
//! quadratic.

use super::components::Order;
use super::point::RowValues;
use super::simplex_step::SimplexStep;
use super::task::leave_out_unseen;
use crate::exec::cpu::{FusedProduct, Rows};
use crate::kernels::{
    SimplexScratch, Write, combine, curvatures, dots, model_change, multiply, row_gradient,
    row_loss, sweep_simplex, transpose, weighted_gram,
};
use crate::linalg::{column_totals, inner, transposed};
use crate::matrix::{Factor, Panel, padded};
use crate::model::{Mask, Model, Terms, with_ridge};
use crate::runtime::{Error, Result, TILE_ROWS, Workers, zeros};

/// Enough for most rows to have their final support.
const SWEEPS: usize = 6;
/// What a row costs beside its arithmetic, counted in multiply-adds.
const ROW_WORK: usize = 4096;
const MAX_STEPS: usize = 200;
const MAX_HALVINGS: i32 = 40;
/// A step that moves no entry of w by more than this is the last.
const TOLERANCE: f64 = 1e-10;
/// A step that changes the model by no more than this share is a gain, though rounding may hide it.
const SLIGHT: f64 = 1e-5;
/// A step shrinks the model in no positive entry below this share: from there Newton's is slow.
const SHRINKAGE: f64 = 0.1;

/// As [`super::solve_w`]. An L1 penalty is the same for every such row, and is left out.
pub fn solve(x: &Rows<f64>, model: &Model<f64>) -> Result<(Factor<f64>, f64)> {
    let order = Order::of(model.components.view());
    let h = model.components.select(&order.0)?;
    let problem = Problem { x, model, h, order };
    if model.loss.is_quadratic() { problem.least_squares() } else { problem.by_newton() }
}

struct Problem<'a> {
    x: &'a Rows<'a, 'a, f64>,
    model: &'a Model<'a, f64>,
    /// Hᵀ, in `order`, as is everything but the result.
    h: Factor<f64>,
    order: Order,
}

impl Problem<'_> {
    fn list_allowed(&self, mask: Mask, allowed: &mut Vec<usize>) {
        allowed.clear();
        allowed.extend((0..self.h.width()).filter(|&at| mask.allows(0, self.order.0[at])));
    }

    fn least_squares(&self) -> Result<(Factor<f64>, f64)> {
        let (x, h, k) = (self.x, self.h.view(), self.h.width());
        let penalty = self.order.penalty(&self.model.penalty);
        let gram = with_ridge(&inner(h, h, &x.workers)?, &penalty)?;
        let mut solved = Factor::zeros(x.shape().0, k)?;
        let row_work = ROW_WORK + k * k * (3 * SWEEPS + 16);
        let fused = FusedProduct { row_work, forward: h, own: &mut solved, back: None };
        let scratch = || {
            let tile = || Factor::zeros(TILE_ROWS, k);
            Ok((SimplexScratch::new(k)?, SimplexStep::new(k)?, [tile()?, tile()?], Vec::new()))
        };
        let zero = || Ok(0.0);
        let loss =
            x.fused_product(fused, (), scratch, zero, |scratch, loss, rows, b, (mut out, ())| {
                let (lanes, step, tiles, allowed) = scratch;
                let [mut w, mut gradients] = tiles.each_mut().map(|all| all.scratch(rows.len(), k));
                w.clear();
                if x.w_mask.is_absent() {
                    sweep_simplex(w.reborrow(), b, gram.view(), SWEEPS, lanes);
                } else {
                    for (local, row) in rows.clone().enumerate() {
                        self.list_allowed(x.w_mask.row(row), allowed);
                        w.row_mut(local)[allowed[0]] = 1.0;
                    }
                }
                multiply(gradients.reborrow(), w.view(), gram.view(), Write::Replace);
                for (local, row) in rows.enumerate() {
                    let (w, gradient, b) =
                        (w.row_mut(local), gradients.row_mut(local), b.row(local));
                    gradient.iter_mut().zip(b).for_each(|(gradient, b)| *gradient -= b);
                    self.list_allowed(x.w_mask.row(row), allowed);
                    if !step.minimise(gram.view(), gradient, allowed, w) {
                        return Err(Error::NotFinite { stage: "the solve of W" });
                    }
                    self.order.restore(w, out.row_mut(local));
                    let term = |a: usize| {
                        let fitted = gram.row(a).iter().zip(&*w).map(|(g, w)| g * w).sum::<f64>();
                        w[a] * (0.5 * (fitted - penalty.l2[a] * w[a]) - b[a])
                    };
                    *loss += x.weight(row) * (0..k).filter(|&a| w[a] > 0.0).map(term).sum::<f64>();
                    if k > TILE_ROWS {
                        x.workers.check()?;
                    }
                }
                Ok(())
            })?;
        Ok((solved, loss))
    }

    fn by_newton(&self) -> Result<(Factor<f64>, f64)> {
        let (x, loss, k, workers) = (self.x, self.model.loss, self.h.width(), &self.x.workers);
        let ((n, m), sparse) = (x.shape(), x.weighted(Rows::sparse).filter(|_| loss.is_sparse()));
        let (partition, longest) = super::rows::partition(x, sparse.map(|x| x.values), k);
        let (whole, l2) = (transposed(&self.h)?, self.order.penalty(&self.model.penalty).l2);
        // The zeros that a sparse row does not store have a linear loss.
        let sums = column_totals(&self.h, &self.h, workers)?.sums;
        let sums = (sparse.is_some() && loss.has_constant_denominator()).then_some(&sums[..]);
        let terms = Terms::exact::<f64>(loss.divergence);
        let scratch = || {
            let gathered = if sparse.is_some() { longest } else { 0 };
            let layouts = [Factor::zeros(gathered, k)?, Factor::zeros(k, gathered)?];
            Ok((Newton::new(terms, &l2, longest, x.entry_weights().is_some())?, layouts))
        };
        let (mut solved, zero) = (Factor::zeros(n, k)?, || Ok(0.0));
        let out = solved.view_mut();
        let total =
            partition.reduce(workers, out, scratch, zero, |scratch, total, rows, mut out| {
                let (newton, [upright, turned]) = scratch;
                let tile = sparse.map(|x| x.values.tile(&rows)).transpose()?;
                let weights = sparse.and_then(|x| x.weights).map(|x| x.tile(&rows)).transpose()?;
                for (local, row) in rows.enumerate() {
                    let basis = if let Some(tile) = &tile {
                        let (columns, values) = tile.csr().row(local);
                        if let Some((own, all)) = newton.x.0.weights.as_mut().zip(weights.as_ref())
                        {
                            own.view_mut().row_mut(0)[..columns.len()]
                                .copy_from_slice(all.csr().row(local).1);
                        }
                        let mut upright = upright.scratch(columns.len(), k);
                        for (i, (j, &value)) in columns.columns().zip(values).enumerate() {
                            upright.padded_row_mut(i).copy_from_slice(self.h.view().padded_row(j));
                            newton.x.0.values[(0, i)] = value;
                        }
                        let mut basis = turned.scratch(k, columns.len());
                        basis.clear();
                        transpose(basis.reborrow(), upright.view());
                        basis.into_view()
                    } else {
                        x.load(&(row..row + 1), &(0..m), newton.x.0.values.view_mut());
                        if let Some((own, all)) = newton.x.0.weights.as_mut().zip(x.entry_weights())
                        {
                            all.load(&(row..row + 1), &(0..m), own.view_mut());
                        }
                        whole.view()
                    };
                    self.list_allowed(x.w_mask.row(row), &mut newton.allowed);
                    *total += x.weight(row) * newton.solve(basis, sums, workers)?;
                    self.order.restore(&newton.w, out.row_mut(local));
                }
                Ok(())
            })?;
        Ok((solved, total))
    }
}

/// One thread's buffers, which hold one row at a time.
struct Newton<'a> {
    terms: Terms,
    l2: &'a [f64],
    x: RowValues,
    allowed: Vec<usize>,
    w: Vec<f64>,
    /// For each entry: the model here and at the step's end, the gradient's parts, the curvature.
    entries: [Vec<f64>; 5],
    /// For each component: the slope of the entries that are not visited, the gradient, the step's end.
    components: [Vec<f64>; 3],
    every: Vec<usize>,
    hessian: Factor<f64>,
    step: SimplexStep,
}

impl<'a> Newton<'a> {
    fn new(terms: Terms, l2: &'a [f64], longest: usize, is_weighted: bool) -> Result<Self> {
        let (k, entries) = (l2.len(), || zeros(padded::<f64>(longest)));
        Ok(Self {
            terms,
            l2,
            x: RowValues::new(longest, is_weighted)?,
            allowed: Vec::new(),
            w: vec![0.0; k],
            entries: [entries()?, entries()?, entries()?, entries()?, entries()?],
            components: [(); 3].map(|()| vec![0.0; k]),
            every: (0..k).collect(),
            hessian: Factor::zeros(k, k)?,
            step: SimplexStep::new(k)?,
        })
    }

    /// Sets `w` to the optimum, and returns its loss. `sums` are those of whole components, if the
    /// entries leave out zeros that count.
    fn solve(&mut self, basis: Panel<f64>, sums: Option<&[f64]>, workers: &Workers) -> Result<f64> {
        let Self { terms, l2, x, allowed, w, entries, components, every, hessian, step } = self;
        let ([y, next_y, slopes, denominators, curvature], [linear, gradient, next]) =
            (entries, components);
        let (terms, divergence, count, k) = (*terms, terms.divergence, basis.width(), w.len());
        // The kernels read on to the end of a cache line, where an earlier row may have been.
        for values in [&mut *slopes, &mut *denominators, &mut *curvature] {
            values[..basis.stride()].fill(0.0);
        }
        w.fill(0.0);
        for &a in &*allowed {
            w[a] = (allowed.len() as f64).recip();
        }
        combine(y, basis, w, every);
        leave_out_unseen(divergence, &mut x.0.values.view_mut().values_mut()[..count], y);
        let x = x.view();
        // All that is needed of the denominators if β is 1.
        for (j, own) in denominators[..count].iter_mut().enumerate() {
            *own = if x.values[j].is_nan() { 0.0 } else { x.weight(j) };
        }
        linear.fill(0.0);
        if let Some(sums) = sums {
            dots(linear, basis, denominators);
            linear.iter_mut().zip(sums).for_each(|(part, sum)| *part = (sum - *part).max(0.0));
        }

        for _ in 0..MAX_STEPS {
            workers.check()?;
            row_gradient(terms, (x, y, count), slopes, denominators);
            slopes[..count].iter_mut().zip(&*denominators).for_each(|(n, d)| *n = d - *n);
            dots(gradient, basis, slopes);
            (0..k).for_each(|a| gradient[a] += linear[a] + l2[a] * w[a]);
            // With the true Hessian if that is convex enough, and else with its expectation.
            let is_found =
                [divergence.curvature_mixture(), (0.0, 1.0)].into_iter().any(|mixture| {
                    curvatures(curvature, terms, (x, y, count), mixture);
                    weighted_gram(hessian.view_mut(), basis, curvature, every);
                    (0..k).for_each(|a| hessian[(a, a)] += l2[a]);
                    next.copy_from_slice(w);
                    step.minimise(hessian.view(), gradient, allowed, next)
                        && (divergence.is_convex() || is_downhill(gradient, w, next))
                });
            if !is_found {
                break;
            }
            combine(next_y, basis, next, every);
            let (least, greatest) = model_change((x, y, count), next_y);
            let moved = w.iter().zip(&*next).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max);
            let change = (1.0 - least).max(greatest - 1.0).max(moved);
            let objective = |share: f64| {
                let rest = |a: usize| {
                    let w = (1.0 - share) * w[a] + share * next[a];
                    w * (linear[a] + 0.5 * l2[a] * w)
                };
                row_loss(terms, (x, y, count), next_y, share) + (0..k).map(rest).sum::<f64>()
            };
            let share = if divergence.is_squared()
                || (change <= SLIGHT && !divergence.is_of_residual())
            {
                1.0
            } else {
                let is_held = least < SHRINKAGE && divergence.is_steep_at_zero();
                let longest = if is_held { (1.0 - SHRINKAGE) / (1.0 - least) } else { 1.0 };
                let (before, mut shares) =
                    (objective(0.0), (0..MAX_HALVINGS).map(|times| longest * 0.5_f64.powi(times)));
                let Some(share) = shares.find(|&share| objective(share) < before) else { break };
                share
            };
            for (old, new) in w.iter_mut().zip(&*next).chain(y[..count].iter_mut().zip(&*next_y)) {
                *old = (1.0 - share) * *old + share * new;
            }
            if moved <= TOLERANCE && (divergence.is_squared() || change <= SLIGHT) {
                break;
            }
        }
        let unvisited = w.iter().zip(&*linear).map(|(w, slope)| w * slope).sum::<f64>();
        Ok(row_loss(terms, (x, y, count), y, 0.0) + unvisited)
    }
}

/// Or so short that rounding decides.
fn is_downhill(gradient: &[f64], from: &[f64], to: &[f64]) -> bool {
    let steps = || to.iter().zip(from).map(|(to, from)| to - from);
    steps().all(|step| step.abs() <= SLIGHT)
        || steps().zip(gradient).map(|(s, g)| s * g).sum::<f64>() < 0.0
}
