//! A tall matrix is fitted on a sample of its rows, which leaves little to do on all of them.
//!
//! An even sample gives a first H. The rows that it fits worst join the sample, so that the search
//! for a better minimum sees a component that few rows have. A few iterations on all rows end it.

use super::descent::{Ending, Minimum, Problem, descend_quietly};
use super::minimise::Minimiser;
use super::run::{Limits, Start};
use super::warm_up::warmed;
use crate::exec::Source;
use crate::matrix::{Factor, Matrix, Selection};
use crate::model::{Missing, Model};
use crate::passes::{Describe, Ranking, RoughW, TakeRows, Taken};
use crate::runtime::{Real, Result};
use std::borrow::Cow::Borrowed;
use std::marker::PhantomData;

/// A sample has this many rows for each component, and in any case.
const ROWS: (f64, f64) = (250.0, 2000.0);
/// And this many positive entries for each entry of H.
const ENTRIES: f64 = 20.0;
/// It pays if the matrix has this many times more rows.
const TALL: f64 = 6.0;
/// Rows of the even sample for each of the worst that join it.
const PER_WORST: usize = 6;
/// The first H stops at this many times the tolerance.
const HASTE: f64 = 10.0;

pub fn tune(name: &str, default: f64) -> f64 {
    std::env::var(format!("RF_{name}")).map_or(default, |v| v.parse().unwrap())
}

/// How many rows a sample should have, if one pays.
pub fn sample_size(source: &Source, problem: &Problem, k: usize) -> Option<usize> {
    let (rows, columns) = source.shape();
    let per_row = problem.statistics.positives / problem.weight;
    let size =
        (tune("ROWS", ROWS.0) * k as f64).max(ROWS.1).max(ENTRIES * (k * columns) as f64 / per_row);
    // What goes with each row, beside its weight, does not travel with a sample.
    let is_plain = problem.loss.missing == Missing::None;
    (is_plain && TALL * size <= rows as f64).then_some(size as usize)
}

/// A start that is all but a minimum, and whether the descent on the sample came to an end.
pub fn sampled_start<T: Real>(
    source: &mut Source,
    run: &Minimiser,
    size: usize,
) -> Result<(Start<T>, bool)> {
    let Minimiser { problem, starter, init, limits, .. } = *run;
    let (rows, mut random) = (source.shape().0, fastrand::Rng::with_seed(starter.seed));
    // One from each stretch, since rows are often sorted.
    let stretch = |i: usize| i * rows / size..(i + 1) * rows / size;
    let even =
        Vec::from_iter((0..size).map(|i| (random.usize(stretch(i)), rows as f64 / size as f64)));
    let t0 = std::time::Instant::now();
    let lap = |name: &str, n: usize| {
        if tune("LOG", 0.0) > 0.0 {
            eprintln!("{name} {n} {:?}", t0.elapsed())
        }
    };

    let first = on_sample(source, problem, (&even, run.is_single), |sample, problem| {
        lap("taken", size);
        let start = warmed::<T>(sample, starter, problem, init)?;
        let hasty = Limits { tolerance: tune("HASTE", HASTE) * limits.tolerance, ..limits };
        let reached = descend_quietly(sample, problem, start, hasty)?;
        lap("first", reached.iterations);
        Ok(reached.start)
    })?;
    let (_, worst) = rough_start(source, problem, &first, size / PER_WORST)?;
    lap("screened", 0);

    let mut chosen = Vec::from_iter(worst.rows.iter().map(|&(_, row)| (row, 1.0)).chain(even));
    chosen.sort_by_key(|&(row, _)| row);
    chosen.dedup_by_key(|&mut (row, _)| row);
    let reached: Minimum<f64> =
        on_sample(source, problem, (&chosen, run.is_single), |sample, problem| {
            let (start, _) = rough_start(sample, problem, &first, 0)?;
            let (report, losses) = (&|_| Ok(()), Vec::new());
            let mut run = Minimiser { problem, report, losses, tied: None, ..*run };
            let reached = run.run_from(sample, start);
            lap("second", run.losses.len());
            reached
        })?;
    let Minimum { start, ending, .. } = reached.cast::<T>(&source.workers)?;
    let (start, _) = rough_start(source, problem, &start, 0)?;
    lap("rough", 0);
    Ok((start, ending != Ending::OutOfIterations))
}

/// The H of `from` with a W for these rows, and the `count` of them that it fits worst.
fn rough_start<T: Real>(
    source: &mut Source,
    problem: &Problem,
    from: &Start<T>,
    count: usize,
) -> Result<(Start<T>, Ranking)> {
    let components: Factor<T> = from.components.cast()?;
    let totals = crate::linalg::column_totals(&components, &components, &source.workers)?;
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
