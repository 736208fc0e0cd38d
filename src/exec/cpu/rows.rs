//! A block's values in a solver's units and precision. Large dense input is never copied: it is
//! converted a tile at a time, as it is used.

use super::{Prepared, Stored, is_uncrowded, own_array, own_values};
use crate::kernels::{Affine, Strided, convert};
use crate::matrix::{
    Csr, EntryWeights, Factor, Index, Matrix, PanelMut, Storage, Weighted, padded, transpose,
    with_indices, with_storage,
};
use crate::model::{Mask, Scaling};
use crate::runtime::{Partition, Real, Result, TILE_ROWS, TOUCH, Workers, nothing};
use ndarray::{ArrayView2, s};
use std::ops::Range;
use std::sync::Arc;

/// The bytes that a converted copy of a block may take: what a last-level cache holds.
const MOST_CONVERTED: usize = 16 << 20;

/// A block as a solver reads it.
pub struct Rows<'a, 'u, T> {
    pub(super) matrix: Matrix<'a>,
    pub(super) prepared: Arc<Prepared<T>>,
    pub scaling: &'u Scaling,
    pub sample_weights: Option<&'a [f64]>,
    /// As they were given, and as rows that are read like these.
    pub(super) entry_weights: Option<(EntryWeights<'a>, Box<Self>)>,
    pub batch_labels: Option<&'a [u32]>,
    /// Each batch's background times the factor that the pass multiplies by, if it brought them.
    pub shifts: Option<&'u Factor<T>>,
    pub w_mask: Mask<'a>,
    pub workers: Workers<'a>,
}

impl<T: Real> Rows<'_, '_, T> {
    pub fn entry_weights(&self) -> Option<&Self> {
        self.entry_weights.as_ref().map(|(_, rows)| &**rows)
    }

    /// What `view` gives of the values and of their weights, if it gives anything.
    pub fn weighted<'s, V>(&'s self, view: fn(&'s Self) -> Option<V>) -> Option<Weighted<V>> {
        Some(Weighted { values: view(self)?, weights: self.entry_weights().and_then(view) })
    }

    pub fn shape(&self) -> (usize, usize) {
        self.matrix.shape()
    }

    /// How many times a row counts.
    pub fn weight(&self, row: usize) -> f64 {
        self.sample_weights.map_or(1.0, |weights| weights[row])
    }

    pub fn weights(&self, rows: &Range<usize>) -> Option<&[f64]> {
        self.sample_weights.map(|weights| &weights[rows.clone()])
    }

    /// The stored entries of a sparse block, without the offset.
    pub fn sparse(&self) -> Option<Stored<'_, T>> {
        let values = match (self.prepared.values.get(), &self.prepared.early) {
            (Some(converted), _) => converted,
            (None, Some(scaling)) => return Stored::of(self.matrix, scaling),
            (None, None) => own_values(self.matrix)?,
        };
        Csr::new(self.matrix.layout()?, values).ok().map(Stored::from)
    }

    /// The offset that the products must still take off, in the solver's units.
    pub fn late_offset(&self) -> Option<&[f64]> {
        self.prepared.offset.as_deref()
    }

