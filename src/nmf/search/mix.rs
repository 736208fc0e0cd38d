//! The passes that change the columns of W for a proposal, and take the change back.

use crate::error::Result;
use crate::kernels::ColumnTotals;
use crate::matrix::Factor;
use crate::nmf::objective::Model;
use crate::nmf::weights::Weights;
use crate::simd::Real;
use crate::source::{Block, Pass};
use crate::tall::product;
use serde::{Deserialize, Serialize};

/// Replaces W by `W mixing`.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct MixWeights<'a, T: Real> {
    pub model: Model<'a, T>,
    pub mixing: Factor<f64>,
    /// Whether the old W is kept aside.
    pub keeps: bool,
}

impl<T: Real> Pass for MixWeights<'_, T> {
    type Sums = ColumnTotals;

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

/// What becomes of the W that a block kept aside last. A block that has lost it solves W again.
#[derive(Serialize, Deserialize)]
pub enum KeptWeights {
    Keep,
    Restore,
    Forget,
}

impl Pass for KeptWeights {
    type Sums = ();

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
