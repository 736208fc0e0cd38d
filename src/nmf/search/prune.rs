//! Dropping the components that the others can best stand in for.
//!
//! The divergence is about `½ Σ y^(β-2) (x - y)²`. With each y replaced by the product of its row's
//! and its column's totals, the cost of a change follows from two small Gram matrices.

use super::mix::MixWeights;
use crate::error::Result;
use crate::kernels::{dots, scale_rows};
use crate::matrix::Factor;
use crate::memory::zeros;
use crate::nmf::descent::Problem;
use crate::nmf::objective::{Model, Penalty, column_totals};
use crate::nmf::quadratic::{Rule, Step, update_factor};
use crate::nmf::weights::{Start, Weights};
use crate::parallel::Workers;
use crate::simd::Real;
use crate::source::{Block, Pass, Source};
use crate::tall::{for_tiles, inner, product, scaled};
use serde::{Deserialize, Serialize};

/// Of coordinate descent, to write a component in terms of the others.
const SWEEPS: usize = 30;
/// A row or column with a smaller share of the total counts as having this much.
const FAINT: f64 = 1e-12;

/// The start with `k` components, of which those that were there before keep their places. None if
/// the newcomers are the ones to go, unless there `was_change` among the first `k` already, or the
/// caller `insists` that one of them stays.
pub fn pruned<T: Real>(
    source: &mut Source,
    problem: &Problem,
    start: &Start<T>,
    k: usize,
    was_change: bool,
    insists: bool,
) -> Result<Option<Start<T>>> {
    let (h, workers) = (&start.components, &source.workers.clone());
    let ((columns, width), fixed) = (h.shape(), problem.fixed.width());
    let mut totals = zeros(columns)?;
    dots(&mut totals, h.view(), Factor::from_row(&start.weight_totals.sums)?.view().values());
    let total = totals.iter().sum::<f64>() / problem.weight;
    let mut sides = [
        Side::new(source.run(&WeightGram { model: problem.model(h), total })?)?,
        Side::new(curved_gram(h, &totals, None, problem.loss.beta, workers)?)?,
    ];
    let mut dropped = Vec::new();
    while width - dropped.len() > k {
        // W's columns may stand in for one that goes only if their rows of H may then change.
        let stand_ins = [sides[0].stand_ins(fixed, workers)?, sides[1].stand_ins(0, workers)?];
        let cost = |&(side, a): &(usize, usize)| {
            stand_ins[side].misfits[a] * sides[0].gram[(a, a)] * sides[1].gram[(a, a)]
        };
        let is_last_newcomer = width - dropped.len() == k + 1 && dropped.iter().all(|&a| a >= k);
        let free = (fixed..if insists && is_last_newcomer { k } else { width })
            .rev()
            .filter(|a| !dropped.contains(a));
        let choices = free.flat_map(|a| [(1, a), (0, a)]);
        let (side, a) = choices.min_by(|x, y| cost(x).total_cmp(&cost(y))).expect("one is free");
        sides[1 - side].fold(a, stand_ins[side].shares.row(a), workers)?;
        sides[side].fold(a, &vec![0.0; width], workers)?;
        dropped.push(a);
    }
    if !was_change && dropped.iter().all(|&a| a >= k) {
        return Ok(None);
    }
    let mut heirs = (k..width).filter(|a| !dropped.contains(a));
    let heir = |a| if dropped.contains(&a) { heirs.next().expect("k are left") } else { a };
    let order = Vec::from_iter((0..k).map(heir));
    let mixing = sides[0].mixing.select(&order)?;
    Ok(Some(Start {
        weight_totals: source.run(&MixWeights { model: problem.model(h), mixing, keeps: false })?,
        components: product(h.view(), &sides[1].mixing.select(&order)?, workers)?,
    }))
}

/// One factor as its first columns times `mixing`, and its Gram matrix then.
struct Side {
    gram: Factor<f64>,
    mixing: Factor<f64>,
}

/// Each column of a factor as a non-negative mixture of the others.
struct StandIns {
    /// With a row for each column.
    shares: Factor<f64>,
    /// The share of its squared length that the mixture misses.
    misfits: Vec<f64>,
}

