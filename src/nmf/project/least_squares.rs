//! Frobenius: sweeps over a whole tile guess each row's support, and a direct solve finishes it.

use super::nnls::Nnls;
use crate::error::Result;
use crate::kernels::{ColumnTotals, Quadratic, SweepScratch, Write, multiply, sweep};
use crate::matrix::Factor;
use crate::nmf::objective::Model;
use crate::nmf::quadratic::with_ridge;
use crate::source::{Rows, TILE_ROWS, Trip};
use crate::tall::inner;

/// Enough for most rows to have their final support.
const SWEEPS: usize = 6;

pub fn solve(x: &Rows<f64>, model: &Model<f64>) -> Result<(Factor<f64>, f64)> {
    let (h, penalty) = (model.components.view(), &model.penalty);
    let k = h.width();
    let gram = inner(h, h, &x.workers)?;
    let ridged = with_ridge(&gram, penalty)?;
    let problem = Quadratic::new(&ridged, &penalty.l1, &Vec::from_iter(0..k))?;
    let mut weights = Factor::zeros(x.shape().0, k)?;
    let chunks = &x.chunks(k, 4096 + k * k * (SWEEPS + 16));
    let trip = Trip { chunks, forward: h, own: &mut weights, back: None };
    let tile = || Factor::zeros(TILE_ROWS, k);
    let scratch = || Ok((SweepScratch::new(k)?, Nnls::new(k)?, vec![0.0; k], tile()?, tile()?));
    let losses =
        x.round_trip(trip, vec![0.0; chunks.len()], scratch, |scratch, loss, rows, b, mut w| {
            let (lanes, nnls, target, fitted, buffer) = scratch;
            let violations = sweep(w.reborrow(), b, &problem, SWEEPS, lanes);
            for row in 0..rows.len() {
                // The sweeps alone solve a row whose components do not overlap.
                if violations[row] <= 1e-15 * b.row(row).iter().sum::<f64>() {
                    continue;
                }
                for ((target, b), l1) in target.iter_mut().zip(b.row(row)).zip(&penalty.l1) {
                    *target = b - l1;
                }
                nnls.solve(ridged.view(), target, w.row_mut(row));
                if k > TILE_ROWS {
                    x.workers.check()?;
                }
            }
            let (mut fitted, mut buffer) =
                (fitted.scratch(rows.len(), k), buffer.scratch(rows.len(), k));
            multiply(fitted.reborrow(), w.view(), gram.view(), Write::Replace);
            let weighted = x.weigh_tile(&rows, w.view(), &mut buffer);
            let dot = |other| ColumnTotals::of(other, weighted).products.iter().sum::<f64>();
            *loss += 0.5 * dot(fitted.view()) - dot(b);
            Ok(())
        })?;
    Ok((weights, losses.iter().sum()))
}
