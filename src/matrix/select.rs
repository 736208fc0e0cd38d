//! Copies of chosen rows or columns.

use super::{Csr, Index, Matrix, Pattern, Storage, check, with_indices, with_storage};
use crate::runtime::{
    Packed, Partition, Real, Result, Split, TILE_ROWS, Workers, ensure_room, expect_shape, steps,
    zeros,
};
use ndarray::{ArrayView2, ArrayViewMut1};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// What copying an entry to fresh memory costs, counted in multiply-adds.
const COPY_WORK: usize = 32;

/// A matrix, and the rows to take from it.
pub type Choice<'a> = (Matrix<'a>, &'a [usize]);

/// It is sparse if any of the matrices was.
pub struct Selection<T> {
    pub shape: (usize, usize),
    pub pattern: Option<Pattern>,
    pub values: Vec<T>,
}

impl<T: Real> Selection<T> {
    /// The chosen rows, one below another.
    pub fn of(choices: &[Choice], workers: &Workers) -> Result<Self> {
        let columns = choices.first().map_or(0, |(matrix, _)| matrix.shape().1);
        for (matrix, rows) in choices {
            expect_shape("X", matrix.shape(), (reach(rows, matrix.shape().0), columns))?;
        }
        let shape = (choices.iter().map(|(_, rows)| rows.len()).sum(), columns);
        ensure_room(shape.0 as f64 * size_of::<(&Matrix, usize)>() as f64)?;
        let mut rows = Vec::with_capacity(shape.0);
        for (matrix, chosen) in choices {
            rows.extend(chosen.iter().map(|&row| (matrix, row)));
        }
        if choices.iter().all(|(matrix, _)| matrix.layout().is_none()) {
            return Self::dense(shape, workers, |i, copy| {
                with_storage!(rows[i].0, x => if let Storage::Dense(x) = x {
                    let row = x.row(rows[i].1);
                    ArrayViewMut1::from(copy).zip_mut_with(&row, |copy, x| *copy = T::of(x.wide()));
                });
            });
        }
        let length = |i: usize| with_storage!(*rows[i].0, x => stored_in(x, rows[i].1));
        Self::sparse(shape, shape.0, workers, length, |i, indices, values| {
            with_storage!(*rows[i].0, x => copy_stored(x, rows[i].1, indices, values));
        })
    }

    /// The `parts`, one below another.
    pub fn stacked(mut parts: Vec<Self>, workers: &Workers) -> Result<Self> {
        if parts.len() == 1 {
            return Ok(parts.remove(0));
        }
        let rows = Vec::from_iter(0..parts.iter().map(|part| part.shape.0).max().unwrap_or(0));
        let choices = parts.iter().map(|part| Ok((part.matrix()?, &rows[..part.shape.0])));
        Self::of(&choices.collect::<Result<Vec<_>>>()?, workers)
    }

    /// The chosen columns of `x`, in any order and with any repeats.
    pub fn of_columns(x: Storage<T>, columns: &[usize], workers: &Workers) -> Result<Self> {
        let (rows, width) = x.shape();
        expect_shape("X", (rows, width), (rows, reach(columns, width)))?;
        let shape = (rows, columns.len());
        let x = match x {
            Storage::Sparse(x) => x,
            Storage::Dense(x) => {
                return Self::dense(shape, workers, |row, copy| {
                    let row = x.row(row);
                    copy.iter_mut().zip(columns).for_each(|(copy, &column)| *copy = row[column]);
                });
            }
        };
        // Column j of `x` goes to each of `places[starts[j]..starts[j + 1]]`.
        let (mut starts, mut places) = (zeros::<usize>(width + 1)?, zeros::<u32>(columns.len())?);
        for &column in columns {
            starts[column] += 1;
        }
        for column in 0..width {
            starts[column + 1] += starts[column];
        }
        for (place, &column) in columns.iter().enumerate().rev() {
            starts[column] -= 1;
            places[starts[column]] = place as u32;
        }
        let span = |column: usize| starts[column]..starts[column + 1];
        let length = |row: usize| x.row(row).0.columns().map(|column| span(column).len()).sum();
        Self::sparse(shape, x.layout().stored(), workers, length, |row, indices, values| {
            let ((columns, stored), mut end) = (x.row(row), 0);
            for (column, &value) in columns.columns().zip(stored) {
                for &place in &places[span(column)] {
                    (indices[end], values[end]) = (place, value);
                    end += 1;
                }
            }
        })
    }

