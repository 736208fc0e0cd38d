//! The vector logarithm and power, against the standard library's.

use crate::runtime::Real;
use crate::simd::{Isa, Level, MAX_LANES, Pack, dispatch};

/// The logarithm of each value, or its power if there is an exponent.
fn evaluate<T: Real>(values: &[T], exponent: Option<f64>) -> Vec<f64> {
    #[inline(always)]
    fn first_lanes<T: Real, S: Isa>(isa: S, values: &[T], exponent: Option<f64>) -> Vec<T> {
        let pack = Pack::<T, S>::load_converted(isa, values);
        let result = if let Some(exponent) = exponent { pack.pow(exponent) } else { pack.ln() };
        result.lanes().to_vec()
    }
    let mut results = Vec::with_capacity(values.len() + MAX_LANES);
    while results.len() < values.len() {
        let rest = &values[results.len()..];
        results.extend(dispatch!(isa => first_lanes(isa, rest, exponent)));
    }
    results[..values.len()].iter().map(|result| result.wide()).collect()
}

/// Values from 2^-octaves to 2^octaves, with those next to 1 and to where the reduction switches.
fn arguments<T: Real>(octaves: f64) -> Vec<T> {
    let mut random = fastrand::Rng::with_seed(0);
    let mut values: Vec<f64> =
        (0..4000).map(|_| (octaves * (2.0 * random.f64() - 1.0)).exp2()).collect();
    for centre in [0.5, 0.5_f64.sqrt(), 1.0, 2.0_f64.sqrt(), 2.0] {
        values.extend((-4..=4).map(|step| centre * (1.0 + f64::from(step) * T::epsilon().wide())));
        values.extend((0..200).map(|_| centre * (0.9 + 0.2 * random.f64())));
    }
    values.extend([(-octaves).exp2(), octaves.exp2()]);
    values.into_iter().map(T::of).collect()
}

fn check_logarithm<T: Real>() {
    let values = arguments::<T>(f64::from(T::EXPONENT_BIAS - 1));
    for (x, found) in values.iter().zip(evaluate(&values, None)) {
        let expected = x.wide().ln();
        let allowed = 4.0 * T::epsilon().wide() * expected.abs();
        assert!((found - expected).abs() <= allowed, "ln {x:?} is {expected}, not {found}");
    }
    let at_zero = evaluate(&[T::zero()], None)[0];
    assert!(at_zero.is_finite() && at_zero < T::min_positive_value().wide().ln());
}

fn check_power<T: Real>() {
    let values = arguments::<T>(f64::from(T::EXPONENT_BIAS) / 4.0);
    for exponent in [-2.7, -1.0, -0.5, -0.1, 0.0, 0.3, 0.5, 1.0, 1.5, 2.0, 3.0] {
        for (x, found) in values.iter().zip(evaluate(&values, Some(exponent))) {
            let expected = x.wide().powf(exponent);
            // The logarithm's relative error becomes an absolute one in the exponent.
            let allowed = 4.0 * T::epsilon().wide() * (1.0 + expected.ln().abs()) * expected;
            assert!((found - expected).abs() <= allowed, "{x:?}^{exponent} is not {found}");
        }
    }
}

fn check_saturation<T: Real>() {
    let (tiny, huge) = (T::min_positive_value().sqrt(), T::max_value().sqrt());
    let results = evaluate(&[T::zero(), tiny, huge], Some(7.0));
    assert!(results.iter().all(|&result| T::of(result).is_normal() && result > 0.0));
    assert!(results[0].max(results[1]) <= 4.0 * T::min_positive_value().wide());
    assert!(results[2] >= T::max_value().wide() / 16.0);
}

#[test]
fn the_logarithm_is_right_to_a_few_ulps() {
    Level::for_each(check_logarithm::<f32>);
    Level::for_each(check_logarithm::<f64>);
}

#[test]
fn powers_are_right_to_a_few_ulps_of_their_logarithm() {
    Level::for_each(check_power::<f32>);
    Level::for_each(check_power::<f64>);
}

#[test]
fn a_power_out_of_range_stays_a_normal_number() {
    Level::for_each(check_saturation::<f32>);
    Level::for_each(check_saturation::<f64>);
}

#[test]
fn each_level_of_the_machine_is_really_run() {
    let mut seen = Vec::new();
    Level::for_each(|| seen.push(Level::current().name()));
    assert_eq!(seen, Vec::from_iter(Level::available().into_iter().map(Level::name)));
    assert_eq!(seen.last(), Some(&"portable"));
}
