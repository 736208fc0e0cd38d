//! The pieces of Newton's method on one row. Here the case's rows are the row's cells.

use super::cells::{Cell, any_beta, data};
use super::{
    Case, assert_close, assert_entries, at, for_each_case, in_both_precisions, stale, sum,
};
use crate::kernels::{
    RowSlopes, Terms, curvatures, dots, mark_observed, model_change, residual, row_slopes,
    solve_definite, weighted_gram,
};
use crate::matrix::{Factor, padded};
use crate::simd::Real;

in_both_precisions! {
    row_slopes_follow_the_definition,
    dots_meet_each_component,
    weighted_gram_covers_the_free_components,
    model_change_looks_only_where_x_is_positive,
    curvatures_mix_the_slopes,
}

/// Up to 192 cells, which is past the longest run of registers.
fn cell_count(case: &Case) -> usize {
    case.rows * (1 + case.k % 3)
}

fn row_slopes_follow_the_definition<T: Real>(case: &mut Case) {
    let (cells, beta) = (cell_count(case), any_beta(case));
    let (mut x, basis) =
        (data::<T>(case, beta, 1, cells), case.matrix::<T>(case.k, cells, 0.7..1.4));
    x.view_mut().values_mut()[cells..].fill(T::one());
    let support = Some(case.subset(case.k)).filter(|some| !some.is_empty()).unwrap_or(vec![0]);
    let share = 1.0 / support.len() as f64;
    let w = case.numbers(case.k, 0.7 * share..1.4 * share);

    let [mut pull, mut push, mut model] = [(); 3].map(|()| vec![T::nan(); padded::<T>(cells)]);
    let out = RowSlopes { pull: &mut pull, push: &mut push, model: &mut model };
    let terms = Terms::exact::<T>(beta);
    let loss = row_slopes(terms, x.view().values(), basis.view(), (&w, &support), out, true);

    let y = |j| support.iter().map(|&a| w[a] * at(&basis, a, j)).sum();
    let cell = |j| Cell::new(beta, at(&x, 0, j), y(j));
    for j in 0..cells {
        assert_close::<T>(model[j].wide(), y(j));
        assert_close::<T>(pull[j].wide(), cell(j).pull);
        assert_close::<T>(push[j].wide(), cell(j).push);
    }
    assert_close::<T>(loss, sum(cells, |j| cell(j).loss));

    // Whatever is left past the last cell must not reach the gradient.
    let mut gradient = vec![0.0; case.k];
    dots(&mut gradient, basis.view(), &pull);
    assert!(gradient.iter().all(|entry| entry.is_finite()));
}

fn dots_meet_each_component<T: Real>(case: &mut Case) {
    let cells = cell_count(case);
    let basis = case.matrix::<T>(case.k, cells, -1.0..1.0);
    let (values, mut out) = (case.matrix::<T>(1, cells, -1.0..1.0), vec![f64::NAN; case.k]);
    dots(&mut out, basis.view(), values.view().values());
    for (a, &dot) in out.iter().enumerate() {
        assert_close::<T>(dot, sum(cells, |j| at(&basis, a, j) * at(&values, 0, j)));
    }
}

fn weighted_gram_covers_the_free_components<T: Real>(case: &mut Case) {
    let (cells, free) = (cell_count(case), case.subset(case.k));
    let basis = case.matrix::<T>(case.k, cells, -1.0..1.0);
    let (weights, mut out) = (case.matrix::<T>(1, cells, 0.0..1.0), stale(free.len(), free.len()));
    weighted_gram(out.view_mut(), basis.view(), weights.view().values(), &free);
    for (a, b) in ndarray::indices(out.shape()) {
        let term = |j| at(&weights, 0, j) * at(&basis, free[a], j) * at(&basis, free[b], j);
        assert_close::<T>(out[(a, b)], sum(cells, term));
        assert_eq!(out[(a, b)], out[(b, a)]);
    }
}

fn model_change_looks_only_where_x_is_positive<T: Real>(case: &mut Case) {
    let (cells, length) = (cell_count(case), padded::<T>(cell_count(case)));
    let x = data::<T>(case, 1.0, 1, length);
    let [mut old, new] = [(); 2].map(|()| case.matrix::<T>(1, length, 0.5..2.0));
    case.sprinkle(&mut old, 0.0);
    let (least, greatest) = model_change(x.row(0), old.row(0), new.row(0), cells);
    let counted = (0..cells).filter(|&j| at(&x, 0, j) > 0.0 && at(&old, 0, j) > 0.0);
    let ratios = counted.map(|j| at(&new, 0, j) / at(&old, 0, j));
    assert_close::<T>(least, ratios.clone().fold(1.0, f64::min));
    assert_close::<T>(greatest, ratios.fold(1.0, f64::max));
}

fn curvatures_mix_the_slopes<T: Real>(case: &mut Case) {
    let cells = case.matrix::<T>(3, case.k, 0.0..2.0);
    let [mut pull, mut push, mut model] = [0, 1, 2].map(|row| cells.row(row).to_vec());
    let slopes = RowSlopes { pull: &mut pull, push: &mut push, model: &mut model };
    let mut out = vec![T::nan(); case.k];
    curvatures(&mut out, &slopes, (1.5, -0.5), 0.25);
    for (j, curvature) in out.iter().enumerate() {
        let mixture = 1.5 * at(&cells, 0, j) - 0.5 * at(&cells, 1, j);
        assert_close::<T>(curvature.wide(), mixture / at(&cells, 2, j).max(0.25));
    }
}

#[test]
fn mark_observed_marks_and_sums_the_cells_that_hold_a_value() {
    for_each_case(|case| {
        let (x, mut marks) = (data::<f64>(case, 1.0, 1, case.k), stale::<f64>(1, case.k));
        let total = mark_observed(marks.view_mut().values_mut(), x.row(0));
        assert_entries(marks.view(), |_, j| f64::from(x[(0, j)] >= 0.0));
        assert_close::<f64>(total, sum(case.k, |j| x[(0, j)].max(0.0)));
    });
}

#[test]
fn solve_definite_solves_a_definite_system_and_refuses_another() {
    for_each_case(|case| {
        let (k, mut a, b) = (case.k, case.definite(), case.numbers(case.k, -1.0..1.0));
        let solve = |a: &Factor<f64>| {
            let (mut system, mut solution) = (stale(k, k + 1), vec![f64::NAN; k]);
            system.update(|i, j, _| if j < k { a[(i, j)] } else { b[i] });
            solve_definite(system.view_mut(), &mut solution).then_some(solution)
        };
        let solution = solve(&a).unwrap();
        for i in 0..k {
            assert_close::<f64>(sum(k, |j| a[(i, j)] * solution[j]), b[i]);
        }
        for pivot in [0.0, -1.0, f64::NAN] {
            a[(k / 2, k / 2)] = pivot;
            assert!(solve(&a).is_none());
        }
    });
}

#[test]
fn residual_takes_off_the_supported_rows() {
    for_each_case(|case| {
        let (gram, b) = (case.definite(), case.numbers(case.k, -1.0..1.0));
        let support = case.subset(case.k);
        let values = case.numbers(support.len(), 0.0..1.0);
        let mut out = case.matrix::<f64>(1, case.k, 5.0..6.0);
        residual(out.view_mut().values_mut(), &b, gram.view(), &support, &values);
        assert_entries(out.view(), |_, a| {
            b[a] - sum(support.len(), |i| values[i] * gram[(support[i], a)])
        });
    });
}
