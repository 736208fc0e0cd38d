//! A start for components that a mask ties to their places.
//!
//! A decomposition of X knows nothing of which component is meant to be which. So each one
//! starts as the mean of the rows that may use it, in the columns that it may use.

use super::run::Start;
use super::start::{Starter, start_w_evenly};
use crate::exec::Source;
use crate::linalg::{QuadraticStep, Rule, Totals, random, update_factor};
use crate::matrix::{ColumnTotals, Factor};
use crate::model::{Divergence, Loss, Model, Penalty, Scaling};
use crate::passes::{QuadraticPass, QuadraticSums};
use crate::runtime::{Real, Result};
use std::borrow::Cow::Borrowed;

/// Multiplicative rounds before the first coordinate sweep, which would hand all that two similar
/// components share to whichever comes first.
const ROUNDS: usize = 10;

impl Starter<'_> {
    /// Hᵀ with those means, each roughened so that equal masks can part.
    pub(super) fn guides<T: Real>(
        &self,
        source: &mut Source,
        scaling: &Scaling,
    ) -> Result<Factor<T>> {
        let draws = random::<T>(source.shape().1, self.k, self.seed, &source.workers)?;
        let ones = vec![1.0; self.k];
        start_w_evenly::<T>(source, scaling, &ColumnTotals { sums: ones.clone(), products: ones })?;
        let unchanged = Rule::Sweeps { order: Vec::new(), count: 0 };
        let mut guides = quadratic_pass(source, scaling, &draws, &unchanged)?.cross;
        guides.update(|j, a, mean| mean.max(0.0) * (2.0 + draws[(j, a)].wide().abs()));
        self.constraint.enforce(&mut guides);
        Ok(guides)
    }

    /// Lets the components share out X gently, under Frobenius.
    pub(super) fn shared_out<T: Real>(
        &self,
        source: &mut Source,
        mut start: Start<T>,
    ) -> Result<Start<T>> {
        let (rule, workers) = (Rule::Multiplicative { empty: 1.0 }, &source.workers.clone());
        for _ in 0..ROUNDS {
            let QuadraticSums { cross, w, .. } =
                quadratic_pass(source, self.scaling, &start.components, &rule)?;
            let step = QuadraticStep::new(&rule, &w.gram, &Penalty::none(self.k))?;
            update_factor(&mut start.components, &cross, &step, None, workers)?;
            self.constraint.enforce(&mut start.components);
            start.w_totals = w.columns;
        }
        Ok(start)
    }
}

fn quadratic_pass<T: Real>(
    source: &mut Source,
    scaling: &Scaling,
    h: &Factor<T>,
    rule: &Rule,
) -> Result<QuadraticSums<T>> {
    let gram = Totals::of(h, &source.workers)?.gram;
    let model = Model::new(scaling, Loss::of(Divergence::Frobenius), h, Penalty::none(h.width()));
    source.run(&QuadraticPass { model, gram: Borrowed(&gram), rule: rule.clone(), momentum: None })
}
