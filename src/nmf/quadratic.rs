//! The Frobenius half-step. With H fixed, each row of W minimises `½ wᵀ(H Hᵀ)w - (x Hᵀ)w`, and
//! likewise each column of H with W fixed, so one [`Step`] serves both.

use super::objective::{Model, Penalty, column_totals, with_ridge};
use super::weights::Weights;
use crate::error::Result;
use crate::kernels::{
    ColumnTotals, Quadratic, Rescale, SweepScratch, Write, extrapolate, multiply, rescale, sweep,
};
use crate::matrix::{Factor, Panel, PanelMut};
use crate::parallel::{Workers, steps};
use crate::simd::Real;
use crate::source::{Block, Pass, Sums, TILE_ROWS, Trip};
use crate::tall::{TOUCH, add_inner, inner, summing_chunks};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::ops::Range;

/// How a row moves toward its minimum.
#[derive(Clone, Serialize, Deserialize)]
pub enum Rule {
    /// `count` sweeps of coordinate descent over the components in `order`.
    Sweeps { order: Vec<usize>, count: usize },
    /// Lee and Seung's update, with what stands in for a denominator of zero.
    Multiplicative { empty: f64 },
}

/// A [`Rule`] laid out for one Gram matrix and penalty.
pub enum Step<T> {
    Sweeps(Quadratic<T>, usize),
    Multiplicative(Factor<T>, Rescale<T>),
}

/// One thread's buffers.
pub struct Scratch<T> {
    sweep: SweepScratch<T>,
    tile: Factor<T>,
    square: Factor<T>,
}

impl<T: Real> Scratch<T> {
    pub fn new(k: usize) -> Result<Self> {
        Ok(Self {
            sweep: SweepScratch::new(k)?,
            tile: Factor::zeros(TILE_ROWS, k)?,
            square: Factor::zeros(k, k)?,
        })
    }
}

impl<T: Real> Step<T> {
    pub fn new(rule: &Rule, gram: &Factor<f64>, penalty: &Penalty) -> Result<Self> {
        Ok(match rule {
            Rule::Sweeps { order, count } => Self::Sweeps(
                Quadratic::new(&with_ridge(gram, penalty)?, &penalty.l1, order)?,
                *count,
            ),
            &Rule::Multiplicative { empty } => {
                let (constant, l2) =
                    (Factor::from_row(&penalty.l1)?, Factor::from_row(&penalty.l2)?);
                let flush = T::min_positive_value().wide();
                Self::Multiplicative(
                    gram.cast()?,
                    Rescale { constant, l2, exponent: 1.0, empty, flush },
                )
            }
        })
    }

    /// Multiply-adds for a row of `k` values, with its share of a Gram matrix.
    fn row_work(&self, k: usize) -> usize {
        let products = match self {
            Self::Sweeps(_, count) => count + 2,
            Self::Multiplicative(..) => 2,
        };
        k.max(16) * (products * k + 4 * TOUCH)
    }

    /// Updates a tile. Returns the size of its projected gradient, with the rows' `weights`.
    pub fn apply(
        &self,
        w: PanelMut<T>,
        b: Panel<T>,
        weights: Option<&[f64]>,
        scratch: &mut Scratch<T>,
    ) -> f64 {
        match self {
            Self::Sweeps(problem, count) => {
                let violations = sweep(w, b, problem, *count, &mut scratch.sweep);
                let weight = |row: usize| weights.map_or(1.0, |weights| weights[row]);
                (0..b.rows()).map(|row| violations[row].wide() * weight(row)).sum()
            }
            Self::Multiplicative(gram, rule) => {
                let mut push = scratch.tile.scratch(w.rows(), w.width());
                multiply(push.reborrow(), w.view(), gram.view(), Write::Replace);
                rescale(w, b, Some(push.view()), rule);
                0.0
            }
        }
    }
}

/// A factor's Gram matrix and column totals.
#[derive(Default, Serialize, Deserialize)]
pub struct Totals {
    pub gram: Factor<f64>,
    pub columns: ColumnTotals,
}

impl Totals {
    pub fn new(k: usize) -> Result<Self> {
        Ok(Self { gram: Factor::zeros(k, k)?, columns: ColumnTotals::new(k) })
    }

    pub fn of<T: Real>(factor: &Factor<T>, workers: &Workers) -> Result<Self> {
        let gram = inner(factor.view(), factor.view(), workers)?;
        Ok(Self { gram, columns: column_totals(factor, factor, workers)? })
    }

    fn include<T: Real>(&mut self, tile: Panel<T>, weighted: Panel<T>, square: &mut Factor<T>) {
        add_inner(&mut self.gram, tile, weighted, square);
        self.columns.include(tile, weighted);
    }

    pub fn add(&mut self, other: &Self) {
        self.gram.add(&other.gram);
        self.columns.add(&other.columns);
    }
}

/// `½ ‖X - W H‖²` from `‖X‖²`, `⟨X, W H⟩` and both Gram matrices. The three terms nearly cancel
/// once the fit is good.
pub fn quadratic_loss(squares: f64, cross: f64, one: &Factor<f64>, other: &Factor<f64>) -> f64 {
    let model: f64 = ColumnTotals::of(one.view(), other.view()).products.iter().sum();
    0.5 * (squares - 2.0 * cross + model)
}

/// Updates W, and answers with what the update of H needs.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct QuadraticPass<'a, T: Real> {
    pub model: Model<'a, T>,
    /// `H Hᵀ`.
    pub gram: Cow<'a, Factor<f64>>,
    pub rule: Rule,
    pub momentum: Option<f64>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct QuadraticSums<T: Real> {
    /// `XᵀW`.
    pub cross: Factor<T>,
    pub weights: Totals,
    pub violation: f64,
}

