//! Each column's mean, scatter and range, right even under a huge mean.

use super::Source;
use crate::matrix::ColumnSums;
use crate::passes::ShiftedSums;
use crate::runtime::{Result, ensure_room};

/// A scatter below this share of the sum of squares has lost too many digits to the mean.
const CANCELLED: f64 = 1e-5;

/// What is known of each column, over the entries that are observed, with the rows' weights.
#[derive(Clone, Debug, Default)]
pub struct Moments {
    pub weight: Vec<f64>,
    pub mean: Vec<f64>,
    /// The sum of squared deviations from the mean.
    pub scatter: Vec<f64>,
    pub least: Vec<f64>,
    pub greatest: Vec<f64>,
}

impl Moments {
    /// One pass, and a second about the mean only if some column needs it.
    pub fn of(source: &mut Source, stored_only: bool) -> Result<Self> {
        ensure_room(source.shape().1 as f64 * 3.0 * size_of::<ColumnSums>() as f64)?;
        let sums = source.run(&ShiftedSums { shift: None, stored_only })?;
        let moments = Self::from_sums(&sums, |_| 0.0);
        let is_cancelled = |(column, &scatter): (&ColumnSums, &f64)| {
            column.least < column.greatest && scatter < CANCELLED * column.squares
        };
        if !sums.iter().zip(&moments.scatter).any(is_cancelled) {
            return Ok(moments);
        }
        let sums = source.run(&ShiftedSums { shift: Some(moments.mean.clone()), stored_only })?;
        let Self { weight, mean, scatter, .. } = Self::from_sums(&sums, |j| moments.mean[j]);
        Ok(Self { weight, mean, scatter, ..moments })
    }

    fn from_sums(sums: &[ColumnSums], shift: impl Fn(usize) -> f64) -> Self {
        let mut moments = Self::default();
        for (j, column) in sums.iter().enumerate() {
            let (mean, scatter) = if column.weight == 0.0 {
                (0.0, 0.0)
            } else if column.least == column.greatest {
                // Exactly, so that a constant column is exactly zero once centred.
                (column.least, 0.0)
            } else {
                let mean = column.sum / column.weight;
                (mean, (column.squares - mean * column.sum).max(0.0))
            };
            moments.weight.push(column.weight);
            moments.mean.push(shift(j) + mean);
            moments.scatter.push(scatter);
            moments.least.push(column.least);
            moments.greatest.push(column.greatest);
        }
        moments
    }
}
