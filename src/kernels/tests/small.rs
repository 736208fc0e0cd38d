//! Algebra on small symmetric matrices: one row's own, and one that rows pivot on together.

use super::{Case, assert_close, assert_entries, for_each_case, stale, sum};
use crate::kernels::{PIVOT_ROWS, Pivoting, pivot, residual, secant_update, solve_definite};
use crate::matrix::Factor;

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

#[test]
fn a_secant_update_maps_the_step_to_the_change_unless_that_would_lose_definiteness() {
    for_each_case(|case| {
        let (k, before) = (case.k, case.definite());
        let step = case.matrix::<f64>(1, k, 0.5..1.0);
        let updated = |change: &Factor<f64>| {
            let (mut matrix, mut spare) = (before.clone(), stale(1, k));
            let [step, change] = [&step, change].map(|vector| vector.view().values());
            secant_update(matrix.view_mut(), step, change, spare.view_mut().values_mut());
            matrix
        };
        let change = case.matrix::<f64>(1, k, 0.5..1.0);
        let after = updated(&change);
        assert_entries(change.view(), |_, i| sum(k, |j| after[(i, j)] * step[(0, j)]));
        assert_entries(after.view(), |i, j| after[(j, i)]);
        assert_entries(updated(&case.matrix(1, k, -1.0..-0.5)).view(), |i, j| before[(i, j)]);
    });
}

/// The optimum, from a random support.
fn pivot_to_the_end(
    case: &mut Case,
    gram: &Factor<f64>,
    b: &Factor<f64>,
    l1: &[f64],
) -> Factor<f64> {
    let (mut w, mut scratch) =
        (case.matrix(b.rows(), case.k, 0.0..1.0), Pivoting::new(case.k).unwrap());
    case.sprinkle(&mut w, 0.0);
    let mut round = || pivot(w.view_mut(), b.view(), (gram.view(), l1), &mut scratch);
    assert!((0..10).any(|_| round()[..b.rows()].iter().all(|&is_solved| is_solved)));
    w
}

#[test]
fn pivoting_ends_where_the_gradient_is_zero_or_points_outward() {
    for_each_case(|case| {
        let (k, gram, l1) = (case.k, case.definite(), case.numbers(case.k, 0.0..0.2));
        let b = case.matrix::<f64>(1 + case.rows % PIVOT_ROWS, k, -1.0..1.0);
        let w = pivot_to_the_end(case, &gram, &b, &l1);
        for (row, a) in ndarray::indices(w.shape()) {
            let gradient = sum(k, |c| gram[(a, c)] * w[(row, c)]) + l1[a] - b[(row, a)];
            assert!(w[(row, a)].min(gradient).abs() < 1e-12, "{gradient} at ({row}, {a})");
        }
        let first = Factor::from_row(b.row(0)).unwrap();
        assert_eq!(pivot_to_the_end(case, &gram, &first, &l1).row(0), w.row(0));
    });
}
