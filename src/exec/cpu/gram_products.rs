//! Products with the Gram matrices `XᵀX` and `X Xᵀ`, which are never formed.
//!
//! A sparse row is multiplied forth and back while it is in the cache. That reads X once instead
//! of twice, and touches nothing as long as its longer side.

use super::Rows;
use crate::kernels::{Centring, add_outer, gather_and_scatter};
use crate::linalg::{self, TOUCH};
use crate::matrix::{Csr, Factor, Panel, padded};
use crate::runtime::{Real, Result, split_by_cost, steps, task_count};

/// Each group of rows needs a partial sum. Together they take at most this for each stored entry.
const BYTES_PER_ENTRY: usize = 6;
/// Fewer groups would leave threads idle; more are made only while they cost next to nothing.
const FEWEST_GROUPS: usize = 4;
const USUAL_GROUPS: usize = 8;
/// A fused product pays if V and a partial sum of this size stay in the second-level cache, or if
/// the scores that it saves are this many times larger than V.
const CACHED_BYTES: usize = 512 << 10;
const LOPSIDED: usize = 8;
/// Rows between checks for cancellation.
const ROWS_PER_CHECK: usize = 1024;

/// What a sparse matrix has yet to lose: a value from each of its columns, or from each row.
#[derive(Clone, Copy)]
enum Offset<'a> {
    OfColumns(&'a [f64]),
    OfRows(&'a [f64]),
}

impl<T: Real> Rows<'_, '_, T> {
    /// Whether [`Self::gram_times`] has no use for a transpose.
    pub fn has_fused_gram(&self, width: usize) -> bool {
        self.sparse().is_none_or(|x| groups(x, width).is_some())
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
        if let Some(x) = self.transposed().filter(|&x| groups(x, u.width()).is_some()) {
            self.fused((x, None), self.late_offset().map(Offset::OfRows), u, &mut out)?;
            return Ok(out);
        }
        self.transposed_times(u, &mut out)?;
        self.times(out.view())
    }

    fn fused(
        &self,
        (x, weights): (Csr<T>, Option<&[f64]>),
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
        let count = groups(x, v.width()).unwrap_or(1);
        let chunks = split_by_cost(x.layout().shape().0, count, |row| cost(x, v.width(), row));
        let parts = self.workers.map(chunks, |chunk| {
            let (mut partial, mut total) =
                (Factor::zeros(v.rows(), v.width())?, Factor::zeros(1, v.width())?);
            let (mut scores, mut run_total) = (total.clone(), total.clone());
            // Written before it is read, or the system would map each fresh page twice.
            partial.view_mut().clear();
            for rows in steps(chunk, ROWS_PER_CHECK) {
                self.workers.check()?;
                let [levels, weights] =
                    [levels, weights].map(|all| all.map(|all| &all[rows.clone()]));
                run_total.view_mut().clear();
                let centring = shift.as_ref().map(|shift| Centring {
                    levels,
                    shift: shift.view(),
                    total: run_total.view_mut(),
                });
                let scores = scores.view_mut().into_values();
                gather_and_scatter(
                    partial.view_mut(),
                    (x.slice_rows(rows), weights),
                    v,
                    centring,
                    scores,
                );
                total.add(&run_total);
            }
            Ok((partial, total))
        })?;
        let (partials, totals): (Vec<_>, Vec<_>) =
            parts.iter().map(|(partial, total)| (partial, total)).unzip();
        linalg::sum(out, &partials, &self.workers)?;
        if offset.is_some() {
            let mut total = Factor::default();
            linalg::sum(&mut total, &totals, &self.workers)?;
            linalg::for_tiles(out, 0, &self.workers, |columns, tile| {
                add_outer(tile, |j| -b(columns.start + j), total.view());
            })?;
        }
        Ok(())
    }
}

/// What the rows before `row` cost.
fn cost<T: Real>(x: Csr<T>, width: usize, row: usize) -> usize {
    let stride = padded::<T>(width);
    2 * x.layout().work_before(row, stride) + row * 2 * TOUCH * stride
}

/// How many groups of rows a fused product is cut into, if it pays and can afford enough.
fn groups<T: Real>(x: Csr<T>, width: usize) -> Option<usize> {
    let (rows, columns) = x.layout().shape();
    let wanted = task_count(cost(x, width, rows));
    let bytes = columns.max(1).saturating_mul(padded::<T>(width) * size_of::<T>());
    let affordable = (BYTES_PER_ENTRY * (x.layout().stored() + rows) / bytes).max(1);
    let count = wanted.min(affordable).min(USUAL_GROUPS.max(affordable / 8));
    let pays = bytes <= CACHED_BYTES || rows >= LOPSIDED * columns;
    (pays && count >= wanted.min(FEWEST_GROUPS)).then(|| 1 << count.ilog2())
}