    pub fn storage(&self) -> Result<Storage<'_, T>> {
        self.storage_as()
    }

    pub fn matrix(&self) -> Result<Matrix<'_>> {
        if T::IS_SINGLE {
            self.storage_as().map(Matrix::Single)
        } else {
            self.storage_as().map(Matrix::Double)
        }
    }

    /// `U` is `T`.
    fn storage_as<U: Real>(&self) -> Result<Storage<'_, U>> {
        let values = bytemuck::cast_slice(&self.values);
        Ok(match &self.pattern {
            Some(pattern) => Storage::Sparse(Csr::new(pattern.layout(), values)?),
            None => Storage::Dense(
                ArrayView2::from_shape(self.shape, values).expect("each entry has a value"),
            ),
        })
    }

    fn dense(
        (rows, columns): (usize, usize),
        workers: &Workers,
        fill: impl Fn(usize, &mut [T]) + Sync,
    ) -> Result<Self> {
        let mut values = zeros::<T>(rows.saturating_mul(columns))?;
        let partition = Partition::by_work(rows, |row| row * columns * COPY_WORK);
        partition.for_each(workers, Packed(&mut values, columns), |rows, Packed(tile, _)| {
            rows.zip(tile.chunks_mut(columns.max(1))).for_each(|(row, copy)| fill(row, copy));
        })?;
        Ok(Self { shape: (rows, columns), pattern: None, values })
    }

    /// Row i has `length(i)` entries, in any order. Finding all the lengths takes `reads`.
    fn sparse(
        shape: (usize, usize),
        reads: usize,
        workers: &Workers,
        length: impl Fn(usize) -> usize + Sync,
        fill: impl Fn(usize, &mut [u32], &mut [T]) + Sync,
    ) -> Result<Self> {
        let mut pointers = zeros::<i64>(shape.0 + 1)?;
        let row_work = COPY_WORK * reads / shape.0.max(1);
        Partition::even(shape.0, row_work).for_each(
            workers,
            &mut pointers[1..],
            |rows, ends| {
                rows.zip(ends).for_each(|(row, end)| *end = length(row).cast_signed() as i64);
            },
        )?;
        for row in 0..shape.0 {
            pointers[row + 1] += pointers[row];
        }

        let before = |row: usize| pointers[row].cast_unsigned() as usize;
        let stored = before(shape.0);
        let (mut indices, mut values) = (zeros::<u32>(stored)?, zeros::<T>(stored)?);
        let partition = Partition::by_work(shape.0, |row| before(row) * COPY_WORK + row * row_work);
        let tasks = partition.split_entries((&mut indices[..], &mut values[..]), before);
        workers.map(tasks, |(rows, mut out)| {
            steps(rows, TILE_ROWS).try_for_each(|rows| {
                for row in rows {
                    let (indices, values) = out.take_rows(before(row + 1) - before(row));
                    fill(row, indices, values);
                }
                workers.check()
            })
        })?;
        Self::checked(shape, (&pointers, &indices), values, workers)
    }

    fn checked(
        shape: (usize, usize),
        (pointers, indices): (&[i64], &[u32]),
        values: Vec<T>,
        workers: &Workers,
    ) -> Result<Self> {
        let sides = [shape.0, shape.1].map(|side| side.cast_signed() as i64);
        let (pattern, sorted) = check(sides, pointers, indices, &values, workers)?;
        Ok(Self { shape, pattern: Some(pattern), values: sorted.unwrap_or(values) })
    }
}

/// A selection on its way from a block: its shape, any pointers and indices, and its values.
type Parts<V> = ((usize, usize), Option<(Vec<i64>, Vec<u32>)>, V);

impl<T: Real> Serialize for Selection<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let structure = self.pattern.as_ref().map(Pattern::layout).map(|layout| {
            let pointers =
                (0..=self.shape.0).map(|row| layout.entries_before(row).cast_signed() as i64);
            (pointers.collect(), layout.indices().columns().map(|column| column as u32).collect())
        });
        Parts::<&[T]>::serialize(&(self.shape, structure, &self.values), serializer)
    }
}

impl<'de, T: Real> Deserialize<'de> for Selection<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (shape, structure, values) = Parts::<Vec<T>>::deserialize(deserializer)?;
        let Some((pointers, indices)) = structure else {
            ArrayView2::from_shape(shape, &values).map_err(de::Error::custom)?;
            return Ok(Self { shape, pattern: None, values });
        };
        Self::checked(shape, (&pointers, &indices), values, &Workers::new(1, None))
            .map_err(de::Error::custom)
    }
}

/// `length`, or more if a position lies beyond it.
fn reach(positions: &[usize], length: usize) -> usize {
    positions.iter().fold(length, |reach, position| reach.max(position.saturating_add(1)))
}

/// How many entries a row stores or, if it is dense, has other than zero.
fn stored_in<U: Real>(x: Storage<U>, row: usize) -> usize {
    match x {
        Storage::Sparse(x) => x.row(row).0.len(),
        Storage::Dense(x) => x.row(row).iter().filter(|x| !x.is_zero()).count(),
    }
}

fn copy_stored<U: Real, T: Real>(x: Storage<U>, row: usize, indices: &mut [u32], values: &mut [T]) {
    match x {
        Storage::Sparse(x) => {
            let (columns, stored) = x.row(row);
            with_indices!(columns, all => for (copy, column) in indices.iter_mut().zip(all) {
                *copy = column.at() as u32;
            });
            values.iter_mut().zip(stored).for_each(|(copy, x)| *copy = T::of(x.wide()));
        }
        Storage::Dense(x) => {
            let entries = x
                .index_axis_move(ndarray::Axis(0), row)
                .into_iter()
                .enumerate()
                .filter(|(_, x)| !x.is_zero());
            for ((index, copy), (column, x)) in indices.iter_mut().zip(values).zip(entries) {
                (*index, *copy) = (column as u32, T::of(x.wide()));
            }
        }
    }
}
