//! Products with the Gram matrices `XᵀX` and `X Xᵀ`, which are never formed.
//!
//! A sparse row is multiplied forth and back while it is in the cache. That reads X once instead
//! of twice, and touches nothing as long as its longer side.

use super::back_products::partial_sum;
use super::{Rows, SPARSE_TILE, Stored};
use crate::kernels::{Centring, add_outer, gather_and_scatter};
use crate::linalg;
use crate::matrix::{Factor, Layout, Panel, padded};
use crate::runtime::{Partition, Real, Result, Sums, TOUCH};

/// Each group of rows needs a partial sum. Together they take at most this for each stored entry.
const BYTES_PER_ENTRY: usize = 6;
/// Fewer groups would leave threads idle; more are made only while they cost next to nothing.
const FEWEST_GROUPS: usize = 4;
const USUAL_GROUPS: usize = 8;
/// A fused product pays if V and a partial sum of this size stay in the second-level cache, or if
/// the scores that it saves are this many times larger than V.
const CACHED_BYTES: usize = 512 << 10;
const LOPSIDED: usize = 8;

/// What a sparse matrix has yet to lose: a value from each of its columns, or from each row.
#[derive(Clone, Copy)]
enum Offset<'a> {
    OfColumns(&'a [f64]),
    OfRows(&'a [f64]),
}

impl<T: Real> Rows<'_, '_, T> {
    /// Whether [`Self::gram_times`] has no use for a transpose.
    pub fn has_fused_gram(&self, width: usize) -> bool {
        self.sparse().is_none_or(|x| groups::<T>(x.layout(), width).is_some())
    }

    /// `out = XᵀX V`, with the rows' weights.
    pub fn gram_times(&self, v: Panel<T>, out: &mut Factor<T>) -> Result<()> {
        if let Some(x) = self.sparse().filter(|_| self.has_fused_gram(v.width())) {
            let offset = self.late_offset().map(Offset::OfColumns);
            return self.fused((x, self.sample_weights), offset, v, out);
        }
        self.times_and_back(v, &mut Factor::zeros(self.shape().0, v.width())?, Some(out))
    }

    /// `X Xᵀ U`, without the rows' weights.
    pub fn row_gram_times(&self, u: Panel<T>) -> Result<Factor<T>> {
        let mut out = Factor::default();
        if let Some(x) = self.transposed().filter(|x| groups::<T>(x.layout(), u.width()).is_some())
        {
            self.fused((x.into(), None), self.late_offset().map(Offset::OfRows), u, &mut out)?;
            return Ok(out);
        }
        self.transposed_times(u, &mut out)?;
        self.times(out.view())
    }

    fn fused(
        &self,
        (x, weights): (Stored<T>, Option<&[f64]>),
        offset: Option<Offset>,
        v: Panel<T>,
        out: &mut Factor<T>,
    ) -> Result<()> {
        // The matrix stands for `x - levels bᵀ`, where one of the two vectors is all ones.
        let (levels, b) = match offset {
            Some(Offset::OfColumns(b)) => (None, Some(b)),
            Some(Offset::OfRows(levels)) => (Some(levels), None),
            None => (None, None),
        };
        let b = |column: usize| b.map_or(1.0, |b| b[column]);
        let shift = offset.map(|_| self.column_sums(v, b)).transpose()?;
        let row = || Factor::zeros(1, v.width());
        let zero = || Ok((partial_sum(v.rows(), v.width())?, row()?));
        let groups = groups::<T>(x.layout(), v.width())
            .expect("the caller has found that a fused product pays");
        let groups = if x.is_ready() { groups.tiled(SPARSE_TILE) } else { groups };
        let scratch = || Ok([row()?, row()?]);
        let parts = groups.map(&self.workers, (), scratch, zero, |scratch, sums, rows, ()| {
            let [scores, mut total] = scratch.each_mut().map(Factor::view_mut);
            let [levels, weights] = [levels, weights].map(|all| all.map(|all| &all[rows.clone()]));
            total.clear();
            let centring = (shift.as_ref()).map(|shift| Centring {
                levels,
                shift: shift.view(),
                total: total.reborrow(),
            });
            let tile = x.tile(&rows)?;
            let x = (tile.csr(), weights);
            gather_and_scatter(sums.0.view_mut(), x, v, centring, scores.into_values());
            sums.1.view_mut().add(total.view());
            Ok(())
        })?;
        let (partials, totals): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
        linalg::sum(out, &partials, &self.workers)?;
        if offset.is_some() {
            let total = Factor::total(totals);
            linalg::for_tiles(out, 0, &self.workers, |columns, tile| {
                add_outer(tile, |j| -b(columns.start + j), total.view());
            })?;
        }
        Ok(())
    }
}

/// The groups of rows of a fused product, if it pays and can afford enough of them.
pub(super) fn groups<T: Real>(layout: Layout, width: usize) -> Option<Partition> {
    let ((rows, columns), stride) = (layout.shape(), padded::<T>(width));
    let groups = layout.partition(2 * stride, 2 * TOUCH * stride);
    let bytes = columns.max(1).saturating_mul(stride * size_of::<T>());
    let affordable = (BYTES_PER_ENTRY * (layout.stored() + rows) / bytes).max(1);
    let pays = bytes <= CACHED_BYTES || rows >= LOPSIDED * columns;
    (pays && affordable >= groups.count().min(FEWEST_GROUPS))
        .then(|| groups.at_most(affordable.min(USUAL_GROUPS.max(affordable / USUAL_GROUPS))))
}
