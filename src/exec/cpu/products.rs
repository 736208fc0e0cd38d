//! Products of a block and a factor: `X V`, and `XᵀW` after it in one trip.

use super::back_products::summed_rows;
use super::{Rows, TILE_ROWS};
use crate::kernels::{Strided, Write, add_outer, gather, multiply, scale_rows};
use crate::linalg::{self, TOUCH};
use crate::matrix::{Factor, Panel, PanelMut, padded};
use crate::runtime::{Real, Result, carve, split_by_cost, split_evenly, steps, task_count};
use std::borrow::Cow;
use std::ops::Range;

/// The widest dense tile: at this size it still stays in the second-level cache.
const TILE_COLUMNS: usize = 1024;

/// The operands of [`Rows::fused_product`].
pub struct FusedProduct<'a, T> {
    /// From [`Rows::chunks`].
    pub chunks: &'a [Range<usize>],
    /// V, with a row for each column of X.
    pub forward: Panel<'a, T>,
    /// W, with a row for each row of X, which the trip updates.
    pub own: &'a mut Factor<T>,
    /// Where `XᵀW` goes, with the rows' weights, if it is wanted.
    pub back: Option<&'a mut Factor<T>>,
}

impl<T: Real> Rows<'_, '_, T> {
    /// Tasks for a product with `width` columns and `row_work` more multiply-adds in each row.
    pub fn chunks(&self, width: usize, row_work: usize) -> Vec<Range<usize>> {
        let (rows, columns) = self.shape();
        let stride = padded::<T>(width);
        let Some(x) = self.sparse() else {
            let work = rows * (columns * (stride + TOUCH) + row_work);
            let most =
                if self.is_fused(width) { rows / summed_rows(width) } else { rows / width.max(16) };
            return split_evenly(rows, task_count(work).min(1 << most.max(1).ilog2()), 16);
        };
        let cost = |row| x.layout().work_before(row, stride) + row * (row_work + TOUCH * stride);
        split_by_cost(rows, task_count(cost(rows)).min((rows / width.max(1)).max(1)), cost)
    }

    /// Whether a dense tile serves both products of a trip while it is in the cache.
    fn is_fused(&self, width: usize) -> bool {
        let (rows, columns) = self.shape();
        self.sparse().is_none() && columns <= TILE_COLUMNS && rows >= 4 * summed_rows(width)
    }

    /// `X V`.
    pub fn times(&self, v: Panel<T>) -> Result<Factor<T>> {
        let mut product = Factor::zeros(self.shape().0, v.width())?;
        self.times_and_back(v, &mut product, None)?;
        Ok(product)
    }

    /// `product = X V`, and `back = Xᵀ product` with the rows' weights.
    pub fn times_and_back(
        &self,
        v: Panel<T>,
        product: &mut Factor<T>,
        back: Option<&mut Factor<T>>,
    ) -> Result<()> {
        let chunks = &self.chunks(v.width(), 0);
        let fused = FusedProduct { chunks, forward: v, own: product, back };
        let copy = |(): &mut (), (): &mut (), _, xv: Panel<T>, mut own: PanelMut<T>| {
            own.copy_from(xv);
            Ok(())
        };
        self.fused_product(fused, vec![(); chunks.len()], || Ok(()), copy).map(drop)
    }

    /// Has `update` turn each tile of `X V` into a tile of W, and multiplies W back.
    ///
    /// `update` also gets its thread's scratch, its chunk's entry of `tasks` and the tile's rows.
    pub fn fused_product<Task: Send, Scratch>(
        &self,
        fused: FusedProduct<T>,
        tasks: Vec<Task>,
        make_scratch: impl Fn() -> Result<Scratch> + Sync,
        update: impl Fn(&mut Scratch, &mut Task, Range<usize>, Panel<T>, PanelMut<T>) -> Result<()>
        + Sync,
    ) -> Result<Vec<Task>> {
        let FusedProduct { chunks, forward, own, back } = fused;
        let (columns, width) = (self.shape().1, forward.width());
        let is_fused = back.is_some() && self.is_fused(width);
        let shift = self.offset_times(forward)?;
        let outcomes = self.workers.map_with(
            chunks.iter().zip(own.split(chunks)).zip(tasks),
            || {
                Ok((
                    self.tile_buffer(TILE_COLUMNS)?,
                    Factor::zeros(TILE_ROWS, width)?,
                    make_scratch()?,
                ))
            },
            |(x_buffer, product, scratch), ((chunk, mut own), mut task)| {
                let mut partial = Factor::zeros(if is_fused { columns } else { 0 }, width)?;
                for rows in steps(chunk.clone(), TILE_ROWS) {
                    self.workers.check()?;
                    let mut product = product.scratch(rows.len(), width);
                    let x = self.tile_times(
                        &rows,
                        forward,
                        shift.as_ref(),
                        product.reborrow(),
                        x_buffer,
                    );
                    let mut own = own.slice_mut(rows.start - chunk.start..rows.end - chunk.start);
                    update(scratch, &mut task, rows.clone(), product.view(), own.reborrow())?;
                    if let Some(x) = x.filter(|_| is_fused) {
                        let own = self.weigh_tile(&rows, own.view(), &mut product);
                        multiply(partial.view_mut(), Strided::transposed(x), own, Write::Add);
                    }
                }
                Ok((task, partial))
            },
        )?;
        let (tasks, partials): (Vec<_>, Vec<_>) = outcomes.into_iter().unzip();
        match back {
            Some(back) if is_fused => {
                linalg::sum(back, &Vec::from_iter(&partials), &self.workers)?;
                if self.late_offset().is_some() {
                    self.take_off_offset(self.weigh(own)?.view(), back)?;
                }
            }
            Some(back) => self.transposed_times(self.weigh(own)?.view(), back)?,
            None => {}
        }
        Ok(tasks)
    }

