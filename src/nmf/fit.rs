//! The default solver from end to end: choose the units, start, descend, and solve W exactly.

use super::cellwise::exact_if_cancelled;
use super::descent::{Ending, Gauge, Problem, descend};
use super::objective::{Loss, Model, Penalty, Strengths, column_totals, error_of};
use super::run::{Fit, Limits, Observer};
use super::start::{Init, Starter};
use super::warm_up::warmed;
use super::weights::{Projection, Start, TakeWeights};
use crate::error::Result;
use crate::kernels::{Extent, inverse_cholesky};
use crate::matrix::{Factor, padded};
use crate::memory::ensure_room;
use crate::parallel::Workers;
use crate::source::{Source, Units};
use crate::tall::{inner, scaled};

/// Positive cells from which single precision saves time worth having.
const SINGLE_FROM: f64 = 2e4;
/// The least eigenvalue of the components' cosines at which they count as independent.
const INDEPENDENT: f64 = 1e-3;

/// One fit by the default solver.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub k: usize,
    pub loss: Loss,
    pub strengths: Strengths,
    pub limits: Limits,
    pub units: &'a Units,
    /// Of X in `units`.
    pub extent: Extent,
    /// The sum of the rows' weights.
    pub weight: f64,
    /// The first components, which are held fixed, as columns.
    pub fixed: &'a Factor<f64>,
    /// Whether H will be stored in single precision.
    pub is_single: bool,
}

/// Refuses at once a factorization whose factors cannot fit.
pub fn ensure_room_for_factors(source: &mut Source, k: usize) -> Result<()> {
    let (rows, columns) = source.shape();
    let held_rows = if source.block().is_some() { rows } else { 0 };
    let vectors = 2.0 * held_rows as f64 + 4.0 * columns as f64 + 8.0 * k as f64;
    ensure_room(8.0 * vectors * padded::<f64>(k) as f64)
}

/// Fits, and goes on while a component that was left unused may yet lower the error.
pub fn fit(
    source: &mut Source,
    job: &Job,
    init: &Init,
    seed: u64,
    observer: &dyn Observer,
) -> Result<Fit> {
    const REVIVALS: u64 = 4;
    let mut best = fit_once(source, job, init, seed, observer)?;
    // Coordinate descent revives its own; a penalty may want them dead.
    for round in (1..=REVIVALS).filter(|_| !job.loss.is_quadratic() && job.strengths.are_zero()) {
        let is_dead = |a: usize| a >= job.fixed.width() && best.weight_lengths[a] == 0.0;
        let max_iterations = job.limits.max_iterations - best.iterations;
        if !(0..job.k).any(is_dead) || max_iterations == 0 || best.error == 0.0 {
            break;
        }
        // A start gives random values to a component of zeros.
        let kept = Vec::from_iter((0..job.k).map(|a| f64::from(!is_dead(a))));
        let components = &scaled(&best.components, Some(&kept), &source.workers)?;
        let rest = Job { limits: Limits { max_iterations, ..job.limits }, ..*job };
        let init = Init::Given { components, weights: None };
        let next = fit_once(source, &rest, &init, seed.wrapping_add(round), observer)?;
        if next.error >= (1.0 - job.limits.tolerance) * best.error {
            continue;
        }
        let (curve, iterations) =
            ([best.curve, next.curve].concat(), best.iterations + next.iterations);
        best = Fit { curve, iterations, ..next };
    }
    Ok(best)
}

/// Fits H, and then solves each row of W to its own optimum, as a transform would.
fn fit_once(
    source: &mut Source,
    job: &Job,
    init: &Init,
    seed: u64,
    observer: &dyn Observer,
) -> Result<Fit> {
    let (mut fit, to_user) =
        job.find_components(source, init, seed, &|error| observer.iteration(Some(error)))?;
    if let Some(block) = source.block() {
        block.state.release_cells();
    }
    let model = || {
        Model::new(
            job.units,
            job.loss,
            &fit.components,
            Penalty::uniform(job.k, job.strengths.on_w),
        )
    };
    let guess = job.has_one_optimum(&fit.components, &source.workers)?.then_some(to_user);
    let solved = source.run(&Projection { model: model(), guess })?;
    let loss = if job.loss.is_quadratic() {
        exact_if_cancelled(source, model(), solved.loss + 0.5 * job.extent.squares, &job.extent)?
    } else {
        solved.loss
    };
    if source.block().is_some() {
        fit.weights = Some(source.run(&TakeWeights(model()))?.joined()?);
    }
    fit.weight_lengths = solved.weights.products.iter().map(|squares| squares.sqrt()).collect();
    fit.error = error_of(loss);
    fit.curve.pop();
    fit.curve.push(fit.error);
    Ok(fit)
}

/// H from each seed's random start, on one prepared copy of a matrix in memory.
pub fn restarts(
    source: &mut Source,
    job: &Job,
    seeds: &[u64],
    observer: &dyn Observer,
) -> Result<Vec<Fit>> {
    let workers = source.workers.clone();
    ensure_room_for_factors(source, job.k)?;
    ensure_room(8.0 * seeds.len() as f64 * source.shape().1 as f64 * padded::<f64>(job.k) as f64)?;
    let (block, units) = (source.block_for("Restarting")?, job.working_units());
    if job.starts_single(&units) {
        block.read_often::<f32>(&units)?;
    } else {
        block.read_often::<f64>(&units)?;
    }
    // Whole runs share out better than their passes do, if there are enough of them.
    let (outer, inner) = if seeds.len() >= 2 * workers.threads() {
        (workers.clone(), workers.serial())
    } else {
        (workers.serial(), workers)
    };
    let block = &*block;
    outer.map(seeds, |&seed| {
        let (fit, _) = job.find_components(
            &mut Source::local(block.fork(inner.clone())),
            &Init::Random,
            seed,
            &|_| Ok(()),
        )?;
        observer.iteration(Some(fit.error))?;
        Ok(fit)
    })
}

