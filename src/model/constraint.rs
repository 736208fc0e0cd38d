//! What H must satisfy besides being non-negative. Solvers enforce it after every update.

use crate::matrix::{Factor, PanelMut};
use crate::runtime::{Real, Result};
use std::ops::Range;

#[derive(Default)]
pub struct Constraint {
    /// The first components, which are held fixed, as columns.
    pub components: Factor<f64>,
}

impl Constraint {
    /// How many components are fixed. They come first.
    pub fn fixed(&self) -> usize {
        self.components.width()
    }

    /// The same constraint on an Hᵀ that `rescale` has been applied to.
    pub fn map(&self, rescale: impl FnOnce(&Factor<f64>) -> Result<Factor<f64>>) -> Result<Self> {
        Ok(Self { components: rescale(&self.components)? })
    }

    /// Moves `h`, which is Hᵀ, to the nearest point that is allowed.
    pub fn enforce<T: Real>(&self, h: &mut Factor<T>) {
        let rows = 0..h.rows();
        self.enforce_on_tile(h.view_mut(), rows);
    }

    /// As [`Self::enforce`], on these `rows` of Hᵀ.
    pub fn enforce_on_tile<T: Real>(&self, mut tile: PanelMut<T>, rows: Range<usize>) {
        for (local, row) in rows.enumerate().take_while(|_| self.fixed() > 0) {
            let pairs = tile.row_mut(local).iter_mut().zip(self.components.row(row));
            pairs.for_each(|(value, &fixed)| *value = T::of(fixed));
        }
    }
}
