//! The executor for a block of rows in this process's memory.

mod back_products;
mod batches;
mod block;
mod covariance;
mod evidence;
mod extremes;
mod gradient;
mod gram_products;
mod lengths;
mod loudness;
mod moments;
mod normal_equations;
mod prepared;
mod product_passes;
mod products;
mod row_losses;
mod rows;
mod sample;
mod search;
mod solve_w;
mod sparse_covariance;
mod statistics;
mod stored;
mod updates;
mod w;

pub use batches::*;
pub use block::*;
pub use covariance::CovarianceSum;
pub use evidence::*;
pub use gradient::*;
pub use prepared::*;
pub use products::*;
pub use rows::*;
pub use solve_w::*;
pub use statistics::*;
pub use stored::*;
pub use w::*;

use crate::passes::Pass;
use crate::runtime::Result;

/// Rows of a sparse block between checks for cancellation, where no buffer limits a tile.
const SPARSE_TILE: usize = 1024;
/// Stored entries for each column that repay a task its own sums by column.
const ENTRIES_PER_SUM: usize = 20;

/// A pass as the processor runs it.
pub trait Run: Pass {
    /// Overwrites `sums`, whose buffers may be left from an earlier pass, with this block's.
    fn run(&self, block: &mut Block, sums: &mut Self::Sums) -> Result<()>;
}
