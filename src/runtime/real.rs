//! The two floating-point types that the solvers work in.

use bytemuck::Pod;
use num_traits::{Float, NumAssign};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fmt::Debug;

/// `f32` or `f64`.
pub trait Real:
    Float + NumAssign + Pod + Debug + Default + Send + Sync + Serialize + DeserializeOwned
{
    const IS_SINGLE: bool;
    /// Bits of the significand after its leading one.
    const FRACTION_BITS: u32;
    /// What is added to an exponent to store it.
    const EXPONENT_BIAS: u32;

    /// The nearest value of this type.
    fn of(value: f64) -> Self;
    fn wide(self) -> f64;
}

macro_rules! real {
    ($float:ty) => {
        #[allow(clippy::cast_lossless)]
        impl Real for $float {
            const IS_SINGLE: bool = size_of::<Self>() == 4;
            const FRACTION_BITS: u32 = Self::MANTISSA_DIGITS - 1;
            const EXPONENT_BIAS: u32 = Self::MAX_EXP as u32 - 1;

            #[inline(always)]
            fn of(value: f64) -> Self {
                value as Self
            }
            #[inline(always)]
            fn wide(self) -> f64 {
                self as f64
            }
        }
    };
}

real!(f32);

real!(f64);
