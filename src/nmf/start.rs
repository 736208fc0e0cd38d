//! Where the iteration begins.

use super::objective::{Loss, Missing, Model, Penalty, column_totals};
use super::project::Projection;
use super::weights::{SetWeights, Weights};
use crate::error::Result;
use crate::kernels::ColumnTotals;
use crate::matrix::{Factor, padded};
use crate::parallel::Workers;
use crate::simd::Real;
use crate::source::{Block, Moments, Pass, Source, Sums, Units};
use crate::svd::{Sketch, range_of_columns};
use crate::tall::{for_tiles, inner, random, scaled};
use serde::{Deserialize, Serialize};
use std::borrow::Cow::{self, Borrowed};

/// Power steps of the rough decomposition: more move the start, but not to a better place.
const POWER_STEPS: usize = 2;
/// Further vectors that the rough decomposition carries at least.
const OVERSAMPLING: usize = 4;
/// What a zero becomes, as a share of its component's mean, where an update could not leave zero.
const FILL: f64 = 0.8;
/// The same below β = 1, where a model that starts too small in any cell is punished hard.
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
        weights: Option<&'a Factor<f64>>,
    },
}

/// H, and the column totals of the W that was left with the blocks.
pub struct Start<T> {
    pub components: Factor<T>,
    pub weight_totals: ColumnTotals,
}

/// What a start is made for.
pub struct Starter<'a> {
    pub units: &'a Units,
    pub loss: Loss,
    pub k: usize,
    /// The first components, which are held fixed, at unit length.
    pub fixed: &'a Factor<f64>,
    pub seed: u64,
}

