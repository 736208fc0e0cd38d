//! W with H held fixed: each row is solved to its own optimum, whatever rows come with it.
//! Where many W fit a row equally well, it gets the shortest, with the components at unit length.

mod active_set;
mod banded_gram;
mod components;
mod dense_rows;
mod hessian;
mod ill_conditioned;
mod least_norm;
mod least_squares;
mod newton;
mod nnls;
mod point;
mod poisson;
mod polish;
mod prior;
mod qr;
mod rows;
mod shortest;
mod simplex;
mod simplex_step;
mod sparse_rows;
mod task;
mod triangle;

use super::Block;
use crate::matrix::Factor;
use crate::model::Model;
use crate::runtime::Result;

/// The block's W and, if `with_loss`, its loss with the rows' weights. A quadratic loss leaves out
/// `½ ‖X‖²`. A prior has no use for a `guess`.
pub fn solve_w(
    block: &mut Block,
    model: &Model<f64>,
    guess: Option<Factor<f64>>,
    with_loss: bool,
) -> Result<(Factor<f64>, f64)> {
    if let Some(prior) = &model.prior {
        return prior::solve(block, model, prior);
    }
    let x = block.read::<f64>(&model.scaling)?;
    if model.sums_to_one {
        simplex::solve(&x, model)
    } else if model.loss.is_quadratic() {
        least_squares::solve(&x, model, with_loss)
    } else {
        rows::solve(&x, model, guess, with_loss)
    }
}
