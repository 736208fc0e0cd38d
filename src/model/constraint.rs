//! What the factors must satisfy besides being non-negative. Solvers enforce it after every update.
//!
//! W's mask has a row for each row of X, so it stays with the blocks, as the sample weights do.

use super::{Mask, MaskBuffer};
use crate::matrix::{Factor, PanelMut};
use crate::runtime::{Real, Result};
use std::ops::Range;

#[derive(Default)]
pub struct Constraint {
    /// The first components, which are held fixed, as columns.
    pub components: Factor<f64>,
    /// On Hᵀ. It allows all that is positive in the fixed components.
    pub mask: MaskBuffer,
    /// Whether either factor's mask denies any entry, so that each component has its own place.
    pub is_masked: bool,
    /// Whether each row of W sums to 1. H then carries the scale of X.
    pub sums_to_one: bool,
}

impl Constraint {
    /// With `mask` on Hᵀ, beside the `w_mask` that the blocks hold.
    pub fn with_masks(self, mask: MaskBuffer, w_mask: Mask) -> Self {
        Self { is_masked: mask.view().denies_any() || w_mask.denies_any(), mask, ..self }
    }

    /// How many components are fixed. They come first.
    pub fn fixed(&self) -> usize {
        self.components.width()
    }

    /// Which entries of these `rows` of Hᵀ may move, among the components from [`Self::fixed`] on.
    /// The others stay zero.
    pub fn movable(&self, rows: Range<usize>) -> Mask<'_> {
        self.mask.view().slice(rows)
    }

    /// The same constraint on an Hᵀ that `rescale` has been applied to.
    pub fn map(&self, rescale: impl FnOnce(&Factor<f64>) -> Result<Factor<f64>>) -> Result<Self> {
        Ok(Self { components: rescale(&self.components)?, mask: self.mask.clone(), ..*self })
    }

    /// Moves `h`, which is Hᵀ, to the nearest point that is allowed.
    pub fn enforce<T: Real>(&self, h: &mut Factor<T>) {
        let rows = 0..h.rows();
        self.enforce_on_tile(h.view_mut(), rows);
    }

    /// As [`Self::enforce`], but leaves the fixed components alone.
    pub fn enforce_mask<T: Real>(&self, h: &mut Factor<T>) {
        self.mask.view().enforce(h.view_mut());
    }

    /// As [`Self::enforce`], on these `rows` of Hᵀ.
    pub fn enforce_on_tile<T: Real>(&self, mut tile: PanelMut<T>, rows: Range<usize>) {
        self.movable(rows.clone()).enforce(tile.reborrow());
        for (local, row) in rows.enumerate().take_while(|_| self.fixed() > 0) {
            let pairs = tile.row_mut(local).iter_mut().zip(self.components.row(row));
            pairs.for_each(|(value, &fixed)| *value = T::of(fixed));
        }
    }
}
