//! Every loss but the plain Frobenius one: each row gets a search of its own.

use super::components::{Order, least_eigenvalue};
use super::dense_rows::{DenseBasis, DenseRows};
use super::point::Setting;
use super::poisson::Components;
use super::sparse_rows::SparseRows;
use super::task::Task;
use crate::exec::cpu::{Rows, Stored};
use crate::linalg::column_totals;
use crate::matrix::{ColumnTotals, Factor};
use crate::model::{Model, Terms};
use crate::runtime::{Partition, Result};

/// What a row costs beside its entries, counted in entries.
const ROW_ENTRIES: usize = 64;
/// What an entry costs for each component beside its share of the Hessians, in multiply-adds.
const COMPONENT_WORK: usize = 64;
/// Dense rows in a task, at least, so that its searches seldom run short of company.
const TASK_ROWS: usize = 96;
/// Unless that would leave fewer tasks than this.
const FEWEST_TASKS: usize = 8;

/// Tasks for a search in each row, and the most entries that a row has.
pub fn partition(x: &Rows<f64>, sparse: Option<Stored<f64>>, k: usize) -> (Partition, usize) {
    let ((n, m), entry_work) = (x.shape(), k * (k + COMPONENT_WORK));
    let Some(layout) = sparse.map(|x| x.layout()) else {
        return (Partition::even(n, (m + ROW_ENTRIES) * entry_work), m);
    };
    let longest = (0..n).map(|row| layout.entries(row).len()).max().unwrap_or(0);
    (layout.partition(entry_work / 4, ROW_ENTRIES * entry_work), longest)
}

pub fn solve(
    x: &Rows<f64>,
    model: &Model<f64>,
    guess: Option<Factor<f64>>,
    with_loss: bool,
) -> Result<(Factor<f64>, f64)> {
    let (h, loss, workers) = (&*model.components, model.loss, &x.workers);
    let ((n, m), k) = (x.shape(), h.width());
    let sparse = x.weighted(Rows::sparse).filter(|_| loss.is_sparse());
    let is_weighted = x.entry_weights().is_some();
    let ColumnTotals { sums, products } = column_totals(h, h, workers)?;
    let order = Order::of(h.view());
    let (sums, penalty) = (Vec::from_iter(order.sorted(&sums)), order.penalty(&model.penalty));
    let norms = Vec::from_iter(order.sorted(&products).map(f64::sqrt));
    let (partition, longest) = partition(x, sparse.map(|x| x.values), k);
    let (has_guess, mut weights) =
        (guess.is_some(), guess.map_or_else(|| Factor::zeros(n, k), Ok)?);
    let row_weights = x.sample_weights;
    let setting = Setting {
        loss,
        terms: Terms::exact::<f64>(loss.divergence),
        penalty: &penalty,
        basis: h.view(),
        sums: (sparse.is_none() || loss.has_constant_denominator()).then_some(&sums),
        order: &order,
        least_eigenvalue: least_eigenvalue(&norms),
        norms: &norms,
        skips_zeros: sparse.is_some(),
        rough: None,
        with_loss,
        breaks_ties: model.breaks_ties,
    };
    let (out, zero) = (weights.view_mut(), || Ok(0.0));
    let total = if let Some(sparse) = sparse {
        let is_plain = !is_weighted && x.w_mask.is_absent();
        let poisson = is_plain.then(|| Components::new(h.view(), &setting)).flatten();
        let scratch = || SparseRows::new(k, longest, is_weighted, poisson.as_ref());
        partition.reduce(workers, out, scratch, zero, |searches, loss, rows, w| {
            let task = &mut Task { rows, w, has_guess, row_weights, mask: x.w_mask, loss };
            sparse.with_tile(&task.rows.clone(), |x| {
                searches.solve((x, h.view()), &setting, task, workers)
            })?
        })
    } else {
        let basis = DenseBasis::new(h.view(), &order, &sums, loss)?;
        let setting = Setting { basis: basis.whole.view(), rough: Some(&basis.rough), ..setting };
        let partition = partition.no_shorter_than(TASK_ROWS.min(n / FEWEST_TASKS)).untiled();
        let scratch = || DenseRows::new((n, m), k, is_weighted);
        partition.reduce(workers, out, scratch, zero, |searches, loss, rows, w| {
            let task = &mut Task { rows, w, has_guess, row_weights, mask: x.w_mask, loss };
            searches.solve((x, &basis), &setting, task)
        })
    }?;
    Ok((weights, total))
}
