//! Compressed sparse rows whose structure has been checked.
//!
//! The kernels index without checks on the strength of this invariant: pointers do not fall and
//! end at the number of indices, and each row's indices rise strictly and stay below the number of
//! columns. Only `check` and `transpose` make a [`Pattern`], and it is never changed afterwards.

use super::{Index, Indices, with_indices};
use crate::runtime::{Error, Partition, Result, zeros};
use bytemuck::cast_vec;
use sprs::{CompressedStorage, CsMatI};
use std::ops::Range;

/// What a stored entry costs beside its arithmetic, counted in multiply-adds of a dense product.
pub const ENTRY_WORK: usize = 4;
/// How many indices are looked at for each band of columns, to cut bands of like weight.
const BAND_SAMPLES: usize = 64;
const FEWEST_SAMPLES: usize = 1024;

/// The positions of a sparse matrix's stored entries, in memory that Python cannot change.
#[derive(Debug)]
pub struct Pattern(Structure);

#[derive(Debug)]
enum Structure {
    Narrow(CsMatI<(), u16, usize>),
    Wide(CsMatI<(), u32, usize>),
}

impl Pattern {
    /// # Safety
    /// The arrays must satisfy the invariant of this module.
    pub(super) unsafe fn trusted<I: Index>(
        columns: usize,
        pointers: Vec<usize>,
        indices: Vec<I>,
    ) -> Self {
        let (shape, entries) = ((pointers.len() - 1, columns), vec![(); indices.len()]);
        let order = CompressedStorage::CSR;
        // SAFETY: the invariant of this module is the one that sprs asks for.
        Self(unsafe {
            if size_of::<I>() == size_of::<u16>() {
                Structure::Narrow(CsMatI::new_unchecked(
                    order,
                    shape,
                    pointers,
                    cast_vec(indices),
                    entries,
                ))
            } else {
                Structure::Wide(CsMatI::new_unchecked(
                    order,
                    shape,
                    pointers,
                    cast_vec(indices),
                    entries,
                ))
            }
        })
    }

    pub fn copy_rows(&self, rows: Range<usize>) -> Result<Self> {
        let Layout { pointers, indices, columns } = self.layout().slice_rows(rows);
        let pointers = pointers.iter().map(|pointer| pointer - pointers[0]).collect();
        with_indices!(indices, indices => {
            let mut copy = zeros(indices.len())?;
            copy.copy_from_slice(indices);
            // SAFETY: whole rows of a pattern keep its invariant.
            Ok(unsafe { Self::trusted(columns, pointers, copy) })
        })
    }

    pub fn layout(&self) -> Layout<'_> {
        let (pointers, indices, columns) = match &self.0 {
            Structure::Narrow(x) => (x.indptr(), Indices::Narrow(x.indices()), x.cols()),
            Structure::Wide(x) => (x.indptr(), Indices::Wide(x.indices()), x.cols()),
        };
        Layout { pointers: pointers.into_raw_storage(), indices, columns }
    }
}

/// Some consecutive rows of a [`Pattern`].
#[derive(Clone, Copy)]
pub struct Layout<'a> {
    pointers: &'a [usize],
    indices: Indices<'a>,
    columns: usize,
}

impl PartialEq for Layout<'_> {
    fn eq(&self, other: &Self) -> bool {
        let is_cut_alike = |row| self.entries_before(row) == other.entries_before(row);
        self.shape() == other.shape()
            && self.indices == other.indices
            && (0..self.shape().0).all(is_cut_alike)
    }
}

impl<'a> Layout<'a> {
    #[inline(always)]
    pub fn shape(&self) -> (usize, usize) {
        (self.pointers.len() - 1, self.columns)
    }

    #[inline(always)]
    pub fn stored(&self) -> usize {
        self.indices.len()
    }

