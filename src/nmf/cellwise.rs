//! The multiplicative half-step for any β, which must visit the model's value in each cell.

use super::objective::{Loss, Model, Penalty, column_totals};
use super::quadratic::quadratic_loss;
use super::weights::Weights;
use crate::error::Result;
use crate::kernels::{
    CellFactors, CellSums, ColumnTotals, Floor, Rescale, Strided, Terms, Write, accelerate,
    dense_terms, gather_terms, multiply, rescale, scatter_terms, transpose,
};
use crate::matrix::{Csr, Factor, Panel, PanelMut, padded};
use crate::parallel::{Workers, split_evenly, steps, task_count};
use crate::simd::Real;
use crate::source::{Block, Pass, Rows, Sums, TILE_ROWS};
use crate::tall::{self, TOUCH, inner};
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// Bytes in a row of a dense tile, so that the tiles of X and of W H stay near the core together.
const TILE_BYTES: usize = 512;
/// A loss below this share of `‖X‖²` has lost too many digits to be taken from Gram matrices.
pub const CANCELLED: f64 = 1e-6;

/// A multiplicative update of either factor.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Update {
    pub exponent: f64,
    /// What stands in for a denominator of zero.
    pub empty: f64,
    /// A smaller result becomes zero.
    pub flush: f64,
    /// Its size, and the share of a row that its [`Floor`] keeps spread over the components.
    pub momentum: Option<(f64, f64)>,
}

/// An [`Update`] laid out for one penalty.
struct Step<T> {
    rule: Rescale<T>,
    momentum: Option<(f64, Floor<T>)>,
}

impl<T: Real> Step<T> {
    /// `other_sums` are the column sums of the other factor.
    fn new(update: &Update, loss: Loss, penalty: &Penalty, other_sums: &[f64]) -> Result<Self> {
        let push = |a: usize| if loss.has_constant_push() { other_sums[a] } else { 0.0 };
        let constant = Factor::from_fn(1, other_sums.len(), |_, a| push(a) + penalty.l1[a])?;
        let &Update { exponent, empty, flush, .. } = update;
        let momentum = update
            .momentum
            .map(|(size, share)| Floor::new(share, other_sums).map(|floor| (size, floor)));
        Ok(Self {
            rule: Rescale { constant, l2: Factor::from_row(&penalty.l2)?, exponent, empty, flush },
            momentum: momentum.transpose()?,
        })
    }

    /// Carries a factor on past its last plain update, if there is momentum.
    fn accelerate(&self, w: PanelMut<T>, previous: Option<PanelMut<T>>) {
        if let (Some((size, floor)), Some(previous)) = (&self.momentum, previous) {
            accelerate(w, previous, *size, floor);
        }
    }
}

/// Updates W, and answers with what the update of H needs.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct CellPass<'a, T: Real> {
    pub model: Model<'a, T>,
    pub terms: Terms,
    /// The sum of each component of H.
    pub component_sums: Vec<f64>,
    pub update: Update,
    pub with_loss: bool,
    /// False when H is held fixed.
    pub with_slopes: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct SlopeSums<T: Real> {
    /// The pulls, transposed, times the new W.
    pub pull: Factor<T>,
    /// Likewise; empty if the loss has a constant push.
    pub push: Factor<T>,
    /// Of the new W.
    pub weights: ColumnTotals,
    /// The loss where the update began, momentum included, and W's totals there.
    pub loss: f64,
    pub before: ColumnTotals,
}

impl<T: Real> Sums for SlopeSums<T> {
    fn add(&mut self, later: Self) {
        self.pull.add(&later.pull);
        self.push.add(&later.push);
        self.weights.add(&later.weights);
        self.loss += later.loss;
        self.before.add(&later.before);
    }
}

impl<T: Real> Pass for CellPass<'_, T> {
    type Sums = SlopeSums<T>;

    fn run(&self, block: &mut Block, sums: &mut Self::Sums) -> Result<()> {
        let Model { units, loss, penalty, .. } = &self.model;
        let mut weights = Weights::take(block, &self.model)?;
        let x = if self.with_slopes && loss.is_sparse() {
            block.read_often(units)
        } else {
            block.read(units)
        }?;
        let cells =
            Cells { x: &x, h: self.model.components.view(), loss: *loss, terms: self.terms };
        let step = Step::new(&self.update, *loss, penalty, &self.component_sums)?;
        let (w, previous) = if self.update.momentum.is_some() {
            weights.with_previous(block).map(|(current, previous)| (current, Some(previous)))?
        } else {
            (&mut weights.current, None)
        };
        let loss_sums = self.with_loss.then_some(&self.component_sums[..]);
        (sums.loss, [sums.before, sums.weights]) =
            cells.visit_rows(w, previous, Some(&step), loss_sums)?;
        if self.with_slopes {
            cells.sum_columns(w, sums)?;
        }
        weights.put_back(block);
        Ok(())
    }
}

