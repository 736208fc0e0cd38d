//! Rows of a factor picked out by a sparse row's indices, a few registers at a time.

use crate::matrix::{Index, Indices, Panel, PanelMut, padded, with_indices};
use crate::runtime::Real;
use crate::simd::{Isa, MAX_LANES, Pack};
use std::ptr::read_volatile;

/// How many registers a factor's row fills, and its stride: constants if `KNOWN` is not 0.
#[derive(Clone, Copy)]
pub struct Width<const KNOWN: usize> {
    packs: usize,
    stride: usize,
}

/// Evaluates `$body` with `$width` bound to the [`Width`] of `$factor`, known where that pays.
macro_rules! with_width {
    ($isa:ident, $factor:expr, $width:ident => $body:expr) => {
        with_width!($isa, $factor, $width => $body, 1 2 3 4)
    };
    ($isa:ident, $factor:expr, $width:ident => $body:expr, $($known:literal)*) => {
        match Width::<0>::of($isa, $factor).packs() {
            $($known => {
                let $width = Width::<$known>::of($isa, $factor);
                $body
            })*
            _ => {
                let $width = Width::<0>::of($isa, $factor);
                $body
            }
        }
    };
}

pub(super) use with_width;

/// Calls `$kernel` on groups of registers that cover a row: `COUNT` of them, from `$first`.
macro_rules! for_groups {
    ($width:ident, $first:ident => $kernel:ident($($argument:expr),*)) => {
        for $first in (0..$width.packs).step_by(4) {
            match if KNOWN > 0 { KNOWN } else { $width.packs - $first } {
                1 => $kernel::<T, S, _, 1>($($argument),*),
                2 => $kernel::<T, S, _, 2>($($argument),*),
                3 => $kernel::<T, S, _, 3>($($argument),*),
                _ => $kernel::<T, S, _, 4>($($argument),*),
            }
        }
    };
}

impl<const KNOWN: usize> Width<KNOWN> {
    #[inline(always)]
    pub fn of<T: Real, S: Isa>(_: S, factor: Panel<T>) -> Self {
        let lanes = Pack::<T, S>::LANES;
        let packs = if KNOWN > 0 { KNOWN } else { factor.width().div_ceil(lanes) };
        let stride = padded::<T>(packs * lanes);
        assert_eq!(stride, factor.stride());
        Self { packs, stride }
    }

    #[inline(always)]
    pub fn packs(self) -> usize {
        self.packs
    }

    /// `target += Σ values[c] factor[indices[c]]`.
    ///
    /// # Safety
    /// `factor` must have this width, and a row for each index.
    #[inline(always)]
    pub unsafe fn gather<T: Real, S: Isa>(
        self,
        isa: S,
        target: &mut [T],
        (indices, values): (Indices, &[T]),
        factor: Panel<T>,
    ) {
        let start = factor.values().as_ptr();
        // SAFETY: the caller's promise; `of` asserted that the groups fit in the stride.
        unsafe {
            with_indices!(indices, indices => for_groups!(self, first => gather_group(
                isa, target, indices, values, start, self.stride, first
            )));
        }
    }

    /// `out[indices[c] - skipped] += values[c] row`.
    ///
    /// # Safety
    /// `out` must have this width, and a row for each index less `skipped`.
    #[inline(always)]
    pub unsafe fn scatter<T: Real, S: Isa>(
        self,
        isa: S,
        out: &mut PanelMut<T>,
        skipped: usize,
        (indices, values): (Indices, &[T]),
        row: &[T],
    ) {
        let start = out.values_mut().as_mut_ptr().wrapping_sub(skipped * self.stride);
        // SAFETY: as in `gather`.
        unsafe {
            with_indices!(indices, indices => for_groups!(self, first => scatter_group(
                isa, row, indices, values, start, self.stride, first
            )));
        }
    }

    /// The pack whose lane c is `row · factor[indices[c]]`.
    ///
    /// # Safety
    /// As for [`Self::gather`].
    #[inline(always)]
    pub unsafe fn dots<T: Real, S: Isa>(
        self,
        isa: S,
        row: &[T],
        indices: Indices,
        factor: Panel<T>,
    ) -> Pack<T, S> {
        let (mut products, start) = ([Pack::zero(isa); MAX_LANES], factor.values().as_ptr());
        // SAFETY: as in `gather`.
        unsafe {
            with_indices!(indices, indices => {
                let indices = indices.first_chunk().expect("a register of entries follows");
                for_groups!(self, first => dots_group(
                    isa, &mut products, row, indices, start, self.stride, first
                ));
            });
        }
        Pack::sums(products)
    }
}

