//! Non-negative matrix factorization, `X ≈ W H`.
//!
//! H is held transposed, so that both factors are rows of k values and one update serves both.
//! W stays with the blocks; only H and sums of H's size travel.

mod backgrounds;
mod descent;
mod fit;
mod masked_start;
mod minimise;
mod nndsvd;
mod online;
mod prior;
mod replay;
mod restarts;
mod run;
mod sample;
mod search;
mod spa;
mod start;
mod units;
mod warm_up;

pub use backgrounds::change_of_squares;
pub use fit::{Job, ensure_room_for_factors, fit};
pub use nndsvd::nndsvd;
pub use online::{Memory, Online, Tally, Watch};
pub use replay::{Method, Replay};
pub use restarts::restarts;
pub use run::{Fit, Limits, Observer};
pub use spa::purest_rows;
pub use start::{Init, rough_decomposition};
