//! Gram matrices and column totals of factors.

use super::{add_inner, clip, from_tiles, inner, scaled, with_scaled_rows};
use crate::kernels::{Affine, add_outer, convert_values};
use crate::matrix::{ColumnTotals, Factor, Panel};
use crate::model::Divergence;
use crate::runtime::{Partition, Real, Result, Sums, TOUCH, Workers, add_fields};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;

/// `kept * earlier + later + shift shiftᵀ`.
pub fn pooled_scatter(
    earlier: Option<&Factor<f64>>,
    kept: f64,
    later: &Factor<f64>,
    shift: &[f64],
    workers: &Workers,
) -> Result<Factor<f64>> {
    let shift_row = Factor::from_row(shift)?;
    from_tiles(later.shape(), 2 * TOUCH * later.width(), workers, |rows, mut tile| {
        if let Some(earlier) = earlier {
            let aged = Affine { factor: kept, ..Affine::IDENTITY };
            convert_values(tile.values_mut(), earlier.view().slice(rows.clone()).values(), aged);
            add_outer(tile.reborrow(), |i| shift[rows.start + i], shift_row.view());
            tile.add(later.view().slice(rows));
        } else {
            tile.copy_from(later.view().slice(rows));
        }
    })
}

/// `factor` with columns of unit length, and what each was divided by: 1, if it is all zeros.
pub fn unit_columns(factor: &Factor<f64>, workers: &Workers) -> Result<(Factor<f64>, Vec<f64>)> {
    let length = |squares: f64| if squares > 0.0 { squares.sqrt() } else { 1.0 };
    let lengths =
        Vec::from_iter(column_totals(factor, factor, workers)?.products.into_iter().map(length));
    let inverses = Vec::from_iter(lengths.iter().map(|length| length.recip()));
    Ok((scaled(factor, Some(&inverses), workers)?, lengths))
}

/// The sum and the sum of squares of each column of `factor`; `weighted` is it or a weighted copy.
pub fn column_totals<T: Real>(
    factor: &Factor<T>,
    weighted: &Factor<T>,
    workers: &Workers,
) -> Result<ColumnTotals> {
    let (a, b, zero) = (factor.view(), weighted.view(), || Ok(ColumnTotals::new(factor.width())));
    Partition::even(a.rows(), TOUCH * a.stride()).untiled().sum(workers, zero, |totals, rows| {
        totals.include(a.slice(rows.clone()), b.slice(rows));
    })
}

/// The column totals of a factor's positive part and of its negative part.
#[derive(Default, Serialize, Deserialize)]
pub struct SignedParts {
    pub sides: [ColumnTotals; 2],
    /// Of all the rows.
    pub weight: f64,
}

impl Sums for SignedParts {
    add_fields!(sides, weight);
}

impl SignedParts {
    pub fn of<T: Real>(
        factor: &Factor<T>,
        weigh: impl Fn(&Factor<T>) -> Result<Cow<'_, Factor<T>>>,
        workers: &Workers,
    ) -> Result<Self> {
        let side = |sign: f64| {
            let mut part = scaled::<T, T>(factor, Some(&vec![sign; factor.width()]), workers)?;
            clip(&mut part, &vec![0.0; factor.width()], workers)?;
            column_totals(&part, &*weigh(&part)?, workers)
        };
        Ok(Self { sides: [side(1.0)?, side(-1.0)?], weight: factor.rows() as f64 })
    }
}

/// A factor's Gram matrix and column totals.
#[derive(Default, Serialize, Deserialize)]
pub struct Totals {
    pub gram: Factor<f64>,
    pub columns: ColumnTotals,
}

impl Totals {
    pub fn new(k: usize) -> Result<Self> {
        Ok(Self { gram: Factor::zeros(k, k)?, columns: ColumnTotals::new(k) })
    }

    pub fn of<T: Real>(factor: &Factor<T>, workers: &Workers) -> Result<Self> {
        let gram = inner(factor.view(), factor.view(), workers)?;
        Ok(Self { gram, columns: column_totals(factor, factor, workers)? })
    }

    pub fn include<T: Real>(&mut self, tile: Panel<T>, weighted: Panel<T>, square: &mut Factor<T>) {
        add_inner(&mut self.gram, tile, weighted, square);
        self.columns.include(tile, weighted);
    }
}

impl Sums for Totals {
    add_fields!(gram, columns);
}

/// `½ ‖X - W H‖²` from `‖X‖²`, `⟨X, W H⟩` and both Gram matrices. The three terms nearly cancel
/// once the fit is good.
pub fn quadratic_loss(squares: f64, cross: f64, one: &Factor<f64>, other: &Factor<f64>) -> f64 {
    let model: f64 = ColumnTotals::of(one.view(), other.view()).products.iter().sum();
    0.5 * (squares - 2.0 * cross + model)
}

/// A row or column with a smaller share of the total counts as having this much.
pub const FAINT: f64 = 1e-12;
/// What a power costs, counted in multiply-adds.
const POWER_WORK: usize = 256;

/// The Gram matrix of a factor whose row i counts `(totals[i] / mean)^(β-2)` times its weight.
/// The mean is that of the totals, unless it is given.
pub fn curved_gram<T: Real>(
    factor: &Factor<T>,
    totals: &[f64],
    (mean, weights): (Option<f64>, Option<&[f64]>),
    divergence: Divergence,
    workers: &Workers,
) -> Result<Factor<f64>> {
    let mean = mean.unwrap_or_else(|| totals.iter().sum::<f64>() / totals.len() as f64);
    if divergence.is_of_residual() && weights.is_none() {
        return inner(factor.view(), factor.view(), workers);
    }
    let root = |i: usize| {
        let curvature = (totals[i] / mean).max(FAINT).powf(divergence.curvature_power());
        (curvature * weights.map_or(1.0, |weights| weights[i])).sqrt()
    };
    let curved = with_scaled_rows(factor, POWER_WORK, workers, root)?;
    inner(curved.view(), curved.view(), workers)
}
