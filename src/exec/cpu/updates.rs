//! The multiplicative half-steps for any β, and the loss itself.

use super::{Block, Entries, FusedProduct, HeldW, Rows, Run, Visited};
use crate::linalg::{
    FactorPrior, QuadraticStep, RatioStep, StepScratch, Totals, column_totals, inner,
    quadratic_loss,
};
use crate::matrix::Factor;
use crate::model::Model;
use crate::passes::{GradientPass, QuadraticPass, QuadraticSums, TotalLoss};
use crate::runtime::{Real, Result};

impl<T: Real> Run for GradientPass<'_, T> {
    fn run(&self, block: &mut Block, sums: &mut Self::Sums) -> Result<()> {
        let Model { scaling, loss, penalty, .. } = &self.model;
        let mut weights = HeldW::take(block, &self.model)?;
        // A sparse block whose zeros must be visited has no use for a transpose.
        let is_dense = block.matrix.layout().is_none();
        let x = if is_dense || (self.with_gradient && loss.is_sparse()) {
            block.read_often(scaling)
        } else {
            block.read(scaling)
        }?;
        let entries =
            Entries { x: &x, h: self.model.components.view(), loss: *loss, terms: self.terms };
        let mut step = RatioStep::new(&self.update, *loss, penalty, &self.component_sums)?;
        step.sums_to_one = self.model.sums_to_one;
        let trust = self.model.prior.as_ref().map(|_| weights.trust(&x, *loss)).transpose()?;
        let prior = self.model.prior.as_ref().zip(trust.as_deref());
        let prior = prior
            .map(|(prior, trust)| FactorPrior::new(prior, trust, x.sample_weights, &x.workers))
            .transpose()?;
        let prior = prior.as_ref().map(FactorPrior::terms);
        let (w, previous) = weights.with_previous(self.update.momentum.is_some(), block)?;
        let loss_sums = self.with_loss.then_some(&self.component_sums[..]);
        Visited {
            loss: sums.loss,
            totals: [sums.before, sums.w],
            deviations: sums.deviations,
            means: sums.means,
        } = entries.visit_rows(prior, w, previous, Some(&step), loss_sums)?;
        if self.with_gradient {
            entries.sum_columns(w, [&mut sums.numerator, &mut sums.denominator])?;
        }
        weights.put_back(block);
        Ok(())
    }
}

impl<T: Real> Run for TotalLoss<'_, T> {
    fn run(&self, block: &mut Block, sum: &mut f64) -> Result<()> {
        let mut weights = HeldW::take(block, &self.model)?;
        let (x, h, w) =
            (block.read::<T>(&self.model.scaling)?, &*self.model.components, &mut weights.current);
        *sum = if self.by_gram {
            let weighted = x.weigh(w)?;
            let cross =
                column_totals(&x.times(h.view())?, &weighted, &x.workers)?.products.iter().sum();
            let gram = inner(w.view(), weighted.view(), &x.workers)?;
            quadratic_loss(0.0, cross, &gram, &inner(h.view(), h.view(), &x.workers)?)
        } else {
            let entries = Entries { x: &x, h: h.view(), loss: self.model.loss, terms: self.terms };
            entries
                .visit_rows(None, w, None, None, Some(&column_totals(h, h, &x.workers)?.sums))?
                .loss
        };
        weights.put_back(block);
        Ok(())
    }
}

impl<T: Real> Run for QuadraticPass<'_, T> {
    fn run(&self, block: &mut Block, sums: &mut Self::Sums) -> Result<()> {
        self.update(block, sums, None)?.put_back(block);
        Ok(())
    }
}

impl<T: Real> QuadraticPass<'_, T> {
    /// Takes W from the block and updates it, with any `shifts` taken off each batch's `X Hᵀ`.
    pub(super) fn update(
        &self,
        block: &mut Block,
        sums: &mut QuadraticSums<T>,
        shifts: Option<&Factor<T>>,
    ) -> Result<HeldW<T>> {
        let k = self.gram.rows();
        let mut weights = HeldW::take(block, &self.model)?;
        let x = Rows { shifts, ..block.read_often::<T>(&self.model.scaling)? };
        let step = QuadraticStep::new(&self.rule, &self.gram, &self.model.penalty)?;
        let (own, previous) = weights.with_previous(self.momentum.is_some(), block)?;
        let (forward, back) = (self.model.components.view(), Some(&mut sums.cross));
        let fused = FusedProduct { row_work: step.row_work(k), forward, own, back };
        let (scratch, zero) = (|| StepScratch::new(k), || Ok((Totals::new(k)?, 0.0)));
        let previous = previous.map(Factor::view_mut);
        (sums.w, sums.violation) =
            x.fused_product(fused, previous, scratch, zero, |scratch, sums, rows, b, out| {
                let ((totals, violation), (mut w, previous)) = (sums, out);
                *violation += step.apply(
                    w.reborrow(),
                    b,
                    x.w_mask.slice(rows.clone()),
                    x.weights(&rows),
                    scratch,
                )?;
                if let Some((previous, momentum)) = previous.zip(self.momentum) {
                    step.extrapolate(w.reborrow(), previous, momentum);
                }
                let mut buffer = scratch.tile.scratch(rows.len(), k);
                let weighted = x.weigh_tile(&rows, w.view(), &mut buffer);
                totals.include(w.view(), weighted, &mut scratch.square);
                Ok(())
            })?;
        Ok(weights)
    }
}
