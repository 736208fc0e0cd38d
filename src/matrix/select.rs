//! A copy of chosen rows of some matrices, one below another.

use super::{Csr, Matrix, Pattern, Storage, check, with_storage};
use crate::runtime::{Real, Result, Workers, ensure_room, expect_shape, zeros};
use ndarray::ArrayView2;

/// A matrix, and the rows to take from it, which must exist.
pub type Choice<'a> = (Matrix<'a>, &'a [usize]);

/// It is sparse if any of the matrices was.
pub struct Selection<T> {
    pub shape: (usize, usize),
    pub pattern: Option<Pattern>,
    pub values: Vec<T>,
}

impl<T: Real> Selection<T> {
    pub fn of(choices: &[Choice], workers: &Workers) -> Result<Self> {
        let columns = choices[0].0.shape().1;
        for (matrix, rows) in choices {
            let needed = rows.iter().max().map_or(0, |last| last.saturating_add(1));
            expect_shape("X", matrix.shape(), (matrix.shape().0.max(needed), columns))?;
        }
        let rows = || choices.iter().flat_map(|&(x, rows)| rows.iter().map(move |&row| (x, row)));
        let shape = (rows().count(), columns);
        if choices.iter().all(|(matrix, _)| matrix.layout().is_none()) {
            let mut values = zeros::<T>(shape.0.saturating_mul(columns))?;
            for ((matrix, row), copy) in rows().zip(values.chunks_mut(columns.max(1))) {
                with_storage!(matrix, x => if let Storage::Dense(x) = x {
                    copy.iter_mut().zip(x.row(row)).for_each(|(copy, x)| *copy = T::of(x.wide()));
                });
            }
            return Ok(Self { shape, pattern: None, values });
        }

        let most: usize = rows().map(|(x, row)| x.slice_rows(row..row + 1).stored()).sum();
        ensure_room(most as f64 * size_of::<(u32, u32, T)>() as f64)?;
        let (mut pointers, mut indices, mut values) =
            (vec![0], Vec::with_capacity(most), Vec::with_capacity(most));
        for (matrix, row) in rows() {
            with_storage!(matrix, x => append(x, row, &mut indices, &mut values));
            pointers.push(indices.len().cast_signed() as i64);
        }
        let sides = [shape.0, columns].map(|side| side.cast_signed() as i64);
        let (pattern, _) = check(sides, &pointers, &indices, &values, workers)?;
        Ok(Self { shape, pattern: Some(pattern), values })
    }

    pub fn storage(&self) -> Result<Storage<'_, T>> {
        Ok(match &self.pattern {
            Some(pattern) => Storage::Sparse(Csr::new(pattern.layout(), &self.values)?),
            None => Storage::Dense(
                ArrayView2::from_shape(self.shape, &self.values).expect("each entry has a value"),
            ),
        })
    }
}

/// Adds a row's stored entries or, if it is dense, those other than zero.
fn append<U: Real, T: Real>(
    x: Storage<U>,
    row: usize,
    indices: &mut Vec<u32>,
    values: &mut Vec<T>,
) {
    match x {
        Storage::Sparse(x) => {
            let (columns, stored) = x.row(row);
            indices.extend_from_slice(columns);
            values.extend(stored.iter().map(|value| T::of(value.wide())));
        }
        Storage::Dense(x) => {
            for (column, value) in x.row(row).indexed_iter().filter(|(_, x)| !x.is_zero()) {
                indices.push(column as u32);
                values.push(T::of(value.wide()));
            }
        }
    }
}
