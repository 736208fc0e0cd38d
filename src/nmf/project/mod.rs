//! W with H held fixed: each row is solved to its own optimum, whatever rows come with it.

mod dense_rows;
mod hessian;
mod least_squares;
mod newton;
mod nnls;
mod rows;
mod sparse_rows;
mod task;

use super::objective::Model;
use super::weights::Weights;
use crate::error::Result;
use crate::kernels::ColumnTotals;
use crate::matrix::Factor;
use crate::source::{Block, Pass, Sums};
use crate::tall::scaled;
use serde::{Deserialize, Serialize};

/// The block's W and, if `with_loss`, its loss with the rows' weights. A quadratic loss leaves out
/// `½ ‖X‖²`.
pub fn project(
    block: &mut Block,
    model: &Model<f64>,
    guess: Option<Factor<f64>>,
    with_loss: bool,
) -> Result<(Factor<f64>, f64)> {
    let x = block.read::<f64>(&model.units)?;
    if model.loss.is_quadratic() {
        least_squares::solve(&x, model, with_loss)
    } else {
        rows::solve(&x, model, guess, with_loss)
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
        let (solved, loss) = project(block, &self.model, guess, true)?;
        *sums =
            Projected { loss, weights: Weights::put_and_total(block, solved, &self.model.units)? };
        Ok(())
    }
}
