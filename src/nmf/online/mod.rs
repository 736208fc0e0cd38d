//! NMF of a stream (Mairal, Bach, Ponce and Sapiro 2010; Lefèvre, Bach and Févotte 2011).
//!
//! Each block's W is solved once and forgotten. What stays is the running total of the sums that
//! the batch solver's update of H needs, so H is always fitted to all the rows so far.

mod step;

use super::descent::Gauge;
use super::fit::{Job, ensure_room_for_factors};
use super::objective::{Loss, Strengths, column_totals};
use super::quadratic::Totals;
use super::run::Limits;
use super::start::Init;
use crate::error::{Error, Result};
use crate::kernels::{ColumnTotals, Extent};
use crate::matrix::{Factor, Matrix};
use crate::parallel::Workers;
use crate::source::{Block, Source, Survey, Units, decayed_weights};
use crate::tall::scaled;
use step::BlockStep;

/// Row t of n counts `(t / n)` to this power, since early rows were fitted to a poorer H.
const RECENCY: f64 = 3.0;
/// The first block gets a batch fit of about this many visits to positive cells, within bounds.
const FIRST_FIT_CELLS: f64 = 4e6;
const FIRST_FIT_ITERATIONS: (f64, f64) = (12.0, 200.0);
/// With more components than this, each visit counts for more.
const USUAL_COMPONENTS: f64 = 32.0;
/// The most of its mean that is added all over a component, so that it can take up a new column.
const SMOOTHING: f64 = 1e-2;

/// The frozen settings of a stream.
#[derive(Clone, Copy)]
pub struct Online {
    pub k: usize,
    /// Frobenius or Kullback-Leibler, with nothing missing.
    pub loss: Loss,
    /// The penalty on H is for each row.
    pub strengths: Strengths,
    /// What a row's weight is multiplied by with each later row.
    pub decay: f64,
    pub is_random_start: bool,
    pub seed: u64,
}

/// All that a stream remembers. It is never changed: each block gives a new one.
pub struct Memory {
    /// Hᵀ. All zero until a positive value has been seen.
    pub components: Factor<f32>,
    /// `XᵀW` under Frobenius; under Kullback-Leibler, X's total shared among the components.
    pub cross: Factor<f32>,
    /// Of W. Its Gram matrix is zero under Kullback-Leibler.
    pub weights: Totals,
    pub tally: Tally,
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub rows: f64,
    /// The rows' total weight, and their weighted count and sum of squares of positive values.
    pub weight: f64,
    pub positives: f64,
    pub squares: f64,
    /// The sum of every block's loss, each before H learnt from it.
    pub loss: f64,
}

impl Tally {
    /// What X is multiplied by in the sums, to keep them within the range of single precision.
    fn factor(&self) -> f64 {
        Some((self.positives / self.squares).sqrt())
            .filter(|factor| factor.is_normal())
            .unwrap_or(1.0)
    }
}

impl Online {
    pub fn empty(&self, columns: usize) -> Result<Memory> {
        let (components, cross) =
            (Factor::zeros(columns, self.k)?, Factor::zeros(columns, self.k)?);
        Ok(Memory { components, cross, weights: Totals::new(self.k)?, tally: Tally::default() })
    }

    /// The memory of the rows of `earlier` followed by those of `matrix`.
    pub fn absorb(&self, earlier: &Memory, matrix: Matrix, workers: &Workers) -> Result<Memory> {
        let rows = matrix.shape().0;
        let weights = decayed_weights(self.decay, rows);
        let block_weight = weights.as_ref().map_or(rows as f64, |weights| weights.iter().sum());
        let block =
            Block { is_resident: false, ..Block::new(matrix, weights.as_deref(), workers.clone()) };
        let source = &mut Source::local(block);
        ensure_room_for_factors(source, self.k)?;
        let extent = source.run(&Survey::default())?;

        let (before, all_rows) = (earlier.tally, earlier.tally.rows + rows as f64);
        let kept = (before.rows / all_rows).powf(RECENCY) * self.decay.powf(rows as f64);
        let mut tally = Tally {
            rows: all_rows,
            weight: kept * before.weight + block_weight,
            positives: kept * before.positives + extent.positives,
            squares: kept * before.squares + extent.squares,
            loss: before.loss,
        };
        if tally.squares == 0.0 {
            return Ok(Memory {
                tally,
                components: earlier.components.cast()?,
                ..self.empty(matrix.shape().1)?
            });
        }
        let units = &Units { factor: tally.factor(), ..Units::default() };
        let mut h = if before.squares == 0.0 {
            self.first_components(source, extent, block_weight)?
        } else {
            scaled(&earlier.components, None, workers)?
        };
        // The old sums are in the old units.
        let change = if before.squares == 0.0 { 0.0 } else { units.factor / before.factor() };
        let mut past =
            Totals { gram: earlier.weights.gram.cast()?, columns: earlier.weights.columns.clone() };
        past.gram.update(|_, _, value| value * kept * change * change);
        past.columns.sums.iter_mut().for_each(|sum| *sum *= kept * change);
        past.columns.products.iter_mut().for_each(|squares| *squares *= kept * change * change);
        let step = BlockStep {
            units,
            gauge: self.gauge(&tally),
            past,
            earlier: &earlier.cross,
            loss: self.loss,
        };

        let (cross, weights, loss) = if self.loss.is_quadratic() {
            self.reseed_unused(&mut h, &step.past.columns, source, units, all_rows)?;
            step.quadratic(
                source,
                &mut h,
                kept * change * change,
                extent.squares * units.factor.powi(2),
            )?
        } else {
            step.counts(source, &mut h, kept * change, self.smoothing(&tally, matrix.shape().1))?
        };
        tally.loss += loss * units.factor.powf(-self.loss.beta);
        if !tally.loss.is_finite() {
            return Err(Error::NotFinite { stage: "the stream" });
        }
        Ok(Memory { components: h, cross, weights, tally })
    }

