//! The loss and its gradient over a dense tile. An x of NaN marks an unobserved entry.

use crate::matrix::PanelMut;
use crate::model::Terms;
use crate::runtime::Real;
use crate::simd::{Isa, Pack, dispatch};
use ndarray::{ArrayView2, Axis};

/// Evaluates `$body` with the divergence in `$terms` as a constant.
macro_rules! with_literal_loss {
    ($terms:ident => $body:expr) => {{
        use $crate::model::with_formula;
        with_formula!($terms.divergence => |divergence, _| {
            let $terms = Terms { divergence, ..$terms };
            $body
        })
    }};
}
pub(super) use with_literal_loss;

/// The x that marks a lane as holding no entry.
#[inline(always)]
pub fn unobserved<T: Real, S: Isa>(isa: S) -> Pack<T, S> {
    Pack::splat(isa, T::nan())
}

/// Turns a tile of x into its numerators and a tile of y into its denominators, and adds each row's
/// divergence to `losses` if given. If `source` is given, x is read there. Its rows are
/// contiguous, as are those of the `weights`.
pub fn dense_terms<T: Real>(
    terms: Terms,
    [source, weights]: [Option<ArrayView2<T>>; 2],
    x: PanelMut<T>,
    y: PanelMut<T>,
    losses: Option<&mut [f64]>,
) {
    let fits = |view: Option<ArrayView2<T>>| view.is_none_or(|view| view.dim() == x.shape());
    assert!(x.shape() == y.shape() && fits(source) && fits(weights));
    dispatch!(isa => with_literal_loss!(terms => match weights {
        None => tile_terms(isa, terms, [source, None], x, y, losses),
        some => tile_terms(isa, terms, [source, some], x, y, losses),
    }));
}

#[inline(always)]
fn row_of<T>(tile: Option<ArrayView2<'_, T>>, row: usize) -> Option<&[T]> {
    Some(tile?.index_axis_move(Axis(0), row).to_slice().expect("a row is contiguous"))
}

#[inline(always)]
fn tile_terms<T: Real, S: Isa>(
    isa: S,
    terms: Terms,
    [source, weights]: [Option<ArrayView2<T>>; 2],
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
        let (source, weights) = (row_of(source, row), row_of(weights, row));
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
            let mut weight = None;
            if let Some(weights) = weights {
                weight = Some(Pack::load_converted(isa, &weights[width - left..]));
            }
            if left < lanes {
                (x, y) = (x.first(left, unobserved(isa)), y.first(left, y.constant(1.0)));
            }
            left = left.saturating_sub(lanes);
            let entries = terms.at(x, weight, y);
            let gradient = entries.gradient();
            if losses.is_some() {
                loss += entries.loss(y);
            }
            gradient.0.store(x_lanes);
            gradient.1.store(y_lanes);
        }
        if let Some(losses) = &mut losses {
            losses[row] += loss.sum();
        }
    }
}
