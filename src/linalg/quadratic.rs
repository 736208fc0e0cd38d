//! The Frobenius half-step. With H fixed, each row of W minimises `½ wᵀ(H Hᵀ)w - (x Hᵀ)w`, and
//! likewise each column of H with W fixed, so one [`QuadraticStep`] serves both.

use super::{Totals, quadratic_loss};
use crate::kernels::{
    Quadratic, Rescale, SimplexScratch, SweepScratch, Write, extrapolate, multiply, normalize_rows,
    rescale, sweep, sweep_simplex, sweep_with_history,
};
use crate::matrix::{ColumnTotals, Factor, Panel, PanelMut};
use crate::model::{Mask, Penalty, with_ridge};
use crate::runtime::{Partition, Real, Result, Sums, TILE_ROWS, TOUCH, Workers, add_fields};
use serde::{Deserialize, Serialize};

/// How a row moves toward its minimum.
#[derive(Clone, Serialize, Deserialize)]
pub enum Rule {
    /// `count` sweeps of coordinate descent over the components in `order`.
    Sweeps { order: Vec<usize>, count: usize },
    /// `count` sweeps that keep a row's sum at 1, which makes an L1 penalty a constant.
    Simplex { count: usize },
    /// Lee and Seung's update, with what stands in for a denominator of zero.
    Multiplicative { empty: f64 },
}

/// A [`Rule`] laid out for one Gram matrix and penalty.
pub enum QuadraticStep<T> {
    Sweeps(Quadratic<T>, usize),
    Simplex(Factor<T>, usize),
    Multiplicative(Factor<T>, Rescale<T>),
}

/// One thread's buffers.
pub struct StepScratch<T> {
    sweep: SweepScratch<T>,
    /// Made when a rule first needs it.
    simplex: Option<SimplexScratch<T>>,
    pub tile: Factor<T>,
    pub square: Factor<T>,
}

impl<T: Real> StepScratch<T> {
    pub fn new(k: usize) -> Result<Self> {
        Ok(Self {
            sweep: SweepScratch::new(k)?,
            simplex: None,
            tile: Factor::zeros(TILE_ROWS, k)?,
            square: Factor::zeros(k, k)?,
        })
    }
}

