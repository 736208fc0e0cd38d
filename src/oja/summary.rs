//! All that a stream remembers. A summary is never changed: each block gives a new one.

use super::block_rule::Stack;
use crate::error::Result;
use crate::kernels::{Eigen, eigen, scale_rows};
use crate::matrix::{Factor, Matrix};
use crate::memory::ensure_room;
use crate::parallel::Workers;
use crate::source::{Block, Covariance, Moments, Source, Units};
use crate::svd::{Spectrum, fix_signs, leading_eigenpairs};
use crate::tall::{Orthonormal, for_tiles, inner, orthonormalize, product};
use std::borrow::Cow::Borrowed;

/// The fewest directions carried beyond those asked for, so that one can overtake another.
const SPARE: usize = 10;
/// Up to this many columns for each one of the sketch, the whole covariance is cheaper to keep.
const WHOLE: usize = 20;

/// How the columns are scaled before variance is measured.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scale {
    None,
    /// By the standard deviation.
    Deviation,
    /// By half the range.
    Range,
}

#[derive(Clone, Copy)]
pub struct Settings {
    pub components: usize,
    pub scale: Scale,
    /// What a row's weight is multiplied by with each later row.
    pub decay: f64,
    pub seed: u64,
}

/// The scatter about the mean, in the user's units, so that the scales may change at any time.
pub enum Scatter {
    Whole(Factor<f64>),
    /// An S whose `S Sᵀ` stands for it.
    Sketch(Factor<f64>),
}

pub struct Summary {
    pub rows: u64,
    /// The sum of the squares of the rows' weights; their sum is in `moments`.
    pub squared_weight: f64,
    pub moments: Moments,
    pub scatter: Scatter,
}

impl Settings {
    pub fn sketch_width(&self) -> usize {
        (self.components + SPARE.max(self.components.saturating_sub(12))).next_multiple_of(8)
    }

    pub fn keeps_whole(&self, columns: usize) -> bool {
        columns <= WHOLE * self.sketch_width()
    }

    /// What each column is multiplied by, if anything; 0 for a constant column.
    pub fn gains(&self, moments: &Moments) -> Option<Vec<f64>> {
        let spread = |j: usize| match self.scale {
            Scale::Range => (moments.greatest[j] - moments.least[j]) / 2.0,
            _ => (moments.scatter[j] / moments.weight[j]).sqrt(),
        };
        // A spread at the level of rounding, or one that has decayed away, is no spread.
        let noise = |j: usize| {
            (4.0 * f64::EPSILON * moments.least[j].abs().max(moments.greatest[j].abs())).max(1e-100)
        };
        let gain = |j| if spread(j) > noise(j) { spread(j).recip() } else { 0.0 };
        (self.scale != Scale::None).then(|| (0..moments.mean.len()).map(gain).collect())
    }

    /// The summary of the rows of `earlier` followed by those of `matrix`.
    pub fn absorb(
        &self,
        earlier: Option<&Summary>,
        matrix: Matrix,
        workers: &Workers,
    ) -> Result<Summary> {
        let (rows, columns) = matrix.shape();
        let width = if self.keeps_whole(columns) { columns } else { self.sketch_width() };
        ensure_room(8.0 * 5.0 * columns as f64 * (width + 4) as f64)?;
        let weight = |row: usize| self.decay.powf((rows - 1 - row) as f64);
        let weights = (self.decay < 1.0).then(|| Vec::from_iter((0..rows).map(weight)));
        let mut source = Source::local(Block::new(matrix, weights.as_deref(), workers.clone()));
        let moments = Moments::of(&mut source, false)?;
        let units = Units::new(Some(moments.mean.clone()), None);
        let squared_weight =
            weights.as_ref().map_or(rows as f64, |all| all.iter().map(|w| w * w).sum());

        let (scatter, centred) = if self.keeps_whole(columns) {
            (
                Scatter::Whole(
                    source.run(&Covariance { units: Borrowed(&units), is_single: false })?,
                ),
                None,
            )
        } else {
            let centred = source.block_for("A block of a stream")?.read_often(&units)?;
            (Scatter::Sketch(Factor::zeros(columns, 0)?), Some(centred))
        };
        let block = Summary { rows: rows as u64, squared_weight, moments, scatter };
        let kept = self.decay.powf(rows as f64);
        self.join(earlier.map(|earlier| (earlier, kept)), &block, centred.as_ref(), workers)
    }

    /// The summary of two streams. If `is_later`, the rows of `b` age those of `a`.
    pub fn merge(
        &self,
        a: &Summary,
        b: &Summary,
        is_later: bool,
        workers: &Workers,
    ) -> Result<Summary> {
        let kept = if is_later { self.decay.powf(b.rows as f64) } else { 1.0 };
        self.join(Some((a, kept)), b, None, workers)
    }

