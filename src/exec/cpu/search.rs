//! The rows that are fitted worst, and what each component is worth.

use super::{Block, Entries, HeldW, Rows, Run};
use crate::kernels::dots;
use crate::linalg::{column_totals, curved_gram, times_vector};
use crate::matrix::Factor;
use crate::model::Terms;
use crate::passes::{GramOfW, Ranking, Residuals, WorstRows};
use crate::runtime::{Real, Result, zeros};

/// Rows that are looked at for each that is fetched, since some may be copies of others.
const COPIES: usize = 8;

impl<T: Real> Run for WorstRows<'_, T> {
    fn run(&self, block: &mut Block, sums: &mut Residuals<T>) -> Result<()> {
        let weights = HeldW::take(block, &self.model)?;
        let (x, h, w) =
            (block.read(&self.model.scaling)?, &*self.model.components, &weights.current);
        let terms = Terms::exact::<T>(self.model.loss.divergence);
        let mut losses =
            Entries { x: &x, h: h.view(), loss: self.model.loss, terms }.row_losses(w)?;
        // A weight above 1 stands for copies of the row, which are no worse for being many.
        for (loss, weight) in losses.iter_mut().zip(x.sample_weights.into_iter().flatten()) {
            *loss *= weight.min(1.0);
        }
        let ranking = Ranking::of(losses.iter().copied().zip(0..), COPIES * self.count);
        let order = Vec::from_iter(ranking.rows.iter().map(|&(_, row)| row));

        *sums = Residuals { rows: Vec::new(), count: self.count };
        let mut waiting = &order[..];
        while sums.rows.len() < self.count && !waiting.is_empty() {
            let rows = waiting.split_off(..waiting.len().min(self.count - sums.rows.len()));
            let rows = rows.expect("no more are taken than there are");
            let found = x
                .workers
                .for_work(rows.len() * h.view().values().len())
                .map(rows, |&row| positive_residual(&x, w, h, row))?;
            rows.iter().zip(found).for_each(|(&row, residual)| sums.insert(losses[row], residual));
        }
        weights.put_back(block);
        Ok(())
    }
}

/// As one row, with zeros where nothing is observed.
fn positive_residual<T: Real>(
    x: &Rows<T>,
    w: &Factor<T>,
    h: &Factor<T>,
    row: usize,
) -> Result<Factor<T>> {
    let (mut residual, mut model) = (Factor::zeros(1, h.rows())?, zeros(h.rows())?);
    x.load(&(row..row + 1), &(0..h.rows()), residual.view_mut());
    dots(&mut model, h.view(), w.view().padded_row(row));
    residual.update(|_, j, value| (value - model[j]).max(0.0));
    x.draw_doubtful(&(row..row + 1), &(0..h.rows()), residual.view_mut(), |_| 0.0);
    Ok(residual)
}

impl<T: Real> Run for GramOfW<'_, T> {
    fn run(&self, block: &mut Block, sums: &mut Factor<f64>) -> Result<()> {
        let weights = HeldW::take(block, &self.model)?;
        let (w, h, workers) = (&weights.current, &*self.model.components, &block.workers);
        let totals = times_vector(w, &column_totals(h, h, workers)?.sums)?;
        let rows = (Some(self.total), block.sample_weights);
        *sums = curved_gram(w, &totals, rows, self.model.loss.divergence, workers)?;
        weights.put_back(block);
        Ok(())
    }
}
