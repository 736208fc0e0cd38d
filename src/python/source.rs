//! The rows that a solver runs on, and the descriptions of them that Python checks.

use super::arrays::{Vector, owned, scaling, vector_field};
use super::batches::PyBatches;
use super::call::{Host, call};
use super::matrix::PyMatrix;
use super::unmixing::{Flags, mask_of};
use crate::exec::{Moments, Source};
use crate::matrix::{Csr, Matrix, Statistics, Storage, compress};
use crate::model::{Batches, MaskBuffer, Scaling};
use crate::passes::Describe;
use crate::runtime::Result;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

enum Place {
    Here { matrix: Py<PyMatrix>, weights: Option<Vec<f64>> },
    Elsewhere { transport: Py<PyAny> },
}

/// A matrix in memory, or blocks that a Python callable reaches.
#[pyclass(frozen, name = "Source", module = "rankfold._rankfold")]
pub struct PySource {
    place: Place,
    /// With the typical weight in each column.
    entry_weights: Option<(Py<PyMatrix>, Vec<f64>)>,
    #[pyo3(get)]
    pub shape: (usize, usize),
    /// Whether results are float32.
    pub is_single: bool,
    /// How many entries are stored, if the matrix is sparse.
    pub sparse_entries: Option<usize>,
    threads: usize,
    batches: Option<Py<PyBatches>>,
    /// Only for a matrix in memory.
    pub w_mask: MaskBuffer,
}

#[pymethods]
impl PySource {
    /// Each row counts as many times as its entry of `weights` says.
    /// `entry_weights` are in the layout of the matrix, and come with each column's typical one.
    /// W stays zero outside `w_mask`.
    #[staticmethod]
    #[pyo3(signature = (matrix, weights, threads, entry_weights=None, batches=None, w_mask=None))]
    fn local(
        matrix: Bound<PyMatrix>,
        weights: Option<Vector>,
        threads: usize,
        entry_weights: Option<(Py<PyMatrix>, Vec<f64>)>,
        batches: Option<Py<PyBatches>>,
        w_mask: Option<Flags>,
    ) -> PyResult<Self> {
        let (shape, is_single) = (matrix.get().shape(), matrix.get().is_single);
        batches.as_ref().map(|batches| batches.get().expect_for(shape)).transpose()?;
        let weights =
            weights.map(|weights| owned("sample_weight", &weights, shape.0)).transpose()?;
        let sparse_entries = matrix.get().is_sparse().then(|| matrix.get().stored());
        let width = w_mask.as_ref().map_or(0, |mask| mask.as_array().ncols());
        Ok(Self {
            w_mask: mask_of("W_mask", w_mask, (shape.0, width))?,
            place: Place::Here { matrix: matrix.unbind(), weights },
            entry_weights,
            shape,
            is_single,
            sparse_entries,
            threads,
            batches,
        })
    }

    /// `transport(request)` must give `BlockState.run`'s answers for all blocks, added in order.
    #[staticmethod]
    #[pyo3(signature = (transport, shape, is_single, sparse_entries, threads, batches=None))]
    fn remote(
        transport: Py<PyAny>,
        shape: (usize, usize),
        is_single: bool,
        sparse_entries: Option<usize>,
        threads: usize,
        batches: Option<Py<PyBatches>>,
    ) -> PyResult<Self> {
        batches.as_ref().map(|batches| batches.get().expect_for(shape)).transpose()?;
        Ok(Self {
            place: Place::Elsewhere { transport },
            entry_weights: None,
            shape,
            is_single,
            sparse_entries,
            threads,
            batches,
            w_mask: MaskBuffer::default(),
        })
    }

    /// The statistics of the stored values, column j times `gain[j]`.
    #[pyo3(signature = (gain=None))]
    fn statistics(&self, py: Python, gain: Option<Vector>) -> PyResult<PyStatistics> {
        let gain = scaling(None, gain, self.shape.1)?.gain;
        self.run(py, |source, _| source.run(&Describe { gain })).map(PyStatistics)
    }

    /// Each column's moments. NaN is left out, and unstored entries too if `stored_only`.
    #[pyo3(signature = (stored_only=false))]
    fn moments(&self, py: Python, stored_only: bool) -> PyResult<PyMoments> {
        Ok(PyMoments::new(py, self.run(py, |source, _| Moments::of(source, stored_only))?))
    }
}

