//! Rows that belong to batches, in any order: their sums, their scales and their backgrounds.

use super::{Block, HeldW, Rows, Run};
use crate::linalg::{inner, scaled};
use crate::matrix::{Factor, Index, Panel, PanelMut, Storage, with_indices, with_storage};
use crate::passes::{BatchPass, BatchSums, BatchTotals, BatchTotalsOfW};
use crate::runtime::{Partition, Real, Result, TOUCH, expect_shape, zeros};
use std::borrow::Cow;
use std::ops::Range;

/// Rows for each batch that repay a task its own sums by batch.
const ROWS_PER_SUM: usize = 8;

/// `labels`, if there is one for each of `rows` rows, and each is one of `count` batches.
pub fn checked_labels(labels: Option<&[u32]>, rows: usize, count: usize) -> Result<&[u32]> {
    let labels = labels.unwrap_or_default();
    let needed = labels.iter().max().map_or(0, |&last| last as usize + 1);
    expect_shape("The batches", (labels.len(), needed.max(count)), (rows, count))?;
    Ok(labels)
}

impl Block<'_> {
    fn labels(&self, count: usize) -> Result<&[u32]> {
        checked_labels(self.batch_labels, self.matrix.shape().0, count)
    }

    /// The sum of each batch's rows of `w`, with their weights.
    fn sum_by_batch<T: Real>(&self, w: &Factor<T>, count: usize) -> Result<Factor<f64>> {
        let (labels, zero) = (self.labels(count)?, || Factor::<f64>::zeros(count, w.width()));
        let partition = Partition::even(w.rows(), TOUCH * w.view().stride());
        partition.no_shorter_than(ROWS_PER_SUM * count).sum(&self.workers, zero, |sums, rows| {
            let mut sums = sums.view_mut();
            for row in rows {
                let weight = self.sample_weights.map_or(1.0, |weights| weights[row]);
                let pairs = sums.row_mut(labels[row] as usize).iter_mut().zip(w.row(row));
                pairs.for_each(|(sum, value)| *sum += weight * value.wide());
            }
        })
    }
}

impl Run for BatchTotals<'_> {
    fn run(&self, block: &mut Block, totals: &mut BatchSums) -> Result<()> {
        let (labels, (rows, columns)) = (block.labels(self.count)?, block.matrix.shape());
        let weight = |row: usize| block.sample_weights.map_or(1.0, |weights| weights[row]);
        let mut weights = zeros::<f64>(self.count)?;
        (0..rows).for_each(|row| weights[labels[row] as usize] += weight(row));
        // A batch at a time, so that its sums stay in the cache.
        let mut order = Vec::from_iter(0..rows);
        order.sort_by_key(|&row| labels[row]);

        let mut sums = Factor::zeros(columns, self.count)?;
        let mut squares = Factor::zeros(columns, if self.with_squares { self.count } else { 0 })?;
        // No sum crosses a band, so the bands may follow the threads.
        let threads = block.workers.threads_for(2 * TOUCH * block.matrix.stored());
        let bands = match block.matrix.layout() {
            Some(layout) => layout.column_bands(threads),
            None => Partition::balanced(columns, threads, |column| column),
        };
        block.workers.map(bands.split((sums.view_mut(), squares.view_mut())), |(band, out)| {
            let (mut sums, mut squares) = out;
            let mut own = zeros::<[f64; 2]>(band.len())?;
            for batch in order.chunk_by(|&a, &b| labels[a] == labels[b]) {
                for &row in batch {
                    block.workers.check()?;
                    with_storage!(block.matrix, x => add_row(&mut own, (x, row, &band), weight(row)));
                }
                let label = labels[batch[0]] as usize;
                for (j, own) in own.iter_mut().enumerate() {
                    let ([sum, square], gain) =
                        (std::mem::take(own), self.scaling.total_gain(band.start + j));
                    sums.row_mut(j)[label] = sum * gain;
                    if self.with_squares {
                        squares.row_mut(j)[label] = square * gain * gain;
                    }
                }
            }
            Ok(())
        })?;
        *totals = BatchSums { weights, sums, squares };
        Ok(())
    }
}

/// Adds a row's values within a band, and their squares, `weight` times.
fn add_row<U: Real>(
    sums: &mut [[f64; 2]],
    (x, row, band): (Storage<U>, usize, &Range<usize>),
    weight: f64,
) {
    let add = |[sum, squares]: &mut [f64; 2], value: &U| {
        *sum += weight * value.wide();
        *squares += weight * value.wide() * value.wide();
    };
    match x {
        Storage::Dense(x) => {
            let values = x.slice(ndarray::s![row, band.clone()]);
            sums.iter_mut().zip(values).for_each(|(sums, value)| add(sums, value));
        }
        Storage::Sparse(x) => {
            let (columns, values) = x.row_within(row, band);
            with_indices!(columns, columns => for (column, value) in columns.iter().zip(values) {
                add(&mut sums[column.at() - band.start], value);
            });
        }
    }
}

impl<T: Real> Run for BatchTotalsOfW<'_, T> {
    fn run(&self, block: &mut Block, sums: &mut Factor<f64>) -> Result<()> {
        let w = HeldW::take(block, &self.model)?;
        *sums = block.sum_by_batch(&w.current, self.count)?;
        w.put_back(block);
        Ok(())
    }
}

impl<T: Real> Run for BatchPass<'_, T> {
    fn run(&self, block: &mut Block, (sums, by_batch): &mut Self::Sums) -> Result<()> {
        let w = self.pass.update(block, sums, Some(&self.shifts))?;
        *by_batch = block.sum_by_batch(&w.current, self.shifts.rows())?;
        w.put_back(block);
        Ok(())
    }
}

/// What a product takes off each row: its batch's background times the same factor.
pub struct Shifts<'a, T: Real> {
    labels: &'a [u32],
    by_batch: Cow<'a, Factor<T>>,
}

impl<T: Real> Shifts<'_, T> {
    pub fn take_off(&self, rows: &Range<usize>, mut product: PanelMut<T>) {
        for (local, &label) in self.labels[rows.clone()].iter().enumerate() {
            let shift = self.by_batch.view().padded_row(label as usize);
            product.padded_row_mut(local).iter_mut().zip(shift).for_each(|(x, &by)| *x -= by);
        }
    }
}

impl<T: Real> Rows<'_, '_, T> {
    /// The shifts of `X V`: those that the pass brought, or else those of the scaling's backgrounds.
    pub fn shifts_for(&self, v: Panel<T>) -> Result<Option<Shifts<'_, T>>> {
        let by_batch = match (self.shifts, &self.scaling.backgrounds) {
            (Some(shifts), _) => Cow::Borrowed(shifts),
            (None, Some(backgrounds)) => {
                let backgrounds = scaled::<f64, T>(&backgrounds.0, None, &self.workers)?;
                Cow::Owned(inner(backgrounds.view(), v, &self.workers)?.cast()?)
            }
            (None, None) => return Ok(None),
        };
        let labels = checked_labels(self.batch_labels, self.shape().0, by_batch.rows())?;
        Ok(Some(Shifts { labels, by_batch }))
    }
}
