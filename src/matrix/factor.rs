//! Row-major matrices whose rows are whole cache lines, so that kernels need no remainder loops.

use crate::runtime::{Real, Result, Split, Sums, zeros};
use ndarray::{ArrayView2, s};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use std::ops::{Index, IndexMut, Range};

/// The size of a cache line, and of the widest register.
const LINE: usize = 64;

/// `width` rounded up to whole cache lines of `T`.
#[inline(always)]
pub fn padded<T>(width: usize) -> usize {
    let line = LINE / size_of::<T>();
    // Not by rounding a sum down: from that, LLVM 21 (Rust 1.94) concludes that no row is shorter
    // than a vector, and its loops run past the end of one that is.
    (width.saturating_sub(1) | (line - 1)).saturating_add(1)
}

/// An owned matrix with aligned, padded rows. The padding is zero, and kernels keep it so.
#[derive(Debug, Default)]
pub struct Factor<T> {
    buffer: Vec<T>,
    start: usize,
    rows: usize,
    width: usize,
}

/// Some rows of a [`Factor`]. Invariant: `values` holds exactly `rows * padded(width)` values.
#[derive(Clone, Copy)]
pub struct Panel<'a, T> {
    values: &'a [T],
    rows: usize,
    width: usize,
}

/// Some rows of a [`Factor`], to be written, under the invariant of [`Panel`].
pub struct PanelMut<'a, T> {
    values: &'a mut [T],
    rows: usize,
    width: usize,
}

impl<T: Real> Factor<T> {
    pub fn zeros(rows: usize, width: usize) -> Result<Self> {
        let buffer = zeros::<T>(rows.saturating_mul(padded::<T>(width)).saturating_add(LINE / 4))?;
        Ok(Self { start: buffer.as_ptr().align_offset(LINE), buffer, rows, width })
    }

    pub fn from_fn(
        rows: usize,
        width: usize,
        mut entry: impl FnMut(usize, usize) -> f64,
    ) -> Result<Self> {
        let mut factor = Self::zeros(rows, width)?;
        factor.update(|row, column, _| entry(row, column));
        Ok(factor)
    }

    /// One row that holds `values`.
    pub fn from_row(values: &[f64]) -> Result<Self> {
        Self::from_fn(1, values.len(), |_, column| values[column])
    }

    /// Replaces each entry by a function of its row, its column and itself.
    pub fn update(&mut self, mut entry: impl FnMut(usize, usize, f64) -> f64) {
        let mut view = self.view_mut();
        for row in 0..view.rows {
            for (column, value) in view.row_mut(row).iter_mut().enumerate() {
                *value = T::of(entry(row, column, value.wide()));
            }
        }
    }

    /// A copy in either precision.
    pub fn cast<U: Real>(&self) -> Result<Factor<U>> {
        let mut copy = Factor::zeros(self.rows, self.width)?;
        let mut view = copy.view_mut();
        for row in 0..self.rows {
            for (target, value) in view.row_mut(row).iter_mut().zip(self.row(row)) {
                *target = U::of(value.wide());
            }
        }
        Ok(copy)
    }

    /// A copy of the given columns, in their order.
    pub fn select(&self, columns: &[usize]) -> Result<Self> {
        Self::from_fn(self.rows, columns.len(), |row, column| self[(row, columns[column])].wide())
    }

    /// Makes this a matrix of the given shape, keeping the buffer if it has that shape already.
    pub fn ensure_shape(&mut self, rows: usize, width: usize) -> Result<()> {
        if self.shape() != (rows, width) {
            *self = Self::zeros(rows, width)?;
        }
        Ok(())
    }

    /// The start of the buffer as a scratch matrix of any shape that fits, with stale contents.
    pub fn scratch(&mut self, rows: usize, width: usize) -> PanelMut<'_, T> {
        let values = &mut self.buffer[self.start..][..rows.saturating_mul(padded::<T>(width))];
        PanelMut { values, rows, width }
    }

    #[inline(always)]
    pub fn shape(&self) -> (usize, usize) {
        (self.rows, self.width)
    }

    #[inline(always)]
    pub fn rows(&self) -> usize {
        self.rows
    }

    #[inline(always)]
    pub fn width(&self) -> usize {
        self.width
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> &[T] {
        self.view().row(row)
    }

    #[inline(always)]
    pub fn view(&self) -> Panel<'_, T> {
        let values = &self.buffer[self.start..][..self.rows * padded::<T>(self.width)];
        Panel { values, rows: self.rows, width: self.width }
    }

    #[inline(always)]
    pub fn view_mut(&mut self) -> PanelMut<'_, T> {
        self.scratch(self.rows, self.width)
    }

    /// Adds a matrix of the same shape.
    pub fn add(&mut self, other: &Self) {
        self.view_mut().add(other.view());
    }
}

impl<T: Real> Sums for Factor<T> {
    fn add(&mut self, later: Self) {
        Self::add(self, &later);
    }
}

impl<T: Real> Split for PanelMut<'_, T> {
    fn take_rows(&mut self, rows: usize) -> Self {
        let values = self.values.take_rows(rows * self.stride());
        self.rows -= rows;
        Self { values, rows, width: self.width }
    }
}

