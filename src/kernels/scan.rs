//! Single passes that describe the data: its statistics, and sums by column.

use crate::matrix::{ColumnSums, Csr, Index, Indices, Panel, Statistics, with_indices};
use crate::runtime::{Real, Sums};
use crate::simd::{Isa, Pack, dispatch};

pub fn scan<U: Real>(values: &[U]) -> Statistics {
    dispatch!(isa => scan_with(isa, values))
}

#[inline(always)]
fn scan_with<U: Real, S: Isa>(isa: S, values: &[U]) -> Statistics {
    let zero = Pack::<f64, S>::zero(isa);
    let (one, infinity) = (zero.constant(1.0), zero.constant(f64::INFINITY));
    let [mut sum, mut squares, mut positives, mut numbers] = [zero; 4];
    let [mut least, mut least_positive, mut greatest] = [infinity, infinity, zero - infinity];
    let mut visit = {
        #[inline(always)]
        |x: Pack<f64, S>| {
            let number = x.abs().if_above(zero - one, x, zero);
            sum += number;
            squares = number.mul_add(number, squares);
            numbers += x.abs().if_above(zero - one, one, zero);
            positives += x.if_above(zero, one, zero);
            least = least.if_above(x, x, least);
            least_positive = least_positive.min(x.if_above(zero, x, infinity));
            greatest = x.if_above(greatest, x, greatest);
        }
    };
    let mut packs = values.chunks_exact(Pack::<f64, S>::LANES);
    for pack in &mut packs {
        visit(Pack::load_converted(isa, pack));
    }
    let rest = packs.remainder();
    visit(Pack::load_converted(isa, rest).first(rest.len(), zero.constant(f64::NAN)));
    Statistics {
        sum: sum.sum(),
        squares: squares.sum(),
        positives: positives.sum(),
        nans: values.len() as f64 - numbers.sum(),
        least: least.least(),
        least_positive: least_positive.least(),
        greatest: greatest.greatest(),
    }
}

/// Adds a tile, already shifted, to its columns' sums.
pub fn sum_dense_columns(out: &mut [ColumnSums], x: Panel<f64>, weights: Option<&[f64]>) {
    assert_eq!(out.len(), x.width());
    dispatch!(isa => sum_dense_with(isa, out, x, weights));
}

#[inline(always)]
fn sum_dense_with<S: Isa>(isa: S, out: &mut [ColumnSums], x: Panel<f64>, weights: Option<&[f64]>) {
    let (zero, lanes) = (Pack::<f64, S>::zero(isa), Pack::<f64, S>::LANES);
    for (group, out) in out.chunks_mut(lanes).enumerate() {
        let [mut weight, mut sum, mut squares] = [zero; 3];
        let [mut least, mut greatest] =
            [f64::INFINITY, f64::NEG_INFINITY].map(|end| zero.constant(end));
        for row in 0..x.rows() {
            let value = Pack::load(isa, &x.padded_row(row)[group * lanes..]);
            let row_weight = zero.constant(weights.map_or(1.0, |weights| weights[row]));
            let number = value.abs().if_above(zero.constant(-1.0), value, zero);
            weight += value.abs().if_above(zero.constant(-1.0), row_weight, zero);
            sum = row_weight.mul_add(number, sum);
            squares = (row_weight * number).mul_add(number, squares);
            least = least.if_above(value, value, least);
            greatest = value.if_above(greatest, value, greatest);
        }
        let packs = [weight, sum, squares, least, greatest];
        for (lane, out) in out.iter_mut().enumerate() {
            let [weight, sum, squares, least, greatest] =
                packs.each_ref().map(|pack| pack.lanes()[lane]);
            out.add(ColumnSums { weight, sum, squares, least, greatest });
        }
    }
}

/// Adds the stored entries to their columns' sums, and their weights, NaN's too, to `stored`.
pub fn sum_sparse_columns<U: Real>(
    out: &mut [(ColumnSums, f64)],
    x: Csr<U>,
    shift: Option<&[f64]>,
    weights: Option<&[f64]>,
) {
    let mut visit = |(columns, values): (Indices, &[U]), weight: f64| {
        with_indices!(columns, columns => for (column, value) in columns.iter().zip(values) {
            let (sums, stored) = &mut out[column.at()];
            *stored += weight;
            if !value.is_nan() {
                sums.include(value.wide() - shift.map_or(0.0, |shift| shift[column.at()]), weight);
            }
        });
    };
    match weights {
        None => visit((x.layout().indices(), x.values()), 1.0),
        Some(weights) => {
            weights.iter().enumerate().for_each(|(row, &weight)| visit(x.row(row), weight));
        }
    }
}
