//! Copies that change the type, the units or the orientation of a tile.

use crate::matrix::{Panel, PanelMut};
use crate::parallel::steps;
use crate::simd::{Isa, MAX_LANES, Pack, Real, dispatch};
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
    mut out: PanelMut<T>,
    x: ArrayView2<U>,
    affine: Affine,
) {
    let (rows, width) = x.dim();
    if x.strides()[0] == 1 && x.strides()[1] != 1 && rows > 1 {
        return convert_columns(isa, out, x, affine);
    }
    for row in 0..rows {
        let target = out.padded_row_mut(row);
        let last_line = target.len() - 64 / size_of::<T>();
        target[last_line..].fill(T::zero());
        let source = x.row(row);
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
    const RUN: usize = 64;
    let lanes = Pack::<T, S>::LANES;
    let (rows, width) = x.dim();
    let mut runs = [[T::zero(); RUN]; MAX_LANES];
    for first_column in (0..out.stride()).step_by(lanes) {
        for run in steps(0..rows, RUN) {
            for (j, target) in (first_column..).zip(&mut runs[..lanes]) {
                if j >= width {
                    target.fill(T::zero());
                    continue;
                }
                let values = x.column(j).to_slice().expect("the columns are contiguous");
                let offset = affine.offset.map_or(0.0, |offset| offset[j]);
                let gain = affine.gain.map_or(1.0, |gain| gain[j]);
                for (target, value) in target.iter_mut().zip(&values[run.clone()]) {
                    *target = T::of((value.wide() - offset) * gain * affine.factor);
                }
            }
            for first in (0..run.len()).step_by(lanes) {
                let mut square = [Pack::zero(isa); MAX_LANES];
                for j in 0..lanes {
                    square[j] = Pack::load(isa, &runs[j][first..]);
                }
                store_transposed(&mut out, square, run.start + first, first_column);
            }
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

/// Copies the rows of `x` to `out`, one straight after another.
pub fn unpad<T: Real, U: Real>(out: &mut [U], x: Panel<T>) {
    const RUN: usize = 8;
    let (width, length) = (x.width(), out.len());
    assert_eq!(length, x.rows() * width);
    dispatch!(_isa => for row in 0..x.rows() {
        // Whole runs may spill into the next row's place, which is written after them.
        let count = Some(width.next_multiple_of(RUN)).filter(|count| row * width + count <= length).unwrap_or(width);
        let (target, source) = (&mut out[row * width..][..count], &x.padded_row(row)[..count]);
        let ((target_runs, target_rest), (runs, rest)) = (target.as_chunks_mut::<RUN>(), source.as_chunks::<RUN>());
        for (target, run) in target_runs.iter_mut().zip(runs) {
            for at in 0..RUN {
                target[at] = U::of(run[at].wide());
            }
        }
        for (target, value) in target_rest.iter_mut().zip(rest) {
            *target = U::of(value.wide());
        }
    });
}
