//! Where the iteration begins.

use super::nndsvd::nndsvd;
use super::run::Start;
use crate::exec::{Moments, Source};
use crate::linalg::{clip, column_totals, inner, random, scaled, unit_columns};
use crate::matrix::{ColumnTotals, Factor, padded};
use crate::model::{Constraint, Loss, Missing, Model, Penalty, Scaling};
use crate::passes::{SetW, SolveW, StartW};
use crate::runtime::{Real, Result, Workers};
use crate::svd::range_of_columns;
use std::borrow::Cow::Borrowed;

/// Power steps of the rough decomposition: more move the start, but not to a better place.
const POWER_STEPS: usize = 2;
/// Further vectors that the rough decomposition carries at least.
const OVERSAMPLING: usize = 4;
/// What a zero becomes, as a share of its component's mean, where an update could not leave zero.
const FILL: f64 = 0.8;
/// The same below β = 1, where a model that starts too small in any entry is punished hard.
const HEAVY_FILL: f64 = 5.0;
/// The same for a given start, whose zeros are more likely to be right.
const GIVEN_FILL: f64 = 1e-4;

/// How to start the default solver.
pub enum Init<'a> {
    /// NNDSVD, with its zeros filled if `is_filled` or if the loss needs it.
    Svd {
        is_filled: bool,
    },
    Random,
    /// Hᵀ, and perhaps W, in the user's units.
    Given {
        components: &'a Factor<f64>,
        w: Option<&'a Factor<f64>>,
    },
}

/// What a start is made for.
pub struct Starter<'a> {
    pub scaling: &'a Scaling,
    pub loss: Loss,
    pub k: usize,
    pub constraint: &'a Constraint,
    pub seed: u64,
}

