//! Weighted least squares: HALS with a Gram matrix for each row and each column. Under Huber's loss
//! the weights are renewed for each factor, which bounds the loss from above.

use super::extrapolation::Extrapolation;
use super::{Descent, Problem, Reached};
use crate::exec::Source;
use crate::linalg::{column_totals, extrapolate, scaled, sweep_each_row, triangle};
use crate::matrix::{ColumnTotals, Factor};
use crate::model::{Missing, Model};
use crate::nmf::run::Start;
use crate::passes::{NormalPass, NormalSums};
use crate::runtime::{Real, Result, Workers};

const SWEEPS: usize = 3;
/// With more components, the Gram matrices cost more than the multiplicative updates they save.
const MOST_COMPONENTS: usize = 32;
/// The values that the Gram matrices may take: for each observed entry, and in any case.
const AFFORDABLE: (f64, f64) = (4.0, 1e6);

/// Where most entries are missing, it takes this many for each entry of the factors. With fewer,
/// exact steps run off to huge values that fit them, which ratios are too slow to reach.
const DETERMINED: f64 = 5.0;

pub struct WeightedHals<'a, T: Real> {
    problem: &'a Problem<'a>,
    /// The best H so far, and the totals of the last W.
    best: Factor<T>,
    w_totals: ColumnTotals,
    /// The H that the next W is fitted to.
    ahead: Factor<T>,
    sums: NormalSums<T>,
    extrapolation: Extrapolation,
}

impl<'a, T: Real> WeightedHals<'a, T> {
    /// Whether this descent suits the problem, for an Hᵀ of this shape.
    pub fn suits(problem: &Problem, (columns, k): (usize, usize)) -> bool {
        let Problem { loss, statistics, weight, .. } = *problem;
        let (lines, entries) = (weight + columns as f64, weight * columns as f64);
        let observed = match loss.missing {
            Missing::Unstored => statistics.positives,
            _ => statistics.positives.max(entries - statistics.nans),
        };
        loss.divergence.is_of_residual()
            && !problem.constraint.sums_to_one
            && k <= MOST_COMPONENTS
            && lines * triangle(k) as f64 <= AFFORDABLE.0 * observed + AFFORDABLE.1
            && observed >= (0.5 * entries).min(DETERMINED * k as f64 * lines)
    }

    pub fn new(problem: &'a Problem, mut start: Start<T>, workers: &Workers) -> Result<Self> {
        problem.constraint.enforce_mask(&mut start.components);
        Ok(Self {
            problem,
            ahead: scaled(&start.components, None, workers)?,
            best: start.components,
            w_totals: start.w_totals,
            sums: NormalSums::default(),
            extrapolation: Extrapolation::default(),
        })
    }
}

impl<T: Real> Descent<T> for WeightedHals<'_, T> {
    fn step(&mut self, source: &mut Source) -> Result<Reached> {
        let Problem { scaling, loss, normalization, constraint, .. } = *self.problem;
        let (workers, size) = (&source.workers.clone(), self.extrapolation.size);

        let h_totals = column_totals(&self.ahead, &self.ahead, workers)?;
        let penalty = normalization.penalties(&self.w_totals, &h_totals).on_w;
        let model = Model::new(scaling, loss, &self.ahead, penalty);
        let momentum = self.extrapolation.of_w();
        source.run_into(&NormalPass { model, sweeps: SWEEPS, momentum }, &mut self.sums)?;
        self.w_totals.clone_from(&self.sums.w);

        constraint.movable(0..self.ahead.rows()).bar(self.sums.targets.view_mut());
        let (sides, sweeps) =
            ([&self.sums.targets, &self.sums.grams], (constraint.fixed(), SWEEPS));
        let penalty = normalization.penalties(&self.w_totals, &h_totals).on_h;
        let loss =
            self.sums.loss + sweep_each_row(&mut self.ahead, sides, &penalty, sweeps, workers)?;
        let h_totals = column_totals(&self.ahead, &self.ahead, workers)?;
        let objective = loss + normalization.penalties(&self.w_totals, &h_totals).total;

        let (is_kept, reached) = self.extrapolation.judge(loss, objective);
        if is_kept {
            extrapolate(self.ahead.view_mut(), self.best.view_mut(), size);
        } else {
            self.ahead.view_mut().copy_from(self.best.view());
        }
        Ok(reached)
    }

    fn finish(self: Box<Self>, _: &Workers) -> Result<Start<T>> {
        Ok(Start { components: self.best, w_totals: self.w_totals })
    }
}
