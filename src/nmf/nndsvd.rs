//! A start from the signed parts of a singular value decomposition.

use super::run::Start;
use crate::exec::Source;
use crate::linalg::{SignedParts, clip, scaled};
use crate::model::Scaling;
use crate::passes::{Operands, SignedScores, StartW};
use crate::runtime::{Real, Result};
use crate::svd::Sketch;
use std::borrow::Cow::Borrowed;

/// Non-negative double SVD (Boutsidis and Gallopoulos 2008): each singular pair gives way to the
/// larger of its positive and negative parts. W's zeros become `fill` times their column's mean.
pub fn nndsvd<T: Real>(
    source: &mut Source,
    scaling: &Scaling,
    sketch: &Sketch<T>,
    fill: f64,
) -> Result<Start<T>> {
    let (k, workers) = (sketch.values.len(), &source.workers.clone());
    let left = source.run(&SignedScores(Operands::once(scaling, &sketch.left)))?;
    let right = SignedParts::of(&sketch.right, |factor| Ok(Borrowed(factor)), workers)?;
    let (mut left_scales, mut right_scales, mut fills) = (vec![0.0; k], vec![0.0; k], vec![0.0; k]);
    for a in 0..k {
        let lengths = |side: usize| {
            (left.sides[side].products[a].sqrt(), right.sides[side].products[a].sqrt())
        };
        let size = |side: usize| lengths(side).0 * lengths(side).1;
        let (side, sign) = if size(0) > size(1) { (0, 1.0) } else { (1, -1.0) };
        if size(side) > 0.0 {
            let length = (sketch.values[a] * size(side)).sqrt();
            (left_scales[a], right_scales[a]) =
                (sign * length / lengths(side).0, sign * length / lengths(side).1);
            fills[a] = fill * left_scales[a].abs() * left.sides[side].sums[a] / left.weight;
        }
    }
    let mut components = scaled::<T, T>(&sketch.right, Some(&right_scales), workers)?;
    clip(&mut components, &vec![0.0; k], workers)?;
    let coefficients = scaled::<T, T>(&sketch.left, Some(&left_scales), workers)?;
    // A component that the decomposition left empty must still be able to grow.
    let least = fills.iter().copied().filter(|&fill| fill > 0.0).reduce(f64::min).unwrap_or(0.0);
    let fill = fills.iter().map(|fill| fill.max(least)).collect();
    let w_totals = source.run(&StartW {
        scaling: Borrowed(scaling),
        coefficients: Borrowed(&coefficients),
        fill,
    })?;
    Ok(Start { components, w_totals })
}
