//! The shortest minimum of `½ ‖A w - b‖² + lᵀw` over `w ≥ 0`, however badly A is conditioned.
//!
//! Length is measured with the components at unit length, so it does not depend on their scales.

use super::active_set::ActiveSet;
use super::least_norm::LeastNorm;
use super::qr::Factors;
use crate::runtime::{Result, Workers};

/// Buffers for problems of up to a given size.
pub struct Shortest {
    active_set: ActiveSet,
    least_norm: LeastNorm,
    scales: Vec<f64>,
}

impl Shortest {
    pub fn new(rank: usize, k: usize) -> Result<Self> {
        let (active_set, least_norm) = (ActiveSet::new(rank, k)?, LeastNorm::new(rank, k)?);
        Ok(Self { active_set, least_norm, scales: Vec::new() })
    }

    /// Sets `w`, given `c = Qᵀb`. `norms` are the lengths of the components.
    pub fn solve(
        &mut self,
        (Factors { r, independent, lengths, .. }, norms): (Factors, &[f64]),
        (c, linear): (&[f64], &[f64]),
        w: &mut [f64],
        workers: &Workers,
    ) -> Result<()> {
        let Self { active_set, least_norm, scales } = self;
        let per_length =
            |value: f64, a: usize| if lengths[a] > 0.0 { value / lengths[a] } else { 0.0 };
        scales.clear();
        scales.extend(lengths.iter().zip(norms).map(|(length, norm)| length / norm));
        let linear = (0..w.len()).map(|a| per_length(linear[a], a));
        active_set.solve((r, independent), (c, linear), workers)?;
        if independent.len() < lengths.iter().filter(|&&length| length > 0.0).count() {
            least_norm.tied.clear();
            least_norm.tied.extend(active_set.tied().filter(|&a| scales[a].is_normal()));
            least_norm.shorten(r, scales, &mut active_set.w, workers)?;
        }
        w.iter_mut().enumerate().for_each(|(a, w)| *w = per_length(active_set.w[a], a));
        Ok(())
    }
}