impl<T: Real> QuadraticStep<T> {
    pub fn new(rule: &Rule, gram: &Factor<f64>, penalty: &Penalty) -> Result<Self> {
        Ok(match rule {
            Rule::Sweeps { order, count } => Self::Sweeps(
                Quadratic::new(&with_ridge(gram, penalty)?, &penalty.l1, order)?,
                *count,
            ),
            &Rule::Simplex { count } => Self::Simplex(with_ridge(gram, penalty)?.cast()?, count),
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
    pub fn row_work(&self, k: usize) -> usize {
        let products = match self {
            Self::Sweeps(_, count) => count + 2,
            Self::Simplex(_, count) => 3 * count + 3,
            Self::Multiplicative(..) => 2,
        };
        k.max(16) * (products * k + 4 * TOUCH)
    }

    /// Updates a tile, which is zero outside `mask` and stays so. Returns the size of its projected
    /// gradient, with the rows' `weights`.
    pub fn apply(
        &self,
        w: PanelMut<T>,
        b: Panel<T>,
        mask: Mask,
        weights: Option<&[f64]>,
        scratch: &mut StepScratch<T>,
    ) -> Result<f64> {
        let mut spare = scratch.tile.scratch(w.rows(), w.width());
        Ok(match self {
            Self::Simplex(gram, count) => {
                let lanes =
                    scratch.simplex.take().map_or_else(|| SimplexScratch::new(w.width()), Ok)?;
                sweep_simplex(
                    w,
                    mask.barred(b, spare),
                    gram.view(),
                    *count,
                    scratch.simplex.insert(lanes),
                );
                0.0
            }
            Self::Sweeps(problem, count) => {
                let b = mask.barred(b, spare);
                let violations = sweep(w, b, problem, *count, &mut scratch.sweep);
                let weight = |row: usize| weights.map_or(1.0, |weights| weights[row]);
                (0..b.rows()).map(|row| violations[row].wide() * weight(row)).sum()
            }
            Self::Multiplicative(gram, rule) => {
                multiply(spare.reborrow(), w.view(), gram.view(), Write::Replace);
                rescale(w, b, Some(spare.view()), rule);
                0.0
            }
        })
    }

    /// Carries an updated tile on, away from `previous`, which gets the update.
    pub fn extrapolate(&self, mut w: PanelMut<T>, previous: PanelMut<T>, momentum: f64) {
        extrapolate(w.reborrow(), previous, momentum);
        if matches!(self, Self::Simplex(..)) {
            normalize_rows(w);
        }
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

impl Sums for Updated {
    add_fields!(totals, cross, violation, ahead);
}

impl Updated {
    /// The loss after the plain update, given `‖X‖²` and the other factor's Gram matrix.
    pub fn loss(&self, squares: f64, other_gram: &Factor<f64>) -> f64 {
        quadratic_loss(squares, self.cross.products.iter().sum(), &self.totals.gram, other_gram)
    }
}

/// Applies `step` to a factor that is at hand, with its right-hand sides in `targets`.
pub fn update_factor<T: Real>(
    factor: &mut Factor<T>,
    targets: &Factor<T>,
    step: &QuadraticStep<T>,
    momentum: Option<Momentum<T>>,
    workers: &Workers,
) -> Result<Updated> {
    update_within(Mask::default(), factor, targets, step, momentum, workers)
}

/// As [`update_factor`], for a factor that is zero outside `mask` and stays so.
pub fn update_within<T: Real>(
    mask: Mask,
    factor: &mut Factor<T>,
    targets: &Factor<T>,
    step: &QuadraticStep<T>,
    momentum: Option<Momentum<T>>,
    workers: &Workers,
) -> Result<Updated> {
    let (rows, k) = factor.shape();
    let partition = Partition::even(rows, step.row_work(k)).no_shorter_than(k);
    let (history, plain) = momentum.map(|m| ((m.size, m.previous), m.plain.view_mut())).unzip();
    let zero = || {
        let ahead = Totals::new(history.map_or(0, |_| k))?;
        Ok(Updated { totals: Totals::new(k)?, cross: ColumnTotals::new(k), violation: 0.0, ahead })
    };
    let (out, scratch) = ((factor.view_mut(), plain), || StepScratch::new(k));
    partition.reduce(workers, out, scratch, zero, |scratch, sums, rows, (mut tile, plain)| {
        let b = targets.view().slice(rows.clone());
        sums.violation +=
            step.apply(tile.reborrow(), b, mask.slice(rows.clone()), None, scratch)?;
        sums.totals.include(tile.view(), tile.view(), &mut scratch.square);
        sums.cross.include(tile.view(), b);
        if let Some(((size, previous), mut plain)) = history.zip(plain) {
            plain.copy_from(previous.view().slice(rows));
            extrapolate(tile.reborrow(), plain, size);
            sums.ahead.include(tile.view(), tile.view(), &mut scratch.square);
        }
        Ok(())
    })
}

/// Sets `to` to where `count` sweeps lead from `from`, or from zero. Gives the size of the
/// projected gradient that each sweep met.
pub fn sweep_rows<T: Real>(
    from: Option<&Factor<T>>,
    to: &mut Factor<T>,
    targets: &Factor<T>,
    (gram, l1, order): (&Factor<f64>, &[f64], &[usize]),
    count: usize,
    workers: &Workers,
) -> Result<Vec<f64>> {
    let problem = &Quadratic::new(gram, l1, order)?;
    let (rows, k) = targets.shape();
    to.ensure_shape(rows, k)?;
    let partition = Partition::even(rows, k.max(16) * (count * k + 8 * TOUCH));
    let (scratch, zero) = (|| SweepScratch::new(k), || Ok(vec![0.0; count]));
    partition.reduce(workers, to.view_mut(), scratch, zero, |scratch, history, rows, mut w| {
        match from {
            Some(from) => w.copy_from(from.view().slice(rows.clone())),
            None => w.clear(),
        }
        sweep_with_history(w, targets.view().slice(rows), problem, history, scratch);
        Ok(())
    })
}
