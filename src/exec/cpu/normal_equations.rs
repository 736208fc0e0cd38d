//! Weighted least squares: each row and each column has normal equations of its own.

use super::gradient::Needed;
use super::{Block, Entries, HeldW, Run};
use crate::kernels::{EntrySums, RowSystems, extrapolate, triangle};
use crate::linalg::outer_products_of;
use crate::matrix::{ColumnTotals, Factor};
use crate::model::Terms;
use crate::passes::{NormalPass, NormalSums};
use crate::runtime::{Real, Result, TILE_ROWS};

impl<T: Real> Run for NormalPass<'_, T> {
    fn run(&self, block: &mut Block, sums: &mut NormalSums<T>) -> Result<()> {
        let (h, loss) = (self.model.components.view(), self.model.loss);
        let (k, mut held) = (h.width(), HeldW::take(block, &self.model)?);
        let x = block.read_often::<T>(&self.model.scaling)?;
        let terms = Terms { as_squares: true, ..Terms::exact::<T>(loss.divergence) };
        let entries = Entries { x: &x, h, loss, terms };
        let products = outer_products_of(h, &x.workers)?;
        let (w, previous) = held.with_previous(true, block)?;

        let scratch = || {
            let sides = [Factor::zeros(TILE_ROWS, k)?, Factor::zeros(TILE_ROWS, triangle(k))?];
            Ok((entries.tiles()?, sides, RowSystems::new(k)?))
        };
        let zero = || Ok((0.0, ColumnTotals::new(k)));
        let out = (w.view_mut(), previous.map(Factor::view_mut));
        let partition = entries.partition(products.width());
        (sums.loss, sums.w) =
            partition.reduce(&x.workers, out, scratch, zero, |scratch, found, rows, out| {
                let ((tiles, [targets, grams], systems), (mut w, previous)) = (scratch, out);
                let mut targets = targets.scratch(rows.len(), k);
                let mut grams = grams.scratch(rows.len(), triangle(k));
                let sides = EntrySums {
                    numerator: targets.reborrow(),
                    denominator: Some(grams.reborrow()),
                };
                let (summed, mut losses) = ([h, products.view()], [0.0; TILE_ROWS]);
                let factors = (w.view(), summed);
                entries.sum_rows(tiles, &rows, factors, sides, Needed::Both, Some(&mut losses))?;

                x.w_mask.slice(rows.clone()).bar(targets.reborrow());
                let sides = [targets.view(), grams.view()];
                systems.sweep(w.reborrow(), sides, &self.model.penalty, (0, self.sweeps));
                if let Some(previous) = previous {
                    extrapolate(w.reborrow(), previous, self.momentum);
                }
                let rises = systems.rises(w.view());
                let of_row = |(i, row)| x.weight(row) * (losses[i] + T::wide(rises[i]));
                found.0 += rows.clone().enumerate().map(of_row).sum::<f64>();
                found.1.include(w.view(), x.weigh_tile(&rows, w.view(), &mut targets));
                Ok(())
            })?;

        let products = outer_products_of(w.view(), &x.workers)?;
        let outs = [&mut sums.targets, &mut sums.grams];
        entries.sum_columns_of(w, [w, &products], outs, Needed::Both)?;
        held.put_back(block);
        Ok(())
    }
}
