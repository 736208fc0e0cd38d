//! The pieces of Newton's method on one row. Here the case's rows are the row's entries.

use super::entries::{Entry, any_beta, data};
use super::{Case, assert_close, assert_entries, at, for_each_case, is_close, stale, sum};
use crate::kernels::{
    combine, curvatures, dots, model_change, row_gradient, row_loss, weighted_gram,
};
use crate::matrix::{Factor, padded};
use crate::model::{Divergence, Terms};
use crate::runtime::Real;

in_both_precisions! {
    dots_meet_each_component,
    weighted_gram_covers_the_free_components,
}

/// Up to 192 entries, which is past the longest run of registers.
fn entry_count(case: &Case) -> usize {
    case.rows * (1 + case.k % 3)
}

fn dots_meet_each_component<T: Real>(case: &mut Case) {
    let entries = entry_count(case);
    let basis = case.matrix::<T>(case.k, entries, -1.0..1.0);
    let (values, mut out) = (case.matrix::<T>(1, entries, -1.0..1.0), vec![f64::NAN; case.k]);
    dots(&mut out, basis.view(), values.view().values());
    for (a, &dot) in out.iter().enumerate() {
        assert_close::<T>(dot, sum(entries, |j| at(&basis, a, j) * at(&values, 0, j)));
    }
}

fn weighted_gram_covers_the_free_components<T: Real>(case: &mut Case) {
    let (entries, free) = (entry_count(case), case.subset(case.k));
    let basis = case.matrix::<T>(case.k, entries, -1.0..1.0);
    let (weights, mut out) =
        (case.matrix::<T>(1, entries, 0.0..1.0), stale(free.len(), free.len()));
    weighted_gram(out.view_mut(), basis.view(), weights.view().values(), &free);
    for (a, b) in ndarray::indices(out.shape()) {
        let term = |j| at(&weights, 0, j) * at(&basis, free[a], j) * at(&basis, free[b], j);
        assert_close::<T>(out[(a, b)], sum(entries, term));
        assert_eq!(out[(a, b)], out[(b, a)]);
    }
}

#[test]
fn combine_sums_the_supported_components() {
    for_each_case(|case| {
        let (entries, support) = (entry_count(case), case.subset(case.k));
        let (basis, w) =
            (case.matrix::<f64>(case.k, entries, 0.0..1.0), case.numbers(case.k, 0.0..1.0));
        let mut y = stale(1, entries);
        combine(y.view_mut().values_mut(), basis.view(), &w, &support);
        assert_entries(y.view(), |_, j| support.iter().map(|&a| w[a] * basis[(a, j)]).sum());
    });
}

/// A row of x and two models of it, with values past the last entry that must be ignored.
fn row_and_models(case: &mut Case, beta: f64) -> (usize, [Factor<f64>; 3]) {
    let (entries, length) = (entry_count(case), padded::<f64>(entry_count(case)));
    let x = data(case, beta, 1, length);
    (entries, [x, case.matrix(1, length, 0.5..2.0), case.matrix(1, length, 0.5..2.0)])
}

#[test]
fn gradients_curvatures_and_losses_follow_the_definition() {
    for_each_case(|case| {
        let beta = any_beta(case);
        let (terms, (entries, [x, y, other])) =
            (Terms::exact::<f64>(Divergence::of(beta)), row_and_models(case, beta));
        let row = (x.row(0).into(), y.row(0), entries);
        let [mut numerator, mut denominator, mut curved] =
            [(); 3].map(|()| vec![f64::NAN; x.width()]);
        row_gradient(terms, row, &mut numerator, &mut denominator);
        curvatures(&mut curved, terms, row, (2.0 - beta, beta - 1.0));
        for j in 0..entries {
            let entry = Entry::new(beta, x[(0, j)], y[(0, j)]);
            assert_close::<f64>(numerator[j], entry.numerator);
            assert!(beta == 1.0 || is_close::<f64>(denominator[j], entry.denominator));
            let slope_of_slope =
                ((2.0 - beta) * entry.numerator + (beta - 1.0) * entry.denominator) / y[(0, j)];
            assert_close::<f64>(curved[j], slope_of_slope);
        }
        let between = |j| Entry::new(beta, x[(0, j)], 0.75 * y[(0, j)] + 0.25 * other[(0, j)]).loss;
        assert_close::<f64>(row_loss(terms, row, other.row(0), 0.25), sum(entries, between));

        // Whatever is left past the last entry must not reach the gradient.
        let (basis, mut gradient) = (case.matrix(1, entries, 0.5..1.0), [0.0]);
        dots(&mut gradient, basis.view(), &numerator);
        assert_close::<f64>(gradient[0], sum(entries, |j| numerator[j] * basis[(0, j)]));
    });
}

#[test]
fn model_change_looks_only_where_x_is_positive() {
    for_each_case(|case| {
        let (entries, [x, mut old, new]) = row_and_models(case, 1.0);
        case.sprinkle(&mut old, 0.0);
        let (least, greatest) = model_change((x.row(0).into(), old.row(0), entries), new.row(0));
        let counted = (0..entries).filter(|&j| x[(0, j)] > 0.0 && old[(0, j)] > 0.0);
        let ratios = counted.map(|j| new[(0, j)] / old[(0, j)]);
        assert_close::<f64>(least, ratios.clone().fold(1.0, f64::min));
        assert_close::<f64>(greatest, ratios.fold(1.0, f64::max));
    });
}
