//! Coordinate descent on `½ wᵀGw - bᵀw` and a penalty over `w ≥ 0`, for rows that each have a G.
//!
//! A G is held as its lower triangle, row after row. The lanes run across rows, on transposed tiles.

use super::copy::transpose_with;
use crate::matrix::{Factor, Panel, PanelMut};
use crate::model::Penalty;
use crate::runtime::{Real, Result, TILE_ROWS};
use crate::simd::{Isa, Pack, dispatch};

/// Registers of rows that go together, so that their chains of additions overlap.
const PACKS: usize = 4;

type Line<T> = [T; TILE_ROWS];

/// How many values the lower triangle of a `k` by `k` matrix has.
#[inline(always)]
pub fn triangle(k: usize) -> usize {
    k * (k + 1) / 2
}

/// Sets each row of `out` to the lower triangle of the outer product of that row of `factor`.
pub fn outer_products<T: Real>(mut out: PanelMut<T>, factor: Panel<T>) {
    let (k, stride) = (factor.width(), out.stride());
    assert_eq!(out.shape(), (factor.rows(), triangle(k)));
    dispatch!(isa => for row in 0..factor.rows() {
        let (values, target) = (factor.padded_row(row), out.padded_row_mut(row));
        for a in 0..k {
            for first in (0..=a).step_by(isa.lanes::<T>()) {
                let products = Pack::splat(isa, values[a]) * Pack::load(isa, &values[first..]);
                let at = triangle(a) + first;
                // A whole register spills into what the next one overwrites, or, as the zeros of
                // the padding, past the last product.
                if at + isa.lanes::<T>() <= stride {
                    products.store(&mut target[at..]);
                } else {
                    target[at..].copy_from_slice(&products.lanes()[..stride - at]);
                }
            }
        }
    });
}

/// The systems of one tile of rows.
pub struct RowSystems<T> {
    grams: Factor<T>,
    targets: Factor<T>,
    /// `-1 / (G[a, a] + l2[a])`, or 0 to leave a coordinate without curvature where it is.
    steps: Factor<T>,
    /// Where the last sweeps began, and a point to compare with that.
    from: Factor<T>,
    to: Factor<T>,
}

impl<T: Real> RowSystems<T> {
    pub fn new(k: usize) -> Result<Self> {
        let lines = |count| Factor::zeros(count, TILE_ROWS);
        let grams = lines(triangle(k))?;
        Ok(Self { grams, targets: lines(k)?, steps: lines(k)?, from: lines(k)?, to: lines(k)? })
    }

    /// Takes up each row's b and G, and sweeps its coordinates from `first_free` on `count` times.
    /// A row without any entry becomes zero. Its result depends on that row alone, bit for bit.
    pub fn sweep(
        &mut self,
        mut w: PanelMut<T>,
        [targets, grams]: [Panel<T>; 2],
        penalty: &Penalty,
        (first_free, count): (usize, usize),
    ) {
        assert!(w.shape() == targets.shape() && grams.shape() == (w.rows(), self.grams.rows()));
        dispatch!(isa => {
            transpose_with(isa, self.grams.view_mut(), grams);
            transpose_with(isa, self.targets.view_mut(), targets);
            transpose_with(isa, self.from.view_mut(), w.view());
            for first in (0..w.rows()).step_by(PACKS * isa.lanes::<T>()) {
                assert!(first <= TILE_ROWS - PACKS * isa.lanes::<T>());
                self.prepare(isa, first, penalty, first_free);
                for _ in 0..count {
                    self.sweep_once(isa, first, penalty, first_free);
                }
            }
            transpose_with(isa, w.reborrow(), self.to.view());
        });
    }

