//! W under a prior, with H held fixed: each row is solved to its own optimum, whatever rows come
//! with it.

mod interior;
mod newton;

use crate::exec::cpu::Block;
use crate::linalg::{column_totals, scaled};
use crate::matrix::Factor;
use crate::model::{Missing, Model, Prior};
use crate::runtime::Result;
use newton::Row;

/// The range of a strength, in units where a typical entry is 1.
const STRENGTHS: (f64, f64) = (1e-30, 1e30);

/// The block's W, and its loss with the sample weights.
pub fn solve(block: &mut Block, model: &Model<f64>, prior: &Prior) -> Result<(Factor<f64>, f64)> {
    // A fit sorts its components afterwards. In an order of its own, a solve rounds alike either way.
    let mut order = Vec::from_iter(0..prior.means.len());
    order.sort_by(|&a, &b| prior.means[a].total_cmp(&prior.means[b]));
    let [means, barriers, springs] = [&prior.means, &prior.barriers, &prior.springs]
        .map(|values| Vec::from_iter(order.iter().map(|&a| values[a])));
    let (x, h) = (block.read::<f64>(&model.scaling)?, &model.components.select(&order)?);
    let (divergence, entry_weights) = (model.loss.divergence, block.entry_weights);
    let ((n, m), k, workers) = (x.shape(), h.width(), &x.workers);
    // The rows are solved in units where the prior's means are 1, and predict 1 on average.
    let sums = column_totals(h, h, workers)?.sums;
    let level = sums.iter().zip(&means).map(|(sum, mean)| sum / m as f64 * mean).sum::<f64>();
    let level = if level.is_normal() { level } else { 1.0 };
    let scales = Vec::from_iter(means.iter().map(|mean| mean / level));
    let (h, unit) = (scaled::<f64, f64>(h, Some(&scales), workers)?, level.powf(divergence.beta()));
    let in_range = |strengths: &[f64], least: f64| {
        Vec::from_iter(
            strengths.iter().map(|strength| (strength / unit).max(least).min(STRENGTHS.1)),
        )
    };
    let (barriers, springs) = (in_range(&barriers, STRENGTHS.0), in_range(&springs, 0.0));
    // No W can explain a column that no component has, and below β = 2 its loss is infinite.
    let is_seen = Vec::from_iter(
        (0..m).map(|j| !divergence.is_steep_at_zero() || h.row(j).iter().any(|&h| h > 0.0)),
    );

    let sparse = x.sparse().filter(|_| model.loss.missing == Missing::Unstored);
    let (partition, longest) = super::rows::partition(&x, sparse, k);
    let mut w = Factor::zeros(n, k)?;
    let scratch = || {
        let row = Row::new(model.loss.times(level.recip()), [&barriers, &springs], longest)?;
        Ok((row, vec![0.0; k], Factor::zeros(usize::from(sparse.is_none()), m)?))
    };
    let zero = || Ok(0.0);
    let loss =
        partition.reduce(workers, w.view_mut(), scratch, zero, |scratch, loss, rows, mut w| {
            let (row, solved, values) = scratch;
            let tile = sparse.map(|x| x.tile(&rows)).transpose()?;
            for (local, i) in rows.enumerate() {
                let is_allowed = |at: usize| x.w_mask.allows(i, order[at]);
                let is_reached = |j: usize| {
                    x.w_mask.is_absent()
                        || !divergence.is_steep_at_zero()
                        || (0..k).any(|at| is_allowed(at) && h[(j, at)] > 0.0)
                };
                let observed = |(place, (j, x)): (usize, (usize, &f64))| {
                    let weight = entry_weights.map_or(1.0, |all| all.at(i, place));
                    (is_seen[j] && is_reached(j) && !x.is_nan())
                        .then(|| (h.view().padded_row(j), x / level, weight))
                };
                if let Some(tile) = &tile {
                    let (columns, values) = tile.csr().row(local);
                    row.set(columns.columns().zip(values).enumerate().filter_map(observed));
                } else {
                    x.load(&(i..i + 1), &(0..m), values.view_mut());
                    row.set(values.row(0).iter().enumerate().enumerate().filter_map(observed));
                }
                (0..k).filter(|&at| !is_allowed(at)).for_each(|at| row.bar(at));
                *loss += row.solve(solved, workers)? * x.weight(i);
                for ((&a, solved), mean) in order.iter().zip(&*solved).zip(&means) {
                    w.row_mut(local)[a] = if x.w_mask.allows(i, a) { solved * mean } else { 0.0 };
                }
            }
            Ok(())
        })?;
    Ok((w, loss * unit))
}