/// The loss of the blocks' W, with the rows' weights.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Divergence<'a, T: Real> {
    pub model: Model<'a, T>,
    pub terms: Terms,
    /// Whether a Frobenius loss may come from Gram matrices, less `½ ‖X‖²`.
    pub by_gram: bool,
}

impl<T: Real> Pass for Divergence<'_, T> {
    type Sums = f64;

    fn run(&self, block: &mut Block, sum: &mut f64) -> Result<()> {
        let mut weights = Weights::take(block, &self.model)?;
        let (x, h, w) =
            (block.read::<T>(&self.model.units)?, &*self.model.components, &mut weights.current);
        *sum = if self.by_gram {
            let weighted = x.weigh(w)?;
            let cross =
                column_totals(&x.times(h.view())?, &weighted, &x.workers)?.products.iter().sum();
            let gram = inner(w.view(), weighted.view(), &x.workers)?;
            quadratic_loss(0.0, cross, &gram, &inner(h.view(), h.view(), &x.workers)?)
        } else {
            let cells = Cells { x: &x, h: h.view(), loss: self.model.loss, terms: self.terms };
            cells.visit_rows(w, None, None, Some(&column_totals(h, h, &x.workers)?.sums))?.0
        };
        weights.put_back(block);
        Ok(())
    }
}

/// Applies `update` to H, with the first `fixed` components held, and gives its column totals.
pub fn update_components<T: Real>(
    (h, previous): (&mut Factor<T>, Option<&mut Factor<T>>),
    sums: &SlopeSums<T>,
    (update, loss, penalty): (&Update, Loss, &Penalty),
    fixed: &Factor<T>,
    workers: &Workers,
) -> Result<ColumnTotals> {
    let (k, step) = (h.width(), Step::new(update, loss, penalty, &sums.weights.sums)?);
    let chunks = tall::chunks(h.rows(), 8 * TOUCH * padded::<T>(k));
    let mut previous = previous.map_or(Vec::new(), |previous| previous.split(&chunks)).into_iter();
    let tasks = chunks.iter().zip(h.split(&chunks)).map(|task| (task, previous.next()));
    let parts = workers.map(tasks, |((chunk, mut h), mut previous)| {
        let mut totals = ColumnTotals::new(k);
        for local in steps(0..chunk.len(), TILE_ROWS) {
            let rows = chunk.start + local.start..chunk.start + local.end;
            let push = (!loss.has_constant_push()).then(|| sums.push.view().slice(rows.clone()));
            let (mut tile, previous) =
                (h.slice_mut(local.clone()), previous.as_mut().map(|all| all.slice_mut(local)));
            rescale(tile.reborrow(), sums.pull.view().slice(rows.clone()), push, &step.rule);
            step.accelerate(tile.reborrow(), previous);
            for (local, row) in rows.enumerate().filter(|_| fixed.width() > 0) {
                tile.row_mut(local)[..fixed.width()].copy_from_slice(fixed.row(row));
            }
            totals.include(tile.view(), tile.view());
        }
        Ok(totals)
    })?;
    let mut totals = ColumnTotals::new(k);
    parts.iter().for_each(|part| totals.add(part));
    Ok(totals)
}

/// The cells of a block under one model.
struct Cells<'a, T> {
    x: &'a Rows<'a, 'a, T>,
    h: Panel<'a, T>,
    loss: Loss,
    terms: Terms,
}

/// One thread's dense tiles.
struct Tiles<T> {
    x: Factor<T>,
    y: Factor<T>,
    h: Factor<T>,
    /// Which columns of H `h` holds, transposed.
    columns: Range<usize>,
}