    #[inline(always)]
    fn prepare<S: Isa>(&mut self, isa: S, first: usize, penalty: &Penalty, first_free: usize) {
        let (grams, from) = (lines(&self.grams), lines(&self.from));
        let (steps, to, zero) =
            (lines_mut(&mut self.steps), lines_mut(&mut self.to), Pack::zero(isa));
        let least = Pack::splat(isa, T::min_positive_value());
        for at in (first..).step_by(isa.lanes::<T>()).take(PACKS) {
            let mut trace = zero;
            for a in 0..from.len() {
                let diagonal = Pack::load(isa, &grams[triangle(a) + a][at..]);
                let curvature = diagonal + zero.constant(penalty.l2[a]);
                curvature
                    .if_above(least, zero.constant(-1.0) / curvature, zero)
                    .store(&mut steps[a][at..]);
                trace += diagonal;
            }
            for a in 0..from.len() {
                let old = Pack::load(isa, &from[a][at..]);
                if a < first_free { old } else { trace.if_above(zero, old, zero) }
                    .store(&mut to[a][at..]);
            }
        }
    }

    #[inline(always)]
    fn sweep_once<S: Isa>(&mut self, isa: S, first: usize, penalty: &Penalty, first_free: usize) {
        let (grams, targets, steps) =
            (lines(&self.grams), lines(&self.targets), lines(&self.steps));
        let (w, zero) = (lines_mut(&mut self.to), Pack::zero(isa));
        for a in first_free..w.len() {
            let products = times_gram(isa, (grams, a), w, first);
            let (l1, l2) = (zero.constant(penalty.l1[a]), zero.constant(penalty.l2[a]));
            for (p, product) in products.into_iter().enumerate() {
                let at = first + p * isa.lanes::<T>();
                let old = Pack::load(isa, &w[a][at..]);
                let gradient = product + old.mul_add(l2, l1 - Pack::load(isa, &targets[a][at..]));
                let new = gradient.mul_add(Pack::load(isa, &steps[a][at..]), old).max(zero);
                new.store(&mut w[a][at..]);
            }
        }
    }

    /// How much each row's quadratic, without the penalty, is higher at `w` than where the last
    /// sweeps began. As a product with the step, it keeps its digits however small the step is.
    pub fn rises(&mut self, w: Panel<T>) -> Line<T> {
        let mut rises = [T::zero(); TILE_ROWS];
        dispatch!(isa => {
            transpose_with(isa, self.to.view_mut(), w);
            let (grams, targets, from) = (lines(&self.grams), lines(&self.targets), lines(&self.from));
            let (middle, half) = (lines_mut(&mut self.steps), T::of(0.5));
            for ((middle, from), to) in middle.iter_mut().zip(from).zip(lines(&self.to)) {
                for row in 0..TILE_ROWS {
                    middle[row] = half * (from[row] + to[row]);
                }
            }
            for first in (0..w.rows()).step_by(PACKS * isa.lanes::<T>()) {
                assert!(first <= TILE_ROWS - PACKS * isa.lanes::<T>());
                for (a, to) in lines(&self.to).iter().enumerate() {
                    let products = times_gram(isa, (grams, a), middle, first);
                    for (p, product) in products.into_iter().enumerate() {
                        let at = first + p * isa.lanes::<T>();
                        let step = Pack::load(isa, &to[at..]) - Pack::load(isa, &from[a][at..]);
                        let slope = product - Pack::load(isa, &targets[a][at..]);
                        step.mul_add(slope, Pack::load(isa, &rises[at..])).store(&mut rises[at..]);
                    }
                }
            }
        });
        rises
    }
}

/// Entry `a` of `G w`, for the registers of rows from `first`.
#[inline(always)]
fn times_gram<T: Real, S: Isa>(
    isa: S,
    (grams, a): (&[Line<T>], usize),
    w: &[Line<T>],
    first: usize,
) -> [Pack<T, S>; PACKS] {
    let mut sums = [Pack::zero(isa); PACKS];
    for (c, w) in w.iter().enumerate() {
        let entries = &grams[triangle(a.max(c)) + a.min(c)];
        for p in 0..PACKS {
            let at = first + p * Pack::<T, S>::LANES;
            sums[p] = Pack::load(isa, &entries[at..]).mul_add(Pack::load(isa, &w[at..]), sums[p]);
        }
    }
    sums
}

#[inline(always)]
fn lines<T: Real>(factor: &Factor<T>) -> &[Line<T>] {
    factor.view().values().as_chunks().0
}

#[inline(always)]
fn lines_mut<T: Real>(factor: &mut Factor<T>) -> &mut [Line<T>] {
    factor.view_mut().into_values().as_chunks_mut().0
}
