//! Non-negative matrix factorization, `X ≈ W H`.
//!
//! H is held transposed, so that both factors are rows of k values and one update serves both.
//! W stays with the blocks; only H and sums of H's size travel.

mod cellwise;
mod descent;
mod fit;
mod objective;
mod online;
mod project;
mod quadratic;
mod replay;
mod slopes;
mod start;
mod update;
mod warm_up;
mod weights;

pub use cellwise::{CellPass, Divergence};
pub use fit::{Fit, Job, Limits, Observer, ensure_room_for_factors, fit, restarts};
pub use objective::{Loss, Missing, Model, Penalty, Strengths};
pub use online::{Memory, Online, Tally};
pub use project::{Projection, project};
pub use quadratic::{QuadraticPass, Totals};
pub use replay::{Method, Replay};
pub use start::{Init, SignedScores, Start, StartWeights, nndsvd};
pub use weights::{RescaleWeights, SetWeights, TakeWeights};
