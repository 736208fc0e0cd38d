//! How one block of a stream moves H, under each loss.

use super::Online;
use super::memory::{Memory, Tally};
use crate::exec::Source;
use crate::linalg::{
    OVER_RELAXATION, QuadraticStep, RatioStep, Rule, Totals, Update, Write, add_faded, add_row,
    column_totals, combine, fit_to_sums, product, quadratic_loss, update_factor,
};
use crate::matrix::{ColumnTotals, Factor};
use crate::model::{Model, Normalization, Penalty, Terms};
use crate::nmf::start::start_w_evenly;
use crate::passes::{GradientPass, GradientSums, GramOfW, QuadraticPass, SetW};
use crate::runtime::{Real, Result, Sums, Workers};
use std::borrow::Cow::{Borrowed, Owned};

/// Sweeps, or multiplicative steps, that solve a block's W.
const STEPS: usize = 10;
const COMPONENT_SWEEPS: usize = 2;
/// The most of its mean that is added all over a component, so that it can take up a new column.
const SMOOTHING: f64 = 1e-2;
/// Below β = 1, the share of that which is added even to the faintest column.
const FAINT: f64 = 1e-9;
/// A component fades in full if the block uses it at least this share as much as the past did.
const IN_USE: f64 = 0.5;

/// One block's update.
pub struct BlockStep<'a> {
    pub online: &'a Online,
    pub earlier: &'a Memory,
    /// With the block.
    pub tally: Tally,
    /// The block's sum of squares and total weight.
    pub squares: f64,
    pub weight: f64,
    /// The share of the past that is kept for its age, and for the poorer H that it met.
    pub decay: f64,
    pub recency: f64,
    /// The totals of a W that the block holds already. Without them, W starts afresh.
    pub solved: Option<ColumnTotals>,
}

/// The earlier sums as they enter the new ones.
struct Past {
    w: Totals,
    /// What each component's other sums are multiplied by.
    shares: Vec<f64>,
}