impl Starter<'_> {
    pub fn start<T: Real>(&self, source: &mut Source, init: &Init) -> Result<Start<T>> {
        let units = &self.with_means_for_nan(source)?;
        let (columns, workers) = (source.shape().1, &source.workers.clone());
        let mut components = match *init {
            Init::Given { components, weights } => return self.given(source, components, weights),
            Init::Random => self.random(source)?,
            Init::Svd { is_filled } => {
                let width = padded::<f32>(self.k + OVERSAMPLING).min(columns);
                let draws = random::<T>(columns, width, self.seed, workers)?;
                let is_frequent = self.loss.is_quadratic() || self.loss.is_sparse();

                let sketch =
                    range_of_columns(source, units, draws, POWER_STEPS, self.k, is_frequent)?;
                let fill = match self.loss {
                    loss if loss.is_quadratic() && !is_filled => 0.0,
                    loss if loss.beta < 1.0 => HEAVY_FILL,
                    _ => FILL,
                };
                let mut start = nndsvd(source, units, &sketch, fill)?;
                if fill > 0.0 {
                    self.fill_zeros(&mut start.components, fill, workers)?;
                }
                if self.fixed.width() == 0 {
                    return Ok(start);
                }
                self.make_room_for_fixed(&start.components, workers)?
            }
        };
        let lengths = column_totals(&components, &components, workers)?.products;
        components.update(|_, a, value| value.abs() / lengths[a].sqrt().max(f64::MIN_POSITIVE));
        components.overwrite_columns(&self.fixed.cast()?);
        let totals = column_totals(&components, &components, workers)?;
        Ok(Start { components, weight_totals: start_weights_evenly::<T>(source, units, &totals)? })
    }

    /// With most cells unobserved, H starts near each column's mean over those that are.
    fn random<T: Real>(&self, source: &mut Source) -> Result<Factor<T>> {
        let mut draws = random::<T>(source.shape().1, self.k, self.seed, &source.workers)?;
        if self.loss.missing == Missing::Unstored {
            let means = Moments::of(source, true)?.mean;
            draws.update(|j, _, draw| (0.5 + draw.abs()) * means[j] * self.units.total_gain(j));
        }
        Ok(draws)
    }

    fn with_means_for_nan(&self, source: &mut Source) -> Result<Units> {
        let mut units = self.units.clone();
        if self.loss.missing == Missing::Nan {
            let means = Moments::of(source, false)?.mean;
            units.fill = Some(
                means.iter().enumerate().map(|(j, mean)| mean * self.units.total_gain(j)).collect(),
            );
        }
        Ok(units)
    }

    fn given<T: Real>(
        &self,
        source: &mut Source,
        h: &Factor<f64>,
        w: Option<&Factor<f64>>,
    ) -> Result<Start<T>> {
        let workers = &source.workers.clone();
        let length = |squares: &f64| if *squares > 0.0 { squares.sqrt() } else { 1.0 };
        let squares = column_totals(h, h, workers)?.products;
        let lengths = Vec::from_iter(squares.iter().map(length));
        let mut h = scaled::<f64, f64>(
            h,
            Some(&Vec::from_iter(lengths.iter().map(|l| l.recip()))),
            workers,
        )?;
        if !self.loss.is_quadratic() {
            self.fill_zeros(&mut h, GIVEN_FILL, workers)?;
        }
        h.overwrite_columns(self.fixed);
        let weight_totals = if let Some(w) = w {
            let mut w = scaled::<f64, T>(
                w,
                Some(&Vec::from_iter(lengths.iter().map(|l| l * self.units.factor))),
                workers,
            )?;
            if !self.loss.is_quadratic() {
                self.fill_zeros(&mut w, GIVEN_FILL, workers)?;
            }
            source.run(&SetWeights { units: Borrowed(self.units), weights: Borrowed(&w) })?
        } else if !self.loss.is_quadratic() && squares.contains(&0.0) {
            // The optimal W would give the random components nothing to grow from.
            start_weights_evenly::<T>(source, self.units, &column_totals(&h, &h, workers)?)?
        } else {
            let model = Model::new(self.units, self.loss, &h, Penalty::none(self.k));
            source.run(&Projection { model, guess: None })?.weights
        };
        Ok(Start { components: scaled(&h, None, workers)?, weight_totals })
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
        let overlaps = inner(self.fixed.cast::<T>()?.view(), components.view(), workers)?;
        let squares = column_totals(components, components, workers)?.products;
        let mut order = Vec::from_iter(0..self.k);
        for fixed in 0..self.fixed.width() {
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
pub fn start_weights_evenly<T: Real>(
    source: &mut Source,
    units: &Units,
    components: &ColumnTotals,
) -> Result<ColumnTotals> {
    let (k, total) = (components.sums.len(), components.sums.iter().sum::<f64>().max(1e-10));
    let even = Factor::<T>::from_fn(source.shape().1, k, |_, _| 1.0 / total)?;
    source.run(&StartWeights {
        units: Borrowed(units),
        coefficients: Borrowed(&even),
        fill: vec![0.0; k],
    })
}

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

/// Replaces each value that is not positive by its column's `fill`.
fn clip<T: Real>(factor: &mut Factor<T>, fill: &[f64], workers: &Workers) -> Result<()> {
    let fill = Vec::from_iter(fill.iter().map(|&fill| T::of(fill)));
    for_tiles(factor, 0, workers, |rows, mut tile| {
        for row in 0..rows.len() {
            for (value, &fill) in tile.row_mut(row).iter_mut().zip(&fill) {
                *value = if *value > T::zero() { *value } else { fill };
            }
        }
    })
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

/// Sets W to `X coefficients`, with `fill` where that is not positive.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct StartWeights<'a, T: Real> {
    units: Cow<'a, Units>,
    coefficients: Cow<'a, Factor<T>>,
    fill: Vec<f64>,
}

impl<T: Real> Pass for StartWeights<'_, T> {
    type Sums = ColumnTotals;

    fn run(&self, block: &mut Block, sums: &mut ColumnTotals) -> Result<()> {
        let mut weights = block.read::<T>(&self.units)?.times(self.coefficients.view())?;
        clip(&mut weights, &self.fill, &block.workers)?;
        *sums = Weights::put_and_total(block, weights, &self.units)?;
        Ok(())
    }
}
