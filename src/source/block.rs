//! Some rows of the user's matrix, and what passes leave with them.

use super::rows::{Prepared, Rows};
use crate::error::Result;
use crate::kernels::Affine;
use crate::matrix::Matrix;
use crate::parallel::Workers;
use crate::simd::Real;
use serde::{Deserialize, Serialize};
use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

/// The units that a solver sees the matrix in: `(x - offset[j]) * gain[j] * factor`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Units {
    pub offset: Option<Vec<f64>>,
    pub gain: Option<Vec<f64>>,
    pub factor: f64,
    /// What NaN in column j is read as, in these units.
    pub fill: Option<Vec<f64>>,
    /// Whether the offset is so small beside each column's spread that dense products may take it
    /// off afterwards, as sparse ones do, and so read the matrix without converting it.
    pub is_offset_mild: bool,
}

impl Default for Units {
    fn default() -> Self {
        Self { offset: None, gain: None, factor: 1.0, fill: None, is_offset_mild: false }
    }
}

impl Units {
    pub fn new(offset: Option<Vec<f64>>, gain: Option<Vec<f64>>) -> Self {
        Self { offset, gain, ..Self::default() }
    }

    /// What `column` is multiplied by in all.
    pub fn total_gain(&self, column: usize) -> f64 {
        self.factor * self.gain.as_ref().map_or(1.0, |gain| gain[column])
    }

    /// The change of units for some columns, counted from the first of them.
    pub(super) fn affine(&self, columns: &Range<usize>) -> Affine<'_> {
        let [offset, gain] =
            [&self.offset, &self.gain].map(|all| all.as_ref().map(|all| &all[columns.clone()]));
        Affine { offset, gain, factor: self.factor }
    }
}

/// The weights of a stream's newest `rows`, if each row multiplies those before it by `decay`.
pub fn decayed_weights(decay: f64, rows: usize) -> Option<Vec<f64>> {
    (decay < 1.0).then(|| (0..rows).rev().map(|age| decay.powf(age as f64)).collect())
}

/// What a block keeps from one pass to the next.
#[derive(Default)]
pub struct BlockState {
    /// A solver's values for each row, such as NMF's W.
    pub rows: Option<Box<dyn Any + Send + Sync>>,
    /// The sparse values in the last units and precision that were asked for.
    prepared: Option<Arc<dyn Any + Send + Sync>>,
}

impl BlockState {
    /// Lets go of everything whose size follows the number of cells.
    pub fn release_cells(&mut self) {
        self.prepared = None;
    }
}

/// Consecutive rows of a matrix.
pub struct Block<'a> {
    pub matrix: Matrix<'a>,
    /// How many times each row counts.
    pub weights: Option<&'a [f64]>,
    /// Where the block starts in the whole matrix.
    pub first_row: usize,
    /// Whether the block stays in memory between passes, so that a transpose can repay its cost.
    pub is_resident: bool,
    pub state: BlockState,
    pub workers: Workers<'a>,
}

impl<'a> Block<'a> {
    /// A whole matrix in memory.
    pub fn new(matrix: Matrix<'a>, weights: Option<&'a [f64]>, workers: Workers<'a>) -> Self {
        let state = BlockState::default();
        Self { matrix, weights, first_row: 0, is_resident: true, state, workers }
    }

    /// A block for another solver on the same rows. It shares the prepared values and transpose.
    pub fn fork(&self, workers: Workers<'a>) -> Self {
        let state = BlockState { rows: None, prepared: self.state.prepared.clone() };
        Self { state, workers, ..*self }
    }

    /// The rows in `units`, as `T`.
    pub fn read<'u, T: Real>(&mut self, units: &'u Units) -> Result<Rows<'a, 'u, T>> {
        // Taken first, so that values in other units are freed before their successors are made.
        let kept = self.state.prepared.take().and_then(|any| any.downcast::<Prepared<T>>().ok());
        let prepared = match kept.filter(|prepared| prepared.is_in(units)) {
            Some(prepared) => prepared,
            None => Arc::new(Prepared::new(self.matrix, units, &self.workers)?),
        };
        self.state.prepared = Some(prepared.clone());
        Ok(Rows::new(self, units, prepared))
    }

    /// As [`Self::read`], for a solver that will make many passes: a sparse block that stays in
    /// memory gets a transpose, to gather where it would scatter.
    pub fn read_often<'u, T: Real>(&mut self, units: &'u Units) -> Result<Rows<'a, 'u, T>> {
        let rows = self.read(units)?;
        if self.is_resident {
            rows.prepare_transpose()?;
        }
        Ok(rows)
    }
}
