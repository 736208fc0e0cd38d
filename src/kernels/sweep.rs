//! Coordinate descent on `½ wᵀGw - (b - l1)ᵀw` over `w ≥ 0`, for many rows with one G.
//!
//! The lanes run across rows, on a transposed tile, so no lane waits for another.

use super::copy::transpose_with;
use crate::matrix::{Factor, Panel, PanelMut};
use crate::runtime::{Real, Result, zeros};
use crate::simd::{Isa, Pack, dispatch};

/// The most rows that one call of [`sweep`] takes.
pub const SWEEP_ROWS: usize = crate::runtime::TILE_ROWS;
/// Coordinates whose gradients are summed together, sharing each load of w.
const BLOCK: usize = 4;

/// G and the L1 penalty, laid out in the order in which the coordinates are visited.
pub struct Quadratic<T> {
    order: Vec<usize>,
    /// For each block of the order, and each coordinate c, `G[block, c]`.
    gram: Vec<[T; BLOCK]>,
    /// `-1 / G[a, a]`, or 0 to leave a coordinate without curvature where it is.
    steps: Vec<T>,
    l1: Vec<T>,
}

impl<T: Real> Quadratic<T> {
    /// Coordinates that `order` leaves out are held fixed.
    pub fn new(gram: &Factor<f64>, l1: &[f64], order: &[usize]) -> Result<Self> {
        let k = gram.rows();
        let mut blocks = zeros::<[T; BLOCK]>(order.len().div_ceil(BLOCK) * k)?;
        for (position, &a) in order.iter().enumerate() {
            for (c, &entry) in gram.row(a).iter().enumerate() {
                blocks[position / BLOCK * k + c][position % BLOCK] = T::of(entry);
            }
        }
        let step = |&a: &usize| Some(T::of(-1.0 / gram[(a, a)])).filter(|step| step.is_finite());
        Ok(Self {
            order: order.to_vec(),
            gram: blocks,
            steps: order.iter().map(|a| step(a).unwrap_or_default()).collect(),
            l1: order.iter().map(|&a| T::of(l1[a])).collect(),
        })
    }
}

/// The transposed tiles of w and b.
pub struct SweepScratch<T>([Factor<T>; 2]);

impl<T: Real> SweepScratch<T> {
    pub fn new(k: usize) -> Result<Self> {
        Ok(Self([Factor::zeros(k, SWEEP_ROWS)?, Factor::zeros(k, SWEEP_ROWS)?]))
    }
}

/// Sweeps each row of `w` `count` times. Returns, for each row, the sum of the projected gradients'
/// sizes that the last sweep met. A row's result depends on that row alone, bit for bit.
pub fn sweep<T: Real>(
    w: PanelMut<T>,
    b: Panel<T>,
    problem: &Quadratic<T>,
    count: usize,
    scratch: &mut SweepScratch<T>,
) -> [T; SWEEP_ROWS] {
    sweep_tile(w, b, problem, (count, None), scratch)
}

/// As [`sweep`], once for each entry of `history`, to which that sweep's sizes for all rows are
/// added.
pub fn sweep_with_history<T: Real>(
    w: PanelMut<T>,
    b: Panel<T>,
    problem: &Quadratic<T>,
    history: &mut [f64],
    scratch: &mut SweepScratch<T>,
) {
    sweep_tile(w, b, problem, (history.len(), Some(history)), scratch);
}

fn sweep_tile<T: Real>(
    mut w: PanelMut<T>,
    b: Panel<T>,
    problem: &Quadratic<T>,
    sweeps: (usize, Option<&mut [f64]>),
    scratch: &mut SweepScratch<T>,
) -> [T; SWEEP_ROWS] {
    let [w_lanes, b_lanes] = &mut scratch.0;
    assert!(w.shape() == b.shape() && w.width() == w_lanes.rows());
    dispatch!(isa => {
        transpose_with(isa, w_lanes.view_mut(), w.view());
        transpose_with(isa, b_lanes.view_mut(), b);
        let violations = if registers(isa) >= 32 {
            sweep_groups::<_, _, 4>(isa, w_lanes, b_lanes, w.rows(), problem, sweeps)
        } else {
            sweep_groups::<_, _, 2>(isa, w_lanes, b_lanes, w.rows(), problem, sweeps)
        };
        transpose_with(isa, w.reborrow(), w_lanes.view());
        violations
    })
}

#[inline(always)]
fn registers<S: Isa>(_: S) -> usize {
    S::REGISTER_COUNT
}

#[inline(always)]
fn sweep_groups<T: Real, S: Isa, const PACKS: usize>(
    isa: S,
    w: &mut Factor<T>,
    b: &Factor<T>,
    rows: usize,
    problem: &Quadratic<T>,
    (count, mut history): (usize, Option<&mut [f64]>),
) -> [T; SWEEP_ROWS] {
    let (lanes, k) = (Pack::<T, S>::LANES, w.rows());
    let mut w = w.view_mut();
    let (w, _) = w.values_mut().as_chunks_mut::<SWEEP_ROWS>();
    let (b, _) = b.view().values().as_chunks::<SWEEP_ROWS>();
    let zero = Pack::zero(isa);
    let mut violations = [T::zero(); SWEEP_ROWS];
    for first in (0..rows).step_by(PACKS * lanes) {
        assert!(first <= SWEEP_ROWS - PACKS * lanes);
        for done in 0..count {
            let is_measured = done + 1 == count || history.is_some();
            for (block, order) in problem.order.chunks(BLOCK).enumerate() {
                let gram = &problem.gram[block * k..][..k];
                let mut gradients = [[zero; PACKS]; BLOCK];
                for (entries, w) in gram.iter().zip(w.iter()) {
                    for p in 0..PACKS {
                        let w = Pack::load(isa, &w[first + p * lanes..]);
                        for i in 0..BLOCK {
                            gradients[i][p] =
                                Pack::splat(isa, entries[i]).mul_add(w, gradients[i][p]);
                        }
                    }
                }
                // Spelled out, because the gradients stay in registers only under literal indices.
                macro_rules! update {
                    ($($i:literal)*) => {$(if let Some(&a) = order.get($i) {
                        let step = Pack::splat(isa, problem.steps[block * BLOCK + $i]);
                        let l1 = Pack::splat(isa, problem.l1[block * BLOCK + $i]);
                        for p in 0..PACKS {
                            let at = first + p * lanes;
                            let old = Pack::load(isa, &w[a][at..]);
                            let gradient = gradients[$i][p] + (l1 - Pack::load(isa, &b[a][at..]));
                            let new = gradient.mul_add(step, old).max(zero);
                            new.store(&mut w[a][at..]);
                            if is_measured {
                                let size = old.if_above(zero, gradient, gradient.min(zero)).abs();
                                let total = Pack::load(isa, &violations[at..]) + size;
                                total.store(&mut violations[at..]);
                            }
                            for later in (0..BLOCK).filter(|&later| later > $i) {
                                let entry = Pack::splat(isa, gram[a][later]);
                                gradients[later][p] = entry.mul_add(new - old, gradients[later][p]);
                            }
                        }
                    })*};
                }
                update!(0 1 2 3);
            }
            if let Some(history) = &mut history {
                let mut sum = zero;
                for at in (first..first + PACKS * lanes).step_by(lanes) {
                    sum += Pack::load(isa, &violations[at..]).first(rows.saturating_sub(at), zero);
                    zero.store(&mut violations[at..]);
                }
                history[done] += sum.sum();
            }
        }
    }
    violations
}
