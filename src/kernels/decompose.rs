//! Dense decompositions, by faer, on one thread so that their bits do not depend on the count.

use crate::error::{Error, Result};
use crate::matrix::{Factor, Panel};
use crate::memory::ensure_room;
use crate::parallel::Workers;
use faer::linalg::triangular_inverse::invert_lower_triangular;
use faer::{Mat, MatRef, Par, Side};

/// The smaller side from which a decomposition takes long enough to need interrupting.
const LONG: usize = 400;
/// Copies of its input that a decomposition holds at most, results included.
const WORKSPACE: f64 = 8.0;

/// Eigenvalues, largest first, and their eigenvectors as columns.
pub struct Eigen {
    pub values: Vec<f64>,
    pub vectors: Factor<f64>,
}

fn as_faer(panel: Panel<'_, f64>) -> MatRef<'_, f64> {
    MatRef::from_row_major_slice_with_stride(
        panel.values(),
        panel.rows(),
        panel.width(),
        panel.stride(),
    )
}

/// Runs `decompose` on a copy of `a` whose largest entry is 1, and gives that entry too.
fn decompose_scaled<R: Send + 'static>(
    a: Panel<f64>,
    workers: &Workers,
    decompose: impl FnOnce(Mat<f64>) -> Option<R> + Send + 'static,
) -> Result<(R, f64)> {
    const FAILURE: Error = Error::NotFinite { stage: "a dense decomposition" };
    ensure_room(WORKSPACE * size_of_val(a.values()) as f64)?;
    if !a.values().iter().all(|value| value.is_finite()) {
        return Err(FAILURE);
    }
    let largest = as_faer(a).norm_max().max(f64::MIN_POSITIVE);
    let scaled = as_faer(a) * faer::Scale(1.0 / largest);
    let result = if a.rows().min(a.width()) < LONG {
        decompose(scaled)
    } else {
        workers.abandonable(move || decompose(scaled))?
    };
    Ok((result.ok_or(FAILURE)?, largest))
}

/// The eigenpairs of a symmetric matrix, of which the lower triangle is read.
pub fn eigen(a: Panel<f64>, workers: &Workers) -> Result<Eigen> {
    let (pairs, scale) = decompose_scaled(a, workers, |a| a.self_adjoint_eigen(Side::Lower).ok())?;
    let (size, vectors) = (a.rows(), pairs.U());
    Ok(Eigen {
        values: (0..size).rev().map(|i| pairs.S()[i] * scale).collect(),
        vectors: Factor::from_fn(size, size, |row, i| vectors[(row, size - 1 - i)])?,
    })
}

/// The eigenpairs of `aᵀa`, from the singular value decomposition of `a`: small ones stay accurate.
pub fn singular_vectors(a: Panel<f64>, workers: &Workers) -> Result<Eigen> {
    let (svd, scale) = decompose_scaled(a, workers, |a| a.thin_svd().ok())?;
    let vectors = svd.V();
    Ok(Eigen {
        values: (0..vectors.ncols()).map(|i| (svd.S()[i] * scale).powi(2)).collect(),
        vectors: Factor::from_fn(vectors.nrows(), vectors.ncols(), |row, i| vectors[(row, i)])?,
    })
}

/// The inverse of the upper triangular R with `RᵀR = gram`, if `gram` is positive definite.
pub fn inverse_cholesky(gram: Panel<f64>) -> Result<Option<Factor<f64>>> {
    ensure_room(WORKSPACE * size_of_val(gram.values()) as f64)?;
    let Ok(cholesky) = as_faer(gram).llt(Side::Lower) else { return Ok(None) };
    let mut inverse = Mat::zeros(gram.rows(), gram.rows());
    invert_lower_triangular(inverse.as_mut(), cholesky.L(), Par::Seq);
    Factor::from_fn(gram.rows(), gram.rows(), |row, column| inverse[(column, row)]).map(Some)
}
