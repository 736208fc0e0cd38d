//! Dense and sparse products.

use super::{Case, assert_close, assert_entries, at, stale, sum};
use crate::kernels::{Strided, Write, gather, multiply, multiply_lower, scatter};
use crate::matrix::Factor;
use crate::runtime::Real;

/// Enough for a full row to take several registers of entries and a remainder.
const COLUMNS: usize = 39;

in_both_precisions! {
    multiply_replaces_adds_and_subtracts,
    multiply_reads_a_transpose,
    multiply_treats_each_row_alone,
    multiply_lower_reaches_the_diagonal,
    gather_is_the_product,
gather_gives_a_short_row_the_same_bits_among_long_ones,
    scatter_adds_a_band_of_the_transposed_product,
    scatter_gives_the_same_bits_in_any_band,
}

/// No terms at all, a few, and more than the kernel takes at once.
fn depth(case: &mut Case) -> usize {
    [0, 1, 7, 30, 128, 131][case.random.usize(..6)]
}

fn multiply_replaces_adds_and_subtracts<T: Real>(case: &mut Case) {
    let depth = depth(case);
    let a = case.matrix::<T>(case.rows, depth, -1.0..1.0);
    let b = case.matrix::<T>(depth, case.k, -1.0..1.0);
    let entry = |i, j| sum(depth, |c| at(&a, i, c) * at(&b, c, j));
    let product = Factor::<f64>::from_fn(case.rows, case.k, entry).unwrap();

    let mut out = stale(case.rows, case.k);
    multiply(out.view_mut(), a.view(), b.view(), Write::Replace);
    assert_entries(out.view(), |i, j| product[(i, j)]);

    for (write, sign) in [(Write::Add, 1.0), (Write::Subtract, -1.0)] {
        let before = case.factor::<T>(-1.0..1.0);
        let mut out = before.clone();
        multiply(out.view_mut(), a.view(), b.view(), write);
        assert_entries(out.view(), |i, j| at(&before, i, j) + sign * product[(i, j)]);
    }
}

fn multiply_reads_a_transpose<T: Real>(case: &mut Case) {
    let (depth, skipped) = (depth(case), case.random.usize(..3));
    let a = case.matrix::<T>(depth, skipped + case.rows, -1.0..1.0);
    let b = case.matrix::<T>(depth, case.k, -1.0..1.0);
    if depth == 0 || case.rows == 0 {
        return;
    }
    let left = Strided::transposed(a.view()).slice_rows(skipped..a.width());
    let mut out = stale(case.rows, case.k);
    multiply(out.view_mut(), left, b.view(), Write::Replace);
    assert_entries(out.view(), |i, j| sum(depth, |c| at(&a, c, skipped + i) * at(&b, c, j)));
}

fn multiply_treats_each_row_alone<T: Real>(case: &mut Case) {
    let a = case.matrix::<T>(case.rows, 520, -1.0..1.0);
    let b = case.matrix::<T>(520, case.k, -1.0..1.0);
    let rows = case.band(case.rows);
    let (mut whole, mut part) = (stale(case.rows, case.k), stale(rows.len(), case.k));
    multiply(whole.view_mut(), a.view(), b.view(), Write::Replace);
    multiply(part.view_mut(), a.view().slice(rows.clone()), b.view(), Write::Replace);
    assert_eq!(part.view().values(), whole.view().slice(rows).values());
}

fn multiply_lower_reaches_the_diagonal<T: Real>(case: &mut Case) {
    let a = case.matrix::<T>(case.rows + 1, case.k, -1.0..1.0);
    let first = case.random.usize(..case.k);
    let before = case.matrix::<T>(case.k - first, case.k, -1.0..1.0);
    let mut out = before.clone();
    let left = Strided::transposed(a.view()).slice_rows(first..case.k);
    multiply_lower(out.view_mut(), left, a.view(), first);
    for i in 0..out.rows() {
        for j in 0..=first + i {
            let product = sum(a.rows(), |c| at(&a, c, first + i) * at(&a, c, j));
            assert_close::<T>(at(&out, i, j), at(&before, i, j) + product);
        }
    }
}

fn gather_is_the_product<T: Real>(case: &mut Case) {
    let dense = case.matrix::<T>(case.rows + 2, COLUMNS, -1.0..1.0);
    let (x, factor) = (case.sparse(&dense), case.matrix::<T>(COLUMNS, case.k, -1.0..1.0));
    let mut out = Factor::from_fn(case.rows, case.k, |_, _| f64::NAN).unwrap();
    gather(out.view_mut(), x.view().slice_rows(1..case.rows + 1), factor.view());
    assert_entries(out.view(), |i, a| {
        sum(COLUMNS, |j| x.get(i + 1, j).unwrap_or(0.0) * at(&factor, j, a))
    });
}

fn gather_gives_a_short_row_the_same_bits_among_long_ones<T: Real>(case: &mut Case) {
    let (dense, factor) =
        (case.matrix::<T>(case.rows, 12, -1.0..1.0), case.matrix::<T>(12, case.k, -1.0..1.0));
    let (x, mut whole, mut alone) =
        (case.sparse(&dense), stale(case.rows, case.k), stale(1, case.k));
    gather(whole.view_mut(), x.view(), factor.view());
    for row in 0..case.rows {
        gather(alone.view_mut(), x.view().slice_rows(row..row + 1), factor.view());
        assert_eq!(alone.row(0), whole.row(row));
    }
}

fn scatter_adds_a_band_of_the_transposed_product<T: Real>(case: &mut Case) {
    let dense = case.matrix::<T>(case.rows, COLUMNS, -1.0..1.0);
    let (x, factor, band) = (case.sparse(&dense), case.factor::<T>(-1.0..1.0), case.band(COLUMNS));
    let before = case.matrix::<T>(band.len(), case.k, -1.0..1.0);
    let mut out = before.clone();
    scatter(out.view_mut(), x.view(), &band, factor.view());
    assert_entries(out.view(), |j, a| {
        let term = |i| x.get(i, band.start + j).unwrap_or(0.0) * at(&factor, i, a);
        at(&before, j, a) + sum(factor.rows(), term)
    });
}

fn scatter_gives_the_same_bits_in_any_band<T: Real>(case: &mut Case) {
    let dense = case.matrix::<T>(case.rows, COLUMNS, -1.0..1.0);
    let (x, factor, band) = (case.sparse(&dense), case.factor::<T>(-1.0..1.0), case.band(COLUMNS));
    let [whole, part] = [0..COLUMNS, band.clone()].map(|band| {
        let mut out = Factor::zeros(band.len(), case.k).unwrap();
        scatter(out.view_mut(), x.view(), &band, factor.view());
        out
    });
    assert_eq!(part.view().values(), whole.view().slice(band).values());
}
