//! The leading eigenpairs of matrices with known spectra, the hard kinds among them.

use crate::support::{assert_close, on_any_threads, random, to_array, workers};
use ndarray::{Array1, Array2};
use rankfold::linalg::{Orthonormal, leading_pairs, leading_values, orthonormalize};
use rankfold::matrix::Factor;

/// The value of each rank, falling from at most 1.
const SPECTRA: [fn(f64) -> f64; 7] = [
    |rank| 1.0 / (1.0 + rank),
    |rank| 0.5_f64.powf(rank),
    |rank| 1.0 / (1.0 + (rank / 7.0).floor()),
    |rank| 1.0 - 1e-15 * rank,
    |rank| f64::from(rank < 3.0),
    |rank| 1.0 - rank / 20.0,
    |_| 0.0,
];

#[test]
fn leading_pairs_are_orthonormal_eigenpairs_with_the_same_bits_on_any_threads() {
    for (size, count) in [(1, 1), (2, 1), (3, 2), (9, 4), (40, 1), (40, 29), (40, 40), (130, 70)] {
        let mut rotation = random::<f64>(size, size, 1);
        orthonormalize(&mut rotation, &[], Orthonormal::Fully, &workers(1)).unwrap();
        // A diagonal matrix is tridiagonal already, and falls apart into blocks.
        for (spectrum, basis) in
            SPECTRA.iter().flat_map(|s| [(s, to_array(&rotation)), (s, Array2::eye(size))])
        {
            let expected = Array1::from_shape_fn(size, |rank| spectrum(rank as f64));
            let matrix = (&basis * &expected).dot(&basis.t());
            let lower = |i, j| if i >= j { 1e50 * matrix[(i, j)] } else { 0.0 };
            let lower = Factor::from_fn(size, size, lower).unwrap();
            let (values, vectors) = on_any_threads(|threads| {
                let pairs = leading_pairs(lower.view(), count, &workers(threads)).unwrap();
                (pairs.values, to_array(&pairs.vectors))
            });
            let alone = leading_values(lower.view(), count, &workers(2)).unwrap();
            for (rank, value) in values.iter().enumerate().chain(alone.iter().enumerate()) {
                assert!((value / 1e50 - expected[rank]).abs() < 1e-12, "{value} at rank {rank}");
            }
            let residuals = matrix.dot(&vectors) - &vectors * Array1::from(values) / 1e50;
            assert!(residuals.iter().all(|residual| residual.abs() < 1e-12));
            assert_close::<f64>(&vectors.t().dot(&vectors), &Array2::eye(count), 1000.0);
        }
    }
}
