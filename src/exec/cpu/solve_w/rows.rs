//! Every loss but the plain Frobenius one: each row gets a search of its own.

use super::components::{Order, least_eigenvalue};
use super::dense_rows::{DenseBasis, DenseRows};
use super::point::Setting;
use super::sparse_rows::SparseRows;
use super::task::Task;
use crate::exec::cpu::Rows;
use crate::linalg::{column_totals, summing_chunks};
use crate::matrix::{ColumnTotals, Factor};
use crate::model::{Model, Terms};
use crate::runtime::Result;

/// What a row costs beside its entries, counted in entries.
const ROW_ENTRIES: usize = 64;
/// Dense rows in a task, at least, so that its searches seldom run short of company.
const TASK_ROWS: usize = 96;

pub fn solve(
    x: &Rows<f64>,
    model: &Model<f64>,
    guess: Option<Factor<f64>>,
    with_loss: bool,
) -> Result<(Factor<f64>, f64)> {
    let (h, loss, workers) = (&*model.components, model.loss, &x.workers);
    let ((n, m), k) = (x.shape(), h.width());
    let sparse = x.sparse().filter(|_| loss.is_sparse());
    let ColumnTotals { sums, products } = column_totals(h, h, workers)?;
    let order = Order::of(h.view());
    let (sums, penalty) = (Vec::from_iter(order.sorted(&sums)), order.penalty(&model.penalty));
    let norms = Vec::from_iter(order.sorted(&products).map(f64::sqrt));
    let entry_work = k * (k + 64);
    let chunks = match sparse {
        Some(x) => x.layout().row_chunks(entry_work / 4, ROW_ENTRIES * entry_work),
        None => summing_chunks(n, (m + ROW_ENTRIES) * entry_work, TASK_ROWS.min(n / 8)),
    };
    let (has_guess, mut weights) =
        (guess.is_some(), guess.map_or_else(|| Factor::zeros(n, k), Ok)?);
    let tasks = chunks.iter().cloned().zip(weights.split(&chunks));
    let tasks = tasks.map(|(rows, w)| Task {
        rows,
        w,
        has_guess,
        row_weights: x.sample_weights,
        loss: 0.0,
    });
    let setting = Setting {
        loss,
        terms: Terms::exact::<f64>(loss.beta),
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
    let losses = if let Some(sparse) = sparse {
        let longest = (0..n).map(|row| sparse.layout().entries(row).len()).max().unwrap_or(0);
        workers.map_with(
            tasks,
            || SparseRows::new(k, longest),
            |rows, mut task| {
                rows.solve((sparse, h.view()), &setting, &mut task, workers).map(|()| task.loss)
            },
        )
    } else {
        let basis = DenseBasis::new(h.view(), &order, &sums, loss)?;
        let setting = Setting { basis: basis.whole.view(), rough: Some(&basis.rough), ..setting };
        workers.map_with(
            tasks,
            || DenseRows::new((n, m), k),
            |rows, mut task| rows.solve((x, &basis), &setting, &mut task).map(|()| task.loss),
        )
    }?;
    Ok((weights, losses.iter().sum()))
}
