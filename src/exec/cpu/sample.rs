//! Copies of chosen rows, and a quick W that shows which rows a model fits worst.

use super::{Block, Entries, FusedProduct, HeldW, Rows, Run};
use crate::kernels::{Write, multiply};
use crate::linalg::{QuadraticStep, RatioStep, Rule, StepScratch, Update, column_totals, inner};
use crate::matrix::{ColumnTotals, Factor, Selection};
use crate::model::Terms;
use crate::passes::{Ranking, RoughW, Screened, TakeRows, Taken};
use crate::runtime::{Real, Result, nothing, zeros};

/// Of coordinate descent from zero, and of multiplicative updates from even shares.
const SWEEPS: usize = 12;
const RATIO_STEPS: usize = 4;

impl<T: Real> Run for TakeRows<'_, T> {
    fn run(&self, block: &mut Block, taken: &mut Taken<T>) -> Result<()> {
        let own = self.0.iter().filter_map(|row| row.checked_sub(block.first_row));
        let own = Vec::from_iter(own.filter(|&row| row < block.matrix.shape().0));
        let weight = |&row: &usize| block.sample_weights.map_or(1.0, |weights| weights[row]);
        let parts = vec![Selection::of(&[(block.matrix, &own)], &block.workers)?];
        *taken = Taken { parts, sample_weights: own.iter().map(weight).collect() };
        Ok(())
    }
}

impl<T: Real> Run for RoughW<'_, T> {
    fn run(&self, block: &mut Block, found: &mut Screened) -> Result<()> {
        block.state.rows = None;
        let x = block.read::<T>(&self.model.scaling)?;
        let mut w = Factor::zeros(x.shape().0, self.model.components.width())?;
        let solve = if self.model.loss.is_quadratic() { Self::by_sweeps } else { Self::by_ratios };
        let losses = solve(self, &x, &mut w)?.into_iter().enumerate();
        let rows = losses.map(|(row, loss)| (loss * x.weight(row), block.first_row + row));
        found.worst = Ranking::of(rows, self.count);
        found.w = HeldW::put_and_total(block, w, &self.model.scaling)?;
        Ok(())
    }
}

impl<T: Real> RoughW<'_, T> {
    /// Sets W, and gives each row's loss.
    fn by_sweeps(&self, x: &Rows<T>, w: &mut Factor<T>) -> Result<Vec<f64>> {
        let (h, k, mut losses) = (self.model.components.view(), w.width(), zeros(w.rows())?);
        let gram = inner(h, h, &x.workers)?;
        let rule = Rule::Sweeps { order: (0..k).collect(), count: SWEEPS };
        let (step, gram) = (QuadraticStep::new(&rule, &gram, &self.model.penalty)?, gram.cast()?);
        let fused = FusedProduct { row_work: step.row_work(k), forward: h, own: w, back: None };
        let (out, scratch) = (&mut losses[..], || StepScratch::new(k));
        x.fused_product(fused, out, scratch, nothing, |scratch, (), rows, b, (mut w, losses)| {
            step.apply(w.reborrow(), b, x.w_mask.slice(rows.clone()), None, scratch)?;
            let mut fitted = scratch.tile.scratch(rows.len(), k);
            multiply(fitted.reborrow(), w.view(), gram.view(), Write::Replace);
            x.quadratic_losses(&rows, [w.view(), fitted.view(), b], losses)
        })?;
        Ok(losses)
    }

    fn by_ratios(&self, x: &Rows<T>, w: &mut Factor<T>) -> Result<Vec<f64>> {
        let (h, loss) = (&*self.model.components, self.model.loss);
        let ColumnTotals { sums, .. } = column_totals(h, h, &x.workers)?;
        let step = |run: usize| {
            let update = Update::accelerated(loss, run as f64, 0.0, 0.0);
            RatioStep::new(&update, loss, &self.model.penalty, &sums)
        };
        let steps = (0..RATIO_STEPS).map(step).collect::<Result<Vec<_>>>()?;
        // Even shares of a row of typical size. The first step finds each row's own.
        let share =
            |sum: f64| if sum > 0.0 { h.rows() as f64 / sums.len() as f64 / sum } else { 0.0 };
        let first = Factor::from_fn(1, sums.len(), |_, a| share(sums[a]))?;
        let entries = Entries { x, h: h.view(), loss, terms: Terms::exact::<T>(loss.divergence) };
        entries.settle_rows(w, &first, &steps)
    }
}
