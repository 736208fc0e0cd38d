//! Logarithms and powers of whole registers, to a few units in the last place.

use super::{Isa, Pack};
use crate::runtime::Real;
use std::f64::consts::{LN_2, LOG2_E, SQRT_2};

impl<T: Real, S: Isa> Pack<T, S> {
    /// Bits of the fraction that share 32 bits with the exponent.
    const HIGH_BITS: i32 = (T::FRACTION_BITS % 32).cast_signed();
    /// Added to a small whole number, this leaves it in the lowest of those bits.
    const SHIFTER: f64 = (1_u32 << Self::HIGH_BITS) as f64;

    /// The natural logarithm of normal numbers up to a quarter of the largest. Zero gives a large
    /// finite negative one.
    #[inline(always)]
    pub fn ln(self) -> Self {
        let (one, shifter) = (self.constant(1.0), self.constant(Self::SHIFTER));
        // x = 2^e m with m within a factor √2 of 1.
        let power = (self * self.constant(SQRT_2)) & self.constant(f64::INFINITY);
        let biased = power.shift_words(-Self::HIGH_BITS) | shifter;
        let exponent = biased - self.constant(Self::SHIFTER + f64::from(T::EXPONENT_BIAS));
        let mantissa = self * (self.constant(0.0) - exponent).power_of_two();
        // ln m = 2 artanh s = 2 (s + s³/3 + s⁵/5 + …), with |s| < 0.172.
        let s = (mantissa - one) / (mantissa + one);
        let square = s * s;
        let terms: u8 = if T::IS_SINGLE { 4 } else { 10 };
        let mut series = self.constant(2.0 / f64::from(2 * terms - 1));
        for term in (0..terms - 1).rev() {
            series = series.mul_add(square, self.constant(2.0 / f64::from(2 * term + 1)));
        }
        series.mul_add(s, exponent * self.constant(LN_2))
    }

    /// `self` to a power, for `self ≥ 0`. A result out of range becomes the nearest normal power of
    /// 2.
    #[inline(always)]
    pub fn pow(self, exponent: f64) -> Self {
        let one = self.constant(1.0);
        match exponent {
            1.0 => self,
            1.5 => self * self.sqrt(),
            0.5 => self.sqrt(),
            0.0 => one,
            -0.5 => one / self.sqrt(),
            -1.0 => one / self,
            _ => (self.ln() * self.constant(exponent * LOG2_E)).exp2(),
        }
    }

    #[inline(always)]
    fn exp2(self) -> Self {
        let limit = f64::from(T::EXPONENT_BIAS - 2);
        let clamped = self.min(self.constant(limit)).max(self.constant(-limit));
        let rounder = self.constant(1.5 * (1_u64 << T::FRACTION_BITS) as f64);
        let whole = (clamped + rounder) - rounder;
        // Taylor's series, with |r| < 0.347.
        let r = (clamped - whole) * self.constant(LN_2);
        let degree = if T::IS_SINGLE { 7 } else { 13 };
        let mut series = self.constant(INVERSE_FACTORIALS[degree]);
        for term in (0..degree).rev() {
            series = series.mul_add(r, self.constant(INVERSE_FACTORIALS[term]));
        }
        series * whole.power_of_two()
    }

    /// 2 to a whole power within the normal range.
    #[inline(always)]
    fn power_of_two(self) -> Self {
        (self + self.constant(Self::SHIFTER + f64::from(T::EXPONENT_BIAS)))
            .shift_words(Self::HIGH_BITS)
    }
}

const INVERSE_FACTORIALS: [f64; 14] = {
    let mut table = [1.0; 14];
    let mut n = 1;
    while n < table.len() {
        table[n] = table[n - 1] / n as f64;
        n += 1;
    }
    table
};
