//! Copies that change the type, the units or the orientation of a tile.

use crate::matrix::{Panel, PanelMut, padded};
use crate::runtime::Real;
use crate::simd::{Isa, MAX_LANES, Pack, dispatch};
use ndarray::ArrayView2;
use std::any::TypeId;

/// Column j becomes `(x - offset[j]) * gain[j] * factor`. It is computed in `f64`, so that a huge
/// mean or scale is gone before the value is rounded to the working type.
#[derive(Clone, Copy)]
pub struct Affine<'a> {
    pub offset: Option<&'a [f64]>,
    pub gain: Option<&'a [f64]>,
    pub factor: f64,
}

impl Affine<'_> {
    pub const IDENTITY: Self = Self { offset: None, gain: None, factor: 1.0 };

    #[inline(always)]
    pub fn apply(&self, column: usize, value: f64) -> f64 {
        let centred = self.offset.map_or(value, |offset| value - offset[column]);
        self.gain.map_or(centred, |gain| centred * gain[column]) * self.factor
    }
}

/// `out = affine(x)`, padding included, for `x` with any strides.
pub fn convert<U: Real, T: Real>(out: PanelMut<T>, x: ArrayView2<U>, affine: Affine) {
    assert_eq!(out.shape(), x.dim());
    dispatch!(isa => convert_with(isa, out, x, affine));
}

#[inline(always)]
fn convert_with<U: Real, T: Real, S: Isa>(
    isa: S,
    out: PanelMut<T>,
    x: ArrayView2<U>,
    affine: Affine,
) {
    let (rows, width) = x.dim();
    if x.strides()[0] == 1 && x.strides()[1] != 1 && rows >= Pack::<T, S>::LANES {
        return convert_columns(isa, out, x, affine);
    }
    for (target, source) in
        out.into_values().chunks_exact_mut(padded::<T>(width)).zip(x.outer_iter())
    {
        let last_line = target.len() - padded::<T>(1);
        target[last_line..][..padded::<T>(1)].fill(T::zero());
        if let Some(source) = source.as_slice() {
            convert_run(&mut target[..width], source, affine);
        } else {
            for column in 0..width {
                target[column] = T::of(affine.apply(column, source[column].wide()));
            }
        }
    }
}

/// As [`convert`], for one run of values.
pub fn convert_values<U: Real, T: Real>(out: &mut [T], values: &[U], affine: Affine) {
    dispatch!(_isa => convert_run(out, values, affine));
}

#[inline(always)]
fn convert_run<U: Real, T: Real>(target: &mut [T], source: &[U], affine: Affine) {
    // Equal lengths let the compiler drop the bounds checks and vectorise each case.
    let (width, factor) = (target.len(), affine.factor);
    let source = &source[..width];
    macro_rules! each {
        ($j:ident, $x:ident => $value:expr) => {
            for $j in 0..width {
                let $x = source[$j].wide();
                target[$j] = T::of($value * factor);
            }
        };
    }
    match (affine.offset.map(|all| &all[..width]), affine.gain.map(|all| &all[..width])) {
        (None, None) => each!(j, x => x),
        (Some(offset), None) => each!(j, x => x - offset[j]),
        (None, Some(gain)) => each!(j, x => x * gain[j]),
        (Some(offset), Some(gain)) => each!(j, x => (x - offset[j]) * gain[j]),
    }
}

/// Column-major input is read down its columns, a square at a time, and turned in registers.
#[inline(always)]
fn convert_columns<U: Real, T: Real, S: Isa>(
    isa: S,
    mut out: PanelMut<T>,
    x: ArrayView2<U>,
    affine: Affine,
) {
    let lanes = Pack::<T, S>::LANES;
    let (rows, width) = x.dim();
    assert!(rows >= lanes && x.strides()[0] == 1);
    let to_next_columns = lanes.cast_signed() * x.strides()[1];
    for first_column in (0..out.stride()).step_by(lanes) {
        let count = lanes.min(width.saturating_sub(first_column));
        let mut columns = [(x.as_ptr(), 0.0, 0.0); MAX_LANES];
        for (column, j) in columns.iter_mut().zip(first_column..first_column + count) {
            let start = x.as_ptr().wrapping_offset(j.cast_signed() * x.strides()[1]);
            let gain = affine.gain.map_or(1.0, |gain| gain[j]);
            *column = (start, affine.offset.map_or(0.0, |offset| offset[j]), gain);
        }
        for next_row in (0..rows).step_by(lanes) {
            // The last square overlaps the one before it, so that it is whole.
            let (first_row, mut square) =
                (next_row.min(rows - lanes), [Pack::zero(isa); MAX_LANES]);
            // Spelled out, because the square stays in registers only under literal indices.
            macro_rules! load {
                ($($j:literal)*) => {$(if $j < lanes && $j < count {
                    let (start, offset, gain) = columns[$j];
                    // SAFETY: `start` is the top of a column of `x`, whose rows are contiguous and
                    // were asserted to be at least `lanes`.
                    let values = unsafe { std::slice::from_raw_parts(start.add(first_row), lanes) };
                    // No hardware foresees so many streams, so the next columns are asked for.
                    let ahead = values.as_ptr().wrapping_offset(to_next_columns);
                    for line in (0..lanes).step_by(padded::<U>(1)) {
                        isa.prefetch(ahead.wrapping_add(line));
                    }
                    let change = {
                        #[inline(always)]
                        |x: Pack<f64, S>| {
                            (x - x.constant(offset)) * x.constant(gain) * x.constant(affine.factor)
                        }
                    };
                    square[$j] = Pack::load_mapped(isa, values, change);
                })*};
            }
            load!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
            store_transposed(&mut out, square, first_row, first_column);
        }
    }
}

