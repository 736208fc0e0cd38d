//! Changes of type, units and orientation.

use super::{Case, assert_close, assert_entries, at, stale};
use crate::kernels::{Affine, convert, convert_values, transpose, unpad};
use crate::runtime::Real;
use ndarray::{Array2, ShapeBuilder, s};

in_both_precisions!(
    convert_reads_singles,
    convert_reads_doubles,
    transpose_turns_and_pads,
    unpad_shifts_packs_and_notices_overflow
);

fn convert_reads_singles<T: Real>(case: &mut Case) {
    check_convert::<f32, T>(case);
}

fn convert_reads_doubles<T: Real>(case: &mut Case) {
    check_convert::<f64, T>(case);
}

/// Every layout, with and without each part of the change of units.
fn check_convert<U: Real, T: Real>(case: &mut Case) {
    // So large that rounding to `f32` before the subtraction would show.
    const MEAN: f64 = 1e6;
    let (rows, k) = (case.rows * case.random.usize(1..=3), case.k);
    let values = case.matrix::<U>(rows, k, MEAN - 1.0..MEAN + 1.0);
    let (offset, gain) = (case.numbers(k, MEAN - 1.0..MEAN + 1.0), case.numbers(k, 0.5..2.0));
    let offset = case.random.bool().then_some(&offset[..]);
    let gain = case.random.bool().then_some(&gain[..]);
    let affine = Affine { offset, gain, factor: 3.0 };
    let expected = |i, j| {
        3.0 * (at(&values, i, j) - offset.map_or(0.0, |all| all[j]))
            * gain.map_or(1.0, |all| all[j])
    };

    let by_rows = Array2::from_shape_fn((rows, k), |entry| values[entry]);
    let by_columns = Array2::from_shape_fn((rows, k).f(), |entry| values[entry]);
    let spaced = Array2::from_shape_fn((rows, 2 * k), |(i, j)| values[(i, j / 2)]);
    let reversed = Array2::from_shape_fn((rows, k), |(i, j)| values[(rows - 1 - i, k - 1 - j)]);
    let (spaced, reversed) = (spaced.slice(s![.., ..;2]), reversed.slice(s![..;-1, ..;-1]));
    for x in [by_rows.view(), by_columns.view(), spaced, reversed] {
        let mut out = stale::<T>(rows, k);
        convert(out.view_mut(), x, affine);
        assert_entries(out.view(), expected);
    }

    let mut out = case.matrix::<T>(rows, k, 0.0..1.0);
    for i in 0..rows {
        convert_values(out.view_mut().row_mut(i), values.row(i), affine);
    }
    assert_entries(out.view(), expected);
}

fn transpose_turns_and_pads<T: Real>(case: &mut Case) {
    let x = case.factor::<T>(-1.0..1.0);
    for spare_columns in [0, 19] {
        let mut out = stale(case.k, case.rows + spare_columns);
        transpose(out.view_mut(), x.view());
        assert_entries(out.view(), |j, i| if i < x.rows() { at(&x, i, j) } else { 0.0 });
    }
}

fn unpad_shifts_packs_and_notices_overflow<T: Real>(case: &mut Case) {
    let (mut x, shift) = (case.factor::<T>(-1.0..1.0), case.matrix::<T>(1, case.k, -1.0..1.0));
    // One more place, which must be left alone.
    let (count, mut out) = (case.rows * case.k, vec![7.0_f32; case.rows * case.k + 1]);
    assert!(unpad(&mut out[..count], x.view(), shift.view()));
    for (i, j) in ndarray::indices(x.shape()) {
        assert_close::<f32>(out[i * case.k + j].into(), at(&x, i, j) - at(&shift, 0, j));
    }
    assert_eq!(out[count], 7.0);
    if count > 0 {
        x[(case.rows / 2, case.k / 2)] = T::of(1e39);
        assert!(!unpad(&mut out[..count], x.view(), shift.view()));
    }
}
