//! Some eigenpairs of a symmetric tridiagonal matrix, with a pair in each lane.

use crate::matrix::{Factor, Panel, PanelMut};
use crate::runtime::Result;
use crate::simd::{Isa, MAX_LANES, Pack, dispatch};
use std::ops::Range;

/// Registers that are bisected together, to hide the latency of their divisions.
const CHAINS: usize = 4;
/// Eigenvalues that fill those registers under every instruction set.
pub const BISECTED: usize = 32;

pub struct Tridiagonal {
    diagonal: Vec<f64>,
    /// The entry between each row and the one before it, with a zero at each end.
    beside: Vec<f64>,
    /// Gershgorin's bound on the size of every eigenvalue.
    bound: f64,
}

impl Tridiagonal {
    /// The entries must be of order 1, unless all are zero.
    pub fn new(diagonal: Vec<f64>, between: &[f64]) -> Self {
        assert_eq!(between.len() + 1, diagonal.len());
        let beside = [&[0.0], between, &[0.0]].concat();
        let reach = |i: usize| diagonal[i].abs() + beside[i].abs() + beside[i + 1].abs();
        Self { bound: (0..diagonal.len()).map(reach).fold(1.0, f64::max), diagonal, beside }
    }

    pub fn size(&self) -> usize {
        self.diagonal.len()
    }

    /// The size of a rounding error in an eigenvalue.
    pub fn noise(&self) -> f64 {
        f64::EPSILON * self.bound
    }

    /// The eigenvalues of these ranks, the largest being of rank 0, by bisection.
    pub fn values(&self, ranks: Range<usize>) -> Vec<f64> {
        let mut values = Vec::with_capacity(ranks.len() + BISECTED);
        dispatch!(isa => while values.len() < ranks.len() {
            for pack in self.bisect(isa, ranks.start + values.len()) {
                values.extend_from_slice(pack.lanes());
            }
        });
        values.truncate(ranks.len());
        values
    }

    #[inline(always)]
    fn bisect<S: Isa>(&self, isa: S, first_rank: usize) -> [Pack<f64, S>; CHAINS] {
        let (zero, one, lanes) = (Pack::zero(isa), Pack::splat(isa, 1.0), Pack::<f64, S>::LANES);
        let ranks: [f64; CHAINS * MAX_LANES] = std::array::from_fn(|i| (first_rank + i) as f64);
        let (mut middles, mut reach) = ([zero; CHAINS], self.bound);
        for _ in 0..f64::MANTISSA_DIGITS + 2 {
            // As many pivots of T - x are positive as T has eigenvalues above x.
            let (mut pivots, mut above) = ([one; CHAINS], [zero; CHAINS]);
            for (&diagonal, &beside) in self.diagonal.iter().zip(&self.beside) {
                // Never zero, so that a pivot of zero leads to an infinite one and not to NaN.
                let square = Pack::splat(isa, beside * beside + f64::MIN_POSITIVE);
                for c in 0..CHAINS {
                    pivots[c] = (Pack::splat(isa, diagonal) - middles[c]) - square / pivots[c];
                    above[c] += zero.if_above(pivots[c], zero, one);
                }
            }
            reach /= 2.0;
            for c in 0..CHAINS {
                let (up, down) = (Pack::splat(isa, reach), Pack::splat(isa, -reach));
                middles[c] += above[c].if_above(Pack::load(isa, &ranks[c * lanes..]), up, down);
            }
        }
        middles
    }

    /// Replaces column j by `(T - shifts[j])⁻¹` times it, scaled by [`Self::noise`] to keep its
    /// size near 1. `shifts` is one row.
    pub fn solve_shifted(&self, mut columns: PanelMut<f64>, shifts: Panel<f64>) -> Result<()> {
        assert_eq!(columns.shape(), (self.size(), shifts.width()));
        let mut upper = Factor::zeros(self.size(), 3 * MAX_LANES / 2)?;
        dispatch!(isa => for at in (0..shifts.width()).step_by(isa.lanes::<f64>()) {
            let shift = Pack::load(isa, &shifts.values()[at..]);
            self.solve_lanes(isa, &mut columns, at, shift, upper.view_mut());
        });
        Ok(())
    }

    /// Elimination with row exchanges. `upper` gets each pivot's inverse and the two entries after
    /// it.
    #[inline(always)]
    fn solve_lanes<S: Isa>(
        &self,
        isa: S,
        columns: &mut PanelMut<f64>,
        at: usize,
        shift: Pack<f64, S>,
        mut upper: PanelMut<f64>,
    ) {
        let (size, lanes, zero) = (self.size(), Pack::<f64, S>::LANES, Pack::zero(isa));
        let noise = zero.constant(self.noise());
        // The row that is left from the eliminations so far: three entries and the right-hand side.
        let mut left = [zero; 4];
        for i in 0..=size {
            let mut next = [zero; 4];
            if i < size {
                let value = noise * Pack::load(isa, &columns.padded_row_mut(i)[at..]);
                let (before, after) =
                    (zero.constant(self.beside[i]), zero.constant(self.beside[i + 1]));
                next = [before, zero.constant(self.diagonal[i]) - shift, after, value];
            }
            let mut factor = zero;
            if i > 0 {
                let (new_size, old_size) = (next[0].abs(), left[0].abs());
                for j in 0..4 {
                    let pivot_entry = new_size.if_above(old_size, next[j], left[j]);
                    (left[j], next[j]) =
                        (pivot_entry, new_size.if_above(old_size, left[j], next[j]));
                }
                let inverse = zero.constant(1.0) / left[0].abs().if_above(noise, left[0], noise);
                let row = upper.padded_row_mut(i - 1);
                inverse.store(row);
                left[1].store(&mut row[lanes..]);
                left[2].store(&mut row[2 * lanes..]);
                left[3].store(&mut columns.padded_row_mut(i - 1)[at..]);
                factor = zero - next[0] * inverse;
            }
            left = [
                factor.mul_add(left[1], next[1]),
                factor.mul_add(left[2], next[2]),
                zero,
                factor.mul_add(left[3], next[3]),
            ];
        }
        let mut later = [zero; 2];
        for i in (0..size).rev() {
            let (row, target) = (upper.padded_row_mut(i), &mut columns.padded_row_mut(i)[at..]);
            let known = Pack::load(isa, &row[lanes..])
                .mul_add(later[0], Pack::load(isa, &row[2 * lanes..]) * later[1]);
            later = [(Pack::load(isa, target) - known) * Pack::load(isa, row), later[0]];
            later[0].store(target);
        }
    }

    /// The greatest length of `T v - value v`, over the columns. NaN if any is.
    pub fn largest_residual(&self, vectors: Panel<f64>, values: &[f64]) -> f64 {
        let (mut squares, last) = (vec![0.0; values.len()], self.size() - 1);
        for i in 0..=last {
            let rows = [i.saturating_sub(1), i, last.min(i + 1)];
            let [above, own, below] = rows.map(|row| &vectors.row(row)[..values.len()]);
            let (before, diagonal, after) = (self.beside[i], self.diagonal[i], self.beside[i + 1]);
            for j in 0..values.len() {
                squares[j] +=
                    (before * above[j] + (diagonal - values[j]) * own[j] + after * below[j])
                        .powi(2);
            }
        }
        squares.into_iter().map(f64::sqrt).map(f64::abs).max_by(f64::total_cmp).unwrap_or(0.0)
    }
}
