//! The Gram matrices `XᵀX` and `X Xᵀ`, formed whole.

use super::{Block, Rows, Run};
use crate::kernels::{Strided, add_widened, multiply_lower, scale_rows, transpose};
use crate::linalg::for_tiles;
use crate::matrix::{Factor, PanelMut};
use crate::passes::{Covariance, RowGram};
use crate::runtime::{Real, Result, Workers, split_by_cost, split_evenly, steps, task_count};
use std::ops::Range;

/// Terms of the sum that are converted and multiplied together.
const DEPTH: usize = 128;
/// More partial sums would cost more in fresh memory than they gain in threads.
const MAX_GROUPS: usize = 32;

impl Run for Covariance<'_> {
    fn run(&self, block: &mut Block, sums: &mut Self::Sums) -> Result<()> {
        *sums = if self.is_single {
            column_gram(&block.read::<f32>(&self.scaling)?)?
        } else {
            column_gram(&block.read::<f64>(&self.scaling)?)?
        };
        Ok(())
    }
}

impl Run for RowGram<'_> {
    fn run(&self, block: &mut Block, sums: &mut Self::Sums) -> Result<()> {
        let Covariance { scaling, is_single } = &self.0;
        *sums = if *is_single {
            row_gram(&block.read::<f32>(scaling)?)
        } else {
            row_gram(&block.read::<f64>(scaling)?)
        }?;
        Ok(())
    }
}

fn column_gram<T: Real>(x: &Rows<T>) -> Result<Factor<f64>> {
    let (rows, columns) = x.shape();
    symmetric_product(rows, columns, &x.workers, |rows, mut tile, _| {
        x.load(&rows, &(0..columns), tile.reborrow());
        if let Some(weights) = x.sample_weights {
            scale_rows(tile, &Vec::from_iter(weights[rows].iter().map(|weight| weight.sqrt())));
        }
    })
}

/// `X Xᵀ`, without the rows' weights.
fn row_gram<T: Real>(x: &Rows<T>) -> Result<Factor<f64>> {
    let (rows, columns) = x.shape();
    symmetric_product(columns, rows, &x.workers, |columns, tile, spare| {
        let mut upright = spare.scratch(rows, columns.len());
        x.load(&(0..rows), &columns, upright.reborrow());
        transpose(tile, upright.view());
    })
}

/// `AᵀA` for the `depth` by `size` matrix whose rows `load` writes, given a spare buffer.
fn symmetric_product<T: Real>(
    depth: usize,
    size: usize,
    workers: &Workers,
    load: impl Fn(Range<usize>, PanelMut<T>, &mut Factor<T>) + Sync,
) -> Result<Factor<f64>> {
    let work = depth.saturating_mul(size * size) / 2;
    // Each group of terms needs a partial sum. Bands of the result need none and change no bit,
    // but each loads its tiles again, so they only make up for too few groups.
    let groups = task_count(work).min(depth / (8 * size).max(1)).clamp(1, MAX_GROUPS);
    let groups = split_evenly(depth, 1 << groups.ilog2(), 16);
    let bands =
        split_by_cost(size, workers.threads_for(work).div_ceil(groups.len()), |row| row * row);
    let partial = |_| Factor::<T>::zeros(size, size);
    let mut partials = groups.iter().map(partial).collect::<Result<Vec<_>>>()?;
    let tasks = groups.iter().zip(&mut partials).flat_map(|(group, partial)| {
        bands.iter().zip(partial.split(&bands)).map(move |(band, out)| (group, band, out))
    });
    let buffers = || Ok((Factor::zeros(depth.min(DEPTH), size)?, Factor::zeros(size, DEPTH)?));
    workers.map_with(tasks, buffers, |(buffer, spare), (group, band, mut out)| {
        // Written before it is read, or the system would map each fresh page twice.
        out.clear();
        for terms in steps(group.clone(), DEPTH) {
            let mut tile = buffer.scratch(terms.len(), size);
            load(terms, tile.reborrow(), spare);
            for rows in steps(band.clone(), 4 * DEPTH) {
                workers.check()?;
                let left = Strided::transposed(tile.view()).slice_rows(rows.clone());
                let out = out.slice_mut(rows.start - band.start..rows.end - band.start);
                multiply_lower(out, left, tile.view(), rows.start);
            }
        }
        Ok(())
    })?;
    let mut gram = Factor::zeros(size, size)?;
    for_tiles(&mut gram, size * partials.len(), workers, |rows, mut tile| {
        tile.clear();
        for partial in &partials {
            add_widened(tile.reborrow(), partial.view().slice(rows.clone()));
        }
    })?;
    for columns in steps(0..size, 32) {
        for row in 0..columns.end {
            for column in columns.start.max(row + 1)..columns.end {
                gram[(row, column)] = gram[(column, row)];
            }
        }
    }
    Ok(gram)
}
