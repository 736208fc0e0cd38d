//! From a summary to principal axes, and back.

use super::summary::{Scatter, Settings, Summary};
use crate::linalg::{
    Eigen, Orthonormal, inner, leading_pairs, orthonormalize, product, project_out, scale_each_row,
};
use crate::runtime::{Result, Workers};
use crate::svd::{Spectrum, fix_signs, leading_eigenpairs};

impl Settings {
    /// The leading `count` principal axes of the scaled rows, and the roots of their scatters.
    pub fn spectrum(&self, summary: &Summary, count: usize, workers: &Workers) -> Result<Spectrum> {
        let mut scaled = summary.scatter.matrix().cast::<f64>()?;
        let gains = self.gains(&summary.moments);
        let Eigen { values, mut vectors } = if let Scatter::Whole(_) = summary.scatter {
            if let Some(gains) = gains {
                scaled.update(|i, j, value| value * gains[i] * gains[j]);
            }
            leading_eigenpairs(&scaled, count, false, workers)?
        } else {
            if let Some(gains) = gains {
                scale_each_row(&mut scaled, &gains, workers)?;
            }
            let gram = inner(scaled.view(), scaled.view(), workers)?;
            let pairs = leading_pairs(gram.view(), count, workers)?;
            let mut vectors = product(scaled.view(), &pairs.vectors, workers)?;
            orthonormalize(&mut vectors, &[], Orthonormal::Fully, workers)?;
            Eigen { values: pairs.values, vectors }
        };
        fix_signs(&mut vectors);
        // A Gram matrix cannot tell a smaller value from zero.
        let noise = 8.0 * f64::EPSILON * values[0];
        let root = |&value: &f64| if value > noise { value.sqrt() } else { 0.0 };
        Ok(Spectrum {
            values: values[..count].iter().map(root).collect(),
            vectors,
            passes: 1,
            is_converged: true,
        })
    }

    /// `summary` with its sketch made to agree with an exact `spectrum` of the same rows.
    pub fn corrected(
        &self,
        summary: &Summary,
        spectrum: &Spectrum,
        workers: &Workers,
    ) -> Result<Summary> {
        let scatter = match &summary.scatter {
            Scatter::Whole(whole) => Scatter::Whole(whole.cast()?),
            Scatter::Sketch(_) => {
                // The exact axes, then the spare ones with the exact directions taken out.
                let (count, gains) = (spectrum.values.len(), self.gains(&summary.moments));
                let mut sketch = self.spectrum(summary, self.sketch_width(), workers)?;
                project_out(&mut sketch.vectors, &[spectrum.vectors.view()], workers)?;
                let gain = |i: usize| gains.as_ref().map_or(1.0, |gains| gains[i]);
                sketch.vectors.update(|i, j, spare| match gain(i) {
                    0.0 => 0.0,
                    gain if j < count => spectrum.vectors[(i, j)] * spectrum.values[j] / gain,
                    gain => spare * sketch.values[j].min(spectrum.values[count - 1]) / gain,
                });
                Scatter::Sketch(sketch.vectors)
            }
        };
        Ok(Summary { moments: summary.moments.clone(), scatter, ..*summary })
    }
}
