//! W, which stays with its block between passes, and the passes that set or fetch it.

use super::solve_weights;
use super::{Block, Rows, Run, trust_of_rows};
use crate::kernels::add_outer;
use crate::linalg::{clip, column_totals, from_array, product, scaled};
use crate::matrix::{ColumnTotals, Factor};
use crate::model::{Loss, Model, Units};
use crate::passes::{
    KeptWeights, MixWeights, Pieces, Projected, Projection, RescaleWeights, SetWeights,
    StartWeights, TakeWeights,
};
use crate::runtime::{Real, Result};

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
        self.trust.take().map_or_else(|| trust_of_rows(x, loss.missing, k), Ok)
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

impl<T: Real> Run for SetWeights<'_, T> {
    fn run(&self, block: &mut Block, sums: &mut ColumnTotals) -> Result<()> {
        let own_rows = block.first_row..block.first_row + block.matrix.shape().0;
        let own = from_array(self.weights.view().slice(own_rows).array(), &block.workers)?;
        *sums = Weights::<T>::put_and_total(block, own, &self.units)?;
        Ok(())
    }
}

impl<T: Real> Run for TakeWeights<'_, T> {
    fn run(&self, block: &mut Block, sums: &mut Pieces<T>) -> Result<()> {
        *sums = Pieces(vec![Weights::take(block, &self.0)?.current]);
        Ok(())
    }
}

impl Run for RescaleWeights {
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

impl<T: Real> Run for StartWeights<'_, T> {
    fn run(&self, block: &mut Block, sums: &mut ColumnTotals) -> Result<()> {
        let mut weights = block.read::<T>(&self.units)?.times(self.coefficients.view())?;
        clip(&mut weights, &self.fill, &block.workers)?;
        *sums = Weights::put_and_total(block, weights, &self.units)?;
        Ok(())
    }
}

impl Run for Projection<'_> {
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

impl<T: Real> Run for MixWeights<'_, T> {
    fn run(&self, block: &mut Block, sums: &mut ColumnTotals) -> Result<()> {
        let old = Weights::take(block, &self.model)?.current;
        let mixed = product(old.view(), &self.mixing, &block.workers)?;
        if self.keeps {
            Weights::put(block, old);
            KeptWeights::Keep.run(block, &mut ())?;
        }
        *sums = Weights::put_and_total(block, mixed, &self.model.units)?;
        Ok(())
    }
}

impl Run for KeptWeights {
    fn run(&self, block: &mut Block, (): &mut ()) -> Result<()> {
        let state = &mut block.state;
        match self {
            Self::Keep => state.kept.push(state.rows.take()),
            Self::Restore => state.rows = state.kept.pop().flatten(),
            Self::Forget => drop(state.kept.pop()),
        }
        Ok(())
    }
}
