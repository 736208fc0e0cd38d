//! Some rows that one thread searches, and where their results go.

use super::newton::Search;
use super::point::Setting;
use crate::matrix::PanelMut;
use crate::model::{Divergence, Loss, Mask};
use std::ops::Range;

pub struct Task<'a> {
    pub rows: Range<usize>,
    /// Their part of W, which holds a guess if `has_guess`.
    pub w: PanelMut<'a, f64>,
    pub has_guess: bool,
    /// Of all the block's rows.
    pub row_weights: Option<&'a [f64]>,
    pub mask: Mask<'a>,
    pub loss: &'a mut f64,
}

impl Task<'_> {
    pub fn guess(&self, row: usize) -> Option<&[f64]> {
        self.has_guess.then(|| self.w.view().row(row - self.rows.start))
    }

    pub fn finish(&mut self, row: usize, search: &Search, setting: &Setting) {
        let loss = if setting.with_loss { search.loss(setting) } else { 0.0 };
        self.record(row, (&search.trial.w, loss), setting);
    }

    /// `w` is in the sorted order.
    pub fn record(&mut self, row: usize, (w, loss): (&[f64], f64), setting: &Setting) {
        setting.order.restore(w, self.w.row_mut(row - self.rows.start));
        *self.loss += loss * self.row_weights.map_or(1.0, |all| all[row]);
    }
}

/// Whether no component has this column of H. No W can explain it, so its entries are left out.
pub fn is_unseen(loss: Loss, column: &[f64]) -> bool {
    loss.divergence.is_steep_at_zero() && column.iter().all(|&value| value == 0.0)
}

/// The same for one row, whose `model` uses every component that it may.
pub fn leave_out_unseen(divergence: Divergence, x: &mut [f64], model: &[f64]) {
    if divergence.is_steep_at_zero() {
        x.iter_mut().zip(model).filter(|(_, y)| **y == 0.0).for_each(|(x, _)| *x = f64::NAN);
    }
}
