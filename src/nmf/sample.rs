//! A tall matrix is fitted on a sample of its rows, which leaves little to do on all of them.
//!
//! An even sample gives a first H. The rows that it fits worst join the sample, so that the search
//! for a better minimum sees a component that few rows have. A few iterations on all rows end it.

use super::descent::{Ending, Minimum, Problem, descend_quietly};
use super::minimise::Minimiser;
use super::run::{Limits, Start};
use super::warm_up::warmed;
use crate::exec::Source;
use crate::linalg::column_totals;
use crate::matrix::{Factor, Matrix, Selection};
use crate::model::{Missing, Model};
use crate::passes::{Describe, Ranking, RoughW, TakeRows, Taken};
use crate::runtime::{Real, Result};
use std::borrow::Cow::Borrowed;
use std::marker::PhantomData;

/// A sample's rows for each component: under Frobenius, and under the other losses, whose updates are
/// slow to mend a sample's noise.
const ROWS: (f64, f64) = (250.0, 600.0);
const FEWEST_ROWS: f64 = 2000.0;
/// It also has this many positive entries for each entry of H.
const ENTRIES: f64 = 20.0;
/// It pays if the matrix has this many times more rows.
const TALL: f64 = 4.0;
/// Rows of the even sample for each of the worst that join it.
const PER_WORST: usize = 6;
/// The weighted count of positive entries in a fair sample, as a share of that in all the rows.
const FAIR: std::ops::Range<f64> = 0.5..2.0;
/// The first H stops at this many times the tolerance.
const HASTE: f64 = 10.0;

/// How many rows a sample should have, if one pays.
pub fn sample_size(source: &Source, problem: &Problem, k: usize) -> Option<usize> {
    let (rows, columns) = source.shape();
    let per_row = problem.statistics.positives / problem.weight;
    let per_component = if problem.loss.is_quadratic() { ROWS.0 } else { ROWS.1 };
    let size = (k as f64 * per_component.max(ENTRIES * columns as f64 / per_row)).max(FEWEST_ROWS);
    // Of what goes with a row, only its sample weight travels with a sample.
    let is_plain = problem.loss.missing == Missing::None
        && source.batches.is_none()
        && !problem.constraint.is_masked;
    // The corners of a simplex are set by its outermost rows, which a sample lacks.
    let is_plain =
        is_plain && !problem.constraint.sums_to_one && problem.normalization.volume.is_none();
    // Where faint entries weigh much, those that a sample lacks are slow to mend.
    let is_plain = is_plain && !problem.loss.divergence.weighs_faint_entries();
    (is_plain && TALL * size <= rows as f64).then_some(size as usize)
}

/// A start that is all but a minimum, and whether the descent on the sample came to an end. None
/// if the sample misrepresents the rows, as when few of them have any weight.
pub fn sampled_start<T: Real>(
    source: &mut Source,
    run: &mut Minimiser,
    limits: Limits,
    size: usize,
) -> Result<Option<(Start<T>, bool)>> {
    let Minimiser { problem, starter, init, is_single, .. } = *run;
    let (rows, mut random) = (source.shape().0, fastrand::Rng::with_seed(starter.seed));
    // One from each stretch, since rows are often sorted.
    let draw = |i: usize| random.usize(i * rows / size..(i + 1) * rows / size);
    let even = Vec::from_iter((0..size).map(draw).map(|row| (row, rows as f64 / size as f64)));
    let whole = problem.statistics.positives;
    let first = on_sample(source, problem, (&even, is_single), |sample, problem| {
        if !FAIR.contains(&(problem.statistics.positives / whole)) {
            return Ok(None);
        }
        let start = warmed::<T>(sample, starter, problem, init)?;
        let hasty = Limits { tolerance: HASTE * limits.tolerance, ..limits };
        Ok(Some(descend_quietly(sample, problem, start, hasty)?.start))
    })?;
    let Some(first) = first else { return Ok(None) };
    let (screened, worst) = rough_start(source, problem, &first, size / PER_WORST)?;

    let mut chosen = Vec::from_iter(worst.rows.iter().map(|&(_, row)| (row, 1.0)).chain(even));
    chosen.sort_by_key(|&(row, _)| row);
    chosen.dedup_by_key(|&mut (row, _)| row);
    let reached = on_sample(source, problem, (&chosen, is_single), |sample, problem| {
        let (start, _) = rough_start(sample, problem, &first, 0)?;
        let (report, losses) = (&|_| Ok(()), Vec::new());
        let mut own = Minimiser { problem, limits, report, losses, tied: None, ..*run };
        own.run_from(sample, start).inspect(|_| run.tied = own.tied)
    })?;
    let Minimum { start, ending, .. } = reached.cast::<T>(&source.workers)?;
    // Sweeps find W from any start, and ratios only from a near one.
    let start = if problem.loss.is_quadratic() {
        Start { w_totals: screened.w_totals, ..start }
    } else {
        rough_start(source, problem, &start, 0)?.0
    };
    Ok(Some((start, ending != Ending::OutOfIterations)))
}

/// The H of `from` with a W for these rows, and the `count` of them that it fits worst.
fn rough_start<T: Real>(
    source: &mut Source,
    problem: &Problem,
    from: &Start<T>,
    count: usize,
) -> Result<(Start<T>, Ranking)> {
    let components: Factor<T> = from.components.cast()?;
    let totals = column_totals(&components, &components, &source.workers)?;
    let penalty = problem.normalization.penalties(&from.w_totals, &totals).on_w;
    let found =
        source.run(&RoughW { model: Model { penalty, ..problem.model(&components) }, count })?;
    Ok((Start { components, w_totals: found.w }, found.worst))
}

/// Runs `job` on a copy of the `chosen` rows, each of which comes with the rows that it stands for.
fn on_sample<R>(
    source: &mut Source,
    problem: &Problem,
    (chosen, is_single): (&[(usize, f64)], bool),
    job: impl FnOnce(&mut Source, &Problem) -> Result<R>,
) -> Result<R> {
    let workers = &source.workers.clone();
    let run = |matrix: Matrix, weights: &[f64]| {
        let weights = Vec::from_iter(weights.iter().zip(chosen).map(|(own, row)| own * row.1));
        let mut sample = Source::local(matrix, Some(&weights), workers);
        let described = sample.run(&Describe { gain: problem.scaling.gain.clone() })?;
        let (statistics, weight) = (described.times(problem.scaling.factor), weights.iter().sum());
        job(&mut sample, &Problem { statistics, weight, ..*problem })
    };
    let rows = Vec::from_iter(chosen.iter().map(|row| row.0));
    if is_single {
        let (copy, weights) = copied::<f32>(source, &rows)?;
        run(copy.matrix()?, &weights)
    } else {
        let (copy, weights) = copied::<f64>(source, &rows)?;
        run(copy.matrix()?, &weights)
    }
}

fn copied<U: Real>(source: &mut Source, rows: &[usize]) -> Result<(Selection<U>, Vec<f64>)> {
    let Taken { parts, sample_weights } = source.run(&TakeRows(Borrowed(rows), PhantomData))?;
    Ok((Selection::stacked(parts, &source.workers)?, sample_weights))
}
