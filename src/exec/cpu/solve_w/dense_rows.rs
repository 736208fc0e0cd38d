//! Dense rows, several at a time: their searches share H, so evaluating them is a matrix product.

use super::components::Order;
use super::hessian::Workspace;
use super::newton::Search;
use super::point::{RoughBasis, Setting};
use super::polish::Polish;
use super::task::{Task, is_unseen};
use crate::exec::cpu::Rows;
use crate::kernels::{Write, multiply, row_gradient, transpose};
use crate::matrix::{Factor, Panel, Weighted};
use crate::model::Loss;
use crate::runtime::{Result, steps};

/// Columns that are evaluated together, so that their tiles stay in the first-level cache.
const BAND: usize = 128;
/// Searches that run side by side: whole register tiles of a product, within this many values.
const SEARCHES: usize = 24;
const SEARCH_VALUES: usize = 1 << 22;

/// H in the layouts that dense rows need.
pub struct DenseBasis<'a> {
    /// Hᵀ, the only one with the components in their given order.
    h: Panel<'a, f64>,
    pub whole: Factor<f64>,
    bands: Vec<Factor<f64>>,
    pub rough: RoughBasis,
    unseen: Vec<usize>,
}

impl<'a> DenseBasis<'a> {
    pub fn new(h: Panel<'a, f64>, order: &Order, sums: &[f64], loss: Loss) -> Result<Self> {
        let (m, k) = h.shape();
        let (mut whole, mut spare) = (Factor::zeros(k, m)?, Factor::zeros(k, BAND.min(m))?);
        let mut bands = Vec::new();
        for columns in steps(0..m, BAND) {
            let (mut band, mut turned) =
                (Factor::zeros(k, columns.len())?, spare.scratch(k, columns.len()));
            transpose(turned.reborrow(), h.slice(columns.clone()));
            for (at, &a) in order.0.iter().enumerate() {
                band.view_mut().row_mut(at).copy_from_slice(turned.row_mut(a));
                whole.view_mut().row_mut(at)[columns.clone()].copy_from_slice(band.row(at));
            }
            bands.push(band);
        }
        Ok(Self {
            h,
            bands,
            rough: RoughBasis::new(whole.view(), sums)?,
            whole,
            unseen: (0..h.rows()).filter(|&j| is_unseen(loss, h.row(j))).collect(),
        })
    }
}

/// One thread's buffers.
pub struct DenseRows {
    /// Each with the row that it is on.
    searches: Vec<(usize, Search)>,
    workspace: Workspace,
    polish: Polish,
    /// With a row for each search: the trial w, and the numerators and denominators of the components.
    trials: Factor<f64>,
    sums: [Factor<f64>; 2],
    /// The same for a band's entries: the model, the numerators and the denominators.
    model: Factor<f64>,
    gradient: [Factor<f64>; 2],
}

impl DenseRows {
    pub fn new((rows, columns): (usize, usize), k: usize, is_weighted: bool) -> Result<Self> {
        let count = (SEARCH_VALUES / (3 * columns + k * k)).clamp(1, SEARCHES).min(rows);
        let (narrow, wide) = (|| Factor::zeros(count, k), || Factor::zeros(count, BAND));
        Ok(Self {
            searches: (0..count)
                .map(|_| Ok((0, Search::new(k, columns, is_weighted)?)))
                .collect::<Result<_>>()?,
            workspace: Workspace::new(k, columns)?,
            polish: Polish::new(columns),
            trials: narrow()?,
            sums: [narrow()?, narrow()?],
            model: wide()?,
            gradient: [wide()?, wide()?],
        })
    }

    /// A search that ends takes up the next row at once, so that none waits for a slow one.
    pub fn solve(
        &mut self,
        (x, basis): (&Rows<f64>, &DenseBasis),
        setting: &Setting,
        task: &mut Task,
    ) -> Result<()> {
        let (mut waiting, mut running) = (task.rows.clone(), 0);
        loop {
            for ((own_row, search), row) in self.searches[running..].iter_mut().zip(&mut waiting) {
                let (Weighted { values, weights }, columns) = (&mut search.x.0, 0..x.shape().1);
                x.load(&(row..row + 1), &columns, values.view_mut());
                basis.unseen.iter().for_each(|&j| values[(0, j)] = f64::NAN);
                if let Some((own, all)) = weights.as_mut().zip(x.entry_weights()) {
                    all.load(&(row..row + 1), &columns, own.view_mut());
                }
                search.begin(setting, task.guess(row), task.mask.row(row));
                (*own_row, running) = (row, running + 1);
            }
            if running == 0 {
                return Ok(());
            }
            x.workers.check()?;
            self.evaluate(running, basis, setting);
            for at in (0..running).rev() {
                let (row, search) = &mut self.searches[at];
                if !search.advance(setting, &mut self.workspace) {
                    if !search.is_settled(setting, &mut self.workspace) {
                        self.polish.finish(search, setting, &x.workers)?;
                    }
                    task.finish(*row, search, setting);
                    running -= 1;
                    self.searches.swap(at, running);
                }
                if basis.h.width() > BAND {
                    x.workers.check()?;
                }
            }
        }
    }

    /// Fills in the trial points of the first `count` searches.
    fn evaluate(&mut self, count: usize, basis: &DenseBasis, setting: &Setting) {
        let (searches, k) = (&mut self.searches[..count], basis.h.width());
        let kinds = if setting.terms.divergence.has_unit_denominator() { 1 } else { 2 };
        let mut trials = self.trials.scratch(count, k);
        for (at, (_, search)) in searches.iter().enumerate() {
            trials.row_mut(at).copy_from_slice(&search.trial.w);
        }
        for (band, components) in steps(0..basis.h.rows(), BAND).zip(&basis.bands) {
            let mut model = self.model.scratch(count, band.len());
            let [mut numerator, mut denominator] =
                self.gradient.each_mut().map(|all| all.scratch(count, band.len()));
            multiply(model.reborrow(), trials.view(), components.view(), Write::Replace);
            for (at, (_, search)) in searches.iter_mut().enumerate() {
                let (x, y) =
                    (search.x.view().map(|all| &all[band.start..]), model.padded_row_mut(at));
                search.trial.model[band.start..][..y.len()].copy_from_slice(y);
                let (numerator, denominator) =
                    (numerator.padded_row_mut(at), denominator.padded_row_mut(at));
                row_gradient(setting.terms, (x, y, band.len()), numerator, denominator);
            }
            for (sums, gradient) in self.sums.iter_mut().zip([numerator, denominator]).take(kinds) {
                let (h, write) = (basis.h.slice(band.clone()), Write::first_if(band.start == 0));
                multiply(sums.scratch(count, k), gradient.view(), h, write);
            }
        }
        for (at, (_, Search { trial, .. })) in searches.iter_mut().enumerate() {
            for (own, sums) in [&mut trial.numerator, &mut trial.denominator]
                .into_iter()
                .zip(&self.sums)
                .take(kinds)
            {
                own.iter_mut()
                    .zip(setting.order.sorted(sums.row(at)))
                    .for_each(|(own, sum)| *own = sum);
            }
        }
    }
}