impl Job<'_> {
    /// Units in which the positive values have a root mean square of 1.
    pub(super) fn working_units(&self) -> Units {
        let factor = (self.extent.positives / self.extent.squares).sqrt();
        // Single-precision values that are near enough are used as they are, without a copy.
        let is_near = self.is_single && (1.0 / 32.0..=32.0).contains(&factor);
        Units {
            factor: if factor.is_normal() && !is_near { factor } else { 1.0 },
            ..self.units.clone()
        }
    }

    pub(super) fn problem<'p>(
        &self,
        units: &'p Units,
        gauge: &'p Gauge,
        fixed: &'p Factor<f64>,
    ) -> Problem<'p> {
        let Extent { sum, squares, least_positive, .. } = self.extent;
        let factor = units.factor;
        let extent = Extent {
            sum: sum * factor,
            squares: squares * factor * factor,
            least_positive: least_positive * factor,
            ..self.extent
        };
        Problem { units, loss: self.loss, gauge, extent, weight: self.weight, fixed }
    }

    pub(super) fn starts_single(&self, units: &Units) -> bool {
        let gauge = Gauge::new(self.strengths, units.factor, self.loss.beta, Vec::new());
        // Overwhelming penalties drive a factor below the range of single precision.
        let (on_w, on_h) = (self.strengths.on_w, self.strengths.on_h);
        let is_mild =
            (on_w.0 + on_w.1 + on_h.0 + on_h.1) * units.factor.max(1.0) < self.extent.positives;
        self.extent.positives >= SINGLE_FROM
            && is_mild
            && self.extent.greatest * units.factor < 1e15
            && self.problem(units, &gauge, self.fixed).fits_single()
    }

    /// Whether a row's optimum is the same from any start, so that Newton's method may begin at the
    /// iteration's W and still end where a transform would.
    fn has_one_optimum(&self, components: &Factor<f64>, workers: &Workers) -> Result<bool> {
        if !self.loss.has_constant_push() {
            return Ok(false);
        }
        let mut gram = inner(components.view(), components.view(), workers)?;
        gram.update(|i, j, value| if i == j { value * (1.0 - INDEPENDENT) } else { value });
        Ok(inverse_cholesky(gram.view())?.is_some())
    }

    /// Iterates in single precision for as long as that can see the gains, and then in double.
    /// Also gives what the blocks' columns of W must be multiplied by to go with this H.
    pub(super) fn find_components(
        &self,
        source: &mut Source,
        init: &Init,
        seed: u64,
        report: &dyn Fn(f64) -> Result<()>,
    ) -> Result<(Fit, Vec<f64>)> {
        let (units, workers) = (self.working_units(), source.workers.clone());
        let inverse_length = |squares: &f64| squares.sqrt().recip();
        let fixed_scales = Vec::from_iter(
            column_totals(self.fixed, self.fixed, &workers)?.products.iter().map(inverse_length),
        );
        let fixed = scaled(self.fixed, Some(&fixed_scales), &workers)?;
        let gauge = Gauge::new(self.strengths, units.factor, self.loss.beta, fixed_scales);
        let problem = self.problem(&units, &gauge, &fixed);
        let starter = Starter { units: &units, loss: self.loss, k: self.k, fixed: &fixed, seed };
        let user_error = |loss: f64| error_of(loss) * units.factor.powf(-self.loss.beta / 2.0);
        let report = |loss| report(user_error(loss));

        let mut losses = Vec::new();
        let (mut reached, mut ending) = if self.starts_single(&units) {
            let start = warmed::<f32>(source, &starter, &problem, init)?;
            let (Start { components, weight_totals }, ending) =
                descend(source, &problem, start, self.limits, &mut losses, &report)?;
            (Start { components: scaled(&components, None, &workers)?, weight_totals }, ending)
        } else {
            (warmed::<f64>(source, &starter, &problem, init)?, Ending::OutOfPrecision)
        };
        if ending == Ending::OutOfPrecision {
            (reached, ending) =
                descend(source, &problem, reached, self.limits, &mut losses, &report)?;
        }

        let totals = column_totals(&reached.components, &reached.components, &workers)?;
        let scales =
            Vec::from_iter(gauge.scales(&reached.weight_totals, &totals).iter().map(|t| t.recip()));
        let mut components = if self.is_single {
            scaled(
                &scaled::<f64, f32>(&reached.components, Some(&scales), &workers)?,
                None,
                &workers,
            )?
        } else {
            scaled(&reached.components, Some(&scales), &workers)?
        };
        components.overwrite_columns(self.fixed);
        let curve = Vec::from_iter(losses.into_iter().map(user_error));
        let (error, iterations) = (curve.last().copied().unwrap_or_default(), curve.len());
        let is_converged = ending != Ending::OutOfIterations;
        let fit = Fit {
            components,
            weights: None,
            weight_lengths: Vec::new(),
            error,
            curve,
            iterations,
            is_converged,
        };
        Ok((fit, scales.iter().map(|scale| (scale * units.factor).recip()).collect()))
    }
}
