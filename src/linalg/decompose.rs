//! Dense decompositions, by faer, on one thread so that their bits do not depend on the count.

use crate::kernels::Tridiagonal;
use crate::matrix::{Factor, Panel};
use crate::runtime::{Error, Result, Workers, ensure_room};
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::evd::tridiag::{tridiag_in_place, tridiag_in_place_scratch};
use faer::linalg::householder::{
    apply_block_householder_sequence_on_the_left_in_place_scratch as reflection_scratch,
    apply_block_householder_sequence_on_the_left_in_place_with_conj as reflect,
};
use faer::linalg::qr::no_pivoting::factor::recommended_block_size;
use faer::linalg::triangular_inverse::invert_lower_triangular;
use faer::{Conj, Mat, MatRef, Par, Side, Spec};
use std::ops::Range;

/// The smaller side from which a decomposition takes long enough to need interrupting.
const LONG: usize = 400;
/// Copies of its input that a decomposition holds at most, results included.
const WORKSPACE: f64 = 8.0;

/// Eigenvalues, largest first, and their eigenvectors as columns.
pub struct Eigen {
    pub values: Vec<f64>,
    pub vectors: Factor<f64>,
}

impl Eigen {
    /// A copy of the pairs of these ranks.
    pub fn select(&self, ranks: Range<usize>) -> Result<Self> {
        let vectors = self.vectors.select(&Vec::from_iter(ranks.clone()))?;
        Ok(Self { values: self.values[ranks].to_vec(), vectors })
    }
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

/// A symmetric matrix as `scale Q T Qᵀ`, with T tridiagonal and Q a product of reflections.
pub struct Reduction {
    pub tridiagonal: Tridiagonal,
    pub scale: f64,
    reflections: Mat<f64>,
    blocks: Mat<f64>,
}

impl Reduction {
    /// Reads the lower triangle of `a`, which must not be empty.
    pub fn of(a: Panel<f64>, workers: &Workers) -> Result<Self> {
        let (size, last) = (a.rows(), a.rows() - 1);
        let ((reflections, blocks), scale) = decompose_scaled(a, workers, move |mut a| {
            let mut blocks = Mat::zeros(recommended_block_size::<f64>(size, size), last);
            let scratch = tridiag_in_place_scratch::<f64>(size, Par::Seq, Spec::default());
            let mut buffer = MemBuffer::new(scratch);
            let stack = MemStack::new(&mut buffer);
            tridiag_in_place(a.as_mut(), blocks.as_mut(), Par::Seq, stack, Spec::default());
            Some((a, blocks))
        })?;
        let between = Vec::from_iter((0..last).map(|i| reflections[(i + 1, i)]));
        let tridiagonal =
            Tridiagonal::new((0..size).map(|i| reflections[(i, i)]).collect(), &between);
        Ok(Self { tridiagonal, scale, reflections, blocks })
    }

    /// Q times some `columns` of `vectors`: from eigenvectors of T to those of the matrix.
    pub fn restore(&self, vectors: Panel<f64>, columns: Range<usize>) -> Result<Factor<f64>> {
        let mut restored = as_faer(vectors).subcols(columns.start, columns.len()).to_owned();
        let last = vectors.rows() - 1;
        let scratch = reflection_scratch::<f64>(last, self.blocks.nrows(), columns.len());
        reflect(
            self.reflections.submatrix(1, 0, last, last),
            self.blocks.as_ref(),
            Conj::No,
            restored.as_mut().subrows_mut(1, last),
            Par::Seq,
            MemStack::new(&mut MemBuffer::new(scratch)),
        );
        Factor::from_fn(last + 1, columns.len(), |row, column| restored[(row, column)])
    }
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
