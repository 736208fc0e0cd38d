//! The loss of each row, at a given W or at one that is found on the way.

use super::gradient::Needed;
use super::{Entries, FusedProduct};
use crate::kernels::{EntrySums, Write, add_outer, dots, multiply};
use crate::linalg::{RatioStep, inner};
use crate::matrix::{ColumnTotals, Factor};
use crate::runtime::{Real, Result, TILE_ROWS, nothing, zeros};

impl<T: Real> Entries<'_, T> {
    /// Starts each row of W as `first`, and takes `steps` while the row is in the cache. Gives each
    /// row's loss before the last of them, without its weight.
    pub fn settle_rows(
        &self,
        w: &mut Factor<T>,
        first: &Factor<T>,
        steps: &[RatioStep<T>],
    ) -> Result<Vec<f64>> {
        let (k, has_denominator) = (w.width(), !self.loss.has_constant_denominator());
        let masses = Factor::<T>::from_row(&ColumnTotals::of(self.h, self.h).sums)?;
        let mut losses = zeros(w.rows())?;
        let (out, scratch) = ((w.view_mut(), &mut losses[..]), || {
            Ok((self.scratch()?, Factor::zeros(TILE_ROWS, k)?))
        });
        self.partition(k).reduce(
            &self.x.workers,
            out,
            scratch,
            nothing,
            |scratch, (), rows, (mut w, losses)| {
                let ((tiles, sums), previous) = scratch;
                add_outer(w.reborrow(), |_| 1.0, first.view());
                for (done, step) in steps.iter().enumerate() {
                    let [first_sums, second_sums] = &mut *sums;
                    let [mut numerator, mut denominator, previous] =
                        [first_sums, second_sums, &mut *previous]
                            .map(|all| all.scratch(rows.len(), k));
                    let mask = self.x.w_mask.slice(rows.clone());
                    step.accelerate(w.reborrow(), Some(previous), mask);
                    let is_last = done + 1 == steps.len();
                    if is_last && !has_denominator && self.sparse().is_some() {
                        dots(losses, w.view(), masses.view().values());
                    }
                    let sums = EntrySums {
                        numerator: numerator.reborrow(),
                        denominator: has_denominator.then(|| denominator.reborrow()),
                    };
                    self.sum_rows(
                        tiles,
                        &rows,
                        (w.view(), [self.h; 2]),
                        sums,
                        Needed::Both,
                        is_last.then_some(&mut *losses),
                    )?;
                    step.apply(w.reborrow(), [numerator, denominator], has_denominator, mask);
                }
                Ok(())
            },
        )?;
        Ok(losses)
    }

    /// The loss of each row, without its weight.
    pub fn row_losses(&self, w: &Factor<T>) -> Result<Vec<f64>> {
        let (x, k, workers) = (self.x, w.width(), &self.x.workers);
        let mut losses = zeros(w.rows())?;
        if x.sparse().is_some() && self.loss.is_quadratic() {
            let (gram, mut cross) =
                (inner(self.h, self.h, workers)?.cast()?, Factor::zeros(w.rows(), k)?);
            let fused =
                FusedProduct { row_work: k * k, forward: self.h, own: &mut cross, back: None };
            x.fused_product(
                fused,
                &mut losses[..],
                nothing,
                nothing,
                |(), (), rows, b, (mut fitted, losses)| {
                    let w = w.view().slice(rows.clone());
                    multiply(fitted.reborrow(), w, gram.view(), Write::Replace);
                    x.quadratic_losses(&rows, [w, fitted.view(), b], losses)
                },
            )?;
            return Ok(losses);
        }
        let masses = Factor::<T>::from_row(&ColumnTotals::of(self.h, self.h).sums)?;
        let (partition, out, scratch) = (x.partition(2 * k, 0), &mut losses[..], || self.scratch());
        partition.reduce(workers, out, scratch, nothing, |scratch, (), rows, losses| {
            let (tiles, [numerator, denominator]) = scratch;
            let (w, has_denominator) =
                (w.view().slice(rows.clone()), !self.loss.has_constant_denominator());
            if !has_denominator && self.sparse().is_some() {
                dots(losses, w, masses.view().values());
            }
            let denominator = has_denominator.then(|| denominator.scratch(rows.len(), k));
            let sums = EntrySums { numerator: numerator.scratch(rows.len(), k), denominator };
            self.sum_rows(tiles, &rows, (w, [self.h; 2]), sums, Needed::Neither, Some(losses))
        })?;
        Ok(losses)
    }
}
