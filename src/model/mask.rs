//! Which entries of a factor may be other than zero.

use crate::matrix::{Panel, PanelMut};
use crate::runtime::Real;
use crate::simd::dispatch;
use std::ops::Range;

/// What a [`Mask`] borrows: a row of `width` flags for each row of W or of Hᵀ.
#[derive(Clone, Default)]
pub struct MaskBuffer {
    pub allowed: Vec<bool>,
    pub width: usize,
}

impl MaskBuffer {
    pub fn view(&self) -> Mask<'_> {
        Mask { allowed: &self.allowed, width: self.width }
    }
}

/// The flags of some rows. Components beyond its width, such as those that a search adds for a
/// while, are allowed everywhere, and so the default mask, of no width, allows everything.
#[derive(Clone, Copy, Default)]
pub struct Mask<'a> {
    allowed: &'a [bool],
    width: usize,
}

impl Mask<'_> {
    pub fn width(self) -> usize {
        self.width
    }

    pub fn is_absent(self) -> bool {
        self.width == 0
    }

    pub fn slice(self, rows: Range<usize>) -> Self {
        Self { allowed: &self.allowed[rows.start * self.width..rows.end * self.width], ..self }
    }

    /// Only this row, as row 0.
    pub fn row(self, row: usize) -> Self {
        self.slice(row..row + 1)
    }

    #[inline(always)]
    pub fn allows(self, row: usize, component: usize) -> bool {
        component >= self.width || self.allowed[row * self.width + component]
    }

    pub fn denies_any(self) -> bool {
        self.allowed.contains(&false)
    }

    /// Sets the entries that are not allowed to zero, whatever they held.
    pub fn enforce<T: Real>(self, tile: PanelMut<T>) {
        self.overwrite(tile, T::zero());
    }

    /// Lowers the right-hand sides of a quadratic so far, where an entry is not allowed, that no
    /// gradient can raise it from zero. The kernels then need no mask of their own.
    pub fn bar<T: Real>(self, b: PanelMut<T>) {
        // Finite, with room for a sum, since infinity times a step of zero would be NaN.
        self.overwrite(b, T::min_value() * T::of(0.125));
    }

    /// As [`Self::bar`], on a copy in `buffer` if one is needed.
    pub fn barred<'t, T: Real>(self, b: Panel<'t, T>, mut buffer: PanelMut<'t, T>) -> Panel<'t, T> {
        if self.is_absent() {
            return b;
        }
        buffer.copy_from(b);
        self.bar(buffer.reborrow());
        buffer.into_view()
    }

    fn overwrite<T: Real>(self, mut tile: PanelMut<T>, with: T) {
        if self.is_absent() {
            return;
        }
        assert_eq!(self.allowed.len(), tile.rows() * self.width);
        dispatch!(_isa => for (row, allowed) in self.allowed.chunks_exact(self.width).enumerate() {
            for (value, &is_allowed) in tile.row_mut(row).iter_mut().zip(allowed) {
                *value = if is_allowed { *value } else { with };
            }
        });
    }
}
