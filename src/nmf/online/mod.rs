//! NMF of a stream (Mairal, Bach, Ponce and Sapiro 2010; Lefèvre, Bach and Févotte 2011).
//!
//! Each block's W is solved once and forgotten. What stays is the running total of the sums that
//! the batch solver's update of H needs, so H is always fitted to all the rows so far. Such steps
//! cannot move a component far, so a block that is unlike the past brings a batch fit of both.

mod memory;
mod refit;
mod stand_ins;
mod step;
mod watch;

pub use memory::{Memory, Tally};
pub use watch::Watch;

use super::fit::ensure_room_for_factors;
use crate::exec::Source;
use crate::linalg::{column_totals, scaled};
use crate::matrix::{Factor, Matrix, Statistics};
use crate::model::{Constraint, Loss, Normalization, Strengths, decayed_weights};
use crate::passes::Describe;
use crate::runtime::{Error, Result, Workers};
use step::BlockStep;

/// Row t of n counts `(t / n)` to this power, since early rows were fitted to a poorer H.
const RECENCY: f64 = 3.0;
/// A loss is summed in single precision, so below this share of its block's size it is rounding.
const ROUNDING: f64 = 1e-4;

/// The frozen settings of a stream.
pub struct Online {
    pub k: usize,
    /// With nothing missing.
    pub loss: Loss,
    /// The penalty on H is for each row.
    pub strengths: Strengths,
    /// What a row's weight is multiplied by with each later row.
    pub decay: f64,
    pub constraint: Constraint,
    /// Hᵀ for the first block's fit to start from.
    pub start: Option<Factor<f64>>,
    pub is_random_start: bool,
    pub is_spa_start: bool,
    pub seed: u64,
}

/// Some rows, with their weights, open for passes.
struct Rows<'a> {
    matrix: Matrix<'a>,
    source: Source<'a>,
    statistics: Statistics,
    weight: f64,
}

impl<'a> Rows<'a> {
    fn new(matrix: Matrix<'a>, weights: Option<&'a [f64]>, workers: &Workers<'a>) -> Result<Self> {
        let mut source = Source::passing(matrix, weights, workers);
        let weight = weights.map_or(matrix.shape().0 as f64, |weights| weights.iter().sum());
        Ok(Self { matrix, statistics: source.run(&Describe::default())?, source, weight })
    }

    fn count(&self) -> usize {
        self.matrix.shape().0
    }

    /// The logarithm of `loss` relative to the size of the values.
    fn level(&self, loss: f64, beta: f64) -> f64 {
        let Statistics { positives, squares, .. } = self.statistics;
        (loss.max(0.0) / (positives * (squares / positives).powf(beta / 2.0)) + ROUNDING).ln()
    }
}

impl Online {
    /// The memory of the rows of `earlier` followed by those of `matrix`.
    pub fn absorb(&self, earlier: &Memory, matrix: Matrix, workers: &Workers) -> Result<Memory> {
        let weights = decayed_weights(self.decay, matrix.shape().0);
        let block = &mut Rows::new(matrix, weights.as_deref(), workers)?;
        ensure_room_for_factors(&block.source, self.k)?;
        let tally = self.step(earlier, block).tally;
        if tally.squares == 0.0 {
            let empty = Memory::empty(self.loss, matrix.shape().1, self.k)?;
            return Ok(Memory { tally, components: earlier.components.cast()?, ..empty });
        }
        let (mut memory, loss) = if earlier.tally.squares == 0.0 {
            self.first_fit(block, tally)?
        } else {
            self.stepped(earlier, block)?
        };
        if !loss.is_finite() {
            return Err(Error::NotFinite { stage: "the stream" });
        }
        if block.statistics.squares > 0.0 {
            memory = self.watched(earlier, memory, block, loss)?;
        }
        memory.tally.loss += loss;
        Ok(memory)
    }

    /// `stepped`, the memory after an ordinary step at this `loss`, or a refit if one is better.
    fn watched(
        &self,
        earlier: &Memory,
        stepped: Memory,
        block: &mut Rows,
        loss: f64,
    ) -> Result<Memory> {
        let (beta, (rows, columns)) = (self.loss.beta(), block.matrix.shape());
        let price = 1.0 + (self.k * columns) as f64 / block.statistics.positives;
        // A penalty may want a component unused.
        let has_unused = self.strengths.are_zero() && stepped.has_unused(self.constraint.fixed());
        let (watch, cause) =
            stepped.watch.followed_by(block.level(loss, beta), rows as f64, price, has_unused);
        let Some(cause) = cause else { return Ok(Memory { watch, ..stepped }) };
        let Some(better) = self.refit(earlier, &stepped.tally, block)? else {
            return Ok(Memory { watch: watch.unchanged(cause), ..stepped });
        };
        let (_, loss) = self.stepped(&better, block)?;
        Ok(Memory { watch: earlier.watch.refitted(block.level(loss, beta), cause), ..better })
    }

    /// Hᵀ in the user's units: of unit length, unless it is penalised or fixed.
    pub fn components(&self, memory: &Memory, workers: &Workers) -> Result<Factor<f64>> {
        let h = scaled::<f32, f64>(&memory.components, None, workers)?;
        let scales = self
            .normalization(&memory.tally, &memory.components, workers)?
            .scales(&memory.w.columns, &column_totals(&h, &h, workers)?);
        let mut h = scaled(&h, Some(&Vec::from_iter(scales.iter().map(|t| t.recip()))), workers)?;
        self.constraint.enforce(&mut h);
        Ok(h)
    }

    fn step<'a>(&'a self, earlier: &'a Memory, block: &Rows) -> BlockStep<'a> {
        let (before, rows) = (&earlier.tally, block.count() as f64);
        let recency = (before.rows / (before.rows + rows)).powf(RECENCY);
        let decay = self.decay.powf(rows);
        BlockStep {
            online: self,
            earlier,
            tally: before.followed_by(
                recency * decay,
                block.count(),
                block.weight,
                &block.statistics,
            ),
            squares: block.statistics.squares,
            weight: block.weight,
            decay,
            recency,
            solved: None,
        }
    }

    /// The memory after an ordinary step, and the block's loss before it.
    fn stepped(&self, earlier: &Memory, block: &mut Rows) -> Result<(Memory, f64)> {
        let h = scaled(&earlier.components, None, &block.source.workers)?;
        self.step(earlier, block).run(&mut block.source, h)
    }

    fn normalization(
        &self,
        tally: &Tally,
        h: &Factor<f32>,
        workers: &Workers,
    ) -> Result<Normalization> {
        let held = h.select(&Vec::from_iter(0..self.constraint.fixed()))?;
        let held = column_totals(&held, &held, workers)?.sums;
        let fixed = &self.constraint.components;
        let given = column_totals(fixed, fixed, workers)?.sums;
        let scales = held.iter().zip(given).map(|(held, given)| held / given).collect();
        Ok(Normalization::new(
            self.strengths_for(tally.weight),
            tally.factor(),
            self.loss.beta(),
            scales,
        ))
    }

    fn strengths_for(&self, weight: f64) -> Strengths {
        let (l1, l2) = self.strengths.on_h;
        Strengths { on_h: (l1 * weight, l2 * weight), ..self.strengths }
    }
}
