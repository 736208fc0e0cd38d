//! A register of floats with the arithmetic of one float.

use super::Isa;
use crate::runtime::Real;
use bytemuck::{Zeroable, bytes_of, cast, cast_slice};
use std::ops::{Add, AddAssign, BitAnd, BitOr, Div, Mul, Sub};

/// The most lanes that any [`Pack`] has.
pub const MAX_LANES: usize = 16;

/// As many `T` as fill a register of `S`.
#[derive(Clone, Copy)]
pub struct Pack<T, S: Isa> {
    isa: S,
    bits: S::f32s,
    /// Aligns the bits for `T`: pulp aligns them only for `f32`.
    _lane: [T; 0],
}

/// Calls pulp's single- or double-precision form of an operation, whichever `T` is.
macro_rules! lanewise {
    ($single:ident, $double:ident, $first:expr $(, $other:expr)*) => {
        $first.with(if T::IS_SINGLE {
            $first.isa.$single($first.bits $(, $other.bits)*)
        } else {
            cast($first.isa.$double(cast($first.bits) $(, cast($other.bits))*))
        })
    };
}

macro_rules! operators {
    ($($trait:ident $method:ident $single:ident $double:ident,)*) => {$(
        impl<T: Real, S: Isa> $trait for Pack<T, S> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                lanewise!($single, $double, self, other)
            }
        }
    )*};
}

operators! {
    Add add add_f32s add_f64s,
    Sub sub sub_f32s sub_f64s,
    Mul mul mul_f32s mul_f64s,
    Div div div_f32s div_f64s,
    BitAnd bitand and_f32s and_f64s,
    BitOr bitor or_f32s or_f64s,
}

impl<T: Real, S: Isa> AddAssign for Pack<T, S> {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl<T: Real, S: Isa> Pack<T, S> {
    pub const LANES: usize = size_of::<S::f32s>() / size_of::<T>();

    #[inline(always)]
    fn with(self, bits: S::f32s) -> Self {
        Self { bits, ..self }
    }

    #[inline(always)]
    pub fn zero(isa: S) -> Self {
        Self { isa, bits: Zeroable::zeroed(), _lane: [] }
    }

    #[inline(always)]
    pub fn splat(isa: S, value: T) -> Self {
        Self::zero(isa).with(if T::IS_SINGLE {
            isa.splat_f32s(cast(value))
        } else {
            cast(isa.splat_f64s(cast(value)))
        })
    }

    /// `value` in every lane of a pack like this one.
    #[inline(always)]
    pub fn constant(self, value: f64) -> Self {
        Self::splat(self.isa, T::of(value))
    }

    /// The first lanes of `values`.
    #[inline(always)]
    pub fn load(isa: S, values: &[T]) -> Self {
        Self::zero(isa).with(bytemuck::pod_read_unaligned(cast_slice(&values[..Self::LANES])))
    }

    /// The first lanes of `values`, converted, and zeros where it ends sooner.
    #[inline(always)]
    pub fn load_converted<U: Real>(isa: S, values: &[U]) -> Self {
        if values.len() < Self::LANES && U::IS_SINGLE == T::IS_SINGLE {
            Self::zero(isa).with(isa.partial_load_f32s(cast_slice(values)))
        } else if values.len() < Self::LANES {
            let mut padded = [T::zero(); MAX_LANES];
            for lane in 0..values.len() {
                padded[lane] = T::of(values[lane].wide());
            }
            Self::load(isa, &padded)
        } else if U::IS_SINGLE == T::IS_SINGLE {
            Self::load(isa, cast_slice(values))
        } else {
            assert!(U::IS_SINGLE, "a whole register is only ever widened");
            Self::zero(isa).with(isa.widen(cast_slice(values)))
        }
    }

    /// The first lanes of `values`, each passed through `map` in `f64`.
    #[inline(always)]
    pub fn load_mapped<U: Real>(
        isa: S,
        values: &[U],
        map: impl Fn(Pack<f64, S>) -> Pack<f64, S>,
    ) -> Self {
        let (values, half) = (&values[..Self::LANES], Pack::<f64, S>::LANES);
        let low = map(Pack::load_converted(isa, values)).bits;
        Self::zero(isa).with(if T::IS_SINGLE {
            isa.narrow([low, map(Pack::load_converted(isa, &values[half..])).bits])
        } else {
            low
        })
    }

    /// # Safety
    /// `LANES` values must be readable at `pointer`.
    #[inline(always)]
    pub unsafe fn read(isa: S, pointer: *const T) -> Self {
        // SAFETY: the caller's promise.
        Self::zero(isa).with(unsafe { pointer.cast::<S::f32s>().read_unaligned() })
    }

    /// # Safety
    /// `LANES` values must be writable at `pointer`.
    #[inline(always)]
    pub unsafe fn write(self, pointer: *mut T) {
        // SAFETY: the caller's promise.
        unsafe { pointer.cast::<S::f32s>().write_unaligned(self.bits) }
    }

    #[inline(always)]
    pub fn store(self, values: &mut [T]) {
        values[..Self::LANES].copy_from_slice(self.lanes());
    }

