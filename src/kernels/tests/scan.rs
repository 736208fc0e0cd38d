//! Statisticss and sums by column.

use super::{Case, assert_close, at, for_each_case};
use crate::kernels::{scan, sum_dense_columns, sum_sparse_columns};
use crate::matrix::ColumnSums;
use crate::runtime::Real;
use crate::simd::Level;

in_both_precisions!(scan_describes_the_numbers, sparse_columns_sum_their_stored_entries);

/// Both signs, all negative or all positive, so that a spare lane of zero would be an extreme.
fn any_range(case: &mut Case) -> std::ops::Range<f64> {
    [-1.0..1.0, -2.0..-1.0, 1.0..2.0][case.random.usize(..3)].clone()
}

fn least(values: impl Iterator<Item = f64>) -> f64 {
    values.fold(f64::INFINITY, f64::min)
}

fn scan_describes_the_numbers<T: Real>(case: &mut Case) {
    let range = any_range(case);
    let mut values = case.matrix::<T>(1, case.k - 1, range);
    case.sprinkle(&mut values, f64::NAN);
    if case.random.bool() {
        case.sprinkle(&mut values, 0.0);
    }
    let statistics = scan(values.row(0));
    let numbers = || values.row(0).iter().map(|x| x.wide()).filter(|x| !x.is_nan());
    assert_close::<f64>(statistics.sum, numbers().sum());
    assert_close::<f64>(statistics.squares, numbers().map(|x| x * x).sum());
    assert_eq!(statistics.positives, numbers().filter(|&x| x > 0.0).count() as f64);
    assert_eq!(statistics.nans, (values.width() - numbers().count()) as f64);
    assert_eq!(statistics.least, least(numbers()));
    assert_eq!(statistics.least_positive, least(numbers().filter(|&x| x > 0.0)));
    assert_eq!(statistics.greatest, -least(numbers().map(|x| -x)));
}

#[test]
fn scan_finds_an_infinity_in_any_lane() {
    Level::for_each(|| {
        for position in 0..19 {
            let mut values = [1.0_f32; 19];
            values[position] = f32::INFINITY;
            assert_eq!((scan(&values).greatest, scan(&values).nans), (f64::INFINITY, 0.0));
            values[position] = f32::NEG_INFINITY;
            assert_eq!((scan(&values).least, scan(&values).nans), (f64::NEG_INFINITY, 0.0));
        }
    });
}

/// `entries` are pairs of a value and a weight.
#[track_caller]
fn assert_sums(found: &ColumnSums, entries: impl Iterator<Item = (f64, f64)>) {
    let entries: Vec<_> = entries.filter(|(x, _)| !x.is_nan()).collect();
    let moment = |order| entries.iter().map(|(x, weight)| weight * x.powi(order)).sum();
    assert_close::<f64>(found.weight, moment(0));
    assert_close::<f64>(found.sum, moment(1));
    assert_close::<f64>(found.squares, moment(2));
    assert_eq!(found.least, least(entries.iter().map(|(x, _)| *x)));
    assert_eq!(found.greatest, -least(entries.iter().map(|(x, _)| -x)));
}

#[test]
fn dense_columns_sum_their_numbers() {
    for_each_case(|case| {
        let (range, rows) = (any_range(case), case.rows);
        let (mut x, weights) = (case.factor::<f64>(range), case.numbers(rows, 0.0..2.0));
        case.sprinkle(&mut x, f64::NAN);
        let weights = case.random.bool().then_some(&weights[..]);
        let mut sums = vec![ColumnSums::EMPTY; case.k];
        for part in [0..rows / 2, rows / 2..rows] {
            let weights = weights.map(|all| &all[part.clone()]);
            sum_dense_columns(&mut sums, x.view().slice(part), weights);
        }
        for (j, sums) in sums.iter().enumerate() {
            assert_sums(sums, (0..rows).map(|i| (at(&x, i, j), weights.map_or(1.0, |all| all[i]))));
        }
    });
}

fn sparse_columns_sum_their_stored_entries<T: Real>(case: &mut Case) {
    let range = any_range(case);
    let mut dense = case.factor::<T>(range);
    case.sprinkle(&mut dense, f64::NAN);
    let x = case.sparse(&dense);
    let (shift, weights) = (case.numbers(case.k, -1.0..1.0), case.numbers(case.rows, 0.0..2.0));
    let shift = case.random.bool().then_some(&shift[..]);
    let weights = case.random.bool().then_some(&weights[..]);
    let mut out = vec![(ColumnSums::EMPTY, 0.0); case.k];
    sum_sparse_columns(&mut out, x.view(), shift, weights);
    for (j, (sums, stored)) in out.iter().enumerate() {
        let entries = (0..case.rows).filter_map(|i| {
            let value = x.get(i, j)? - shift.map_or(0.0, |all| all[j]);
            Some((value, weights.map_or(1.0, |all| all[i])))
        });
        assert_close::<f64>(*stored, entries.clone().map(|(_, weight)| weight).sum());
        assert_sums(sums, entries);
    }
}
