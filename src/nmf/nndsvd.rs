//! A start from the signed parts of a singular value decomposition.

use super::objective::column_totals;
use super::weights::{Start, StartWeights, clip};
use crate::error::Result;
use crate::kernels::ColumnTotals;
use crate::matrix::Factor;
use crate::parallel::Workers;
use crate::simd::Real;
use crate::source::{Block, Pass, Source, Sums, Units};
use crate::svd::Sketch;
use crate::tall::scaled;
use serde::{Deserialize, Serialize};
use std::borrow::Cow::{self, Borrowed};

/// Non-negative double SVD (Boutsidis and Gallopoulos 2008): each singular pair gives way to the
/// larger of its positive and negative parts. W's zeros become `fill` times their column's mean.
pub fn nndsvd<T: Real>(
    source: &mut Source,
    units: &Units,
    sketch: &Sketch<T>,
    fill: f64,
) -> Result<Start<T>> {
    let (k, workers) = (sketch.values.len(), &source.workers.clone());
    let left = source
        .run(&SignedScores { units: Borrowed(units), coefficients: Borrowed(&sketch.left) })?;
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
    let weight_totals = source.run(&StartWeights {
        units: Borrowed(units),
        coefficients: Borrowed(&coefficients),
        fill,
    })?;
    Ok(Start { components, weight_totals })
}

/// The column totals of a factor's positive part and of its negative part.
#[derive(Default, Serialize, Deserialize)]
pub struct SignedParts {
    sides: [ColumnTotals; 2],
    /// Of all the rows.
    weight: f64,
}

impl SignedParts {
    fn of<T: Real>(
        factor: &Factor<T>,
        weigh: impl Fn(&Factor<T>) -> Result<Cow<'_, Factor<T>>>,
        workers: &Workers,
    ) -> Result<Self> {
        let side = |sign: f64| {
            let mut part = scaled::<T, T>(factor, Some(&vec![sign; factor.width()]), workers)?;
            clip(&mut part, &vec![0.0; factor.width()], workers)?;
            column_totals(&part, &*weigh(&part)?, workers)
        };
        Ok(Self { sides: [side(1.0)?, side(-1.0)?], weight: factor.rows() as f64 })
    }
}

impl Sums for SignedParts {
    fn add(&mut self, later: Self) {
        self.sides.iter_mut().zip(&later.sides).for_each(|(side, later)| side.add(later));
        self.weight += later.weight;
    }
}

/// The signed parts of `X coefficients`.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct SignedScores<'a, T: Real> {
    units: Cow<'a, Units>,
    coefficients: Cow<'a, Factor<T>>,
}

impl<T: Real> Pass for SignedScores<'_, T> {
    type Sums = SignedParts;

    fn run(&self, block: &mut Block, sums: &mut SignedParts) -> Result<()> {
        let x = block.read::<T>(&self.units)?;
        *sums =
            SignedParts::of(&x.times(self.coefficients.view())?, |part| x.weigh(part), &x.workers)?;
        sums.weight = x.weights.map_or(sums.weight, |weights| weights.iter().sum());
        Ok(())
    }
}
