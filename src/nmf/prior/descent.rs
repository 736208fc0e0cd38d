//! One iteration: multiplicative updates of both factors with momentum, as without a prior, and
//! then an update of the hyperparameters.

use super::hyperparameters::{Hyperparameters, Point, Side};
use crate::exec::Source;
use crate::linalg::{FactorPrior, SETBACK, Update, column_totals, scaled, update_components};
use crate::matrix::{Factor, Tallies};
use crate::model::{Constraint, Model, Penalty, Prior, Terms};
use crate::nmf::descent::{Descent, Problem, Reached};
use crate::nmf::run::Start;
use crate::passes::{Evidence, EvidencePass, GradientPass, GradientSums};
use crate::runtime::{Real, Result, Workers};

/// Updates of the factors for each of the hyperparameters: the fewest, and the most, which a
/// matrix gets if it is so small that they take no time that anyone would notice.
const ALTERNATIONS: (f64, f64) = (3.0, 8.0);
/// The observed entries that those of an iteration may visit between them.
const SMALL: f64 = 2e5;
/// The shares that the stopping rule is shown of the factors' gain, which is then about that of one
/// update, and of the objective's drift, which goes on long after the predictions have settled.
const SHOWN: (f64, f64) = (0.3, 0.1);

/// What a descent has learnt, which the next one goes on from.
pub struct Learning {
    pub hyperparameters: Hyperparameters,
    /// The share of the prior that each column gets.
    pub trust: Vec<f64>,
    /// The last iteration's.
    pub objective: Option<f64>,
}

impl Learning {
    fn on_columns<'a, T: Real>(
        &'a self,
        prior: &Prior,
        workers: &'a Workers,
    ) -> Result<FactorPrior<'a, T>> {
        FactorPrior::new(prior, &self.trust, None, workers)
    }
}

pub struct PriorDescent<'a, T: Real> {
    problem: &'a Problem<'a>,
    learning: &'a mut Learning,
    /// H where the last plain update ended, and where momentum carried it.
    plain: Factor<T>,
    ahead: Factor<T>,
    /// The known components, at the scale that they have drifted to.
    constraint: Constraint,
    fixed_scales: Vec<f64>,
    component_sums: Vec<f64>,
    sums: GradientSums<T>,
    evidence: Evidence<T>,
    /// Updates since the objective last rose, in effect.
    run: f64,
    /// What the stopping rule is shown. The hyperparameters' fixed point is near the objective's
    /// minimum and not at it, so this falls whichever way the objective moves.
    travelled: f64,
}

impl<'a, T: Real> PriorDescent<'a, T> {
    pub fn new(
        problem: &'a Problem,
        learning: &'a mut Learning,
        start: Start<T>,
        workers: &Workers,
    ) -> Result<Self> {
        let (ahead, known) = (start.components, problem.constraint.fixed());
        let totals = column_totals(&ahead, &ahead, workers)?;
        let fixed_scales = Vec::from_iter(totals.products[..known].iter().map(|sum| sum.sqrt()));
        Ok(Self {
            problem,
            travelled: learning.objective.unwrap_or_default(),
            learning,
            plain: scaled(&ahead, None, workers)?,
            ahead,
            constraint: Constraint::default(),
            fixed_scales,
            component_sums: totals.sums,
            sums: GradientSums { w: start.w_totals, ..GradientSums::default() },
            evidence: Evidence::default(),
            run: 0.0,
        })
    }

    fn update(&self) -> Update {
        // The prior keeps every entry off zero, so there is no floor.
        Update::accelerated(self.problem.loss, self.run, 0.0, 0.0)
    }

    /// Updates each factor once, and describes the point that it started from.
    fn alternate(&mut self, source: &mut Source, last: Option<&Point>) -> Result<Point> {
        let (&Problem { scaling, loss, .. }, workers) = (self.problem, &source.workers.clone());
        let [on_w, on_h] = self.learning.hyperparameters.priors();
        let pass = GradientPass {
            model: Model::with_prior(scaling, loss, &self.ahead, on_w),
            terms: Terms::exact::<T>(loss.divergence),
            component_sums: self.component_sums.clone(),
            update: self.update(),
            with_loss: true,
            with_gradient: true,
        };
        source.run_into(&pass, &mut self.sums)?;

        let of_h = self.learning.on_columns(&on_h, workers)?.deviations(&self.ahead)?;
        let deviations = [&self.sums.deviations, &of_h].map(Side::centred);
        let point = Point { loss: self.sums.loss, deviations };
        let (hyperparameters, [sums, rows]) =
            (&mut self.learning.hyperparameters, &self.sums.means);
        hyperparameters.sides[0].set_means(sums.iter().zip(rows).map(|(sum, rows)| sum / rows));
        let objective = hyperparameters.penalised(&point);
        let has_risen = |last: &Point| objective > hyperparameters.penalised(last);
        self.run = match last.map(has_risen) {
            Some(true) => self.run * SETBACK,
            Some(false) => self.run + 1.0,
            // New hyperparameters have changed the objective, or this is the first update.
            None => self.run + f64::from(self.learning.objective.is_some()),
        };

        let on_h = self.move_means(on_h, workers)?;
        let (exponent, sums) = (self.update().exponent, &mut self.sums);
        let factors = [&mut self.ahead, &mut sums.numerator, &mut sums.denominator];
        self.learning.on_columns(&on_h, workers)?.add_gradient(factors, exponent)?;
        let rule = (&self.update(), loss, &Penalty::none(on_h.means.len()));
        let factors = (&mut self.ahead, Some(&mut self.plain));
        self.component_sums =
            update_components(factors, self.sums.parts(), rule, &self.constraint, workers)?.sums;
        Ok(point)
    }

