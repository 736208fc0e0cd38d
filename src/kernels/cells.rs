//! The β-divergence of one cell and its derivatives. A new loss starts here.
//!
//! With x the data and y the model, the derivative in y is `push - pull`, where
//! `push = y^(β-1)` and `pull = x y^(β-2)`. An x of -1 or NaN marks an unobserved cell.

use crate::matrix::PanelMut;
use crate::simd::{Isa, Pack, Real, dispatch};
use ndarray::{ArrayView2, Axis};
use serde::{Deserialize, Serialize};

/// A β-divergence, with the guards that keep it finite.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Terms {
    pub beta: f64,
    /// What a smaller y is raised to wherever it divides.
    pub floor: f64,
    /// An x up to this counts as zero in the loss.
    pub cutoff: f64,
}

impl Terms {
    /// The divergence itself, guarded only against the ends of `T`'s range.
    pub fn exact<T: Real>(beta: f64) -> Self {
        let smallest: f64 = if T::IS_SINGLE { 1e-30 } else { 1e-280 };
        Self { beta, floor: smallest.powf(1.0 / (2.0 - beta).max(1.0)), cutoff: 0.0 }
    }

    /// `(pull, push)`, zero in unobserved cells.
    #[inline(always)]
    pub(super) fn slopes<T: Real, S: Isa>(
        &self,
        x: Pack<T, S>,
        y: Pack<T, S>,
    ) -> (Pack<T, S>, Pack<T, S>) {
        let (beta, one) = (self.beta, x.constant(1.0));
        let floored = y.max(x.constant(self.floor));
        let (pull, push) = if beta == 1.0 {
            (x / floored, one)
        } else if beta == 2.0 {
            (x, y)
        } else if beta == 0.0 {
            let inverse = one / floored;
            (x * inverse * inverse, inverse)
        } else {
            let push = floored.pow(beta - 1.0);
            let pull = x * push / floored;
            if beta < 1.0 || y.least() >= self.floor {
                (pull, push)
            } else {
                // A positive power needs no floor.
                let low_pull = if beta > 2.0 { x * power(y, beta - 2.0) } else { pull };
                (x.constant(self.floor).if_above(y, low_pull, pull), power(y, beta - 1.0))
            }
        };
        (if_observed(x, pull), if_observed(x, push))
    }

    /// The divergence, given the slopes at the same point. Zero in unobserved cells.
    #[inline(always)]
    pub(super) fn loss<T: Real, S: Isa>(
        &self,
        x: Pack<T, S>,
        y: Pack<T, S>,
        (pull, push): (Pack<T, S>, Pack<T, S>),
    ) -> Pack<T, S> {
        let (beta, zero, cutoff) = (self.beta, x.constant(0.0), x.constant(self.cutoff));
        let floored = y.max(x.constant(self.floor));
        let loss = if beta == 1.0 {
            x.if_above(cutoff, x.mul_add(pull.ln(), y - x), y)
        } else if beta == 2.0 {
            (x - y) * (x - y) * x.constant(0.5)
        } else if beta == 0.0 {
            let ratio = x * push;
            x.if_above(cutoff, ratio - ratio.ln(), zero) - x.constant(1.0)
        } else {
            let (cross, own) = if y.least() >= self.floor {
                (x * push, y * push)
            } else {
                (x * floored.pow(beta - 1.0), power(y, beta))
            };
            let with_x = x.if_above(cutoff, x.pow(beta) - cross * x.constant(beta), zero);
            own.mul_add(x.constant(beta - 1.0), with_x) * x.constant(1.0 / (beta * (beta - 1.0)))
        };
        if_observed(x, loss)
    }
}

/// Evaluates `$body` with a literal β in `$terms` for the common losses, which removes the other
/// losses' branches from its loops.
macro_rules! with_literal_beta {
    ($terms:ident => $body:expr) => {
        with_literal_beta!($terms => $body, 0.0 1.0 2.0)
    };
    ($terms:ident => $body:expr, $($beta:literal)*) => {
        match $terms.beta {
            $($beta => {
                let $terms = Terms { beta: $beta, ..$terms };
                $body
            })*
            _ => $body,
        }
    };
}
pub(super) use with_literal_beta;

/// The x that marks a lane as holding no cell.
#[inline(always)]
pub(super) fn unobserved<T: Real, S: Isa>(isa: S) -> Pack<T, S> {
    Pack::splat(isa, -T::one())
}

#[inline(always)]
pub(super) fn if_observed<T: Real, S: Isa>(x: Pack<T, S>, value: Pack<T, S>) -> Pack<T, S> {
    x.if_above(x.constant(-1.0), value, x.constant(0.0))
}

/// `y^exponent`, and exactly zero at zero.
#[inline(always)]
pub(super) fn power<T: Real, S: Isa>(y: Pack<T, S>, exponent: f64) -> Pack<T, S> {
    y.if_above(y.constant(0.0), y.pow(exponent), y.constant(0.0))
}

/// Turns a tile of x into its pulls and a tile of y into its pushes, and adds each row's
/// divergence to `losses` if given. If `source` is given, x is read there: its rows are contiguous.
pub fn dense_terms<T: Real>(
    terms: Terms,
    source: Option<ArrayView2<T>>,
    x: PanelMut<T>,
    y: PanelMut<T>,
    losses: Option<&mut [f64]>,
) {
    assert!(x.shape() == y.shape() && source.is_none_or(|source| source.dim() == x.shape()));
    dispatch!(isa => with_literal_beta!(terms => tile_terms(isa, terms, source, x, y, losses)));
}

#[inline(always)]
fn tile_terms<T: Real, S: Isa>(
    isa: S,
    terms: Terms,
    source: Option<ArrayView2<T>>,
    mut xs: PanelMut<T>,
    mut ys: PanelMut<T>,
    mut losses: Option<&mut [f64]>,
) {
    /// A tile's rows are too short for the hardware to foresee, so they are asked for this early.
    const ROWS_AHEAD: isize = 8;
    let (lanes, width) = (Pack::<T, S>::LANES, xs.width());
    let ahead = source.map_or(0, |all| ROWS_AHEAD * all.strides()[0]);
    for row in 0..xs.rows() {
        let x_packs = xs.padded_row_mut(row).chunks_exact_mut(lanes);
        let y_packs = ys.padded_row_mut(row).chunks_exact_mut(lanes);
        let (mut loss, mut left) = (Pack::zero(isa), width);
        let source = source
            .map(|all| all.index_axis_move(Axis(0), row).to_slice().expect("a row is contiguous"));
        for (x_lanes, y_lanes) in x_packs.zip(y_packs) {
            let mut x = match source {
                Some(values) => {
                    let rest = &values[width - left..];
                    isa.prefetch(rest.as_ptr().wrapping_offset(ahead));
                    Pack::load_converted(isa, rest)
                }
                None => Pack::load(isa, x_lanes),
            };
            let mut y = Pack::load(isa, y_lanes);
            if left < lanes {
                (x, y) = (x.first(left, unobserved(isa)), y.first(left, y.constant(1.0)));
            }
            left = left.saturating_sub(lanes);
            let slopes = terms.slopes(x, y);
            if losses.is_some() {
                loss += terms.loss(x, y, slopes);
            }
            slopes.0.store(x_lanes);
            slopes.1.store(y_lanes);
        }
        if let Some(losses) = &mut losses {
            losses[row] += loss.sum();
        }
    }
}
