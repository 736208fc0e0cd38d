//! From a start to a good minimum: descend, look for a way out, and descend again.

use super::descent::{Ending, Minimum, Problem, descend};
use super::run::{Limits, Start};
use super::sample::{sample_size, sampled_start};
use super::search::{Caps, exchange, tempered};
use super::start::{Init, Starter};
use super::warm_up::warmed;
use crate::exec::{Moments, Source};
use crate::matrix::Factor;
use crate::model::Missing;
use crate::runtime::{Real, Result};

/// A way out is looked for at this tolerance at the latest, so that a tighter one is spent on the right minimum.
const SETTLED: f64 = 1e-6;
/// And after this many iterations in any case. Fewer that have not settled are all that was asked.
const LONG: usize = 100;
/// With this many observed entries for each entry of the factors, the loss alone can tell a better
/// minimum from an overfitted one.
const WELL_OBSERVED: f64 = 2.0;

/// A vote stops at this tolerance on a sample, below which the gains are those of its noise.
const VOTED: f64 = 1e-4;

/// What a run is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Answer,
    /// To see where a start leads. It does not look for a way out of that minimum.
    Trial,
    /// One of many that are averaged, which must reach the right minimum but not its last digits.
    Vote,
}

/// One run of the default solver.
pub struct Minimiser<'a> {
    pub problem: &'a Problem<'a>,
    pub starter: &'a Starter<'a>,
    pub init: &'a Init<'a>,
    pub limits: Limits,
    /// How many repeats of a row a sample weight of 1 stands for.
    pub repeats: f64,
    pub purpose: Purpose,
    /// Whether X is held in single precision.
    pub is_single: bool,
    pub report: &'a dyn Fn(f64) -> Result<()>,
    /// After each iteration that counts against the limit.
    pub losses: Vec<f64>,
    /// As [`exchange`] takes it.
    pub stays_at_ties: bool,
    /// As [`exchange`] gives it.
    pub tied: Option<Factor<f64>>,
}