impl BlockStep<'_> {
    /// The new memory, and the block's loss under `h` in the user's units.
    pub fn run(&self, source: &mut Source, h: Factor<f32>) -> Result<(Memory, f64)> {
        let loss = self.online.loss;
        let normalization = self.online.normalization(&self.tally, &h, &source.workers)?;
        let (memory, divergence) = if loss.is_quadratic() {
            self.quadratic(source, h, &normalization)?
        } else {
            self.multiplicative(source, h, &normalization)?
        };
        Ok((memory, divergence * self.tally.factor().powf(-loss.beta())))
    }

    /// What the earlier W is multiplied by in the new units.
    fn change(&self) -> f64 {
        let before = &self.earlier.tally;
        if before.squares == 0.0 { 0.0 } else { self.tally.factor() / before.factor() }
    }

    /// The earlier totals of W in the new units, each component's with its share of `kept`.
    fn past(&self, kept: &[f64]) -> Result<Past> {
        let (Totals { gram, columns }, change) = (&self.earlier.w, self.change());
        let exchange = if change > 0.0 { change.powf(self.online.loss.beta()) } else { 0.0 };
        let shares = Vec::from_iter(kept.iter().map(|kept| kept * exchange));
        let roots = Vec::from_iter(shares.iter().map(|share| share.sqrt()));
        let gram =
            Factor::from_fn(kept.len(), kept.len(), |a, b| gram[(a, b)] * roots[a] * roots[b])?;
        let mut columns = columns.clone();
        for (a, kept) in kept.iter().enumerate() {
            columns.sums[a] *= kept * change;
            columns.products[a] *= kept * change * change;
        }
        Ok(Past { w: Totals { gram, columns }, shares })
    }

    /// The past with every component faded alike.
    fn even_past(&self) -> Result<Past> {
        self.past(&vec![self.decay * self.recency; self.online.k])
    }

    /// The past, given the block's Gram matrix. Old rows fade because new ones can replace them,
    /// so a component that the block has little use for keeps what it has learnt.
    fn faded_past(&self, gram: &Factor<f64>) -> Result<Past> {
        let whole = self.past(&vec![1.0; self.online.k])?.w.gram;
        let kept = |a: usize| {
            let usual = whole[(a, a)] * self.weight / self.earlier.tally.weight;
            // `min` passes over the NaN of a component that has no past.
            self.decay * self.recency.powf((gram[(a, a)] / (IN_USE * usual)).min(1.0))
        };
        self.past(&Vec::from_iter((0..self.online.k).map(kept)))
    }

    /// The totals of W that set its scale against H's while the block's rows are solved.
    fn reference(&self) -> Result<ColumnTotals> {
        self.solved.clone().map_or_else(|| Ok(self.even_past()?.w.columns), Ok)
    }

    fn remembered(&self, [h, cross, denominator]: [Factor<f32>; 3], weights: Totals) -> Memory {
        let (tally, watch) = (self.tally, self.earlier.watch);
        Memory { components: h, cross, denominator, w: weights, tally, watch }
    }

    fn quadratic(
        &self,
        source: &mut Source,
        mut h: Factor<f32>,
        normalization: &Normalization,
    ) -> Result<(Memory, f64)> {
        let (workers, k, scaling) = (&source.workers.clone(), h.width(), &self.tally.scaling());
        let (totals, rows) = (Totals::of(&h, workers)?, source.shape().0);
        if self.solved.is_none() {
            let weights = Owned(Factor::<f32>::zeros(rows, k)?);
            source.run(&SetW { scaling: Borrowed(scaling), w: weights })?;
        }
        let sweeps = |first, count| Rule::Sweeps { order: (first..k).collect(), count };
        let on_w = normalization.penalties(&self.reference()?, &totals.columns).on_w;
        let mut sums = source.run(&QuadraticPass {
            model: Model::new(scaling, self.online.loss, &h, on_w),
            gram: Borrowed(&totals.gram),
            rule: sweeps(0, STEPS),
            momentum: None,
        })?;
        let cross = column_totals(&h, &sums.cross, workers)?.products.iter().sum();
        let squares = self.squares * scaling.factor.powi(2);
        let loss = quadratic_loss(squares, cross, &totals.gram, &sums.w.gram);

        let (even, mut past) = (self.even_past()?, self.faded_past(&sums.w.gram)?);
        add_faded(&mut sums.cross, None, &self.earlier.cross, &even.shares, workers)?;
        if past.shares != even.shares {
            // What is spared from fading counts as rows that H fits exactly.
            let spared = |a, b| past.w.gram[(a, b)] - even.w.gram[(a, b)];
            let spared = Factor::<f32>::from_fn(k, k, spared)?;
            combine(&mut sums.cross, &[h.view()], &[spared.view()], Write::Add, workers)?;
        }
        past.w.add(sums.w);
        let on_h = normalization.penalties(&past.w.columns, &totals.columns).on_h;
        let rule = sweeps(self.online.constraint.fixed(), COMPONENT_SWEEPS);
        let step = QuadraticStep::new(&rule, &past.w.gram, &on_h)?;
        update_factor(&mut h, &sums.cross, &step, None, workers)?;
        Ok((self.remembered([h, sums.cross, Factor::zeros(0, k)?], past.w), loss))
    }

    fn multiplicative(
        &self,
        source: &mut Source,
        h: Factor<f32>,
        normalization: &Normalization,
    ) -> Result<(Memory, f64)> {
        let (workers, loss) = (&source.workers.clone(), self.online.loss);
        let constraint = self
            .online
            .constraint
            .map(|fixed| h.select(&Vec::from_iter(0..fixed.width()))?.cast())?;
        let mut h = self.online.smoothed(h, &self.tally, workers)?;
        let totals = column_totals(&h, &h, workers)?;
        let sums = self.solve_w(source, &h, &totals, normalization)?;

        let scaling = &self.tally.scaling();
        let model = Model::new(scaling, loss, &h, Penalty::uniform(h.width(), (0.0, 0.0)));
        let gram = source.run(&GramOfW { model, total: 1.0 })?;
        let mut past = self.faded_past(&gram)?;
        past.w.add(Totals { gram, columns: sums.w });
        // A numerator times the H that it was taken at holds for any later H.
        let (mut cross, mut denominator) = (sums.numerator, Factor::zeros(0, h.width())?);
        add_faded(&mut cross, Some(&h), &self.earlier.cross, &past.shares, workers)?;
        if !loss.has_constant_denominator() {
            denominator = sums.denominator;
            add_faded(&mut denominator, None, &self.earlier.denominator, &past.shares, workers)?;
        }
        let (w, update) = (&past.w.columns, Update { exponent: loss.exponent(1.0), ..PLAIN });
        let step =
            RatioStep::new(&update, loss, &normalization.penalties(w, &totals).on_h, &w.sums)?;
        fit_to_sums(&mut h, &cross, &denominator, &step, workers)?;
        constraint.enforce(&mut h);
        Ok((self.remembered([h, cross, denominator], past.w), sums.loss))
    }

    /// Takes multiplicative steps on W. `totals` are those of `h`.
    fn solve_w(
        &self,
        source: &mut Source,
        h: &Factor<f32>,
        totals: &ColumnTotals,
        normalization: &Normalization,
    ) -> Result<GradientSums<f32>> {
        let (scaling, loss) = (&self.tally.scaling(), self.online.loss);
        if self.solved.is_none() {
            start_w_evenly::<f32>(source, scaling, totals)?;
        }
        let on_w = normalization.penalties(&self.reference()?, totals).on_w;
        let floor = if loss.divergence.weighs_faint_entries() { FAINT } else { 1e-6 };
        let mut sums = GradientSums::default();
        for step in 0..STEPS {
            let (is_last, momentum) = (step + 1 == STEPS, step as f64 / (step as f64 + 3.0));
            let pass = GradientPass {
                model: Model::new(scaling, loss, h, on_w.clone()),
                terms: Terms::exact::<f32>(loss.divergence),
                component_sums: totals.sums.clone(),
                update: Update {
                    exponent: loss.exponent(if is_last { 1.0 } else { OVER_RELAXATION }),
                    momentum: Some((momentum, floor)),
                    ..PLAIN
                },
                with_loss: is_last,
                with_gradient: is_last,
            };
            source.run_into(&pass, &mut sums)?;
        }
        Ok(sums)
    }
}

