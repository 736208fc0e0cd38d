//! The multiplicative update of a factor, given its gradient.

use super::for_tiles;
use crate::kernels::{
    Floor, Rescale, accelerate, add_outer, balance_ratios, normalize_rows, raise, rescale,
};
use crate::matrix::{ColumnTotals, Factor, PanelMut, padded};
use crate::model::{Constraint, Loss, Mask, Penalty};
use crate::runtime::{Partition, Real, Result, TILE_ROWS, TOUCH, Workers, nothing};
use crate::simd::dispatch;
use serde::{Deserialize, Serialize};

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

/// The power of the update at full speed. With momentum, it is stable below 4/3.
pub const OVER_RELAXATION: f64 = 1.3;
/// What is left of a run of successes after the objective has risen.
pub const SETBACK: f64 = 0.25;

impl Update {
    /// Over-relaxed and with Nesterov's momentum, after a `run` of successes.
    pub fn accelerated(loss: Loss, run: f64, floor: f64, flush: f64) -> Self {
        let exponent =
            if run >= 1.0 { loss.exponent(OVER_RELAXATION) } else { loss.safe_exponent() };
        Self { exponent, empty: 1.0, flush, momentum: Some((run / (run + 3.0), floor)) }
    }
}

/// An [`Update`] laid out for one penalty.
pub struct RatioStep<T> {
    pub rule: Rescale<T>,
    momentum: Option<(f64, Floor<T>)>,
    /// Whether each row must sum to 1.
    pub sums_to_one: bool,
}

impl<T: Real> RatioStep<T> {
    /// `other_sums` are the column sums of the other factor.
    pub fn new(update: &Update, loss: Loss, penalty: &Penalty, other_sums: &[f64]) -> Result<Self> {
        let shared = |a: usize| if loss.has_constant_denominator() { other_sums[a] } else { 0.0 };
        let constant = Factor::from_fn(1, other_sums.len(), |_, a| shared(a) + penalty.l1[a])?;
        let &Update { exponent, empty, flush, .. } = update;
        let momentum = update
            .momentum
            .map(|(size, share)| Floor::new(share, other_sums).map(|floor| (size, floor)));
        Ok(Self {
            rule: Rescale { constant, l2: Factor::from_row(&penalty.l2)?, exponent, empty, flush },
            momentum: momentum.transpose()?,
            sums_to_one: false,
        })
    }

    /// Carries a factor on past its last plain update, if there is momentum.
    pub fn accelerate(&self, mut w: PanelMut<T>, previous: Option<PanelMut<T>>, mask: Mask) {
        if let (Some((size, floor)), Some(previous)) = (&self.momentum, previous) {
            accelerate(w.reborrow(), previous, *size, floor);
        }
        self.enforce(w, mask);
    }

    /// Updates a tile of W. The parts of its gradient are spoilt, and `denominator` is read only
    /// if `has_denominator`.
    pub fn apply(
        &self,
        mut w: PanelMut<T>,
        [mut numerator, mut denominator]: [PanelMut<T>; 2],
        has_denominator: bool,
        mask: Mask,
    ) {
        if self.sums_to_one {
            if !has_denominator {
                denominator.clear();
            }
            add_outer(denominator.reborrow(), |_| 1.0, self.rule.constant.view());
            balance_ratios(
                w.view(),
                numerator.reborrow(),
                (denominator.view(), self.rule.l2.row(0)),
            );
            raise(w.reborrow(), numerator.view(), self.rule.exponent);
        } else {
            rescale(
                w.reborrow(),
                numerator.view(),
                has_denominator.then(|| denominator.view()),
                &self.rule,
            );
        }
        self.enforce(w, mask);
    }

    fn enforce(&self, mut w: PanelMut<T>, mask: Mask) {
        mask.enforce(w.reborrow());
        if self.sums_to_one {
            normalize_rows(w);
        }
    }
}

