//! The leading eigenpairs of a small symmetric matrix, without paying for the others.
//!
//! The matrix is made tridiagonal. Bisection gives the values, and inverse iteration the vectors.
//! faer finds all the vectors or none, which `eigenpairs/` in the kernel benchmark compares.

use super::{Eigen, Orthonormal, Reduction, eigen, orthonormalize, random};
use crate::kernels::{BISECTED, Tridiagonal};
use crate::matrix::{Factor, Panel};
use crate::runtime::{Result, Workers, steps};

/// From this size the work is worth sharing among threads.
const SHARED: usize = 96;
/// Rounds of inverse iteration. Only values that nearly coincide need more than one.
const ROUNDS: usize = 3;
/// In units of a value's rounding error: how far beside it the shift is, so that all the members
/// of a cluster are magnified alike, and the residual that a vector may have.
const OFFSET: f64 = 4.0;
const RESIDUAL: f64 = 64.0;
/// An iterate of this size has lost its way, and its squares might overflow.
const RUNAWAY: f64 = 1e100;
/// Vectors that one task takes back to the matrix's basis.
const RESTORED: usize = 48;

/// The `count` largest eigenvalues of a matrix whose lower triangle is read.
pub fn leading_values(a: Panel<f64>, count: usize, workers: &Workers) -> Result<Vec<f64>> {
    let reduction = Reduction::of(a, workers)?;
    let values = bisect(&reduction.tridiagonal, count, workers)?;
    Ok(values.iter().map(|value| value * reduction.scale).collect())
}

/// As [`leading_values`], with their vectors.
pub fn leading_pairs(a: Panel<f64>, count: usize, workers: &Workers) -> Result<Eigen> {
    let size = a.rows();
    // For nearly all of them, a full decomposition is quicker.
    if 4 * count < 3 * size {
        let reduction = Reduction::of(a, workers)?;
        let values = bisect(&reduction.tridiagonal, count, workers)?;
        if let Some(vectors) = iterate_inversely(&reduction.tridiagonal, &values, workers)? {
            let restore = |columns| reduction.restore(vectors.view(), columns);
            let parts = shared(size, workers).map(steps(0..count, RESTORED), restore)?;
            return Ok(Eigen {
                values: values.iter().map(|value| value * reduction.scale).collect(),
                vectors: Factor::from_fn(size, count, |i, j| {
                    parts[j / RESTORED][(i, j % RESTORED)]
                })?,
            });
        }
    }
    eigen(a, workers)?.select(0..count)
}

fn shared<'a>(size: usize, workers: &Workers<'a>) -> Workers<'a> {
    if size >= SHARED { workers.clone() } else { workers.serial() }
}

fn bisect(matrix: &Tridiagonal, count: usize, workers: &Workers) -> Result<Vec<f64>> {
    let values = |ranks| Ok(matrix.values(ranks));
    Ok(shared(matrix.size(), workers).map(steps(0..count, BISECTED), values)?.concat())
}

/// Orthonormal eigenvectors for `values`, unless they fail the check of their residuals.
fn iterate_inversely(
    matrix: &Tridiagonal,
    values: &[f64],
    workers: &Workers,
) -> Result<Option<Factor<f64>>> {
    let shifts = Factor::from_fn(1, values.len(), |_, j| values[j] + OFFSET * matrix.noise())?;
    let mut vectors = random(matrix.size(), values.len(), 0, workers)?;
    for _ in 0..ROUNDS {
        matrix.solve_shifted(vectors.view_mut(), shifts.view())?;
        matrix.solve_shifted(vectors.view_mut(), shifts.view())?;
        if !vectors.view().values().iter().all(|value| value.abs() < RUNAWAY) {
            break;
        }
        orthonormalize(&mut vectors, &[], Orthonormal::Fully, workers)?;
        if matrix.largest_residual(vectors.view(), values) <= RESIDUAL * matrix.noise() {
            return Ok(Some(vectors));
        }
    }
    Ok(None)
}