impl PySource {
    /// The units `x * gain`, less the batches' backgrounds if they are known.
    pub fn scaling(&self, gain: Option<Vector>) -> PyResult<Scaling> {
        let backgrounds = self.batches.as_ref().and_then(|known| known.get().backgrounds.clone());
        Ok(Scaling { backgrounds, ..scaling(None, gain, self.shape.1)? })
    }

    fn batches(&self) -> Option<(&Batches, &[u32])> {
        self.batches.as_ref().map(Py::get).map(|own| (&own.batches, &own.labels[..]))
    }

    /// As [`Self::run`]. If `prefers_sparse`, a dense matrix of mostly zeros gives way to its
    /// sparse twin, which a job of many passes repays.
    pub fn run_at_length<R: Send>(
        &self,
        py: Python,
        prefers_sparse: bool,
        job: impl FnOnce(&mut Source, &Host) -> Result<R> + Send,
    ) -> PyResult<R> {
        self.run(py, |source, host| {
            let Some(block) = source.cpu_block("").ok().filter(|_| prefers_sparse) else {
                return job(source, host);
            };
            macro_rules! on_twin {
                ($precision:path, $x:expr) => {
                    if let Some((pattern, values)) = compress($x, &block.workers)? {
                        let twin =
                            $precision(Storage::Sparse(Csr::new(pattern.layout(), &values)?));
                        return job(
                            &mut Source::local(twin, block.sample_weights, &block.workers)
                                .in_batches(self.batches())
                                .with_w_mask(block.w_mask),
                            host,
                        );
                    }
                };
            }
            match block.matrix {
                Matrix::Single(Storage::Dense(x)) => on_twin!(Matrix::Single, x),
                Matrix::Double(Storage::Dense(x)) => on_twin!(Matrix::Double, x),
                _ => {}
            }
            job(source, host)
        })
    }

    /// Runs `job` without the GIL.
    pub fn run<R: Send>(
        &self,
        py: Python,
        job: impl FnOnce(&mut Source, &Host) -> Result<R> + Send,
    ) -> PyResult<R> {
        match &self.place {
            Place::Here { matrix, weights } => matrix.get().borrowed(py, |matrix| {
                let run = |entry_weights: Option<(Matrix, &[f64])>| {
                    call(py, self.threads, |workers, host| {
                        let mut source = Source::local(matrix, weights.as_deref(), workers)
                            .in_batches(self.batches())
                            .with_w_mask(self.w_mask.view());
                        if let Some((given, levels)) = entry_weights {
                            source.weigh_entries(given, levels)?;
                        }
                        job(&mut source, host)
                    })
                };
                match &self.entry_weights {
                    Some((given, levels)) => {
                        given.get().borrowed(py, |given| run(Some((given, levels))))
                    }
                    None => run(None),
                }
            }),
            Place::Elsewhere { transport } => call(py, self.threads, |workers, host| {
                let send = |request: &[u8]| {
                    host.attach(|py| {
                        Ok(transport
                            .bind(py)
                            .call1((request,))?
                            .cast::<PyBytes>()?
                            .as_bytes()
                            .to_vec())
                    })
                };
                job(
                    &mut Source::remote(self.shape, &send, workers.clone())
                        .in_batches(self.batches()),
                    host,
                )
            }),
        }
    }
}

/// What one look at each stored value tells. NaN is counted, and otherwise left out.
#[pyclass(frozen, name = "Statistics", module = "rankfold._rankfold")]
pub struct PyStatistics(pub Statistics);

#[pymethods]
impl PyStatistics {
    #[getter]
    fn sum(&self) -> f64 {
        self.0.sum
    }

    #[getter]
    fn squares(&self) -> f64 {
        self.0.squares
    }

    #[getter]
    fn has_nan(&self) -> bool {
        self.0.nans > 0.0
    }

    #[getter]
    fn least(&self) -> f64 {
        self.0.least
    }

    #[getter]
    fn greatest(&self) -> f64 {
        self.0.greatest
    }
}

/// For each column: its weight, mean, sum of squared deviations, and range.
#[pyclass(frozen, get_all, name = "Moments", module = "rankfold._rankfold")]
pub struct PyMoments {
    weight: Py<PyAny>,
    mean: Py<PyAny>,
    scatter: Py<PyAny>,
    least: Py<PyAny>,
    greatest: Py<PyAny>,
}

impl PyMoments {
    pub fn new(py: Python, Moments { weight, mean, scatter, least, greatest }: Moments) -> Self {
        let [weight, mean, scatter, least, greatest] =
            [weight, mean, scatter, least, greatest].map(|values| vector_field(py, values));
        Self { weight, mean, scatter, least, greatest }
    }
}