impl Side {
    fn new(gram: Factor<f64>) -> Result<Self> {
        let mixing = Factor::from_fn(gram.rows(), gram.rows(), |a, b| f64::from(a == b))?;
        Ok(Self { gram, mixing })
    }

    /// Only the columns from `first` on take part in the mixtures.
    fn stand_ins(&self, first: usize, workers: &Workers) -> Result<StandIns> {
        let k = self.gram.rows();
        let lengths = Vec::from_iter((0..k).map(|a| self.gram[(a, a)].sqrt()));
        let over = |value: f64, a: usize| if lengths[a] > 0.0 { value / lengths[a] } else { 0.0 };
        let cosines = Factor::from_fn(k, k, |a, b| over(over(self.gram[(a, b)], a), b))?;
        // No cosine is negative, so a negative target keeps a column out of its own mixture.
        let targets = Factor::from_fn(k, k, |a, b| if a == b { -1.0 } else { cosines[(a, b)] })?;
        let rule = Rule::Sweeps { order: (first..k).collect(), count: SWEEPS };
        let (step, mut shares) =
            (Step::new(&rule, &cosines, &Penalty::none(k))?, Factor::zeros(k, k)?);
        update_factor(&mut shares, &targets, &step, None, workers)?;
        let fitted = product(shares.view(), &cosines, workers)?;
        let term = |a, b| shares[(a, b)] * (fitted[(a, b)] - 2.0 * cosines[(a, b)]);
        let misfit = |a| (1.0 + (0..k).map(|b| term(a, b)).sum::<f64>()).max(0.0);
        let misfits = (0..k).map(misfit).collect();
        shares.update(|a, b, share| over(share * lengths[a], b));
        Ok(StandIns { shares, misfits })
    }

    /// Adds `shares[b]` times column a to each column b, and empties column a.
    fn fold(&mut self, a: usize, shares: &[f64], workers: &Workers) -> Result<()> {
        let k = shares.len();
        let step =
            Factor::from_fn(k, k, |c, b| if c == a { shares[b] } else { f64::from(c == b) })?;
        self.mixing = product(self.mixing.view(), &step, workers)?;
        self.gram = inner(step.view(), product(self.gram.view(), &step, workers)?.view(), workers)?;
        Ok(())
    }
}

/// The Gram matrix of a factor whose row i counts `(totals[i] / mean)^(β-2)` times its weight.
/// The mean is that of the totals, unless it is given with the weights.
pub fn curved_gram<T: Real>(
    factor: &Factor<T>,
    totals: &[f64],
    rows: Option<(f64, Option<&[f64]>)>,
    beta: f64,
    workers: &Workers,
) -> Result<Factor<f64>> {
    let (mean, weights) =
        rows.unwrap_or_else(|| (totals.iter().sum::<f64>() / totals.len() as f64, None));
    if beta == 2.0 && weights.is_none() {
        return inner(factor.view(), factor.view(), workers);
    }
    let root = |i: usize| {
        let curvature = (totals[i] / mean).max(FAINT).powf(beta.clamp(0.0, 4.0) - 2.0);
        (curvature * weights.map_or(1.0, |weights| weights[i])).sqrt()
    };
    let mut curved = scaled::<T, T>(factor, None, workers)?;
    for_tiles(&mut curved, 256, workers, |rows, tile| {
        scale_rows(tile, &Vec::from_iter(rows.map(root)));
    })?;
    inner(curved.view(), curved.view(), workers)
}

/// [`curved_gram`] of W, given the mean total of a row of the model.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct WeightGram<'a, T: Real> {
    model: Model<'a, T>,
    total: f64,
}

impl<T: Real> Pass for WeightGram<'_, T> {
    type Sums = Factor<f64>;

    fn run(&self, block: &mut Block, sums: &mut Factor<f64>) -> Result<()> {
        let weights = Weights::take(block, &self.model)?;
        let (w, h, workers) = (&weights.current, &*self.model.components, &block.workers);
        let (mut totals, masses) = (zeros(w.rows())?, column_totals(h, h, workers)?.sums);
        dots(&mut totals, w.view(), Factor::from_row(&masses)?.view().values());
        let rows = Some((self.total, block.weights));
        *sums = curved_gram(w, &totals, rows, self.model.loss.beta, workers)?;
        weights.put_back(block);
        Ok(())
    }
}
