//! The passes that multiply X by a factor, or by itself.

use super::Sums;
use crate::matrix::Factor;
use crate::model::Scaling;
use crate::runtime::{Error, Real, Result};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

/// `XᵀX` in `scaling`, with the rows' weights.
#[derive(Serialize, Deserialize)]
pub struct Covariance<'a> {
    pub scaling: Cow<'a, Scaling>,
    /// Whether to multiply in single precision.
    pub is_single: bool,
}

/// What a product with X takes.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Operands<'a, T: Real> {
    pub scaling: Cow<'a, Scaling>,
    pub vectors: Cow<'a, Factor<T>>,
    /// Whether enough passes in these units follow to repay a transpose.
    pub is_frequent: bool,
}

impl<'a, T: Real> Operands<'a, T> {
    pub fn once(scaling: &'a Scaling, vectors: &'a Factor<T>) -> Self {
        Self {
            scaling: Cow::Borrowed(scaling),
            vectors: Cow::Borrowed(vectors),
            is_frequent: false,
        }
    }

    pub fn often(scaling: &'a Scaling, vectors: &'a Factor<T>) -> Self {
        Self { is_frequent: true, ..Self::once(scaling, vectors) }
    }
}

/// `XᵀX V`, with the sample weights.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct GramProduct<'a, T: Real>(pub Operands<'a, T>);

/// `X V`.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Product<'a, T: Real>(pub Operands<'a, T>);

/// `XᵀU`, for a U with a row for each row of the whole matrix, without the sample weights.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct BackProduct<'a, T: Real>(pub Operands<'a, T>);

/// `X Xᵀ U`, without the sample weights. Only for a matrix in memory.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct RowGramProduct<'a, T: Real>(pub Operands<'a, T>);

/// `X Xᵀ`, likewise.
#[derive(Serialize, Deserialize)]
pub struct RowGram<'a>(pub Covariance<'a>);

/// X itself, dense.
#[derive(Serialize, Deserialize)]
pub struct Load<'a>(pub Cow<'a, Scaling>);

/// The sum and the sum of squares of each column of `X V`, with the rows' weights.
#[derive(Serialize, Deserialize)]
pub struct ScoreTotals<'a>(pub Operands<'a, f64>);

/// The signed parts of `X coefficients`.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct SignedScores<'a, T: Real>(pub Operands<'a, T>);

/// Consecutive pieces of a factor.
#[derive(Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Pieces<T: Real>(pub Vec<Factor<T>>);

impl<T: Real> Sums for Pieces<T> {
    fn add(&mut self, later: Self) {
        self.0.extend(later.0);
    }
}

impl<T: Real> Pieces<T> {
    pub fn joined(mut self) -> Result<Factor<T>> {
        if self.0.len() == 1 {
            return Ok(self.0.remove(0));
        }
        let width = self.0.first().ok_or(Error::Interrupted)?.width();
        let mut whole = Factor::zeros(self.0.iter().map(Factor::rows).sum(), width)?;
        let mut end = 0;
        for piece in &self.0 {
            end += piece.rows();
            whole.view_mut().slice_mut(end - piece.rows()..end).copy_from(piece.view());
        }
        Ok(whole)
    }
}
