//! A prior, as it bears on a whole factor.

use super::{TOUCH, chunks};
use crate::kernels::PriorTerms;
use crate::matrix::{Factor, Panel, Tallies};
use crate::model::Prior;
use crate::runtime::{Real, Result, Workers};
use std::ops::Range;

pub struct FactorPrior<'a, T> {
    parameters: Factor<T>,
    trust: &'a [f64],
    weights: Option<&'a [f64]>,
    workers: &'a Workers<'a>,
}

/// Each method is the one of [`PriorTerms`] for all the rows.
impl<'a, T: Real> FactorPrior<'a, T> {
    /// With each row's share of it, and its sample weight.
    pub fn new(
        prior: &Prior,
        trust: &'a [f64],
        weights: Option<&'a [f64]>,
        workers: &'a Workers,
    ) -> Result<Self> {
        Ok(Self { parameters: prior.parameters()?, trust, weights, workers })
    }

    pub fn terms(&self) -> PriorTerms<'_, T> {
        PriorTerms { parameters: self.parameters.view(), trust: self.trust, weights: self.weights }
    }

    pub fn deviations(&self, w: &Factor<T>) -> Result<Tallies<4>> {
        self.tally([w], |terms, totals, [w]| terms.add_deviations(totals, w))
    }

    pub fn next_means(&self, factors: [&Factor<T>; 3]) -> Result<Tallies<2>> {
        self.tally(factors, |terms, totals, tiles| terms.add_next_means(totals, tiles))
    }

    pub fn evidence(&self, factors: [&Factor<T>; 2]) -> Result<Tallies<3>> {
        self.tally(factors, |terms, totals, tiles| terms.add_evidence(totals, tiles))
    }

    pub fn add_gradient(&self, factors: [&mut Factor<T>; 3], exponent: f64) -> Result<()> {
        let chunks = self.chunks();
        let [w, numerators, denominators] = factors.map(|all| all.split(&chunks));
        let tasks = w.into_iter().zip(numerators).zip(denominators).zip(chunks);
        let done = self.workers.map(tasks, |(((w, numerator), denominator), rows)| {
            self.terms().slice(rows).add_gradient([w, numerator, denominator], exponent);
            Ok(())
        });
        done.map(drop)
    }

    fn chunks(&self) -> Vec<Range<usize>> {
        chunks(self.trust.len(), 4 * TOUCH * self.parameters.view().stride())
    }

    fn tally<const M: usize, const N: usize>(
        &self,
        factors: [&Factor<T>; M],
        add: impl Fn(PriorTerms<T>, &mut Tallies<N>, [Panel<T>; M]) + Sync,
    ) -> Result<Tallies<N>> {
        let empty = || [(); N].map(|()| vec![0.0; self.parameters.width()]);
        let parts = self.workers.map(self.chunks(), |rows| {
            let (mut totals, tiles) = (empty(), factors.map(|all| all.view().slice(rows.clone())));
            add(self.terms().slice(rows), &mut totals, tiles);
            Ok(totals)
        })?;
        let mut totals = empty();
        for (sums, part) in parts.iter().flatten().enumerate() {
            totals[sums % N].iter_mut().zip(part).for_each(|(sum, term)| *sum += term);
        }
        Ok(totals)
    }
}
