//! Each visit to X as plain, versioned data, with what it answers.
//!
//! A pass carries something small, such as H, to each block of rows. The block works on its own rows
//! and answers with sums, which are added in the order of the rows.

mod batches;
mod extremes;
mod loudness;
mod products;
mod sample;
mod search;
mod statistics;
mod updates;
mod w;

pub use crate::runtime::Sums;
pub use batches::*;
pub use extremes::*;
pub use loudness::*;
pub use products::*;
pub use sample::*;
pub use search::*;
pub use statistics::*;
pub use updates::*;
pub use w::*;

use crate::linalg::SignedParts;
use crate::matrix::{ColumnSums, ColumnTotals, Factor, Statistics};
use crate::runtime::Real;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Raise this whenever a pass or its sums change their fields or their meaning.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "/3");

/// One visit to every block.
pub trait Pass: Serialize + DeserializeOwned {
    type Sums: Sums + Default + Serialize + DeserializeOwned;
    /// The name under which it travels, and whether it is in single precision.
    const NAME: (&'static str, bool);
}

/// Hands `$then` every pass with its sums: first those of one precision, then those of either.
macro_rules! with_every_pass {
    ($then:ident) => {
        $then! {
            Describe: Describe => Statistics,
            ShiftedSums: ShiftedSums => Vec<ColumnSums>,
            Loudness: Loudness => Levels,
            BatchTotals: BatchTotals<'_> => BatchSums,
            Covariance: Covariance<'_> => Factor<f64>,
            RowGram: RowGram<'_> => Factor<f64>,
            ScoreTotals: ScoreTotals<'_> => ColumnTotals,
            Load: Load<'_> => Pieces<f64>,
            FarthestRow: FarthestRow<'_> => Farthest,
            SolveW: SolveW<'_> => SolvedW,
            RescaleW: RescaleW => (),
            KeptW: KeptW => (),
            ;
            Product => Pieces<T>,
            BackProduct => Factor<T>,
            GramProduct => Factor<T>,
            RowGramProduct => Factor<T>,
            SignedScores => SignedParts,
            StartW => ColumnTotals,
            SetW => ColumnTotals,
            MixW => ColumnTotals,
            TakeW => Pieces<T>,
            QuadraticPass => QuadraticSums<T>,
            BatchPass => BatchPassSums<T>,
            BatchTotalsOfW => Factor<f64>,
            GradientPass => GradientSums<T>,
            NormalPass => NormalSums<T>,
            TotalLoss => f64,
            EvidencePass => Evidence<T>,
            WorstRows => Residuals<T>,
            TakeRows => Taken<T>,
            RoughW => Screened,
            GramOfW => Factor<f64>,
        }
    };
}
pub(crate) use with_every_pass;

macro_rules! declare {
    ($($name:ident: $pass:ty => $sums:ty,)*; $($generic:ident => $of:ty,)*) => {
        $(impl Pass for $pass {
            type Sums = $sums;
            const NAME: (&'static str, bool) = (stringify!($name), false);
        })*
        $(impl<T: Real> Pass for $generic<'_, T> {
            type Sums = $of;
            const NAME: (&'static str, bool) = (stringify!($generic), T::IS_SINGLE);
        })*
    };
}
with_every_pass!(declare);
