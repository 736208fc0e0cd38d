//! A block's values in a solver's units and precision. Dense input is never copied whole: it is
//! converted a tile at a time, as it is used.

use super::block::{Block, Units};
use crate::error::Result;
use crate::kernels::{Affine, Strided, as_type, convert, convert_values};
use crate::matrix::{Csr, Factor, Matrix, PanelMut, Pattern, Storage, transpose, with_storage};
use crate::memory::zeros;
use crate::parallel::{Workers, carve};
use crate::simd::Real;
use crate::tall::{TOUCH, chunks};
use ndarray::{ArrayView2, s};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

/// Rows that are converted, multiplied and updated together.
pub const TILE_ROWS: usize = crate::kernels::SWEEP_ROWS;

/// A column whose values are all within this share of its offset would lose digits to it.
const NEARLY_CONSTANT: f64 = 1e-4;

/// A sparse block's values, scaled. The offset is left to the products, which keeps zeros zero,
/// but for the columns that it would swamp.
pub(super) struct Prepared<T> {
    units: Units,
    /// None if the block is dense, or its own values serve.
    values: Option<Vec<T>>,
    /// What the products must still take off each column, in the solver's units.
    offset: Option<Vec<f64>>,
    transposed: OnceLock<(Pattern, Vec<T>)>,
}

impl<T: Real> Prepared<T> {
    pub(super) fn new(matrix: Matrix, units: &Units, workers: &Workers) -> Result<Self> {
        let mut prepared =
            Self { units: units.clone(), values: None, offset: None, transposed: OnceLock::new() };
        with_storage!(matrix, x => if let Storage::Sparse(x) = x {
            prepared.scale(x, own_values::<T>(matrix).is_some(), workers)?;
        });
        let is_only_shifted = units.gain.is_none() && units.fill.is_none() && units.factor == 1.0;
        if units.is_offset_mild
            && is_only_shifted
            && own_array::<T>(matrix).is_some_and(is_uncrowded)
        {
            prepared.offset.clone_from(&units.offset);
        }
        Ok(prepared)
    }

    /// Sets the values, unless those of `x` are `T`s that will serve, and the offset.
    fn scale<U: Real>(&mut self, x: Csr<U>, is_of_type: bool, workers: &Workers) -> Result<()> {
        let mut early = Units { is_offset_mild: false, ..self.units.clone() };
        if let Some(offset) = early.offset.take() {
            let mut late =
                Vec::from_iter((0..offset.len()).map(|j| offset[j] * self.units.total_gain(j)));
            for column in swamped_columns(x, &offset) {
                early.offset.get_or_insert_with(|| vec![0.0; offset.len()])[column] =
                    offset[column];
                late[column] = 0.0;
            }
            self.offset = Some(late);
        }
        if !is_of_type || early != Units::default() {
            self.values = Some(scaled_values(x, &early, workers)?);
        }
        Ok(())
    }

    pub(super) fn is_in(&self, units: &Units) -> bool {
        self.units == *units
    }
}

/// The columns that are stored in every row, at nearly their offset. No other can have a mean that
/// is huge beside its deviation.
fn swamped_columns<U: Real>(x: Csr<U>, offset: &[f64]) -> Vec<usize> {
    let rows = x.layout().shape().0;
    let is_near = |row: usize, column: usize| {
        let (_, values) = x.row_within(row, &(column..column + 1));
        values
            .iter()
            .any(|x| (x.wide() - offset[column]).abs() < NEARLY_CONSTANT * offset[column].abs())
    };
    let shortest = (0..rows.min(TILE_ROWS)).min_by_key(|&row| x.layout().cells(row).len());
    let candidates =
        shortest.into_iter().flat_map(|row| x.row(row).0).map(|&column| column as usize);
    candidates.filter(|&column| (0..rows).all(|row| is_near(row, column))).collect()
}

/// A dense matrix, if its values are of type `T`.
fn own_array<T: Real>(matrix: Matrix<'_>) -> Option<ArrayView2<'_, T>> {
    with_storage!(matrix, x => match x {
        Storage::Dense(x) => as_type(x),
        Storage::Sparse(_) => None,
    })
}

/// Strides of a power of two would crowd a tile's rows into the same few cache sets.
fn is_uncrowded<T>(x: ArrayView2<T>) -> bool {
    x.strides().iter().all(|stride| stride % 512 != 0)
}

/// A sparse matrix's values, if they are of type `T`.
fn own_values<T: Real>(matrix: Matrix<'_>) -> Option<&[T]> {
    match matrix {
        Matrix::Single(Storage::Sparse(x)) if T::IS_SINGLE => {
            Some(bytemuck::cast_slice(x.values()))
        }
        Matrix::Double(Storage::Sparse(x)) if !T::IS_SINGLE => {
            Some(bytemuck::cast_slice(x.values()))
        }
        _ => None,
    }
}

fn scaled_values<U: Real, T: Real>(x: Csr<U>, units: &Units, workers: &Workers) -> Result<Vec<T>> {
    let mut values = zeros::<T>(x.layout().stored())?;
    let affine = units.affine(&(0..x.layout().shape().1));
    let chunks = chunks(values.len(), 2 * TOUCH);
    let tasks = chunks.iter().zip(carve(&mut values, chunks.iter().map(Range::len)));
    workers.map(tasks, |(cells, out)| {
        let (columns, values) = x.at(cells.clone());
        if units.offset.is_none() && units.gain.is_none() && units.fill.is_none() {
            convert_values(out, values, affine);
            return Ok(());
        }
        for ((out, &column), value) in out.iter_mut().zip(columns).zip(values) {
            *out = T::of(match &units.fill {
                Some(fill) if value.is_nan() => fill[column as usize],
                _ => affine.apply(column as usize, value.wide()),
            });
        }
        Ok(())
    })?;
    Ok(values)
}

/// A block as a solver reads it.
pub struct Rows<'a, 'u, T> {
    matrix: Matrix<'a>,
    prepared: Arc<Prepared<T>>,
    pub(super) units: &'u Units,
    pub weights: Option<&'a [f64]>,
    pub workers: Workers<'a>,
}

impl<'a, 'u, T: Real> Rows<'a, 'u, T> {
    pub(super) fn new(block: &Block<'a>, units: &'u Units, prepared: Arc<Prepared<T>>) -> Self {
        let workers = block.workers.clone();
        Self { matrix: block.matrix, prepared, units, weights: block.weights, workers }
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
            Storage::Sparse(x) => expand(tile.reborrow(), x.slice_rows(rows.clone()), columns, affine),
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
