//! Chosen entries of a product of two factors.

use super::arrays::{Floats, FloatsView};
use super::call::call;
use crate::runtime::{Error, Partition, Real, Result, TOUCH, Workers, expect_shape, zeros};
use ndarray::{ArrayView1, ArrayView2};
use numpy::{IntoPyArray, PyArray1, PyReadonlyArray1};
use pyo3::prelude::*;

/// `left[rows[i]] · right[columns[i]]` for each i, summed in double precision.
#[pyfunction]
pub fn product_entries<'py>(
    py: Python<'py>,
    left: Floats,
    right: Floats,
    rows: PyReadonlyArray1<i64>,
    columns: PyReadonlyArray1<i64>,
    threads: usize,
) -> PyResult<Bound<'py, PyArray1<f64>>> {
    use FloatsView::{Double, Single};
    let (left, right, at) = (left.view()?, right.view()?, [rows.as_slice()?, columns.as_slice()?]);
    expect_shape("H.T", right.shape(), (right.shape().0, left.shape().1))?;
    expect_shape("columns", (at[1].len(), 1), (at[0].len(), 1))?;
    let values = call(py, threads, |workers, _| match (left, right) {
        (Double(left), Double(right)) => entries(left, right, at, workers),
        (Double(left), Single(right)) => entries(left, right, at, workers),
        (Single(left), Double(right)) => entries(left, right, at, workers),
        (Single(left), Single(right)) => entries(left, right, at, workers),
    })?;
    Ok(values.into_pyarray(py))
}

fn entries<T: Real, U: Real>(
    left: ArrayView2<T>,
    right: ArrayView2<U>,
    [rows, columns]: [&[i64]; 2],
    workers: &Workers,
) -> Result<Vec<f64>> {
    let mut values = zeros(rows.len())?;
    let partition = Partition::even(rows.len(), 4 * TOUCH * left.ncols());
    workers.map(partition.split(&mut values[..]), |(positions, values)| {
        for (position, value) in positions.zip(values) {
            let (w, h) = (pick(&left, rows, position)?, pick(&right, columns, position)?);
            *value = ndarray::Zip::from(w).and(h).fold(0.0, |sum, w, h| sum + w.wide() * h.wide());
        }
        Ok(())
    })?;
    Ok(values)
}

fn pick<'a, T>(
    factor: &'a ArrayView2<T>,
    indices: &[i64],
    position: usize,
) -> Result<ArrayView1<'a, T>> {
    let (found, length) = (indices[position], factor.nrows());
    let row = usize::try_from(found).ok().filter(|&row| row < length);
    row.map(|row| factor.row(row)).ok_or(Error::IndexOutOfRange { position, found, length })
}
