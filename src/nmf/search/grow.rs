//! New components, from what the model lacks in the rows that it fits worst.

use super::mix::MixWeights;
use super::prune::curved_gram;
use crate::error::Result;
use crate::kernels::{Terms, dots};
use crate::matrix::Factor;
use crate::memory::zeros;
use crate::nmf::descent::Problem;
use crate::nmf::objective::{Model, column_totals};
use crate::nmf::slopes::Cells;
use crate::nmf::weights::{Start, Weights};
use crate::simd::Real;
use crate::source::{Block, Pass, Rows, Source, Sums};
use crate::tall::for_tiles;
use serde::{Deserialize, Serialize};

/// Components that are added at once, beside those that take the place of dead ones.
pub const NEWCOMERS: usize = 2;
/// Rows that are fetched for each, since the very worst are often alike.
const CHOICE: usize = 4;
/// Rows that are looked at for each that is fetched, since some may be copies of others.
const COPIES: usize = 8;
/// The share of a newcomer that is spread like the whole model, where an update cannot leave zero.
const BACKGROUND: f64 = 0.05;

/// The start with its `dead` components replaced and [`NEWCOMERS`] more, drawn from all but the
/// `skipped` best candidates. The old W is kept aside. None if no row lacks anything.
pub fn grown<T: Real>(
    source: &mut Source,
    problem: &Problem,
    start: &Start<T>,
    dead: &[usize],
    skipped: usize,
) -> Result<Option<Start<T>>> {
    let (h, workers) = (&start.components, &source.workers.clone());
    let ((columns, k), wanted) = (h.shape(), skipped + dead.len() + NEWCOMERS);
    let count = CHOICE * wanted;
    let worst = source.run(&WorstRows { model: problem.model(h), count })?.rows;
    let mut residuals = Factor::<T>::zeros(columns, worst.len())?;
    for_tiles(&mut residuals, 0, workers, |rows, mut tile| {
        for (a, (_, residual)) in worst.iter().enumerate() {
            let values = residual.row(0)[rows.clone()].iter().enumerate();
            values.for_each(|(j, &value)| tile.row_mut(j)[a] = value);
        }
    })?;
    let mut totals = zeros(columns)?;
    dots(&mut totals, h.view(), Factor::from_row(&start.weight_totals.sums)?.view().values());
    let gram = curved_gram(&residuals, &totals, None, problem.loss.beta, workers)?;
    let chosen = most_different(gram, worst.iter().map(|(loss, _)| *loss).collect(), wanted);
    let Some(chosen) = chosen.get(skipped..).filter(|chosen| !chosen.is_empty()) else {
        return Ok(None);
    };

    let places = Vec::from_iter(dead.iter().copied().chain(k..).zip(chosen.iter().copied()));
    let width = k + chosen.len().saturating_sub(dead.len());
    let (own, whole) =
        (column_totals(&residuals, &residuals, workers)?, totals.iter().sum::<f64>());
    let spread = if problem.loss.is_quadratic() || whole == 0.0 { 0.0 } else { BACKGROUND / whole };
    let mut components = Factor::<T>::zeros(columns, width)?;
    for_tiles(&mut components, 0, workers, |rows, mut tile| {
        for (local, j) in rows.enumerate() {
            let row = tile.row_mut(local);
            row[..k].copy_from_slice(h.row(j));
            for &(a, c) in &places {
                let value = residuals[(j, c)].wide() + spread * totals[j] * own.sums[c];
                row[a] = T::of(value / own.products[c].sqrt());
            }
        }
    })?;

    // Sweeps find a newcomer's W from zero; ratios start it with an even share of each row.
    let masses = column_totals(h, h, workers)?.sums;
    let mut mixing = Factor::from_fn(k, width, |b, a| f64::from(a == b))?;
    for &(a, c) in &places {
        let share = own.products[c].sqrt() / (own.sums[c] * width as f64);
        (0..k).for_each(|b| mixing[(b, a)] = if spread > 0.0 { masses[b] * share } else { 0.0 });
    }
    let weight_totals = source.run(&MixWeights { model: problem.model(h), mixing, keeps: true })?;
    Ok(Some(Start { components, weight_totals }))
}

