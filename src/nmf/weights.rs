//! W, which stays with its block between passes, and the passes that set or fetch it.

use super::objective::{Loss, Model, column_totals};
use super::prior;
use super::project::project;
use crate::error::{Error, Result};
use crate::kernels::{ColumnTotals, add_outer};
use crate::matrix::Factor;
use crate::parallel::Workers;
use crate::simd::Real;
use crate::source::{Block, Pass, Rows, Sums, Units};
use crate::tall::{for_tiles, from_array, scaled};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

/// H, and the column totals of the W that was left with the blocks.
pub struct Start<T> {
    pub components: Factor<T>,
    pub weight_totals: ColumnTotals,
}

/// A block's rows of W.
pub struct Weights<T> {
    pub current: Factor<T>,
    /// Where the last plain update ended, before momentum carried it on to `current`.
    pub previous: Option<Factor<T>>,
    /// The share of a prior that each row gets, once a pass has needed it.
    trust: Option<Vec<f64>>,
}

impl<T: Real> Weights<T> {
    /// Leaves `current` with the block, in place of whatever it held.
    pub fn put(block: &mut Block, current: Factor<T>) {
        Self { current, previous: None, trust: None }.put_back(block);
    }

    /// As [`Self::put`], and gives the column totals, with the rows' weights.
    pub fn put_and_total(
        block: &mut Block,
        current: Factor<T>,
        units: &Units,
    ) -> Result<ColumnTotals> {
        let x = block.read::<T>(units)?;
        let totals = column_totals(&current, &*x.weigh(&current)?, &x.workers)?;
        Self::put(block, current);
        Ok(totals)
    }

    pub fn put_back(self, block: &mut Block) {
        block.state.rows = Some(Box::new(self));
    }

    /// Takes W from the block, if it has one, in this precision.
    pub fn take_held(block: &mut Block) -> Result<Option<Self>> {
        let Some(held) = block.state.rows.take() else { return Ok(None) };
        let current = match held.downcast::<Self>() {
            Ok(same) => return Ok(Some(*same)),
            Err(other) => {
                match (other.downcast_ref::<Weights<f32>>(), other.downcast_ref::<Weights<f64>>()) {
                    (Some(single), _) => scaled(&single.current, None, &block.workers)?,
                    (_, Some(double)) => scaled(&double.current, None, &block.workers)?,
                    _ => return Ok(None),
                }
            }
        };
        Ok(Some(Self { current, previous: None, trust: None }))
    }

    /// Takes W from the block. One that was lost with its worker is solved again from H.
    pub fn take(block: &mut Block, model: &Model<T>) -> Result<Self> {
        if let Some(held) = Self::take_held(block)? {
            return Ok(held);
        }
        let components = scaled(&model.components, None, &block.workers)?;
        let plain = Model::new(&model.units, model.loss, &components, model.penalty.clone());
        let model = Model { prior: model.prior.clone(), ..plain };
        let (solved, _) = solve_weights(block, &model, None, false)?;
        Ok(Self { current: scaled(&solved, None, &block.workers)?, previous: None, trust: None })
    }

    /// Takes the rows' shares of a prior, which [`Self::keep_trust`] saves for the next pass.
    pub fn take_trust(&mut self, x: &Rows<T>, loss: Loss) -> Result<Vec<f64>> {
        let k = self.current.width();
        self.trust.take().map_or_else(|| prior::trust_of_rows(x, loss.missing, k), Ok)
    }

    pub fn keep_trust(&mut self, trust: Option<Vec<f64>>) {
        self.trust = trust;
    }

    /// Both factors, for an update with momentum.
    pub fn with_previous(&mut self, block: &Block) -> Result<(&mut Factor<T>, &mut Factor<T>)> {
        let previous = match self.previous.take() {
            Some(previous) => previous,
            None => scaled(&self.current, None, &block.workers)?,
        };
        Ok((&mut self.current, self.previous.insert(previous)))
    }
}

/// As [`project`], and under the model's prior if it has one, which has no use for a guess.
pub fn solve_weights(
    block: &mut Block,
    model: &Model<f64>,
    guess: Option<Factor<f64>>,
    with_loss: bool,
) -> Result<(Factor<f64>, f64)> {
    match &model.prior {
        Some(prior) => prior::solve(block, model, prior),
        None => project(block, model, guess, with_loss),
    }
}

/// Gives each block its rows of a whole W.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct SetWeights<'a, T: Real> {
    pub units: Cow<'a, Units>,
    pub weights: Cow<'a, Factor<T>>,
}

