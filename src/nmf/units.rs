//! A job's constraint and penalties, in the units that the solver works in.

use super::fit::Job;
use crate::linalg::{scaled, unit_columns};
use crate::model::{Constraint, Normalization, Volume};
use crate::runtime::{Result, Workers};

impl Job<'_> {
    /// For an X that is multiplied by `factor`.
    pub(super) fn in_units(
        &self,
        factor: f64,
        workers: &Workers,
    ) -> Result<(Constraint, Normalization)> {
        let given = self.constraint;
        let (fixed, scales) = if given.sums_to_one {
            let scales = vec![factor; given.fixed()];
            (scaled(&given.components, Some(&scales), workers)?, scales)
        } else {
            let (fixed, lengths) = unit_columns(&given.components, workers)?;
            (fixed, lengths.iter().map(|length| length.recip()).collect())
        };
        let mut normalization =
            Normalization::new(self.strengths, factor, self.loss.beta(), scales);
        normalization.is_pinned = given.sums_to_one;
        normalization.volume =
            self.volume.map(|own| Volume { strength: own.strength * factor * factor, ..own });
        Ok((given.map(|_| Ok(fixed))?, normalization))
    }
}
