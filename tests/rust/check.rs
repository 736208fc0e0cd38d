//! The CSR check: what it refuses, and what it makes of the rest.

use crate::support::{THREADS, Triple, on_any_threads, seeded, signed, workers};
use proptest::prelude::*;
use rankfold::matrix::{Csr, Indices, MAX_DIMENSION, check};
use rankfold::runtime::Error;
use sprs::CsMat;

/// Asserts that `[[1, 0, 2], [0, 0, 0], [0, 3, 0]]`, once spoilt, is refused in these terms.
macro_rules! assert_refused {
    (|$x:ident| $spoil:expr, $variant:pat, $words:expr) => {{
        let mut $x = Triple::from_rows(3, &[vec![(0, 1.0), (2, 2.0)], vec![], vec![(1, 3.0)]]);
        $spoil;
        let error = $x.check(1).unwrap_err();
        assert!(matches!(error, $variant), "{error:?}");
        assert!(error.to_string().contains($words), "{error}");
    }};
}

#[test]
fn a_bad_shape_is_refused() {
    use Error::{DimensionTooLarge, NegativeDimension};
    assert_refused!(|x| x.shape[0] = -1, NegativeDimension { .. }, "shape[0] is -1");
    assert_refused!(|x| x.shape[1] = -3, NegativeDimension { .. }, "shape[1] is -3");
    assert_refused!(|x| x.shape[0] = i64::MAX, DimensionTooLarge { .. }, "shape[0]");
    assert_refused!(|x| x.shape[1] = 1 << 32, DimensionTooLarge { .. }, "limit of 4294967295");
}

#[test]
fn bad_pointers_are_refused() {
    use Error::{PointerCount, PointerEnd, PointerFalls, PointerStart};
    assert_refused!(|x| x.pointers.clear(), PointerCount { found: 0, .. }, "needs length 4");
    assert_refused!(|x| x.pointers.push(3), PointerCount { found: 5, .. }, "needs length 4");
    assert_refused!(|x| x.pointers[0] = 1, PointerStart { .. }, "indptr[0] is 1");
    assert_refused!(|x| x.pointers[0] = -1, PointerStart { .. }, "indptr[0] is -1");
    assert_refused!(|x| x.pointers[2] = 1, PointerFalls { .. }, "indptr[2] is 1, below the 2");
    assert_refused!(|x| x.pointers[1] = i64::MAX, PointerFalls { .. }, "indptr[2] is 2");
    assert_refused!(|x| x.pointers[3] = 2, PointerEnd { stored: 3, .. }, "indptr[3] is 2");
    assert_refused!(|x| x.pointers[3] = 4, PointerEnd { stored: 3, .. }, "indptr[3] is 4");
}

#[test]
fn values_and_indices_must_pair_up() {
    assert_refused!(|x| x.values.push(0.0), Error::ValueCount { indices: 3, .. }, "has length 4");
    let x = Triple::from_rows(1, &[vec![(0, 1.0)]]).check(1).unwrap();
    let replaced = Csr::new(x.pattern.layout(), &[1.0, 2.0]);
    assert!(matches!(replaced, Err(Error::ValueCount { values: 2, indices: 1 })));
}

#[test]
fn an_index_out_of_range_is_refused_even_if_its_low_bits_are_in_range() {
    for index in [3, -1, 1 << 32, (1 << 32) + 1, i64::MIN, i64::MAX] {
        let words = &format!("indices[2] is {index},");
        assert_refused!(|x| x.indices[2] = index, Error::IndexOutOfRange { length: 3, .. }, words);
    }
    assert_refused!(|x| x.shape[1] = 0, Error::IndexOutOfRange { .. }, "indices[0] is 0");
}

#[test]
fn the_widest_matrix_keeps_its_last_column() {
    let with_index = |index| Triple::from_rows(MAX_DIMENSION, &[vec![(index, 1.0)]]).check(1);
    assert_eq!(
        with_index(MAX_DIMENSION - 1).unwrap().view().row(0).0,
        Indices::Wide(&[u32::MAX - 1])
    );
    assert!(with_index(MAX_DIMENSION).is_err() && with_index(-1).is_err());
}

#[test]
fn sorted_input_keeps_the_callers_values() {
    let (pointers, indices) = ([0_i32, 2, 2, 3, 4], [0_i32, 2, 2, 0]);
    let (pattern, sorted) = check([4, 3], &pointers, &indices, &[1_f32; 4], &workers(1)).unwrap();
    assert_eq!((pattern.layout().indices(), sorted), (Indices::Narrow(&[0, 2, 2, 0]), None));
}

#[test]
fn one_repeat_is_found_wherever_a_long_row_is_cut() {
    let sorted = Triple::from_rows(9000, &[(0..9000).map(|column| (column, 1.0)).collect()]);
    for position in [1, 4095, 4096, 4097, 8192, 8999] {
        let mut x = sorted.clone();
        x.indices[position] -= 1;
        assert_eq!(x.check(1).unwrap().to_sprs(), x.assembled());
    }
}

#[test]
fn a_large_matrix_is_checked_alike_on_any_threads() {
    let mut x = Triple::random(6000, 700, 130);
    assert!(on_any_threads(|threads| x.check(threads).unwrap().to_sprs()) == x.assembled());

    let (first, last) = (x.indices.len() / 3, x.indices.len() - 1);
    (x.indices[first], x.indices[last]) = (700, -1);
    for threads in THREADS {
        let error = x.check(threads).unwrap_err();
        assert!(matches!(error, Error::IndexOutOfRange { position, .. } if position == first));
    }
}

/// Whether sprs takes the triple, for indices in any order and with repeats.
fn sprs_accepts(x: &Triple) -> bool {
    let unsigned = |values: &[i64]| -> Option<Vec<usize>> {
        values.iter().map(|&value| value.try_into().ok()).collect()
    };
    let (Some(shape), Some(pointers), Some(indices)) =
        (unsigned(&x.shape), unsigned(&x.pointers), unsigned(&x.indices))
    else {
        return false;
    };
    // Giving each entry a column of its own leaves sprs to judge the pointers and the lengths.
    let (own_shape, own_columns) = ((shape[0], indices.len()), (0..indices.len()).collect());
    pointers.first() == Some(&0)
        && indices.iter().all(|&index| index < shape[1])
        && CsMat::try_new(own_shape, pointers, own_columns, x.values.clone()).is_ok()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_order_and_any_repeats_give_what_sprs_assembles(x in Triple::small()) {
        prop_assert_eq!(x.check(1).unwrap().to_sprs(), x.assembled());
    }

    #[test]
    fn a_changed_triple_is_refused_exactly_when_sprs_refuses_it(
        mut x in Triple::small(),
        part in 0..5,
        place in 0..100_usize,
        change in -3..4_i64,
    ) {
        let (rows, stored) = (x.pointers.len(), x.indices.len());
        match part {
            0 => x.shape[place % 2] += change,
            1 => x.pointers[place % rows] += change,
            2 if stored > 0 => x.indices[place % stored] += change,
            3 => x.pointers.resize(place % (rows + 2), signed(stored)),
            _ => x.values.resize(place % (stored + 2), 1.0),
        }
        let checked = x.check(1);
        prop_assert_eq!(checked.is_ok(), sprs_accepts(&x));
        if let Ok(checked) = checked {
            prop_assert_eq!(checked.to_sprs(), x.assembled());
        }
    }
}
