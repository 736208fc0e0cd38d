//! Products of a block and a factor: `X V`, and `XᵀW` after it in one trip.

use super::back_products::{partial_sum, summed_rows};
use super::gram_products::groups;
use super::{Rows, StoredTile};
use crate::kernels::{Strided, Write, add_outer, gather, multiply, scale_rows, scatter};
use crate::linalg;
use crate::matrix::{Factor, Panel, PanelMut, padded};
use crate::runtime::{
    Packed, Partition, Real, Result, Split, Sums, TILE_ROWS, TOUCH, nothing, steps,
};
use std::borrow::Cow;
use std::ops::Range;

/// The widest dense tile: at this size it still stays in the second-level cache.
const TILE_COLUMNS: usize = 1024;

/// The operands of [`Rows::fused_product`].
pub struct FusedProduct<'a, T> {
    /// What the update of a row costs.
    pub row_work: usize,
    /// V, with a row for each column of X.
    pub forward: Panel<'a, T>,
    /// W, with a row for each row of X, which the trip updates.
    pub own: &'a mut Factor<T>,
    /// Where `XᵀW` goes, with the rows' weights, if it is wanted.
    pub back: Option<&'a mut Factor<T>>,
}

enum Tile<'a, T: Real> {
    Dense(Strided<'a, T>),
    Sparse(StoredTile<'a, T>),
}

impl<T: Real> Rows<'_, '_, T> {
    /// Tasks for a product with `width` columns and `row_work` more multiply-adds in each row.
    pub fn partition(&self, width: usize, row_work: usize) -> Partition {
        let ((rows, columns), stride) = (self.shape(), padded::<T>(width));
        let partition = match self.sparse() {
            Some(x) => x.layout().partition(stride, row_work + TOUCH * stride),
            None => Partition::even(rows, columns * (stride + TOUCH) + row_work),
        };
        partition.no_shorter_than(if self.is_fused(width) { summed_rows(width) } else { width })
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
        let fused = FusedProduct { row_work: 0, forward: v, own: product, back };
        self.fused_product(fused, (), nothing, nothing, |(), (), _, xv, (mut own, ())| {
            own.copy_from(xv);
            Ok(())
        })
    }

    /// Has `update` turn each tile of `X V` into a tile of W, and multiplies W back. The rest is as
    /// in [`Partition::reduce`].
    pub fn fused_product<O: Split, S, R: Sums + Send>(
        &self,
        FusedProduct { row_work, forward, own, back }: FusedProduct<T>,
        out: O,
        scratch: impl Fn() -> Result<S> + Sync,
        zero: impl Fn() -> Result<R> + Sync,
        update: impl Fn(&mut S, &mut R, Range<usize>, Panel<T>, (PanelMut<T>, O)) -> Result<()> + Sync,
    ) -> Result<R> {
        let (columns, width, workers) = (self.shape().1, forward.width(), &self.workers);
        let scatters = self.sparse().filter(|_| back.is_some() && self.transposed().is_none());
        let groups = scatters.and_then(|x| groups::<T>(x.layout(), width));
        let is_fused = groups.is_some() || (back.is_some() && self.is_fused(width));
        let partition = groups.unwrap_or_else(|| self.partition(width, row_work));
        let (shift, shifts) = (self.offset_times(forward)?, self.shifts_for(forward)?);
        let scratch = || Ok((self.product_buffers(width)?, scratch()?));
        let zero = || Ok((zero()?, partial_sum(if is_fused { columns } else { 0 }, width)?));
        // A product that comes afterwards needs W with the rows' weights.
        let weighs = !is_fused && back.is_some() && self.sample_weights.is_some();
        let mut weighted = weighs.then(|| Factor::zeros(own.rows(), width)).transpose()?;
        let out = ((own.view_mut(), weighted.as_mut().map(Factor::view_mut)), out);
        let (sum, total) =
            partition.reduce(workers, out, scratch, zero, |scratch, sums, rows, out| {
                let ((buffers, scratch), (sum, partial)) = (scratch, sums);
                let ((mut own, weighted), out) = out;
                let (mut product, x) = self.tile_times(&rows, forward, shift.as_ref(), buffers)?;
                shifts.as_ref().inspect(|shifts| shifts.take_off(&rows, product.reborrow()));
                update(scratch, sum, rows.clone(), product.view(), (own.reborrow(), out))?;
                if is_fused {
                    let (own, partial) =
                        (self.weigh_tile(&rows, own.view(), &mut product), partial.view_mut());
                    match x {
                        Tile::Dense(x) => {
                            multiply(partial, Strided::transposed(x), own, Write::Add);
                        }
                        Tile::Sparse(x) => scatter(partial, x.csr(), &(0..columns), own),
                    }
                } else if let Some(mut weighted) = weighted {
                    self.weigh_tile(&rows, own.view(), &mut weighted);
                }
                Ok(())
            })?;
        match back {
            Some(back) if is_fused => {
                *back = total;
                if self.late_offset().is_some() {
                    self.take_off_offset(self.weigh(own)?.view(), back)?;
                }
            }
            Some(back) => self.transposed_times(weighted.as_ref().unwrap_or(own).view(), back)?,
            None => {}
        }
        Ok(sum)
    }

    /// For a tile of X and a tile of its product with `width` columns.
    fn product_buffers(&self, width: usize) -> Result<[Factor<T>; 2]> {
        Ok([self.tile_buffer(TILE_COLUMNS)?, Factor::zeros(TILE_ROWS, width)?])
    }

    pub fn tile_buffer(&self, columns: usize) -> Result<Factor<T>> {
        let rows = if self.sparse().is_some() { 0 } else { self.shape().0.min(TILE_ROWS) };
        Factor::zeros(rows, self.shape().1.min(columns))
    }

    /// `X V - shift` for some rows, and their tile: the last, if they are dense.
    fn tile_times<'t>(
        &'t self,
        rows: &Range<usize>,
        v: Panel<T>,
        shift: Option<&Factor<T>>,
        [buffer, out]: &'t mut [Factor<T>; 2],
    ) -> Result<(PanelMut<'t, T>, Tile<'t, T>)> {
        let mut out = out.scratch(rows.len(), v.width());
        let last_tile = if let Some(x) = self.sparse() {
            let tile = x.tile(rows)?;
            gather(out.reborrow(), tile.csr(), v);
            Tile::Sparse(tile)
        } else {
            let last = (v.rows().saturating_sub(1) / TILE_COLUMNS * TILE_COLUMNS)..v.rows();
            for columns in steps(0..last.start, TILE_COLUMNS) {
                let (x, write) =
                    (self.tile(rows, &columns, buffer), Write::first_if(columns.start == 0));
                multiply(out.reborrow(), x, v.slice(columns), write);
            }
            let x = self.tile(rows, &last, buffer);
            multiply(out.reborrow(), x, v.slice(last.clone()), Write::first_if(last.start == 0));
            Tile::Dense(x)
        };
        shift.inspect(|shift| add_outer(out.reborrow(), |_| -1.0, shift.view()));
        Ok((out, last_tile))
    }

    /// Hands each tile of `X V` to `take`, with its part of `out`, which has `count` values a row.
    pub fn times_into<U: Send>(
        &self,
        v: Panel<T>,
        out: &mut [U],
        count: usize,
        take: impl Fn(Panel<T>, &mut [U]) + Sync,
    ) -> Result<()> {
        let (partition, shift) = (self.partition(v.width(), 0), self.offset_times(v)?);
        let (out, buffers) = (Packed(out, count), || self.product_buffers(v.width()));
        partition.reduce(&self.workers, out, buffers, nothing, |buffers, (), rows, out| {
            take(self.tile_times(&rows, v, shift.as_ref(), buffers)?.0.view(), out.0);
            Ok(())
        })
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
        let partition = Partition::even(factor.rows(), TOUCH * factor.stride()).untiled();
        let zero = || Factor::zeros(1, factor.width());
        partition.reduce(&self.workers, (), nothing, zero, |(), sum, rows, ()| {
            let weights = Factor::from_fn(1, rows.len(), |_, i| weight(rows.start + i))?;
            multiply(sum.view_mut(), weights.view(), factor.slice(rows), Write::Add);
            Ok(())
        })
    }

    /// W with each row times its weight.
    pub fn weigh<'w>(&self, w: &'w Factor<T>) -> Result<Cow<'w, Factor<T>>> {
        let Some(weights) = self.sample_weights else { return Ok(Cow::Borrowed(w)) };
        linalg::with_scaled_rows(w, 0, &self.workers, |row| weights[row]).map(Cow::Owned)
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
