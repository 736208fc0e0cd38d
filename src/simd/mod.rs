//! One vector type over AVX-512, AVX2, NEON and plain code, chosen when the program runs.

mod isa;
mod math;
mod pack;

pub use isa::{Isa, Level};
pub use pack::{MAX_LANES, Pack};

/// The `FnOnce` bound matters: pulp would call an `Fn` closure through a shim that is not inlined.
#[inline(always)]
pub(crate) fn vectorize<R>(isa: impl Isa, body: impl FnOnce() -> R) -> R {
    isa.vectorize(body)
}

/// Evaluates `$body` with `$isa` bound to the best instruction set, and compiled for it.
///
/// Everything that the body calls must be `#[inline(always)]`, or it is compiled without.
macro_rules! dispatch {
    ($isa:ident => $body:expr) => {
        match $crate::simd::Level::current() {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Level::Avx512($isa) => $crate::simd::dispatch!(@on $isa, $body),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Level::Avx2($isa) => $crate::simd::dispatch!(@on $isa, $body),
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Level::Neon($isa) => $crate::simd::dispatch!(@on $isa, $body),
            $crate::simd::Level::Portable($isa) => $crate::simd::dispatch!(@on $isa, $body),
        }
    };
    (@on $isa:ident, $body:expr) => {
        $crate::simd::vectorize($isa, #[inline(always)] || $body)
    };
}

pub(crate) use dispatch;
