//! A stream's batch fits: of its first block, and of a later one together with the past.

use super::memory::{Memory, Tally};
use super::stand_ins::StandIns;
use super::step::BlockStep;
use super::{Online, RECENCY, Rows};
use crate::linalg::{column_totals, inner, scaled};
use crate::matrix::{Factor, Matrix, Selection};
use crate::model::{Model, Normalization, Penalty, Scaling, decayed_weights};
use crate::nmf::fit::Job;
use crate::nmf::minimise::Purpose;
use crate::nmf::run::Limits;
use crate::nmf::start::Init;
use crate::passes::SolveW;
use crate::runtime::{Result, Workers};
use std::iter::repeat_n;

/// A batch fit makes about this many visits to positive entries, within bounds.
const FIT_ENTRIES: f64 = 4e6;
const FIT_ITERATIONS: (f64, f64) = (12.0, 200.0);
/// With more components than this, each visit counts for more.
const USUAL_COMPONENTS: f64 = 32.0;
/// More rows like the block's are to be expected, so it may count this many times over, though
/// never for more than the past.
const FORESIGHT: f64 = 16.0;
/// What the past would weigh, over what it does, had early rows not faded.
const UNFADED: f64 = RECENCY + 1.0;
/// New components must lower the objective by this share.
const LEAST_GAIN: f64 = 0.005;

type Stack = (Selection<f64>, Vec<f64>);

impl Online {
    /// The memory of a stream's first positive values, and their loss.
    pub(super) fn first_fit(&self, block: &mut Rows, tally: Tally) -> Result<(Memory, f64)> {
        let init = match &self.start {
            Some(components) => Init::Given { components, w: None },
            None => self.fresh_start(block),
        };
        let h = self.batch_fit(block, &init, block.statistics.positives, self.seed)?;
        // A penalty needs the totals of W before W is solved by steps.
        self.memory_of(block, &h, tally, !self.strengths.are_zero())
    }

    /// The memory of `earlier` and the block under new components, if some can be found that beat
    /// the present ones. `tally` counts both.
    ///
    /// They are fitted to half of the block and judged on the other, since spare components would
    /// otherwise win by fitting its noise. The past takes part in both.
    pub(super) fn refit(
        &self,
        earlier: &Memory,
        tally: &Tally,
        block: &Rows,
    ) -> Result<Option<Memory>> {
        let (workers, count) = (&block.source.workers, block.count());
        if count < 2 || self.constraint.fixed() == self.k {
            return Ok(None);
        }
        let kept = self.decay.powf(count as f64);
        let past = StandIns::of(self, earlier, kept, workers)?;
        let seed = self.seed ^ tally.rows.to_bits();
        let mut order = Vec::from_iter(0..count);
        fastrand::Rng::with_seed(seed).shuffle(&mut order);
        let weight =
            (UNFADED * kept * earlier.tally.weight).clamp(block.weight, FORESIGHT * block.weight);
        let with_past = |half: &[usize]| {
            let weights = repeat_n(weight / half.len() as f64, half.len());
            past.above(block.matrix, half, weights, workers)
        };
        let (fitted, judged) = (with_past(&order[count / 2..])?, with_past(&order[..count / 2])?);
        let (mut fitted, mut judged) = (open(&fitted, workers)?, open(&judged, workers)?);
        if fitted.statistics.squares == 0.0 {
            return Ok(None);
        }

        let current = self.components(earlier, workers)?;
        let mut bar = (1.0 - LEAST_GAIN) * self.objective(&mut judged, &current, tally)?;
        let positives = Rows::new(fitted.matrix, None, workers)?.statistics.positives;
        let mut best = None;
        for init in [Init::Given { components: &current, w: None }, self.fresh_start(&fitted)] {
            let h = self.batch_fit(&mut fitted, &init, positives, seed)?;
            let objective = self.objective(&mut judged, &h, tally)?;
            if objective < bar {
                (best, bar) = (Some(h), (1.0 - LEAST_GAIN) * objective);
            }
        }
        let Some(h) = best else { return Ok(None) };

        let h = h.select(&places(&current, &h, self.constraint.fixed(), workers)?)?;
        let weights = decayed_weights(self.decay, count).unwrap_or_else(|| vec![1.0; count]);
        order.sort_unstable();
        let all = past.above(block.matrix, &order, weights.into_iter(), workers)?;
        let tally = earlier.tally.followed_by(kept, count, block.weight, &block.statistics);
        Ok(Some(self.memory_of(&mut open(&all, workers)?, &h, tally, true)?.0))
    }

