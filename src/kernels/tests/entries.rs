//! The β-divergence and its slopes, over dense tiles and over stored cells.

use super::{Case, Sparse, assert_close, assert_entries, at, stale, sum};
use crate::kernels::{CellFactors, CellSums, dense_terms, gather_terms, scatter_terms};
use crate::matrix::Factor;
use crate::model::Terms;
use crate::runtime::Real;
use std::ops::Range;

/// Each β with a formula of its own, and one from each interval between them.
pub const BETAS: [f64; 10] = [-0.7, 0.0, 0.3, 0.5, 1.0, 1.3, 1.5, 2.0, 2.4, 3.0];
/// Enough for a full row to take several registers of cells and a remainder.
const COLUMNS: usize = 39;

in_both_precisions! {
    dense_terms_follow_the_definition,
    dense_terms_stay_finite_where_the_model_is_zero,
    dense_terms_obey_the_floor_and_the_cutoff,
    gather_terms_sum_each_row,
    scatter_terms_sum_each_column,
    scatter_terms_give_the_same_bits_in_any_band,
}

/// One cell's terms, by their definitions.
#[derive(Clone, Copy, Default)]
pub struct Cell {
    pub pull: f64,
    pub push: f64,
    pub loss: f64,
}

impl Cell {
    pub fn new(beta: f64, x: f64, y: f64) -> Self {
        if x.is_nan() || x < 0.0 {
            return Self::default();
        }
        let loss = match beta {
            0.0 => x / y - (x / y).ln() - 1.0,
            1.0 if x == 0.0 => y,
            1.0 => x * (x / y).ln() - x + y,
            _ => {
                (x.powf(beta) + (beta - 1.0) * y.powf(beta) - beta * x * y.powf(beta - 1.0))
                    / (beta * (beta - 1.0))
            }
        };
        Self { pull: x * y.powf(beta - 2.0), push: y.powf(beta - 1.0), loss }
    }
}

/// Data with both marks of an unobserved cell, and with zeros if the loss allows them.
pub fn data<T: Real>(case: &mut Case, beta: f64, rows: usize, width: usize) -> Factor<T> {
    let mut x = case.matrix(rows, width, 0.1..3.0);
    case.sprinkle(&mut x, f64::NAN);
    case.sprinkle(&mut x, -1.0);
    if beta > 0.0 {
        case.sprinkle(&mut x, 0.0);
    }
    x
}

pub fn any_beta(case: &mut Case) -> f64 {
    BETAS[case.random.usize(..BETAS.len())]
}

/// The pulls, the pushes, and each row's loss added to 1.
fn run_dense<T: Real>(terms: Terms, x: &Factor<T>, y: &Factor<T>) -> ([Factor<T>; 2], Vec<f64>) {
    let (mut pull, mut push, mut losses) = (x.clone(), y.clone(), vec![1.0; x.rows()]);
    dense_terms(terms, None, pull.view_mut(), push.view_mut(), Some(&mut losses));
    ([pull, push], losses)
}

fn dense_terms_follow_the_definition<T: Real>(case: &mut Case) {
    for beta in BETAS {
        let (terms, rows) = (Terms::exact::<T>(beta), case.rows.min(5));
        let (mut x, mut y) =
            (data::<T>(case, beta, rows, case.k), case.matrix(rows, case.k, 0.5..2.0));
        let ([pull, push], losses) = run_dense(terms, &x, &y);
        let cell = |i, j| Cell::new(beta, at(&x, i, j), at(&y, i, j));
        assert_entries(pull.view(), |i, j| cell(i, j).pull);
        assert_entries(push.view(), |i, j| cell(i, j).push);
        for (i, &loss) in losses.iter().enumerate() {
            assert_close::<T>(loss, 1.0 + sum(case.k, |j| cell(i, j).loss));
        }

        let source = std::mem::replace(&mut x, stale(rows, case.k));
        dense_terms(terms, Some(source.view().array()), x.view_mut(), y.view_mut(), None);
        assert_eq!(x.view().values(), pull.view().values());
        assert_eq!(y.view().values(), push.view().values());
    }
}

fn dense_terms_stay_finite_where_the_model_is_zero<T: Real>(case: &mut Case) {
    for beta in BETAS {
        let (x, mut y) = (data::<T>(case, beta, 2, case.k), case.matrix(2, case.k, 0.5..2.0));
        case.sprinkle(&mut y, 0.0);
        let (slopes, losses) = run_dense(Terms::exact::<T>(beta), &x, &y);
        let mut slopes = slopes.iter().flat_map(|slopes| slopes.view().values());
        assert!(slopes.all(|slope| slope.is_finite() && *slope >= T::zero()), "β = {beta}");
        assert!(losses.iter().all(|loss| loss.is_finite()), "β = {beta}");
    }
}

fn dense_terms_obey_the_floor_and_the_cutoff<T: Real>(case: &mut Case) {
    let (floor, cutoff) = (0.75, 0.5);
    let (x, y) = (case.factor::<T>(0.1..3.0), case.factor::<T>(0.1..2.0));
    for beta in [0.5, 1.0, 1.5, 3.0] {
        let ([pull, push], losses) = run_dense(Terms { beta, floor, cutoff }, &x, &y);
        // Only a negative power divides.
        let power = |i, j, exponent: f64| {
            at(&y, i, j).max(if exponent < 0.0 { floor } else { 0.0 }).powf(exponent)
        };
        assert_entries(pull.view(), |i, j| at(&x, i, j) * power(i, j, beta - 2.0));
        assert_entries(push.view(), |i, j| power(i, j, beta - 1.0));
        for (i, &loss) in losses.iter().enumerate().filter(|_| beta == 1.0) {
            let cell = |j| match (at(&x, i, j), at(&y, i, j)) {
                (x, y) if x > cutoff => x * (x / y.max(floor)).ln() - x + y,
                (_, y) => y,
            };
            assert_close::<T>(loss, 1.0 + sum(case.k, cell));
        }
    }
}

