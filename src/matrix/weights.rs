//! A weight for each entry of a matrix.

use super::{Matrix, Storage, with_storage};
use crate::runtime::{Error, Real, Result};
use std::ops::Range;

/// An entry with less than this share of its column's typical weight is doubtful.
const DOUBTFUL: f64 = 1e-2;

/// Some values and, unless each counts once, their weights in the same layout.
#[derive(Clone, Copy)]
pub struct Weighted<V> {
    pub values: V,
    pub weights: Option<V>,
}

impl<V> From<V> for Weighted<V> {
    fn from(values: V) -> Self {
        Self { values, weights: None }
    }
}

impl<V> Weighted<V> {
    pub fn map<U>(self, change: impl Fn(V) -> U) -> Weighted<U> {
        Weighted { values: change(self.values), weights: self.weights.map(change) }
    }
}

impl Weighted<&[f64]> {
    pub fn weight(&self, entry: usize) -> f64 {
        self.weights.map_or(1.0, |weights| weights[entry])
    }
}

/// Positive wherever X is observed. A weight of zero is an unobserved entry, which X marks itself.
#[derive(Clone, Copy)]
pub struct EntryWeights<'a> {
    /// In the layout of X.
    pub matrix: Matrix<'a>,
    /// The typical weight in each column.
    pub levels: &'a [f64],
}

impl<'a> EntryWeights<'a> {
    pub fn new(x: Matrix, matrix: Matrix<'a>, levels: &'a [f64]) -> Result<Self> {
        let is_alike = x.shape() == matrix.shape() && x.layout() == matrix.layout();
        if is_alike && levels.len() == x.shape().1 {
            Ok(Self { matrix, levels })
        } else {
            Err(Error::WeightLayout)
        }
    }

    pub fn slice_rows(self, rows: Range<usize>) -> Self {
        Self { matrix: self.matrix.slice_rows(rows), ..self }
    }

    /// The weight of the entry at this `place` among those that `row` stores.
    pub fn at(&self, row: usize, place: usize) -> f64 {
        with_storage!(self.matrix, weights => match weights {
            Storage::Dense(weights) => weights[(row, place)].wide(),
            Storage::Sparse(weights) => weights.row(row).1[place].wide(),
        })
    }

    /// How far an entry counts where the loss is not at work, as in a start: in full, unless it is
    /// doubtful. Uncertainties tend to grow with the value, so plain weights would hide the signal.
    pub fn credit(&self, row: usize, place: usize, column: usize) -> f64 {
        (self.at(row, place) / (DOUBTFUL * self.levels[column])).min(1.0)
    }
}
