//! A matrix as a source of row blocks.
//!
//! Every solver is a loop of passes. A [`Pass`] carries something small to each [`Block`], which
//! works on its own rows and answers with sums. A matrix in memory is one block; the blocks of a
//! file or a cluster are reached through a [`Transport`], which sees only bytes.

mod back_products;
mod block;
mod covariance;
mod gram_products;
mod lengths;
mod loudness;
mod moments;
mod prepared;
mod products;
mod rows;
mod survey;
mod units;

pub use block::{Block, BlockState, decayed_weights};
pub use covariance::{Covariance, row_gram};
pub use loudness::{Levels, Loudness, Octaves, RowCap};
pub use moments::{Moments, ShiftedSums};
pub use products::Trip;
pub use rows::{Rows, TILE_ROWS};
pub use survey::{Survey, find_cell};
pub use units::Units;

use crate::error::{Error, Result};
use crate::kernels::ColumnTotals;
use crate::matrix::Factor;
use crate::parallel::Workers;
use crate::simd::Real;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// One visit to every block.
pub trait Pass: Serialize + DeserializeOwned {
    type Sums: Sums;

    /// Overwrites `sums`, whose buffers may be left from an earlier pass, with this block's.
    fn run(&self, block: &mut Block, sums: &mut Self::Sums) -> Result<()>;
}

/// What a block answers. The answers of all blocks are added in the order of their rows.
pub trait Sums: Default + Serialize + DeserializeOwned {
    fn add(&mut self, later: Self);
}

impl Sums for () {
    fn add(&mut self, (): Self) {}
}

impl Sums for f64 {
    fn add(&mut self, later: Self) {
        *self += later;
    }
}

impl<T: Real> Sums for Factor<T> {
    fn add(&mut self, later: Self) {
        Factor::add(self, &later);
    }
}

impl Sums for ColumnTotals {
    fn add(&mut self, later: Self) {
        Self::add(self, &later);
    }
}

/// Takes an encoded pass to every block, and returns their added sums.
pub type Transport<'a> = &'a (dyn Fn(&[u8]) -> Result<Vec<u8>> + Sync);

/// The name under which a pass travels.
pub fn pass_name<P: Pass>() -> &'static str {
    std::any::type_name::<P>()
}

/// All the rows of a matrix, wherever they are.
pub struct Source<'a> {
    shape: (usize, usize),
    place: Place<'a>,
    cap: Option<RowCap>,
    pub workers: Workers<'a>,
}

enum Place<'a> {
    Here(Box<Block<'a>>),
    Elsewhere(Transport<'a>),
}

impl<'a> Source<'a> {
    pub fn local(block: Block<'a>) -> Self {
        let (shape, workers) = (block.matrix.shape(), block.workers.clone());
        Self { shape, workers, cap: None, place: Place::Here(Box::new(block)) }
    }

    pub fn remote(shape: (usize, usize), transport: Transport<'a>, workers: Workers<'a>) -> Self {
        Self { shape, workers, cap: None, place: Place::Elsewhere(transport) }
    }

    pub fn shape(&self) -> (usize, usize) {
        self.shape
    }

    /// The one block of a matrix in memory.
    pub fn block(&mut self) -> Option<&mut Block<'a>> {
        match &mut self.place {
            Place::Here(block) => Some(block),
            Place::Elsewhere(_) => None,
        }
    }

    /// As [`Self::block`], for a job that cannot do without.
    pub fn block_for(&mut self, job: &'static str) -> Result<&mut Block<'a>> {
        self.block().ok_or(Error::NeedsMemory(job))
    }

    /// Runs `job` with the weights of loud rows lowered in every pass.
    pub fn with_row_cap<R>(
        &mut self,
        cap: RowCap,
        job: impl FnOnce(&mut Self) -> Result<R>,
    ) -> Result<R> {
        let earlier = self.cap.replace(cap);
        let outcome = job(self);
        self.cap = earlier;
        outcome
    }

    pub fn run<P: Pass>(&mut self, pass: &P) -> Result<P::Sums> {
        let mut sums = P::Sums::default();
        self.run_into(pass, &mut sums)?;
        Ok(sums)
    }

    /// As [`Self::run`], reusing the buffers of `sums`.
    pub fn run_into<P: Pass>(&mut self, pass: &P, sums: &mut P::Sums) -> Result<()> {
        self.workers.check()?;
        match &mut self.place {
            Place::Here(block) => block.under(self.cap.as_ref(), |block| pass.run(block, sums)),
            Place::Elsewhere(transport) => {
                let answer =
                    transport(&postcard::to_stdvec(&(pass_name::<P>(), &self.cap, pass))?)?;
                (_, *sums) = postcard::from_bytes::<(&str, _)>(&answer)?;
                Ok(())
            }
        }
    }
}
