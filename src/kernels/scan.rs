//! Single passes that describe the data: its statistics, and sums by column.

use crate::matrix::{Csr, Panel};
use crate::simd::{Isa, Pack, Real, dispatch};
use serde::{Deserialize, Serialize};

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

/// Weighted sums over one column's cells, less a shift. NaN is left out.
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

    /// Takes in cells of total `weight` that all hold `value`.
    #[inline(always)]
    pub fn include(&mut self, value: f64, weight: f64) {
        let (sum, squares) = (weight * value, weight * value * value);
        self.add(&Self { weight, sum, squares, least: value, greatest: value });
    }

    #[inline(always)]
    pub fn add(&mut self, other: &Self) {
        self.weight += other.weight;
        self.sum += other.sum;
        self.squares += other.squares;
        self.least = if other.least < self.least { other.least } else { self.least };
        self.greatest = if other.greatest > self.greatest { other.greatest } else { self.greatest };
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
            out.add(&ColumnSums { weight, sum, squares, least, greatest });
        }
    }
}

/// Adds the stored cells to their columns' sums, and their weights, NaN's too, to `stored`.
pub fn sum_sparse_columns<U: Real>(
    out: &mut [(ColumnSums, f64)],
    x: Csr<U>,

    shift: Option<&[f64]>,
    weights: Option<&[f64]>,
) {
    let mut visit = |cells: (&[u32], &[U]), weight: f64| {
        for (&index, value) in cells.0.iter().zip(cells.1) {
            let (sums, stored) = &mut out[index as usize];
            *stored += weight;
            if !value.is_nan() {
                sums.include(
                    value.wide() - shift.map_or(0.0, |shift| shift[index as usize]),
                    weight,
                );
            }
        }
    };
    match weights {
        None => visit((x.layout().indices(), x.values()), 1.0),
        Some(weights) => {
            weights.iter().enumerate().for_each(|(row, &weight)| visit(x.row(row), weight));
        }
    }
}
