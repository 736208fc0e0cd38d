//! The Gram matrix of a sparse tile: each stored entry times a dense copy of its row.

use crate::matrix::{Csr, Index, Panel, PanelMut, with_indices};
use crate::runtime::{Real, Result, zeros};
use crate::simd::{Isa, Pack, dispatch};
use std::ops::Range;

/// Registers that hold part of a row of the result while a column's entries go by.
const SUMS: usize = 8;

/// The columns of a dense panel: [`SUMS`] of the widest registers.
pub const fn panel_width<T>() -> usize {
    SUMS * 64 / size_of::<T>()
}

/// The entries of some sparse rows, column by column, and then a column of ones. Each row is
/// multiplied by the root of its sample weight.
#[derive(Default)]
pub struct ColumnLists<T> {
    /// Where each column's entries start, and where the last end.
    starts: Vec<usize>,
    /// Each is below the length of `roots`.
    rows: Vec<u16>,
    values: Vec<T>,
    roots: Vec<T>,
}

impl<T: Real> ColumnLists<T> {
    /// Lists `x`, of which column j becomes column `places[j]`.
    pub fn fill(&mut self, x: Csr<T>, weights: Option<&[f64]>, places: &[u32]) -> Result<()> {
        let ((height, width), stored) = (x.layout().shape(), x.layout().stored());
        let last = u16::try_from(height).expect("a tile is short");
        self.roots.clear();
        self.roots.extend((0..height).map(|row| T::of(weights.map_or(1.0, |w| w[row].sqrt()))));
        self.rows.clear();
        if self.values.len() < stored + height {
            // With room to spare, since the next tile will be of about this size.
            self.values = zeros(stored + stored / 8 + height)?;
        }
        self.rows.resize(stored + height, 0);
        let mut next = zeros::<usize>(width)?;
        with_indices!(x.layout().indices(), columns => for column in columns {
            next[column.at()] += 1;
        });
        self.starts.resize(width + 2, 0);
        for (&place, &count) in places.iter().zip(&next) {
            self.starts[place as usize + 1] = count;
        }
        self.starts[width + 1] = height;
        for place in 0..=width {
            self.starts[place + 1] += self.starts[place];
        }
        for (&place, next) in places.iter().zip(&mut next) {
            *next = self.starts[place as usize];
        }
        let (rows, values) = (&mut self.rows[..], &mut self.values[..stored + height]);
        for (row, &root) in (0..last).zip(&self.roots) {
            let (columns, own) = x.row(row.into());
            with_indices!(columns, columns => for (column, &value) in columns.iter().zip(own) {
                let at = next[column.at()];
                next[column.at()] += 1;
                (rows[at], values[at]) = (row, root * value);
            });
            (rows[stored + usize::from(row)], values[stored + usize::from(row)]) = (row, root);
        }
        Ok(())
    }

    pub fn height(&self) -> usize {
        self.roots.len()
    }

    #[inline(always)]
    fn column(&self, column: usize) -> (&[u16], &[T]) {
        let entries = self.starts[column]..self.starts[column + 1];
        (&self.rows[entries.clone()], &self.values[entries])
    }

    /// Writes these columns to a dense panel, less the row `offset`.
    pub fn expand(&self, mut panel: PanelMut<T>, columns: Range<usize>, offset: &[T]) {
        let width = panel_width::<T>();
        assert!(panel.rows() == self.height() && panel.stride() == width);
        let (panel, offset) = (panel.values_mut(), &offset[..width]);
        dispatch!(isa => for (row, &root) in panel.chunks_exact_mut(width).zip(&self.roots) {
            let factor = Pack::splat(isa, -root);
            for at in (0..width).step_by(isa.lanes::<T>()) {
                (Pack::load(isa, &offset[at..]) * factor).store(&mut row[at..]);
            }
        });
        for (local, column) in columns.enumerate() {
            let (rows, values) = self.column(column);
            for (&row, &value) in rows.iter().zip(values) {
                panel[usize::from(row) * width + local] += value;
            }
        }
    }

    /// Adds to row i of `out` the product of column `first + i` with `panel`.
    pub fn add_products(&self, mut out: PanelMut<T>, first: usize, panel: Panel<T>) {
        let width = panel_width::<T>();
        assert!(panel.rows() == self.height() && panel.stride() == width);
        dispatch!(isa => for (i, target) in out.values_mut().chunks_exact_mut(width).enumerate() {
            let (rows, values) = self.column(first + i);
            if rows.is_empty() {
                continue;
            }
            let lanes = isa.lanes::<T>();
            for group in (0..width).step_by(SUMS * lanes) {
                let mut sums = [Pack::zero(isa); SUMS];
                for (&row, &value) in rows.iter().zip(values) {
                    let (at, value) = (usize::from(row) * width + group, Pack::splat(isa, value));
                    for j in 0..SUMS {
                        // SAFETY: a listed row is below the height, asserted to be the panel's,
                        // and the groups of registers divide its asserted stride.
                        let term =
                            unsafe { Pack::read(isa, panel.values().as_ptr().add(at + j * lanes)) };
                        sums[j] = value.mul_add(term, sums[j]);
                    }
                }
                for j in 0..SUMS {
                    let target = &mut target[group + j * lanes..];
                    (Pack::load(isa, target) + sums[j]).store(target);
                }
            }
        });
    }
}
