//! Errors, memory, the floating-point types, and how work is shared among threads.

mod error;
mod latch;
mod memory;
mod parallel;
mod partition;
mod parts;
mod pool;
mod real;
pub mod record;

pub use error::*;
pub use memory::*;
pub use parallel::*;
pub use partition::*;
pub use parts::*;
pub use pool::available_cores;
pub use real::*;
