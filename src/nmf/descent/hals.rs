//! Frobenius: several coordinate sweeps for each product (Gillis and Glineur 2012), with
//! extrapolation that backs off when the objective rises (Ang and Gillis 2019).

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
/// The extrapolation starts at this size and grows with each success, up to a ceiling. A failure
/// divides it by the setback and lowers the ceiling, which recovers more slowly.
const FIRST_SIZE: f64 = 0.5;
const GROWTH: f64 = 1.05;
const SETBACK: f64 = 1.5;
const RECOVERY: f64 = 1.01;

pub struct Hals<'a, T: Real> {
    problem: &'a Problem<'a>,
    /// The best H so far, its totals, and those of the W that it was fitted to.
    best: Factor<T>,
    best_totals: [ColumnTotals; 2],
    reached: Option<(f64, f64)>,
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

/// The size of the extrapolation.
#[derive(Clone, Copy)]
pub struct Extrapolation {
    pub size: f64,
    ceiling: f64,
    /// Whether the next step is a plain one, which cannot fail.
    pub is_paused: bool,
}

impl Default for Extrapolation {
    fn default() -> Self {
        Self { size: FIRST_SIZE, ceiling: 1.0, is_paused: true }
    }
}

impl Extrapolation {
    /// Whether a step to `objective` that was kept tells of convergence, after the loss and objective
    /// that were `reached`. A plain step from a spoilt W may end a little above, and be on its way.
    pub fn is_progress(&self, objective: f64, reached: Option<(f64, f64)>) -> bool {
        reached.is_none_or(|(_, best)| objective <= best || self.size < 0.05)
    }

    pub fn speed_up(&mut self) {
        self.size = (self.size * GROWTH).min(self.ceiling);
        self.ceiling = (self.ceiling * RECOVERY).min(1.0);
        self.is_paused = false;
    }

    pub fn back_off(&mut self) {
        *self = Self { size: self.size / SETBACK, ceiling: self.size, is_paused: true };
    }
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
            (SWEEP_SHARE * products / (rows * k as f64)).clamp(
                std::env::var("RF_SW").map_or(FEWEST_SWEEPS, |v| v.parse().unwrap()),
                MOST_SWEEPS,
            ) as usize
        };
        Ok(Self {
            problem,
            best_totals: [start.w_totals, ahead_totals.columns.clone()],
            reached: None,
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
        let (k, was_plain) = (self.best.width(), self.extrapolation.is_paused);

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
            momentum: Some(if was_plain { 0.0 } else { self.extrapolation.size }),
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

        if let Some((loss, best)) = self.reached.filter(|&(_, best)| objective > best && !was_plain)
        {
            self.extrapolation.back_off();
            self.return_to_best(source)?;
            return Ok(Reached { loss, objective: best, is_progress: false });
        }
        let is_progress = self.extrapolation.is_progress(objective, self.reached);
        std::mem::swap(&mut self.best, &mut self.candidate);
        self.best_totals = [w.columns.clone(), updated.totals.columns];
        (self.ahead_totals, self.reached) = (updated.ahead, Some((loss, objective)));
        self.extrapolation.speed_up();
        Ok(Reached { loss, objective, is_progress })
    }

    fn finish(self: Box<Self>, _: &Workers) -> Result<Start<T>> {
        let [w_totals, _] = self.best_totals;
        Ok(Start { components: self.best, w_totals })
    }
}
