//! The transpose of a sparse matrix, in parallel.
//!
//! Each thread takes a group of rows. Counting tells it where its entries of each column go.

use super::{Csr, Index, Pattern, fits_narrow, with_indices};
use crate::runtime::{
    Partition, Real, Result, Split, TILE_ROWS, TOUCH, Workers, nothing, steps, zeros,
};
use std::ops::Range;

/// What moving an entry costs, counted in multiply-adds.
const MOVE_WORK: usize = 64;

/// The arrays of the result, which all groups write to, each at positions of its own.
struct Destination<T, I> {
    indices: *mut I,
    values: *mut T,
}

// SAFETY: no position is given to two entries, and nothing is read until all threads are done.
unsafe impl<T: Send, I: Send> Sync for Destination<T, I> {}

pub fn transpose<T: Real>(x: Csr<T>, workers: &Workers) -> Result<(Pattern, Vec<T>)> {
    let is_narrow = fits_narrow(x.layout().shape().0);
    if is_narrow { transpose_as::<T, u16>(x, workers) } else { transpose_as::<T, u32>(x, workers) }
}

/// `I` can hold every row of `x`.
fn transpose_as<T: Real, I: Index>(x: Csr<T>, workers: &Workers) -> Result<(Pattern, Vec<T>)> {
    let layout = x.layout();
    let ((rows, columns), stored) = (layout.shape(), layout.stored());
    // A group keeps a position for each column, and together those must not outweigh the entries.
    let count = workers.threads_for(stored * MOVE_WORK).min(stored / columns.max(1)).max(1);
    let groups = Partition::balanced(rows, count, |row| layout.entries_before(row));

    let no_counts = || zeros::<usize>(columns);
    let mut positions = groups.map(workers, (), nothing, no_counts, |(), counts, rows, ()| {
        with_indices!(layout.slice_rows(rows).indices(), all => for j in all { counts[j.at()] += 1 });
        Ok(())
    })?;
    let pointers = accumulate(&mut positions, columns, workers)?;
    assert_eq!(pointers[columns], stored);

    let (mut indices, mut values) = (zeros::<I>(stored)?, zeros(stored)?);
    let destination = Destination { indices: indices.as_mut_ptr(), values: values.as_mut_ptr() };
    workers.map(groups.tasks().zip(positions), |(rows, mut positions)| {
        positions.iter_mut().zip(&pointers).for_each(|(position, start)| *position += start);
        // SAFETY: the positions are the running counts of these very rows, and end at `stored`.
        unsafe { destination.fill(x, rows, &mut positions, workers) }
    })?;
    // SAFETY: the pointers are running counts, and each column got its rows, which `I` holds,
    // once each and in rising order.
    Ok((unsafe { Pattern::trusted(rows, pointers, indices) }, values))
}

/// Replaces each group's counts by those of all the groups before it. Gives where each column starts.
fn accumulate(counts: &mut [Vec<usize>], columns: usize, workers: &Workers) -> Result<Vec<usize>> {
    let mut pointers = zeros::<usize>(columns + 1)?;
    let bands = Partition::even(columns, 2 * TOUCH * counts.len());
    let mut rests = Vec::from_iter(counts.iter_mut().map(Vec::as_mut_slice));
    let tasks = bands.split(&mut pointers[1..]).map(|(band, totals)| {
        (Vec::from_iter(rests.iter_mut().map(|rest| rest.take_rows(band.len()))), totals)
    });
    workers.map(tasks, |(groups, totals)| {
        for counts in groups {
            for (count, total) in counts.iter_mut().zip(&mut *totals) {
                *total += std::mem::replace(count, *total);
            }
        }
        Ok(())
    })?;
    for column in 0..columns {
        pointers[column + 1] += pointers[column];
    }
    Ok(pointers)
}

impl<T: Real, I: Index> Destination<T, I> {
    /// Moves each entry of `rows` to its column's position, and advances that.
    ///
    /// # Safety
    /// From each position there must be room, of no other thread's, for the column's entries in
    /// `rows`.
    unsafe fn fill(
        &self,
        x: Csr<T>,
        rows: Range<usize>,
        positions: &mut [usize],
        workers: &Workers,
    ) -> Result<()> {
        for run in steps(rows, TILE_ROWS) {
            workers.check()?;
            for row in run {
                let (columns, values) = x.row(row);
                with_indices!(columns, columns => for (column, &value) in columns.iter().zip(values) {
                    let position = &mut positions[column.at()];
                    // SAFETY: the caller's promise.
                    unsafe {
                        self.indices.add(*position).write(I::of(row));
                        self.values.add(*position).write(value);
                    }
                    *position += 1;
                });
            }
        }
        Ok(())
    }
}