    /// The transpose of [`Self::sparse`], if the block has one.
    pub fn transposed(&self) -> Option<Csr<'_, T>> {
        let (pattern, values) = self.prepared.transposed.get()?;
        Csr::new(pattern.layout(), values).ok()
    }

    /// Makes what repays its cost over many passes: a converted copy of a small block, and the
    /// transpose of a sparse one, to gather where it would scatter. A large one does without if it can.
    pub fn prepare_for_reuse(&self) -> Result<()> {
        self.entry_weights().map(Self::prepare_for_reuse).transpose()?;
        let (Prepared { transposed, converted, values, .. }, (rows, columns)) =
            (&*self.prepared, self.shape());
        if let Some(x) = self.sparse() {
            let is_small = x.layout().stored() * size_of::<T>() <= MOST_CONVERTED;
            if transposed.get().is_none() && (is_small || !self.scatters_well()) {
                let whole = x.whole(&self.workers)?;
                let made = transpose(whole.csr(), &self.workers)?;
                transposed.get_or_init(|| made);
                if is_small && !x.is_ready() {
                    values.get_or_init(|| whole.into_values());
                }
            }
            return Ok(());
        }
        // An odd number of cache lines in a row, so that the rows do not crowd the same sets.
        let width = ((padded::<T>(columns) / padded::<T>(1)) | 1) * padded::<T>(1);
        let is_small = rows.saturating_mul(width * size_of::<T>()) <= MOST_CONVERTED;
        let serves = |x: ArrayView2<T>| x.strides()[1] == 1 || self.late_offset().is_some();
        if is_small && !self.as_array().is_some_and(serves) {
            let mut made = Factor::zeros(rows, width)?;
            let spare = || Factor::zeros(TILE_ROWS.min(rows), columns);
            let (partition, out) = (Partition::even(rows, TOUCH * width), made.view_mut());
            partition.reduce(&self.workers, out, spare, nothing, |spare, (), rows, mut out| {
                let mut tile = spare.scratch(rows.len(), columns);
                self.load(&rows, &(0..columns), tile.reborrow());
                for row in 0..rows.len() {
                    out.row_mut(row)[..columns].copy_from_slice(tile.row_mut(row));
                }
                Ok(())
            })?;
            converted.get_or_init(|| made);
        }
        Ok(())
    }

    /// A dense block but for [`Self::late_offset`], if that needs no conversion.
    fn as_array(&self) -> Option<ArrayView2<'_, T>> {
        if let Some(converted) = self.prepared.converted.get() {
            return Some(converted.view().array().slice_move(s![.., ..self.shape().1]));
        }
        let is_as_it_is = self.prepared.offset.is_some() || *self.scaling == Scaling::default();
        own_array(self.matrix).filter(|&x| is_as_it_is && is_uncrowded(x))
    }

    /// Some entries of a dense block, if they need no conversion and each row's are contiguous.
    pub fn own_tile(
        &self,
        rows: &Range<usize>,
        columns: &Range<usize>,
    ) -> Option<ArrayView2<'_, T>> {
        let whole = self.as_array().filter(|x| x.strides()[1] == 1 && self.late_offset().is_none());
        whole.map(|x| x.slice_move(s![rows.clone(), columns.clone()]))
    }

    /// Some entries of a dense block but for [`Self::late_offset`], by way of `buffer` if need be.
    pub fn tile<'t>(
        &'t self,
        rows: &Range<usize>,
        columns: &Range<usize>,
        buffer: &'t mut Factor<T>,
    ) -> Strided<'t, T> {
        if let Some(x) = self.as_array() {
            return x.slice_move(s![rows.clone(), columns.clone()]).into();
        }
        let mut tile = buffer.scratch(rows.len(), columns.len());
        self.load(rows, columns, tile.reborrow());
        tile.into_view().into()
    }

    /// Writes some entries, sparse or dense, to a dense tile of their shape.
    pub fn load(&self, rows: &Range<usize>, columns: &Range<usize>, mut tile: PanelMut<T>) {
        let affine = self.scaling.affine(columns);
        with_storage!(self.matrix, x => match x {
            Storage::Dense(x) => {
                convert(tile.reborrow(), x.slice(s![rows.clone(), columns.clone()]), affine);
            }
            Storage::Sparse(x) => {
                expand(tile.reborrow(), x.slice_rows(rows.clone()), columns, affine);
            }
        });
        if let Some(fill) = &self.scaling.fill {
            for row in 0..rows.len() {
                for (value, &fill) in tile.row_mut(row).iter_mut().zip(&fill[columns.clone()]) {
                    *value = if value.is_nan() { T::of(fill) } else { *value };
                }
            }
            self.draw_doubtful(rows, columns, tile, |column| fill[column]);
        }
    }

    /// Draws each doubtful entry of a dense tile toward `target(column)`, the more the less it weighs.
    pub fn draw_doubtful(
        &self,
        rows: &Range<usize>,
        columns: &Range<usize>,
        mut tile: PanelMut<T>,
        target: impl Fn(usize) -> f64,
    ) {
        let Some((weights, _)) = self.entry_weights.as_ref().filter(|_| self.sparse().is_none())
        else {
            return;
        };
        for (local, row) in rows.clone().enumerate() {
            for (value, column) in tile.row_mut(local).iter_mut().zip(columns.clone()) {
                let credit = weights.credit(row, column, column);
                if credit < 1.0 {
                    *value =
                        T::of(target(column) + (value.wide() - target(column)) * credit.sqrt());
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
        with_indices!(columns, columns => for (column, value) in columns.iter().zip(values) {
            let column = column.at() - band.start;
            target[column] = T::of(affine.apply(column, value.wide()));
        });
    }
}