impl<T: Real> Pass for SetWeights<'_, T> {
    type Sums = ColumnTotals;

    fn run(&self, block: &mut Block, sums: &mut ColumnTotals) -> Result<()> {
        let own_rows = block.first_row..block.first_row + block.matrix.shape().0;
        let own = from_array(self.weights.view().slice(own_rows).array(), &block.workers)?;
        *sums = Weights::<T>::put_and_total(block, own, &self.units)?;
        Ok(())
    }
}

/// Collects W from the blocks.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct TakeWeights<'a, T: Real>(pub Model<'a, T>);

/// Consecutive pieces of a factor.
#[derive(Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Pieces<T: Real>(Vec<Factor<T>>);

impl<T: Real> Sums for Pieces<T> {
    fn add(&mut self, later: Self) {
        self.0.extend(later.0);
    }
}

impl<T: Real> Pieces<T> {
    pub fn joined(mut self) -> Result<Factor<T>> {
        if self.0.len() == 1 {
            return Ok(self.0.remove(0));
        }
        let width = self.0.first().ok_or(Error::Interrupted)?.width();
        let mut whole = Factor::zeros(self.0.iter().map(Factor::rows).sum(), width)?;
        let mut end = 0;
        for piece in &self.0 {
            end += piece.rows();
            whole.view_mut().slice_mut(end - piece.rows()..end).copy_from(piece.view());
        }
        Ok(whole)
    }
}

impl<T: Real> Pass for TakeWeights<'_, T> {
    type Sums = Pieces<T>;

    fn run(&self, block: &mut Block, sums: &mut Pieces<T>) -> Result<()> {
        *sums = Pieces(vec![Weights::take(block, &self.0)?.current]);
        Ok(())
    }
}

/// Replaces column a of W by `scales[a] w + floors[a]`.
#[derive(Serialize, Deserialize)]
pub struct RescaleWeights {
    pub scales: Vec<f64>,
    pub floors: Vec<f64>,
    pub is_single: bool,
}

impl Pass for RescaleWeights {
    type Sums = ();

    fn run(&self, block: &mut Block, (): &mut ()) -> Result<()> {
        if self.is_single { self.apply::<f32>(block) } else { self.apply::<f64>(block) }
    }
}

impl RescaleWeights {
    fn apply<T: Real>(&self, block: &mut Block) -> Result<()> {
        if let Some(held) = Weights::<T>::take_held(block)? {
            let mut w = scaled::<T, T>(&held.current, Some(&self.scales), &block.workers)?;
            add_outer(w.view_mut(), |_| 1.0, Factor::from_row(&self.floors)?.view());
            Weights::put(block, w);
        }
        Ok(())
    }
}

/// Replaces each value that is not positive by its column's `fill`.
pub fn clip<T: Real>(factor: &mut Factor<T>, fill: &[f64], workers: &Workers) -> Result<()> {
    let fill = Vec::from_iter(fill.iter().map(|&fill| T::of(fill)));
    for_tiles(factor, 0, workers, |rows, mut tile| {
        for row in 0..rows.len() {
            for (value, &fill) in tile.row_mut(row).iter_mut().zip(&fill) {
                *value = if *value > T::zero() { *value } else { fill };
            }
        }
    })
}

/// Sets W to `X coefficients`, with `fill` where that is not positive.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct StartWeights<'a, T: Real> {
    pub units: Cow<'a, Units>,
    pub coefficients: Cow<'a, Factor<T>>,
    pub fill: Vec<f64>,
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

/// Leaves the optimal W with each block.
#[derive(Serialize, Deserialize)]
pub struct Projection<'a> {
    pub model: Model<'a, f64>,
    /// What the columns of the blocks' W must be multiplied by to be a good guess, if they are one.
    pub guess: Option<Vec<f64>>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Projected {
    /// As [`project`] gives it.
    pub loss: f64,
    pub weights: ColumnTotals,
}

impl Sums for Projected {
    fn add(&mut self, later: Self) {
        self.loss += later.loss;
        self.weights.add(&later.weights);
    }
}

impl Pass for Projection<'_> {
    type Sums = Projected;

    fn run(&self, block: &mut Block, sums: &mut Projected) -> Result<()> {
        let held = if self.guess.is_some() { Weights::<f64>::take_held(block)? } else { None };
        let guess = held
            .map(|held| scaled(&held.current, self.guess.as_deref(), &block.workers))
            .transpose()?;
        block.state.rows = None;
        let (solved, loss) = solve_weights(block, &self.model, guess, true)?;
        *sums =
            Projected { loss, weights: Weights::put_and_total(block, solved, &self.model.units)? };
        Ok(())
    }
}
