//! The exact minimum of `½ wᵀGw - (b - l1)ᵀw` over `w ≥ 0`, for many rows with one small G.
//!
//! Each lane holds a row. Its support is a mask, under which one `L D Lᵀ` factorization serves all
//! lanes: a component outside the support gets `1 / D = 0`, and so drops out of every sum.

use super::copy::transpose_with;
use crate::error::Result;
use crate::matrix::{Factor, Panel, PanelMut};
use crate::simd::{Isa, Pack, dispatch};

/// Rows in a call: a cache line of lanes.
pub const PIVOT_ROWS: usize = 8;
/// Added to G's diagonal, as a share of it, so that dependent components still have a solution.
pub const RIDGE: f64 = 1e-13;
/// A gradient within this share of the terms that made it is rounding error.
pub const SLACK: f64 = 1e-13;

type Line = [f64; PIVOT_ROWS];

/// Buffers for [`pivot`], with a line of lanes for each entry.
pub struct Pivoting {
    w: Factor<f64>,
    b: Factor<f64>,
    /// `1 / D`, and a row of `L D`.
    inverses: Factor<f64>,
    scaled: Factor<f64>,
    /// The rows of L one after another, and then the right-hand side as a last row.
    lower: Factor<f64>,
}

impl Pivoting {
    pub fn new(k: usize) -> Result<Self> {
        let lines = |count| Factor::zeros(count, PIVOT_ROWS);
        let lower = lines(k * (k + 1) / 2)?;
        Ok(Self { w: lines(k)?, b: lines(k)?, inverses: lines(k)?, scaled: lines(k)?, lower })
    }
}

/// One round of block principal pivoting: each row moves to its minimum over the components where
/// it is positive, and then every violator changes sides. Says which rows had none, and are solved.
/// A row's result depends on that row alone, bit for bit.
pub fn pivot(
    mut w: PanelMut<f64>,
    b: Panel<f64>,
    (gram, l1): (Panel<f64>, &[f64]),
    scratch: &mut Pivoting,
) -> [bool; PIVOT_ROWS] {
    assert!(w.shape() == b.shape() && w.width() == scratch.w.rows() && gram.rows() == w.width());
    let mut violations = [0.0; PIVOT_ROWS];
    dispatch!(isa => {
        transpose_with(isa, scratch.w.view_mut(), w.view());
        transpose_with(isa, scratch.b.view_mut(), b);
        for first in (0..w.rows()).step_by(Pack::<f64, _>::zero(isa).lanes().len()) {
            exchange(isa, first, gram, l1, scratch).store(&mut violations[first..]);
        }
        transpose_with(isa, w.reborrow(), scratch.w.view());
    });
    violations.map(|count| count == 0.0)
}

#[inline(always)]
fn lines(factor: &mut Factor<f64>) -> &mut [Line] {
    factor.view_mut().into_values().as_chunks_mut().0
}

/// The round for the register of lanes from `first`. Counts each lane's violators.
#[inline(always)]
fn exchange<S: Isa>(
    isa: S,
    first: usize,
    gram: Panel<f64>,
    l1: &[f64],
    scratch: &mut Pivoting,
) -> Pack<f64, S> {
    assert!(first <= PIVOT_ROWS - Pack::<f64, S>::LANES);
    let Pivoting { w, b, inverses, scaled, lower } = scratch;
    let (w, b, inverses, scaled, lower) =
        (lines(w), lines(b), lines(inverses), lines(scaled), lines(lower));
    let (k, zero) = (w.len(), Pack::zero(isa));
    let load = {
        #[inline(always)]
        |line: &Line| Pack::load(isa, &line[first..])
    };
    let dot = {
        #[inline(always)]
        |a: &[Line], b: &[Line]| {
            let mut sum = zero;
            for (a, b) in a.iter().zip(b) {
                sum = load(a).mul_add(load(b), sum);
            }
            sum
        }
    };
    let start = |row: usize| (row * row - row) / 2;
    let mut violations = zero;
    for i in 0..=k {
        let (above, own) = lower.split_at_mut(start(i));
        for j in 0..i {
            let entry = if i < k {
                zero.constant(gram.row(i)[j])
            } else {
                load(&b[j]) - zero.constant(l1[j])
            };
            let rest = entry - dot(&scaled[..j], &above[start(j)..]);
            rest.store(&mut scaled[j][first..]);
            (rest * load(&inverses[j])).store(&mut own[j][first..]);
        }
        if i < k {
            let pivot = zero.constant(gram.row(i)[i] * (1.0 + RIDGE)) - dot(&scaled[..i], own);
            let inverse = pivot.if_above(zero, zero.constant(1.0) / pivot, zero);
            load(&w[i]).if_above(zero, inverse, zero).store(&mut inverses[i][first..]);
        }
    }
    let (lower, minimum) = lower.split_at_mut(start(k));
    for i in (1..k).rev() {
        let known = zero - load(&minimum[i]);
        for (target, entry) in minimum[..i].iter_mut().zip(&lower[start(i)..]) {
            known.mul_add(load(entry), load(target)).store(&mut target[first..]);
        }
    }
    for a in 0..k {
        let mut fitted = zero;
        for (&entry, value) in gram.row(a).iter().zip(&*minimum) {
            fitted = zero.constant(entry).mul_add(load(value), fitted);
        }
        let (target, value, one) =
            (load(&b[a]) - zero.constant(l1[a]), load(&minimum[a]), zero.constant(1.0));
        // A newcomer gets the value that a sweep would give it.
        let step = (target - fitted) / zero.constant(gram.row(a)[a]);
        let grown = (target - fitted).if_above(target.abs() * zero.constant(SLACK), step, zero);
        let is_in = load(&w[a]);
        violations +=
            is_in.if_above(zero, value.if_above(zero, zero, one), grown.if_above(zero, one, zero));
        is_in.if_above(zero, value.if_above(zero, value, zero), grown).store(&mut w[a][first..]);
    }
    violations
}