impl Starter<'_> {
    pub fn start<T: Real>(&self, source: &mut Source, init: &Init) -> Result<Start<T>> {
        let scaling = &self.with_means_for_nan(source)?;
        let (columns, workers) = (source.shape().1, &source.workers.clone());
        let mut components = match *init {
            Init::Given { components, w: weights } => {
                return self.given(source, components, weights);
            }
            Init::Random => self.random(source)?,
            Init::Svd { is_filled } => {
                let width = padded::<f32>(self.k + OVERSAMPLING).min(columns);
                let draws = random::<T>(columns, width, self.seed, workers)?;
                let is_frequent = self.loss.is_quadratic() || self.loss.is_sparse();

                let sketch =
                    range_of_columns(source, scaling, draws, POWER_STEPS, self.k, is_frequent)?;
                let fill = match self.loss {
                    loss if loss.is_quadratic() && !is_filled => 0.0,
                    loss if loss.divergence.weighs_faint_entries() => HEAVY_FILL,
                    _ => FILL,
                };
                let mut start = nndsvd(source, scaling, &sketch, fill)?;
                if fill > 0.0 {
                    self.fill_zeros(&mut start.components, fill, workers)?;
                }
                if self.constraint.fixed() == 0 {
                    return Ok(start);
                }
                self.make_room_for_fixed(&start.components, workers)?
            }
        };
        let lengths = column_totals(&components, &components, workers)?.products;
        components.update(|_, a, value| value.abs() / lengths[a].sqrt().max(f64::MIN_POSITIVE));
        self.constraint.enforce(&mut components);
        let totals = column_totals(&components, &components, workers)?;
        Ok(Start { components, w_totals: start_w_evenly::<T>(source, scaling, &totals)? })
    }

    /// Where entries count unequally, H starts near each column's mean over those that do count.
    fn random<T: Real>(&self, source: &mut Source) -> Result<Factor<T>> {
        let mut draws = random::<T>(source.shape().1, self.k, self.seed, &source.workers)?;
        if self.loss.missing != Missing::None {
            let means = Moments::of(source, self.loss.missing == Missing::Unstored)?.mean;
            draws.update(|j, _, draw| {
                (0.5 + draw.abs()) * means[j].abs() * self.scaling.total_gain(j)
            });
        }
        Ok(draws)
    }

    fn with_means_for_nan(&self, source: &mut Source) -> Result<Scaling> {
        let mut scaling = self.scaling.clone();
        if self.loss.missing == Missing::Nan {
            let means = Moments::of(source, false)?.mean;
            scaling.fill = Some(
                means
                    .iter()
                    .enumerate()
                    .map(|(j, mean)| mean * self.scaling.total_gain(j))
                    .collect(),
            );
        }
        Ok(scaling)
    }

    fn given<T: Real>(
        &self,
        source: &mut Source,
        h: &Factor<f64>,
        w: Option<&Factor<f64>>,
    ) -> Result<Start<T>> {
        let workers = &source.workers.clone();
        let has_empty = column_totals(h, h, workers)?.products.contains(&0.0);
        let (mut h, lengths) = unit_columns(h, workers)?;
        if !self.loss.is_quadratic() {
            self.fill_zeros(&mut h, GIVEN_FILL, workers)?;
        }
        self.constraint.enforce(&mut h);
        let w_totals = if let Some(w) = w {
            let mut w = scaled::<f64, T>(
                w,
                Some(&Vec::from_iter(lengths.iter().map(|l| l * self.scaling.factor))),
                workers,
            )?;
            if !self.loss.is_quadratic() {
                self.fill_zeros(&mut w, GIVEN_FILL, workers)?;
            }
            source.run(&SetW { scaling: Borrowed(self.scaling), w: Borrowed(&w) })?
        } else if !self.loss.is_quadratic() && has_empty {
            // The optimal W would give the random components nothing to grow from.
            start_w_evenly::<T>(source, self.scaling, &column_totals(&h, &h, workers)?)?
        } else {
            let model = Model::new(self.scaling, self.loss, &h, Penalty::none(self.k));
            source.run(&SolveW { model, guess: None })?.w
        };
        Ok(Start { components: scaled(&h, None, workers)?, w_totals })
    }

    /// Raises zeros to `share` of their column's mean. A column of zeros gets random values.
    fn fill_zeros<T: Real>(
        &self,
        factor: &mut Factor<T>,
        share: f64,
        workers: &Workers,
    ) -> Result<()> {
        let (rows, sums) = (factor.rows() as f64, column_totals(factor, factor, workers)?.sums);
        clip(factor, &Vec::from_iter(sums.iter().map(|sum| share * sum / rows)), workers)?;
        if sums.contains(&0.0) {
            let size = FILL * sums.iter().sum::<f64>().max(1.0) / rows / sums.len() as f64;
            let mut random = fastrand::Rng::with_seed(self.seed);
            factor.update(|_, a, value| if sums[a] == 0.0 { size * random.f64() } else { value });
        }
        Ok(())
    }

    /// Moves to the front, to be replaced, the component that is most like each fixed one.
    fn make_room_for_fixed<T: Real>(
        &self,
        components: &Factor<T>,
        workers: &Workers,
    ) -> Result<Factor<T>> {
        let overlaps =
            inner(self.constraint.components.cast::<T>()?.view(), components.view(), workers)?;
        let squares = column_totals(components, components, workers)?.products;
        let mut order = Vec::from_iter(0..self.k);
        for fixed in 0..self.constraint.fixed() {
            let cosine = |at: &usize| {
                overlaps[(fixed, order[*at])] / squares[order[*at]].sqrt().max(f64::MIN_POSITIVE)
            };
            let nearest =
                (fixed..self.k).max_by(|a, b| cosine(a).total_cmp(&cosine(b))).unwrap_or(fixed);
            order[fixed..=nearest].rotate_right(1);
        }
        components.select(&order)
    }
}

/// Gives all components the same weight, such that each row of W H has the total of that row of X.
pub fn start_w_evenly<T: Real>(
    source: &mut Source,
    scaling: &Scaling,
    components: &ColumnTotals,
) -> Result<ColumnTotals> {
    let (k, total) = (components.sums.len(), components.sums.iter().sum::<f64>().max(1e-10));
    let even = Factor::<T>::from_fn(source.shape().1, k, |_, _| 1.0 / total)?;
    source.run(&StartW {
        scaling: Borrowed(scaling),
        coefficients: Borrowed(&even),
        fill: vec![0.0; k],
    })
}
