//! Several fits of one matrix, which share what was prepared for it.

use super::fit::{Job, ensure_room_for_factors};
use super::minimise::Purpose;
use super::run::{Fit, Observer};
use super::search::TIE;
use super::start::Init;
use crate::exec::Source;
use crate::matrix::padded;
use crate::runtime::{Result, ensure_room};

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

/// The best H, from `first` with the first seed and from random starts with the others. On a small
/// matrix a search costs several descents, and finds about as much, so every other start gets one.
pub fn best_of(
    source: &mut Source,
    job: &Job,
    first: &Init,
    seeds: &[u64],
    observer: &dyn Observer,
) -> Result<Fit> {
    let fits = each(source, job, seeds.len(), |source, place| {
        let init = if place == 0 { first } else { &Init::Random };
        let purpose = if place % 2 == 0 { Purpose::Answer } else { Purpose::Trial };
        let (fit, _) = job.find_components(source, init, seeds[place], purpose, &|_| Ok(()))?;
        observer.iteration(Some(fit.error)).map(|()| fit)
    })?;
    let lead = |place| if place == 0 && job.stays_at_ties() { 1.0 - TIE } else { 1.0 };
    let ranked =
        fits.into_iter().enumerate().map(|(place, fit)| (lead(place) * fit.objective, fit));
    Ok(ranked.min_by(|a, b| a.0.total_cmp(&b.0)).expect("there is a seed").1)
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
