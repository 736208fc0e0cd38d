//! How much of a loss each row and column could claim, and a cap on the loudest rows.

use super::Sums;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Measures a row or column by `Σ weight (gain x)^β` over its positive entries.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Loudness {
    pub beta: f64,
    /// For each column.
    pub gain: Vec<f64>,
}

/// Lowers the weight of each row that is louder than `level`, until it is not.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct RowCap {
    pub loudness: Loudness,
    pub level: f64,
}

/// How many positive values there are in each octave.
#[derive(Default, Serialize, Deserialize)]
pub struct Octaves(BTreeMap<i32, usize>);

#[derive(Default, Serialize, Deserialize)]
pub struct Levels {
    pub rows: Octaves,
    pub columns: Vec<f64>,
    /// The sum of the rows' weights.
    pub weight: f64,
}

impl Octaves {
    pub fn of(values: &[f64]) -> Self {
        let mut octaves = Self::default();
        for &value in values {
            octaves.count(value);
        }
        octaves
    }

    pub fn count(&mut self, value: f64) {
        if value.is_normal() {
            *self.0.entry(value.log2().ceil() as i32).or_default() += 1;
        }
    }

    /// The top of the octave that holds the quantile `share`, or 0 if nothing was counted.
    pub fn quantile(&self, share: f64) -> f64 {
        let mut left = share * self.0.values().sum::<usize>() as f64;
        let found = self.0.iter().find(|&(_, &count)| {
            left -= count as f64;
            left <= 0.0
        });
        found.map_or(0.0, |(&octave, _)| 2_f64.powi(octave))
    }
}

impl Sums for Levels {
    fn add(&mut self, later: Self) {
        for (octave, count) in later.rows.0 {
            *self.rows.0.entry(octave).or_default() += count;
        }
        self.columns.iter_mut().zip(later.columns).for_each(|(sum, term)| *sum += term);
        self.weight += later.weight;
    }
}
