//! The multiplicative half-steps for any β, and the loss itself.

use super::objective::{Loss, Model, Penalty, Prior, column_totals};
use super::quadratic::quadratic_loss;
use super::slopes::{Cells, Visited};
use super::update::{Step, Update};
use super::weights::Weights;
use crate::error::Result;
use crate::kernels::{ColumnTotals, PriorTerms, Statistics, Tallies, Terms, rescale};
use crate::matrix::{Factor, padded};
use crate::parallel::{Workers, steps};
use crate::simd::Real;
use crate::source::{Block, Pass, Source, Sums, TILE_ROWS};
use crate::tall::{self, TOUCH, inner};
use serde::{Deserialize, Serialize};

/// Updates W, and answers with what the update of H needs.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct CellPass<'a, T: Real> {
    pub model: Model<'a, T>,
    pub terms: Terms,
    /// The sum of each component of H.
    pub component_sums: Vec<f64>,
    pub update: Update,
    pub with_loss: bool,
    /// False when H is held fixed.
    pub with_slopes: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct SlopeSums<T: Real> {
    /// The pulls, transposed, times the new W.
    pub pull: Factor<T>,
    /// Likewise; empty if the loss has a constant push.
    pub push: Factor<T>,
    /// Of the new W.
    pub weights: ColumnTotals,
    /// The loss where the update began, momentum included, and W's totals there.
    pub loss: f64,
    pub before: ColumnTotals,
    /// If W has a prior, its deviations there, and the sums for its new means.
    pub deviations: Tallies<4>,
    pub means: Tallies<2>,
}

impl<T: Real> Sums for SlopeSums<T> {
    fn add(&mut self, later: Self) {
        self.pull.add(&later.pull);
        self.push.add(&later.push);
        self.weights.add(&later.weights);
        self.loss += later.loss;
        self.before.add(&later.before);
        self.deviations.add(later.deviations);
        self.means.add(later.means);
    }
}

impl<T: Real> Pass for CellPass<'_, T> {
    type Sums = SlopeSums<T>;

    fn run(&self, block: &mut Block, sums: &mut Self::Sums) -> Result<()> {
        let Model { units, loss, penalty, .. } = &self.model;
        let mut weights = Weights::take(block, &self.model)?;
        // A sparse block whose zeros must be visited has no use for a transpose.
        let is_dense = block.matrix.layout().is_none();
        let x = if is_dense || (self.with_slopes && loss.is_sparse()) {
            block.read_often(units)
        } else {
            block.read(units)
        }?;
        let cells =
            Cells { x: &x, h: self.model.components.view(), loss: *loss, terms: self.terms };
        let step = Step::new(&self.update, *loss, penalty, &self.component_sums)?;
        let parameters = self.model.prior.as_ref().map(Prior::parameters).transpose()?;
        let trust = parameters.as_ref().map(|_| weights.take_trust(&x, *loss)).transpose()?;
        let prior = parameters.as_ref().zip(trust.as_deref()).map(|(parameters, trust)| {
            PriorTerms { parameters: parameters.view(), trust, weights: x.weights }
        });
        let (w, previous) = if self.update.momentum.is_some() {
            weights.with_previous(block).map(|(current, previous)| (current, Some(previous)))?
        } else {
            (&mut weights.current, None)
        };
        let loss_sums = self.with_loss.then_some(&self.component_sums[..]);
        Visited {
            loss: sums.loss,
            totals: [sums.before, sums.weights],
            deviations: sums.deviations,
            means: sums.means,
        } = cells.visit_rows_under(prior, w, previous, Some(&step), loss_sums)?;
        if self.with_slopes {
            cells.sum_columns(w, [&mut sums.pull, &mut sums.push])?;
        }
        weights.keep_trust(trust);
        weights.put_back(block);
        Ok(())
    }
}

/// The loss of the blocks' W, with the rows' weights.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Divergence<'a, T: Real> {
    pub model: Model<'a, T>,
    pub terms: Terms,
    /// Whether a Frobenius loss may come from Gram matrices, less `½ ‖X‖²`.
    pub by_gram: bool,
}