impl<T: Real> Cells<'_, T> {
    const TILE_COLUMNS: usize = TILE_BYTES / size_of::<T>();

    fn sparse(&self) -> Option<Csr<'_, T>> {
        self.x.sparse().filter(|_| self.loss.is_sparse())
    }

    fn tiles(&self) -> Result<Tiles<T>> {
        let (rows, columns) = self.x.shape();
        let tile = |rows| {
            Factor::zeros(
                if self.sparse().is_some() { 0 } else { rows },
                columns.min(Self::TILE_COLUMNS),
            )
        };
        let rows = rows.min(TILE_ROWS);
        Ok(Tiles { x: tile(rows)?, y: tile(rows)?, h: tile(self.h.width())?, columns: 0..0 })
    }

    /// The pulls and the pushes of a dense tile, given its rows of W.
    fn slopes<'t>(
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
        let (mut x, mut y) = (
            tiles.x.scratch(rows.len(), columns.len()),
            tiles.y.scratch(rows.len(), columns.len()),
        );
        self.x.load(rows, columns, x.reborrow());
        multiply(y.reborrow(), w, h.view(), Write::Replace);
        dense_terms(self.terms, x.reborrow(), y.reborrow(), losses);
        [x, y]
    }

    /// Applies `step` to W, if given. Returns the loss before it, if the sums of H's components are
    /// given, and W's column totals before and after it.
    fn visit_rows(
        &self,
        w: &mut Factor<T>,
        previous: Option<&mut Factor<T>>,
        step: Option<&Step<T>>,
        component_sums: Option<&[f64]>,
    ) -> Result<(f64, [ColumnTotals; 2])> {
        let ((n, m), k) = (self.x.shape(), w.width());
        let stride = padded::<T>(k);
        let chunks = match self.sparse() {
            Some(x) => x.layout().row_chunks(2 * stride, 8 * TOUCH * stride),
            None => split_evenly(
                n,
                task_count(n * m * (2 * stride + 2 * TOUCH)).min(1 << (n / 48).max(1).ilog2()),
                8,
            ),
        };
        let mut previous =
            previous.map_or(Vec::new(), |previous| previous.split(&chunks)).into_iter();
        let tasks = chunks.iter().zip(w.split(&chunks)).map(|task| (task, previous.next()));
        let scratch =
            || Ok((self.tiles()?, Factor::zeros(TILE_ROWS, k)?, Factor::zeros(TILE_ROWS, k)?));
        let parts = self.x.workers.map_with(
            tasks,
            scratch,
            |(tiles, pull, push), ((chunk, mut w), mut previous)| {
                let (mut loss, mut before, mut after) =
                    (0.0, ColumnTotals::new(k), ColumnTotals::new(k));
                for local in steps(0..chunk.len(), TILE_ROWS) {
                    let rows = chunk.start + local.start..chunk.start + local.end;
                    let mut w = w.slice_mut(local.clone());
                    if let Some(step) = step {
                        step.accelerate(
                            w.reborrow(),
                            previous.as_mut().map(|all| all.slice_mut(local)),
                        );
                    }
                    let (mut pull, mut push) =
                        (pull.scratch(rows.len(), k), push.scratch(rows.len(), k));
                    if component_sums.is_some() {
                        before.include(w.view(), self.x.weigh_tile(&rows, w.view(), &mut push));
                    }
                    let has_push = !self.loss.has_constant_push();
                    let sums =
                        CellSums { pull: pull.reborrow(), push: has_push.then(|| push.reborrow()) };
                    let mut losses = [0.0; TILE_ROWS];
                    self.sum_rows(
                        tiles,
                        &rows,
                        w.view(),
                        sums,
                        step.is_some(),
                        component_sums.map(|_| &mut losses[..]),
                    )?;
                    let weight = |row: usize| self.x.weights.map_or(1.0, |weights| weights[row]);
                    loss +=
                        rows.clone().zip(losses).map(|(row, loss)| weight(row) * loss).sum::<f64>();

                    if let Some(step) = step {
                        rescale(
                            w.reborrow(),
                            pull.view(),
                            has_push.then(|| push.view()),
                            &step.rule,
                        );
                    }
                    after.include(w.view(), self.x.weigh_tile(&rows, w.view(), &mut pull));
                }
                Ok((loss, [before, after]))
            },
        )?;
        let (mut loss, mut totals) = (0.0, [ColumnTotals::new(k), ColumnTotals::new(k)]);
        for (part_loss, part) in &parts {
            loss += part_loss;
            totals.iter_mut().zip(part).for_each(|(total, part)| total.add(part));
        }
        if let Some(sums) =
            component_sums.filter(|_| self.loss.has_constant_push() && self.sparse().is_some())
        {
            // The sum of W H over all cells, where only the stored ones were visited.
            loss += totals[0].sums.iter().zip(sums).map(|(w, h)| w * h).sum::<f64>();
        }
        Ok((loss, totals))
    }

    /// The slopes of some rows times Hᵀ, if `is_needed`, and their losses.
    fn sum_rows(
        &self,
        tiles: &mut Tiles<T>,
        rows: &Range<usize>,
        w: Panel<T>,
        mut sums: CellSums<T>,
        is_needed: bool,
        mut losses: Option<&mut [f64]>,
    ) -> Result<()> {
        sums.clear();
        if let Some(x) = self.sparse() {
            let factors = CellFactors { rows: w, columns: self.h, summed: self.h };
            gather_terms(self.terms, x.slice_rows(rows.clone()), factors, sums, losses);
            return self.x.workers.check();
        }
        for columns in steps(0..self.x.shape().1, Self::TILE_COLUMNS) {
            self.x.workers.check()?;
            let slopes = self.slopes(tiles, (rows, &columns), w, losses.as_deref_mut());
            for (out, slopes) in sums.each().zip(slopes).filter(|_| is_needed) {
                multiply(out, slopes.view(), self.h.slice(columns.clone()), Write::Add);
            }
        }
        Ok(())
    }

    /// The slopes, transposed, times W with the rows' weights.
    fn sum_columns(&self, w: &Factor<T>, sums: &mut SlopeSums<T>) -> Result<()> {
        let (k, has_push, workers) = (w.width(), !self.loss.has_constant_push(), &self.x.workers);
        let (weighted, stride) = (self.x.weigh(w)?, padded::<T>(k));
        let (w, summed) = (w.view(), weighted.view());
        sums.pull.ensure_shape(self.h.rows(), k)?;
        sums.push.ensure_shape(if has_push { self.h.rows() } else { 0 }, k)?;
        let Some(x) = self.sparse() else {
            let add = |tiles: &mut Tiles<T>,
                       rows: &Range<usize>,
                       columns: &Range<usize>,
                       outs: &mut [PanelMut<T>]| {
                for (out, slopes) in outs.iter_mut().zip(self.slopes(
                    tiles,
                    (rows, columns),
                    w.slice(rows.clone()),
                    None,
                )) {
                    multiply(
                        out.reborrow(),
                        Strided::transposed(slopes.view()),
                        summed.slice(rows.clone()),
                        Write::Add,
                    );
                }
            };
            let outs = &mut [&mut sums.pull, &mut sums.push][..=usize::from(has_push)];
            return self.x.sum_over_tiles(outs, Self::TILE_COLUMNS, || self.tiles(), add);
        };
        let transposed = self.x.transposed();
        let bands = match transposed {
            Some(transposed) => transposed.layout().row_chunks(2 * stride, 4 * TOUCH * stride),
            None => self.x.scatter_bands(2 * stride),
        };
        let mut pushes = if has_push { sums.push.split(&bands) } else { Vec::new() }.into_iter();
        let outs =
            sums.pull.split(&bands).into_iter().map(|pull| CellSums { pull, push: pushes.next() });
        let done = workers.map(bands.iter().zip(outs), |(band, mut sums)| {
            let Some(transposed) = transposed else {
                sums.clear();
                return self.x.for_scattered_rows(|rows| {
                    let factors = CellFactors {
                        rows: w.slice(rows.clone()),
                        columns: self.h,
                        summed: summed.slice(rows.clone()),
                    };
                    scatter_terms(
                        self.terms,
                        x.slice_rows(rows),
                        band,
                        factors,
                        sums.slice(0..band.len()),
                    );
                });
            };
            steps(band.clone(), TILE_ROWS).try_for_each(|columns| {
                let mut sums = sums.slice(columns.start - band.start..columns.end - band.start);
                sums.clear();
                let factors =
                    CellFactors { rows: self.h.slice(columns.clone()), columns: w, summed };
                gather_terms(self.terms, transposed.slice_rows(columns), factors, sums, None);
                workers.check()
            })
        });
        done.map(drop)
    }
}
