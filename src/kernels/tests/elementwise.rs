//! Updates and totals that treat each entry alike.

use super::{Case, assert_close, assert_entries, at, sum};
use crate::kernels::{
    Floor, Rescale, accelerate, add_outer, add_widened, extrapolate, rescale, scale_rows,
};
use crate::matrix::{ColumnTotals, Factor};
use crate::runtime::{Real, Sums};

in_both_precisions! {
    rescale_is_the_multiplicative_update,
    rescale_replaces_an_empty_denominator_and_flushes,
    extrapolate_goes_on_and_clips,
    accelerate_takes_a_power_of_a_small_ratio,
    accelerate_keeps_its_direction_and_its_floor,
    a_floor_is_removed_where_it_was_reached,
    scale_rows_multiplies_each_row,
    add_outer_adds_multiples_of_a_row,
    column_totals_add_up,
    add_widened_keeps_double_precision,
}

fn rescale_is_the_multiplicative_update<T: Real>(case: &mut Case) {
    let [mut before, mut numerator, denominator] = [(); 3].map(|()| case.factor::<T>(0.5..2.0));
    case.sprinkle(&mut before, 0.0);
    case.sprinkle(&mut numerator, 0.0);
    for (exponent, denominator) in
        [(1.0, None), (1.0, Some(&denominator)), (0.5, None), (0.4, Some(&denominator))]
    {
        let [constant, l2] = [(); 2].map(|()| case.matrix(1, case.k, 0.1..1.0));
        let rule = Rescale { constant, l2, exponent, empty: 1.0, flush: 0.0 };
        let mut w = before.clone();
        rescale(w.view_mut(), numerator.view(), denominator.map(Factor::view), &rule);
        assert_entries(w.view(), |i, a| {
            let (old, denominator) =
                (at(&before, i, a), denominator.map_or(0.0, |denominator| at(denominator, i, a)));
            let divisor = denominator + at(&rule.constant, 0, a) + at(&rule.l2, 0, a) * old;
            old * (at(&numerator, i, a) / divisor).powf(exponent)
        });
    }
}

fn rescale_replaces_an_empty_denominator_and_flushes<T: Real>(case: &mut Case) {
    let (before, numerator) = (case.factor::<T>(0.0..2.0), case.factor::<T>(0.0..2.0));
    let [constant, l2] = [(); 2].map(|()| Factor::zeros(1, case.k).unwrap());
    let rule = Rescale { constant, l2, exponent: 1.0, empty: 0.25, flush: 1.0 };
    let mut w = before.clone();
    rescale(w.view_mut(), numerator.view(), None, &rule);
    assert_entries(w.view(), |i, a| {
        let new = 4.0 * (before[(i, a)] * numerator[(i, a)]).wide();
        if new < 1.0 { 0.0 } else { new }
    });
}

fn extrapolate_goes_on_and_clips<T: Real>(case: &mut Case) {
    let (new, old) = (case.factor::<T>(0.0..1.0), case.factor::<T>(0.0..2.0));
    let (mut w, mut previous) = (new.clone(), old.clone());
    extrapolate(w.view_mut(), previous.view_mut(), 0.7);
    assert_entries(w.view(), |i, a| (1.7 * at(&new, i, a) - 0.7 * at(&old, i, a)).max(0.0));
    assert_eq!(previous.view().values(), new.view().values());
}

/// A floor, and its height under each entry of `w`.
fn floor_under<T: Real>(case: &mut Case, w: &Factor<T>) -> (Floor<T>, Factor<f64>) {
    let (k, share, masses) = (case.k, 0.05, case.numbers(case.k, 0.5..2.0));
    let mean_mass =
        Vec::from_iter((0..w.rows()).map(|i| sum(k, |c| at(w, i, c) * masses[c]) / k as f64));
    let heights = Factor::from_fn(w.rows(), k, |i, a| share * mean_mass[i] / masses[a]).unwrap();
    (Floor::new(share, &masses).unwrap(), heights)
}