    /// `a` with its weights times `kept`, then `b`, whose scatter is yet to get that of `centred`.
    fn join(
        &self,
        a: Option<(&Summary, f64)>,
        b: &Summary,
        centred: Option<&crate::source::Rows<f64>>,
        workers: &Workers,
    ) -> Result<Summary> {
        let (moments, shift) = match a {
            Some((a, kept)) => pool(&a.moments, kept, &b.moments),
            None => (b.moments.clone(), vec![0.0; b.moments.mean.len()]),
        };
        let (earlier, kept) = a.map_or((None, 0.0), |(a, kept)| (Some(a.scatter.matrix()), kept));
        let scatter = match &b.scatter {
            Scatter::Whole(later) => {
                let mut sum = later.cast()?;
                if let Some(earlier) = earlier {
                    sum.update(|i, j, value| value + kept * earlier[(i, j)] + shift[i] * shift[j]);
                }
                Scatter::Whole(sum)
            }
            Scatter::Sketch(later) => {
                let past = side_by_side(earlier, kept.sqrt(), later, &shift, workers)?;
                let metric =
                    self.gains(&moments).map(|all| Vec::from_iter(all.iter().map(|g| g * g)));
                let stack =
                    Stack { past: &past, rows: centred, metric: metric.as_deref(), workers };
                Scatter::Sketch(stack.compress(self.sketch_width(), self.components, self.seed)?)
            }
        };
        Ok(Summary {
            rows: b.rows.saturating_add(a.map_or(0, |(a, _)| a.rows)),
            squared_weight: b.squared_weight
                + a.map_or(0.0, |(a, _)| kept * kept * a.squared_weight),
            moments,
            scatter,
        })
    }

    /// The leading `count` principal axes of the scaled rows, and the roots of their scatters.
    pub fn spectrum(&self, summary: &Summary, count: usize, workers: &Workers) -> Result<Spectrum> {
        let mut scaled = summary.scatter.matrix().cast::<f64>()?;
        let gains = self.gains(&summary.moments);
        let Eigen { values, mut vectors } = if let Scatter::Whole(_) = summary.scatter {
            if let Some(gains) = gains {
                scaled.update(|i, j, value| value * gains[i] * gains[j]);
            }
            leading_eigenpairs(&scaled, count, workers)?
        } else {
            if let Some(gains) = gains {
                scale_rows(scaled.view_mut(), &gains);
            }
            let pairs = eigen(inner(scaled.view(), scaled.view(), workers)?.view(), workers)?;
            let mut vectors =
                product(scaled.view(), &pairs.vectors.select(&Vec::from_iter(0..count))?, workers)?;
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
                crate::tall::project_out(&mut sketch.vectors, &[spectrum.vectors.view()], workers)?;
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

impl Scatter {
    pub fn matrix(&self) -> &Factor<f64> {
        let (Self::Whole(matrix) | Self::Sketch(matrix)) = self;
        matrix
    }
}

/// The moments of `a`, its weights times `kept`, and `b` together (Chan, Golub and LeVeque 1979),
/// and the one extra row whose square the move of the mean adds to the scatter.
fn pool(a: &Moments, kept: f64, b: &Moments) -> (Moments, Vec<f64>) {
    let (mut pooled, mut shift) = (b.clone(), vec![0.0; b.mean.len()]);
    for j in 0..shift.len() {
        let (earlier, step) = (kept * a.weight[j], a.mean[j] - b.mean[j]);
        pooled.weight[j] += earlier;
        let share = earlier / pooled.weight[j];
        shift[j] = step * (share * b.weight[j]).sqrt();
        pooled.mean[j] += share * step;
        pooled.scatter[j] += kept * a.scatter[j] + shift[j] * shift[j];
        pooled.least[j] = pooled.least[j].min(a.least[j]);
        pooled.greatest[j] = pooled.greatest[j].max(a.greatest[j]);
    }
    (pooled, shift)
}

/// The columns of `scale * earlier`, then those of `later`, then `shift`.
fn side_by_side(
    earlier: Option<&Factor<f64>>,
    scale: f64,
    later: &Factor<f64>,
    shift: &[f64],
    workers: &Workers,
) -> Result<Factor<f64>> {
    let first = earlier.map_or(0, Factor::width);
    let mut joined = Factor::zeros(shift.len(), first + later.width() + 1)?;
    for_tiles(&mut joined, 0, workers, |rows, mut tile| {
        for (local, row) in rows.enumerate() {
            let target = tile.row_mut(local);
            for (target, value) in
                target.iter_mut().zip(earlier.map_or(&[][..], |all| all.row(row)))
            {
                *target = scale * value;
            }
            target[first..first + later.width()].copy_from_slice(later.row(row));
            target[first + later.width()] = shift[row];
        }
    })?;
    Ok(joined)
}
