//! Several fits of one matrix, which share what was prepared for it.

use super::fit::{Job, ensure_room_for_factors};
use super::minimise::Purpose;
use super::run::{Fit, Observer};
use super::start::Init;
use crate::exec::Source;
use crate::matrix::padded;
use crate::runtime::{Result, ensure_room};

/// Fits whose errors are within this share are taken to be at the same minimum.
const SAME: f64 = 5e-4;

/// H from a random start for each seed.
pub fn restarts(
    source: &mut Source,
    job: &Job,
    seeds: &[u64],
    observer: &dyn Observer,
) -> Result<Vec<Fit>> {
    each(source, job, seeds.len(), |source, place| {
        let (fit, _) =
            job.find_components(source, &Init::Random, seeds[place], Purpose::Vote, &|_| Ok(()))?;
        observer.iteration(Some(fit.error)).map(|()| fit)
    })
}

/// The best H, from `first` with the first seed and from random starts with the others. Looking for
/// a way out costs several descents, so of the random starts only the few lowest minima get that.
pub fn best_of(
    source: &mut Source,
    job: &Job,
    first: &Init,
    seeds: &[u64],
    observer: &dyn Observer,
) -> Result<Fit> {
    let run = |source: &mut Source, place: usize, purpose: Purpose| {
        let init = if place == 0 { first } else { &Init::Random };
        Ok(job.find_components(source, init, seeds[place], purpose, &|_| Ok(()))?.0)
    };
    let mut minima = each(source, job, seeds.len() - 1, |source, other| {
        let Fit { error, objective, .. } = run(source, other + 1, Purpose::Trial)?;
        observer.iteration(Some(error)).map(|()| (objective, other + 1))
    })?;
    minima.sort_by(|a, b| a.0.total_cmp(&b.0));
    minima.dedup_by(|higher, lower| higher.0 <= (1.0 + SAME) * lower.0);
    let lowest = minima.iter().take(seeds.len().ilog2().max(2) as usize - 1).map(|found| found.1);
    let places = Vec::from_iter([0].into_iter().chain(lowest));
    let fits =
        each(source, job, places.len(), |source, at| run(source, places[at], Purpose::Answer))?;
    let best = fits.into_iter().min_by(|a, b| a.objective.total_cmp(&b.objective));
    let best = best.expect("the first start is among them");
    observer.iteration(Some(best.error)).map(|()| best)
}

fn each<R: Send>(
    source: &mut Source,
    job: &Job,
    count: usize,
    run: impl Fn(&mut Source, usize) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    ensure_room_for_factors(source, job.k)?;
    ensure_room(8.0 * count as f64 * source.shape().1 as f64 * padded::<f64>(job.k) as f64)?;
    let scaling = job.working_scaling();
    if job.starts_single(&scaling) {
        source.for_each_run::<f32, _>(count, &scaling, run)
    } else {
        source.for_each_run::<f64, _>(count, &scaling, run)
    }
}