    #[inline(always)]
    pub fn lanes(&self) -> &[T] {
        cast_slice(bytes_of(&self.bits))
    }

    /// Shifts each 32 bits, the only width that pulp shifts on every instruction set.
    #[inline(always)]
    pub(super) fn shift_words(self, left: i32) -> Self {
        let (words, amount) = (cast(self.bits), self.isa.splat_u32s(left.unsigned_abs()));
        self.with(cast(if left > 0 {
            self.isa.wrapping_dyn_shl_u32s(words, amount)
        } else {
            self.isa.wrapping_dyn_shr_u32s(words, amount)
        }))
    }

    /// `self * factor + term`.
    #[inline(always)]
    pub fn mul_add(self, factor: Self, term: Self) -> Self {
        if S::FUSED {
            lanewise!(mul_add_e_f32s, mul_add_e_f64s, self, factor, term)
        } else {
            self * factor + term
        }
    }

    #[inline(always)]
    pub fn max(self, other: Self) -> Self {
        lanewise!(max_f32s, max_f64s, self, other)
    }

    #[inline(always)]
    pub fn min(self, other: Self) -> Self {
        lanewise!(min_f32s, min_f64s, self, other)
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        lanewise!(abs_f32s, abs_f64s, self)
    }

    #[inline(always)]
    pub fn sqrt(self) -> Self {
        lanewise!(sqrt_f32s, sqrt_f64s, self)
    }

    /// `then` in the lanes where `self > bound`, and `otherwise` in the rest, NaN among them.
    #[inline(always)]
    pub fn if_above(self, bound: Self, then: Self, otherwise: Self) -> Self {
        let isa = self.isa;
        self.with(if T::IS_SINGLE {
            isa.select_f32s(isa.greater_than_f32s(self.bits, bound.bits), then.bits, otherwise.bits)
        } else {
            let above = isa.greater_than_f64s(cast(self.bits), cast(bound.bits));
            cast(isa.select_f64s(above, cast(then.bits), cast(otherwise.bits)))
        })
    }

    /// The first `count` lanes, and `rest` in the others.
    #[inline(always)]
    pub fn first(self, count: usize, rest: Self) -> Self {
        const POSITIONS: [f32; MAX_LANES] =
            [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
        let count = self.constant(f64::from(count.min(MAX_LANES) as u8));
        count.if_above(Self::load_converted(self.isa, &POSITIONS), self, rest)
    }

    #[inline(always)]
    pub fn sum(self) -> f64 {
        if T::IS_SINGLE {
            self.isa.reduce_sum_f32s(self.bits).into()
        } else {
            self.isa.reduce_sum_f64s(cast(self.bits))
        }
    }

    #[inline(always)]
    pub fn least(self) -> f64 {
        if T::IS_SINGLE {
            self.isa.reduce_min_f32s(self.bits).into()
        } else {
            self.isa.reduce_min_f64s(cast(self.bits))
        }
    }

    #[inline(always)]
    pub fn greatest(self) -> f64 {
        -(Self::zero(self.isa) - self).least()
    }

    /// The shuffle that parts lanes `distance` apart in a transpose.
    #[inline(always)]
    fn unzip(self, other: Self, distance: usize) -> [Self; 2] {
        let [even, odd] = if distance * size_of::<T>() >= 16 {
            self.isa.unzip128(self.bits, other.bits)
        } else if T::IS_SINGLE {
            self.isa.unzip32(self.bits, other.bits)
        } else {
            self.isa.unzip64(self.bits, other.bits)
        };
        [self.with(even), self.with(odd)]
    }

    /// The pack whose lane `i` is the sum of `packs[i]`: far cheaper than each sum alone.
    #[inline(always)]
    pub fn sums(mut packs: [Self; MAX_LANES]) -> Self {
        Self::fold::<1>(&mut packs);
        Self::fold::<2>(&mut packs);
        Self::fold::<4>(&mut packs);
        Self::fold::<8>(&mut packs);
        packs[0]
    }

    #[inline(always)]
    fn fold<const DISTANCE: usize>(packs: &mut [Self; MAX_LANES]) {
        for pair in 0..Self::LANES / (2 * DISTANCE) {
            let [even, odd] = packs[2 * pair].unzip(packs[2 * pair + 1], DISTANCE);
            packs[pair] = even + odd;
        }
    }

    /// Transposes the square that the first `LANES` packs make.
    #[inline(always)]
    pub fn transpose(packs: &mut [Self; MAX_LANES]) {
        Self::butterfly::<1>(packs);
        Self::butterfly::<2>(packs);
        Self::butterfly::<4>(packs);
        Self::butterfly::<8>(packs);
    }

    #[inline(always)]
    fn butterfly<const DISTANCE: usize>(packs: &mut [Self; MAX_LANES]) {
        if DISTANCE < Self::LANES {
            for pair in 0..Self::LANES / 2 {
                let low = pair / DISTANCE * 2 * DISTANCE + pair % DISTANCE;
                let [even, odd] = packs[low].unzip(packs[low + DISTANCE], DISTANCE);
                (packs[low], packs[low + DISTANCE]) = (even, odd);
            }
        }
    }
}