    pub fn tile_buffer(&self, columns: usize) -> Result<Factor<T>> {
        let rows = if self.sparse().is_some() { 0 } else { self.shape().0.min(TILE_ROWS) };
        Factor::zeros(rows, self.shape().1.min(columns))
    }

    /// `out = X V - shift` for some rows. Gives back their last dense tile.
    fn tile_times<'t>(
        &'t self,
        rows: &Range<usize>,
        v: Panel<T>,
        shift: Option<&Factor<T>>,
        mut out: PanelMut<T>,
        buffer: &'t mut Factor<T>,
    ) -> Option<Strided<'t, T>> {
        if let Some(x) = self.sparse() {
            gather(out.reborrow(), x.slice_rows(rows.clone()), v);
            shift.inspect(|shift| add_outer(out, |_| -1.0, shift.view()));
            return None;
        }
        let last = (self.shape().1.saturating_sub(1) / TILE_COLUMNS * TILE_COLUMNS)..self.shape().1;
        for columns in steps(0..last.start, TILE_COLUMNS) {
            let write = Write::first_if(columns.start == 0);
            multiply(out.reborrow(), self.tile(rows, &columns, buffer), v.slice(columns), write);
        }
        let x = self.tile(rows, &last, buffer);
        multiply(out.reborrow(), x, v.slice(last.clone()), Write::first_if(last.start == 0));
        shift.inspect(|shift| add_outer(out, |_| -1.0, shift.view()));
        Some(x)
    }

    /// Hands each tile of `X V` to `take`, with its part of `out`, which has `count` values a row.
    pub fn times_into<U: Send>(
        &self,
        v: Panel<T>,
        out: &mut [U],
        count: usize,
        take: impl Fn(Panel<T>, &mut [U]) + Sync,
    ) -> Result<()> {
        let (width, shift) = (v.width(), self.offset_times(v)?);
        let chunks = self.chunks(width, 0);
        let tasks = chunks.iter().zip(carve(out, chunks.iter().map(|rows| rows.len() * count)));
        let buffers = || Ok((self.tile_buffer(TILE_COLUMNS)?, Factor::zeros(TILE_ROWS, width)?));
        let done = self.workers.map_with(tasks, buffers, |(x_buffer, product), (chunk, out)| {
            for (rows, out) in
                steps(chunk.clone(), TILE_ROWS).zip(out.chunks_mut(TILE_ROWS * count.max(1)))
            {
                self.workers.check()?;
                let mut product = product.scratch(rows.len(), width);
                self.tile_times(&rows, v, shift.as_ref(), product.reborrow(), x_buffer);
                take(product.view(), out);
            }
            Ok(())
        });
        done.map(drop)
    }

    /// The offset times V, as one row.
    fn offset_times(&self, v: Panel<T>) -> Result<Option<Factor<T>>> {
        self.late_offset().map(|offset| self.column_sums(v, |j| offset[j])).transpose()
    }

    /// `Σ weight(i) factor[i]`, as one row.
    pub fn column_sums(
        &self,
        factor: Panel<T>,
        weight: impl Fn(usize) -> f64 + Sync,
    ) -> Result<Factor<T>> {
        let chunks = linalg::chunks(factor.rows(), TOUCH * factor.stride());
        let parts = self.workers.map(chunks, |rows| {
            let weights = Factor::from_fn(1, rows.len(), |_, i| weight(rows.start + i))?;
            let mut sum = Factor::zeros(1, factor.width())?;
            multiply(sum.view_mut(), weights.view(), factor.slice(rows), Write::Add);
            Ok(sum)
        })?;
        let mut total = Factor::default();
        linalg::sum(&mut total, &Vec::from_iter(&parts), &self.workers)?;
        Ok(total)
    }

    /// W with each row times its weight.
    pub fn weigh<'w>(&self, w: &'w Factor<T>) -> Result<Cow<'w, Factor<T>>> {
        let Some(weights) = self.sample_weights else { return Ok(Cow::Borrowed(w)) };
        let mut weighted = Factor::zeros(w.rows(), w.width())?;
        linalg::for_tiles(&mut weighted, 0, &self.workers, |rows, mut tile| {
            tile.copy_from(w.view().slice(rows.clone()));
            scale_rows(tile, &weights[rows]);
        })?;
        Ok(Cow::Owned(weighted))
    }

    /// As [`Self::weigh`], for one tile, with `buffer` to hold the copy if one is needed.
    pub fn weigh_tile<'w>(
        &self,
        rows: &Range<usize>,
        w: Panel<'w, T>,
        buffer: &'w mut PanelMut<T>,
    ) -> Panel<'w, T> {
        let Some(weights) = self.sample_weights else { return w };
        buffer.copy_from(w);
        scale_rows(buffer.reborrow(), &weights[rows.clone()]);
        buffer.view()
    }
}
