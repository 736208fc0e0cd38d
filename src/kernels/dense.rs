//! The dense product, shaped for one thin operand that needs no packing.

use crate::matrix::{Panel, PanelMut, padded};
use crate::runtime::{Real, steps};
use crate::simd::{Isa, Pack, dispatch};
use ndarray::{ArrayBase, ArrayView2, Ix2, ViewRepr, s};
use std::ops::Range;

/// Cache lines of the right operand that are used together, so that they stay in the first level.
const CACHED_LINES: usize = 512;

/// The left operand of a product, with any strides.
#[derive(Clone, Copy)]
pub struct Strided<'a, T>(ArrayBase<ViewRepr<&'a T>, Ix2, T>);

impl<'a, T: Real> From<Panel<'a, T>> for Strided<'a, T> {
    fn from(panel: Panel<'a, T>) -> Self {
        Self(panel.array())
    }
}

impl<'a, T: Real> From<ArrayView2<'a, T>> for Strided<'a, T> {
    fn from(array: ArrayView2<'a, T>) -> Self {
        Self(array)
    }
}

impl<T: Real> Strided<'_, T> {
    pub fn transposed(matrix: impl Into<Self>) -> Self {
        Self(matrix.into().0.reversed_axes())
    }

    pub fn slice_rows(self, rows: Range<usize>) -> Self {
        Self(self.0.slice_move(s![rows, ..]))
    }
}

/// What a product does with the values that its output holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Write {
    Replace,
    Add,
    Subtract,
}

impl Write {
    /// For the terms of a sum: the first replaces and the rest add.
    pub fn first_if(is_first: bool) -> Self {
        if is_first { Self::Replace } else { Self::Add }
    }
}

/// `out = a b`. A row of the result depends on that row of `a` alone, bit for bit.
pub fn multiply<'a, T: Real>(
    out: PanelMut<T>,
    a: impl Into<Strided<'a, T>>,
    b: Panel<T>,
    write: Write,
) {
    product(out, a.into(), b, write, None);
}

/// Adds `a b` to the rows of a symmetric matrix from `first_row` on, up to their diagonal at least.
pub fn multiply_lower<T: Real>(out: PanelMut<T>, a: Strided<T>, b: Panel<T>, first_row: usize) {
    product(out, a, b, Write::Add, Some(first_row));
}

fn product<T: Real>(
    out: PanelMut<T>,
    a: Strided<T>,
    b: Panel<T>,
    write: Write,
    diagonal: Option<usize>,
) {
    dispatch!(isa => blocked(isa, out, a, b, write, diagonal));
}

#[inline(always)]
fn blocked<T: Real, S: Isa>(
    isa: S,
    mut out: PanelMut<T>,
    a: Strided<T>,
    b: Panel<T>,
    write: Write,
    diagonal: Option<usize>,
) {
    assert!(out.shape() == (a.0.nrows(), b.width()) && a.0.ncols() == b.rows());
    if write == Write::Replace && b.rows() == 0 {
        out.clear();
    }
    let lanes = Pack::<T, S>::LANES;
    let (is_roomy, is_lone) = (S::REGISTER_COUNT >= 32, out.rows() == 1);
    // Whole cache lines, so that a scratch output gets its padding zeroed.
    let registers = if write == Write::Replace { b.stride() } else { b.width() }.div_ceil(lanes);
    let used = b.width().div_ceil(lanes);
    let lines = (b.stride() / padded::<T>(1)).min(4);
    for depth in steps(0..b.rows(), CACHED_LINES / lines) {
        let write = if depth.start > 0 && write == Write::Replace { Write::Add } else { write };
        for group in steps(0..used, if is_roomy || is_lone { 4 } else { 2 }) {
            let column = group.start * lanes;
            let first_row = diagonal.map_or(0, |first| column.saturating_sub(first));
            let tile = Tile { a, b, depth: depth.clone(), column, write };
            match (group.len(), is_roomy) {
                (1, _) if is_lone => tile.rows::<S, 1, 1>(isa, &mut out, first_row),
                (2, _) if is_lone => tile.rows::<S, 1, 2>(isa, &mut out, first_row),
                (3, _) if is_lone => tile.rows::<S, 1, 3>(isa, &mut out, first_row),
                (_, _) if is_lone => tile.rows::<S, 1, 4>(isa, &mut out, first_row),
                (1, _) => tile.rows::<S, 8, 1>(isa, &mut out, first_row),
                (2, true) => tile.rows::<S, 8, 2>(isa, &mut out, first_row),
                (3, true) => tile.rows::<S, 8, 3>(isa, &mut out, first_row),
                (_, true) => tile.rows::<S, 6, 4>(isa, &mut out, first_row),
                (_, false) => tile.rows::<S, 6, 2>(isa, &mut out, first_row),
            }
        }
    }
    if used < registers {
        for row in 0..out.rows() {
            out.padded_row_mut(row)[used * lanes..].fill(T::zero());
        }
    }
}

/// The part of a product that starts at one column of `b` and spans some of its rows.
struct Tile<'a, T> {
    a: Strided<'a, T>,
    b: Panel<'a, T>,
    depth: Range<usize>,
    column: usize,
    write: Write,
}

impl<T: Real> Tile<'_, T> {
    /// Computes `ROWS` rows by `PACKS` registers at a time, all held in registers.
    #[inline(always)]
    fn rows<S: Isa, const ROWS: usize, const PACKS: usize>(
        &self,
        isa: S,
        out: &mut PanelMut<T>,
        first_row: usize,
    ) {
        let Self { a, b, column, .. } = *self;
        let lanes = Pack::<T, S>::LANES;
        assert!(column + PACKS * lanes <= b.stride());
        let (row_step, depth_step) = (a.0.strides()[0], a.0.strides()[1]);
        let mut row = first_row;
        while row < out.rows() {
            // Past the last row, the last is computed again and not stored.
            let mut starts = [a.0.as_ptr(); ROWS];
            for i in 0..ROWS {
                starts[i] = starts[i]
                    .wrapping_offset((row + i).min(out.rows() - 1).cast_signed() * row_step);
            }
            let mut sums = [[Pack::zero(isa); PACKS]; ROWS];
            for at in self.depth.clone() {
                let mut right = [Pack::zero(isa); PACKS];
                for j in 0..PACKS {
                    let offset = at * b.stride() + column + j * lanes;
                    // SAFETY: `at` is a row of `b`, and the assertion keeps the lanes in that row.
                    right[j] = unsafe { Pack::read(isa, b.values().as_ptr().add(offset)) };
                }
                for i in 0..ROWS {
                    // SAFETY: `blocked` asserted that row and `at` are within the shape of `a`.
                    let left = Pack::splat(isa, unsafe {
                        *starts[i].offset(at.cast_signed() * depth_step)
                    });
                    for j in 0..PACKS {
                        sums[i][j] = left.mul_add(right[j], sums[i][j]);
                    }
                }
            }
            for i in 0..ROWS {
                if row + i < out.rows() {
                    let target = &mut out.padded_row_mut(row + i)[column..][..PACKS * lanes];
                    for j in 0..PACKS {
                        let target = &mut target[j * lanes..];
                        match self.write {
                            Write::Replace => sums[i][j],
                            Write::Add => Pack::load(isa, target) + sums[i][j],
                            Write::Subtract => Pack::load(isa, target) - sums[i][j],
                        }
                        .store(target);
                    }
                }
            }
            row += ROWS;
        }
    }
}
