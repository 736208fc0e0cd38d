//! From the caller's three arrays to a [`Pattern`] that kernels can trust.
//!
//! Python may change its arrays while we read them, so each is copied first and the copy is
//! checked.

use super::{Index, Pattern, fits_narrow};
use crate::runtime::{Error, Partition, Real, Result, Workers, ensure_room, steps, zeros};
use crate::simd::dispatch;
use std::ops::Range;

/// The most rows or columns of a sparse matrix: both become `u32` indices, in X or its transpose.
pub const MAX_DIMENSION: i64 = u32::MAX as i64;
/// What checking an entry costs, counted in multiply-adds.
const CHECK_WORK: usize = 16;
/// Indices that are checked while their copy is still in the cache.
const RUN: usize = 4096;

/// Checks a CSR triple.
///
/// If a row's indices are unsorted or repeated, they are sorted, the duplicates are added, and
/// the values in their new order are returned too. Otherwise the caller's values fit the pattern.
pub fn check<T: Real, I: Copy + Into<i64> + Sync, P: Copy + Into<i64>>(
    shape: [i64; 2],
    pointers: &[P],
    indices: &[I],
    values: &[T],
    workers: &Workers,
) -> Result<(Pattern, Option<Vec<T>>)> {
    let (rows, columns) = (dimension(shape, 0)?, dimension(shape, 1)?);
    if values.len() != indices.len() {
        return Err(Error::ValueCount { values: values.len(), indices: indices.len() });
    }
    let pointers = copy_pointers(pointers, rows, indices.len())?;
    let check =
        if fits_narrow(columns) { check_rows::<T, I, u16> } else { check_rows::<T, I, u32> };
    check(columns, pointers, indices, values, workers)
}

/// With the indices copied as `C`, which can hold every column.
fn check_rows<T: Real, I: Copy + Into<i64> + Sync, C: Index>(
    columns: usize,
    mut pointers: Vec<usize>,
    indices: &[I],
    values: &[T],
    workers: &Workers,
) -> Result<(Pattern, Option<Vec<T>>)> {
    let rows = pointers.len() - 1;
    let partition = Partition::by_work(rows, |row| pointers[row] * CHECK_WORK);

    let mut copy = zeros::<C>(indices.len())?;
    let tasks = partition.split_entries(&mut copy[..], |row| pointers[row]);
    let outcomes = workers.map(tasks, |(rows, copy)| {
        // Kept as a value, so that the first bad position is reported on any number of threads.
        Ok(copy_indices(&pointers[rows.start..=rows.end], indices, columns, copy))
    })?;
    let is_sorted = outcomes.into_iter().collect::<Result<Vec<_>>>()?.into_iter().all(|yes| yes);

    let mut sorted_values = None;
    if !is_sorted {
        let sorted = sorted_values.insert(zeros::<T>(values.len())?);
        let tasks = partition.split_entries((&mut copy[..], &mut sorted[..]), |row| pointers[row]);
        let repeats = workers.map(tasks, |(rows, (copy, sorted))| {
            sort_rows(&pointers[rows.start..=rows.end], values, copy, sorted, workers)
        })?;
        if repeats.contains(&true) {
            add_duplicates(&mut pointers, &mut copy, sorted, workers)?;
        }
    }
    // SAFETY: the pointers and indices were checked above, and sorted and merged if need be.
    Ok((unsafe { Pattern::trusted(columns, pointers, copy) }, sorted_values))
}

fn dimension(shape: [i64; 2], axis: usize) -> Result<usize> {
    match shape[axis] {
        length @ ..0 => Err(Error::NegativeDimension { axis, length }),
        length @ 0..=MAX_DIMENSION => Ok(length as usize),
        length => Err(Error::DimensionTooLarge { axis, length, limit: MAX_DIMENSION }),
    }
}

fn copy_pointers<P: Copy + Into<i64>>(
    pointers: &[P],
    rows: usize,
    stored: usize,
) -> Result<Vec<usize>> {
    if pointers.len() != rows + 1 {
        return Err(Error::PointerCount { found: pointers.len(), expected: rows + 1 });
    }
    let mut copy = zeros(pointers.len())?;
    let mut previous = 0;
    for (position, &pointer) in pointers.iter().enumerate() {
        let found = pointer.into();
        if position == 0 && found != 0 {
            return Err(Error::PointerStart { found });
        }
        if found < previous {
            return Err(Error::PointerFalls { position, found, previous });
        }
        (copy[position], previous) = (found as usize, found);
    }
    if usize::try_from(previous) != Ok(stored) {
        return Err(Error::PointerEnd { position: rows, found: previous, stored });
    }
    Ok(copy)
}