const PLAIN: Update = Update { exponent: 1.0, empty: 1.0, flush: 1e-25, momentum: None };

impl Online {
    /// `h` with a pseudo-count, since a multiplicative update never leaves zero. It fades as the
    /// evidence for each entry grows, less so if H must drift.
    pub(super) fn smoothed<T: Real>(
        &self,
        mut h: Factor<T>,
        tally: &Tally,
        workers: &Workers,
    ) -> Result<Factor<T>> {
        let ((columns, k), least) = (h.shape(), if self.decay < 1.0 { 0.3 } else { 0.01 });
        let mut share = SMOOTHING * (columns as f64 * k as f64 / tally.positives).clamp(least, 1.0);
        let sums = column_totals(&h, &h, workers)?.sums;
        if self.loss.divergence.weighs_faint_entries() {
            // An even count would swamp the faint columns, so each component borrows the others'.
            let borrowed = |b: usize, a: usize| {
                if sums[b] > 0.0 { share * sums[a] / (sums[b] * k as f64) } else { 0.0 }
            };
            let mixing = Factor::from_fn(k, k, |b, a| f64::from(a == b) + borrowed(b, a))?;
            (h, share) = (product(h.view(), &mixing, workers)?, share * FAINT);
        }
        add_row(
            &mut h,
            &Vec::from_iter(sums.iter().map(|sum| share * sum / columns as f64)),
            workers,
        )?;
        Ok(h)
    }
}
