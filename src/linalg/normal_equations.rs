//! The half-step of weighted least squares for a factor that is at hand.

use super::from_tiles;
use crate::kernels::{RowSystems, outer_products, triangle};
use crate::matrix::{Factor, Panel};
use crate::model::Penalty;
use crate::runtime::{Partition, Real, Result, TOUCH, Workers};

/// The lower triangle of each row's outer product. Weighted sums of these are Gram matrices.
pub fn outer_products_of<T: Real>(factor: Panel<T>, workers: &Workers) -> Result<Factor<T>> {
    from_tiles((factor.rows(), triangle(factor.width())), 0, workers, |rows, tile| {
        outer_products(tile, factor.slice(rows));
    })
}

/// Moves each row of `factor` toward the minimum of its own normal equations, by `count` sweeps of
/// the components from `first_free` on. Gives the rise of the loss.
pub fn sweep_each_row<T: Real>(
    factor: &mut Factor<T>,
    [targets, grams]: [&Factor<T>; 2],
    penalty: &Penalty,
    (first_free, count): (usize, usize),
    workers: &Workers,
) -> Result<f64> {
    let (rows, k) = factor.shape();
    let (partition, scratch) =
        (Partition::even(rows, k * k * (count + TOUCH)), || RowSystems::new(k));
    partition.reduce(
        workers,
        factor.view_mut(),
        scratch,
        || Ok(0.0),
        |systems, rise, rows, mut tile| {
            let sides = [targets, grams].map(|all| all.view().slice(rows.clone()));
            systems.sweep(tile.reborrow(), sides, penalty, (first_free, count));
            *rise += systems.rises(tile.view())[..rows.len()]
                .iter()
                .map(|rise| rise.wide())
                .sum::<f64>();
            Ok(())
        },
    )
}
