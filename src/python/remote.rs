//! The block's end of a [`Transport`](remote::Transport): passes arrive and leave as bytes.

use super::arrays::{Vector, owned};
use super::batches::{Labels, owned_labels};
use super::call::call;
use super::matrix::PyMatrix;
use crate::exec::cpu::{Block, BlockState};
use crate::exec::remote;
use crate::model::Mask;
use crate::runtime::{expect_shape, lock};
use pyo3::prelude::*;
use std::sync::Mutex;

/// What one block of a file or a cluster keeps between passes. A new one stands in for a lost one.
#[pyclass(frozen, name = "BlockState", module = "rankfold._rankfold")]
pub struct PyBlockState {
    state: Mutex<BlockState>,
    first_row: usize,
    weights: Option<Vec<f64>>,
    batch_labels: Option<Vec<u32>>,
    is_resident: bool,
}

#[pymethods]
impl PyBlockState {
    /// `weights` and `batch_labels` are those of the block's own rows. A block that is not resident
    /// keeps nothing whose size follows its entries.
    #[new]
    #[pyo3(signature = (first_row, weights, is_resident, batch_labels=None))]
    fn new(
        first_row: usize,
        weights: Option<Vector>,
        is_resident: bool,
        batch_labels: Option<Labels>,
    ) -> PyResult<Self> {
        let weights = weights
            .map(|weights| owned("sample_weight", &weights, weights.as_array().len()))
            .transpose()?;
        let batch_labels = batch_labels.as_ref().map(owned_labels).transpose()?;
        Ok(Self { state: Mutex::default(), first_row, weights, batch_labels, is_resident })
    }

    /// Runs a pass on the block's rows, which must be the same each time.
    fn run(
        &self,
        py: Python,
        request: &[u8],
        matrix: &PyMatrix,
        threads: usize,
    ) -> PyResult<Vec<u8>> {
        let Self { first_row, is_resident, .. } = *self;
        let (rows, weights) = (matrix.shape().0, self.weights.as_deref());
        expect_shape("sample_weight", (weights.map_or(rows, <[f64]>::len), 1), (rows, 1))?;
        matrix.borrowed(py, |matrix| {
            call(py, threads, |workers, _| {
                let state = std::mem::take(&mut *lock(&self.state));
                let mut block = Block {
                    entry_weights: None,
                    matrix,
                    sample_weights: weights,
                    batch_labels: self.batch_labels.as_deref(),
                    w_mask: Mask::default(),
                    first_row,
                    is_resident,
                    state,
                    workers: workers.clone(),
                };
                let answer = remote::answer(request, &mut block)?;
                if !is_resident {
                    block.state.release_entries();
                }
                *lock(&self.state) = block.state;
                Ok(answer)
            })
        })
    }
}

/// Adds two answers to one pass, `earlier` being for the earlier rows.
#[pyfunction]
pub fn add_sums(py: Python, earlier: &[u8], later: &[u8]) -> PyResult<Vec<u8>> {
    Ok(py.detach(|| remote::add_answers(earlier, later))?)
}
