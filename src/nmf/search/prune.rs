//! Dropping the components that the others can best stand in for.
//!
//! The divergence is about `½ Σ y^(β-2) (x - y)²`. With each y replaced by the product of its row's
//! and its column's totals, the cost of a change follows from two small Gram matrices.

use crate::exec::Source;
use crate::linalg::{
    QuadraticStep, Rule, curved_gram, inner, product, times_vector, update_factor,
};
use crate::matrix::Factor;
use crate::model::Penalty;
use crate::nmf::descent::Problem;
use crate::nmf::run::Start;
use crate::passes::{GramOfW, MixW};
use crate::runtime::{Real, Result, Workers};

/// Of coordinate descent, to write a component in terms of the others.
const SWEEPS: usize = 30;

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
    let (width, fixed) = (h.width(), problem.constraint.fixed());
    let totals = times_vector(h, &start.w_totals.sums)?;
    let total = totals.iter().sum::<f64>() / problem.weight;
    let mut sides = [
        Side::new(source.run(&GramOfW { model: problem.model(h), total })?)?,
        Side::new(curved_gram(
            h,
            &totals,
            (None, source.column_levels()),
            problem.loss.divergence,
            workers,
        )?)?,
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
        // Rows of W that sum to 1 cannot give their scale to H.
        let choices = free.flat_map(|a| [(1, a), (0, a)]);
        let choices = choices.filter(|&(side, _)| side == 1 || !problem.constraint.sums_to_one);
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
    let mut components = product(h.view(), &sides[1].mixing.select(&order)?, workers)?;
    problem.constraint.enforce_mask(&mut components);
    let w_totals = source.run(&MixW { model: problem.model(h), mixing, keeps: false })?;
    Ok(Some(Start { components, w_totals }))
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
            (QuadraticStep::new(&rule, &cosines, &Penalty::none(k))?, Factor::zeros(k, k)?);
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
