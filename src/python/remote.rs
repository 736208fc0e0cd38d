//! The block's end of a [`Transport`](crate::source::Transport): passes arrive and leave as bytes.

use super::arrays::{Vector, owned};
use super::call::call;
use super::matrix::PyMatrix;
use crate::error::{Error, Result, expect_shape};
use crate::nmf::{
    CellPass, Divergence, EvidencePass, KeptWeights, MixWeights, Projection, QuadraticPass,
    RescaleWeights, SetWeights, SignedScores, StartWeights, TakeWeights, WeightGram, WorstRows,
};
use crate::parallel::lock;
use crate::source::{
    Block, BlockState, Covariance, Loudness, Pass, RowCap, ShiftedSums, Sums, Survey, pass_name,
};
use crate::svd::{BackProduct, GramProduct, ScoreTotals};
use pyo3::prelude::*;
use std::sync::Mutex;

/// What can be done with one kind of pass, without knowing its type.
struct Handler {
    name: &'static str,
    run: fn(&[u8], &mut Block) -> Result<Vec<u8>>,
    add: fn(&[u8], &[u8]) -> Result<Vec<u8>>,
}

fn handler<P: Pass>() -> Handler {
    Handler {
        name: pass_name::<P>(),
        run: |pass, block| {
            let mut sums = P::Sums::default();
            let (cap, pass): (Option<RowCap>, P) = postcard::from_bytes(pass)?;
            block.under(cap.as_ref(), |block| pass.run(block, &mut sums))?;
            Ok(postcard::to_stdvec(&(pass_name::<P>(), sums))?)
        },
        add: |earlier, later| {
            let mut total: P::Sums = postcard::from_bytes(earlier)?;
            total.add(postcard::from_bytes(later)?);
            Ok(postcard::to_stdvec(&(pass_name::<P>(), total))?)
        },
    }
}

/// The handler that a message names, and the rest of the message.
fn open(message: &[u8]) -> Result<(Handler, &[u8])> {
    macro_rules! handlers {
        ($($plain:ident)*; $($generic:ident)*) => {
            [$(handler::<$plain>(),)* $(handler::<$generic<f32>>(), handler::<$generic<f64>>(),)*]
        };
    }
    let handlers = handlers! {
        Survey ShiftedSums Covariance BackProduct ScoreTotals Projection RescaleWeights
        Loudness KeptWeights;
        GramProduct SignedScores StartWeights SetWeights TakeWeights
        QuadraticPass CellPass Divergence MixWeights WeightGram WorstRows EvidencePass
    };
    let (name, rest) = postcard::take_from_bytes::<&str>(message)?;
    let handler = handlers.into_iter().find(|handler| handler.name == name);
    Ok((handler.ok_or_else(|| Error::UnknownPass(name.into()))?, rest))
}

/// What one block of a file or a cluster keeps between passes. A new one stands in for a lost one.
#[pyclass(frozen, name = "BlockState", module = "rankfold._rankfold")]
pub struct PyBlockState {
    state: Mutex<BlockState>,
    first_row: usize,
    weights: Option<Vec<f64>>,
    is_resident: bool,
}

#[pymethods]
impl PyBlockState {
    /// `weights` are those of the block's own rows. A block that is not resident keeps nothing
    /// whose size follows its cells.
    #[new]
    fn new(first_row: usize, weights: Option<Vector>, is_resident: bool) -> PyResult<Self> {
        let weights = weights
            .map(|weights| owned("sample_weight", &weights, weights.as_array().len()))
            .transpose()?;
        Ok(Self { state: Mutex::default(), first_row, weights, is_resident })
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
        let (handler, pass) = open(request)?;
        let (rows, weights) = (matrix.shape().0, self.weights.as_deref());
        expect_shape("sample_weight", (weights.map_or(rows, <[f64]>::len), 1), (rows, 1))?;
        matrix.borrowed(py, |matrix| {
            call(py, threads, |workers, _| {
                let state = std::mem::take(&mut *lock(&self.state));
                let mut block = Block {
                    matrix,
                    weights,
                    first_row,
                    is_resident,
                    state,
                    workers: workers.clone(),
                };
                let answer = (handler.run)(pass, &mut block)?;
                if !is_resident {
                    block.state.release_cells();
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
    let ((handler, earlier), (_, later)) = (open(earlier)?, open(later)?);
    Ok(py.detach(|| (handler.add)(earlier, later))?)
}
