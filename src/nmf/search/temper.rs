//! A second start for data with loud rows, columns or sample weights.
//!
//! Every component is drawn to a loud line, and all become so alike that the descent crawls. So the
//! loud lines are first turned down to the level of the rest, and then back up in stages.

use super::{HASTE, exchange, is_better};
use crate::exec::Source;
use crate::linalg::{scale_each_row, scaled};
use crate::matrix::{Factor, Statistics};
use crate::model::{Normalization, Scaling, Strengths};
use crate::nmf::descent::{Minimum, Problem, descend_quietly};
use crate::nmf::run::{Limits, Start};
use crate::nmf::start::{Init, Starter};
use crate::nmf::warm_up::warmed;
use crate::passes::{Describe, KeptW, Levels, Loudness, Octaves, RowCap};
use crate::runtime::{Real, Result};

/// As ratios of amplitudes: a loud line exceeds the whole error by the first, and the median line
/// by the second.
const OVER_ERROR: f64 = 30.0;
const OVER_MEDIAN: f64 = 30.0;
/// The amplitude that each stage gives back, unless that would take more stages than the most.
const STAGE: f64 = 3.0;
const MOST_STAGES: f64 = 8.0;
/// The stages take at most this many times `max_iter`, and each a third of what is left: whatever
/// an early one leaves undone is slower to mend later.
const BUDGET: usize = 12;

/// A better minimum than `reached`, if these `caps` on loud lines lead to one. The blocks are left with the W
/// of whichever is better.
pub fn tempered<T: Real>(
    source: &mut Source,
    caps: &Caps,
    (starter, init): (&Starter, &Init),
    problem: &Problem,
    reached: &Minimum<T>,
    limits: Limits,
) -> Result<Option<Start<f64>>> {
    source.run(&KeptW::Keep)?;
    let count = caps.excess.log(STAGE.powf(power(problem))).ceil().min(MOST_STAGES);
    let mut last: Option<(Start<f64>, Vec<f64>)> = None;
    let mut budget = limits.max_iterations.saturating_mul(BUDGET);
    for stage in 0..count as i32 {
        let patient = Limits::new((budget / 3).max(1), limits.tolerance / HASTE);
        let (mut gain, cap) = caps.raised(caps.excess.powf(f64::from(stage) / count));
        let reached = source.with_row_cap(cap, |source| {
            let (scaling, statistics, weight) = stage_scaling(source, problem, &mut gain)?;
            let normalization =
                &Normalization::new(Strengths::default(), 1.0, problem.loss.beta(), Vec::new());
            let (scaling, constraint) =
                (&scaling, &problem.constraint.map(|fixed| turned(fixed, &gain, source))?);
            let problem =
                &Problem { scaling, normalization, statistics, weight, constraint, ..*problem };
            if let Some((start, earlier)) = last.take() {
                let start = carried(start, &earlier, &gain, source)?;
                return descend_quietly(source, problem, start, patient);
            }
            let starter = &Starter { scaling, constraint, weight, ..*starter };
            let start = if let Init::Given { components, w: weights } = *init {
                let components = &turned(components, &gain, source)?;
                warmed(source, starter, problem, &Init::Given { components, w: weights })
            } else {
                warmed(source, starter, problem, init)
            }?;
            let mut reached = descend_quietly(source, problem, start, limits)?;
            exchange(source, problem, &mut reached, limits, false, &mut None)?;
            descend_quietly(source, problem, reached.start, patient)
        })?;
        budget = budget.saturating_sub(reached.iterations);
        last = Some((reached.start, gain));
    }
    let (start, gain) = last.expect("a loud line takes a stage");
    let mut start = carried(start, &gain, &vec![1.0; gain.len()], source)?;
    problem.constraint.enforce(&mut start.components);
    let trial = descend_quietly(source, problem, start, limits)?;
    let is_kept = is_better(problem, &trial, reached, limits.tolerance);
    source.run(if is_kept { &KeptW::Forget } else { &KeptW::Restore })?;
    Ok(is_kept.then_some(trial.start))
}

/// The power of an amplitude that a loudness is.
fn power(problem: &Problem) -> f64 {
    problem.loss.beta().max(1.0)
}

/// The levels to which the first stage turns the lines down.
pub struct Caps {
    rows: RowCap,
    /// Each column's loudness over its cap.
    columns: Vec<f64>,
    /// The greatest ratio of any line's loudness to its cap.
    excess: f64,
}