/// A sparse matrix and the two factors of its model.
struct Problem<T> {
    beta: f64,
    has_push: bool,
    x: Sparse<T>,
    w: Factor<T>,
    h: Factor<T>,
}

impl<T: Real> Problem<T> {
    fn new(case: &mut Case, beta: f64, has_push: bool) -> Self {
        let (dense, share) = (data(case, beta, case.rows, COLUMNS), 1.0 / case.k as f64);
        let (w, h) =
            (case.factor(0.7 * share..1.4 * share), case.matrix(COLUMNS, case.k, 0.7..1.4));
        Self { beta, has_push, x: case.sparse(&dense), w, h }
    }

    /// The form for counts, which has no pushes, and the general one.
    fn both(case: &mut Case) -> [Self; 2] {
        let beta = any_beta(case);
        [Self::new(case, 1.0, false), Self::new(case, beta, true)]
    }

    /// The terms of every cell, zero where none is stored.
    fn cells(&self) -> Vec<[Cell; COLUMNS]> {
        let cell = |i, j| {
            let Some(x) = self.x.get(i, j).filter(|&x| x >= 0.0) else { return Cell::default() };
            let y = sum(self.w.width(), |a| at(&self.w, i, a) * at(&self.h, j, a));
            let cell = Cell::new(self.beta, x, y);
            if self.has_push { cell } else { Cell { push: 0.0, loss: cell.loss - y, ..cell } }
        };
        (0..self.w.rows()).map(|i| std::array::from_fn(|j| cell(i, j))).collect()
    }

    /// What `kernel` makes of sums of `rows` rows that start at 1.
    fn run(
        &self,
        rows: usize,
        summed: &Factor<T>,
        kernel: impl FnOnce(Terms, CellFactors<T>, CellSums<T>),
    ) -> [Factor<T>; 2] {
        let ones = || Factor::from_fn(rows, self.w.width(), |_, _| 1.0).unwrap();
        let (mut pull, mut push) = (ones(), ones());
        kernel(
            Terms::exact::<T>(self.beta),
            CellFactors { rows: self.w.view(), columns: self.h.view(), summed: summed.view() },
            CellSums { pull: pull.view_mut(), push: self.has_push.then(|| push.view_mut()) },
        );
        [pull, push]
    }

    fn scatter(&self, band: &Range<usize>, summed: &Factor<T>) -> [Factor<T>; 2] {
        self.run(band.len(), summed, |terms, factors, sums| {
            scatter_terms(terms, self.x.view(), band, factors, sums);
        })
    }
}

fn gather_terms_sum_each_row<T: Real>(case: &mut Case) {
    for problem in Problem::<T>::both(case) {
        let (cells, summed) = (problem.cells(), case.matrix(COLUMNS, case.k, 0.0..1.0));
        let mut losses = vec![1.0; case.rows];
        for losses in [None, Some(&mut losses[..])] {
            let [pull, push] = problem.run(case.rows, &summed, |terms, factors, sums| {
                gather_terms(terms, problem.x.view(), factors, sums, losses);
            });
            let total = |i: usize, a, slope: fn(Cell) -> f64| {
                1.0 + sum(COLUMNS, |j| slope(cells[i][j]) * at(&summed, j, a))
            };
            assert_entries(pull.view(), |i, a| total(i, a, |cell| cell.pull));
            assert_entries(push.view(), |i, a| total(i, a, |cell| cell.push));
        }
        for (&loss, cells) in losses.iter().zip(&cells) {
            assert_close::<T>(loss, 1.0 + sum(COLUMNS, |j| cells[j].loss));
        }
    }
}

fn scatter_terms_sum_each_column<T: Real>(case: &mut Case) {
    for problem in Problem::<T>::both(case) {
        let (cells, summed, band) = (problem.cells(), case.factor(0.0..1.0), case.band(COLUMNS));
        let [pull, push] = problem.scatter(&band, &summed);
        let total = |j: usize, a, slope: fn(Cell) -> f64| {
            1.0 + sum(cells.len(), |i| slope(cells[i][band.start + j]) * at(&summed, i, a))
        };
        assert_entries(pull.view(), |j, a| total(j, a, |cell| cell.pull));
        assert_entries(push.view(), |j, a| total(j, a, |cell| cell.push));
    }
}

/// The bands follow the number of threads, which must not reach the result.
fn scatter_terms_give_the_same_bits_in_any_band<T: Real>(case: &mut Case) {
    for mut problem in Problem::<T>::both(case) {
        // A model of zero sends its whole register down another path.
        problem.h.update(|j, _, value| if j % 10 == 0 { 0.0 } else { value });
        let band = case.band(COLUMNS);
        let whole = problem.scatter(&(0..COLUMNS), &problem.w);
        for (part, whole) in problem.scatter(&band, &problem.w).iter().zip(&whole) {
            let is_same = part.view().values() == whole.view().slice(band.clone()).values();
            assert!(is_same, "β = {}", problem.beta);
        }
    }
}
