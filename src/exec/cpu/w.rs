//! W, which stays with its block between passes, and the passes that set or fetch it.

use super::solve_w;
use super::{Block, Rows, Run, trust_of_rows};
use crate::kernels::add_outer;
use crate::linalg::{clip, column_totals, from_array, product, scaled, totals_of_squares};
use crate::matrix::{ColumnTotals, Factor};
use crate::model::{Loss, Model, Scaling};
use crate::passes::{KeptW, MixW, Pieces, RescaleW, SetW, SolveW, SolvedW, StartW, TakeW};
use crate::runtime::{Real, Result};
use std::sync::Arc;

/// A block's rows of W.
pub struct HeldW<T> {
    pub current: Factor<T>,
    /// Where the last plain update ended, before momentum carried it on to `current`.
    pub previous: Option<Factor<T>>,
    /// The share of a prior that each row gets, once a pass has needed it.
    trust: Option<Arc<[f64]>>,
}

impl<T: Real> HeldW<T> {
    /// Leaves `current` with the block, in place of whatever it held.
    pub fn put(block: &mut Block, mut current: Factor<T>) {
        block.w_mask.enforce(current.view_mut());
        Self { current, previous: None, trust: None }.put_back(block);
    }

    /// As [`Self::put`], and gives the column totals, with the rows' weights.
    pub fn put_and_total(
        block: &mut Block,
        mut current: Factor<T>,
        scaling: &Scaling,
    ) -> Result<ColumnTotals> {
        block.w_mask.enforce(current.view_mut());
        let x = block.read::<T>(scaling)?;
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
                match (other.downcast_ref::<HeldW<f32>>(), other.downcast_ref::<HeldW<f64>>()) {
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
        let plain = Model::new(&model.scaling, model.loss, &components, model.penalty.clone());
        let model = Model { prior: model.prior.clone(), sums_to_one: model.sums_to_one, ..plain };
        let (solved, _) = solve_w(block, &model, None, false)?;
        Ok(Self { current: scaled(&solved, None, &block.workers)?, previous: None, trust: None })
    }

    /// The rows' shares of a prior.
    pub fn trust(&mut self, x: &Rows<T>, loss: Loss) -> Result<Arc<[f64]>> {
        let found = || trust_of_rows(x, loss.missing, self.current.width()).map(Arc::from);
        let trust = self.trust.take().map_or_else(found, Ok)?;
        Ok(self.trust.insert(trust).clone())
    }

    /// W, and where the last plain update ended if there is momentum.
    pub fn with_previous(
        &mut self,
        has_momentum: bool,
        block: &Block,
    ) -> Result<(&mut Factor<T>, Option<&mut Factor<T>>)> {
        if has_momentum && self.previous.is_none() {
            self.previous = Some(scaled(&self.current, None, &block.workers)?);
        }
        Ok((&mut self.current, self.previous.as_mut().filter(|_| has_momentum)))
    }
}

impl<T: Real> Run for SetW<'_, T> {
    fn run(&self, block: &mut Block, sums: &mut ColumnTotals) -> Result<()> {
        let own_rows = block.first_row..block.first_row + block.matrix.shape().0;
        let own = from_array(self.w.view().slice(own_rows).array(), &block.workers)?;
        *sums = HeldW::<T>::put_and_total(block, own, &self.scaling)?;
        Ok(())
    }
}

impl<T: Real> Run for TakeW<'_, T> {
    fn run(&self, block: &mut Block, sums: &mut Pieces<T>) -> Result<()> {
        *sums = Pieces(vec![HeldW::take(block, &self.0)?.current]);
        Ok(())
    }
}

impl Run for RescaleW {
    fn run(&self, block: &mut Block, (): &mut ()) -> Result<()> {
        if self.is_single { self.apply::<f32>(block) } else { self.apply::<f64>(block) }
    }
}

impl RescaleW {
    fn apply<T: Real>(&self, block: &mut Block) -> Result<()> {
        if let Some(held) = HeldW::<T>::take_held(block)? {
            let mut w = scaled::<T, T>(&held.current, Some(&self.scales), &block.workers)?;
            add_outer(w.view_mut(), |_| 1.0, Factor::from_row(&self.floors)?.view());
            HeldW::put(block, w);
        }
        Ok(())
    }
}

impl<T: Real> Run for StartW<'_, T> {
    fn run(&self, block: &mut Block, sums: &mut ColumnTotals) -> Result<()> {
        let mut weights = block.read::<T>(&self.scaling)?.times(self.coefficients.view())?;
        clip(&mut weights, &self.fill, &block.workers)?;
        *sums = HeldW::put_and_total(block, weights, &self.scaling)?;
        Ok(())
    }
}

impl Run for SolveW<'_> {
    fn run(&self, block: &mut Block, sums: &mut SolvedW) -> Result<()> {
        let held = if self.guess.is_some() { HeldW::<f64>::take_held(block)? } else { None };
        let guess = held
            .map(|held| scaled(&held.current, self.guess.as_deref(), &block.workers))
            .transpose()?;
        block.state.rows = None;
        let (solved, loss) = solve_w(block, &self.model, guess, true)?;
        let scaling = &self.model.scaling;
        let x = block.read::<f64>(scaling)?;
        let squared = totals_of_squares(&solved, x.sample_weights, &x.workers)?;
        *sums = SolvedW { loss, squared, w: HeldW::put_and_total(block, solved, scaling)? };
        Ok(())
    }
}

impl<T: Real> Run for MixW<'_, T> {
    fn run(&self, block: &mut Block, sums: &mut ColumnTotals) -> Result<()> {
        let old = HeldW::take(block, &self.model)?.current;
        let mixed = product(old.view(), &self.mixing, &block.workers)?;
        if self.keeps {
            HeldW::put(block, old);
            KeptW::Keep.run(block, &mut ())?;
        }
        *sums = HeldW::put_and_total(block, mixed, &self.model.scaling)?;
        Ok(())
    }
}

impl Run for KeptW {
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
