//! Sums that describe a matrix or a factor.

use crate::runtime::{Sums, add_fields};
use serde::{Deserialize, Serialize};

/// For each column of a pair of factors a and b, the sum of b and the sum of a times b.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ColumnTotals {
    pub sums: Vec<f64>,
    pub products: Vec<f64>,
}

impl Sums for ColumnTotals {
    add_fields!(sums, products);
}

/// N sums for each column.
pub type Tallies<const N: usize> = [Vec<f64>; N];

/// What one look at each value tells. NaN is counted, and otherwise left out.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Statistics {
    pub sum: f64,
    pub squares: f64,
    pub positives: f64,
    pub nans: f64,
    pub least: f64,
    pub least_positive: f64,
    pub greatest: f64,
}

impl Default for Statistics {
    fn default() -> Self {
        let (least, greatest) = (f64::INFINITY, f64::NEG_INFINITY);
        Self {
            sum: 0.,
            squares: 0.,
            positives: 0.,
            nans: 0.,
            least,
            least_positive: least,
            greatest,
        }
    }
}

impl Statistics {
    /// Of the same values times a positive `factor`.
    pub fn times(self, factor: f64) -> Self {
        Self {
            sum: self.sum * factor,
            squares: self.squares * factor * factor,
            least: self.least * factor,
            least_positive: self.least_positive * factor,
            greatest: self.greatest * factor,
            ..self
        }
    }

    /// Adds `other`, as if its values came `weight` times.
    pub fn add(&mut self, other: &Self, weight: f64) {
        self.sum += weight * other.sum;
        self.squares += weight * other.squares;
        self.positives += weight * other.positives;
        self.nans += other.nans;
        self.least = self.least.min(other.least);
        self.least_positive = self.least_positive.min(other.least_positive);
        self.greatest = self.greatest.max(other.greatest);
    }
}

/// Weighted sums over one column's entries, less a shift. NaN is left out.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ColumnSums {
    pub weight: f64,
    pub sum: f64,
    pub squares: f64,
    pub least: f64,
    pub greatest: f64,
}

impl ColumnSums {
    pub const EMPTY: Self = Self {
        weight: 0.,
        sum: 0.,
        squares: 0.,
        least: f64::INFINITY,
        greatest: f64::NEG_INFINITY,
    };

    /// Takes in entries of total `weight` that all hold `value`.
    #[inline(always)]
    pub fn include(&mut self, value: f64, weight: f64) {
        let (sum, squares) = (weight * value, weight * value * value);
        self.add(Self { weight, sum, squares, least: value, greatest: value });
    }
}

impl Sums for ColumnSums {
    #[inline(always)]
    fn add(&mut self, other: Self) {
        self.weight += other.weight;
        self.sum += other.sum;
        self.squares += other.squares;
        self.least = if other.least < self.least { other.least } else { self.least };
        self.greatest = if other.greatest > self.greatest { other.greatest } else { self.greatest };
    }
}
