//! A start from the purest rows.

use super::start::rough_decomposition;
use crate::exec::Source;
use crate::linalg::{clip, product};
use crate::matrix::Factor;
use crate::model::Scaling;
use crate::passes::{FarthestRow, Operands};
use crate::runtime::Result;
use crate::svd::Sketch;

/// Hᵀ by successive projection (Araújo et al. 2001): each component is the row farthest from the
/// span of those before it. The rows are first projected on their leading `k` axes, which rids them
/// of most of their noise. If they are convex mixtures, `convex_weight` is the sum of their weights.
pub fn purest_rows(
    source: &mut Source,
    scaling: &Scaling,
    k: usize,
    seed: u64,
    convex_weight: Option<f64>,
) -> Result<Factor<f64>> {
    let Sketch { values, right: axes, .. } =
        rough_decomposition::<f64>(source, scaling, k, seed, false)?;
    let (columns, workers) = (axes.rows(), &source.workers.clone());
    let level = convex_weight.map(|weight| values[0] / weight.sqrt());
    let vectors = Factor::from_fn(columns, k + 1, |j, a| if a < k { axes[(j, a)] } else { 1.0 })?;
    let (mut chosen, mut found) = (Factor::zeros(k, k)?, Vec::<Vec<f64>>::new());
    for a in 0..k {
        let directions = Factor::from_fn(a, k + 1, |i, c| found[i][c])?;
        let operands = Operands::once(scaling, &vectors);
        let mut scores = source.run(&FarthestRow { operands, level, directions })?.scores;
        scores.resize(k + 1, 0.0);
        (0..k).for_each(|c| chosen[(c, a)] = scores[c]);
        // Twice, since once leaves a short remainder far from orthogonal.
        for direction in found.iter().chain(&found) {
            let along = dot(direction, &scores);
            scores.iter_mut().zip(direction).for_each(|(score, unit)| *score -= along * unit);
        }
        let length = dot(&scores, &scores).sqrt().max(f64::MIN_POSITIVE);
        found.push(scores.iter().map(|score| score / length).collect());
    }
    let mut components = product(axes.view(), &chosen, workers)?;
    clip(&mut components, &vec![0.0; k], workers)?;
    Ok(components)
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
