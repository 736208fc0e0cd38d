//! The column indices of a sparse matrix, in 16 bits if its columns allow.
//!
//! They are the one part of X that is copied, so their width sets a fit's memory.

use bytemuck::Pod;
use sprs::SpIndex;
use std::ops::Range;

/// `u16` or `u32`.
pub trait Index: SpIndex + Pod + Into<u32> + TryFrom<i64> {
    /// No matrix with such indices has this column.
    const BEYOND: Self;

    #[inline(always)]
    fn at(self) -> usize {
        self.into() as usize
    }

    /// `position` must fit.
    fn of(position: usize) -> Self;
}

macro_rules! index {
    ($($width:ty),*) => {$(
        impl Index for $width {
            const BEYOND: Self = Self::MAX;

            #[inline(always)]
            fn of(position: usize) -> Self {
                position as Self
            }
        }
    )*};
}

index!(u16, u32);

pub fn fits_narrow(columns: usize) -> bool {
    columns <= u16::BEYOND.at()
}

#[derive(Clone, Copy, Debug)]
pub enum Indices<'a> {
    Narrow(&'a [u16]),
    Wide(&'a [u32]),
}

/// Evaluates `$body` with `$slice` bound to the indices in either width. For loops that matter.
macro_rules! with_indices {
    ($indices:expr, $slice:ident => $body:expr) => {
        match $indices {
            $crate::matrix::Indices::Narrow($slice) => $body,
            $crate::matrix::Indices::Wide($slice) => $body,
        }
    };
}
pub(crate) use with_indices;

impl Indices<'_> {
    #[inline(always)]
    pub fn len(self) -> usize {
        with_indices!(self, all => all.len())
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    #[inline(always)]
    pub fn get(self, entry: usize) -> usize {
        with_indices!(self, all => all[entry].at())
    }

    #[inline(always)]
    pub fn slice(self, entries: Range<usize>) -> Self {
        match self {
            Self::Narrow(all) => Self::Narrow(&all[entries]),
            Self::Wide(all) => Self::Wide(&all[entries]),
        }
    }

    #[inline(always)]
    pub fn columns(self) -> impl Iterator<Item = usize> {
        (0..self.len()).map(move |entry| self.get(entry))
    }
}

impl PartialEq for Indices<'_> {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Narrow(own), Self::Narrow(other)) => own == other,
            _ => self.columns().eq(other.columns()),
        }
    }
}
