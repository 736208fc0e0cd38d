//! Sparse rows, one at a time: the columns of H that a row stores are laid out for its search.

use super::components::Order;
use super::hessian::Workspace;
use super::newton::Search;
use super::point::{Point, Setting};
use super::poisson::{Components, Poisson};
use super::polish::Polish;
use super::task::{Task, is_unseen};
use crate::kernels::{combine, dots, row_gradient, transpose};
use crate::matrix::{Csr, Factor, Indices, Panel, Weighted, padded};
use crate::runtime::{Result, Workers, steps, zeros};

/// Entries whose columns of H are gathered and transposed together.
const GATHERED: usize = 64;

/// One thread's buffers.
pub struct SparseRows<'a> {
    poisson: Option<(Poisson, &'a Components<'a>)>,
    search: Search,
    workspace: Workspace,
    polish: Polish,
    basis: Factor<f64>,
    upright: Factor<f64>,
    turned: Factor<f64>,
    /// For each entry.
    gradient: [Vec<f64>; 2],
    support: Vec<usize>,
}

impl<'a> SparseRows<'a> {
    pub fn new(
        k: usize,
        longest: usize,
        is_weighted: bool,
        poisson: Option<&'a Components<'a>>,
    ) -> Result<Self> {
        Ok(Self {
            poisson: poisson
                .map(|shared| Poisson::new(k, longest).map(|own| (own, shared)))
                .transpose()?,
            search: Search::new(k, longest, is_weighted)?,
            workspace: Workspace::new(k, longest)?,
            polish: Polish::new(longest),
            basis: Factor::zeros(k, longest)?,
            upright: Factor::zeros(GATHERED, k)?,
            turned: Factor::zeros(k, GATHERED)?,
            gradient: [zeros(padded::<f64>(longest))?, zeros(padded::<f64>(longest))?],
            support: Vec::new(),
        })
    }

    /// `x` holds the task's rows, and `h` is Hᵀ. The basis of `setting` is replaced by each row's own.
    pub fn solve(
        &mut self,
        (x, h): (Weighted<Csr<f64>>, Panel<f64>),
        setting: &Setting,
        task: &mut Task,
        workers: &Workers,
    ) -> Result<()> {
        for (local, row) in task.rows.clone().enumerate() {
            workers.check()?;
            if let Some((poisson, components)) = &mut self.poisson
                && let given = (x.values.row(local), task.guess(row))
                && let Some(optimum) = poisson.solve(given, (components, setting), workers)?
            {
                task.record(row, optimum, setting);
                continue;
            }
            let entries = self.gather(x.values.row(local), h, setting);
            if let Some((own, all)) = self.search.x.0.weights.as_mut().zip(x.weights) {
                own.view_mut().row_mut(0)[..entries].copy_from_slice(all.row(local).1);
            }
            let basis = self.basis.scratch(h.width(), entries).into_view();
            let (search, setting) = (&mut self.search, &Setting { basis, ..*setting });
            search.begin(setting, task.guess(row), task.mask.row(row));
            loop {
                let Point { w, model, numerator, denominator } = &mut search.trial;
                let [entry_numerator, entry_denominator] = &mut self.gradient;
                self.support.clear();
                self.support.extend((0..w.len()).filter(|&a| w[a] > 0.0));
                combine(model, basis, w, &self.support);
                let x = search.x.view();
                row_gradient(
                    setting.terms,
                    (x, model, entries),
                    entry_numerator,
                    entry_denominator,
                );
                dots(numerator, basis, entry_numerator);
                if !setting.terms.divergence.has_unit_denominator() {
                    dots(denominator, basis, entry_denominator);
                }
                if !search.advance(setting, &mut self.workspace) {
                    break;
                }
                if entries > GATHERED {
                    workers.check()?;
                }
            }
            if !search.is_settled(setting, &mut self.workspace) {
                if let Some(sums) = setting.sums.filter(|_| setting.skips_zeros) {
                    sum_unstored(
                        &mut search.linear,
                        sums,
                        x.values.row(local).0,
                        (h, setting.order),
                    );
                }
                self.polish.finish(search, setting, workers)?;
            }
            task.finish(row, search, setting);
        }
        Ok(())
    }

    /// Lays out a row's values and its basis, and returns how many entries it has.
    fn gather(
        &mut self,
        (columns, values): (Indices, &[f64]),
        h: Panel<f64>,
        setting: &Setting,
    ) -> usize {
        let mut basis = self.basis.scratch(h.width(), columns.len());
        if columns.is_empty() {
            basis.clear();
        }
        for run in steps(0..columns.len(), GATHERED) {
            let mut upright = self.upright.scratch(run.len(), h.width());
            for (i, entry) in run.clone().enumerate() {
                let column = h.padded_row(columns.get(entry));
                upright.padded_row_mut(i).copy_from_slice(column);
                self.search.x.0.values[(0, entry)] =
                    if is_unseen(setting.loss, column) { f64::NAN } else { values[entry] };
            }
            let mut turned = self.turned.scratch(h.width(), run.len());
            transpose(turned.reborrow(), upright.view());
            for (at, &a) in setting.order.0.iter().enumerate() {
                basis.padded_row_mut(at)[run.start..][..turned.stride()]
                    .copy_from_slice(turned.view().padded_row(a));
            }
        }
        columns.len()
    }
}

/// Each component's sum over the columns that are not `stored` was found as a difference from its
/// whole sum. If that has cancelled, this adds them up.
fn sum_unstored(
    unstored: &mut [f64],
    sums: &[f64],
    stored: Indices,
    (h, order): (Panel<f64>, &Order),
) {
    const CANCELLED: f64 = 1e-3;
    if unstored.iter().zip(sums).any(|(&part, whole)| part < CANCELLED * whole) {
        unstored.fill(0.0);
        let mut stored = stored.columns().peekable();
        for j in (0..h.rows()).filter(|&j| stored.next_if_eq(&j).is_none()) {
            unstored.iter_mut().zip(order.sorted(h.row(j))).for_each(|(sum, value)| *sum += value);
        }
    }
}