impl Caps {
    /// None unless some line is loud beside this `loss` and beside the other lines.
    pub fn of(source: &mut Source, problem: &Problem, loss: f64) -> Result<Option<Self>> {
        let (beta, loss) = (problem.loss.beta(), loss.max(0.0));
        let least = OVER_ERROR.powf(power(problem)) * loss;
        if problem.magnitude() <= least {
            return Ok(None);
        }
        let gain = (0..source.shape().1).map(|j| problem.scaling.total_gain(j)).collect();
        let plain = Loudness { beta, gain };
        let mut levels = source.run(&plain)?;
        let is_loud = |lines: &Octaves| {
            lines.quantile(1.0) > least.max(OVER_MEDIAN.powf(power(problem)) * lines.quantile(0.5))
        };
        if !is_loud(&levels.rows) && !is_loud(&Octaves::of(&levels.columns)) {
            return Ok(None);
        }
        // A line that the loss outweighs is no obstacle.
        let cap = |lines: &Octaves| (2.0 * lines.quantile(0.5)).max(loss);
        let rows = RowCap { loudness: plain.clone(), level: cap(&levels.rows) };
        let mut caps = Self { rows, columns: Vec::new(), excess: 1.0 };
        // A loud row makes its columns look loud, and the other way round: Sinkhorn's iteration.
        for _ in 0..2 {
            let Levels { columns, .. } =
                source.with_row_cap(caps.rows.clone(), |source| source.run(&plain))?;
            let level = cap(&Octaves::of(&columns));
            caps.columns = columns.iter().map(|loudness| loudness / level).collect();
            let gain = caps.raised(1.0).0.iter().zip(&plain.gain).map(|(a, b)| a * b).collect();
            let loudness = Loudness { beta, gain };
            levels = source.run(&loudness)?;
            caps.rows = RowCap { loudness, level: cap(&levels.rows) };
        }
        let of_rows = levels.rows.quantile(1.0) / caps.rows.level;
        caps.excess = caps.columns.iter().copied().fold(of_rows, f64::max);
        Ok((caps.excess > 1.0 && caps.excess.is_finite()).then_some(caps))
    }

    /// Each column's gain and the cap on the rows, with both caps `ratio` times higher.
    fn raised(&self, ratio: f64) -> (Vec<f64>, RowCap) {
        let exponent = self.rows.loudness.beta.recip();
        let gain = |&over: &f64| if over > ratio { (ratio / over).powf(exponent) } else { 1.0 };
        let rows = RowCap { level: ratio * self.rows.level, ..self.rows.clone() };
        (self.columns.iter().map(gain).collect(), rows)
    }
}

/// The units of a stage, the statistics of X in them, and the sum of the rows' weights. `gain` is scaled
/// so that the values are of order 1 again.
fn stage_scaling(
    source: &mut Source,
    problem: &Problem,
    gain: &mut [f64],
) -> Result<(Scaling, Statistics, f64)> {
    let total = |gain: &[f64]| {
        Vec::from_iter(
            gain.iter().enumerate().map(|(j, gain)| gain * problem.scaling.total_gain(j)),
        )
    };
    let statistics = source.run(&Describe { gain: Some(total(gain)) })?;
    let factor = (statistics.positives / statistics.squares).sqrt();
    for gain in &mut *gain {
        *gain *= factor;
    }
    let weight = source.run(&Loudness { beta: 1.0, gain: total(gain) })?.weight;
    let own = total(gain).iter().map(|gain| gain / problem.scaling.factor).collect();
    Ok((Scaling { gain: Some(own), ..problem.scaling.clone() }, statistics.times(factor), weight))
}

/// Hᵀ for columns that are multiplied by `gain`.
fn turned(components: &Factor<f64>, gain: &[f64], source: &Source) -> Result<Factor<f64>> {
    let mut turned = scaled(components, None, &source.workers)?;
    scale_each_row(&mut turned, gain, &source.workers)?;
    Ok(turned)
}

/// From one stage's gains to the next's. W stays as it is.
fn carried(start: Start<f64>, from: &[f64], to: &[f64], source: &Source) -> Result<Start<f64>> {
    let change = Vec::from_iter(to.iter().zip(from).map(|(to, from)| to / from));
    Ok(Start { components: turned(&start.components, &change, source)?, ..start })
}