impl Minimiser<'_> {
    /// Iterates in single precision, if allowed, while that can see the gains, and then in double.
    pub fn run(&mut self, source: &mut Source, starts_single: bool) -> Result<Minimum<f64>> {
        if starts_single { self.run_in::<f32>(source) } else { self.run_in::<f64>(source) }
    }

    fn run_in<T: Real>(&mut self, source: &mut Source) -> Result<Minimum<f64>> {
        let Self { problem, starter, init, limits, purpose, .. } = *self;
        let size = sample_size(source, problem, starter.k).filter(|_| !matches!(init, Init::Spa));
        let is_given = matches!(init, Init::Given { .. });
        let is_vote = purpose == Purpose::Vote;
        let tolerance = if is_vote { limits.tolerance.max(VOTED) } else { limits.tolerance };
        let limits = Limits { tolerance, ..limits };
        let sampled = match size {
            Some(size) if !is_given => sampled_start::<T>(source, self, limits, size)?,
            _ => None,
        };
        // On all the rows of a tall matrix, the search would cost more than a whole new fit.
        if sampled.is_some() || (is_given && size.is_some()) {
            self.purpose = Purpose::Trial;
        }
        let Some((start, is_settled)) = sampled else {
            let start = warmed::<T>(source, starter, problem, init)?;
            return self.run_from(source, start);
        };
        // The slow directions were followed on the sample, so fewer small gains show the end.
        let window = if is_vote { 0 } else { 2 };
        self.limits = if is_settled { Limits { window, ..limits } } else { limits };
        self.run_from(source, start)
    }

    /// From `start`, whose W the blocks hold.
    pub fn run_from<T: Real>(
        &mut self,
        source: &mut Source,
        start: Start<T>,
    ) -> Result<Minimum<f64>> {
        let loose = self.loose();
        let reached = self.descend(source, start, loose)?;
        if !T::IS_SINGLE || reached.ending != Ending::OutOfPrecision {
            return self.improve(source, reached);
        }
        let reached = self.go_on(source, reached, loose)?;
        self.improve(source, reached)
    }

    /// Looks for a better minimum than `best`, whose W the blocks hold.
    pub fn improve<T: Real>(
        &mut self,
        source: &mut Source,
        mut best: Minimum<T>,
    ) -> Result<Minimum<f64>> {
        let Self { problem, starter, init, limits, .. } = *self;
        let loose = self.loose();
        let from = (starter, init);
        let is_cut_short = best.ending == Ending::OutOfIterations && limits.max_iterations < LONG;
        if is_cut_short || self.purpose == Purpose::Trial || !self.is_well_observed(source)? {
            let has_dead = !problem.dead_components(&best.start, &source.workers)?.is_empty();
            let has_moved = has_dead && self.exchange(source, &mut best)?;
            return self.finish(source, best, has_moved);
        }
        let mut caps = Caps::of(source, problem, best.objective)?;
        let is_searched = caps.is_none();
        let mut has_moved = is_searched && self.exchange(source, &mut best)?;
        if has_moved {
            // Beside a lower error, a line may prove loud.
            caps = Caps::of(source, problem, best.objective)?;
        }
        if let Some(caps) = caps
            && let Some(start) = tempered(source, &caps, from, problem, &best, loose)?
        {
            // That was a start of its own, so its iterations are counted anew.
            self.losses.clear();
            let mut best = self.descend(source, start, loose)?;
            let has_moved = self.exchange(source, &mut best)?;
            return self.finish(source, best, has_moved);
        }
        has_moved |= !is_searched && self.exchange(source, &mut best)?;
        self.finish(source, best, has_moved)
    }

    pub fn is_well_observed(&self, source: &mut Source) -> Result<bool> {
        let Problem { loss, weight, .. } = *self.problem;
        if loss.missing == Missing::None {
            return Ok(true);
        }
        let observed: f64 =
            Moments::of(source, loss.missing == Missing::Unstored)?.weight.iter().sum();
        let free = self.starter.k as f64 * (weight + source.shape().1 as f64 / self.repeats);
        Ok(observed >= WELL_OBSERVED * free)
    }

    /// Spends the iterations that are left on the minimum that the search found.
    fn finish<T: Real>(
        &mut self,
        source: &mut Source,
        mut best: Minimum<T>,
        has_moved: bool,
    ) -> Result<Minimum<f64>> {
        let limits = self.limits;
        if !has_moved && limits.tolerance >= SETTLED {
            return best.cast(&source.workers);
        }
        if self.losses.len() < limits.max_iterations {
            best = self.descend(source, best.start, limits)?;
        } else if limits.tolerance < SETTLED {
            best.ending = Ending::OutOfIterations;
        }
        if T::IS_SINGLE && best.ending == Ending::OutOfPrecision {
            return self.go_on(source, best, limits);
        }
        best.cast(&source.workers)
    }

    /// In double precision, if any iterations are left.
    fn go_on<T: Real>(
        &mut self,
        source: &mut Source,
        reached: Minimum<T>,
        limits: Limits,
    ) -> Result<Minimum<f64>> {
        let reached = reached.cast(&source.workers)?;
        if self.losses.len() >= limits.max_iterations {
            return Ok(Minimum { ending: Ending::OutOfIterations, ..reached });
        }
        self.descend(source, reached.start, limits)
    }

    fn exchange<T: Real>(&mut self, source: &mut Source, best: &mut Minimum<T>) -> Result<bool> {
        let mut tied = None;
        let has_moved =
            exchange(source, self.problem, best, self.loose(), self.stays_at_ties, &mut tied)?;
        self.tied = tied.map(|tied| tied.cast()).transpose()?;
        Ok(has_moved)
    }

    fn loose(&self) -> Limits {
        Limits { tolerance: self.limits.tolerance.max(SETTLED), ..self.limits }
    }

    fn descend<T: Real>(
        &mut self,
        source: &mut Source,
        start: Start<T>,
        limits: Limits,
    ) -> Result<Minimum<T>> {
        descend(source, self.problem, start, limits, &mut self.losses, self.report)
    }
}
