//! The losses of one entry, and what solvers may ask of them.

use super::Terms;
use crate::runtime::Real;
use crate::simd::{Isa, Pack};
use serde::{Deserialize, Serialize};

/// The loss of an entry with data x and model y.
pub trait Formula: Copy {
    /// Its degree: multiplying x and y by c multiplies the loss by `c^β`.
    fn beta(self) -> f64;

    /// The derivative in y is `denominator - numerator`. This gives `(numerator, denominator)`.
    fn gradient<T: Real, S: Isa>(
        self,
        terms: &Terms,
        x: Pack<T, S>,
        y: Pack<T, S>,
    ) -> (Pack<T, S>, Pack<T, S>);

    /// The loss, given the gradient at the same point.
    fn loss<T: Real, S: Isa>(
        self,
        terms: &Terms,
        x: Pack<T, S>,
        y: Pack<T, S>,
        gradient: (Pack<T, S>, Pack<T, S>),
    ) -> Pack<T, S>;

    /// The share of its weight that an entry keeps in the gradient, if a large residual lowers it.
    /// A share s leaves `s (2 - s)` of the loss.
    #[inline(always)]
    fn damping<T: Real, S: Isa>(
        self,
        _x: Pack<T, S>,
        _weight: Option<Pack<T, S>>,
        _y: Pack<T, S>,
    ) -> Option<Pack<T, S>> {
        None
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Divergence {
    Frobenius,
    KullbackLeibler,
    ItakuraSaito,
    Beta(f64),
    /// With its threshold.
    Huber(f64),
}

/// Evaluates `$body` once for each loss, so that its loops hold no other loss's branches.
/// In it, `$known` is `$divergence` as a constant, and `$formula` is its [`Formula`].
macro_rules! with_formula {
    ($divergence:expr => |$known:pat_param, $formula:pat_param| $body:expr) => {
        with_formula!($divergence, $known, $formula, $body; Frobenius KullbackLeibler ItakuraSaito Beta(beta) Huber(threshold))
    };
    ($divergence:expr, $known:pat, $formula:pat, $body:expr; $($name:ident $(($field:ident))?)*) => {
        match $divergence {
            $($crate::model::Divergence::$name $(($field))? => {
                let $known = $crate::model::Divergence::$name $(($field))?;
                let $formula = $crate::model::$name $(($field))?;
                $body
            })*
        }
    };
}
pub(crate) use with_formula;

impl Divergence {
    pub fn of(beta: f64) -> Self {
        let named = [Self::Frobenius, Self::KullbackLeibler, Self::ItakuraSaito];
        named.into_iter().find(|loss| loss.beta() == beta).unwrap_or(Self::Beta(beta))
    }

    #[inline(always)]
    pub fn beta(self) -> f64 {
        with_formula!(self => |_, formula| formula.beta())
    }

    /// Whether the curvature is 1 in every entry, so that Newton's step is exact.
    #[inline(always)]
    pub fn is_squared(self) -> bool {
        self == Self::Frobenius
    }

    /// Whether it depends on `x - y` alone, so that x may be negative and least squares bound it.
    #[inline(always)]
    pub fn is_of_residual(self) -> bool {
        matches!(self, Self::Frobenius | Self::Huber(_))
    }

    /// Whether the denominator is 1 in every observed entry, and need not be computed.
    #[inline(always)]
    pub fn has_unit_denominator(self) -> bool {
        self == Self::KullbackLeibler
    }

    pub fn is_convex(self) -> bool {
        (1.0..=2.0).contains(&self.beta())
    }

    /// Whether a multiplicative update may go past its safe exponent, and `f32` holds its powers.
    pub fn is_mild(self) -> bool {
        (0.0..=2.0).contains(&self.beta())
    }

    /// Whether an entry matters however small it is.
    pub fn weighs_faint_entries(self) -> bool {
        self.beta() < 1.0
    }

    /// Whether a positive x that is modelled as zero has an infinite gradient.
    pub fn is_steep_at_zero(self) -> bool {
        self.beta() < 2.0
    }

    /// Whether the gradient of a positive x vanishes with its model.
    pub fn is_flat_at_zero(self) -> bool {
        self.beta() > 2.0
    }

    /// Whether the gradient of an x of zero vanishes with its model.
    pub fn is_smooth_on_zeros(self) -> bool {
        self.beta() > 1.0
    }

    /// Whether an x of zero has a finite loss.
    pub fn allows_zeros(self) -> bool {
        self.beta() > 0.0
    }

    /// The multiples of the numerator and the denominator that add up to y times the curvature.
    pub fn curvature_mixture(self) -> (f64, f64) {
        (2.0 - self.beta(), self.beta() - 1.0)
    }

    /// The power of y that the curvature follows where the fit is good, kept within reason.
    pub fn curvature_power(self) -> f64 {
        self.beta().clamp(0.0, 4.0) - 2.0
    }
}
