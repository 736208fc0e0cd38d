//! The passes by which a tall matrix is sampled.

use super::Sums;
use crate::matrix::{ColumnTotals, Selection};
use crate::model::Model;
use crate::runtime::{Real, add_fields};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::marker::PhantomData;

/// Copies the rows with these rising numbers, with their values as they are given.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct TakeRows<'a, T: Real>(pub Cow<'a, [usize]>, pub PhantomData<T>);

#[derive(Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Taken<T: Real> {
    /// One for each block.
    pub parts: Vec<Selection<T>>,
    pub sample_weights: Vec<f64>,
}

impl<T: Real> Sums for Taken<T> {
    fn add(&mut self, later: Self) {
        self.parts.extend(later.parts);
        self.sample_weights.extend(later.sample_weights);
    }
}

/// Gives the blocks a W that is near enough to the best for this H, and ranks their rows by the
/// loss that they add.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct RoughW<'a, T: Real> {
    pub model: Model<'a, T>,
    /// How many of the worst rows are wanted.
    pub count: usize,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Screened {
    pub w: ColumnTotals,
    pub worst: Ranking,
}

impl Sums for Screened {
    add_fields!(w, worst);
}

/// Up to `count` rows with a positive loss, as that and their number, worst first.
#[derive(Default, Serialize, Deserialize)]
pub struct Ranking {
    pub rows: Vec<(f64, usize)>,
    count: usize,
}

impl Ranking {
    pub fn of(rows: impl Iterator<Item = (f64, usize)>, count: usize) -> Self {
        let mut rows = Vec::from_iter(rows.filter(|row| row.0 > 0.0));
        let worse = |a: &(f64, usize), b: &(f64, usize)| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1));
        if rows.len() > count {
            rows.select_nth_unstable_by(count, worse);
            rows.truncate(count);
        }
        rows.sort_unstable_by(worse);
        Self { rows, count }
    }
}

impl Sums for Ranking {
    fn add(&mut self, later: Self) {
        *self = Self::of(self.rows.iter().copied().chain(later.rows), self.count);
    }
}
