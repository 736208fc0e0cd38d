//! W with H held fixed, as scikit-learn's solvers find it.

use super::{Method, Progress, Replay};
use crate::error::Result;
use crate::kernels::{Quadratic, SweepScratch, sweep_with_history};
use crate::matrix::Factor;
use crate::nmf::objective::{Penalty, column_totals, with_ridge};
use crate::nmf::quadratic::{Step, update_factor};
use crate::nmf::weights::{SetWeights, TakeWeights, Weights};
use crate::parallel::{Workers, steps};
use crate::simd::Real;
use crate::source::{Source, TILE_ROWS};
use crate::tall::{TOUCH, chunks, for_tiles, inner};
use std::borrow::Cow::Borrowed;

/// The sweeps of the first run, and the most of any.
const FIRST_RUN: usize = 3;
const LONGEST_RUN: usize = 64;

impl Replay<'_> {
    /// Finds W for a matrix in memory. Also says whether it converged.
    pub fn transform<T: Real>(
        &self,
        source: &mut Source,
        h: Factor<T>,
    ) -> Result<(Factor<T>, bool)> {
        let (w, iterations) = match self.method {
            Method::CoordinateDescent => self.sweep_weights(source, &h)?,
            Method::Multiplicative => self.multiply_weights(source, h)?,
        };
        Ok((w, iterations < self.limits.max_iterations))
    }

    /// Rows meet only in the stopping rule, so each tile gets a run of sweeps while it is in the
    /// cache. A run that went past the stop is made again, shorter.
    fn sweep_weights<T: Real>(
        &self,
        source: &mut Source,
        h: &Factor<T>,
    ) -> Result<(Factor<T>, usize)> {
        let (k, workers) = (h.width(), &source.workers.clone());
        let targets = source.block_for("transform")?.read::<T>(self.units)?.times(h.view())?;
        let penalty = Penalty::uniform(k, self.strengths.on_w);
        let gram = with_ridge(&inner(h.view(), h.view(), workers)?, &penalty)?;
        let (mut w, mut next, mut history) = (None, Factor::default(), Vec::new());
        loop {
            let count = self.next_run(&history).min(self.limits.max_iterations - history.len());
            let problem = Quadratic::new(&gram, &penalty.l1, &self.observer.permutation(k)?)?;
            let mut run =
                |count| sweep_rows(w.as_ref(), &mut next, &targets, &problem, count, workers);
            let (sizes, done) = (run(count)?, history.len());
            history.extend(sizes);
            if let Some(last) = history.iter().position(|&size| self.is_settled(history[0], size)) {
                if last + 1 < history.len() {
                    run(last + 1 - done)?;
                }
                return Ok((next, last + 1));
            }
            if history.len() == self.limits.max_iterations {
                return Ok((next, history.len()));
            }
            next = w.replace(next).unwrap_or_default();
        }
    }

    /// As many sweeps as the rate of the last one says are still needed, which is seldom too many.
    fn next_run(&self, history: &[f64]) -> usize {
        let needed = match *history {
            _ if self.observer.shuffles() => return 1,
            [first, .., before, last] if last < before => {
                (self.limits.tolerance * first / last).ln() / (last / before).ln()
            }
            _ => history.len().max(FIRST_RUN) as f64,
        };
        // An early rate says little, since a change of support ends a slow stretch at once.
        (needed.ceil() as usize).clamp(1, history.len().clamp(FIRST_RUN, LONGEST_RUN))
    }

    fn multiply_weights<T: Real>(
        &self,
        source: &mut Source,
        mut h: Factor<T>,
    ) -> Result<(Factor<T>, usize)> {
        let ((rows, columns), k, workers) = (source.shape(), h.width(), &source.workers.clone());
        let start = T::of((self.statistics.sum / (rows as f64 * columns as f64) / k as f64).sqrt());
        let mut w = Factor::zeros(rows, k)?;
        for_tiles(&mut w, 0, workers, |rows, mut tile| {
            (0..rows.len()).for_each(|row| tile.row_mut(row).fill(start));
        })?;
        if !self.loss().is_quadratic() {
            Weights::put(source.block_for("transform")?, w);
            let sums = column_totals(&h, &h, workers)?.sums;
            let iterations = self.iterate(source, &mut h, &mut Vec::new(), |source, h, done| {
                // scikit-learn adds the L1 penalty into the sums that it keeps, once per iteration.
                let gathered = self.strengths.on_w.0 * done as f64;
                source.run(&self.cell_pass(h, &sums, gathered, false))?;
                Ok(Progress { violation: 0.0, loss: None })
            })?;
            return Ok((source.run(&TakeWeights(self.model(&h)))?.joined()?, iterations));
        }
        // The error is measured on the W that the block holds.
        let show = |source: &mut Source, w: &Factor<T>, done| {
            let pass = SetWeights { units: Borrowed(self.units), weights: Borrowed(w) };
            self.checks_error_after(done).then(|| source.run(&pass)).transpose()
        };
        show(source, &w, 0)?;
        let targets = source.block_for("transform")?.read::<T>(self.units)?.times(h.view())?;
        let gram = inner(h.view(), h.view(), workers)?;
        let step = Step::new(&self.rule(&h)?, &gram, &Penalty::uniform(k, self.strengths.on_w))?;
        let iterations = self.iterate(source, &mut h, &mut Vec::new(), |source, _, done| {
            update_factor(&mut w, &targets, &step, None, workers)?;
            show(source, &w, done + 1)?;
            Ok(Progress { violation: 0.0, loss: None })
        })?;
        Ok((w, iterations))
    }
}

/// Sets `to` to where `count` sweeps lead from `from`, or from zero. Gives the size of the
/// projected gradient that each sweep met.
fn sweep_rows<T: Real>(
    from: Option<&Factor<T>>,
    to: &mut Factor<T>,
    targets: &Factor<T>,
    problem: &Quadratic<T>,
    count: usize,
    workers: &Workers,
) -> Result<Vec<f64>> {
    let (rows, k) = targets.shape();
    to.ensure_shape(rows, k)?;
    let chunks = chunks(rows, k.max(16) * (count * k + 8 * TOUCH));
    let tasks = chunks.iter().zip(to.split(&chunks));
    let parts = workers.map_with(
        tasks,
        || SweepScratch::new(k),
        |scratch, (chunk, mut w)| {
            let mut history = vec![0.0; count];
            for rows in steps(chunk.clone(), TILE_ROWS) {
                workers.check()?;
                let mut w = w.slice_mut(rows.start - chunk.start..rows.end - chunk.start);
                match from {
                    Some(from) => w.copy_from(from.view().slice(rows.clone())),
                    None => w.clear(),
                }
                sweep_with_history(w, targets.view().slice(rows), problem, &mut history, scratch);
            }
            Ok(history)
        },
    )?;
    Ok((0..count).map(|sweep| parts.iter().map(|part| part[sweep]).sum()).collect())
}
