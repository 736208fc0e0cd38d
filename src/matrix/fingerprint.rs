//! A hash of a matrix's contents, by which to tell that a file has changed between two reads.

use super::{Csr, Matrix, Storage, with_indices, with_storage};
use crate::runtime::{Result, Workers, steps};
use bytemuck::{Pod, cast_slice};
use ndarray::{ArrayView2, s};
use twox_hash::XxHash3_64;

/// The entries in a task. Those of a strided array are gathered first, and should fit the cache.
const TASK_ENTRIES: usize = 1 << 16;

/// The same for equal matrices in the same layout, on any number of threads.
pub fn fingerprint(matrix: Matrix, workers: &Workers) -> Result<u64> {
    let mut parts = with_storage!(matrix, x => match x {
        Storage::Dense(x) => of_dense(x, workers)?,
        Storage::Sparse(x) => of_sparse(x, workers)?,
    });
    parts.push(hash(&<[usize; 2]>::from(matrix.shape())));
    Ok(hash(&parts))
}

fn of_dense<T: Pod + Sync>(x: ArrayView2<T>, workers: &Workers) -> Result<Vec<u64>> {
    let is_by_columns = x.strides()[0].unsigned_abs() < x.strides()[1].unsigned_abs();
    let x = if is_by_columns { x.reversed_axes() } else { x };
    let height = (TASK_ENTRIES / x.ncols().max(1)).max(1);
    let tiles = steps(0..x.nrows(), height).flat_map(|rows| {
        steps(0..x.ncols(), TASK_ENTRIES)
            .map(move |columns| x.slice_move(s![rows.clone(), columns]))
    });
    workers.map(tiles, |tile| {
        let tile = tile.as_standard_layout();
        Ok(hash(tile.as_slice().expect("a standard layout is contiguous")))
    })
}

fn of_sparse<T: Pod + Sync>(x: Csr<T>, workers: &Workers) -> Result<Vec<u64>> {
    let layout = x.layout();
    let mut parts = workers.map(steps(0..layout.stored(), TASK_ENTRIES), |run| {
        let (columns, values) = x.at(run);
        Ok(hash(&[with_indices!(columns, all => hash(all)), hash(values)]))
    })?;
    let pointers = |rows: std::ops::Range<usize>| rows.map(|row| layout.entries_before(row));
    let rows = steps(0..layout.shape().0, TASK_ENTRIES);
    parts.extend(rows.map(|rows| hash(&Vec::from_iter(pointers(rows)))));
    Ok(parts)
}

fn hash<T: Pod>(values: &[T]) -> u64 {
    XxHash3_64::oneshot(cast_slice(values))
}