    /// Moves the means of H's prior to where the coming update will take those of H. Left behind,
    /// a narrow prior would hold its component's size still. A known component is the limit of that.
    fn move_means(&mut self, mut prior: Prior, workers: &Workers) -> Result<Prior> {
        let (known, factors) =
            (self.fixed_scales.len(), [&self.ahead, &self.sums.numerator, &self.sums.denominator]);
        let [numerators, denominators] =
            self.learning.on_columns(&prior, workers)?.next_means(factors)?;
        let exponent = self.problem.loss.safe_exponent();
        let side = &mut self.learning.hyperparameters.sides[1];
        let step = |ratio: f64| ratio.powf(exponent).clamp(0.5, 2.0);
        side.set_means(
            prior
                .means
                .iter()
                .enumerate()
                .map(|(a, mean)| mean * step(numerators[a] / denominators[a] / mean)),
        );
        prior.means.clone_from(&side.means);
        if known > 0 {
            let numerators = column_totals(&self.ahead, &self.sums.numerator, workers)?.products;
            let denominators =
                column_totals(&self.ahead, &self.sums.denominator, workers)?.products;
            for (a, scale) in
                self.fixed_scales.iter_mut().enumerate().filter(|(a, _)| denominators[*a] > 0.0)
            {
                *scale = (*scale * step(numerators[a] / denominators[a])).max(1e-6);
            }
            self.constraint = self
                .problem
                .constraint
                .map(|fixed| scaled(fixed, Some(&self.fixed_scales), workers))?;
        }
        Ok(prior)
    }

    /// For each component, the most that one column adds to the curvature of a row's loss in
    /// `w / mean`, on average, and what all columns add.
    fn curvatures(&self, point: &Point) -> Vec<[f64; 2]> {
        let mut found = vec![[0.0_f64; 2]; self.ahead.width()];
        for j in 0..self.ahead.rows() {
            let entries = self.ahead.row(j).iter().zip(self.evidence.curvatures.row(j));
            for ([most, all], (h, curvature)) in found.iter_mut().zip(entries) {
                let own = curvature.wide() * h.wide() * h.wide();
                (*most, *all) = (most.max(own), *all + own);
            }
        }
        // Those sums over the rows are weighted by `(w / mean)²`.
        let squares = point.deviations[0].iter().map(|sums| self.problem.weight + 2.0 * sums[1]);
        found.iter().zip(squares).map(|(sums, squares)| sums.map(|sum| sum / squares)).collect()
    }

    fn weigh_evidence(&mut self, source: &mut Source) -> Result<[Tallies<3>; 2]> {
        let (&Problem { scaling, loss, .. }, h) = (self.problem, &self.ahead);
        let [on_w, on_h] = self.learning.hyperparameters.priors();
        source.run_into(
            &EvidencePass(Model::with_prior(scaling, loss, h, on_w)),
            &mut self.evidence,
        )?;
        let of_h = self
            .learning
            .on_columns(&on_h, &source.workers)?
            .evidence([h, &self.evidence.curvatures])?;
        Ok([std::mem::take(&mut self.evidence.of_w), of_h])
    }
}

impl<T: Real> Descent<T> for PriorDescent<'_, T> {
    fn step(&mut self, source: &mut Source) -> Result<Reached> {
        let affordable = SMALL / self.learning.hyperparameters.observed;
        let first = self.alternate(source, None)?;
        let mut point = first.clone();
        for _ in 1..affordable.clamp(ALTERNATIONS.0, ALTERNATIONS.1) as usize {
            point = self.alternate(source, Some(&point))?;
        }
        let evidence = self.weigh_evidence(source)?;
        let curvatures = self.curvatures(&point);
        let Learning { hyperparameters, objective: last, .. } = &mut *self.learning;
        let objective = hyperparameters.objective(&point, &evidence);
        let gain = hyperparameters.penalised(&point) / hyperparameters.penalised(&first);
        hyperparameters.learn(&point, &evidence);
        hyperparameters.tether(&curvatures);
        self.travelled = last.replace(objective).map_or(objective, |last| {
            let drift = (objective / last).min(last / objective);
            self.travelled * gain.powf(SHOWN.0).min(drift.powf(SHOWN.1))
        });
        Ok(Reached { loss: point.loss, objective: self.travelled, is_progress: true })
    }

    fn finish(mut self: Box<Self>, _: &Workers) -> Result<Start<T>> {
        self.constraint.enforce(&mut self.plain);
        Ok(Start { components: self.plain, w_totals: self.sums.w })
    }
}
