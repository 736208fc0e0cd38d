//! One look at every value, to refuse bad ones and to learn the scale.

use super::{Block, ENTRIES_PER_SUM, Run};
use crate::kernels::scan;
use crate::matrix::{Index, Matrix, Statistics, Storage, with_indices, with_storage};
use crate::passes::Describe;
use crate::runtime::{Partition, Real, Result, TOUCH, Workers};
use ndarray::ArrayView2;
use std::ops::Range;

/// Values that are gathered from a strided row before they are scanned.
const RUN: usize = 4096;

impl Run for Describe {
    fn run(&self, block: &mut Block, sums: &mut Statistics) -> Result<()> {
        let weights = block.sample_weights;
        // Where a value is does not matter to plain statistics, so it reads along the memory.
        let is_plain = self.gain.is_none() && weights.is_none();
        let matrix = match block.matrix {
            Matrix::Single(Storage::Dense(x)) if is_plain => Matrix::Single(along_memory(x)),
            Matrix::Double(Storage::Dense(x)) if is_plain => Matrix::Double(along_memory(x)),
            other => other,
        };
        let (partition, zero) = (by_entries(matrix, 2 * TOUCH), || Ok(Statistics::default()));
        *sums = partition.untiled().sum(&block.workers, zero, |sums, rows| {
            *sums = with_storage!(matrix, x => self.scan_rows(x, rows, weights));
        })?;
        Ok(())
    }
}

impl Describe {
    fn scan_rows<U: Real>(
        &self,
        x: Storage<U>,
        rows: Range<usize>,
        weights: Option<&[f64]>,
    ) -> Statistics {
        let mut statistics = Statistics::default();
        let is_plain = self.gain.is_none() && weights.is_none();
        match x.slice_rows(rows.clone()) {
            Storage::Sparse(x) if is_plain => return scan(x.values()),
            Storage::Dense(x) if is_plain && x.is_standard_layout() => {
                return scan(x.to_slice().expect("the layout is standard"));
            }
            Storage::Dense(x) if is_plain && x.strides()[0] == 1 => {
                for column in x.columns() {
                    statistics.add(&scan(column.to_slice().expect("the stride is 1")), 1.0);
                }
            }
            Storage::Sparse(x) if self.gain.is_none() => {
                for (row, &weight) in weights.map_or(&[][..], |all| &all[rows]).iter().enumerate() {
                    statistics.add(&scan(x.row(row).1), weight);
                }
            }
            _ => {
                let mut values = Vec::new();
                for row in rows {
                    let gain = |column: usize| self.gain.as_ref().map_or(1.0, |gain| gain[column]);
                    let mut flush = |values: &mut Vec<f64>| {
                        statistics.add(&scan(values), weights.map_or(1.0, |weights| weights[row]));
                        values.clear();
                    };
                    for_entries(x, row, |column, value| {
                        values.push(value * gain(column));
                        if values.len() == RUN {
                            flush(&mut values);
                        }
                    });
                    flush(&mut values);
                }
            }
        }
        statistics
    }
}

/// Tasks for a visit to each stored entry, at `entry_work` each.
pub fn by_entries(matrix: Matrix, entry_work: usize) -> Partition {
    let rows = matrix.shape().0;
    Partition::even(rows, entry_work * matrix.stored().div_ceil(rows.max(1)))
}

/// As [`by_entries`], a row at a time, for tasks that each keep sums by column.
pub fn by_columns(matrix: Matrix, entry_work: usize) -> Partition {
    let (rows, columns) = matrix.shape();
    let least_rows = (ENTRIES_PER_SUM * rows).saturating_mul(columns) / matrix.stored().max(1);
    by_entries(matrix, entry_work).no_shorter_than(least_rows).tiled(1)
}

fn along_memory<U>(x: ArrayView2<'_, U>) -> Storage<'_, U> {
    Storage::Dense(if x.t().is_standard_layout() { x.reversed_axes() } else { x })
}

pub fn for_entries<U: Real>(x: Storage<U>, row: usize, mut visit: impl FnMut(usize, f64)) {
    match x {
        Storage::Dense(x) => x.row(row).iter().enumerate().for_each(|(j, x)| visit(j, x.wide())),
        Storage::Sparse(x) => {
            let (columns, values) = x.row(row);
            with_indices!(columns, columns => for (j, x) in columns.iter().zip(values) {
                visit(j.at(), x.wide());
            });
        }
    }
}

/// The row, column and value of the first stored entry that `is_bad`.
pub fn find_entry(
    matrix: Matrix,
    is_bad: impl Fn(f64) -> bool,
    workers: &Workers,
) -> Result<Option<(usize, usize, f64)>> {
    let mut found = None;
    for row in 0..matrix.shape().0 {
        workers.check()?;
        with_storage!(matrix, x => for_entries(x, row, |column, value| {
            if found.is_none() && is_bad(value) {
                found = Some((row, column, value));
            }
        }));
        if found.is_some() {
            break;
        }
    }
    Ok(found)
}
