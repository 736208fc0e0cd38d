//! The updates of rows that sum to 1, against their definitions.

use super::{Case, at, sum};
use crate::kernels::{SimplexScratch, balance_ratios, normalize_rows, raise, sweep_simplex};
use crate::runtime::Real;

in_both_precisions!(sweeps_reach_the_optimum, a_balanced_update_sums_to_one);

fn sweeps_reach_the_optimum<T: Real>(case: &mut Case) {
    let (k, gram) = (case.k, case.definite().cast::<T>().unwrap());
    let (mut w, b) = (case.factor::<T>(0.0..1.0), case.factor::<T>(-1.0..1.0));
    case.sprinkle(&mut w, 0.0);
    sweep_simplex(w.view_mut(), b.view(), gram.view(), 60, &mut SimplexScratch::new(k).unwrap());
    for i in 0..case.rows {
        let gradient = |a| sum(k, |c| at(&gram, a, c) * at(&w, i, c)) - at(&b, i, a);
        let gap =
            sum(k, |a| at(&w, i, a) * gradient(a)) - (0..k).map(gradient).fold(f64::MAX, f64::min);
        assert!(gap < 1e-3, "row {i} is {gap} from its optimum");
        assert!((sum(k, |a| at(&w, i, a)) - 1.0).abs() < 1e-4);
        assert!(w.row(i).iter().all(|&value| value >= T::zero()));
    }
}

fn a_balanced_update_sums_to_one<T: Real>(case: &mut Case) {
    let (k, l2) = (case.k, vec![T::of(0.5); case.k]);
    let [mut w, mut ratios, denominator] = [(); 3].map(|()| case.factor::<T>(0.5..2.0));
    normalize_rows(w.view_mut());
    balance_ratios(w.view(), ratios.view_mut(), (denominator.view(), &l2));
    raise(w.view_mut(), ratios.view(), 1.0);
    for i in 0..case.rows {
        assert!((sum(k, |a| at(&w, i, a)) - 1.0).abs() < 1e-3);
    }
}
