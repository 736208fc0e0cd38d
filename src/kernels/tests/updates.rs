//! The coordinate sweep and Oja's neuron, against their textbook loops.

use super::{Case, assert_close, assert_entries, at, for_each_case, sum};
use crate::kernels::{Quadratic, SWEEP_ROWS, SweepScratch, oja_epoch, sweep, sweep_with_history};
use crate::matrix::Factor;
use crate::runtime::Real;

in_both_precisions!(
    sweep_is_coordinate_descent,
    sweep_treats_each_row_alone,
    a_history_holds_what_each_sweep_met
);

/// Scratch space that a full tile of NaN has been through.
fn stale_scratch<T: Real>(k: usize, problem: &Quadratic<T>) -> SweepScratch<T> {
    let mut scratch = SweepScratch::new(k).unwrap();
    let nans = Factor::from_fn(SWEEP_ROWS, k, |_, _| f64::NAN).unwrap();
    sweep(nans.clone().view_mut(), nans.view(), problem, 0, &mut scratch);
    scratch
}

fn sweep_is_coordinate_descent<T: Real>(case: &mut Case) {
    let (k, count) = (case.k, case.random.usize(1..=3));
    let (mut gram, l1) = (case.definite(), case.numbers(k, 0.0..0.2));
    let order = if case.random.bool() { (0..k).collect() } else { case.subset(k) };
    // A component of zeros has no curvature.
    let dead = case.random.usize(..2 * k);
    gram.update(|a, c, entry| if a == dead || c == dead { 0.0 } else { entry });
    let (mut w, b) = (case.factor::<T>(0.0..1.0), case.factor::<T>(-0.5..1.0));
    case.sprinkle(&mut w, 0.0);

    let mut expected = w.cast::<f64>().unwrap();
    let problem = Quadratic::new(&gram, &l1, &order).unwrap();
    let violations =
        sweep(w.view_mut(), b.view(), &problem, count, &mut stale_scratch(k, &problem));

    for i in 0..case.rows {
        let mut violation = 0.0;
        for _ in 0..count {
            violation = 0.0;
            for &a in &order {
                let old = expected[(i, a)];
                let gradient = sum(k, |c| gram[(a, c)] * expected[(i, c)]) - at(&b, i, a) + l1[a];
                violation += if old > 0.0 { gradient.abs() } else { (-gradient).max(0.0) };
                if a != dead {
                    expected[(i, a)] = (old - gradient / gram[(a, a)]).max(0.0);
                }
            }
        }
        // Each of the k gradients brings its own rounding error.
        assert_close::<T>(violations[i].wide() / k as f64, violation / k as f64);
    }
    assert_entries(w.view(), |i, a| expected[(i, a)]);
}

fn a_history_holds_what_each_sweep_met<T: Real>(case: &mut Case) {
    let k = case.k;
    let problem = Quadratic::new(&case.definite(), &vec![0.1; k], &Vec::from_iter(0..k)).unwrap();
    let (mut together, b) = (case.factor::<T>(0.0..1.0), case.factor::<T>(-0.5..1.0));
    let (mut singly, mut history, scratch) =
        (together.clone(), [1.0; 3], &mut stale_scratch(k, &problem));
    sweep_with_history(together.view_mut(), b.view(), &problem, &mut history, scratch);
    for total in history {
        let sizes = sweep(singly.view_mut(), b.view(), &problem, 1, scratch);
        assert_close::<T>(total, 1.0 + sum(case.rows, |row| sizes[row].wide()));
    }
    assert_eq!(together.view().values(), singly.view().values());
}

fn sweep_treats_each_row_alone<T: Real>(case: &mut Case) {
    let (k, rows) = (case.k, case.band(case.rows));
    let problem = Quadratic::new(&case.definite(), &vec![0.1; k], &Vec::from_iter(0..k)).unwrap();
    let (mut whole, b) = (case.factor::<T>(0.0..1.0), case.factor::<T>(-0.5..1.0));
    let (mut part, scratch) = (whole.clone(), &mut SweepScratch::new(k).unwrap());
    sweep(whole.view_mut(), b.view(), &problem, 2, scratch);
    let part_of_b = b.view().slice(rows.clone());
    sweep(part.view_mut().slice_mut(rows.clone()), part_of_b, &problem, 2, scratch);
    assert_eq!(part.view().slice(rows.clone()).values(), whole.view().slice(rows).values());
}

#[test]
fn oja_epoch_is_the_normalised_rule() {
    for_each_case(|case| {
        let (k, rate) = (case.k, 0.1 / case.k as f64);
        let normalised = |w: Vec<f64>| {
            let length = sum(k, |j| w[j] * w[j]).sqrt();
            Vec::from_iter(w.iter().map(|entry| entry / length))
        };
        let x = case.matrix::<f64>(case.rows + 1, k, -1.0..1.0);
        let mut expected = normalised(case.numbers(k, -1.0..1.0));
        let (mut w, mut outputs) = (Factor::from_row(&expected).unwrap(), vec![f64::NAN; x.rows()]);
        oja_epoch(w.view_mut(), x.view(), rate, &mut outputs);
        for (i, &output) in outputs.iter().enumerate() {
            let y = sum(k, |j| expected[j] * x[(i, j)]);
            assert_close::<f64>(output, y);
            let step = |j: usize| expected[j] + rate * y * (x[(i, j)] - y * expected[j]);
            expected = normalised((0..k).map(step).collect());
        }
        assert_entries(w.view(), |_, j| expected[j]);
    });
}