impl<T: Real> Sums for QuadraticSums<T> {
    fn add(&mut self, later: Self) {
        self.cross.add(&later.cross);
        self.weights.add(&later.weights);
        self.violation += later.violation;
    }
}

impl<T: Real> Pass for QuadraticPass<'_, T> {
    type Sums = QuadraticSums<T>;

    fn run(&self, block: &mut Block, sums: &mut Self::Sums) -> Result<()> {
        let k = self.gram.rows();
        let mut weights = Weights::take(block, &self.model)?;
        let x = block.read_often::<T>(&self.model.units)?;
        let step = Step::new(&self.rule, &self.gram, &self.model.penalty)?;
        let chunks = &x.chunks(k, step.row_work(k));
        let (own, mut previous) = if self.momentum.is_some() {
            let (current, previous) = weights.with_previous(block)?;
            (current, previous.split(chunks).into_iter())
        } else {
            (&mut weights.current, Vec::new().into_iter())
        };
        let task = |chunk: &Range<usize>| Ok((chunk.start, previous.next(), Totals::new(k)?, 0.0));
        let tasks = chunks.iter().map(task).collect::<Result<_>>()?;
        let trip = Trip {
            chunks,
            forward: self.model.components.view(),
            own,
            back: Some(&mut sums.cross),
        };
        let done = x.round_trip(
            trip,
            tasks,
            || Scratch::new(k),
            |scratch, task, rows, b, mut w| {
                let (first, previous, totals, violation) = task;
                *violation +=
                    step.apply(w.reborrow(), b, x.weights.map(|all| &all[rows.clone()]), scratch);
                if let (Some(previous), Some(momentum)) = (previous, self.momentum) {
                    extrapolate(
                        w.reborrow(),
                        previous.slice_mut(rows.start - *first..rows.end - *first),
                        momentum,
                    );
                }
                let mut buffer = scratch.tile.scratch(rows.len(), k);
                totals.include(
                    w.view(),
                    x.weigh_tile(&rows, w.view(), &mut buffer),
                    &mut scratch.square,
                );
                Ok(())
            },
        )?;
        (sums.weights, sums.violation) = (Totals::new(k)?, 0.0);
        for (_, _, totals, violation) in done {
            sums.weights.add(&totals);
            sums.violation += violation;
        }
        weights.put_back(block);
        Ok(())
    }
}

/// Momentum for [`update_factor`].
pub struct Momentum<'a, T> {
    pub size: f64,
    /// Where the last accepted plain update ended.
    pub previous: &'a Factor<T>,
    /// Gets where this plain update ends.
    pub plain: &'a mut Factor<T>,
}

/// What [`update_factor`] learns on its way.
pub struct Updated {
    /// Of the plain update.
    pub totals: Totals,
    /// `⟨targets, factor⟩` after the plain update, by component.
    pub cross: ColumnTotals,
    pub violation: f64,
    /// Of the factor that momentum led to.
    pub ahead: Totals,
}

impl Updated {
    fn new(k: usize, has_momentum: bool) -> Result<Self> {
        let ahead = Totals::new(if has_momentum { k } else { 0 })?;
        Ok(Self { totals: Totals::new(k)?, cross: ColumnTotals::new(k), violation: 0.0, ahead })
    }

    /// The loss after the plain update, given `‖X‖²` and the other factor's Gram matrix.
    pub fn loss(&self, squares: f64, other_gram: &Factor<f64>) -> f64 {
        quadratic_loss(squares, self.cross.products.iter().sum(), &self.totals.gram, other_gram)
    }
}

/// Applies `step` to a factor that is at hand, with its right-hand sides in `targets`.
pub fn update_factor<T: Real>(
    factor: &mut Factor<T>,
    targets: &Factor<T>,
    step: &Step<T>,
    momentum: Option<Momentum<T>>,
    workers: &Workers,
) -> Result<Updated> {
    let (rows, k) = factor.shape();
    let chunks = summing_chunks(rows, step.row_work(k), k);
    let (history, mut plain) = match momentum {
        Some(Momentum { size, previous, plain }) => {
            (Some((size, previous)), plain.split(&chunks).into_iter())
        }
        None => (None, Vec::new().into_iter()),
    };
    let tasks = chunks.iter().zip(factor.split(&chunks)).map(|task| (task, plain.next()));
    let parts = workers.map_with(
        tasks,
        || Scratch::new(k),
        |scratch, ((chunk, mut panel), mut plain)| {
            let mut part = Updated::new(k, history.is_some())?;
            for local in steps(0..chunk.len(), TILE_ROWS) {
                workers.check()?;
                let rows = chunk.start + local.start..chunk.start + local.end;
                let (mut tile, b) =
                    (panel.slice_mut(local.clone()), targets.view().slice(rows.clone()));
                part.violation += step.apply(tile.reborrow(), b, None, scratch);
                part.totals.include(tile.view(), tile.view(), &mut scratch.square);
                part.cross.include(tile.view(), b);
                if let (Some((size, previous)), Some(plain)) = (history, &mut plain) {
                    let mut plain = plain.slice_mut(local);
                    plain.copy_from(previous.view().slice(rows));
                    extrapolate(tile.reborrow(), plain, size);
                    part.ahead.include(tile.view(), tile.view(), &mut scratch.square);
                }
            }
            Ok(part)
        },
    )?;
    let mut whole = Updated::new(k, history.is_some())?;
    for part in parts {
        whole.totals.add(&part.totals);
        whole.cross.add(&part.cross);
        whole.violation += part.violation;
        whole.ahead.add(&part.ahead);
    }
    Ok(whole)
}
