//! The instruction sets, and the few operations that pulp does not make portable.

use bytemuck::cast;
use pulp::Scalar128b;
use std::cell::Cell;
use std::sync::OnceLock;

/// An instruction set that the kernels are compiled for.
pub trait Isa: pulp::Simd {
    /// Whether a fused multiply-add is one instruction, rather than a library call.
    const FUSED: bool = true;

    /// How many `T` fill a register.
    #[inline(always)]
    fn lanes<T>(self) -> usize {
        size_of::<Self::f32s>() / size_of::<T>()
    }

    /// A register of `f64` from the first `values`.
    #[inline(always)]
    fn widen(self, values: &[f32]) -> Self::f32s {
        cast([f64::from(values[0]), f64::from(values[1])])
    }

    /// A register of `f32` from two of `f64`.
    #[inline(always)]
    fn narrow(self, halves: [Self::f32s; 2]) -> Self::f32s {
        cast(cast::<_, [f64; 4]>(halves).map(|value| value as f32))
    }

    /// Asks for the cache line at `address`, which need not be valid.
    #[inline(always)]
    fn prefetch<T>(self, _address: *const T) {}

    /// The even and the odd 32-bit lanes of `a` then `b`, within each 128 bits.
    #[inline(always)]
    fn unzip32(self, a: Self::f32s, b: Self::f32s) -> [Self::f32s; 2] {
        let ([a0, a1, a2, a3], [b0, b1, b2, b3]): ([f32; 4], [f32; 4]) = (cast(a), cast(b));
        [cast([a0, a2, b0, b2]), cast([a1, a3, b1, b3])]
    }

    /// The even and the odd 64-bit lanes of `a` then `b`, within each 128 bits.
    #[inline(always)]
    fn unzip64(self, a: Self::f32s, b: Self::f32s) -> [Self::f32s; 2] {
        let ([a0, a1], [b0, b1]): ([f64; 2], [f64; 2]) = (cast(a), cast(b));
        [cast([a0, b0]), cast([a1, b1])]
    }

    /// The even and the odd 128-bit parts of `a` then `b`. Never called on 128-bit registers.
    fn unzip128(self, a: Self::f32s, b: Self::f32s) -> [Self::f32s; 2] {
        [a, b]
    }
}

impl Isa for Scalar128b {
    const FUSED: bool = false;
}

#[cfg(target_arch = "aarch64")]
impl Isa for pulp::aarch64::Neon {}

/// Defines an unzip from its two x86 instructions.
#[cfg(target_arch = "x86_64")]
macro_rules! unzip {
    ($name:ident, $feature:ident . $op:ident, $even:literal, $odd:literal) => {
        #[inline(always)]
        fn $name(self, a: Self::f32s, b: Self::f32s) -> [Self::f32s; 2] {
            let (a, b) = (cast(a), cast(b));
            [cast(self.$feature.$op::<$even>(a, b)), cast(self.$feature.$op::<$odd>(a, b))]
        }
    };
}

/// Defines `widen`, `narrow` and `prefetch` from their x86 instructions.
#[cfg(target_arch = "x86_64")]
macro_rules! conversions {
    ($feature:ident, $op:ident, $narrow:ident, $lanes:literal) => {
        #[inline(always)]
        fn narrow(self, [low, high]: [Self::f32s; 2]) -> Self::f32s {
            cast([self.$feature.$narrow(cast(low)), self.$feature.$narrow(cast(high))])
        }

        #[inline(always)]
        fn prefetch<T>(self, address: *const T) {
            self.sse._mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
        }

        #[inline(always)]
        fn widen(self, values: &[f32]) -> Self::f32s {
            cast(
                self.$feature
                    .$op(bytemuck::pod_read_unaligned(bytemuck::cast_slice(&values[..$lanes]))),
            )
        }
    };
}

#[cfg(target_arch = "x86_64")]
impl Isa for pulp::x86::V3 {
    conversions!(avx, _mm256_cvtps_pd, _mm256_cvtpd_ps, 4);
    unzip!(unzip32, avx._mm256_shuffle_ps, 0x88, 0xDD);
    unzip!(unzip64, avx._mm256_shuffle_pd, 0x0, 0xF);
    unzip!(unzip128, avx._mm256_permute2f128_ps, 0x20, 0x31);
}

#[cfg(target_arch = "x86_64")]
impl Isa for pulp::x86::V4 {
    conversions!(avx512f, _mm512_cvtps_pd, _mm512_cvtpd_ps, 8);
    unzip!(unzip32, avx512f._mm512_shuffle_ps, 0x88, 0xDD);
    unzip!(unzip64, avx512f._mm512_shuffle_pd, 0x00, 0xFF);
    unzip!(unzip128, avx512f._mm512_shuffle_f32x4, 0x88, 0xDD);
}

/// An instruction set that this machine has, with the proof of it.
#[derive(Clone, Copy, Debug)]
pub enum Level {
    #[cfg(target_arch = "x86_64")]
    Avx512(pulp::x86::V4),
    #[cfg(target_arch = "x86_64")]
    Avx2(pulp::x86::V3),
    #[cfg(target_arch = "aarch64")]
    Neon(pulp::aarch64::Neon),
    Portable(Scalar128b),
}

thread_local! {
    static FORCED: Cell<Option<Level>> = const { Cell::new(None) };
}

impl Level {
    /// The levels of this machine, best first.
    pub fn available() -> Vec<Self> {
        let levels = [
            #[cfg(target_arch = "x86_64")]
            pulp::x86::V4::try_new().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            pulp::x86::V3::try_new().map(Self::Avx2),
            #[cfg(target_arch = "aarch64")]
            pulp::aarch64::Neon::try_new().map(Self::Neon),
            Some(Self::Portable(Scalar128b)),
        ];
        levels.into_iter().flatten().collect()
    }

    /// The level that `RANKFOLD_SIMD` names if the machine has it, or else the best.
    #[inline]
    pub fn current() -> Self {
        static CHOSEN: OnceLock<Level> = OnceLock::new();
        if cfg!(test)
            && let Some(level) = FORCED.get()
        {
            return level;
        }
        *CHOSEN.get_or_init(|| {
            let wanted = std::env::var("RANKFOLD_SIMD").unwrap_or_default();
            let levels = Self::available();
            *levels.iter().find(|level| level.name() == wanted).unwrap_or(&levels[0])
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "avx512",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "avx2",
            #[cfg(target_arch = "aarch64")]
            Self::Neon(_) => "neon",
            Self::Portable(_) => "portable",
        }
    }

    /// Runs `test` on this thread under each level of the machine.
    #[cfg(test)]
    pub fn for_each(mut test: impl FnMut()) {
        for level in Self::available() {
            FORCED.set(Some(level));
            test();
        }
        FORCED.set(None);
    }
}
