//! Oja's single neuron, a row at a time.

use crate::matrix::{Panel, PanelMut};
use crate::simd::{Isa, Pack, dispatch};

/// For each row x: `y = w·x`, `w ← w + rate y (x - y w)`, and w is normalised. `w` is one row of
/// unit length, and each y goes to `outputs`.
pub fn oja_epoch(w: PanelMut<f64>, x: Panel<f64>, rate: f64, outputs: &mut [f64]) {
    assert!(w.shape() == (1, x.width()) && outputs.len() == x.rows());
    dispatch!(isa => epoch_with(isa, w, x, rate, outputs));
}

#[inline(always)]
fn epoch_with<S: Isa>(isa: S, mut w: PanelMut<f64>, x: Panel<f64>, rate: f64, outputs: &mut [f64]) {
    let starts = (0..x.width()).step_by(Pack::<f64, S>::LANES);
    let w = w.values_mut();
    // w is stored unnormalised, with `scale` beside it, so that one loop updates it, measures it
    // and meets it with the next row, and the square root overlaps with that dot product's sum.
    let (mut scale, mut dot) = (1.0, Pack::zero(isa));
    for at in starts.clone() {
        dot = Pack::load(isa, &w[at..]).mul_add(Pack::load(isa, &x.padded_row(0)[at..]), dot);
    }
    for row in 0..x.rows() {
        let y = dot.sum() * scale;
        outputs[row] = y;
        let (this, next) = (x.padded_row(row), x.padded_row((row + 1).min(x.rows() - 1)));
        let (toward, kept) = (dot.constant(rate * y), dot.constant((1.0 - rate * y * y) * scale));
        let mut squares = Pack::zero(isa);
        dot = squares;
        for at in starts.clone() {
            let new =
                Pack::load(isa, &w[at..]).mul_add(kept, toward * Pack::load(isa, &this[at..]));
            new.store(&mut w[at..]);
            squares = new.mul_add(new, squares);
            dot = new.mul_add(Pack::load(isa, &next[at..]), dot);
        }
        scale = squares.sum().sqrt().recip();
    }
    for value in w {
        *value *= scale;
    }
}
