//! The steps of orthogonal factorizations.

use super::{assert_close, assert_entries, for_each_case, sum};
use crate::kernels::{Combination, deflate, normalize, orthogonalize, rotate};
use crate::matrix::Factor;

#[test]
fn normalize_gives_the_length_at_any_scale() {
    for_each_case(|case| {
        let values = case.numbers(case.k, -1.0..1.0);
        let length = sum(case.k, |j| values[j] * values[j]).sqrt();
        for scale in [1e-200, 1.0, 1e200] {
            let mut row = Factor::from_fn(1, case.k, |_, j| scale * values[j]).unwrap();
            assert_close::<f64>(normalize(row.view_mut().values_mut()) / scale, length);
            assert_entries(row.view(), |_, j| values[j] / length);
        }
        assert_eq!(normalize(&mut [0.0; 8]), 0.0);
    });
}

#[test]
fn deflate_takes_one_vector_out_of_each_row() {
    for_each_case(|case| {
        let (before, unit) = (case.factor::<f64>(-1.0..1.0), case.matrix(1, case.k, -0.2..0.2));
        let (mut after, mut parts, mut squares) = (before.clone(), [0.0; 64], [0.0; 64]);
        deflate(after.view_mut(), unit.view().values(), &mut parts, &mut squares);
        for i in 0..case.rows {
            assert_close::<f64>(parts[i], sum(case.k, |j| before[(i, j)] * unit[(0, j)]));
            assert_close::<f64>(squares[i], sum(case.k, |j| after[(i, j)].powi(2)));
        }
        assert_entries(after.view(), |i, j| before[(i, j)] - parts[i] * unit[(0, j)]);
    });
}

#[test]
fn orthogonalize_takes_each_row_out_of_one_vector() {
    for_each_case(|case| {
        let (scaling, before) = (case.factor(-0.1..0.1), case.matrix::<f64>(1, case.k, -1.0..1.0));
        let (mut after, mut parts) = (before.clone(), [0.0; 64]);
        orthogonalize(after.view_mut().values_mut(), scaling.view(), &mut parts);
        let rest = |count, j| before[(0, j)] - sum(count, |i| parts[i] * scaling[(i, j)]);
        for i in 0..case.rows {
            assert_close::<f64>(parts[i], sum(case.k, |j| rest(i, j) * scaling[(i, j)]));
        }
        assert_entries(after.view(), |_, j| rest(case.rows, j));
    });
}

#[test]
fn rotations_clear_a_column_and_keep_every_inner_product() {
    for_each_case(|case| {
        let (rows, column, mut before) = (case.rows, case.k / 2, case.factor::<f64>(-0.5..0.5));
        case.sprinkle(&mut before, 0.0);
        let target = case.numbers(rows, -0.5..0.5);
        let (mut after, mut turned) = (before.clone(), target.clone());
        rotate(after.view_mut(), &mut turned, (1..rows).rev().map(|row| (row - 1, column)));
        assert!((1..rows).all(|row| after[(row, column)] == 0.0));
        for j in 0..case.k {
            let product =
                |matrix: &Factor<f64>, with: &[f64]| sum(rows, |i| matrix[(i, j)] * with[i]);
            assert_close::<f64>(product(&after, &turned), product(&before, &target));
        }
    });
}

#[test]
fn a_combination_sums_each_column_three_ways() {
    for_each_case(|case| {
        let (rows, factors) = (case.factor::<f64>(-1.0..1.0), case.numbers(case.rows, -1.0..1.0));
        let mut found = Combination::new(rows.view().stride());
        found.form(rows.view(), &factors);
        for j in 0..case.k {
            let term = |i: usize| factors[i] * rows[(i, j)];
            assert_close::<f64>(found.sums[j], sum(case.rows, term));
            assert_close::<f64>(found.sizes[j], sum(case.rows, |i| term(i).abs()));
            assert_close::<f64>(found.squares[j], sum(case.rows, |i| rows[(i, j)].powi(2)));
        }
    });
}
