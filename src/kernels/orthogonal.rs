//! The steps of orthogonal factorizations, on vectors that lie in padded rows.

use crate::matrix::{Panel, PanelMut};
use crate::simd::{Isa, Pack, dispatch};

#[inline(always)]
fn dot<S: Isa>(isa: S, a: &[f64], b: &[f64]) -> f64 {
    let lanes = Pack::<f64, S>::LANES;
    // Two chains of additions, which take turns.
    let mut sums = [Pack::zero(isa); 2];
    for (a, b) in a.chunks_exact(lanes).zip(b.chunks_exact(lanes)) {
        sums = [sums[1], Pack::load(isa, a).mul_add(Pack::load(isa, b), sums[0])];
    }
    (sums[0] + sums[1]).sum()
}

/// Takes from `vector` its part along `unit`. Gives that part, and the squared length that is left.
#[inline(always)]
fn take_out<S: Isa>(isa: S, vector: &mut [f64], unit: &[f64]) -> (f64, f64) {
    let (lanes, part) = (Pack::<f64, S>::LANES, dot(isa, vector, unit));
    let (factor, mut squares) = (Pack::splat(isa, -part), [Pack::zero(isa); 2]);
    for (own, unit) in vector.chunks_exact_mut(lanes).zip(unit.chunks_exact(lanes)) {
        let rest = factor.mul_add(Pack::load(isa, unit), Pack::load(isa, own));
        rest.store(own);
        squares = [squares[1], rest.mul_add(rest, squares[0])];
    }
    (part, (squares[0] + squares[1]).sum())
}

/// Takes from each row its part along `unit`, and notes that part and the squared length left.
pub fn deflate(mut rows: PanelMut<f64>, unit: &[f64], parts: &mut [f64], squares: &mut [f64]) {
    assert!(unit.len() == rows.stride());
    dispatch!(isa => for row in 0..rows.rows() {
        (parts[row], squares[row]) = take_out(isa, rows.padded_row_mut(row), unit);
    });
}

/// Takes from `vector` its part along each row of `units` in turn, and notes those parts.
pub fn orthogonalize(vector: &mut [f64], units: Panel<f64>, parts: &mut [f64]) {
    assert!(vector.len() == units.stride());
    dispatch!(isa => for row in 0..units.rows() {
        parts[row] = take_out(isa, vector, units.padded_row(row)).0;
    });
}

/// Brings a padded row to unit length, unless it is zero, and gives the length that it had.
pub fn normalize(vector: &mut [f64]) -> f64 {
    dispatch!(isa => {
        let (lanes, mut largest) = (isa.lanes::<f64>(), Pack::zero(isa));
        for values in vector.chunks_exact(lanes) {
            largest = largest.max(Pack::load(isa, values).abs());
        }
        if largest.greatest() < f64::MIN_POSITIVE {
            return 0.0;
        }
        // The squares themselves might overflow or vanish.
        let (shrink, mut squares) = (largest.greatest().recip(), Pack::zero(isa));
        for values in vector.chunks_exact(lanes) {
            let values = Pack::load(isa, values) * Pack::splat(isa, shrink);
            squares = values.mul_add(values, squares);
        }
        let length = squares.sum().sqrt() * largest.greatest();
        for values in vector.chunks_exact_mut(lanes) {
            (Pack::load(isa, values) * Pack::splat(isa, length.recip())).store(values);
        }
        length
    })
}

/// For each `(row, column)` in turn, rotates that row and the next so that the next has a zero in
/// that column (Givens). `target` turns with them, as a further column. No entry may exceed 1e150.
pub fn rotate(
    mut matrix: PanelMut<f64>,
    target: &mut [f64],
    places: impl Iterator<Item = (usize, usize)>,
) {
    let stride = matrix.stride();
    dispatch!(isa => for (row, column) in places {
        let (upper, lower) = matrix.values_mut()[row * stride..][..2 * stride].split_at_mut(stride);
        let (a, b, lanes) = (upper[column], lower[column], isa.lanes::<f64>());
        let squares = a * a + b * b;
        if b != 0.0 && squares >= f64::MIN_POSITIVE {
            let length = squares.sqrt();
            let (cosine, sine) = (a / length, b / length);
            let (c, s) = (Pack::splat(isa, cosine), Pack::splat(isa, sine));
            for (upper, lower) in upper.chunks_exact_mut(lanes).zip(lower.chunks_exact_mut(lanes)) {
                let (x, y) = (Pack::load(isa, upper), Pack::load(isa, lower));
                c.mul_add(x, s * y).store(upper);
                (c * y - s * x).store(lower);
            }
            let (x, y) = (target[row], target[row + 1]);
            (target[row], target[row + 1]) = (cosine * x + sine * y, cosine * y - sine * x);
        }
        lower[column] = 0.0;
    });
}

/// Sums over each column of a matrix whose rows have factors. Each is as long as a padded row.
pub struct Combination {
    /// `Σ factor entry`.
    pub sums: Vec<f64>,
    /// `Σ |factor entry|`, to which the sum's rounding error is in proportion.
    pub sizes: Vec<f64>,
    /// `Σ entry²`.
    pub squares: Vec<f64>,
}

impl Combination {
    pub fn new(stride: usize) -> Self {
        Self { sums: vec![0.0; stride], sizes: vec![0.0; stride], squares: vec![0.0; stride] }
    }

    /// Of as many rows as have `factors`.
    pub fn form(&mut self, rows: Panel<f64>, factors: &[f64]) {
        dispatch!(isa => for at in (0..rows.width()).step_by(isa.lanes::<f64>()) {
            let [mut sum, mut size, mut squares] = [Pack::zero(isa); 3];
            for (row, &factor) in rows.values().chunks_exact(rows.stride()).zip(factors) {
                let entries = Pack::load(isa, &row[at..]);
                let term = entries * Pack::splat(isa, factor);
                (sum, size) = (sum + term, size + term.abs());
                squares = entries.mul_add(entries, squares);
            }
            sum.store(&mut self.sums[at..]);
            size.store(&mut self.sizes[at..]);
            squares.store(&mut self.squares[at..]);
        });
    }
}
