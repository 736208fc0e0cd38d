//! A block's values in a solver's units and precision. Dense input is never copied whole: it is
//! converted a tile at a time, as it is used.

use super::prepared::{Prepared, is_uncrowded, own_array, own_values};
use super::units::Units;
use crate::error::Result;
use crate::kernels::{Affine, SWEEP_ROWS, Strided, convert};
use crate::matrix::{Csr, Factor, Matrix, PanelMut, Storage, transpose, with_storage};
use crate::parallel::Workers;
use crate::simd::Real;
use ndarray::{ArrayView2, s};
use std::ops::Range;
use std::sync::Arc;

/// Rows that are converted, multiplied and updated together.
pub const TILE_ROWS: usize = SWEEP_ROWS;

/// A block as a solver reads it.
pub struct Rows<'a, 'u, T> {
    matrix: Matrix<'a>,
    prepared: Arc<Prepared<T>>,
    pub(super) units: &'u Units,
    pub weights: Option<&'a [f64]>,
    pub workers: Workers<'a>,
}

impl<'a, 'u, T: Real> Rows<'a, 'u, T> {
    pub(super) fn new(
        matrix: Matrix<'a>,
        weights: Option<&'a [f64]>,
        units: &'u Units,
        prepared: Arc<Prepared<T>>,
        workers: Workers<'a>,
    ) -> Self {
        Self { matrix, prepared, units, weights, workers }
    }

    pub fn shape(&self) -> (usize, usize) {
        self.matrix.shape()
    }

    /// The stored cells of a sparse block, without the offset.
    pub fn sparse(&self) -> Option<Csr<'_, T>> {
        let values = self.prepared.values.as_deref().or(own_values(self.matrix))?;
        Csr::new(self.matrix.layout()?, values).ok()
    }

    /// The offset that the products must still take off, in the solver's units.
    pub(super) fn late_offset(&self) -> Option<&[f64]> {
        self.prepared.offset.as_deref()
    }

    /// The transpose of [`Self::sparse`], if the block has one.
    pub fn transposed(&self) -> Option<Csr<'_, T>> {
        let (pattern, values) = self.prepared.transposed.get()?;
        Csr::new(pattern.layout(), values).ok()
    }

    pub(super) fn prepare_transpose(&self) -> Result<()> {
        if let (Some(x), None) = (self.sparse(), self.transposed()) {
            let transposed = transpose(x, &self.workers)?;
            self.prepared.transposed.get_or_init(|| transposed);
        }
        Ok(())
    }

    /// Some cells of a dense block, if they need no conversion.
    pub fn own_tile(
        &self,
        rows: &Range<usize>,
        columns: &Range<usize>,
    ) -> Option<ArrayView2<'a, T>> {
        let own = own_array(self.matrix).filter(|_| *self.units == Units::default());
        own.map(|x| x.slice_move(s![rows.clone(), columns.clone()]))
    }

    /// Some cells of a dense block but for [`Self::late_offset`], by way of `buffer` if need be.
    pub fn tile<'t>(
        &'t self,
        rows: &Range<usize>,
        columns: &Range<usize>,
        buffer: &'t mut Factor<T>,
    ) -> Strided<'t, T> {
        let is_as_it_is = self.prepared.offset.is_some() || *self.units == Units::default();
        if let Some(x) = own_array(self.matrix).filter(|&x| is_as_it_is && is_uncrowded(x)) {
            return x.slice_move(s![rows.clone(), columns.clone()]).into();
        }
        let mut tile = buffer.scratch(rows.len(), columns.len());
        self.load(rows, columns, tile.reborrow());
        tile.into_view().into()
    }

    /// Writes some cells, sparse or dense, to a dense tile of their shape.
    pub fn load(&self, rows: &Range<usize>, columns: &Range<usize>, mut tile: PanelMut<T>) {
        let affine = self.units.affine(columns);
        with_storage!(self.matrix, x => match x {
            Storage::Dense(x) => {
                convert(tile.reborrow(), x.slice(s![rows.clone(), columns.clone()]), affine);
            }
            Storage::Sparse(x) => {
                expand(tile.reborrow(), x.slice_rows(rows.clone()), columns, affine);
            }
        });
        if let Some(fill) = &self.units.fill {
            for row in 0..rows.len() {
                for (value, &fill) in tile.row_mut(row).iter_mut().zip(&fill[columns.clone()]) {
                    *value = if value.is_nan() { T::of(fill) } else { *value };
                }
            }
        }
    }
}

fn expand<U: Real, T: Real>(mut tile: PanelMut<T>, x: Csr<U>, band: &Range<usize>, affine: Affine) {
    tile.clear();
    for row in 0..tile.rows() {
        let target = tile.row_mut(row);
        if affine.offset.is_some() {
            for (column, value) in target.iter_mut().enumerate() {
                *value = T::of(affine.apply(column, 0.0));
            }
        }
        let (columns, values) = x.row_within(row, band);
        for (&column, value) in columns.iter().zip(values) {
            let column = column as usize - band.start;
            target[column] = T::of(affine.apply(column, value.wide()));
        }
    }
}
