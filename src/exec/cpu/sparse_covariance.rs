//! `XᵀX` of sparse rows, in work that follows its stored entries.
//!
//! Each entry multiplies a dense copy of its row, as far as the diagonal. The columns are put in
//! falling order of their entries, so that of any two the sparser does the multiplying. Tasks own
//! patches of the result and all see the rows in order, so no partial sums are needed.

use super::Stored;
use crate::kernels::{ColumnLists, add_widened, panel_width};
use crate::linalg::from_tiles;
use crate::matrix::{Factor, Layout};
use crate::model::Scaling;
use crate::runtime::{Partition, Real, Result, TOUCH, Workers, steps, zeros};
use std::ops::Range;

/// Rows that are looked at to order the columns.
const SAMPLED_ROWS: usize = 1024;
/// A tile has enough rows for this many entries in a column, which repay a visit to the result.
const ENTRIES_PER_COLUMN: usize = 12;
/// A dense panel of the fewest rows stays in the first-level cache, and of the most in the second.
const TILE_ROWS: Range<usize> = 64..1024;
/// Entries that are listed together, and summed in the working precision.
const ROUND_ENTRIES: usize = 1 << 20;
/// The rows of a patch: enough to repay its dense panels, and few enough for the cache.
const PATCH_ROWS: Range<usize> = 64..1024;
/// Patches differ in their work, so each thread needs a few.
const PATCHES_PER_THREAD: usize = 4;

/// Some rows of the result, in the columns of one panel.
struct Patch {
    rows: Range<usize>,
    columns: Range<usize>,
    sums: Factor<f64>,
}

/// `Σ x (x - b)ᵀ` over the rows so far, and in a last row `Σ (x - b)ᵀ`, for an offset b. Centring
/// the dense side costs nothing, and keeps the sums small.
pub struct SparseCovariance<T> {
    /// Each column's place in the order of the sums.
    places: Vec<u32>,
    /// In that order, with a row for each panel.
    offset: Factor<T>,
    /// For each panel, the patches from the diagonal down.
    panels: Vec<Vec<Patch>>,
    /// The rows of a full patch, which are a power of two.
    height: usize,
    /// Kept only for their memory.
    tiles: Vec<ColumnLists<T>>,
}

impl<T: Real> SparseCovariance<T> {
    /// Empty sums, for rows like those of `sample`.
    pub fn new(sample: Layout, scaling: &Scaling, workers: &Workers) -> Result<Self> {
        let (size, width) = (sample.shape().1, panel_width::<T>());
        let places = places_by_entries(sample)?;
        let mut offset = Factor::zeros(size.div_ceil(width), width)?;
        for (column, value) in scaling.offset.iter().flatten().enumerate() {
            offset.view_mut().into_values()[places[column] as usize] =
                T::of(value * scaling.total_gain(column));
        }
        // The count of patches may follow the threads, since no sum does.
        let height = size * size.div_ceil(width) / 2 / (PATCHES_PER_THREAD * workers.threads());
        let height = 1 << height.clamp(PATCH_ROWS.start, PATCH_ROWS.end).ilog2();
        let patches_of = |columns: Range<usize>| {
            let patch = |rows: Range<usize>| {
                let sums = Factor::zeros(rows.len(), width)?;
                Ok(Patch { rows, columns: columns.clone(), sums })
            };
            steps(columns.start..size + 1, height).map(patch).collect::<Result<Vec<_>>>()
        };
        let panels = steps(0..size, width).map(patches_of).collect::<Result<_>>()?;
        Ok(Self { places, offset, panels, height, tiles: Vec::new() })
    }

    /// Adds rows that have yet to lose the offset.
    pub fn add(&mut self, x: Stored<T>, weights: Option<&[f64]>, workers: &Workers) -> Result<()> {
        let Self { places, offset, panels, height, tiles } = self;
        let ((rows, size), stored) = (x.layout().shape(), x.layout().stored());
        let (width, workers) = (panel_width::<T>(), &workers.for_work(stored * size));
        let depth = (ENTRIES_PER_COLUMN * size).saturating_mul(rows) / stored.max(1);
        let depth = depth.clamp(TILE_ROWS.start, TILE_ROWS.end);
        // Each tile has a list for every column, however few its entries.
        let listed = |row: usize| x.layout().entries_before(row) + row * (size / depth + 1);
        let rounds = Partition::balanced(rows, listed(rows).div_ceil(ROUND_ENTRIES), listed);
        for round in rounds.tasks() {
            tiles.resize_with(round.len().div_ceil(depth), ColumnLists::default);
            workers.map(steps(round, depth).zip(&mut *tiles), |(rows, tile)| {
                tile.fill(x.tile(&rows)?.csr(), weights.map(|all| &all[rows]), places)
            })?;
            let buffers = || Ok([Factor::zeros(depth, width)?, Factor::zeros(*height, width)?]);
            workers.map_with(panels.iter_mut().flatten(), buffers, |[dense, sums], patch| {
                let mut sums = sums.scratch(patch.rows.len(), width);
                sums.clear();
                for tile in &*tiles {
                    let mut dense = dense.scratch(tile.height(), width);
                    let offset = offset.row(patch.columns.start / width);
                    tile.expand(dense.reborrow(), patch.columns.clone(), offset);
                    tile.add_products(sums.reborrow(), patch.rows.start, dense.view());
                }
                add_widened(patch.sums.view_mut(), sums.view());
                Ok(())
            })?;
        }
        Ok(())
    }

    /// `Σ (x - b) (x - b)ᵀ`, in the columns' own order.
    pub fn finish(self, workers: &Workers) -> Result<Factor<f64>> {
        let Self { places, offset, panels, height, tiles } = self;
        drop(tiles);
        let offset = offset.view().values();
        let (size, width) = (places.len(), panel_width::<T>());
        let sum = |row: usize, column: usize| {
            let patch = &panels[column / width][(row - column / width * width) >> height.ilog2()];
            patch.sums[(row - patch.rows.start, column % width)]
        };
        let totals = Vec::from_iter((0..size).map(|column| sum(size, column)));
        let mut order = Vec::from_iter(0..size);
        order.sort_by_key(|&column| places[column]);
        from_tiles((size, size), 4 * TOUCH * size, workers, |rows, mut tile| {
            // A panel at a time, so that the sums that they read stay in the cache.
            for others in steps(0..size, width) {
                for (local, &own) in places[rows.clone()].iter().enumerate() {
                    let target = tile.row_mut(local);
                    for other in others.clone() {
                        let (row, column) = (other.max(own as usize), other.min(own as usize));
                        target[order[other]] =
                            sum(row, column) - offset[row].wide() * totals[column];
                    }
                }
            }
        })
    }
}

/// Each column's place in falling order of entries, as some of the rows tell it.
fn places_by_entries(layout: Layout) -> Result<Vec<u32>> {
    let (rows, columns) = layout.shape();
    let (mut counts, mut places) = (zeros::<u32>(columns)?, zeros(columns)?);
    for row in (0..rows).step_by(rows.div_ceil(SAMPLED_ROWS)) {
        for column in layout.indices().slice(layout.entries(row)).columns() {
            counts[column] += 1;
        }
    }
    let mut order = Vec::from_iter(0..columns);
    order.sort_by_key(|&column| std::cmp::Reverse(counts[column]));
    for (place, column) in (0..).zip(order) {
        places[column] = place;
    }
    Ok(places)
}
