//! `A = Q R D`, with D the lengths of A's columns, by Gram-Schmidt with column pivoting.
//!
//! With the longest column taken first, the error in each row of A is in proportion to that row, so
//! one that is a billion times the rest does not drown them.

use crate::kernels::{deflate, normalize, orthogonalize};
use crate::matrix::{Factor, Panel, PanelMut, padded};
use crate::runtime::{Result, Workers, zeros};

/// A unit column within this distance of the span of others is taken to lie in it.
pub const DEPENDENT: f64 = 1e-14;
/// A column that shrinks below this length is mostly what rounding left, and is cleaned twice.
const CANCELLED: f64 = 1e-6;
/// Entries of A from which a step takes long enough to need interrupting.
const LONG: usize = 1 << 14;

#[derive(Clone, Copy)]
pub struct Factors<'a> {
    /// Qᵀ.
    pub q: Panel<'a, f64>,
    /// With its columns in A's order. It is triangular in the `independent` ones.
    pub r: Panel<'a, f64>,
    pub independent: &'a [usize],
    pub dependent: &'a [usize],
    /// D.
    pub lengths: &'a [f64],
}

/// Buffers for matrices of up to a given size.
pub struct Qr {
    /// A's columns as rows, and then Q's.
    vectors: Factor<f64>,
    r: Factor<f64>,
    height: usize,
    /// The column that each vector came from.
    order: Vec<usize>,
    lengths: Vec<f64>,
    pivot: Vec<f64>,
    parts: Vec<f64>,
    squares: Vec<f64>,
}

impl Qr {
    pub fn new(height: usize, width: usize) -> Result<Self> {
        Ok(Self {
            vectors: Factor::zeros(width, height)?,
            r: Factor::zeros(width.min(height), width)?,
            height,
            order: Vec::new(),
            lengths: Vec::new(),
            pivot: zeros(padded::<f64>(height))?,
            parts: vec![0.0; width],
            squares: vec![0.0; width],
        })
    }

    /// Aᵀ, as zeros for the caller to fill in.
    pub fn columns(&mut self, height: usize, width: usize) -> PanelMut<'_, f64> {
        self.height = height;
        self.order.clear();
        self.order.extend(0..width);
        let mut vectors = self.vectors.scratch(width, height);
        vectors.clear();
        vectors
    }

    pub fn factorize(&mut self, workers: &Workers) -> Result<Factors<'_>> {
        let Self { order, lengths, parts, squares, height, .. } = self;
        let (width, mut rank, mut end) = (order.len(), 0, order.len());
        let mut vectors = self.vectors.scratch(width, *height);
        let mut r = self.r.scratch(width.min(*height), width);
        r.clear();
        lengths.clear();
        lengths.extend((0..width).map(|a| normalize(vectors.padded_row_mut(a))));
        squares.iter_mut().zip(&*lengths).for_each(|(left, &all)| *left = f64::from(all > 0.0));
        while rank < end.min(*height) {
            let size = |&at: &usize| squares[at].sqrt() * lengths[order[at]];
            let spent = (rank..end).rfind(|&at| squares[at] <= DEPENDENT * DEPENDENT);
            let longest = || (rank..end).max_by(|x, y| size(x).total_cmp(&size(y)));
            let (from, to) =
                spent.map_or_else(|| (longest().unwrap_or(rank), rank), |at| (at, end - 1));
            swap_rows(&mut vectors, from, to);
            order.swap(from, to);
            squares.swap(from, to);
            if spent.is_some() {
                end -= 1;
                continue;
            }
            let (pivot, column) = (&mut self.pivot[..vectors.stride()], order[rank]);
            pivot.copy_from_slice(vectors.padded_row_mut(rank));
            for _ in 0..=usize::from(squares[rank] < CANCELLED * CANCELLED) {
                orthogonalize(pivot, vectors.view().slice(0..rank), parts);
                (0..rank).for_each(|row| r.row_mut(row)[column] += parts[row]);
            }
            let length = normalize(pivot);
            if length <= DEPENDENT {
                squares[rank] = 0.0;
                continue;
            }
            let (row, next) = (r.row_mut(rank), rank + 1);
            row[column] = length;
            vectors.padded_row_mut(rank).copy_from_slice(pivot);
            deflate(vectors.slice_mut(next..end), pivot, parts, &mut squares[next..]);
            order[next..end].iter().zip(&*parts).for_each(|(&a, &part)| row[a] = part);
            rank = next;
            if width * *height > LONG {
                workers.check()?;
            }
        }
        let (q, r) = (vectors.into_view().slice(0..rank), r.into_view().slice(0..rank));
        let (independent, dependent) = order.split_at(rank);
        Ok(Factors { q, r, independent, dependent, lengths })
    }
}

pub fn swap_rows(matrix: &mut PanelMut<f64>, a: usize, b: usize) {
    let stride = matrix.stride();
    let rows = [a, b].map(|row| row * stride..(row + 1) * stride);
    if let Ok([a, b]) = matrix.values_mut().get_disjoint_mut(rows) {
        a.swap_with_slice(b);
    }
}
