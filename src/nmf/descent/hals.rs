//! Frobenius: several coordinate sweeps for each product (Gillis and Glineur 2012).

use super::extrapolation::Extrapolation;
use super::volume::Tangent;
use super::{Descent, Problem, Reached};
use crate::exec::Source;
use crate::linalg::{
    Momentum, QuadraticStep, Rule, Totals, column_totals, quadratic_loss, scaled, update_within,
};
use crate::matrix::{ColumnTotals, Factor};
use crate::model::Model;
use crate::nmf::backgrounds::BackgroundFit;
use crate::nmf::run::Start;
use crate::passes::{QuadraticPass, QuadraticSums};
use crate::runtime::{Real, Result, Workers};
use std::borrow::Cow::Borrowed;

/// The share of the products' time that each factor's sweeps may take.
const SWEEP_SHARE: f64 = 0.25;
const FEWEST_SWEEPS: f64 = 2.0;
const MOST_SWEEPS: f64 = 8.0;

pub struct Hals<'a, T: Real> {
    problem: &'a Problem<'a>,
    /// The best H so far, its totals, and those of the W that it was fitted to.
    best: Factor<T>,
    best_totals: [ColumnTotals; 2],
    /// The H that the next W is fitted to.
    ahead: Factor<T>,
    ahead_totals: Totals,
    candidate: Factor<T>,
    sums: QuadraticSums<T>,
    backgrounds: Option<BackgroundFit<T>>,
    extrapolation: Extrapolation,
    /// For W, and for H.
    sweeps: [usize; 2],
}

impl<'a, T: Real> Hals<'a, T> {
    pub fn new(problem: &'a Problem, start: Start<T>, source: &mut Source) -> Result<Self> {
        let backgrounds = BackgroundFit::new(source, problem, &start.components)?;
        let (best, workers) = (start.components, &source.workers);
        let (columns, k) = best.shape();
        let ahead_totals = Totals::of(&best, workers)?;
        // From the values alone, so that a sparse matrix and its dense twin take the same steps.
        let products =
            2.0 * (problem.weight * columns as f64).min(5.0 * problem.statistics.positives);
        let sweeps = |rows: f64| {
            (SWEEP_SHARE * products / (rows * k as f64)).clamp(FEWEST_SWEEPS, MOST_SWEEPS) as usize
        };
        Ok(Self {
            problem,
            best_totals: [start.w_totals, ahead_totals.columns.clone()],
            ahead: scaled(&best, None, workers)?,
            ahead_totals,
            candidate: Factor::zeros(columns, k)?,
            best,
            sums: QuadraticSums::default(),
            backgrounds,
            extrapolation: Extrapolation::default(),
            sweeps: [sweeps(problem.weight), sweeps(columns as f64)],
        })
    }

    /// Goes on from the best H, with no extrapolation.
    fn return_to_best(&mut self, source: &Source) -> Result<()> {
        self.ahead.view_mut().copy_from(self.best.view());
        self.ahead_totals = Totals::of(&self.best, &source.workers)?;
        Ok(())
    }
}

impl<T: Real> Descent<T> for Hals<'_, T> {
    fn step(&mut self, source: &mut Source) -> Result<Reached> {
        let Problem { normalization, statistics, constraint, .. } = *self.problem;
        let k = self.best.width();

        let penalty =
            normalization.penalties(&self.best_totals[0], &self.ahead_totals.columns).on_w;
        let pass = QuadraticPass {
            model: Model { penalty, ..self.problem.model(&self.ahead) },
            gram: Borrowed(&self.ahead_totals.gram),
            rule: if constraint.sums_to_one {
                Rule::Simplex { count: self.sweeps[0] }
            } else {
                Rule::Sweeps { order: (0..k).collect(), count: self.sweeps[0] }
            },
            momentum: Some(self.extrapolation.of_w()),
        };
        let squares = match &mut self.backgrounds {
            Some(backgrounds) => {
                statistics.squares + backgrounds.run(source, pass, &mut self.sums)?
            }
            None => source.run_into(&pass, &mut self.sums).map(|()| statistics.squares)?,
        };
        let (QuadraticSums { cross, w, .. }, workers) = (&self.sums, &source.workers);

        let with_volume = Tangent::at(self.problem, &self.ahead_totals.gram, workers)?
            .map(|volume| volume.added_to((&w.gram, cross), &self.ahead, workers))
            .transpose()?;
        let (gram, targets) = with_volume.as_ref().map_or((&w.gram, cross), |(a, b)| (a, b));
        let rule = Rule::Sweeps { order: (constraint.fixed()..k).collect(), count: self.sweeps[1] };
        let step = QuadraticStep::new(
            &rule,
            gram,
            &normalization.penalties(&w.columns, &self.ahead_totals.columns).on_h,
        )?;
        let momentum = Momentum {
            size: self.extrapolation.size,
            previous: &self.best,
            plain: &mut self.candidate,
        };
        let movable = constraint.movable(0..cross.rows());
        let updated =
            update_within(movable, &mut self.ahead, targets, &step, Some(momentum), workers)?;
        let (loss, volume) = match Tangent::at(self.problem, &updated.totals.gram, workers)? {
            None => (updated.loss(squares, &w.gram), 0.0),
            Some(Tangent { value, .. }) => {
                let fitted = column_totals(&self.candidate, cross, workers)?.products.iter().sum();
                (quadratic_loss(squares, fitted, &updated.totals.gram, &w.gram), value)
            }
        };
        let objective =
            loss + volume + normalization.penalties(&w.columns, &updated.totals.columns).total;

        let (is_kept, reached) = self.extrapolation.judge(loss, objective);
        if is_kept {
            std::mem::swap(&mut self.best, &mut self.candidate);
            self.best_totals = [w.columns.clone(), updated.totals.columns];
            self.ahead_totals = updated.ahead;
        } else {
            self.return_to_best(source)?;
        }
        Ok(reached)
    }

    fn finish(self: Box<Self>, _: &Workers) -> Result<Start<T>> {
        let [w_totals, _] = self.best_totals;
        Ok(Start { components: self.best, w_totals })
    }
}
