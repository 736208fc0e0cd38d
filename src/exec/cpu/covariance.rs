//! The Gram matrices `XᵀX` and `X Xᵀ`, formed whole.

use super::sparse_covariance::SparseCovariance;
use super::{Block, Run};
use crate::kernels::{Strided, add_widened, multiply_lower, scale_rows, transpose};
use crate::linalg::from_tiles;
use crate::matrix::{Factor, Layout, PanelMut};
use crate::model::Scaling;
use crate::passes::{Covariance, RowGram};
use crate::runtime::{Partition, Real, Result, Workers, steps};
use std::ops::Range;

/// Terms of the sum that are converted and multiplied together.
const DEPTH: usize = 128;
/// More partial sums would cost more in fresh memory than they gain in threads.
const MAX_GROUPS: usize = 32;
/// Terms for each row of the result that repay a group its partial sum.
const TERMS_PER_ROW: usize = 8;
/// Columns that are mirrored together, so that the rows which they come from stay in the cache.
const MIRRORED: usize = 32;
/// What the sparse route pays to list an entry, and to put an entry of the result in its place.
const LISTING_WORK: f64 = 400.0;
const SORTING_WORK: f64 = 200.0;
/// It also visits the result for each tile, at a multiply-add for this many rows.
const ROWS_PER_VISIT: f64 = 200.0;

impl Covariance<'_> {
    /// The multiply-adds of a dense product that take as long as `XᵀX` from the stored entries.
    pub fn sparse_work((rows, columns): (usize, usize), stored: usize) -> f64 {
        let (rows, columns, stored) = (rows as f64, columns as f64, stored as f64);
        stored * (columns + LISTING_WORK)
            + columns * columns * (rows / ROWS_PER_VISIT + SORTING_WORK)
    }

    fn is_sparse_cheaper((rows, columns): (usize, usize), stored: usize) -> bool {
        Self::sparse_work((rows, columns), stored) < rows as f64 * (columns as f64).powi(2) / 2.0
    }
}

impl Run for Covariance<'_> {
    fn run(&self, block: &mut Block, sums: &mut Self::Sums) -> Result<()> {
        fn of<T: Real>(block: &mut Block, scaling: &Scaling) -> Result<Factor<f64>> {
            let mut sum = CovarianceSum::<T>::default();
            sum.add(block, scaling)?;
            sum.finish(&block.workers)
        }
        *sums = if self.is_single { of::<f32> } else { of::<f64> }(block, &self.scaling)?;
        Ok(())
    }
}

/// `XᵀX` of blocks that come in turn, each by the route that is cheaper for it.
#[derive(Default)]
pub struct CovarianceSum<T> {
    sparse: Option<SparseCovariance<T>>,
    dense: Option<Factor<f64>>,
}

impl<T: Real> CovarianceSum<T> {
    /// Every block must have the same columns, and come with the same `scaling`.
    pub fn add(&mut self, block: &mut Block, scaling: &Scaling) -> Result<()> {
        // Stored entries stay uncentred, where a large mean would cost digits.
        let is_mild = scaling.offset.is_none() || scaling.is_offset_mild;
        let suits = |x: &Layout| is_mild && Covariance::is_sparse_cheaper(x.shape(), x.stored());
        let Some(layout) = block.matrix.layout().filter(suits) else {
            self.include(column_gram::<T>(block, scaling)?);
            return Ok(());
        };
        let sum = match &mut self.sparse {
            Some(sum) => sum,
            none => none.insert(SparseCovariance::new(layout, scaling, &block.workers)?),
        };
        let uncentred = Scaling { offset: None, is_offset_mild: false, ..scaling.clone() };
        let x = block.read::<T>(&uncentred)?;
        sum.add(x.sparse().expect("the block has a layout"), x.sample_weights, &x.workers)
    }

    pub fn finish(mut self, workers: &Workers) -> Result<Factor<f64>> {
        if let Some(sparse) = self.sparse.take() {
            self.include(sparse.finish(workers)?);
        }
        Ok(self.dense.unwrap_or_default())
    }

    fn include(&mut self, gram: Factor<f64>) {
        match &mut self.dense {
            Some(sum) => sum.add(&gram),
            none => *none = Some(gram),
        }
    }
}

impl Run for RowGram<'_> {
    fn run(&self, block: &mut Block, sums: &mut Self::Sums) -> Result<()> {
        let form = if self.0.is_single { row_gram::<f32> } else { row_gram::<f64> };
        *sums = form(block, &self.0.scaling)?;
        Ok(())
    }
}

fn column_gram<T: Real>(block: &mut Block, scaling: &Scaling) -> Result<Factor<f64>> {
    let x = block.read::<T>(scaling)?;
    let (rows, columns) = x.shape();
    symmetric_product(rows, columns, &x.workers, |rows, mut tile, _| {
        x.load(&rows, &(0..columns), tile.reborrow());
        if let Some(weights) = x.sample_weights {
            scale_rows(tile, &Vec::from_iter(weights[rows].iter().map(|weight| weight.sqrt())));
        }
    })
}

/// `X Xᵀ`, without the rows' weights.
fn row_gram<T: Real>(block: &mut Block, scaling: &Scaling) -> Result<Factor<f64>> {
    let x = block.read::<T>(scaling)?;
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
    let groups = Partition::even(depth, size * size / 2);
    let groups = groups.at_most(MAX_GROUPS).no_shorter_than(TERMS_PER_ROW * size);
    let bands = workers.threads_for(work).div_ceil(groups.count());
    let bands = Partition::balanced(size, bands, |row| row * row);
    let partial = |_| Factor::<T>::zeros(size, size);
    let mut partials = groups.tasks().map(partial).collect::<Result<Vec<_>>>()?;
    let tasks = groups.tasks().zip(&mut partials).flat_map(|(group, partial)| {
        bands.split(partial.view_mut()).map(move |(band, out)| (group.clone(), band, out))
    });
    let buffers = || Ok((Factor::zeros(depth.min(DEPTH), size)?, Factor::zeros(size, DEPTH)?));
    workers.map_with(tasks, buffers, |(buffer, spare), (group, band, mut out)| {
        // Written before it is read, or the system would map each fresh page twice.
        out.clear();
        for terms in steps(group, DEPTH) {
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
    let mut gram = from_tiles((size, size), size * partials.len(), workers, |rows, mut tile| {
        tile.clear();
        for partial in &partials {
            add_widened(tile.reborrow(), partial.view().slice(rows.clone()));
        }
    })?;
    for columns in steps(0..size, MIRRORED) {
        for row in 0..columns.end {
            for column in columns.start.max(row + 1)..columns.end {
                gram[(row, column)] = gram[(column, row)];
            }
        }
    }
    Ok(gram)
}
