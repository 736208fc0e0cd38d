//! Every other loss: over-relaxed multiplicative updates, with Nesterov's momentum on the
//! logarithms of the factors.
//!
//! Both factors move ahead together, and then take plain steps in turn. Were H fitted to a W that
//! had moved ahead, the momentum would count twice, and be unstable above one half.

use super::{Descent, Problem, Reached};
use crate::exec::Source;
use crate::linalg::{SETBACK, Update, column_totals, remove_floor, scaled, update_components};
use crate::matrix::{ColumnTotals, Factor};
use crate::model::{Model, Terms};
use crate::nmf::run::Start;
use crate::passes::{GradientPass, GradientSums, RescaleW};
use crate::runtime::{Real, Result, Workers};

/// The floor starts this high, so that components can change their minds, and sinks with the gains.
const HIGHEST_FLOOR: f64 = 1e-2;
/// An iteration on fewer positive entries than this updates the factors several times, since that
/// costs no time that anyone would notice.
const SMALL: f64 = 1e5;
const MOST_ALTERNATIONS: f64 = 4.0;
/// Rises after which there is nothing more to gain, if none is made good.
const MAX_FAILURES: usize = 8;

pub struct Multiplicative<'a, T: Real> {
    problem: &'a Problem<'a>,
    /// H where the last plain update ended, and where momentum carried it.
    plain: Factor<T>,
    ahead: Factor<T>,
    /// Of W, and of `ahead`.
    totals: [ColumnTotals; 2],
    sums: GradientSums<T>,
    /// The last objective, and the least so far.
    objectives: [f64; 2],
    /// Iterations since the objective last rose, in effect.
    run: f64,
    failures: usize,
    floor: f64,
    floor_ceiling: f64,
}

impl<'a, T: Real> Multiplicative<'a, T> {
    pub fn new(problem: &'a Problem, start: Start<T>, workers: &Workers) -> Result<Self> {
        let mut ahead = start.components;
        problem.constraint.enforce_mask(&mut ahead);
        Ok(Self {
            problem,
            plain: scaled(&ahead, None, workers)?,
            totals: [start.w_totals, column_totals(&ahead, &ahead, workers)?],
            ahead,
            sums: GradientSums::default(),
            objectives: [f64::INFINITY; 2],
            run: 0.0,
            failures: 0,
            floor: problem.lowest_floor(),
            // Below β = 1, a floor under the large entries would swamp the small ones.
            floor_ceiling: if problem.loss.divergence.weighs_faint_entries() {
                0.0
            } else {
                HIGHEST_FLOOR
            },
        })
    }

    fn update(&self) -> Update {
        let flush = T::min_positive_value().wide().powf(0.7);
        Update::accelerated(self.problem.loss, self.run, self.floor, flush)
    }

    /// Brings H back to unit length once momentum has moved too much scale between the factors.
    fn rebalance(&mut self, source: &mut Source) -> Result<()> {
        let is_adrift = |squares: &f64| *squares > 0.0 && !(1e-10..1e10).contains(squares);
        let (squares, fixed) = (&self.totals[1].products, self.problem.constraint.fixed());
        if self.problem.constraint.sums_to_one || !squares[fixed..].iter().any(is_adrift) {
            return Ok(());
        }
        let length =
            |a: usize| if a >= fixed && is_adrift(&squares[a]) { squares[a].sqrt() } else { 1.0 };
        let scales = Vec::from_iter((0..squares.len()).map(length));
        let inverses = Vec::from_iter(scales.iter().map(|scale| scale.recip()));
        for factor in [&mut self.plain, &mut self.ahead] {
            *factor = scaled(factor, Some(&inverses), &source.workers)?;
        }
        self.totals[0].scale(&scales);
        self.totals[1].scale(&inverses);
        source.run(&RescaleW { floors: vec![0.0; scales.len()], scales, is_single: T::IS_SINGLE })
    }

    /// Sets the extrapolation by how the objective moved, and says whether that is evidence of convergence.
    fn judge(&mut self, objective: f64) -> bool {
        let [last, least] = self.objectives;
        self.objectives = [objective, objective.min(least)];
        if objective > last {
            self.run *= SETBACK;
            self.failures += 1;
            self.floor_ceiling *= SETBACK;
        } else {
            self.run += 1.0;
            self.failures *= usize::from(objective > least);
        }
        // The floor must cost less than an iteration gains, and much less than the loss that is
        // left.
        let affordable = ((least - objective) / (2.0 * objective))
            .min(0.03 * objective / self.problem.magnitude());
        self.floor = affordable.min(self.floor_ceiling).max(self.problem.lowest_floor());
        objective <= least || self.failures >= MAX_FAILURES
    }
}

impl<T: Real> Multiplicative<'_, T> {
    /// Updates each factor once.
    fn alternate(&mut self, source: &mut Source) -> Result<Reached> {
        let Problem { loss, normalization, .. } = *self.problem;
        let penalty = normalization.penalties(&self.totals[0], &self.totals[1]).on_w;
        let pass = GradientPass {
            model: Model { penalty, ..self.problem.model(&self.ahead) },
            terms: Terms::exact::<T>(loss.divergence),
            component_sums: self.totals[1].sums.clone(),
            update: self.update(),
            with_loss: true,
            with_gradient: true,
        };
        source.run_into(&pass, &mut self.sums)?;
        self.totals[0] = self.sums.w.clone();
        let objective =
            self.sums.loss + normalization.penalties(&self.sums.before, &self.totals[1]).total;
        let is_progress = self.judge(objective);

        let rule =
            (&self.update(), loss, &normalization.penalties(&self.totals[0], &self.totals[1]).on_h);
        let factors = (&mut self.ahead, Some(&mut self.plain));
        self.totals[1] = update_components(
            factors,
            self.sums.parts(),
            rule,
            self.problem.constraint,
            &source.workers,
        )?;
        self.rebalance(source)?;
        Ok(Reached { loss: self.sums.loss, objective, is_progress })
    }
}

impl<T: Real> Descent<T> for Multiplicative<'_, T> {
    fn step(&mut self, source: &mut Source) -> Result<Reached> {
        let alternations = (SMALL / self.problem.statistics.positives).min(MOST_ALTERNATIONS);
        for _ in 1..alternations as usize {
            self.alternate(source)?;
        }
        self.alternate(source)
    }

    fn finish(mut self: Box<Self>, workers: &Workers) -> Result<Start<T>> {
        let [w_totals, _] = self.totals;
        // Far from convergence, an entry on the floor may yet be wanted.
        let floor = (self.floor.min(1e-3), &w_totals.sums[..]);
        self.problem.constraint.enforce(&mut self.plain);
        remove_floor(&mut self.plain, self.problem.constraint.fixed(), floor, workers)?;
        Ok(Start { components: self.plain, w_totals })
    }
}
