//! How one block of a stream moves H, under each loss.

use crate::error::Result;
use crate::kernels::{ColumnTotals, Terms, add_outer};
use crate::matrix::Factor;
use crate::nmf::cellwise::{CellPass, SlopeSums};
use crate::nmf::descent::{Charges, Gauge, OVER_RELAXATION};
use crate::nmf::objective::{Loss, Model, column_totals};
use crate::nmf::quadratic::{QuadraticPass, Rule, Step, Totals, quadratic_loss, update_factor};
use crate::nmf::start::start_weights_evenly;
use crate::nmf::update::Update;
use crate::nmf::weights::Weights;
use crate::source::{Source, Units};
use crate::tall::for_tiles;
use std::borrow::Cow::Borrowed;

/// Sweeps, or multiplicative steps, that solve a block's W.
const STEPS: usize = 10;
const COMPONENT_SWEEPS: usize = 2;

/// One block's update. Each method moves H, and gives the new sums and the block's loss.
pub struct BlockStep<'a> {
    pub loss: Loss,
    pub units: &'a Units,
    pub gauge: Gauge,
    /// The totals of the earlier W, already aged, and the earlier cross sums, not yet aged.
    pub past: Totals,
    pub earlier: &'a Factor<f32>,
}

impl BlockStep<'_> {
    fn charges(&self, h: &ColumnTotals) -> Charges {
        self.gauge.charges(&self.past.columns, h)
    }

    pub fn quadratic(
        mut self,
        source: &mut Source,
        h: &mut Factor<f32>,
        kept: f64,
        squares: f64,
    ) -> Result<(Factor<f32>, Totals, f64)> {
        let (workers, k) = (&source.workers.clone(), h.width());
        let (totals, rows) = (Totals::of(h, workers)?, source.shape().0);
        Weights::<f32>::put(source.block_for("A stream")?, Factor::zeros(rows, k)?);
        let sweeps = |count| Rule::Sweeps { order: (0..k).collect(), count };
        let model = Model::new(self.units, self.loss, h, self.charges(&totals.columns).on_w);

        let mut sums = source.run(&QuadraticPass {
            model,
            gram: Borrowed(&totals.gram),
            rule: sweeps(STEPS),
            momentum: None,
        })?;
        let cross = column_totals(h, &sums.cross, workers)?.products.iter().sum();
        let loss = quadratic_loss(squares, cross, &totals.gram, &sums.weights.gram);

        self.past.add(&sums.weights);
        for_tiles(&mut sums.cross, 0, workers, |rows, mut tile| {
            for (new, old) in
                tile.values_mut().iter_mut().zip(self.earlier.view().slice(rows).values())
            {
                *new += kept as f32 * old;
            }
        })?;
        let step = Step::new(
            &sweeps(COMPONENT_SWEEPS),
            &self.past.gram,
            &self.charges(&totals.columns).on_h,
        )?;
        update_factor(h, &sums.cross, &step, None, workers)?;
        Ok((sums.cross, self.past, loss))
    }

    pub fn counts(
        mut self,
        source: &mut Source,
        h: &mut Factor<f32>,
        kept: f64,
        share: f64,
    ) -> Result<(Factor<f32>, Totals, f64)> {
        let (workers, (columns, k)) = (&source.workers.clone(), h.shape());
        let mut totals = column_totals(h, h, workers)?;

        let lift = Factor::from_fn(1, k, |_, a| share * totals.sums[a] / columns as f64)?;
        for_tiles(h, 0, workers, |_, tile| add_outer(tile, |_| 1.0, lift.view()))?;
        totals.sums.iter_mut().for_each(|sum| *sum *= 1.0 + share);

        start_weights_evenly::<f32>(source, self.units, &totals)?;

        let mut sums = SlopeSums::default();
        for step in 0..STEPS {
            let (is_last, momentum) = (step + 1 == STEPS, step as f64 / (step as f64 + 3.0));
            let pass = CellPass {
                model: Model::new(self.units, self.loss, h, self.charges(&totals).on_w),
                terms: Terms::exact::<f32>(1.0),
                component_sums: totals.sums.clone(),
                update: Update {
                    exponent: if is_last { 1.0 } else { OVER_RELAXATION },
                    empty: 1.0,
                    flush: 1e-25,
                    momentum: Some((momentum, 1e-6)),
                },
                with_loss: is_last,
                with_slopes: is_last,
            };
            source.run_into(&pass, &mut sums)?;
        }

        self.past.columns.add(&sums.weights);
        let penalty = self.charges(&totals).on_h;
        let push = Factor::<f32>::from_fn(1, k, |_, a| {
            (self.past.columns.sums[a] + penalty.l1[a]).max(1e-25)
        })?;
        let l2 = Factor::<f32>::from_row(&penalty.l2)?;
        for_tiles(&mut sums.pull, 0, workers, |rows, mut tile| {
            let (h, old) =
                (h.view().slice(rows.clone()).values(), self.earlier.view().slice(rows).values());
            for ((new, h), old) in tile.values_mut().iter_mut().zip(h).zip(old) {
                *new = *new * h + kept as f32 * old;
            }
        })?;
        for_tiles(h, 0, workers, |rows, mut tile| {
            for (local, row) in rows.enumerate() {
                let terms = sums.pull.row(row).iter().zip(push.row(0)).zip(l2.row(0));
                for (h, ((share, push), l2)) in tile.row_mut(local).iter_mut().zip(terms) {
                    *h = share / (push + l2 * *h);
                }
            }
        })?;
        Ok((sums.pull, self.past, sums.loss))
    }
}