/// Up to `count` residuals, each with the most loss that those before it do not account for: the
/// pivots of a Cholesky decomposition of their Gram matrix.
fn most_different(mut gram: Factor<f64>, losses: Vec<f64>, count: usize) -> Vec<usize> {
    /// A residual with a smaller share of its own is one that was chosen already.
    const DISTINCT: f64 = 1e-3;
    let size = losses.len();
    let squares = Vec::from_iter((0..size).map(|a| gram[(a, a)]));
    let mut chosen = Vec::new();
    while chosen.len() < count {
        let left = |a: usize| gram[(a, a)] / squares[a];
        let gain = |&a: &usize| losses[a] * left(a);
        let candidates = (0..size).rev().filter(|&a| left(a) > DISTINCT);
        let Some(pivot) = candidates.max_by(|a, b| gain(a).total_cmp(&gain(b))) else { break };
        let row = gram.row(pivot).to_vec();
        gram.update(|a, b, value| value - row[a] * row[b] / row[pivot]);
        chosen.push(pivot);
    }
    chosen
}

/// Finds the rows of greatest loss.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct WorstRows<'a, T: Real> {
    model: Model<'a, T>,
    count: usize,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Residuals<T: Real> {
    /// Each row's loss and the positive part of its residual, worst first, and no two the same.
    rows: Vec<(f64, Factor<T>)>,
    count: usize,
}

impl<T: Real> Residuals<T> {
    fn insert(&mut self, loss: f64, residual: Factor<T>) {
        if !self.rows.iter().any(|other| other.0 == loss && other.1.row(0) == residual.row(0)) {
            self.rows.insert(self.rows.partition_point(|other| other.0 >= loss), (loss, residual));
            self.rows.truncate(self.count);
        }
    }
}

impl<T: Real> Sums for Residuals<T> {
    fn add(&mut self, later: Self) {
        later.rows.into_iter().for_each(|(loss, residual)| self.insert(loss, residual));
    }
}

impl<T: Real> Pass for WorstRows<'_, T> {
    type Sums = Residuals<T>;

    fn run(&self, block: &mut Block, sums: &mut Residuals<T>) -> Result<()> {
        let weights = Weights::take(block, &self.model)?;
        let (x, h, w) = (block.read(&self.model.units)?, &*self.model.components, &weights.current);
        let terms = Terms::exact::<T>(self.model.loss.beta);
        let mut losses =
            Cells { x: &x, h: h.view(), loss: self.model.loss, terms }.row_losses(w)?;
        // A weight above 1 stands for copies of the row, which are no worse for being many.
        for (loss, weight) in losses.iter_mut().zip(x.weights.into_iter().flatten()) {
            *loss *= weight.min(1.0);
        }
        let mut order = Vec::from_iter((0..losses.len()).filter(|&row| losses[row] > 0.0));
        let worse = |a: &usize, b: &usize| losses[*b].total_cmp(&losses[*a]).then(a.cmp(b));
        if order.len() > COPIES * self.count {
            order.select_nth_unstable_by(COPIES * self.count, worse);
            order.truncate(COPIES * self.count);
        }
        order.sort_unstable_by(worse);

        *sums = Residuals { rows: Vec::new(), count: self.count };
        let mut waiting = &order[..];
        while sums.rows.len() < self.count && !waiting.is_empty() {
            let rows = waiting.split_off(..waiting.len().min(self.count - sums.rows.len()));
            let rows = rows.expect("no more are taken than there are");
            let found = x
                .workers
                .for_work(rows.len() * h.view().values().len())
                .map(rows, |&row| positive_residual(&x, w, h, row))?;
            rows.iter().zip(found).for_each(|(&row, residual)| sums.insert(losses[row], residual));
        }
        weights.put_back(block);
        Ok(())
    }
}

/// As one row, with zeros where nothing is observed.
fn positive_residual<T: Real>(
    x: &Rows<T>,
    w: &Factor<T>,
    h: &Factor<T>,
    row: usize,
) -> Result<Factor<T>> {
    let (mut residual, mut model) = (Factor::zeros(1, h.rows())?, zeros(h.rows())?);
    x.load(&(row..row + 1), &(0..h.rows()), residual.view_mut());
    dots(&mut model, h.view(), w.view().padded_row(row));
    residual.update(|_, j, value| (value - model[j]).max(0.0));
    Ok(residual)
}
