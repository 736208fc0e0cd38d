//! Frobenius, with components too near dependence for their Gram matrix: `Hᵀ = Q R` once, and then
//! each row's least squares on R and `Qᵀx`.

use super::components::Order;
use super::qr::{Factors, Qr};
use super::shortest::Shortest;
use crate::exec::cpu::{FusedProduct, Rows};
use crate::kernels::{dots, normalize};
use crate::linalg::from_array;
use crate::matrix::{Factor, padded};
use crate::model::{Model, Penalty};
use crate::runtime::{Result, TILE_ROWS};
use ndarray::s;

/// What a row costs, counted in multiply-adds for each entry of R.
const ENTRY_WORK: usize = 256;

/// As [`super::least_squares::solve`].
pub fn solve(x: &Rows<f64>, model: &Model<f64>, with_loss: bool) -> Result<(Factor<f64>, f64)> {
    let (h, workers) = (model.components.view(), &x.workers);
    let ((m, k), order) = (h.shape(), Order::of(h));
    let Penalty { l1, l2 } = order.penalty(&model.penalty);

    // The L2 penalty is the error in k further columns, where X is zero.
    let height = m + if l2.iter().any(|&l2| l2 > 0.0) { k } else { 0 };
    let (mut qr, mut norms) = (Qr::new(height, k)?, vec![0.0; k]);
    let (mut columns, mut spare) = (qr.columns(height, k), Factor::zeros(1, m)?);
    let components = from_array::<f64, f64>(h.array().t(), workers)?;
    for (at, &a) in order.0.iter().enumerate() {
        let (own, penalty) = columns.row_mut(at).split_at_mut(m);
        own.copy_from_slice(components.row(a));
        penalty.iter_mut().skip(at).take(1).for_each(|entry| *entry = l2[at].sqrt());
        spare.view_mut().copy_from(components.view().slice(a..a + 1));
        norms[at] = normalize(spare.view_mut().values_mut());
    }
    drop(components);
    let factors = qr.factorize(workers)?;
    let rank = factors.r.rows();
    let q = from_array(factors.q.array().slice(s![.., ..m]).t(), workers)?;

    let mut weights = Factor::zeros(x.shape().0, k)?;
    let row_work = ENTRY_WORK * rank * k;
    let fused = FusedProduct { row_work, forward: q.view(), own: &mut weights, back: None };
    let scratch = || {
        Ok((Shortest::new(rank, k)?, vec![0.0; padded::<f64>(k)], vec![0.0; rank], vec![0.0; k]))
    };
    let zero = || Ok(0.0);
    let loss =
        x.fused_product(fused, (), scratch, zero, |scratch, loss, rows, c, (mut w, ())| {
            let (shortest, own, fitted, linear) = scratch;
            for (local, row) in rows.enumerate() {
                for (at, &a) in order.0.iter().enumerate() {
                    linear[at] = if x.w_mask.allows(row, a) { l1[at] } else { f64::INFINITY };
                }
                shortest.solve(
                    (factors, &norms),
                    (c.row(local), linear),
                    &mut own[..k],
                    workers,
                )?;
                order.restore(own, w.row_mut(local));
                if with_loss {
                    *loss += x.weight(row) * row_loss(factors, (c.row(local), &l2), own, fitted);
                }
                if k > TILE_ROWS {
                    workers.check()?;
                }
            }
            Ok(())
        })?;
    Ok((weights, loss))
}

/// `½ ‖Hᵀw - x‖² - ½ ‖x‖²`. Spoils `w`, which is a padded row.
fn row_loss(factors: Factors, (c, l2): (&[f64], &[f64]), w: &mut [f64], fitted: &mut [f64]) -> f64 {
    let penalty: f64 = w.iter().zip(l2).map(|(w, l2)| 0.5 * l2 * w * w).sum();
    w.iter_mut().zip(factors.lengths).for_each(|(w, length)| *w *= length);
    dots(fitted, factors.r, w);
    fitted.iter().zip(c).map(|(y, c)| y * (0.5 * y - c)).sum::<f64>() - penalty
}
