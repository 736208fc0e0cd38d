//! The walk over a block's entries that sums a divergence's gradient, by rows or by columns.

use super::{Rows, Stored};
use crate::kernels::{
    EntryFactors, EntrySums, PriorTerms, Strided, Write, dense_terms, gather_terms, multiply,
    scatter_terms, transpose,
};
use crate::linalg::RatioStep;
use crate::matrix::{ColumnTotals, Factor, Panel, PanelMut, Tallies, Weighted, padded};
use crate::model::{Loss, Terms};
use crate::runtime::{Partition, Real, Result, Sums, TILE_ROWS, TOUCH, add_fields, nothing, steps};
use ndarray::ArrayView2;
use std::borrow::Cow;
use std::ops::Range;

/// Bytes in a row of a dense tile, so that the tiles of X and of W H stay near the core together.
const TILE_BYTES: usize = 1024;
/// Dense rows that repay a task the transposing of H.
const TASK_ROWS: usize = 48;

/// The entries of a block under one model.
pub struct Entries<'a, T> {
    pub x: &'a Rows<'a, 'a, T>,
    pub h: Panel<'a, T>,
    pub loss: Loss,
    pub terms: Terms,
}

/// What a visit to the rows finds.
pub struct Visited {
    /// Before the step.
    pub loss: f64,
    /// Of W, before and after it.
    pub totals: [ColumnTotals; 2],
    /// If W has a prior, its deviations before the step, and the sums for its means after it.
    pub deviations: Tallies<4>,
    pub means: Tallies<2>,
}

impl Sums for Visited {
    add_fields!(loss, totals, deviations, means);
}

/// Which of the numerator and the denominator a walk must multiply by a factor. As a number, how
/// many are passed over.
#[derive(Clone, Copy)]
pub(super) enum Needed {
    Both,
    Denominator,
    Neither,
}

/// One thread's dense tiles.
pub(super) struct Tiles<T> {
    x: Factor<T>,
    weights: Factor<T>,
    y: Factor<T>,
    h: Factor<T>,
    /// Which columns of H `h` holds, transposed.
    columns: Range<usize>,
}

