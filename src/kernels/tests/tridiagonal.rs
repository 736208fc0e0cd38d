//! The second-difference matrix, whose eigenpairs are known in closed form.

use super::{assert_close, for_each_case, sum};
use crate::kernels::Tridiagonal;
use crate::matrix::Factor;
use std::f64::consts::PI;

#[test]
fn bisection_and_inverse_iteration_find_the_sines() {
    for_each_case(|case| {
        let (size, ranks) = (case.k, case.band(case.k));
        let matrix = Tridiagonal::new(vec![0.5; size], &vec![0.25; size - 1]);
        let angle = |j: usize| PI * (ranks.start + j + 1) as f64 / (size + 1) as f64;
        let values = matrix.values(ranks.clone());
        assert_eq!(values.len(), ranks.len());

        let mut vectors = case.matrix::<f64>(size, ranks.len(), -1.0..1.0);
        assert!(
            size < 3 || ranks.is_empty() || matrix.largest_residual(vectors.view(), &values) > 1e-3
        );
        let shifts = Factor::from_row(&values).unwrap();
        for _ in 0..2 {
            matrix.solve_shifted(vectors.view_mut(), shifts.view()).unwrap();
        }
        let length = |j: usize| sum(size, |i| vectors[(i, j)].powi(2)).sqrt();
        let unit = Factor::from_fn(size, ranks.len(), |i, j| vectors[(i, j)] / length(j)).unwrap();
        assert_close::<f64>(matrix.largest_residual(unit.view(), &values), 0.0);
        for (j, &value) in values.iter().enumerate() {
            assert_close::<f64>(value, 0.5 + 0.5 * angle(j).cos());
            let overlap = sum(size, |i| unit[(i, j)] * (angle(j) * (i + 1) as f64).sin());
            assert_close::<f64>(overlap.powi(2), (size + 1) as f64 / 2.0);
        }
    });
}