    fn fresh_start(&self, rows: &Rows) -> Init<'static> {
        let (count, columns) = rows.matrix.shape();
        let is_random = self.is_random_start || self.k > count.min(columns);
        if is_random {
            Init::Random
        } else if self.is_spa_start {
            Init::Spa
        } else {
            Init::Svd { is_filled: false }
        }
    }

    /// Hᵀ in the user's units, for rows with so many `positives`.
    fn batch_fit(
        &self,
        rows: &mut Rows,
        init: &Init,
        positives: f64,
        seed: u64,
    ) -> Result<Factor<f64>> {
        let (columns, (fewest, most)) = (rows.matrix.shape().1, FIT_ITERATIONS);
        let dearness = (self.k as f64 / USUAL_COMPONENTS).max(1.0);
        let entries = dearness * (positives + dearness * columns as f64);
        let iterations = (FIT_ENTRIES / entries).clamp(fewest, most);
        let job = Job {
            k: self.k,
            loss: self.loss,
            strengths: self.strengths_for(rows.weight),
            limits: Limits::new(iterations as usize, 1e-4),
            scaling: &Scaling::default(),
            statistics: rows.statistics,
            weight: rows.weight,
            constraint: &self.constraint,
            is_single: false,
            repeats: None,
            volume: None,
            stays_at_ties: false,
        };
        Ok(job
            .find_components(&mut rows.source, init, seed, Purpose::Answer, &|_| Ok(()))?
            .0
            .components)
    }

    /// The loss and the penalties of `rows` under `h`, which is in the user's units.
    fn objective(&self, rows: &mut Rows, h: &Factor<f64>, tally: &Tally) -> Result<f64> {
        let (workers, scaling) = (&rows.source.workers.clone(), &Scaling::default());
        let (mut h, mut constant) = (h.cast()?, 0.5 * rows.statistics.squares);
        if !self.loss.is_quadratic() {
            (h, constant) = (self.smoothed(h, tally, workers)?, 0.0);
        }
        let model =
            Model::new(scaling, self.loss, &h, Penalty::uniform(self.k, self.strengths.on_w));
        let solved = rows.source.run(&SolveW { model, guess: None })?;
        let scales = vec![1.0; self.constraint.fixed()];
        let normalization =
            Normalization::new(self.strengths_for(rows.weight), 1.0, self.loss.beta(), scales);
        let penalties = normalization.penalties(&solved.w, &column_totals(&h, &h, workers)?).total;
        Ok(solved.loss + constant + penalties)
    }

    /// The memory of `rows` alone under `h`, which is in the user's units, and their loss.
    fn memory_of(
        &self,
        rows: &mut Rows,
        h: &Factor<f64>,
        tally: Tally,
        is_exact: bool,
    ) -> Result<(Memory, f64)> {
        let (workers, scaling) = (&rows.source.workers.clone(), &tally.scaling());
        let totals = column_totals(h, h, workers)?;
        let inverse = |&squares: &f64| if squares > 0.0 { squares.sqrt().recip() } else { 1.0 };
        let scales = Vec::from_iter(totals.products.iter().map(inverse));
        let h = scaled::<f64, f64>(h, Some(&scales), workers)?;
        // With every scale given, the penalty on W does not depend on the totals.
        let normalization =
            Normalization::new(self.strengths, scaling.factor, self.loss.beta(), scales);
        let model =
            Model::new(scaling, self.loss, &h, normalization.penalties(&totals, &totals).on_w);
        let solved = is_exact.then(|| rows.source.run(&SolveW { model, guess: None }));
        let solved = solved.transpose()?.map(|solved| solved.w);
        let empty = &Memory::empty(self.loss, h.rows(), self.k)?;
        let step = BlockStep { tally, solved, ..self.step(empty, rows) };
        step.run(&mut rows.source, scaled(&h, None, workers)?)
    }
}

fn open<'a>((rows, weights): &'a Stack, workers: &Workers<'a>) -> Result<Rows<'a>> {
    Rows::new(Matrix::Double(rows.storage()?), Some(weights), workers)
}

/// Which of the `new` components takes the place of each `old` one: the most alike pairs first.
fn places(
    old: &Factor<f64>,
    new: &Factor<f64>,
    fixed: usize,
    workers: &Workers,
) -> Result<Vec<usize>> {
    let (k, overlaps) = (old.width(), inner(old.view(), new.view(), workers)?);
    let (old, new) = (column_totals(old, old, workers)?, column_totals(new, new, workers)?);
    let cosine = |&(a, b): &(usize, usize)| {
        overlaps[(a, b)] / (old.products[a].sqrt() * new.products[b].sqrt()).max(f64::MIN_POSITIVE)
    };
    let mut pairs = Vec::from_iter((fixed..k).flat_map(|a| (fixed..k).map(move |b| (a, b))));
    pairs.sort_by(|one, other| cosine(other).total_cmp(&cosine(one)));
    let (mut places, mut is_filled, mut is_placed) =
        (Vec::from_iter(0..k), vec![false; k], vec![false; k]);
    for (a, b) in pairs {
        if !is_filled[a] && !is_placed[b] {
            (places[a], is_filled[a], is_placed[b]) = (b, true, true);
        }
    }
    Ok(places)
}
