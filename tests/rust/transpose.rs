//! The sparse transpose, against that of sprs.

use crate::support::{Checked, Triple, on_any_threads, seeded, workers};
use proptest::prelude::*;
use rankfold::matrix::{Csr, transpose};
use sprs::CsMat;

fn transposed(x: Csr<f64>, threads: usize) -> CsMat<f64> {
    let (pattern, values) = transpose(x, &workers(threads)).unwrap();
    Checked { pattern, values }.to_sprs()
}

#[test]
fn large_matrices_turn_alike_on_any_threads() {
    // Tall; wide enough to be cut into bands for the cache; with fewer columns than threads.
    for (rows, columns, longest) in [(4000, 500, 100), (300, 20_000, 1200), (60_000, 3, 5)] {
        let x = Triple::random(rows, columns, longest).check(1).unwrap();
        let found = on_any_threads(|threads| transposed(x.view(), threads));
        assert!(found == x.to_sprs().transpose_into().to_csr());
    }
}

#[test]
fn a_matrix_without_columns_turns() {
    let x = Triple::from_rows(0, &[vec![], vec![]]).check(1).unwrap();
    assert_eq!(transposed(x.view(), 2), CsMat::zero((0, 2)));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_rows_of_any_matrix_turn(x in Triple::small(), skipped in 0..3_usize) {
        let x = x.check(1).unwrap();
        let end = x.pattern.layout().shape().0;
        let rows = skipped.min(end)..end;
        let expected = x.to_sprs().slice_outer(rows.clone()).to_owned().transpose_into().to_csr();
        prop_assert_eq!(transposed(x.view().slice_rows(rows), 1), expected);
    }
}
