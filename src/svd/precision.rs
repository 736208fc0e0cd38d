//! When the exact solver may work in single precision.

use super::{Plan, Spectrum, exact};
use crate::exec::Source;
use crate::runtime::Result;
use std::ops::Range;

const FINEST_TOLERANCE: f64 = 1e-5;
/// A Gram matrix needs the columns' sums of squares to be well within the range of its type.
const SQUARES: Range<f64> = 1e-20..1e30;
/// Between these shares of the largest, a value may be only the error of the vectors before it.
const LEAK: Range<f64> = 1e-12..1e-5;

/// As [`exact`], but in double precision where single precision would not do, or proves not to.
pub fn exact_in_enough_precision(
    source: &mut Source,
    plan: &Plan,
    greatest_squares: f64,
) -> Result<Spectrum> {
    // With a component for each row it saves little, and the last one of centred rows is null.
    if plan.is_single
        && plan.accuracy.tolerance >= FINEST_TOLERANCE
        && SQUARES.contains(&greatest_squares)
        && plan.count < source.shape().0
    {
        let spectrum = exact(source, plan)?;
        if !spectrum.values.iter().any(|value| LEAK.contains(&(value / spectrum.values[0]))) {
            return Ok(spectrum);
        }
    }
    exact(source, &Plan { is_single: false, ..*plan })
}