    /// Hᵀ in the user's units: of unit length, unless it is penalised.
    pub fn components(&self, memory: &Memory, workers: &Workers) -> Result<Factor<f64>> {
        let h = scaled::<f32, f64>(&memory.components, None, workers)?;
        let scales = self
            .gauge(&memory.tally)
            .scales(&memory.weights.columns, &column_totals(&h, &h, workers)?);
        scaled(&h, Some(&Vec::from_iter(scales.iter().map(|t| t.recip()))), workers)
    }

    /// A pseudo-count: it fades as the evidence for each entry of H grows, less so if H must drift.
    fn smoothing(&self, tally: &Tally, columns: usize) -> f64 {
        let least = if self.decay < 1.0 { 0.3 } else { 0.01 };
        SMOOTHING * (columns as f64 * self.k as f64 / tally.positives).clamp(least, 1.0)
    }

    fn gauge(&self, tally: &Tally) -> Gauge {
        Gauge::new(self.strengths_for(tally.weight), tally.factor(), self.loss.beta, Vec::new())
    }

    fn strengths_for(&self, weight: f64) -> Strengths {
        let (l1, l2) = self.strengths.on_h;
        Strengths { on_h: (l1 * weight, l2 * weight), ..self.strengths }
    }

    fn first_components(
        &self,
        source: &mut Source,
        extent: Extent,
        weight: f64,
    ) -> Result<Factor<f32>> {
        let ((rows, columns), (fewest, most)) = (source.shape(), FIRST_FIT_ITERATIONS);
        let dearness = (self.k as f64 / USUAL_COMPONENTS).max(1.0);
        let cells = dearness * (extent.positives + dearness * columns as f64);
        let iterations = (FIRST_FIT_CELLS / cells).clamp(fewest, most);
        let job = Job {
            k: self.k,
            loss: self.loss,
            strengths: self.strengths_for(weight),
            limits: Limits { max_iterations: iterations as usize, tolerance: 1e-4 },
            units: &Units::default(),
            extent,
            weight,
            fixed: &Factor::default(),
            is_single: false,
        };
        let is_random = self.is_random_start || self.k > rows.min(columns);
        let init = if is_random { Init::Random } else { Init::Svd { is_filled: false } };
        let h = job.find_components(source, &init, self.seed, &|_| Ok(()))?.0.components;
        let squares = column_totals(&h, &h, &source.workers)?.products;
        let unit = Vec::from_iter(
            squares.iter().map(|squares| squares.sqrt().max(f64::MIN_POSITIVE).recip()),
        );
        scaled(&h, Some(&unit), &source.workers)
    }

    /// Makes each component that the past rows have no use for a random row of this block.
    fn reseed_unused(
        &self,
        h: &mut Factor<f32>,
        used: &ColumnTotals,
        source: &mut Source,
        units: &Units,
        rows_seen: f64,
    ) -> Result<()> {
        let noise = 1e-10 * used.products.iter().sum::<f64>();
        let mut random = fastrand::Rng::with_seed(self.seed ^ rows_seen.to_bits());
        for a in (0..self.k).filter(|&a| used.products[a] < noise && self.strengths.are_zero()) {
            let (x, mut row) =
                (source.block_for("A stream")?.read::<f32>(units)?, Factor::zeros(1, h.rows())?);
            let chosen = random.usize(..x.shape().0);
            x.load(&(chosen..chosen + 1), &(0..h.rows()), row.view_mut());
            let length =
                row.row(0).iter().map(|value| value * value).sum::<f32>().sqrt().max(1e-10);
            (0..h.rows()).for_each(|j| h[(j, a)] = row[(0, j)] / length);
        }
        Ok(())
    }
}
