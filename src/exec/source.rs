//! All the rows of a matrix, wherever they are: the one way from a solver to X.

use super::cpu::{Block, Run};
use super::remote::{Transport, send};
use crate::matrix::{EntryWeights, Matrix};
use crate::model::{Batches, Mask, Scaling};
use crate::passes::RowCap;
use crate::runtime::Result;
use crate::runtime::{Error, Real, Workers};

pub struct Source<'a> {
    shape: (usize, usize),
    executor: Executor<'a>,
    cap: Option<RowCap>,
    /// If each batch of rows is to have a background.
    pub batches: Option<&'a Batches>,
    pub workers: Workers<'a>,
}

enum Executor<'a> {
    /// A matrix in memory, as one block.
    Cpu(Box<Block<'a>>),
    /// The blocks of a file or a cluster.
    Remote(Transport<'a>),
}

/// What a solver may know of a matrix in memory, to choose its route.
#[derive(Clone, Copy)]
pub struct InMemory {
    /// How many entries are stored, if it is sparse.
    pub sparse_entries: Option<usize>,
    pub is_single: bool,
    pub has_sample_weights: bool,
}

impl<'a> Source<'a> {
    /// A matrix in memory, whose row i counts `weights[i]` times.
    pub fn local(matrix: Matrix<'a>, weights: Option<&'a [f64]>, workers: &Workers<'a>) -> Self {
        Self::of(Block::new(matrix, weights, workers.clone()))
    }

    /// As [`Self::local`], for too few passes to repay a transpose or a converted copy.
    pub fn passing(matrix: Matrix<'a>, weights: Option<&'a [f64]>, workers: &Workers<'a>) -> Self {
        Self::of(Block { is_resident: false, ..Block::new(matrix, weights, workers.clone()) })
    }

    /// The same matrix in memory, with W held at zero outside `mask`.
    pub fn with_w_mask(mut self, mask: Mask<'a>) -> Self {
        if let Executor::Cpu(block) = &mut self.executor {
            block.w_mask = mask;
        }
        self
    }

    pub fn remote(shape: (usize, usize), transport: Transport<'a>, workers: Workers<'a>) -> Self {
        Self { shape, workers, cap: None, batches: None, executor: Executor::Remote(transport) }
    }

    fn of(block: Block<'a>) -> Self {
        let (shape, workers) = (block.matrix.shape(), block.workers.clone());
        Self { shape, workers, cap: None, batches: None, executor: Executor::Cpu(Box::new(block)) }
    }

    /// With the rows in these batches. Blocks that are kept elsewhere have their own labels.
    pub fn in_batches(mut self, batches: Option<(&'a Batches, &'a [u32])>) -> Self {
        if let Executor::Cpu(block) = &mut self.executor {
            block.batch_labels = batches.map(|(_, labels)| labels);
        }
        Self { batches: batches.map(|(batches, _)| batches), ..self }
    }

    /// Gives each entry of a matrix in memory a weight.
    pub fn weigh_entries(&mut self, matrix: Matrix<'a>, levels: &'a [f64]) -> Result<()> {
        let block = self.cpu_block("entry_weight")?;
        block.entry_weights = Some(EntryWeights::new(block.matrix, matrix, levels)?);
        Ok(())
    }

    /// The typical entry weight in each column, if there are any.
    pub fn column_levels(&self) -> Option<&'a [f64]> {
        let Executor::Cpu(block) = &self.executor else { return None };
        block.entry_weights.map(|weights| weights.levels)
    }

    pub fn shape(&self) -> (usize, usize) {
        self.shape
    }

    pub fn in_memory(&self) -> Option<InMemory> {
        let Executor::Cpu(block) = &self.executor else { return None };
        Some(InMemory {
            sparse_entries: block.matrix.layout().map(|layout| layout.stored()),
            is_single: matches!(block.matrix, Matrix::Single(_)),
            has_sample_weights: block.sample_weights.is_some(),
        })
    }

    /// For the bindings' jobs that map each row of a matrix in memory to a row of their result.
    pub fn cpu_block(&mut self, job: &'static str) -> Result<&mut Block<'a>> {
        match &mut self.executor {
            Executor::Cpu(block) => Ok(block),
            Executor::Remote(_) => Err(Error::NeedsMemory(job)),
        }
    }

    pub fn run<P: Run>(&mut self, pass: &P) -> Result<P::Sums> {
        let mut sums = P::Sums::default();
        self.run_into(pass, &mut sums)?;
        Ok(sums)
    }

    /// As [`Self::run`], reusing the buffers of `sums`.
    pub fn run_into<P: Run>(&mut self, pass: &P, sums: &mut P::Sums) -> Result<()> {
        self.workers.check()?;
        let cap = self.cap.as_ref();
        match &mut self.executor {
            Executor::Cpu(block) => block.under(cap, |block| pass.run(block, sums)),
            Executor::Remote(transport) => send(*transport, cap, pass).map(|sent| *sums = sent),
        }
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

    /// Frees what was prepared for the passes so far, before one that needs the room.
    pub fn release(&mut self) {
        if let Executor::Cpu(block) = &mut self.executor {
            block.state.release_entries();
        }
    }

    /// Runs `job` on `0..count`, each with a W of its own. They share one copy of X in `scaling`.
    pub fn for_each_run<T: Real, R: Send>(
        &mut self,
        count: usize,
        scaling: &Scaling,
        job: impl Fn(&mut Source, usize) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let Executor::Cpu(block) = &mut self.executor else {
            // Blocks that are kept elsewhere hold the W of one run at a time.
            return (0..count).map(|run| job(self, run)).collect();
        };
        block.read_often::<T>(scaling)?;
        self.workers.map_runs(count, |workers, run| {
            job(&mut Source { batches: self.batches, ..Source::of(block.fork(workers)) }, run)
        })
    }
}