/// `out = xᵀ`, with zeros in the padding and in any further columns of `out`.
pub fn transpose<T: Real>(out: PanelMut<T>, x: Panel<T>) {
    dispatch!(isa => transpose_with(isa, out, x));
}

/// As [`transpose`]. Columns of `x` past the last row of `out` are left out.
#[inline(always)]
pub(super) fn transpose_with<T: Real, S: Isa>(isa: S, mut out: PanelMut<T>, x: Panel<T>) {
    let lanes = Pack::<T, S>::LANES;
    assert!(out.rows() <= x.width() && x.rows() <= out.width());
    for first_row in (0..out.stride()).step_by(lanes) {
        for first_column in (0..out.rows()).step_by(lanes) {
            let mut square = [Pack::zero(isa); MAX_LANES];
            for i in 0..lanes {
                if first_row + i < x.rows() {
                    let offset = (first_row + i) * x.stride() + first_column;
                    // SAFETY: the row exists, and `first_column` is a multiple of the lanes below
                    // the width, so the lanes end within the padded row.
                    square[i] = unsafe { Pack::read(isa, x.values().as_ptr().add(offset)) };
                }
            }
            store_transposed(&mut out, square, first_column, first_row);
        }
    }
}

#[inline(always)]
fn store_transposed<T: Real, S: Isa>(
    out: &mut PanelMut<T>,
    mut square: [Pack<T, S>; MAX_LANES],
    first_row: usize,
    first_column: usize,
) {
    let (rows, stride) = (out.rows(), out.stride());
    assert!(first_column + Pack::<T, S>::LANES <= stride);
    Pack::transpose(&mut square);
    for i in 0..Pack::<T, S>::LANES {
        if first_row + i < rows {
            let offset = (first_row + i) * stride + first_column;
            // SAFETY: the row exists, and the assertion keeps the lanes within it.
            unsafe { square[i].write(out.values_mut().as_mut_ptr().add(offset)) };
        }
    }
}

/// The same view, if `U` is `T`.
pub fn as_type<U: Real, T: Real>(x: ArrayView2<'_, U>) -> Option<ArrayView2<'_, T>> {
    // SAFETY: the two types were found to be one, so this is the view that came in.
    (TypeId::of::<U>() == TypeId::of::<T>())
        .then(|| unsafe { x.raw_view().cast::<T>().deref_into_view() })
}

/// Copies the rows of `x`, less the one row `shift`, to `out`, one straight after another. Says
/// whether all the results are finite.
pub fn unpad<T: Real, U: Real>(out: &mut [U], x: Panel<T>, shift: Panel<T>) -> bool {
    assert!(out.len() == x.rows() * x.width() && shift.shape() == (1, x.width()));
    dispatch!(_isa => {
        pack_rows(out, x, shift.values());
        let mut is_finite = true;
        for value in &*out {
            is_finite &= value.abs() < U::infinity();
        }
        is_finite
    })
}

#[inline(always)]
fn pack_rows<T: Real, U: Real>(out: &mut [U], x: Panel<T>, shift: &[T]) {
    const RUN: usize = 8;
    // Whole runs spill into the next rows' places, which are written after them.
    let (width, count) = (x.width(), x.width().next_multiple_of(RUN));
    let spilling = (out.len() + width).saturating_sub(count) / width.max(1);
    assert!(count <= x.stride().min(shift.len()));
    for (row, source) in x.values().chunks_exact(x.stride()).enumerate() {
        if row >= spilling {
            for at in 0..width {
                out[row * width + at] = U::of((source[at] - shift[at]).wide());
            }
            continue;
        }
        for at in (0..count).step_by(RUN) {
            // SAFETY: `count` was asserted to be within a row and `shift`, and each of the first
            // `spilling` rows has `count` places of `out` from its start.
            unsafe {
                let read = |values: &[T]| values.as_ptr().add(at).cast::<[T; RUN]>().read();
                let (run, shift) = (read(source), read(shift));
                let run: [U; RUN] = std::array::from_fn(|i| U::of((run[i] - shift[i]).wide()));
                out.as_mut_ptr().add(row * width + at).cast::<[U; RUN]>().write(run);
            }
        }
    }
}
