//! Where the iteration begins.

use super::nndsvd::nndsvd;
use super::run::Start;
use super::spa::purest_rows;
use crate::exec::{Moments, Source};
use crate::linalg::{clip, column_totals, inner, random, scaled, unit_columns};
use crate::matrix::{ColumnTotals, Factor, padded};
use crate::model::{Constraint, Loss, Missing, Model, Penalty, Scaling};
use crate::passes::{SetW, SolveW, StartW};
use crate::runtime::{Real, Result, Workers};
use crate::svd::{Sketch, range_of_columns};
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

/// How to start the default solver. Under a mask, all but a given start follow the masks instead.
pub enum Init<'a> {
    /// NNDSVD, with its zeros filled if `is_filled` or if the loss needs it.
    Svd {
        is_filled: bool,
    },
    Random,
    /// The purest rows, by successive projection.
    Spa,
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
    /// The sum of the rows' weights.
    pub weight: f64,
    pub seed: u64,
}

impl Starter<'_> {
    pub fn start<T: Real>(&self, source: &mut Source, init: &Init) -> Result<Start<T>> {
        let (scaling, workers) = (&self.with_means_for_nan(source)?, &source.workers.clone());
        let Constraint { is_masked, sums_to_one, .. } = *self.constraint;
        let has_fixed = self.constraint.fixed() > 0;
        let mut components = match *init {
            Init::Given { components, w: weights } => {
                return self.given(source, components, weights);
            }
            _ if is_masked && self.loss.missing == Missing::Unstored => self.random(source)?,
            _ if is_masked => self.guides(source, scaling)?,
            Init::Random => self.random(source)?,
            Init::Spa => {
                let weight = sums_to_one.then_some(self.weight);
                let mut rows = purest_rows(source, scaling, self.k, self.seed, weight)?;
                if !self.loss.is_quadratic() {
                    self.fill_zeros(&mut rows, FILL, workers)?;
                }
                if !has_fixed && (self.loss.is_quadratic() || sums_to_one) {
                    let h = if sums_to_one { rows } else { unit_columns(&rows, workers)?.0 };
                    return self.with_w_for(source, h);
                }
                let rows = scaled(&rows, None, workers)?;
                if has_fixed { self.make_room_for_fixed(&rows, workers)? } else { rows }
            }
            Init::Svd { is_filled } => {
                let is_frequent = self.loss.is_quadratic() || self.loss.is_sparse();
                let sketch = rough_decomposition(source, scaling, self.k, self.seed, is_frequent)?;
                let fill = match self.loss {
                    loss if loss.is_quadratic() && !is_filled => 0.0,
                    loss if loss.divergence.weighs_faint_entries() => HEAVY_FILL,
                    _ => FILL,
                };
                let mut start = nndsvd(source, scaling, &sketch, fill)?;
                if fill > 0.0 {
                    self.fill_zeros(&mut start.components, fill, workers)?;
                }
                if !has_fixed {
                    return self.at_scale(source, start);
                }
                self.make_room_for_fixed(&start.components, workers)?
            }
        };
        let lengths = column_totals(&components, &components, workers)?.products;
        components.update(|_, a, value| value.abs() / lengths[a].sqrt().max(f64::MIN_POSITIVE));
        self.constraint.enforce(&mut components);
        let totals = column_totals(&components, &components, workers)?;
        let mut start =
            Start { components, w_totals: start_w_evenly::<T>(source, scaling, &totals)? };
        if is_masked && self.loss.is_quadratic() {
            start = self.shared_out(source, start)?;
        }
        self.at_scale(source, start)
    }

    /// If W's rows must sum to 1, gives each component the total of the mean row.
    fn at_scale<T: Real>(&self, source: &mut Source, start: Start<T>) -> Result<Start<T>> {
        if !self.constraint.sums_to_one {
            return Ok(start);
        }
        let sums = column_totals(&start.components, &start.components, &source.workers)?.sums;
        let total = sums.iter().zip(&start.w_totals.sums).map(|(h, w)| h * w).sum::<f64>();
        let scale = |&sum: &f64| if sum > 0.0 { total / self.weight / sum } else { 0.0 };
        let scales = Vec::from_iter(sums.iter().map(scale));
        let mut h = scaled(&start.components, Some(&scales), &source.workers)?;
        self.constraint.enforce(&mut h);
        self.with_w_for(source, h)
    }

    /// The start from Hᵀ alone: with the best W, unless that has zeros which no update could leave.
    fn with_w_for<T: Real>(&self, source: &mut Source, h: Factor<f64>) -> Result<Start<T>> {
        let w_totals = if self.loss.is_quadratic() {
            source.run(&SolveW { model: self.model(&h), guess: None })?.w
        } else {
            source.run(&StartW {
                scaling: Borrowed(self.scaling),
                coefficients: Borrowed(&Factor::<T>::zeros(h.rows(), self.k)?),
                fill: vec![(self.k as f64).recip(); self.k],
            })?
        };
        Ok(Start { components: scaled(&h, None, &source.workers)?, w_totals })
    }

    fn model<'m>(&'m self, h: &'m Factor<f64>) -> Model<'m, f64> {
        let free = Model::new(self.scaling, self.loss, h, Penalty::none(self.k));
        Model { sums_to_one: self.constraint.sums_to_one, ..free }
    }

    /// Where entries count unequally, H starts near each column's mean over those that do count.
    fn random<T: Real>(&self, source: &mut Source) -> Result<Factor<T>> {
        let mut draws = random::<T>(source.shape().1, self.k, self.seed, &source.workers)?;
        if self.loss.missing != Missing::None || self.constraint.sums_to_one {
            let means = Moments::of(source, self.loss.missing == Missing::Unstored)?.mean;
            // A simplex grows to hold the rows, but nothing makes one shrink, so it starts small.
            let common = if self.constraint.sums_to_one { 5.0 } else { 0.5 };
            draws.update(|j, _, draw| {
                (common + draw.abs()) * means[j].abs() * self.scaling.total_gain(j)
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
        let (mut h, lengths) = if self.constraint.sums_to_one {
            let factor = self.scaling.factor;
            (scaled(h, Some(&vec![factor; self.k]), workers)?, vec![factor.recip(); self.k])
        } else {
            unit_columns(h, workers)?
        };
        self.ready(&mut h, workers)?;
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
            source.run(&SolveW { model: self.model(&h), guess: None })?.w
        };
        Ok(Start { components: scaled(&h, None, workers)?, w_totals })
    }

    /// Makes a given H fit to start from: a multiplicative update could not leave its zeros.
    pub(super) fn ready(&self, h: &mut Factor<f64>, workers: &Workers) -> Result<()> {
        if !self.loss.is_quadratic() {
            self.fill_zeros(h, GIVEN_FILL, workers)?;
        }
        self.constraint.enforce(h);
        Ok(())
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

/// The leading `count` singular triplets, near enough for a start.
pub fn rough_decomposition<T: Real>(
    source: &mut Source,
    scaling: &Scaling,
    count: usize,
    seed: u64,
    is_frequent: bool,
) -> Result<Sketch<T>> {
    let columns = source.shape().1;
    let width = padded::<f32>(count + OVERSAMPLING).min(columns);
    let draws = random::<T>(columns, width, seed, &source.workers)?;
    range_of_columns(source, scaling, draws, POWER_STEPS, count, is_frequent)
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
