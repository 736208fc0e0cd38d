//! How far the observed entries, and not the prior, determine each factor.

use super::{Block, Entries, HeldW, Rows, Run};
use crate::kernels::scan;
use crate::linalg::{FactorPrior, squares};
use crate::matrix::Factor;
use crate::model::{Divergence, Missing, Terms, trust};
use crate::passes::{Evidence, EvidencePass};
use crate::runtime::{Partition, Real, Result, TOUCH, nothing, zeros};

impl<T: Real> Run for EvidencePass<'_, T> {
    fn run(&self, block: &mut Block, sums: &mut Evidence<T>) -> Result<()> {
        let (model, mut weights) = (&self.0, HeldW::take(block, &self.0)?);
        let x = block.read::<T>(&model.scaling)?;
        let trust = weights.trust(&x, model.loss)?;
        let (w, h) = (&weights.current, &*model.components);
        // The denominator of the next lower β is this one's curvature.
        let terms = Terms::exact::<T>(Divergence::of(model.loss.beta() - 1.0));
        let entries = Entries { x: &x, h: h.view(), loss: model.loss, terms };
        let curvatures = entries.push_rows(w, squares(h, &x.workers)?.view())?;
        if let Some(prior) = &model.prior {
            sums.of_w = FactorPrior::new(prior, &trust, x.sample_weights, &x.workers)?
                .evidence([w, &curvatures])?;
        }
        drop(curvatures);
        entries.push_columns(w, &squares(w, &x.workers)?, &mut sums.curvatures)?;
        weights.put_back(block);
        Ok(())
    }
}

/// The share of each row.
pub fn trust_of_rows<T: Real>(x: &Rows<T>, missing: Missing, k: usize) -> Result<Vec<f64>> {
    let (n, m) = x.shape();
    if let Some(x) = x.sparse().filter(|_| missing == Missing::Unstored) {
        return Ok((0..n).map(|row| trust(x.layout().entries(row).len() as f64, k)).collect());
    }
    let (mut shares, buffer) = (zeros(n)?, || Factor::zeros(1, m));
    let (partition, out) = (Partition::even(n, 2 * TOUCH * m), &mut shares[..]);
    partition.reduce(&x.workers, out, buffer, nothing, |values, (), rows, shares| {
        for (row, share) in rows.zip(shares) {
            x.load(&(row..row + 1), &(0..m), values.view_mut());
            *share = trust(m as f64 - scan(values.row(0)).nans, k);
        }
        Ok(())
    })?;
    Ok(shares)
}