/// Applies `update` to H, within `constraint`, and gives its column totals.
pub fn update_components<T: Real>(
    (h, previous): (&mut Factor<T>, Option<&mut Factor<T>>),
    (numerators, denominators, w_sums): (&Factor<T>, &Factor<T>, &[f64]),
    (update, loss, penalty): (&Update, Loss, &Penalty),
    constraint: &Constraint,
    workers: &Workers,
) -> Result<ColumnTotals> {
    let (k, step) = (h.width(), RatioStep::new(update, loss, penalty, w_sums)?);
    let partition = Partition::even(h.rows(), 8 * TOUCH * padded::<T>(k));
    let (out, zero) = ((h.view_mut(), previous.map(Factor::view_mut)), || Ok(ColumnTotals::new(k)));
    partition.reduce(workers, out, nothing, zero, |(), totals, rows, (mut tile, previous)| {
        let denominator =
            (!loss.has_constant_denominator()).then(|| denominators.view().slice(rows.clone()));
        rescale(tile.reborrow(), numerators.view().slice(rows.clone()), denominator, &step.rule);
        // An entry that is not allowed may have got zero times infinity, which momentum would spread.
        constraint.movable(rows.clone()).enforce(tile.reborrow());
        step.accelerate(tile.reborrow(), previous, Mask::default());
        constraint.enforce_on_tile(tile.reborrow(), rows);
        totals.include(tile.view(), tile.view());
        Ok(())
    })
}

/// Multiplies `sums` by `gains`, entry by entry, and adds column a of `old` times `shares[a]`.
pub fn add_faded(
    sums: &mut Factor<f32>,
    gains: Option<&Factor<f32>>,
    old: &Factor<f32>,
    shares: &[f64],
    workers: &Workers,
) -> Result<()> {
    let shares = Factor::<f32>::from_row(shares)?;
    for_tiles(sums, 0, workers, |rows, mut tile| {
        dispatch!(_isa => for (local, row) in rows.clone().enumerate() {
            let sums = tile.padded_row_mut(local);
            if let Some(gains) = gains {
                sums.iter_mut().zip(gains.view().padded_row(row)).for_each(|(sum, by)| *sum *= by);
            }
            let terms = old.view().padded_row(row).iter().zip(shares.view().values());
            sums.iter_mut().zip(terms).for_each(|(sum, (old, share))| *sum += share * old);
        });
    })
}

/// The multiplicative update of `h`, whose numerator is `cross / h`.
pub fn fit_to_sums(
    h: &mut Factor<f32>,
    cross: &Factor<f32>,
    denominator: &Factor<f32>,
    RatioStep { rule, .. }: &RatioStep<f32>,
    workers: &Workers,
) -> Result<()> {
    let (k, partition) = (h.width(), Partition::even(h.rows(), 4 * TOUCH * h.view().stride()));
    let spare = || Factor::zeros(TILE_ROWS, k);
    partition.reduce(workers, h.view_mut(), spare, nothing, |spare, (), rows, tile| {
        let mut numerator = spare.scratch(rows.len(), k);
        let terms = cross.view().slice(rows.clone()).values().iter().zip(tile.view().values());
        dispatch!(_isa => for (ratio, (cross, h)) in numerator.values_mut().iter_mut().zip(terms) {
            *ratio = cross / h.max(f32::MIN_POSITIVE);
        });
        let denominator = (denominator.rows() > 0).then(|| denominator.view().slice(rows));
        rescale(tile, numerator.view(), denominator, rule);
        Ok(())
    })
}

/// Sets to zero the entries from column `first` on that rest on the floor of this `share`.
pub fn remove_floor<T: Real>(
    factor: &mut Factor<T>,
    first: usize,
    (share, other_sums): (f64, &[f64]),
    workers: &Workers,
) -> Result<()> {
    let floor = Floor::new(share, other_sums)?;
    for_tiles(factor, 0, workers, |_, tile| floor.remove(tile, first))
}