impl<T: Real> Entries<'_, T> {
    const TILE_COLUMNS: usize = TILE_BYTES / size_of::<T>();

    pub(super) fn sparse(&self) -> Option<Weighted<Stored<'_, T>>> {
        self.x.weighted(Rows::sparse).filter(|_| self.loss.is_sparse())
    }

    pub(super) fn tiles(&self) -> Result<Tiles<T>> {
        let ((rows, columns), is_dense) = (self.x.shape(), self.sparse().is_none());
        let tile =
            |rows| Factor::zeros(if is_dense { rows } else { 0 }, columns.min(Self::TILE_COLUMNS));
        let rows = rows.min(TILE_ROWS);
        let weights = tile(self.x.entry_weights().map_or(0, |_| rows))?;
        Ok(Tiles {
            x: tile(rows)?,
            weights,
            y: tile(rows)?,
            h: tile(self.h.width())?,
            columns: 0..0,
        })
    }

    /// The numerators and the denominators of a dense tile, given its rows of W.
    fn gradient<'t>(
        &self,
        tiles: &'t mut Tiles<T>,
        (rows, columns): (&Range<usize>, &Range<usize>),
        w: Panel<T>,
        losses: Option<&mut [f64]>,
    ) -> [PanelMut<'t, T>; 2] {
        let mut h = tiles.h.scratch(w.width(), columns.len());
        if tiles.columns != *columns {
            transpose(h.reborrow(), self.h.slice(columns.clone()));
            tiles.columns = columns.clone();
        }
        let [mut x, mut y] =
            [&mut tiles.x, &mut tiles.y].map(|all| all.scratch(rows.len(), columns.len()));
        let source = self.x.own_tile(rows, columns);
        if source.is_none() {
            self.x.load(rows, columns, x.reborrow());
        }
        let weights = self.x.entry_weights().map(|weights| {
            weights.own_tile(rows, columns).unwrap_or_else(|| {
                let mut tile = tiles.weights.scratch(rows.len(), columns.len());
                weights.load(rows, columns, tile.reborrow());
                tile.into_view().array()
            })
        });
        // The normal equations of plain squares do not depend on the model.
        if losses.is_some() || !(self.terms.as_squares && self.terms.divergence.is_squared()) {
            multiply(y.reborrow(), w, h.view(), Write::Replace);
        }
        let source = source.map(ArrayView2::reborrow);
        dense_terms(self.terms, [source, weights], x.reborrow(), y.reborrow(), losses);
        [x, y]
    }

    /// Tasks for sums by row, in which the denominators multiply a factor of this `width`.
    pub(super) fn partition(&self, width: usize) -> Partition {
        let ((n, m), strides) = (self.x.shape(), self.h.stride() + padded::<T>(width));
        match self.sparse() {
            Some(x) => x.values.layout().partition(strides, 4 * TOUCH * strides),
            None => Partition::even(n, m * (strides + 2 * TOUCH)).no_shorter_than(TASK_ROWS),
        }
    }

    /// One thread's dense tiles, and room for the numerators and denominators of a tile's rows.
    pub(super) fn scratch(&self) -> Result<(Tiles<T>, [Factor<T>; 2])> {
        let sums = || Factor::zeros(TILE_ROWS, self.h.width());
        Ok((self.tiles()?, [sums()?, sums()?]))
    }

    /// Applies `step` to W, if given. The loss is found only if the sums of H's components are given.
    pub fn visit_rows(
        &self,
        prior: Option<PriorTerms<T>>,
        w: &mut Factor<T>,
        previous: Option<&mut Factor<T>>,
        step: Option<&RatioStep<T>>,
        component_sums: Option<&[f64]>,
    ) -> Result<Visited> {
        let (x, k, has_denominator) = (self.x, w.width(), !self.loss.has_constant_denominator());
        let needed = if step.is_some() { Needed::Both } else { Needed::Neither };
        let tally = |()| vec![0.0; prior.map_or(0, |_| k)];
        let zero = || {
            let (deviations, means) = ([(); 4].map(tally), [(); 2].map(tally));
            Ok(Visited { loss: 0.0, totals: [k; 2].map(ColumnTotals::new), deviations, means })
        };
        let (out, scratch) = ((w.view_mut(), previous.map(Factor::view_mut)), || self.scratch());
        let partition = self.partition(k);
        let mut visited =
            partition.reduce(&x.workers, out, scratch, zero, |scratch, found, rows, out| {
                let ((tiles, sums), (mut w, previous)) = (scratch, out);
                let [mut numerator, mut denominator] =
                    sums.each_mut().map(|all| all.scratch(rows.len(), k));
                if let Some(step) = step {
                    step.accelerate(w.reborrow(), previous, x.w_mask.slice(rows.clone()));
                }
                if component_sums.is_some() {
                    found.totals[0]
                        .include(w.view(), x.weigh_tile(&rows, w.view(), &mut denominator));
                }
                let sums = EntrySums {
                    numerator: numerator.reborrow(),
                    denominator: has_denominator.then(|| denominator.reborrow()),
                };
                let mut losses = [0.0; TILE_ROWS];
                let wanted = component_sums.map(|_| &mut losses[..]);
                self.sum_rows(tiles, &rows, (w.view(), [self.h; 2]), sums, needed, wanted)?;
                found.loss +=
                    rows.clone().zip(losses).map(|(i, loss)| x.weight(i) * loss).sum::<f64>();

                let prior = prior.map(|all| all.slice(rows.clone()));
                if let Some(prior) = prior {
                    prior.add_deviations(&mut found.deviations, w.view());
                    let tiles = [w.reborrow(), numerator.reborrow(), denominator.reborrow()];
                    prior.add_gradient(tiles, step.map_or(1.0, |step| step.rule.exponent));
                }
                if let Some(step) = step {
                    let parts = [numerator.reborrow(), denominator.reborrow()];
                    step.apply(w.reborrow(), parts, has_denominator, x.w_mask.slice(rows.clone()));
                }
                if let Some(prior) = prior {
                    prior.add_means(&mut found.means, w.view());
                }
                found.totals[1].include(w.view(), x.weigh_tile(&rows, w.view(), &mut numerator));
                Ok(())
            })?;
        if let Some(sums) = component_sums.filter(|_| !has_denominator && self.sparse().is_some()) {
            // The sum of W H over all entries, where only the stored ones were visited.
            visited.loss +=
                visited.totals[0].sums.iter().zip(sums).map(|(w, h)| w * h).sum::<f64>();
        }
        Ok(visited)
    }

    /// The denominators times `summed`, which has the shape of Hᵀ.
    pub fn push_rows(&self, w: &Factor<T>, summed: Panel<T>) -> Result<Factor<T>> {
        let (mut out, scratch) = (Factor::zeros(w.rows(), w.width())?, || self.scratch());
        let (partition, workers) = (self.partition(w.width()), &self.x.workers);
        partition.reduce(workers, out.view_mut(), scratch, nothing, |scratch, (), rows, out| {
            let (tiles, [numerator, _]) = scratch;
            let numerator = numerator.scratch(rows.len(), w.width());
            let sums = EntrySums { numerator, denominator: Some(out) };
            let factors = (w.view().slice(rows.clone()), [summed; 2]);
            self.sum_rows(tiles, &rows, factors, sums, Needed::Denominator, None)
        })?;
        Ok(out)
    }

    /// The two parts of some rows' gradient times `summed`, which have the rows of Hᵀ, and their losses.
    pub(super) fn sum_rows(
        &self,
        tiles: &mut Tiles<T>,
        rows: &Range<usize>,
        (w, summed): (Panel<T>, [Panel<T>; 2]),
        mut sums: EntrySums<T>,
        needed: Needed,
        mut losses: Option<&mut [f64]>,
    ) -> Result<()> {
        sums.clear();
        if let Some(x) = self.sparse() {
            let factors = EntryFactors { rows: w, columns: self.h, summed };
            return x.with_tile(rows, |x| gather_terms(self.terms, x, factors, sums, losses));
        }
        for columns in steps(0..self.x.shape().1, Self::TILE_COLUMNS) {
            self.x.workers.check()?;
            let gradient = self.gradient(tiles, (rows, &columns), w, losses.as_deref_mut());
            for ((out, gradient), summed) in
                sums.each().zip(gradient).zip(summed).skip(needed as usize)
            {
                multiply(out, gradient.view(), summed.slice(columns.clone()), Write::Add);
            }
        }
        Ok(())
    }

    /// The gradient, transposed, times W with the rows' weights.
    pub fn sum_columns(&self, w: &Factor<T>, outs: [&mut Factor<T>; 2]) -> Result<()> {
        self.sum_columns_of(w, [w, w], outs, Needed::Both)
    }

    /// The denominators, transposed, times `summed` with the rows' weights. It has the shape of W.
    pub fn push_columns(
        &self,
        w: &Factor<T>,
        summed: &Factor<T>,
        out: &mut Factor<T>,
    ) -> Result<()> {
        self.sum_columns_of(w, [summed; 2], [&mut Factor::default(), out], Needed::Denominator)
    }

    /// The two parts of the gradient, transposed, times `summed` with the rows' weights.
    pub(super) fn sum_columns_of(
        &self,
        w: &Factor<T>,
        summed: [&Factor<T>; 2],
        [numerator, denominator]: [&mut Factor<T>; 2],
        needed: Needed,
    ) -> Result<()> {
        let (k, has_denominator, workers) =
            (w.width(), !self.loss.has_constant_denominator(), &self.x.workers);
        let first = self.x.weigh(summed[0])?;
        let is_same = std::ptr::eq(summed[0], summed[1]);
        let second = if is_same { Cow::Borrowed(&*first) } else { self.x.weigh(summed[1])? };
        let (w, summed) = (w.view(), [first.view(), second.view()]);
        let strides = summed[0].stride() + summed[1].stride();
        numerator.ensure_shape(self.h.rows(), k)?;
        denominator
            .ensure_shape(if has_denominator { self.h.rows() } else { 0 }, second.width())?;
        let Some(x) = self.sparse() else {
            let outs =
                &mut [numerator, denominator][needed as usize..=usize::from(has_denominator)];
            let (width, tiles) = (Self::TILE_COLUMNS, || self.tiles());
            return self.x.sum_over_tiles(outs, width, tiles, |tiles, rows, band, outs| {
                let gradient = self.gradient(tiles, (rows, band), w.slice(rows.clone()), None);
                let parts = gradient.iter().zip(summed).skip(needed as usize);
                for (out, (gradient, summed)) in outs.iter_mut().zip(parts) {
                    let gradient = Strided::transposed(gradient.view());
                    multiply(out.reborrow(), gradient, summed.slice(rows.clone()), Write::Add);
                }
            });
        };
        if let Some(transposed) = self.x.weighted(Rows::transposed) {
            let denominator = has_denominator.then(|| denominator.view_mut());
            let out = EntrySums { numerator: numerator.view_mut(), denominator };
            let partition = transposed.values.layout().partition(strides, 2 * TOUCH * strides);
            return partition.for_each(workers, out, |columns, mut sums| {
                sums.clear();
                let factors =
                    EntryFactors { rows: self.h.slice(columns.clone()), columns: w, summed };
                let entries = transposed.map(|all| all.slice_rows(columns.clone()));
                gather_terms(self.terms, entries, factors, sums, None);
            });
        }
        let outs = &mut [numerator, denominator][..=usize::from(has_denominator)];
        self.x.scatter_into(outs, |rows, band, outs| {
            let (w, summed) = (w.slice(rows.clone()), summed.map(|all| all.slice(rows.clone())));
            let (factors, mut outs) = (
                EntryFactors { rows: w, columns: self.h, summed },
                outs.iter_mut().map(PanelMut::reborrow),
            );
            let sums = EntrySums {
                numerator: outs.next().expect("there is one"),
                denominator: outs.next(),
            };
            x.with_tile(rows, |x| scatter_terms(self.terms, x, band, factors, sums))
        })
    }
}
