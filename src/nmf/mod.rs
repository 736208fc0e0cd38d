//! Non-negative matrix factorization, `X ≈ W H`.
//!
//! H is held transposed, so that both factors are rows of k values and one update serves both.
//! W stays with the blocks; only H and sums of H's size travel.

mod cellwise;
mod descent;
mod fit;
mod minimise;
mod nndsvd;
mod objective;
mod online;
mod prior;
mod project;
mod quadratic;
mod replay;
mod run;
mod search;
mod slopes;
mod start;
mod update;
mod warm_up;
mod weights;

pub use cellwise::{CellPass, Divergence};
pub use fit::{Job, ensure_room_for_factors, fit, restarts};
pub use nndsvd::{SignedScores, nndsvd};
pub use objective::{Loss, Missing, Model, Penalty, Prior, Strengths};
pub use online::{Memory, Online, Tally, Watch};
pub use prior::EvidencePass;
pub use project::project;
pub use quadratic::{QuadraticPass, Totals};
pub use replay::{Method, Replay};
pub use run::{Fit, Limits, Observer};
pub use search::{KeptWeights, MixWeights, WeightGram, WorstRows};
pub use start::Init;
pub use weights::{
    Projection, RescaleWeights, SetWeights, StartWeights, TakeWeights, solve_weights,
};