fn accelerate_takes_a_power_of_a_small_ratio<T: Real>(case: &mut Case) {
    let (new, old) = (case.factor::<T>(1.0..1.1), case.factor::<T>(1.0..1.1));
    let (floor, _) = floor_under(case, &new);
    let (mut w, mut previous) = (new.clone(), old.clone());
    accelerate(w.view_mut(), previous.view_mut(), 0.7, &floor);
    assert_eq!(previous.view().values(), new.view().values());
    for (i, a) in ndarray::indices(w.shape()) {
        let expected = at(&new, i, a) * (at(&new, i, a) / at(&old, i, a)).powf(0.7);
        // The approximant's error is of the third order in the change.
        assert!((at(&w, i, a) - expected).abs() < 1e-4);
    }
}

fn accelerate_keeps_its_direction_and_its_floor<T: Real>(case: &mut Case) {
    let (mut new, mut old) = (case.factor::<T>(0.0..5.0), case.factor::<T>(0.0..5.0));
    case.sprinkle(&mut new, 0.0);
    case.sprinkle(&mut old, 0.0);
    let (floor, heights) = floor_under(case, &new);
    let (mut w, mut previous) = (new.clone(), old.clone());
    accelerate(w.view_mut(), previous.view_mut(), 0.99, &floor);
    assert_entries(previous.view(), |i, a| at(&new, i, a).max(heights[(i, a)]));
    // The values are checked below; this checks the padding.
    assert_entries(w.view(), |i, a| at(&w, i, a));
    for (i, a) in ndarray::indices(w.shape()) {
        let (ahead, new, old) = (at(&w, i, a), at(&previous, i, a), at(&old, i, a));
        assert!(ahead.is_finite() && ahead >= 0.9999 * heights[(i, a)]);
        assert!((ahead - new) * (new - old) >= -1e-9);
    }
}

fn a_floor_is_removed_where_it_was_reached<T: Real>(case: &mut Case) {
    let (mut w, first) = (case.factor::<T>(1.0..2.0), case.random.usize(..case.k));
    case.sprinkle(&mut w, 0.0);
    let (before, (floor, _)) = (w.clone(), floor_under(case, &w));
    accelerate(w.view_mut(), before.clone().view_mut(), 0.0, &floor);
    let lifted = w.clone();
    floor.remove(w.view_mut(), first);
    assert_entries(w.view(), |i, a| at(if a < first { &lifted } else { &before }, i, a));
}

fn scale_rows_multiplies_each_row<T: Real>(case: &mut Case) {
    let (before, scales) = (case.factor::<T>(-1.0..1.0), case.numbers(case.rows, -2.0..2.0));
    let mut factor = before.clone();
    scale_rows(factor.view_mut(), &scales);
    assert_entries(factor.view(), |i, a| scales[i] * at(&before, i, a));
}

fn add_outer_adds_multiples_of_a_row<T: Real>(case: &mut Case) {
    let (before, scales) = (case.factor::<T>(-1.0..1.0), case.numbers(case.rows, -2.0..2.0));
    let (mut factor, row) = (before.clone(), case.matrix::<T>(1, case.k, -1.0..1.0));
    add_outer(factor.view_mut(), |i| scales[i], row.view());
    assert_entries(factor.view(), |i, a| at(&before, i, a) + scales[i] * at(&row, 0, a));
}

fn column_totals_add_up<T: Real>(case: &mut Case) {
    let (rows, cut) = (4 * case.rows, case.rows);
    let [a, b] = [(); 2].map(|()| case.matrix::<T>(rows, case.k, 0.0..1.0));
    let mut totals = ColumnTotals::of(a.view().slice(0..cut), b.view().slice(0..cut));
    totals.add(ColumnTotals::of(a.view().slice(cut..rows), b.view().slice(cut..rows)));
    for j in 0..case.k {
        assert_close::<T>(totals.sums[j], sum(rows, |i| at(&b, i, j)));
        assert_close::<T>(totals.products[j], sum(rows, |i| at(&a, i, j) * at(&b, i, j)));
    }
}

fn add_widened_keeps_double_precision<T: Real>(case: &mut Case) {
    let (before, term) = (case.factor::<f64>(-1.0..1.0), case.factor::<T>(-1.0..1.0));
    let mut total = before.clone();
    add_widened(total.view_mut(), term.view());
    assert_entries(total.view(), |i, a| before[(i, a)] + at(&term, i, a));
}
