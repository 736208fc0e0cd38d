//! The decompositions, by the equations that define them. faer chooses its own instruction set.

use super::{Case, assert_entries, identity, sum};
use crate::linalg::{Eigen, eigen, inverse_cholesky, singular_vectors};
use crate::matrix::Factor;
use crate::runtime::Workers;

fn cases() -> impl Iterator<Item = Case> {
    let case = |(k, rows)| Case { k, rows, random: fastrand::Rng::with_seed(k as u64) };
    [(1, 1), (2, 9), (7, 7), (9, 4), (33, 50), (130, 140)].into_iter().map(case)
}

fn product_of_columns(a: &Factor<f64>) -> Factor<f64> {
    let entry = |i, j| sum(a.rows(), |row| a[(row, i)] * a[(row, j)]);
    Factor::from_fn(a.width(), a.width(), entry).unwrap()
}

/// The vectors are orthonormal, the values fall, and together they make `unit * matrix`.
fn assert_decomposes(Eigen { values, vectors }: &Eigen, matrix: &Factor<f64>, unit: f64) {
    assert!(values.is_sorted_by(|a, b| a >= b));
    assert_entries(product_of_columns(vectors).view(), identity);
    assert_entries(matrix.view(), |i, j| {
        sum(values.len(), |a| values[a] / unit * vectors[(i, a)] * vectors[(j, a)])
    });
}

#[test]
fn eigen_reads_the_lower_triangle_at_any_scale() {
    for mut case in cases() {
        let matrix = case.definite();
        for unit in [1e-200, 1.0, 1e200] {
            let mut lower = matrix.clone();
            lower.update(|i, j, value| if j <= i { unit * value } else { 0.0 });
            assert_decomposes(&eigen(lower.view(), &Workers::new(1, None)).unwrap(), &matrix, unit);
        }
    }
}

#[test]
fn singular_vectors_decompose_the_gram_matrix() {
    for mut case in cases() {
        let a = case.factor::<f64>(-0.1..0.1);
        let pairs = singular_vectors(a.view(), &Workers::new(1, None)).unwrap();
        assert_eq!(pairs.values.len(), case.k.min(case.rows));
        assert_decomposes(&pairs, &product_of_columns(&a), 1.0);
    }
}

#[test]
fn inverse_cholesky_whitens_a_definite_matrix_and_refuses_another() {
    for mut case in cases() {
        let (k, mut gram) = (case.k, case.definite());
        let inverse = inverse_cholesky(gram.view()).unwrap().unwrap();
        assert!((0..k).all(|i| inverse.row(i)[..i].iter().all(|&entry| entry == 0.0)));
        let entry = |i, j| sum(k, |c| gram[(i, c)] * inverse[(c, j)]);
        let half = Factor::<f64>::from_fn(k, k, entry).unwrap();
        let entry = |i, j| sum(k, |c| inverse[(c, i)] * half[(c, j)]);
        assert_entries(Factor::<f64>::from_fn(k, k, entry).unwrap().view(), identity);

        gram[(k / 2, k / 2)] = -1.0;
        assert!(inverse_cholesky(gram.view()).unwrap().is_none());
    }
}
