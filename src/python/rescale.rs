//! Copies of a matrix in other units, and its product with a factor of its rows.

use super::arrays::{Floats, Output, Vector, owned};
use super::call::call;
use super::matrix::PyMatrix;
use super::source::PySource;
use crate::matrix::{Storage, with_storage};
use crate::model::Scaling;
use crate::passes::{BackProduct, Operands};
use crate::runtime::{Packed, Partition, Real, Result, Split, TILE_ROWS, TOUCH, Workers};
use crate::runtime::{steps, zeros};
use numpy::IntoPyArray;
use pyo3::prelude::*;

/// A copy of `matrix` with row i times `gain[i]`.
#[pyfunction]
pub fn scaled_rows(
    py: Python,
    matrix: &PyMatrix,
    gain: Vector,
    threads: usize,
) -> PyResult<PyMatrix> {
    let gain = owned("The gain", &gain, matrix.shape().0)?;
    mapped(py, matrix, threads, |row, _, x| x * gain[row])
}

/// A copy of `(matrix - offset) * gain`, clipped to `±limit`. A sparse one stays sparse: each of its
/// columns is shifted by what its zeros became, which makes no difference once it is centred.
#[pyfunction]
pub fn standardized(
    py: Python,
    matrix: &PyMatrix,
    offset: Vector,
    gain: Vector,
    limit: f64,
    threads: usize,
) -> PyResult<PyMatrix> {
    let columns = matrix.shape().1;
    let (offset, gain) = (owned("The mean", &offset, columns)?, owned("The gain", &gain, columns)?);
    let score = |j: usize, x: f64| ((x - offset[j]) * gain[j]).max(-limit).min(limit);
    let mut shift = zeros::<f64>(columns)?;
    if matrix.is_sparse() {
        shift.iter_mut().enumerate().for_each(|(j, shift)| *shift = score(j, 0.0));
    }
    mapped(py, matrix, threads, |_, j, x| score(j, x) - shift[j])
}

/// `X.T @ vectors`, in float64.
#[pyfunction]
pub fn back_product(py: Python, source: &PySource, vectors: Floats) -> PyResult<Output> {
    let vectors = vectors.view()?;
    source.run(py, |source, _| {
        let vectors = vectors.factor::<f64>("The vectors", source.shape().0, &source.workers)?;
        let product = source.run(&BackProduct(Operands::once(&Scaling::default(), &vectors)))?;
        Output::of(&product, false, &source.workers)
    })
}

/// The matrix whose stored entries are `map(row, column, value)`.
pub(super) fn mapped(
    py: Python,
    matrix: &PyMatrix,
    threads: usize,
    map: impl Fn(usize, usize, f64) -> f64 + Sync,
) -> PyResult<PyMatrix> {
    let values = matrix.borrowed(py, |matrix| {
        with_storage!(matrix, x => {
            let values = call(py, threads, |workers, _| mapped_values(x, workers, &map))?;
            Ok(values.into_pyarray(py).into_any())
        })
    })?;
    matrix.with_values(values)
}

fn mapped_values<T: Real>(
    x: Storage<T>,
    workers: &Workers,
    map: &(impl Fn(usize, usize, f64) -> f64 + Sync),
) -> Result<Vec<T>> {
    match x {
        Storage::Dense(x) => {
            let (mut values, width) = (zeros::<T>(x.len())?, x.ncols());
            let partition = Partition::even(x.nrows(), 2 * TOUCH * width);
            partition.for_each(workers, Packed(&mut values, width), |rows, Packed(tile, _)| {
                for (i, out) in rows.zip(tile.chunks_mut(width.max(1))) {
                    for (j, (out, x)) in out.iter_mut().zip(x.row(i)).enumerate() {
                        *out = T::of(map(i, j, x.wide()));
                    }
                }
            })?;
            Ok(values)
        }
        Storage::Sparse(x) => {
            let layout = x.layout();
            let (mut values, partition) = (zeros::<T>(layout.stored())?, layout.partition(1, 0));
            let tasks = partition.split_entries(&mut values[..], |row| layout.entries_before(row));
            workers.map(tasks, |(rows, mut out)| {
                steps(rows, TILE_ROWS).try_for_each(|rows| {
                    for i in rows {
                        let (columns, stored) = x.row(i);
                        let entries = columns.columns().zip(stored);
                        for (out, (j, x)) in out.take_rows(columns.len()).iter_mut().zip(entries) {
                            *out = T::of(map(i, j, x.wide()));
                        }
                    }
                    workers.check()
                })
            })?;
            Ok(values)
        }
    }
}
