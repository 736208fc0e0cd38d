//! How far the observed entries, and not the prior, determine each factor.

use crate::error::Result;
use crate::kernels::{PriorTerms, Tallies, Terms, square};
use crate::matrix::{Factor, padded};
use crate::nmf::objective::Model;
use crate::nmf::slopes::Cells;
use crate::nmf::weights::Weights;
use crate::parallel::Workers;
use crate::simd::Real;
use crate::source::{Block, Pass, Sums};
use crate::tall::{TOUCH, chunks, for_tiles};
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// Finds the diagonal of the loss's expected Hessian, `Σ y^(β-2) h²`, in both factors.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct EvidencePass<'a, T: Real>(pub Model<'a, T>);

#[derive(Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Evidence<T: Real> {
    /// Of W, as `PriorTerms::add_evidence` gives it.
    pub of_w: Tallies<3>,
    /// In each entry of Hᵀ.
    pub curvatures: Factor<T>,
}

impl<T: Real> Sums for Evidence<T> {
    fn add(&mut self, later: Self) {
        self.of_w.add(later.of_w);
        self.curvatures.add(&later.curvatures);
    }
}

impl<T: Real> Pass for EvidencePass<'_, T> {
    type Sums = Evidence<T>;

    fn run(&self, block: &mut Block, sums: &mut Evidence<T>) -> Result<()> {
        let (model, mut weights) = (&self.0, Weights::take(block, &self.0)?);
        let x = block.read::<T>(&model.units)?;
        let trust = weights.take_trust(&x, model.loss)?;
        let (w, h) = (&weights.current, &*model.components);
        // The push of the next lower β is this one's curvature.
        let terms = Terms::exact::<T>(model.loss.beta - 1.0);
        let cells = Cells { x: &x, h: h.view(), loss: model.loss, terms };
        let curvatures = cells.push_rows(w, squares(h, &x.workers)?.view())?;
        if let Some(prior) = &model.prior {
            let parameters = prior.parameters()?;
            let prior =
                PriorTerms { parameters: parameters.view(), trust: &trust, weights: x.weights };
            sums.of_w = tally(w, &x.workers, |totals, rows| {
                let panels = [w, &curvatures].map(|all| all.view().slice(rows.clone()));
                prior.slice(rows).add_evidence(totals, panels);
            })?;
        }
        drop(curvatures);
        cells.push_columns(w, &squares(w, &x.workers)?, &mut sums.curvatures)?;
        weights.keep_trust(Some(trust));
        weights.put_back(block);
        Ok(())
    }
}

fn squares<T: Real>(factor: &Factor<T>, workers: &Workers) -> Result<Factor<T>> {
    let mut squares = Factor::zeros(factor.rows(), factor.width())?;
    for_tiles(&mut squares, 0, workers, |rows, tile| square(tile, factor.view().slice(rows)))?;
    Ok(squares)
}

/// What `add` adds over all the rows of `factor`.
pub fn tally<T: Real, const N: usize>(
    factor: &Factor<T>,
    workers: &Workers,
    add: impl Fn(&mut Tallies<N>, Range<usize>) + Sync,
) -> Result<Tallies<N>>
where
    Tallies<N>: Sums,
{
    let (rows, k) = factor.shape();
    let parts = workers.map(chunks(rows, 4 * TOUCH * padded::<T>(k)), |rows| {
        let mut totals = [(); N].map(|()| vec![0.0; k]);
        add(&mut totals, rows);
        Ok(totals)
    })?;
    let mut totals = [(); N].map(|()| vec![0.0; k]);
    for part in parts {
        totals.add(part);
    }
    Ok(totals)
}
