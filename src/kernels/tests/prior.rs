use super::{Case, assert_entries, at, is_close, sum};
use crate::kernels::{PriorTerms, square};
use crate::runtime::Real;

in_both_precisions!(gradient_and_sums);

fn gradient_and_sums<T: Real>(case: &mut Case) {
    let (rows, k) = (case.rows, case.k);
    let parameters = case.matrix::<T>(3, k, 0.5..2.0);
    let (trust, weights) = (case.numbers(rows, 0.1..1.0), case.numbers(rows, 0.0..0.1));
    let [w, numerator, denominator] = [(); 3].map(|()| case.factor::<T>(0.1..2.0));
    let prior =
        PriorTerms { parameters: parameters.view(), trust: &trust, weights: Some(&weights) };
    // The share, the mean, the barrier, the spring and u.
    let terms = |i: usize, a: usize| {
        let [mean, barrier, spring] = [0, 1, 2].map(|row| at(&parameters, row, a));
        let share = (trust[i] * barrier + spring) / (barrier + spring);
        [share, mean, share * barrier, share * spring, at(&w, i, a) / mean]
    };

    let (mut means, mut next) = ([(); 2].map(|()| vec![0.0; k]), [(); 2].map(|()| vec![0.0; k]));
    let mut deviations = [(); 4].map(|()| vec![0.0; k]);
    let mut evidence = [(); 3].map(|()| vec![0.0; k]);
    prior.add_means(&mut means, w.view());
    prior.add_next_means(&mut next, [w.view(), numerator.view(), denominator.view()]);
    prior.add_deviations(&mut deviations, w.view());
    prior.add_evidence(&mut evidence, [w.view(), denominator.view()]);
    let expected = |i: usize, a: usize| {
        let ([t, mean, barrier, spring, u], w, denominator) =
            (terms(i, a), at(&w, i, a), at(&denominator, i, a));
        let (step, p) = (
            t / (denominator + (barrier + spring) / mean),
            w * w * denominator / (barrier + spring * u * u),
        );
        let of_means = [t * w, t, step * w * at(&numerator, i, a), step * denominator];
        let of_deviations =
            [1.0, u - 1.0, u - 1.0 - u.ln(), (u - 1.0).powi(2)].map(|term| t * term);
        [&of_means[..], &of_deviations, &[p / (1.0 + p), t * p / (1.0 + p), p.ln_1p()]].concat()
    };
    for (which, found) in means.iter().chain(&next).chain(&deviations).chain(&evidence).enumerate()
    {
        for (a, &found) in found.iter().enumerate() {
            assert!(
                is_close::<T>(found, sum(rows, |i| weights[i] * expected(i, a)[which])),
                "sum {which}"
            );
        }
    }

    let [mut new_w, mut new_numerator, mut new_denominator] =
        [&w, &numerator, &denominator].map(Clone::clone);
    prior.add_gradient(
        [new_w.view_mut(), new_numerator.view_mut(), new_denominator.view_mut()],
        1.0,
    );
    assert_entries(new_w.view(), |i, a| at(&w, i, a));
    assert_entries(new_numerator.view(), |i, a| {
        let [_, mean, barrier, spring, u] = terms(i, a);
        at(&numerator, i, a) + (barrier / u + spring) / mean
    });
    assert_entries(new_denominator.view(), |i, a| {
        let [_, mean, barrier, spring, u] = terms(i, a);
        at(&denominator, i, a) + (barrier + spring * u) / mean
    });
    square(new_w.view_mut(), w.view());
    assert_entries(new_w.view(), |i, a| at(&w, i, a).powi(2));
}
