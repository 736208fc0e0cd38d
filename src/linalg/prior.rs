//! A prior, as it bears on a whole factor.

use crate::kernels::PriorTerms;
use crate::matrix::{Factor, Panel, Tallies};
use crate::model::Prior;
use crate::runtime::{Partition, Real, Result, TOUCH, Workers};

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
        let [w, numerator, denominator] = factors.map(Factor::view_mut);
        let out = (w, (numerator, denominator));
        self.partition().for_each(self.workers, out, |rows, (w, (numerator, denominator))| {
            self.terms().slice(rows).add_gradient([w, numerator, denominator], exponent);
        })
    }

    fn partition(&self) -> Partition {
        Partition::even(self.trust.len(), 4 * TOUCH * self.parameters.view().stride()).untiled()
    }

    fn tally<const M: usize, const N: usize>(
        &self,
        factors: [&Factor<T>; M],
        add: impl Fn(PriorTerms<T>, &mut Tallies<N>, [Panel<T>; M]) + Sync,
    ) -> Result<Tallies<N>> {
        let zero = || Ok([(); N].map(|()| vec![0.0; self.parameters.width()]));
        self.partition().sum(self.workers, zero, |totals, rows| {
            let tiles = factors.map(|all| all.view().slice(rows.clone()));
            add(self.terms().slice(rows), totals, tiles);
        })
    }
}
