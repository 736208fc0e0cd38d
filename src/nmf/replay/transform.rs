//! W with H held fixed, as scikit-learn's solvers find it.

use super::{Method, Progress, Replay};
use crate::exec::Source;
use crate::linalg::{QuadraticStep, add_row, column_totals, inner, sweep_rows, update_factor};
use crate::matrix::Factor;
use crate::model::{Penalty, with_ridge};
use crate::passes::{Operands, Product, SetW, TakeW};
use crate::runtime::{Real, Result};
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
            Method::CoordinateDescent => self.sweep_w(source, &h)?,
            Method::Multiplicative => self.multiply_w(source, h)?,
        };
        Ok((w, iterations < self.limits.max_iterations))
    }

    /// Rows meet only in the stopping rule, so each tile gets a run of sweeps while it is in the
    /// cache. A run that went past the stop is made again, shorter.
    fn sweep_w<T: Real>(&self, source: &mut Source, h: &Factor<T>) -> Result<(Factor<T>, usize)> {
        let (k, workers) = (h.width(), &source.workers.clone());
        let targets = source.run(&Product(Operands::once(self.scaling, h)))?.joined()?;
        let penalty = Penalty::uniform(k, self.strengths.on_w);
        let gram = with_ridge(&inner(h.view(), h.view(), workers)?, &penalty)?;
        let (mut w, mut next, mut history) = (None, Factor::default(), Vec::new());
        loop {
            let count = self.next_run(&history).min(self.limits.max_iterations - history.len());
            let problem = (&gram, &penalty.l1[..], &self.observer.permutation(k)?[..]);
            let mut run =
                |count| sweep_rows(w.as_ref(), &mut next, &targets, problem, count, workers);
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

    fn multiply_w<T: Real>(
        &self,
        source: &mut Source,
        mut h: Factor<T>,
    ) -> Result<(Factor<T>, usize)> {
        let ((rows, columns), k, workers) = (source.shape(), h.width(), &source.workers.clone());
        let start = (self.statistics.sum / (rows as f64 * columns as f64) / k as f64).sqrt();
        let mut w = Factor::zeros(rows, k)?;
        add_row(&mut w, &vec![start; k], workers)?;
        if !self.loss().is_quadratic() {
            source.run(&SetW { scaling: Borrowed(self.scaling), w: Borrowed(&w) })?;
            drop(w);
            let sums = column_totals(&h, &h, workers)?.sums;
            let iterations = self.iterate(source, &mut h, &mut Vec::new(), |source, h, done| {
                // scikit-learn adds the L1 penalty into the sums that it keeps, once per iteration.
                let gathered = self.strengths.on_w.0 * done as f64;
                source.run(&self.gradient_pass(h, &sums, gathered, false))?;
                Ok(Progress { violation: 0.0, loss: None })
            })?;
            return Ok((source.run(&TakeW(self.model(&h)))?.joined()?, iterations));
        }
        // The error is measured on the W that the block holds.
        let show = |source: &mut Source, w: &Factor<T>, done| {
            let pass = SetW { scaling: Borrowed(self.scaling), w: Borrowed(w) };
            self.checks_error_after(done).then(|| source.run(&pass)).transpose()
        };
        show(source, &w, 0)?;
        let targets = source.run(&Product(Operands::once(self.scaling, &h)))?.joined()?;
        let gram = inner(h.view(), h.view(), workers)?;
        let step =
            QuadraticStep::new(&self.rule(&h)?, &gram, &Penalty::uniform(k, self.strengths.on_w))?;
        let iterations = self.iterate(source, &mut h, &mut Vec::new(), |source, _, done| {
            update_factor(&mut w, &targets, &step, None, workers)?;
            show(source, &w, done + 1)?;
            Ok(Progress { violation: 0.0, loss: None })
        })?;
        Ok((w, iterations))
    }
}
