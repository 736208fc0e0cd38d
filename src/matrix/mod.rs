//! The checked sparse matrix, dense views and padded factors.

mod check;
mod compress;
mod csr;
mod factor;
mod fingerprint;
mod indices;
mod select;
mod statistics;
mod transpose;
mod weights;

pub use check::{MAX_DIMENSION, check};
pub use compress::compress;
pub use csr::{Csr, ENTRY_WORK, Layout, Pattern};
pub use factor::{Factor, Panel, PanelMut, padded};
pub use fingerprint::fingerprint;
pub(crate) use indices::with_indices;
pub use indices::{Index, Indices, fits_narrow};
pub use select::Selection;
pub use statistics::{ColumnSums, ColumnTotals, Statistics, Tallies};
pub use transpose::transpose;
pub use weights::{EntryWeights, Weighted};

use ndarray::{ArrayBase, Ix2, ViewRepr, s};
use std::ops::Range;

/// A matrix in one floating-point type, borrowed from its owner.
#[derive(Clone, Copy)]
pub enum Storage<'a, T> {
    // `ArrayView2` spelled out, because the alias would make the lifetime invariant.
    Dense(ArrayBase<ViewRepr<&'a T>, Ix2, T>),
    Sparse(Csr<'a, T>),
}

impl<T> Storage<'_, T> {
    fn shape(&self) -> (usize, usize) {
        match self {
            Self::Dense(x) => x.dim(),
            Self::Sparse(x) => x.layout().shape(),
        }
    }

    pub fn slice_rows(self, rows: Range<usize>) -> Self {
        match self {
            Self::Dense(x) => Self::Dense(x.slice_move(s![rows, ..])),
            Self::Sparse(x) => Self::Sparse(x.slice_rows(rows)),
        }
    }
}

/// The user's matrix, as it is held.
#[derive(Clone, Copy)]
pub enum Matrix<'a> {
    Single(Storage<'a, f32>),
    Double(Storage<'a, f64>),
}

/// Evaluates `$body` with `$storage` bound to a [`Matrix`]'s [`Storage`] of either type.
macro_rules! with_storage {
    ($matrix:expr, $storage:pat => $body:expr) => {
        match $matrix {
            $crate::matrix::Matrix::Single($storage) => $body,
            $crate::matrix::Matrix::Double($storage) => $body,
        }
    };
}

pub(crate) use with_storage;

impl<'a> Matrix<'a> {
    pub fn shape(&self) -> (usize, usize) {
        with_storage!(self, x => x.shape())
    }

    /// Where the entries of a sparse matrix are.
    pub fn layout(&self) -> Option<Layout<'a>> {
        with_storage!(self, x => match x {
            Storage::Dense(_) => None,
            Storage::Sparse(x) => Some(x.layout()),
        })
    }

    /// How many entries are stored.
    pub fn stored(&self) -> usize {
        let (rows, columns) = self.shape();
        self.layout().map_or(rows.saturating_mul(columns), |layout| layout.stored())
    }

    pub fn slice_rows(self, rows: Range<usize>) -> Self {
        match self {
            Self::Single(x) => Self::Single(x.slice_rows(rows)),
            Self::Double(x) => Self::Double(x.slice_rows(rows)),
        }
    }
}
