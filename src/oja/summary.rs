//! All that a stream remembers. A summary is never changed: each block gives a new one.

use super::block_rule::{Stack, shorten};
use super::pooling::{blur_extremes, pool, side_by_side};
use crate::exec::{Moments, Source};
use crate::linalg::{inner, pooled_scatter, scale_each_row, transposed};
use crate::matrix::{Factor, Matrix};
use crate::model::{Scaling, decayed_weights};
use crate::passes::{Covariance, Load};
use crate::runtime::{Result, Workers, ensure_room};
use std::borrow::Cow::Borrowed;

/// The fewest directions carried beyond those asked for, so that one can overtake another.
const SPARE: usize = 10;
/// Up to this many columns for each one of the sketch, the whole covariance is cheaper to keep.
const WHOLE: usize = 20;
/// It is kept only if it is small, or has so few that the sketch would need as much memory.
const SMALL_WHOLE: usize = 2048;
const NARROW_WHOLE: usize = 3;
/// Entries of a block, zeros included, from which single precision saves time worth having.
const SINGLE_FROM: usize = 1 << 20;
/// The most that the squared mean may be, as a multiple of the variance, in single precision.
const LATE_MEAN: f64 = 100.0;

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

    /// Whether a new stream keeps the whole covariance. One that has begun keeps its form.
    pub fn keeps_whole(&self, columns: usize) -> bool {
        let width = self.sketch_width();
        columns <= (WHOLE * width).min(SMALL_WHOLE.max(NARROW_WHOLE * width))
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
        let is_whole = earlier.map_or(self.keeps_whole(columns), Summary::is_whole);
        let width = if is_whole { columns } else { self.sketch_width() };
        ensure_room(8.0 * 5.0 * columns as f64 * (width + 4) as f64)?;
        let weights = decayed_weights(self.decay, rows);
        let mut source = Source::local(matrix, weights.as_deref(), workers);
        let mut later = Summary::without_scatter(&mut source, weights.as_deref())?;
        if is_whole {
            let scaling = Scaling::new(Some(later.moments.mean.clone()), None);
            let covariance = Covariance { scaling: Borrowed(&scaling), is_single: false };
            later.scatter = Scatter::Whole(source.run(&covariance)?);
        }
        let kept = self.decay.powf(rows as f64);
        self.join(
            earlier.map(|earlier| (earlier, kept)),
            &later,
            Some((&mut source, roots(weights.as_deref()).as_deref())),
            workers,
        )
    }

    /// A summary that is only for reading, whose sketch is the centred rows themselves. For few
    /// rows it is the cheapest, and exact.
    pub fn hold(&self, matrix: Matrix, workers: &Workers) -> Result<Summary> {
        let weights = decayed_weights(self.decay, matrix.shape().0);
        let mut source = Source::local(matrix, weights.as_deref(), workers);
        let summary = Summary::without_scatter(&mut source, weights.as_deref())?;
        let scaling = Scaling::new(Some(summary.moments.mean.clone()), None);
        let mut centred = source.run(&Load(Borrowed(&scaling)))?.joined()?;
        if let Some(roots) = roots(weights.as_deref()) {
            scale_each_row(&mut centred, &roots, workers)?;
        }
        let sketch = transposed(&centred)?;
        Ok(Summary { scatter: Scatter::Sketch(sketch), ..summary })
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
        match (a.is_whole(), b.is_whole()) {
            (true, false) => self.join(Some((a, kept)), &b.as_whole(workers)?, None, workers),
            (false, true) => self.join(Some((&a.as_whole(workers)?, kept)), b, None, workers),
            _ => self.join(Some((a, kept)), b, None, workers),
        }
    }

    /// `a` with its weights times `kept`, then `b`, whose sketch is yet to get the rows of `block`,
    /// which comes with the roots of its sample weights.
    fn join(
        &self,
        a: Option<(&Summary, f64)>,
        b: &Summary,
        block: Option<(&mut Source, Option<&[f64]>)>,
        workers: &Workers,
    ) -> Result<Summary> {
        let (mut moments, shift) = match a {
            Some((a, kept)) => pool(&a.moments, kept, &b.moments),
            None => (b.moments.clone(), vec![0.0; b.moments.mean.len()]),
        };
        // The extremes are entries of the user's rows, and one loud row may supply them all.
        if self.scale != Scale::Range {
            blur_extremes(&mut moments);
        }
        let (earlier, kept) = a.map_or((None, 0.0), |(a, kept)| (Some(a.scatter.matrix()), kept));
        let scatter = match &b.scatter {
            Scatter::Whole(later) => {
                Scatter::Whole(pooled_scatter(earlier, kept, later, &shift, workers)?)
            }
            Scatter::Sketch(later) => {
                let scaling = self.working_scaling(&b.moments.mean, &moments);
                let gains = Vec::from_iter((0..shift.len()).map(|j| scaling.total_gain(j)));
                let past = side_by_side((earlier, kept.sqrt()), later, &shift, &gains, workers)?;
                let mut sketch = match block {
                    Some((source, roots)) => self.compress(
                        Stack { past: &past, source, scaling: &scaling, roots },
                        &b.moments,
                    )?,
                    None => shorten(&past, self.sketch_width(), workers)?,
                };
                let inverse = |gain: &f64| if *gain > 0.0 { gain.recip() } else { 0.0 };
                let inverses = Vec::from_iter(gains.iter().map(inverse));
                scale_each_row(&mut sketch, &inverses, workers)?;
                Scatter::Sketch(sketch)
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

    /// Units in which a block with this `mean` is centred, and the scaled values are of order 1.
    fn working_scaling(&self, mean: &[f64], moments: &Moments) -> Scaling {
        let scaling = Scaling::new(Some(mean.to_vec()), self.gains(moments));
        let variance =
            |j: usize| moments.scatter[j] / moments.weight[j] * scaling.total_gain(j).powi(2);
        let factor = (0..mean.len()).map(variance).fold(0.0, f64::max).sqrt().recip();
        // A power of two changes no digit.
        Scaling {
            factor: if factor.is_normal() { factor.log2().round().exp2() } else { 1.0 },
            ..scaling
        }
    }

    /// The sketch of `stack`, given the moments of its new rows.
    fn compress(&self, mut stack: Stack, moments: &Moments) -> Result<Factor<f64>> {
        let ((rows, columns), scaling) = (stack.source.shape(), stack.scaling);
        let (width, wanted, seed) = (self.sketch_width(), self.components, self.seed);
        let total = |term: &dyn Fn(usize) -> f64| {
            (0..columns).map(|j| term(j) * scaling.total_gain(j).powi(2)).sum::<f64>()
        };
        // Sparse rows are centred after their products, where a large mean costs digits.
        let has_mild_mean = stack.source.in_memory().is_some_and(|x| x.sparse_entries.is_none())
            || total(&|j| moments.weight[j] * moments.mean[j].powi(2))
                < LATE_MEAN * total(&|j| moments.scatter[j]);
        if has_mild_mean
            && rows.saturating_mul(columns) >= SINGLE_FROM
            && let Some(sketch) = stack.compress::<f32>(width, wanted, seed)?
        {
            return Ok(sketch);
        }
        Ok(stack.compress::<f64>(width, wanted, seed)?.expect("double precision always serves"))
    }
}

fn roots(sample_weights: Option<&[f64]>) -> Option<Vec<f64>> {
    sample_weights.map(|weights| weights.iter().map(|weight| weight.sqrt()).collect())
}

impl Summary {
    pub fn is_whole(&self) -> bool {
        matches!(self.scatter, Scatter::Whole(_))
    }

    /// With the matrix that its sketch stands for.
    fn as_whole(&self, workers: &Workers) -> Result<Self> {
        let rows = transposed(self.scatter.matrix())?;
        let scatter = Scatter::Whole(inner(rows.view(), rows.view(), workers)?);
        Ok(Self { moments: self.moments.clone(), scatter, ..*self })
    }

    /// Of a block with these weights, but with an empty sketch.
    fn without_scatter(source: &mut Source, weights: Option<&[f64]>) -> Result<Self> {
        let (rows, columns) = source.shape();
        Ok(Self {
            rows: rows as u64,
            squared_weight: weights.map_or(rows as f64, |all| all.iter().map(|w| w * w).sum()),
            moments: Moments::of(source, false)?,
            scatter: Scatter::Sketch(Factor::zeros(columns, 0)?),
        })
    }
}

impl Scatter {
    pub fn matrix(&self) -> &Factor<f64> {
        let (Self::Whole(matrix) | Self::Sketch(matrix)) = self;
        matrix
    }
}