impl<T: Real> Pass for Divergence<'_, T> {
    type Sums = f64;

    fn run(&self, block: &mut Block, sum: &mut f64) -> Result<()> {
        let mut weights = Weights::take(block, &self.model)?;
        let (x, h, w) =
            (block.read::<T>(&self.model.units)?, &*self.model.components, &mut weights.current);
        *sum = if self.by_gram {
            let weighted = x.weigh(w)?;
            let cross =
                column_totals(&x.times(h.view())?, &weighted, &x.workers)?.products.iter().sum();
            let gram = inner(w.view(), weighted.view(), &x.workers)?;
            quadratic_loss(0.0, cross, &gram, &inner(h.view(), h.view(), &x.workers)?)
        } else {
            let cells = Cells { x: &x, h: h.view(), loss: self.model.loss, terms: self.terms };
            cells.visit_rows(w, None, None, Some(&column_totals(h, h, &x.workers)?.sums))?.0
        };
        weights.put_back(block);
        Ok(())
    }
}

/// Applies `update` to H, with the first `fixed` components held, and gives its column totals.
pub fn update_components<T: Real>(
    (h, previous): (&mut Factor<T>, Option<&mut Factor<T>>),
    sums: &SlopeSums<T>,
    (update, loss, penalty): (&Update, Loss, &Penalty),
    fixed: &Factor<T>,
    workers: &Workers,
) -> Result<ColumnTotals> {
    let (k, step) = (h.width(), Step::new(update, loss, penalty, &sums.weights.sums)?);
    let chunks = tall::chunks(h.rows(), 8 * TOUCH * padded::<T>(k));
    let mut previous = previous.map_or(Vec::new(), |previous| previous.split(&chunks)).into_iter();
    let tasks = chunks.iter().zip(h.split(&chunks)).map(|task| (task, previous.next()));
    let parts = workers.map(tasks, |((chunk, mut h), mut previous)| {
        let mut totals = ColumnTotals::new(k);
        for local in steps(0..chunk.len(), TILE_ROWS) {
            let rows = chunk.start + local.start..chunk.start + local.end;
            let push = (!loss.has_constant_push()).then(|| sums.push.view().slice(rows.clone()));
            let (mut tile, previous) =
                (h.slice_mut(local.clone()), previous.as_mut().map(|all| all.slice_mut(local)));
            rescale(tile.reborrow(), sums.pull.view().slice(rows.clone()), push, &step.rule);
            step.accelerate(tile.reborrow(), previous);
            for (local, row) in rows.enumerate().filter(|_| fixed.width() > 0) {
                tile.row_mut(local)[..fixed.width()].copy_from_slice(fixed.row(row));
            }
            totals.include(tile.view(), tile.view());
        }
        Ok(totals)
    })?;
    let mut totals = ColumnTotals::new(k);
    for part in &parts {
        totals.add(part);
    }
    Ok(totals)
}

/// A Frobenius `loss` from Gram matrices or, if that has cancelled away, from the residuals.
pub fn exact_if_cancelled<T: Real>(
    source: &mut Source,
    model: Model<T>,
    loss: f64,
    statistics: &Statistics,
) -> Result<f64> {
    /// A loss below this share of `‖X‖²` has lost too many digits.
    const CANCELLED: f64 = 1e-6;
    /// Cells that may be visited for each positive one, and in any case.
    const AFFORDABLE: (f64, f64) = (100.0, 1e8);
    let cells = source.shape().0 as f64 * source.shape().1 as f64;
    let cancelled = if T::IS_SINGLE { CANCELLED.sqrt() } else { CANCELLED };
    if loss > cancelled * statistics.squares
        || cells > AFFORDABLE.0 * statistics.positives + AFFORDABLE.1
    {
        return Ok(loss);
    }
    source.run(&Divergence { model, terms: Terms::exact::<T>(2.0), by_gram: false })
}
