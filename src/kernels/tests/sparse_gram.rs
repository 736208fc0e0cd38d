//! The Gram matrix of a sparse tile.

use super::{Case, assert_entries, at, stale, sum};
use crate::kernels::{ColumnLists, panel_width};
use crate::runtime::Real;

in_both_precisions! {
    columns_multiply_a_centred_panel,
}

fn columns_multiply_a_centred_panel<T: Real>(case: &mut Case) {
    let (rows, size, width) = (case.rows, case.k, panel_width::<T>());
    let mut order = Vec::from_iter(0..size);
    case.random.shuffle(&mut order);
    let place = |column| order.iter().position(|&other| other == column).unwrap() as u32;
    let (places, weights) = (Vec::from_iter((0..size).map(place)), case.numbers(rows, 0.0..2.0));
    let (dense, offset) = (case.factor::<T>(-1.0..1.0), case.matrix::<T>(1, width, -0.5..0.5));
    let (earlier, x, mut lists) =
        (case.sparse(&dense), case.sparse(&dense), ColumnLists::default());
    lists.fill(earlier.view(), None, &places).unwrap();
    lists.fill(x.view(), Some(&weights), &places).unwrap();

    let (first, mut panel) = (case.random.usize(..size), stale::<T>(rows, width));
    let columns = first..size.min(first + width);
    lists.expand(panel.view_mut(), columns.clone(), offset.row(0));
    let entry = |i, place: usize| order.get(place).map_or(1.0, |&j| x.get(i, j).unwrap_or(0.0));
    let stored = |i, j| if j < columns.len() { entry(i, first + j) } else { 0.0 };
    assert_entries(panel.view(), |i, j| weights[i].sqrt() * (stored(i, j) - at(&offset, 0, j)));

    // The last few columns, and the ones.
    let from = size.saturating_sub(4);
    let before = case.matrix::<T>(size + 1 - from, width, -1.0..1.0);
    let mut out = before.clone();
    lists.add_products(out.view_mut(), from, panel.view());
    assert_entries(out.view(), |a, j| {
        at(&before, a, j) + sum(rows, |i| weights[i].sqrt() * entry(i, from + a) * at(&panel, i, j))
    });
}
