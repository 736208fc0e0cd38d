//! Compressed sparse rows whose structure has been checked.
//!
//! The kernels index without checks on the strength of this invariant: pointers do not fall and
//! end at the number of indices, and each row's indices rise strictly and stay below the number of
//! columns. Only `check` and `transpose` make a [`Pattern`], and it is never changed afterwards.

use crate::runtime::{Error, Partition, Result, zeros};
use sprs::{CompressedStorage, CsMatI};
use std::ops::Range;

/// What a stored entry costs beside its arithmetic, counted in multiply-adds of a dense product.
pub const ENTRY_WORK: usize = 4;
/// How many indices are looked at to cut the columns into bands of like weight.
const BAND_SAMPLES: usize = 4096;

/// The positions of a sparse matrix's stored entries, in memory that Python cannot change.
#[derive(Debug)]
pub struct Pattern(CsMatI<(), u32, usize>);

impl Pattern {
    /// # Safety
    /// The arrays must satisfy the invariant of this module.
    pub(super) unsafe fn trusted(columns: usize, pointers: Vec<usize>, indices: Vec<u32>) -> Self {
        let (shape, entries) = ((pointers.len() - 1, columns), vec![(); indices.len()]);
        // SAFETY: the invariant of this module is the one that sprs asks for.
        Self(unsafe {
            CsMatI::new_unchecked(CompressedStorage::CSR, shape, pointers, indices, entries)
        })
    }

    pub fn copy_rows(&self, rows: Range<usize>) -> Result<Self> {
        let Layout { pointers, indices, columns } = self.layout();
        let pointers = &pointers[rows.start..=rows.end];
        let indices = &indices[pointers[0]..pointers[rows.len()]];
        let mut copy = zeros(indices.len())?;
        copy.copy_from_slice(indices);
        let pointers = pointers.iter().map(|pointer| pointer - pointers[0]).collect();
        // SAFETY: whole rows of a pattern keep its invariant.
        Ok(unsafe { Self::trusted(columns, pointers, copy) })
    }

    pub fn layout(&self) -> Layout<'_> {
        let pointers = self.0.indptr().into_raw_storage();
        Layout { pointers, indices: self.0.indices(), columns: self.0.cols() }
    }
}

/// Some consecutive rows of a [`Pattern`].
#[derive(Clone, Copy)]
pub struct Layout<'a> {
    pointers: &'a [usize],
    indices: &'a [u32],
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
    pub fn indices(&self) -> &'a [u32] {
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
        let indices = &self.indices[entries.clone()];
        let before = |bound: usize| match bound {
            0 => 0,
            _ if bound >= self.columns => indices.len(),
            _ => indices.partition_point(|&column| (column as usize) < bound),
        };
        entries.start + before(band.start)..entries.start + before(band.end)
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
            let draw = |_| self.indices[random.usize(..self.stored())];
            let mut sample: Vec<u32> = (0..BAND_SAMPLES).map(draw).collect();
            sample.sort_unstable();
            cuts.extend((1..count).map(|band| sample[band * BAND_SAMPLES / count] as usize));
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
    pub fn at(&self, entries: Range<usize>) -> (&'a [u32], &'a [T]) {
        (&self.layout.indices[entries.clone()], &self.values[entries])
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> (&'a [u32], &'a [T]) {
        self.at(self.layout.entries(row))
    }

    /// The columns and values of those of a row's entries whose column is in `band`.
    #[inline(always)]
    pub fn row_within(&self, row: usize, band: &Range<usize>) -> (&'a [u32], &'a [T]) {
        self.at(self.layout.entries_within(row, band))
    }

    #[inline(always)]
    pub fn slice_rows(&self, rows: Range<usize>) -> Self {
        let layout = self.layout;
        let (indices, values) =
            self.at(layout.entries_before(rows.start)..layout.entries_before(rows.end));
        let pointers = &layout.pointers[rows.start..=rows.end];
        Self { layout: Layout { pointers, indices, columns: layout.columns }, values }
    }
}
