//! The dense product, shaped for one thin operand that needs no packing.

use crate::matrix::{Panel, PanelMut};
use crate::parallel::steps;
use crate::simd::{Isa, Pack, Real, dispatch};
use std::ops::Range;

/// Rows of the right operand that are used together, so that they stay in the first-level cache.
const DEPTH: usize = 128;

/// The left operand of a product. Invariant: every entry of the shape is inside `values`.
#[derive(Clone, Copy)]
pub struct Strided<'a, T> {
    values: &'a [T],
    shape: [usize; 2],
    steps: [usize; 2],
}

impl<'a, T: Real> From<Panel<'a, T>> for Strided<'a, T> {
    fn from(panel: Panel<'a, T>) -> Self {
        Self { values: panel.values(), shape: panel.shape().into(), steps: [panel.stride(), 1] }
    }
}

impl<'a, T: Real> Strided<'a, T> {
    /// The transpose of `panel`.
    pub fn transposed(panel: Panel<'a, T>) -> Self {
        let shape = [panel.width(), panel.rows()];
        Self { values: panel.values(), shape, steps: [1, panel.stride()] }
    }

    pub fn slice_rows(self, rows: Range<usize>) -> Self {
        assert!(rows.start < rows.end && rows.end <= self.shape[0]);
        let values = &self.values[rows.start * self.steps[0]..];
        Self { values, shape: [rows.len(), self.shape[1]], ..self }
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
    assert!(out.shape() == (a.shape[0], b.width()) && a.shape[1] == b.rows());
    if write == Write::Replace && b.rows() == 0 {
        out.clear();
    }
    let lanes = Pack::<T, S>::LANES;
    let is_roomy = S::REGISTER_COUNT >= 32;
    // Whole cache lines, so that a scratch output gets its padding zeroed.
    let registers = if write == Write::Replace { b.stride() } else { b.width() }.div_ceil(lanes);
    let used = b.width().div_ceil(lanes);
    for depth in steps(0..b.rows(), DEPTH) {
        let write = if depth.start > 0 && write == Write::Replace { Write::Add } else { write };
        for group in steps(0..used, if is_roomy { 4 } else { 3 }) {
            let column = group.start * lanes;
            let first_row = diagonal.map_or(0, |first| column.saturating_sub(first));
            let tile = Tile { a, b, depth: depth.clone(), column, write };
            match (group.len(), is_roomy) {
                (1, _) => tile.rows::<S, 8, 1>(isa, &mut out, first_row),
                (2, true) => tile.rows::<S, 8, 2>(isa, &mut out, first_row),
                (3, true) => tile.rows::<S, 8, 3>(isa, &mut out, first_row),
                (_, true) => tile.rows::<S, 6, 4>(isa, &mut out, first_row),
                (2, false) => tile.rows::<S, 6, 2>(isa, &mut out, first_row),
                (_, false) => tile.rows::<S, 4, 3>(isa, &mut out, first_row),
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
        let mut row = first_row;
        while row < out.rows() {
            // Past the last row, the last is computed again and not stored.
            let mut starts = [a.values.as_ptr(); ROWS];
            for i in 0..ROWS {
                starts[i] = starts[i].wrapping_add((row + i).min(out.rows() - 1) * a.steps[0]);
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
                    let left = Pack::splat(isa, unsafe { *starts[i].add(at * a.steps[1]) });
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
