//! Every other loss: multiplicative updates, with momentum on the logarithms of the factors.

use super::{Descent, Problem, Reached};
use crate::error::Result;
use crate::kernels::{ColumnTotals, Terms};
use crate::matrix::Factor;
use crate::nmf::cellwise::{CellPass, SlopeSums, Update, update_components};
use crate::nmf::objective::{Model, column_totals};
use crate::nmf::start::Start;
use crate::simd::Real;
use crate::source::Source;
use crate::tall::{for_tiles, scaled};

pub struct Multiplicative<'a, T: Real> {
    problem: &'a Problem<'a>,
    components: Factor<T>,
    previous: Factor<T>,
    fixed: Factor<T>,
    /// Of W, and of H.
    totals: [ColumnTotals; 2],
    sums: SlopeSums<T>,
    objective: f64,
    /// Iterations since momentum last failed, in effect.
    run: f64,
    /// The floor of each component of H in the last update.
    floors: Vec<f64>,
    workers: crate::parallel::Workers<'a>,
}

impl<'a, T: Real> Multiplicative<'a, T> {
    pub fn new(problem: &'a Problem, start: Start<T>, source: &Source<'a>) -> Result<Self> {
        let (components, workers) = (start.components, source.workers.clone());
        Ok(Self {
            problem,
            previous: scaled(&components, None, &workers)?,
            fixed: problem.fixed.cast()?,
            totals: [start.weight_totals, column_totals(&components, &components, &workers)?],
            floors: vec![0.0; components.width()],
            components,
            sums: SlopeSums::default(),
            objective: f64::INFINITY,
            run: 0.0,
            workers,
        })
    }

    /// The update of a factor with these totals over `rows` rows.
    fn update(&self, totals: &ColumnTotals, rows: f64) -> Update {
        // Nesterov's schedule.
        let momentum =
            (self.run / (self.run + crate::knob("NES", 3.0))).min(crate::knob("MMAX", 0.95));
        let least = T::min_positive_value().wide().powf(0.45);
        let floors =
            totals.sums.iter().map(|sum| (self.problem.floor() * sum / rows).max(least)).collect();
        let exponent = crate::knob("EXP", self.problem.loss.safe_exponent());
        Update { exponent, empty: 1.0, flush: 0.0, momentum: Some((momentum, floors)) }
    }
}

impl<T: Real> Descent<T> for Multiplicative<'_, T> {
    fn step(&mut self, source: &mut Source) -> Result<Reached> {
        let Problem { units, loss, gauge, weight, .. } = *self.problem;
        let charges = gauge.charges(&self.totals[0], &self.totals[1]);
        let pass = CellPass {
            model: Model::new(units, loss, &self.components, charges.on_w),
            terms: Terms::exact::<T>(loss.beta),
            component_sums: self.totals[1].sums.clone(),
            update: self.update(&self.totals[0], weight),
            with_loss: true,
            with_slopes: true,
        };
        source.run_into(&pass, &mut self.sums)?;
        self.totals[0] = self.sums.weights.clone();

        let objective = self.sums.loss + charges.total;
        let is_progress = objective <= self.objective || self.run < 1.0;
        if objective > self.objective {
            self.run *= crate::knob("BACK", 0.25);
        }
        self.objective = objective;

        let update = self.update(&self.totals[1], self.components.rows() as f64);
        let penalty = gauge.charges(&self.totals[0], &self.totals[1]).on_h;
        let factors = (&mut self.components, Some(&mut self.previous));
        self.totals[1] = update_components(
            factors,
            &self.sums,
            (&update, loss, &penalty),
            &self.fixed,
            &self.workers,
        )?;
        self.floors = update.momentum.map_or(Vec::new(), |(_, floors)| floors);
        self.run += f64::from(objective <= self.objective && is_progress);
        Ok(Reached { loss: self.sums.loss, objective, is_progress })
    }

    fn finish(mut self: Box<Self>) -> Start<T> {
        let (floors, first_free) = (&self.floors, self.fixed.width());
        let _ = for_tiles(&mut self.components, 0, &self.workers, |rows, mut tile| {
            for row in 0..rows.len() {
                for (value, floor) in tile.row_mut(row).iter_mut().zip(floors).skip(first_free) {
                    *value = if value.wide() > 1.5 * floor { *value } else { T::zero() };
                }
            }
        });
        let [weight_totals, _] = self.totals;
        Start { components: self.components, weight_totals }
    }
}
