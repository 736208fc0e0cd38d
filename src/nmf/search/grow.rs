//! New components, from what the model lacks in the rows that it fits worst.

use crate::exec::Source;
use crate::linalg::{column_totals, curved_gram, for_tiles, times_vector};
use crate::matrix::Factor;
use crate::nmf::descent::Problem;
use crate::nmf::run::Start;
use crate::passes::{MixW, WorstRows};
use crate::runtime::{Real, Result};

/// Components that are added at once, beside those that take the place of dead ones.
pub const NEWCOMERS: usize = 2;
/// Rows that are fetched for each, since the very worst are often alike.
const CHOICE: usize = 4;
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
    let totals = times_vector(h, &start.w_totals.sums)?;
    let gram = curved_gram(
        &residuals,
        &totals,
        (None, source.column_levels()),
        problem.loss.divergence,
        workers,
    )?;
    let chosen = most_different(gram, worst.iter().map(|(loss, _)| *loss).collect(), wanted);
    let Some(chosen) = chosen.get(skipped..).filter(|chosen| !chosen.is_empty()) else {
        return Ok(None);
    };

    let places = Vec::from_iter(dead.iter().copied().chain(k..).zip(chosen.iter().copied()));
    let width = k + chosen.len().saturating_sub(dead.len());
    let (own, whole) =
        (column_totals(&residuals, &residuals, workers)?, totals.iter().sum::<f64>());
    let spread = if problem.loss.is_quadratic() || whole == 0.0 { 0.0 } else { BACKGROUND / whole };
    // Where rows are convex mixtures, a newcomer must be like a whole row: the mean, and what it lacks.
    let is_convex = problem.constraint.sums_to_one;
    let mut components = Factor::<T>::zeros(columns, width)?;
    for_tiles(&mut components, 0, workers, |rows, mut tile| {
        for (local, j) in rows.enumerate() {
            let row = tile.row_mut(local);
            row[..k].copy_from_slice(h.row(j));
            for &(a, c) in &places {
                let lacking = residuals[(j, c)].wide();
                row[a] = T::of(if is_convex {
                    lacking + totals[j] / problem.weight
                } else {
                    (lacking + spread * totals[j] * own.sums[c]) / own.products[c].sqrt()
                });
            }
        }
    })?;
    problem.constraint.enforce_mask(&mut components);

    // Sweeps find a newcomer's W from zero; ratios start it with an even share of each row.
    let masses = column_totals(h, h, workers)?.sums;
    let mut mixing = Factor::from_fn(k, width, |b, a| f64::from(a == b))?;
    for &(a, c) in &places {
        let share = own.products[c].sqrt() / (own.sums[c] * width as f64);
        let part = |b: usize| if is_convex { (width as f64).recip() } else { masses[b] * share };
        (0..k).for_each(|b| mixing[(b, a)] = if spread > 0.0 { part(b) } else { 0.0 });
    }
    let w_totals = source.run(&MixW { model: problem.model(h), mixing, keeps: true })?;
    Ok(Some(Start { components, w_totals }))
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
