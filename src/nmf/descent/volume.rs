//! What holds the components together, as a quadratic that the update of H can take.

use super::Problem;
use crate::linalg::{Eigen, eigen, inner, product, scaled, transposed};
use crate::matrix::Factor;
use crate::model::Volume;
use crate::runtime::{Real, Result, Workers};

/// As a share of the rows' weight. Where rows sum to 1, an exact step would throw a component that
/// they barely use as far as it takes to fit their noise, and nothing would bring it back.
const DAMPING: f64 = 1e-4;

/// The penalty near one H.
pub struct Tangent {
    pub value: f64,
    /// A quadratic that touches it there: `½ ⟨curvature, H Hᵀ⟩ - Σ pulls[a] ⟨H[a], this H[a]⟩`.
    curvature: Factor<f64>,
    pulls: Vec<f64>,
}

impl Tangent {
    /// At the H with this Gram matrix. With no penalty on the volume, a simplex gets only damping.
    pub fn at(problem: &Problem, gram: &Factor<f64>, workers: &Workers) -> Result<Option<Self>> {
        let (k, is_affine) = (gram.rows(), problem.constraint.sums_to_one);
        let Some(Volume { strength, softness }) = problem.normalization.volume else {
            return is_affine.then(|| Self::damping(DAMPING * problem.weight, k)).transpose();
        };
        let inverse = |squares: f64| if squares > 0.0 { squares.recip() } else { 0.0 };
        // With δ the softness, C / δ = B G B, and B is symmetric.
        let basis = Factor::from_fn(k, k, |a, b| {
            let (entry, unit) = if is_affine {
                (f64::from(a == b) - 1.0 / k as f64, problem.statistics.squares / problem.weight)
            } else {
                (f64::from(a == b), gram[(a, a)])
            };
            entry * inverse(softness * unit).sqrt()
        })?;
        let spread = product(product(basis.view(), gram, workers)?.view(), &basis, workers)?;
        // Not by Cholesky, which the rounding of a far-flung component would stop.
        let Eigen { values, mut vectors } = eigen(spread.view(), workers)?;
        let value = 0.5 * strength * values.iter().map(|value| value.max(0.0).ln_1p()).sum::<f64>();

        // The logarithm of a determinant is concave, so its tangent in G bounds it.
        vectors.update(|_, a, entry| entry / (1.0 + values[a].max(0.0)).sqrt());
        let half = transposed(&product(basis.view(), &vectors, workers)?)?;
        let mut curvature = inner(half.view(), half.view(), workers)?;
        // With cosines it is log det(G + δ diag G) - Σ log G[a, a], and the last term pulls outward.
        let own = |a: usize, b: usize| if a == b && !is_affine { 1.0 + softness } else { 1.0 };
        curvature.update(|a, b, value| strength * own(a, b) * value);
        let pull = |a: usize| if is_affine { 0.0 } else { strength * inverse(gram[(a, a)]) };
        Ok(Some(Self { value, curvature, pulls: (0..k).map(pull).collect() }))
    }

    /// `½ strength ‖H - this H‖²`, which shortens steps and moves no minimum.
    fn damping(strength: f64, k: usize) -> Result<Self> {
        let curvature = Factor::from_fn(k, k, |a, b| strength * f64::from(a == b))?;
        Ok(Self { value: 0.0, curvature, pulls: vec![strength; k] })
    }

    /// `WᵀW` and `XᵀW` with the quadratic added, given this Hᵀ.
    pub fn added_to<T: Real>(
        mut self,
        (gram, cross): (&Factor<f64>, &Factor<T>),
        h: &Factor<T>,
        workers: &Workers,
    ) -> Result<(Factor<f64>, Factor<T>)> {
        let mut targets = scaled(h, Some(&self.pulls), workers)?;
        targets.add(cross);
        self.curvature.add(gram);
        Ok((self.curvature, targets))
    }
}
