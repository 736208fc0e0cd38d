//! Coordinate descent for rows that each have a Gram matrix.

use super::{Case, assert_close, assert_entries, at, stale, sum};
use crate::kernels::{RowSystems, outer_products, triangle};
use crate::matrix::Factor;
use crate::model::Penalty;
use crate::runtime::Real;

in_both_precisions! {
    outer_products_fill_a_triangle,
    sweeps_and_rises_follow_each_rows_own_system,
}

fn place(a: usize, c: usize) -> usize {
    triangle(a.max(c)) + a.min(c)
}

fn outer_products_fill_a_triangle<T: Real>(case: &mut Case) {
    let (k, factor) = (case.k, case.factor::<T>(-1.0..1.0));
    let mut out = Factor::zeros(case.rows, triangle(k)).unwrap();
    outer_products(out.view_mut(), factor.view());
    let pairs = Vec::from_iter((0..k).flat_map(|a| (0..=a).map(move |c| (a, c))));
    assert_entries(out.view(), |i, p| at(&factor, i, pairs[p].0) * at(&factor, i, pairs[p].1));
}

fn sweeps_and_rises_follow_each_rows_own_system<T: Real>(case: &mut Case) {
    let (rows, k, first_free) = (case.rows, case.k, case.k / 3);
    let mut grams = case.matrix::<T>(rows, triangle(k), 0.0..1.0 / k as f64);
    for (i, a) in ndarray::indices((rows, k)) {
        grams[(i, place(a, a))] += T::one();
    }
    let (targets, start) = (case.factor::<T>(-0.5..2.0), case.factor::<T>(0.0..1.0));
    let penalty = Penalty { l1: case.numbers(k, 0.0..0.1), l2: case.numbers(k, 0.0..0.1) };
    let (mut systems, mut w) = (RowSystems::new(k).unwrap(), stale(rows, k));
    w.view_mut().copy_from(start.view());
    systems.sweep(w.view_mut(), [targets.view(), grams.view()], &penalty, (first_free, 2));

    let gram = |i, a, c| at(&grams, i, place(a, c));
    let mut expected = start.cast::<f64>().unwrap();
    for (i, _, a) in ndarray::indices((rows, 2, k)).into_iter().filter(|at| at.2 >= first_free) {
        let others = sum(k, |c| if c == a { 0.0 } else { gram(i, a, c) * expected[(i, c)] });
        let pull = at(&targets, i, a) - others - penalty.l1[a];
        expected[(i, a)] = (pull / (gram(i, a, a) + penalty.l2[a])).max(0.0);
    }
    assert_entries(w.view(), |i, a| expected[(i, a)]);

    let value = |w: &Factor<T>, i| {
        let slope = |a| 0.5 * sum(k, |c| gram(i, a, c) * at(w, i, c)) - at(&targets, i, a);
        sum(k, |a| at(w, i, a) * slope(a))
    };
    for (i, rise) in systems.rises(w.view()).into_iter().enumerate().take(rows) {
        assert_close::<T>(rise.wide(), value(&w, i) - value(&start, i));
    }
}
