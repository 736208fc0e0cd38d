//! Orthonormal bases of tall, thin matrices.

use super::{combine, inner, inner_each, inverse_cholesky, random};
use crate::kernels::{Write, multiply};
use crate::matrix::{Factor, Panel};
use crate::runtime::{Error, Partition, Real, Result, TILE_ROWS, TOUCH, Workers, nothing};

/// The error that a rough basis may keep, and the rounding errors that a full one may.
const ROUGH_ERROR: f64 = 1e-3;
const FULL_ROUNDINGS: f64 = 100.0;
/// A column whose squared error has grown to this is noise, and is drawn again.
const LOST_ERROR: f64 = 0.01;
/// What the shift is multiplied by when a Cholesky factorization breaks down.
const SHIFT_GROWTH: f64 = 16.0;

/// Takes from `block` its parts along the orthonormal `basis`, and returns their coefficients.
pub fn project_out<T: Real>(
    block: &mut Factor<T>,
    basis: &[Panel<T>],
    workers: &Workers,
) -> Result<Vec<Factor<f64>>> {
    if basis.is_empty() {
        return Ok(Vec::new());
    }
    let coefficients = inner_each(basis, block.view(), workers)?;
    let rounded = coefficients.iter().map(Factor::cast).collect::<Result<Vec<Factor<T>>>>()?;
    let rounded: Vec<_> = rounded.iter().map(Factor::view).collect();
    combine(block, basis, &rounded, Write::Subtract, workers)?;
    Ok(coefficients)
}

/// How orthonormal a basis must be.
#[derive(Clone, Copy)]
pub enum Orthonormal {
    /// Independent enough for another power step.
    Roughly,
    /// To within a modest multiple of the rounding error.
    Fully,
}

/// Makes the columns of `block` orthonormal, and orthogonal to `basis`, as Gram-Schmidt would.
///
/// Each round is a Cholesky QR, shifted so that it cannot break down. A column that depends on
/// those before it becomes an arbitrary new direction, so there must be room for that.
pub fn orthonormalize<T: Real>(
    block: &mut Factor<T>,
    basis: &[Panel<T>],
    goal: Orthonormal,
    workers: &Workers,
) -> Result<()> {
    const MAX_ROUNDS: u64 = 16;
    /// Rounds after which even a direction at the level of rounding has come out.
    const PATIENCE: u64 = 4;
    let (rows, width) = block.shape();
    let epsilon = T::epsilon().wide();
    let allowed = match goal {
        Orthonormal::Roughly => ROUGH_ERROR / epsilon,
        Orthonormal::Fully => FULL_ROUNDINGS,
    };
    for round in 1..=MAX_ROUNDS {
        let removed = project_out(block, basis, workers)?;
        let gram = inner(block.view(), block.view(), workers)?;
        let (rotation, growth) = normalizer(&gram, epsilon)?;
        // What was removed carried the basis's own errors, which must not grow from block to block.
        let removed_share = |j: usize| {
            let squares = |c: &Factor<f64>| (0..c.rows()).map(|i| c[(i, j)].powi(2)).sum::<f64>();
            removed.iter().map(squares).sum::<f64>() / gram[(j, j)]
        };
        let is_done =
            (0..width).all(|j| growth[j] <= allowed && removed_share(j) * growth[j] <= 0.25);
        rotate(block, &rotation.cast()?, workers)?;
        if is_done {
            return Ok(());
        }
        let is_lost = |j: usize| {
            growth[j].is_nan()
                || (round >= PATIENCE
                    && growth[j] * (1.0 + removed_share(j)) > LOST_ERROR / epsilon)
        };
        if (0..width).any(is_lost) {
            let fresh = random::<T>(rows, width, round + 31 * basis.len() as u64, workers)?;
            block.update(|i, j, value| if is_lost(j) { fresh[(i, j)].wide() } else { value });
        }
    }
    Err(Error::NotFinite { stage: "an orthogonalisation" })
}

/// `block = block rotation`, in place: fresh memory would cost more than the product.
fn rotate<T: Real>(block: &mut Factor<T>, rotation: &Factor<T>, workers: &Workers) -> Result<()> {
    let (rows, width) = block.shape();
    let partition = Partition::even(rows, (width + 2 * TOUCH) * rotation.view().stride());
    let spare = || Factor::zeros(rows.min(TILE_ROWS), width);
    partition.reduce(workers, block.view_mut(), spare, nothing, |spare, (), rows, mut tile| {
        let mut copy = spare.scratch(rows.len(), width);
        copy.copy_from(tile.view());
        multiply(tile.reborrow(), copy.view(), rotation.view(), Write::Replace);
        Ok(())
    })
}

/// The upper triangular matrix that makes columns with this Gram matrix orthonormal, and how
/// much it magnifies each column's squared error: NaN for a column of zeros.
fn normalizer(gram: &Factor<f64>, epsilon: f64) -> Result<(Factor<f64>, Vec<f64>)> {
    let width = gram.rows();
    let inverse_length = |j| Some(gram[(j, j)].sqrt().recip()).filter(|scale| scale.is_finite());
    let scales: Vec<f64> = (0..width).map(|j| inverse_length(j).unwrap_or(0.0)).collect();
    let mut shift = epsilon;
    while shift < 1.0 {
        let cosine = |i, j| if i == j { 1.0 + shift } else { gram[(i, j)] * scales[i] * scales[j] };
        if let Some(mut inverse) = inverse_cholesky(Factor::from_fn(width, width, cosine)?.view())?
        {
            let squares = |j: usize| (0..=j).map(|i| inverse[(i, j)].powi(2)).sum::<f64>();
            let growth =
                |j: usize| if scales[j] > 0.0 { squares(j) * shift / epsilon } else { f64::NAN };
            let growth = (0..width).map(growth).collect();
            inverse.update(|i, _, value| value * scales[i]);
            return Ok((inverse, growth));
        }
        shift *= SHIFT_GROWTH;
    }
    Err(Error::NotFinite { stage: "an orthogonalisation" })
}
