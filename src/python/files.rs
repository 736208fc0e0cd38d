//! What unpacks a file, sums over its blocks, and tells that it has changed under a call.

use super::call::call;
use super::matrix::PyMatrix;
use crate::exec::cpu::{Block, CovarianceSum};
use crate::exec::remote::{message, plain_pass};
use crate::model::Scaling;
use crate::passes::Covariance;
use crate::runtime::{Real, expect_shape, zeros};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyIterator};
use twox_hash::XxHash3_64;
use zlib_rs::{InflateConfig, ReturnCode, decompress_slice};

/// A hash of the matrix's shape, pattern and values.
#[pyfunction]
pub fn fingerprint(py: Python, matrix: &PyMatrix, threads: usize) -> PyResult<u64> {
    matrix.borrowed(py, |matrix| {
        call(py, threads, |workers, _| crate::matrix::fingerprint(matrix, workers))
    })
}

/// The answer of all the `blocks` if the request is for their covariance, and otherwise `None`.
/// An answer from each would be larger than the block, and cost more to carry than to compute.
#[pyfunction]
pub fn summed_covariance(
    request: &[u8],
    blocks: Bound<PyIterator>,
    threads: usize,
) -> PyResult<Option<Vec<u8>>> {
    fn of<T: Real>(
        blocks: Bound<PyIterator>,
        scaling: &Scaling,
        threads: usize,
    ) -> PyResult<Vec<u8>> {
        let (py, mut sum) = (blocks.py(), CovarianceSum::<T>::default());
        let mut columns = scaling.offset.as_ref().or(scaling.gain.as_ref()).map(Vec::len);
        for block in blocks {
            block?.cast::<PyMatrix>()?.get().borrowed(py, |matrix| {
                let shape = matrix.shape();
                expect_shape("X", shape, (shape.0, *columns.get_or_insert(shape.1)))?;
                call(py, threads, |workers, _| {
                    sum.add(&mut Block::new(matrix, None, workers.clone()), scaling)
                })
            })?;
        }
        call(py, threads, |workers, _| message::<Covariance>(&sum.finish(workers)?))
    }
    let Some(Covariance { scaling, is_single }) = plain_pass(request)? else { return Ok(None) };
    let of = if is_single { of::<f32> } else { of::<f64> };
    of(blocks, &scaling, threads).map(Some)
}

/// A hash of some bytes.
#[pyfunction]
pub fn checksum(data: &[u8]) -> u64 {
    XxHash3_64::oneshot(data)
}

/// The `size` bytes of a zlib stream, or `None` if it is not that. HDF5's shuffle leaves them in
/// `planes`, one for each byte of a value, which are put together again.
#[pyfunction]
pub fn inflate<'py>(
    py: Python<'py>,
    packed: &[u8],
    size: usize,
    planes: usize,
) -> PyResult<Option<Bound<'py, PyBytes>>> {
    let mut plain = zeros::<u8>(if planes > 1 { size } else { 0 })?;
    let mut is_whole = false;
    let bytes = PyBytes::new_with(py, size, |out| {
        py.detach(|| {
            let target = if planes > 1 { &mut plain[..] } else { &mut *out };
            let (written, code) = decompress_slice(target, packed, InflateConfig::default());
            is_whole = code == ReturnCode::Ok && written.len() == size;
            for (byte, plane) in plain.chunks_exact(size.div_ceil(planes.max(1)).max(1)).enumerate()
            {
                for (value, &part) in out.chunks_exact_mut(planes).zip(plane) {
                    value[byte] = part;
                }
            }
        });
        Ok(())
    })?;
    Ok(is_whole.then_some(bytes))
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