#[inline(always)]
fn load_group<T: Real, S: Isa, const COUNT: usize>(
    isa: S,
    row: &[T],
    first: usize,
) -> [Pack<T, S>; COUNT] {
    let row = &row[first * Pack::<T, S>::LANES..][..COUNT * Pack::<T, S>::LANES];
    // SAFETY: the slice holds `COUNT` registers.
    unsafe { read_group(isa, row.as_ptr()) }
}

#[inline(always)]
unsafe fn read_group<T: Real, S: Isa, const COUNT: usize>(
    isa: S,
    start: *const T,
) -> [Pack<T, S>; COUNT] {
    let mut group = [Pack::zero(isa); COUNT];
    for pack in 0..COUNT {
        // SAFETY: the caller checked that `COUNT` registers follow `start`.
        group[pack] = unsafe { Pack::read(isa, start.add(pack * Pack::<T, S>::LANES)) };
    }
    group
}

/// Where the group of registers from `first` starts, in the row that `index` points at.
#[inline(always)]
fn offset<T: Real, S: Isa, I: Index>(index: &I, stride: usize, first: usize) -> usize {
    // SAFETY: a reference. The read is volatile only to keep it scalar: the compiler would load
    // the indices as a vector and extract them one by one.
    unsafe { read_volatile(index) }.at() * stride + first * Pack::<T, S>::LANES
}

#[inline(always)]
unsafe fn gather_group<T: Real, S: Isa, I: Index, const COUNT: usize>(
    isa: S,
    target: &mut [T],
    indices: &[I],
    values: &[T],
    start: *const T,
    stride: usize,
    first: usize,
) {
    let add = {
        #[inline(always)]
        |chain: &mut [Pack<T, S>; COUNT], index: &I, value: T| {
            // SAFETY: `Width::gather`'s contract.
            let row = unsafe {
                read_group::<T, S, COUNT>(isa, start.add(offset::<T, S, I>(index, stride, first)))
            };
            for pack in 0..COUNT {
                chain[pack] = Pack::splat(isa, value).mul_add(row[pack], chain[pack]);
            }
        }
    };
    // Independent chains of additions hide the latency of each.
    let mut chains = [[Pack::zero(isa); COUNT]; 4];
    let (index_fours, index_rest) = indices.as_chunks::<4>();
    let (value_fours, value_rest) = values[..indices.len()].as_chunks::<4>();
    for (indices, values) in index_fours.iter().zip(value_fours) {
        for entry in 0..4 {
            add(
                &mut chains[if COUNT > 2 { entry % 2 } else { entry }],
                &indices[entry],
                values[entry],
            );
        }
    }
    for (index, &value) in index_rest.iter().zip(value_rest) {
        add(&mut chains[0], index, value);
    }
    let old = load_group::<T, S, COUNT>(isa, target, first);
    for pack in 0..COUNT {
        let mut sum = chains[0][pack] + chains[1][pack];
        if COUNT <= 2 {
            sum += chains[2][pack] + chains[3][pack];
        }
        (old[pack] + sum).store(&mut target[(first + pack) * Pack::<T, S>::LANES..]);
    }
}

#[inline(always)]
unsafe fn scatter_group<T: Real, S: Isa, I: Index, const COUNT: usize>(
    isa: S,
    row: &[T],
    indices: &[I],
    values: &[T],
    start: *mut T,
    stride: usize,
    first: usize,
) {
    let own = load_group::<T, S, COUNT>(isa, row, first);
    for (index, &value) in indices.iter().zip(values) {
        let target = start.wrapping_add(offset::<T, S, I>(index, stride, first));
        // SAFETY: `Width::scatter`'s contract.
        unsafe {
            let old = read_group::<T, S, COUNT>(isa, target);
            for pack in 0..COUNT {
                let new = Pack::splat(isa, value).mul_add(own[pack], old[pack]);
                new.write(target.add(pack * Pack::<T, S>::LANES));
            }
        }
    }
}

#[inline(always)]
unsafe fn dots_group<T: Real, S: Isa, I: Index, const COUNT: usize>(
    isa: S,
    products: &mut [Pack<T, S>; MAX_LANES],
    row: &[T],
    indices: &[I; MAX_LANES],
    start: *const T,
    stride: usize,
    first: usize,
) {
    let own = load_group::<T, S, COUNT>(isa, row, first);
    // Spelled out, because the products stay in registers only under literal indices.
    macro_rules! lanes {
        ($($lane:literal)*) => {$(if $lane < Pack::<T, S>::LANES {
            let offset = offset::<T, S, I>(&indices[$lane], stride, first);
            // SAFETY: `Width::dots`'s contract.
            let other = unsafe { read_group::<T, S, COUNT>(isa, start.add(offset)) };
            for pack in 0..COUNT {
                products[$lane] = own[pack].mul_add(other[pack], products[$lane]);
            }
        })*};
    }
    lanes!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
}
