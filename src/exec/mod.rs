//! Who runs a pass. A solver sees only a [`Source`].

pub mod cpu;
mod moments;
pub mod remote;
mod source;

pub use moments::Moments;
pub use source::{InMemory, Source};