impl<T: Real> Index<(usize, usize)> for Factor<T> {
    type Output = T;
    #[inline(always)]
    fn index(&self, (row, column): (usize, usize)) -> &T {
        &self.buffer[self.start + row * padded::<T>(self.width) + column]
    }
}

impl<T: Real> IndexMut<(usize, usize)> for Factor<T> {
    #[inline(always)]
    fn index_mut(&mut self, (row, column): (usize, usize)) -> &mut T {
        &mut self.buffer[self.start + row * padded::<T>(self.width) + column]
    }
}

/// For small matrices, and to satisfy `Cow`. [`Factor::cast`] is the copy that can fail.
impl<T: Real> Clone for Factor<T> {
    fn clone(&self) -> Self {
        self.cast().expect("a small matrix can be allocated")
    }
}

impl<T: Real> Serialize for Factor<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let rows = (0..self.rows).map(|row| bytemuck::cast_slice::<T, u8>(self.row(row)));
        let bytes = serde_bytes::ByteBuf::from(rows.collect::<Vec<_>>().concat());
        (self.rows, self.width, bytes).serialize(serializer)
    }
}

impl<'de, T: Real> Deserialize<'de> for Factor<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (rows, width, bytes) = <(usize, usize, &[u8])>::deserialize(deserializer)?;
        let row_bytes = width.saturating_mul(size_of::<T>());
        if rows.checked_mul(row_bytes) != Some(bytes.len()) {
            return Err(de::Error::invalid_length(bytes.len(), &"rows times width values"));
        }
        let mut factor = Self::zeros(rows, width).map_err(de::Error::custom)?;
        for (row, bytes) in bytes.chunks(row_bytes.max(1)).enumerate() {
            bytemuck::cast_slice_mut(factor.view_mut().row_mut(row)).copy_from_slice(bytes);
        }
        Ok(factor)
    }
}

/// The accessors that both kinds of panel have.
macro_rules! panel_shape {
    () => {
        #[inline(always)]
        pub fn shape(&self) -> (usize, usize) {
            (self.rows, self.width)
        }

        #[inline(always)]
        pub fn rows(&self) -> usize {
            self.rows
        }

        #[inline(always)]
        pub fn width(&self) -> usize {
            self.width
        }

        /// The distance from one row to the next.
        #[inline(always)]
        pub fn stride(&self) -> usize {
            padded::<T>(self.width)
        }
    };
}

impl<'a, T: Real> Panel<'a, T> {
    panel_shape!();

    /// As an array, without the padding.
    pub fn array(&self) -> ArrayView2<'a, T> {
        let padded = ArrayView2::from_shape((self.rows, self.stride()), self.values);
        padded.expect("a panel holds all its rows").slice_move(s![.., ..self.width])
    }

    /// Every value, the padding included.
    #[inline(always)]
    pub fn values(&self) -> &'a [T] {
        self.values
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> &'a [T] {
        &self.padded_row(row)[..self.width]
    }

    #[inline(always)]
    pub fn padded_row(&self, row: usize) -> &'a [T] {
        &self.values[row * self.stride()..][..self.stride()]
    }

    #[inline(always)]
    pub fn slice(&self, rows: Range<usize>) -> Self {
        assert!(rows.start <= rows.end && rows.end <= self.rows);
        let values = &self.values[rows.start * self.stride()..rows.end * self.stride()];
        Self { values, rows: rows.len(), width: self.width }
    }
}

impl<'a, T: Real> PanelMut<'a, T> {
    panel_shape!();

    /// Every value, the padding included.
    #[inline(always)]
    pub fn into_values(self) -> &'a mut [T] {
        self.values
    }

    #[inline(always)]
    pub fn into_view(self) -> Panel<'a, T> {
        Panel { values: self.values, rows: self.rows, width: self.width }
    }

    #[inline(always)]
    pub fn view(&self) -> Panel<'_, T> {
        Panel { values: self.values, rows: self.rows, width: self.width }
    }

    /// A shorter loan of the same rows.
    #[inline(always)]
    pub fn reborrow(&mut self) -> PanelMut<'_, T> {
        self.slice_mut(0..self.rows)
    }

    /// Every value, the padding included.
    #[inline(always)]
    pub fn values_mut(&mut self) -> &mut [T] {
        self.values
    }

    #[inline(always)]
    pub fn row_mut(&mut self, row: usize) -> &mut [T] {
        let width = self.width;
        &mut self.padded_row_mut(row)[..width]
    }

    #[inline(always)]
    pub fn padded_row_mut(&mut self, row: usize) -> &mut [T] {
        let stride = self.stride();
        &mut self.values[row * stride..][..stride]
    }

    #[inline(always)]
    pub fn slice_mut(&mut self, rows: Range<usize>) -> PanelMut<'_, T> {
        let stride = self.stride();
        assert!(rows.start <= rows.end && rows.end <= self.rows);
        let values = &mut self.values[rows.start * stride..rows.end * stride];
        PanelMut { values, rows: rows.len(), width: self.width }
    }

    pub fn clear(&mut self) {
        self.values.fill(T::zero());
    }

    pub fn copy_from(&mut self, other: Panel<T>) {
        self.values.copy_from_slice(other.values);
    }

    pub fn add(&mut self, other: Panel<T>) {
        assert_eq!(self.shape(), other.shape());
        for (value, &term) in self.values.iter_mut().zip(other.values) {
            *value += term;
        }
    }
}