/// The entries of each row, counted from the first of these rows.
fn local_entries(pointers: &[usize]) -> impl Iterator<Item = Range<usize>> {
    pointers.windows(2).map(|pair| pair[0] - pointers[0]..pair[1] - pointers[0])
}

/// Copies the indices of some rows, and says whether they rise strictly within each row.
fn copy_indices<I: Copy + Into<i64>, C: Index>(
    pointers: &[usize],
    indices: &[I],
    columns: usize,
    copy: &mut [C],
) -> Result<bool> {
    let indices = &indices[pointers[0]..][..copy.len()];
    let mut falls = 0;
    for run in steps(0..copy.len(), RUN) {
        let with_previous = run.start.saturating_sub(1)..run.end;
        let (largest, run_falls) = dispatch!(_isa => {
            narrow(&indices[run.clone()], &mut copy[run.clone()]);
            describe_run(&copy[with_previous.clone()])
        });
        if largest.at() >= columns {
            let at = run.clone().find(|&at| copy[at].at() >= columns).unwrap_or(run.start);
            let (position, found) = (pointers[0] + at, indices[at].into());
            return Err(Error::IndexOutOfRange { position, found, length: columns });
        }
        falls += run_falls;
    }
    // The only falls in a sorted matrix are from the end of one row to the start of the next.
    // Counted without a branch, which rows of no or one entry would make unpredictable.
    #[allow(clippy::needless_bitwise_bool)]
    let falls_at_start = |entries: Range<usize>| {
        let at = entries.start.min(copy.len() - 1);
        usize::from(
            (entries.start > 0) & !entries.is_empty() & (copy[at] <= copy[at.saturating_sub(1)]),
        )
    };
    Ok(falls == 0 || falls == local_entries(pointers).map(falls_at_start).sum::<usize>())
}

/// An index that does not fit becomes one that is out of range.
#[inline(always)]
fn narrow<I: Copy + Into<i64>, C: Index>(indices: &[I], copy: &mut [C]) {
    for (target, &index) in copy.iter_mut().zip(indices) {
        *target = C::try_from(index.into()).unwrap_or(C::BEYOND);
    }
}

/// The largest index, and how many are not above the one before.
#[inline(always)]
fn describe_run<C: Index>(indices: &[C]) -> (C, usize) {
    let (mut largest, mut falls) = (indices[0], 0_u32);
    for at in 1..indices.len() {
        largest = largest.max(indices[at]);
        falls += u32::from(indices[at] <= indices[at - 1]);
    }
    (largest, falls as usize)
}

/// Sorts each row by column, and says whether any row holds a column twice.
fn sort_rows<T: Real, C: Index>(
    pointers: &[usize],
    values: &[T],
    indices: &mut [C],
    sorted: &mut [T],
    workers: &Workers,
) -> Result<bool> {
    let values = &values[pointers[0]..];
    let longest = local_entries(pointers).map(|entries| entries.len()).max().unwrap_or(0);
    ensure_room((longest * size_of::<(C, T)>()) as f64)?;
    let mut row = Vec::with_capacity(longest);
    let mut repeats = false;
    for entries in local_entries(pointers) {
        workers.check()?;
        row.clear();
        row.extend(entries.clone().map(|entry| (indices[entry], values[entry])));
        row.sort_unstable_by_key(|&(column, _)| column);
        for (entry, &pair) in entries.zip(&row) {
            (indices[entry], sorted[entry]) = pair;
        }
        repeats |= row.windows(2).any(|pair| pair[0].0 == pair[1].0);
    }
    Ok(repeats)
}

fn add_duplicates<T: Real, C: Index>(
    pointers: &mut [usize],
    indices: &mut Vec<C>,
    values: &mut Vec<T>,
    workers: &Workers,
) -> Result<()> {
    let (mut start, mut kept) = (0, 0);
    for pointer in &mut pointers[1..] {
        workers.check()?;
        for entry in start..*pointer {
            let value = values[entry];
            if entry > start && indices[entry] == indices[kept - 1] {
                values[kept - 1] += value;
            } else {
                (indices[kept], values[kept]) = (indices[entry], value);
                kept += 1;
            }
        }
        start = std::mem::replace(pointer, kept);
    }
    indices.truncate(kept);
    values.truncate(kept);
    Ok(())
}
