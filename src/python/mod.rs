//! The extension module `rankfold._rankfold`. Nothing outside this folder knows of Python.

mod arrays;
mod batches;
mod call;
mod entries;
mod files;
mod matrix;
mod nmf;
mod nmf_fit;
mod oja;
mod online;
mod remote;
mod rescale;
mod source;
mod svd;
mod unmixing;
mod watcher;

use pyo3::prelude::*;

#[pymodule]
mod _rankfold {
    #[pymodule_export]
    use super::{
        batches::{PyBatches, batch_sums, scale_batches},
        entries::product_entries,
        files::{PyMapping, checksum, fingerprint, inflate, summed_covariance},
        matrix::PyMatrix,
        nmf::NmfSolver,
        nmf_fit::NmfFit,
        oja::{OjaRule, OjaSummary, oja_sequential},
        online::{OnlineMemory, OnlineRule},
        remote::{PyBlockState, add_sums},
        rescale::{back_product, scaled_rows, standardized},
        source::{PyMoments, PySource, PyStatistics},
        svd::{PySpectrum, exact_svd, quadratic_form, randomized_svd, score_squares, scores},
        svd::{orthonormal_columns, randomized_triplets},
        unmixing::{rough_singular_values, squared_lengths, successive_projection},
    };
    use pyo3::prelude::*;

    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");

    /// The instruction set that the kernels run on.
    #[pyfunction]
    fn simd_level() -> &'static str {
        crate::simd::Level::current().name()
    }

    /// The cores that this process may use, by its affinity and its control group.
    #[pyfunction]
    fn available_cores() -> usize {
        std::thread::available_parallelism().map_or(1, usize::from)
    }

    /// Raises `MemoryError` if the system would not grant this many bytes.
    #[pyfunction]
    fn ensure_room(n_bytes: f64) -> PyResult<()> {
        Ok(crate::runtime::ensure_room(n_bytes)?)
    }
}