    /// The column of every entry.
    #[inline(always)]
    pub fn indices(&self) -> Indices<'a> {
        self.indices
    }

    /// How many entries come before `row`.
    #[inline(always)]
    pub fn entries_before(&self, row: usize) -> usize {
        self.pointers[row] - self.pointers[0]
    }

    /// The positions of a row's entries.
    #[inline(always)]
    pub fn entries(&self, row: usize) -> Range<usize> {
        self.entries_before(row)..self.entries_before(row + 1)
    }

    /// The positions of those of a row's entries whose column is in `band`.
    #[inline(always)]
    pub fn entries_within(&self, row: usize, band: &Range<usize>) -> Range<usize> {
        let entries = self.entries(row);
        let indices = self.indices.slice(entries.clone());
        let before = |bound: usize| match bound {
            0 => 0,
            _ if bound >= self.columns => indices.len(),
            _ => with_indices!(indices, all => all.partition_point(|column| column.at() < bound)),
        };
        entries.start + before(band.start)..entries.start + before(band.end)
    }

    #[inline(always)]
    pub fn slice_rows(&self, rows: Range<usize>) -> Self {
        let indices =
            self.indices.slice(self.entries_before(rows.start)..self.entries_before(rows.end));
        Self { pointers: &self.pointers[rows.start..=rows.end], indices, columns: self.columns }
    }

    /// Tasks of like cost, for `width` multiply-adds per entry and `row_work` more per row.
    pub fn partition(&self, width: usize, row_work: usize) -> Partition {
        Partition::by_work(self.shape().0, |row| self.work_before(row, width) + row * row_work)
    }

    /// What the rows before `row` cost at `width` multiply-adds per entry.
    pub fn work_before(&self, row: usize, width: usize) -> usize {
        self.entries_before(row) * ENTRY_WORK * width.max(8)
    }

    /// At most `count` bands of columns that hold about the same number of entries.
    pub fn column_bands(&self, count: usize) -> Partition {
        let mut cuts = vec![0];
        if count > 1 && self.stored() > 0 {
            // Random positions, because a fixed step can fall in with the length of the rows.
            let mut random = fastrand::Rng::with_seed(0);
            let samples = (BAND_SAMPLES * count).max(FEWEST_SAMPLES);
            let draw = |_| self.indices.get(random.usize(..self.stored()));
            let mut sample: Vec<usize> = (0..samples).map(draw).collect();
            sample.sort_unstable();
            cuts.extend((1..count).map(|band| sample[band * samples / count]));
            cuts.dedup();
        }
        Partition::ending_at(cuts.into_iter().skip(1).chain([self.columns])).untiled()
    }
}

/// A [`Layout`] with a value for each of its entries.
pub struct Csr<'a, T> {
    layout: Layout<'a>,
    values: &'a [T],
}

impl<T> Clone for Csr<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Csr<'_, T> {}

impl<'a, T> Csr<'a, T> {
    pub fn new(layout: Layout<'a>, values: &'a [T]) -> Result<Self> {
        if values.len() != layout.stored() {
            return Err(Error::ValueCount { values: values.len(), indices: layout.stored() });
        }
        Ok(Self { layout, values })
    }

    #[inline(always)]
    pub fn layout(&self) -> Layout<'a> {
        self.layout
    }

    #[inline(always)]
    pub fn values(&self) -> &'a [T] {
        self.values
    }

    /// The columns and values of the entries at the given positions.
    #[inline(always)]
    pub fn at(&self, entries: Range<usize>) -> (Indices<'a>, &'a [T]) {
        (self.layout.indices.slice(entries.clone()), &self.values[entries])
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> (Indices<'a>, &'a [T]) {
        self.at(self.layout.entries(row))
    }

    /// The columns and values of those of a row's entries whose column is in `band`.
    #[inline(always)]
    pub fn row_within(&self, row: usize, band: &Range<usize>) -> (Indices<'a>, &'a [T]) {
        self.at(self.layout.entries_within(row, band))
    }

    #[inline(always)]
    pub fn slice_rows(&self, rows: Range<usize>) -> Self {
        let entries = self.layout.entries_before(rows.start)..self.layout.entries_before(rows.end);
        Self { layout: self.layout.slice_rows(rows), values: &self.values[entries] }
    }
}
