//! Masks, and what a start from the purest rows or a penalty on the volume must know of X.

use super::arrays::{Output, Vector, scaling, vector_field};
use super::source::PySource;
use crate::model::{MaskBuffer, Scaling};
use crate::nmf::{purest_rows, rough_decomposition};
use crate::runtime::{expect_shape, zeros};
use numpy::PyReadonlyArray2;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use std::num::NonZeroUsize;

pub type Flags<'py> = PyReadonlyArray2<'py, u8>;

/// A copy of `flags`, if they have this `shape`. None allows everything.
pub fn mask_of(
    name: &'static str,
    flags: Option<Flags>,
    shape: (usize, usize),
) -> PyResult<MaskBuffer> {
    let Some(flags) = flags.as_ref().map(Flags::as_array) else { return Ok(MaskBuffer::default()) };
    expect_shape(name, flags.dim(), shape)?;
    let mut allowed = zeros(flags.len())?;
    allowed.iter_mut().zip(flags).for_each(|(is_allowed, &flag)| *is_allowed = flag != 0);
    Ok(MaskBuffer { allowed, width: shape.1 })
}

impl PySource {
    /// Refuses a mask that is not one for `k` components, or leaves a row nothing to sum to 1.
    pub fn check_w_mask(&self, k: usize, sums_to_one: bool) -> PyResult<()> {
        let (MaskBuffer { allowed, width }, rows) = (&self.w_mask, self.shape.0);
        if *width == 0 {
            return Ok(());
        }
        expect_shape("W_mask", (rows, *width), (rows, k))?;
        if sums_to_one && !allowed.chunks(k).all(|row| row.contains(&true)) {
            return Err(PyValueError::new_err("A row of W_mask allows no component."));
        }
        Ok(())
    }
}

/// The squared length of each row of a matrix in memory.
#[pyfunction]
pub fn squared_lengths(py: Python, source: &PySource) -> PyResult<Py<PyAny>> {
    let lengths = source.run(py, |source, _| {
        source.cpu_block("squared_lengths")?.read::<f64>(&Scaling::default())?.squared_lengths()
    });
    Ok(vector_field(py, lengths?))
}

/// The leading `count` singular values of `X - mean`, roughly.
#[pyfunction]
#[pyo3(signature = (source, count, seed, mean=None))]
pub fn rough_singular_values(
    py: Python,
    source: &PySource,
    count: NonZeroUsize,
    seed: u64,
    mean: Option<Vector>,
) -> PyResult<Vec<f64>> {
    let ((rows, columns), count) = (source.shape, count.get());
    expect_shape("The singular values", (count, 1), (count.min(rows).min(columns), 1))?;
    let scaling = &scaling(mean, None, columns)?;
    source.run(py, |source, _| {
        Ok(rough_decomposition::<f64>(source, scaling, count, seed, false)?.values)
    })
}

/// Hᵀ for `X * gain`, by successive projection.
#[pyfunction]
#[pyo3(signature = (source, k, seed, gain=None))]
pub fn successive_projection(
    py: Python,
    source: &PySource,
    k: NonZeroUsize,
    seed: u64,
    gain: Option<Vector>,
) -> PyResult<Output> {
    let ((rows, columns), k, is_single) = (source.shape, k.get(), source.is_single);
    expect_shape("H", (k, columns), (k.min(rows).min(columns), columns))?;
    let scaling = &scaling(None, gain, columns)?;
    source.run(py, |source, _| {
        Output::of(&purest_rows(source, scaling, k, seed, None)?, is_single, &source.workers)
    })
}
