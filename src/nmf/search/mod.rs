//! The way out of a poor minimum: propose other factors, and keep them if the objective falls.
//!
//! A proposal's iterations do not count against `max_iter`, but are bounded by a multiple of it.

mod grow;
mod prune;
mod temper;

pub use temper::{Caps, tempered};

use super::descent::{Minimum, Problem, descend_quietly};
use super::run::Limits;
use crate::exec::Source;
use crate::matrix::Factor;
use crate::model::error_of;
use crate::passes::KeptW;
use crate::runtime::{Error, Real, Result};
use grow::{NEWCOMERS, grown};
use prune::pruned;

/// What is tried in turn, from the start again after each success.
const ATTEMPTS: [Attempt; 3] = [
    Attempt { iterations: 4, skipped: 0, insists: false },
    Attempt { iterations: 12, skipped: 0, insists: true },
    Attempt { iterations: 12, skipped: NEWCOMERS, insists: true },
];
/// Attempts after the first are made on a matrix of up to this size, where they cost no time
/// that anyone would notice, or if the newcomers left at most this share of the objective.
const SMALL: f64 = 2e5;
const PROMISING: f64 = 0.7;
/// What a row or column adds to that size, counted in positive entries.
const LINE_SIZE: f64 = 10.0;
/// A proposal stops at this many times the tolerance, so only a clear winner is kept.
const HASTE: f64 = 10.0;
/// Minima whose errors are within this share tie.
pub const TIE: f64 = 0.01;
/// An objective within this many roundings of zero is that of an exact fit.
const EXACT: f64 = 16.0;
/// All proposals together take at most this many times `max_iter`.
const BUDGET: usize = 4;

#[derive(Clone, Copy)]
struct Attempt {
    /// In which the newcomers show their worth.
    iterations: usize,
    /// The best candidates that are passed over.
    skipped: usize,
    /// Whether a newcomer stays even if it seems worth least: the estimate is only of second order.
    insists: bool,
}

/// Grow and prune: adds components where the fit is worst, iterates a little, and drops those that
/// are missed least. Says whether `best` moved. The blocks are left with its W.
/// If it did so only among minima that tie, `tied` gets the H of the first of them.
pub fn exchange<T: Real>(
    source: &mut Source,
    problem: &Problem,
    best: &mut Minimum<T>,
    Limits { max_iterations, tolerance, .. }: Limits,
    stays_at_ties: bool,
    tied: &mut Option<Factor<T>>,
) -> Result<bool> {
    let (columns, k) = best.start.components.shape();
    let size = problem.statistics.positives + LINE_SIZE * (problem.weight + columns as f64);
    let (mut budget, mut failures, mut has_moved) =
        (max_iterations.saturating_mul(BUDGET), 0, false);
    while let Some(&Attempt { iterations, skipped, insists }) = ATTEMPTS.get(failures)
        && budget > 0
        && best.objective > EXACT * problem.noise::<f64>()
        && k > problem.constraint.fixed()
    {
        let dead = problem.dead_components(&best.start, &source.workers)?;
        let Some(start) = grown(source, problem, &best.start, &dead, skipped)? else {
            break;
        };
        let mut iterate = |source: &mut Source, start, most: usize, tolerance| {
            let limits = Limits::new(most.min(max_iterations), tolerance);
            let reached = descend_quietly(source, problem, start, limits)?;
            budget = budget.saturating_sub(reached.iterations);
            Ok::<_, Error>(reached)
        };
        let larger = iterate(source, start, iterations, 0.0)?;
        let stays = stays_at_ties && dead.is_empty();
        let least_gain = if stays { TIE.max(tolerance) } else { tolerance };
        if stays && size > SMALL && !is_better(problem, &larger, best, least_gain) {
            // What the newcomers could not gain together, fewer components will not.
            source.run(&KeptW::Restore)?;
            break;
        }
        let trial = pruned(source, problem, &larger.start, k, !dead.is_empty(), insists)?
            .map(|start| iterate(source, start, max_iterations, HASTE * tolerance))
            .transpose()?;
        if let Some(trial) = trial.filter(|trial| is_better(problem, trial, best, least_gain)) {
            let is_tie = !is_better(problem, &trial, best, TIE);
            let left = std::mem::replace(best, trial).start.components;
            (*tied, failures, has_moved) = (is_tie.then(|| tied.take().unwrap_or(left)), 0, true);
            source.run(&KeptW::Forget)?;
        } else {
            failures += 1;
            source.run(&KeptW::Restore)?;
            if size > SMALL && larger.objective > PROMISING * best.objective {
                break;
            }
        }
    }
    Ok(has_moved)
}

fn is_better<T: Real, U>(
    problem: &Problem,
    trial: &Minimum<T>,
    best: &Minimum<U>,
    tolerance: f64,
) -> bool {
    error_of(trial.objective.max(0.0) + problem.noise::<T>())
        < (1.0 - tolerance) * error_of(best.objective)
}
