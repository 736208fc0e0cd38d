//! A sparse block's stored values in a solver's units. Unless they are held so, each tile is
//! converted as it is used.

use crate::kernels::convert_values;
use crate::matrix::{Csr, Index, Layout, Matrix, Storage, Weighted, with_indices, with_storage};
use crate::model::Scaling;
use crate::runtime::{Partition, Real, Result, TOUCH, Workers, zeros};
use std::borrow::Cow;
use std::ops::Range;

#[derive(Clone, Copy)]
pub struct Stored<'a, T> {
    layout: Layout<'a>,
    values: Values<'a, T>,
}

#[derive(Clone, Copy)]
enum Values<'a, T> {
    Ready(&'a [T]),
    Given(Matrix<'a>, &'a Scaling),
}

/// Some rows of a [`Stored`].
pub struct StoredTile<'a, T: Real> {
    layout: Layout<'a>,
    values: Cow<'a, [T]>,
}

impl<'a, T: Real> From<Csr<'a, T>> for Stored<'a, T> {
    fn from(x: Csr<'a, T>) -> Self {
        Self { layout: x.layout(), values: Values::Ready(x.values()) }
    }
}

impl<'a, T: Real> Stored<'a, T> {
    /// `matrix` in `scaling`, if it is sparse.
    pub fn of(matrix: Matrix<'a>, scaling: &'a Scaling) -> Option<Self> {
        Some(Self { layout: matrix.layout()?, values: Values::Given(matrix, scaling) })
    }

    pub fn layout(&self) -> Layout<'a> {
        self.layout
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.values, Values::Ready(_))
    }

    pub fn tile(&self, rows: &Range<usize>) -> Result<StoredTile<'a, T>> {
        let entries = self.layout.entries_before(rows.start)..self.layout.entries_before(rows.end);
        let values = match self.values {
            Values::Ready(values) => Cow::Borrowed(&values[entries]),
            Values::Given(matrix, scaling) => {
                let mut values = zeros(entries.len())?;
                convert(&mut values, matrix, entries, scaling);
                Cow::Owned(values)
            }
        };
        Ok(StoredTile { layout: self.layout.slice_rows(rows.clone()), values })
    }

    /// All the rows as one tile.
    pub fn whole(&self, workers: &Workers) -> Result<StoredTile<'a, T>> {
        let Values::Given(matrix, scaling) = self.values else {
            return self.tile(&(0..self.layout.shape().0));
        };
        let mut values = zeros::<T>(self.layout.stored())?;
        let partition = Partition::even(values.len(), 2 * TOUCH).untiled();
        partition
            .for_each(workers, &mut values[..], |at, out| convert(out, matrix, at, scaling))?;
        Ok(StoredTile { layout: self.layout, values: Cow::Owned(values) })
    }
}

impl<T: Real> StoredTile<'_, T> {
    pub fn csr(&self) -> Csr<'_, T> {
        Csr::new(self.layout, &self.values).expect("a tile has a value for each entry")
    }

    pub fn into_values(self) -> Vec<T> {
        self.values.into_owned()
    }
}

impl<T: Real> Weighted<Stored<'_, T>> {
    /// Lends these rows and their weights to `job`.
    pub fn with_tile<R>(
        &self,
        rows: &Range<usize>,
        job: impl FnOnce(Weighted<Csr<T>>) -> R,
    ) -> Result<R> {
        let values = self.values.tile(rows)?;
        let weights = self.weights.map(|weights| weights.tile(rows)).transpose()?;
        Ok(job(Weighted { values: values.csr(), weights: weights.as_ref().map(StoredTile::csr) }))
    }
}

fn convert<T: Real>(out: &mut [T], matrix: Matrix, entries: Range<usize>, scaling: &Scaling) {
    let affine = scaling.affine(&(0..matrix.shape().1));
    with_storage!(matrix, x => if let Storage::Sparse(x) = x {
        let (columns, values) = x.at(entries);
        with_indices!(columns, columns => {
            let entries = columns.iter().zip(values);
            match (&scaling.offset, &scaling.gain, &scaling.fill) {
                (None, None, None) => convert_values(out, values, affine),
                (None, Some(gain), None) => for (out, (column, value)) in out.iter_mut().zip(entries) {
                    *out = T::of(value.wide() * gain[column.at()] * scaling.factor);
                },
                (_, _, fill) => for (out, (column, value)) in out.iter_mut().zip(entries) {
                    *out = T::of(match fill {
                        Some(fill) if value.wide().is_nan() => fill[column.at()],
                        _ => affine.apply(column.at(), value.wide()),
                    });
                },
            }
        });
    });
}
