//! Batches of rows, as Python gives them.

use super::arrays::{Floats, Output, Vector, owned};
use super::call::call;
use super::matrix::PyMatrix;
use super::rescale::mapped;
use crate::exec::cpu::{Block, Run, checked_labels};
use crate::model::{Backgrounds, Batches, Scaling};
use crate::passes::{BatchSums, BatchTotals};
use crate::runtime::{expect_shape, zeros};
use numpy::{PyReadonlyArray1, PyReadonlyArray2};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use std::borrow::Cow::Owned;

pub type Labels<'py> = PyReadonlyArray1<'py, u32>;

/// A copy, so that no other thread can change a label after it is checked.
pub fn owned_labels(labels: &Labels) -> PyResult<Vec<u32>> {
    let mut copy = zeros(labels.len()?)?;
    copy.copy_from_slice(labels.as_slice()?);
    Ok(copy)
}

/// The batches of a source's rows.
#[pyclass(frozen, name = "SourceBatches", module = "rankfold._rankfold")]
pub struct PyBatches {
    pub batches: Batches,
    pub labels: Vec<u32>,
    pub backgrounds: Option<Backgrounds>,
    columns: usize,
}

#[pymethods]
impl PyBatches {
    /// A fit draws each background toward `typical`, or else toward their mean, with the weight of
    /// `prior_weight` rows. Known `backgrounds`, a column for each batch, are for a transform.
    #[new]
    fn new(
        py: Python,
        labels: Labels,
        shape: (usize, usize),
        prior_weight: f64,
        typical: Option<Vector>,
        backgrounds: Option<Floats>,
    ) -> PyResult<Self> {
        let ((count, columns), labels) = (shape, owned_labels(&labels)?);
        checked_labels(Some(&labels), labels.len(), count)?;
        if !(prior_weight > 0.0 && prior_weight.is_finite()) {
            return Err(PyValueError::new_err("The weight of the prior must be positive."));
        }
        let typical = typical.map(|row| owned("The background", &row, columns)).transpose()?;
        let backgrounds = backgrounds.as_ref().map(Floats::view).transpose()?.map(|view| {
            expect_shape("backgrounds_.T", view.shape(), (columns, count))?;
            call(py, 1, |workers, _| view.factor("backgrounds_.T", columns, workers))
        });
        let backgrounds = backgrounds.transpose()?.map(Backgrounds);
        Ok(Self { batches: Batches { count, prior_weight, typical }, labels, backgrounds, columns })
    }
}

impl PyBatches {
    pub fn expect_for(&self, shape: (usize, usize)) -> PyResult<()> {
        Ok(expect_shape("The batches", (self.labels.len(), self.columns), shape)?)
    }
}

/// Each of `count` batches' weight, and its sums and sums of squares, with a column for each batch.
#[pyfunction]
pub fn batch_sums(
    py: Python,
    matrix: &PyMatrix,
    labels: Labels,
    count: usize,
    weights: Option<Vector>,
    threads: usize,
) -> PyResult<(Vec<f64>, Output, Output)> {
    let (labels, rows) = (owned_labels(&labels)?, matrix.shape().0);
    let weights = weights.map(|weights| owned("sample_weight", &weights, rows)).transpose()?;
    matrix.borrowed(py, |matrix| {
        call(py, threads, |workers, _| {
            let mut block = Block::new(matrix, weights.as_deref(), workers.clone());
            block.batch_labels = Some(&labels);
            let pass =
                BatchTotals { scaling: Owned(Scaling::default()), count, with_squares: true };
            let mut totals = BatchSums::default();
            pass.run(&mut block, &mut totals)?;
            let export = |sums| Output::of(sums, false, workers);
            Ok((totals.weights, export(&totals.sums)?, export(&totals.squares)?))
        })
    })
}

/// A copy whose row i is multiplied by `gains[labels[i]]`.
#[pyfunction]
pub fn scale_batches(
    py: Python,
    matrix: &PyMatrix,
    labels: Labels,
    gains: PyReadonlyArray2<f64>,
    threads: usize,
) -> PyResult<PyMatrix> {
    let (labels, (rows, columns)) = (owned_labels(&labels)?, matrix.shape());
    let gains = super::arrays::aligned(&gains)?;
    expect_shape("batch_scales_", gains.dim(), (gains.nrows(), columns))?;
    checked_labels(Some(&labels), rows, gains.nrows())?;
    mapped(py, matrix, threads, |i, j, x| x * gains[(labels[i] as usize, j)])
}
