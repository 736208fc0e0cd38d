//! Some rows of the user's matrix, and what passes leave with them.

use super::{Prepared, Rows};
use crate::matrix::{EntryWeights, Matrix};
use crate::model::{Mask, Scaling};
use crate::passes::RowCap;
use crate::runtime::{Real, Result, Workers};
use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

type Shared = Arc<dyn Any + Send + Sync>;

/// What a block keeps from one pass to the next.
#[derive(Default)]
pub struct BlockState {
    /// A solver's values for each row, such as NMF's W.
    pub rows: Option<Box<dyn Any + Send + Sync>>,
    /// Earlier such values, kept aside while others are tried.
    pub kept: Vec<Option<Box<dyn Any + Send + Sync>>>,
    /// The last cap on loud rows, and the weights under it.
    capped: Option<(RowCap, Vec<f64>)>,
    /// The sparse values in the last units and precision that were asked for.
    prepared: Option<Shared>,
    /// Likewise for the entry weights.
    prepared_weights: Option<Shared>,
}

impl BlockState {
    /// Lets go of everything whose size follows the number of entries.
    pub fn release_entries(&mut self) {
        (self.prepared, self.prepared_weights) = (None, None);
    }
}

/// Consecutive rows of a matrix.
pub struct Block<'a> {
    pub matrix: Matrix<'a>,
    /// How many times each row counts.
    pub sample_weights: Option<&'a [f64]>,
    pub entry_weights: Option<EntryWeights<'a>>,
    /// Each row's batch.
    pub batch_labels: Option<&'a [u32]>,
    /// Which entries of W may be other than zero.
    pub w_mask: Mask<'a>,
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
        Self {
            matrix,
            sample_weights: weights,
            entry_weights: None,
            batch_labels: None,
            w_mask: Mask::default(),
            first_row: 0,
            is_resident: true,
            state,
            workers,
        }
    }

    /// Some of the rows, each counted once.
    pub fn slice_rows(&self, rows: Range<usize>) -> Self {
        let entry_weights = self.entry_weights.map(|all| all.slice_rows(rows.clone()));
        Self {
            entry_weights,
            batch_labels: self.batch_labels.map(|all| &all[rows.clone()]),
            w_mask: self.w_mask.slice(rows.clone()),
            ..Self::new(self.matrix.slice_rows(rows), None, self.workers.clone())
        }
    }

    /// A block for another solver on the same rows. It shares the prepared values and transpose.
    pub fn fork(&self, workers: Workers<'a>) -> Self {
        let (prepared, prepared_weights) =
            (self.state.prepared.clone(), self.state.prepared_weights.clone());
        let state = BlockState { prepared, prepared_weights, ..BlockState::default() };
        Self { state, workers, ..*self }
    }

    /// Runs `job` on this block, with its weights lowered by `cap` if there is one.
    pub fn under<R>(
        &mut self,
        cap: Option<&RowCap>,
        job: impl FnOnce(&mut Block) -> Result<R>,
    ) -> Result<R> {
        let Some(cap) = cap else { return job(self) };
        let capped = match self.state.capped.take().filter(|(last, _)| last == cap) {
            Some(same) => same,
            None => (cap.clone(), cap.weights(self)?),
        };
        let (state, workers) = (std::mem::take(&mut self.state), self.workers.clone());
        let mut block = Block { sample_weights: Some(&capped.1), state, workers, ..*self };
        let outcome = job(&mut block);
        self.state = block.state;
        self.state.capped = Some(capped);
        outcome
    }

    /// The rows in `scaling`, as `T`.
    pub fn read<'u, T: Real>(&mut self, scaling: &'u Scaling) -> Result<Rows<'a, 'u, T>> {
        static AS_GIVEN: LazyLock<Scaling> = LazyLock::new(Scaling::default);
        let Self {
            matrix,
            sample_weights,
            entry_weights,
            batch_labels,
            w_mask,
            ref workers,
            ref mut state,
            ..
        } = *self;
        let read = |matrix, scaling: &'u Scaling, kept: &mut Option<Shared>| {
            // Taken first, so that values in other units are freed before their successors are made.
            let last = kept.take().and_then(|any| any.downcast::<Prepared<T>>().ok());
            let prepared = match last.filter(|prepared| prepared.is_in(scaling)) {
                Some(prepared) => prepared,
                None => Arc::new(Prepared::new(matrix, scaling)),
            };
            *kept = Some(prepared.clone());
            let workers = workers.clone();
            Rows {
                matrix,
                prepared,
                scaling,
                sample_weights,
                entry_weights: None,
                batch_labels,
                shifts: None,
                w_mask,
                workers,
            }
        };
        let entry_weights = entry_weights.map(|given| {
            (given, Box::new(read(given.matrix, &AS_GIVEN, &mut state.prepared_weights)))
        });
        Ok(Rows { entry_weights, ..read(matrix, scaling, &mut state.prepared) })
    }

    /// As [`Self::read`], for a solver that will make many passes: a block that stays in memory
    /// gets what `Rows::prepare_for_reuse` makes.
    pub fn read_often<'u, T: Real>(&mut self, scaling: &'u Scaling) -> Result<Rows<'a, 'u, T>> {
        let rows = self.read(scaling)?;
        if self.is_resident {
            rows.prepare_for_reuse()?;
        }
        Ok(rows)
    }
}
