//! What tells that a file has changed under a call.

use super::call::call;
use super::matrix::PyMatrix;
use pyo3::prelude::*;

/// A hash of the matrix's shape, pattern and values.
#[pyfunction]
pub fn fingerprint(py: Python, matrix: &PyMatrix, threads: usize) -> PyResult<u64> {
    matrix.borrowed(py, |matrix| {
        call(py, threads, |workers, _| crate::matrix::fingerprint(matrix, workers))
    })
}

/// A second mapping of a file, which gives zeros where the first would crash the process.
#[pyclass(frozen, name = "Mapping", module = "rankfold._rankfold")]
pub struct PyMapping(crate::runtime::Mapping);

#[pymethods]
impl PyMapping {
    /// Maps these bytes again, or returns `None` if the system will not.
    #[staticmethod]
    fn of(address: usize, length: usize) -> Option<Self> {
        crate::runtime::Mapping::of(address, length).map(Self)
    }

    #[getter]
    fn address(&self) -> usize {
        self.0.address()
    }

    /// Whether any zeros have been given.
    #[getter]
    fn is_cut(&self) -> bool {
        self.0.is_cut()
    }
}
