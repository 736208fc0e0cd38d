//! The passes that the singular value solvers make.

use crate::error::Result;
use crate::kernels::ColumnTotals;
use crate::matrix::Factor;
use crate::memory::ensure_room;
use crate::simd::Real;
use crate::source::{Block, Covariance, Pass, Source, Units, row_gram};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

/// `XᵀX`, or if `of_rows` then `X Xᵀ`, for which X must be in memory.
pub fn formed_gram(
    source: &mut Source,
    units: &Units,
    of_rows: bool,
    is_single: bool,
) -> Result<Factor<f64>> {
    let (rows, columns) = source.shape();
    ensure_room(24.0 * (if of_rows { rows } else { columns } as f64).powi(2))?;
    if !of_rows {
        return source.run(&Covariance { units: Cow::Borrowed(units), is_single });
    }
    let block = source.block_for("The Gram matrix of the rows")?;
    if is_single {
        row_gram(&block.read::<f32>(units)?)
    } else {
        row_gram(&block.read::<f64>(units)?)
    }
}

/// `XᵀX V`, with the rows' weights.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct GramProduct<'a, T: Real> {
    pub units: Cow<'a, Units>,
    pub vectors: Cow<'a, Factor<T>>,
    /// Whether enough passes in these units follow to repay a transpose.
    pub is_frequent: bool,
}

impl<T: Real> Pass for GramProduct<'_, T> {
    type Sums = Factor<T>;

    fn run(&self, block: &mut Block, sums: &mut Factor<T>) -> Result<()> {
        let x = block.read(&self.units)?;
        if self.is_frequent && !x.has_fused_gram(self.vectors.width()) {
            block.read_often::<T>(&self.units)?;
        }
        x.gram_times(self.vectors.view(), sums)
    }
}

/// `XᵀU`, for a U with a row for each row of the whole matrix.
#[derive(Serialize, Deserialize)]
pub struct BackProduct<'a> {
    pub units: Cow<'a, Units>,
    pub vectors: Cow<'a, Factor<f64>>,
}

impl Pass for BackProduct<'_> {
    type Sums = Factor<f64>;

    fn run(&self, block: &mut Block, sums: &mut Factor<f64>) -> Result<()> {
        let x = block.read::<f64>(&self.units)?;
        let own_rows = block.first_row..block.first_row + x.shape().0;
        x.transposed_times(self.vectors.view().slice(own_rows), sums)
    }
}

/// The sum and the sum of squares of each column of `X V`, with the rows' weights.
#[derive(Serialize, Deserialize)]
pub struct ScoreTotals<'a> {
    pub units: Cow<'a, Units>,
    pub vectors: Cow<'a, Factor<f64>>,
}

impl Pass for ScoreTotals<'_> {
    type Sums = ColumnTotals;

    fn run(&self, block: &mut Block, sums: &mut ColumnTotals) -> Result<()> {
        let x = block.read::<f64>(&self.units)?;
        let scores = x.times(self.vectors.view())?;
        *sums = ColumnTotals::of(scores.view(), x.weigh(&scores)?.view());
        Ok(())
    }
}
