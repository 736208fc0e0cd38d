//! Principal components of a stream, by Oja's rule.

mod block_rule;
mod pooling;
mod reading;
mod sequential;
mod summary;

pub use sequential::{Neurons, sequential};
pub use summary::{Scale, Scatter, Settings, Summary};
