//! The β-divergence and its gradient, over dense tiles and over stored entries.

use super::{Case, Sparse, assert_close, assert_entries, at, stale, sum};
use crate::kernels::{EntryFactors, EntrySums, dense_terms, gather_terms, scatter_terms};
use crate::matrix::Factor;
use crate::model::{Divergence, Terms};
use crate::runtime::Real;
use std::ops::Range;

/// Each β with a formula of its own, and one from each interval between them.
pub const BETAS: [f64; 10] = [-0.7, 0.0, 0.3, 0.5, 1.0, 1.3, 1.5, 2.0, 2.4, 3.0];
/// Enough for a full row to take several registers of entries and a remainder.
const COLUMNS: usize = 39;

in_both_precisions! {
    dense_terms_follow_the_definition,
    dense_terms_stay_finite_where_the_model_is_zero,
    dense_terms_obey_the_floor_and_the_cutoff,
    dense_terms_weigh_and_damp_each_entry,
    gather_terms_sum_each_row,
    scatter_terms_sum_each_column,
    scatter_terms_give_the_same_bits_in_any_band,
}

/// One entry's terms, by their definitions.
#[derive(Clone, Copy, Default)]
pub struct Entry {
    pub numerator: f64,
    pub denominator: f64,
    pub loss: f64,
}

impl Entry {
    pub fn new(beta: f64, x: f64, y: f64) -> Self {
        if x.is_nan() {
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
        Self { numerator: x * y.powf(beta - 2.0), denominator: y.powf(beta - 1.0), loss }
    }
}

/// Data with unobserved entries, and with zeros if the loss allows them.
pub fn data<T: Real>(case: &mut Case, beta: f64, rows: usize, width: usize) -> Factor<T> {
    let mut x = case.matrix(rows, width, 0.1..3.0);
    case.sprinkle(&mut x, f64::NAN);
    if beta > 0.0 {
        case.sprinkle(&mut x, 0.0);
    }
    x
}

pub fn any_beta(case: &mut Case) -> f64 {
    BETAS[case.random.usize(..BETAS.len())]
}

/// The numerators, the denominators, and each row's loss added to 1.
fn run_dense<T: Real>(terms: Terms, x: &Factor<T>, y: &Factor<T>) -> ([Factor<T>; 2], Vec<f64>) {
    let (mut numerator, mut denominator, mut losses) = (x.clone(), y.clone(), vec![1.0; x.rows()]);
    dense_terms(terms, [None; 2], numerator.view_mut(), denominator.view_mut(), Some(&mut losses));
    ([numerator, denominator], losses)
}

fn dense_terms_follow_the_definition<T: Real>(case: &mut Case) {
    for beta in BETAS {
        let (terms, rows) = (Terms::exact::<T>(Divergence::of(beta)), case.rows.min(5));
        let (mut x, mut y) =
            (data::<T>(case, beta, rows, case.k), case.matrix(rows, case.k, 0.5..2.0));
        let ([numerator, denominator], losses) = run_dense(terms, &x, &y);
        let entry = |i, j| Entry::new(beta, at(&x, i, j), at(&y, i, j));
        assert_entries(numerator.view(), |i, j| entry(i, j).numerator);
        assert_entries(denominator.view(), |i, j| entry(i, j).denominator);
        for (i, &loss) in losses.iter().enumerate() {
            assert_close::<T>(loss, 1.0 + sum(case.k, |j| entry(i, j).loss));
        }

        let source = std::mem::replace(&mut x, stale(rows, case.k));
        dense_terms(terms, [Some(source.view().array()), None], x.view_mut(), y.view_mut(), None);
        assert_eq!(x.view().values(), numerator.view().values());
        assert_eq!(y.view().values(), denominator.view().values());
    }
}

fn dense_terms_stay_finite_where_the_model_is_zero<T: Real>(case: &mut Case) {
    for beta in BETAS {
        let (x, mut y) = (data::<T>(case, beta, 2, case.k), case.matrix(2, case.k, 0.5..2.0));
        case.sprinkle(&mut y, 0.0);
        let (gradient, losses) = run_dense(Terms::exact::<T>(Divergence::of(beta)), &x, &y);
        let mut gradient = gradient.iter().flat_map(|gradient| gradient.view().values());
        assert!(gradient.all(|slope| slope.is_finite() && *slope >= T::zero()), "β = {beta}");
        assert!(losses.iter().all(|loss| loss.is_finite()), "β = {beta}");
    }
}

fn dense_terms_obey_the_floor_and_the_cutoff<T: Real>(case: &mut Case) {
    let (floor, cutoff) = (0.75, 0.5);
    let (x, y) = (case.factor::<T>(0.1..3.0), case.factor::<T>(0.1..2.0));
    for beta in [0.5, 1.0, 1.5, 3.0] {
        let ([numerator, denominator], losses) = run_dense(
            Terms { divergence: Divergence::of(beta), floor, cutoff, as_squares: false },
            &x,
            &y,
        );
        // Only a negative power divides.
        let power = |i, j, exponent: f64| {
            at(&y, i, j).max(if exponent < 0.0 { floor } else { 0.0 }).powf(exponent)
        };
        assert_entries(numerator.view(), |i, j| at(&x, i, j) * power(i, j, beta - 2.0));
        assert_entries(denominator.view(), |i, j| power(i, j, beta - 1.0));
        for (i, &loss) in losses.iter().enumerate().filter(|_| beta == 1.0) {
            let entry = |j| match (at(&x, i, j), at(&y, i, j)) {
                (x, y) if x > cutoff => x * (x / y.max(floor)).ln() - x + y,
                (_, y) => y,
            };
            assert_close::<T>(loss, 1.0 + sum(case.k, entry));
        }
    }
}

fn dense_terms_weigh_and_damp_each_entry<T: Real>(case: &mut Case) {
    let [x, y, weights] = [-1.0..2.0, 0.0..2.0, 0.1..3.0].map(|range| case.factor::<T>(range));
    for (divergence, c) in [(Divergence::Frobenius, f64::MAX), (Divergence::Huber(0.7), 0.7)] {
        let size = |i, j| at(&weights, i, j).sqrt() * (at(&x, i, j) - at(&y, i, j)).abs();
        let weight = |i, j| at(&weights, i, j) * (c / size(i, j)).min(1.0);
        for as_squares in [false, true] {
            let terms = Terms { as_squares, ..Terms::exact::<T>(divergence) };
            let (mut first, mut second, mut losses) = (x.clone(), y.clone(), vec![0.0; x.rows()]);
            let given = [None, Some(weights.view().array())];
            dense_terms(terms, given, first.view_mut(), second.view_mut(), Some(&mut losses));
            let parts = |i, j| match (at(&x, i, j), at(&y, i, j)) {
                (x, _) if as_squares => (x, 1.0),
                (x, y) => (x.max(0.0), y + (-x).max(0.0)),
            };
            assert_entries(first.view(), |i, j| weight(i, j) * parts(i, j).0);
            assert_entries(second.view(), |i, j| weight(i, j) * parts(i, j).1);
            let huber = |r: f64| if r <= c { 0.5 * r * r } else { c * (r - 0.5 * c) };
            for (i, &loss) in losses.iter().enumerate() {
                assert_close::<T>(loss, sum(case.k, |j| huber(size(i, j))));
            }
        }
    }
}

/// A sparse matrix and the two factors of its model.
struct Problem<T> {
    beta: f64,
    has_denominator: bool,
    x: Sparse<T>,
    w: Factor<T>,
    h: Factor<T>,
}

impl<T: Real> Problem<T> {
    fn new(case: &mut Case, beta: f64, has_denominator: bool) -> Self {
        let (dense, share) = (data(case, beta, case.rows, COLUMNS), 1.0 / case.k as f64);
        let (w, h) =
            (case.factor(0.7 * share..1.4 * share), case.matrix(COLUMNS, case.k, 0.7..1.4));
        Self { beta, has_denominator, x: case.sparse(&dense), w, h }
    }

    /// The form for counts, which has no denominators, and the general one.
    fn both(case: &mut Case) -> [Self; 2] {
        let beta = any_beta(case);
        [Self::new(case, 1.0, false), Self::new(case, beta, true)]
    }

    /// The terms of every entry, zero where none is stored.
    fn entries(&self) -> Vec<[Entry; COLUMNS]> {
        let entry = |i, j| {
            let Some(x) = self.x.get(i, j).filter(|&x| x >= 0.0) else { return Entry::default() };
            let y = sum(self.w.width(), |a| at(&self.w, i, a) * at(&self.h, j, a));
            let entry = Entry::new(self.beta, x, y);
            if self.has_denominator {
                entry
            } else {
                Entry { denominator: 0.0, loss: entry.loss - y, ..entry }
            }
        };
        (0..self.w.rows()).map(|i| std::array::from_fn(|j| entry(i, j))).collect()
    }

    /// What `kernel` makes of sums of `rows` rows that start at 1.
    fn run(
        &self,
        rows: usize,
        summed: &Factor<T>,
        kernel: impl FnOnce(Terms, EntryFactors<T>, EntrySums<T>),
    ) -> [Factor<T>; 2] {
        let ones = || Factor::from_fn(rows, self.w.width(), |_, _| 1.0).unwrap();
        let (mut numerator, mut denominator) = (ones(), ones());
        kernel(
            Terms::exact::<T>(Divergence::of(self.beta)),
            EntryFactors {
                rows: self.w.view(),
                columns: self.h.view(),
                summed: [summed.view(); 2],
            },
            EntrySums {
                numerator: numerator.view_mut(),
                denominator: self.has_denominator.then(|| denominator.view_mut()),
            },
        );
        [numerator, denominator]
    }

    fn scatter(&self, band: &Range<usize>, summed: &Factor<T>) -> [Factor<T>; 2] {
        self.run(band.len(), summed, |terms, factors, sums| {
            scatter_terms(terms, self.x.view().into(), band, factors, sums);
        })
    }
}

fn gather_terms_sum_each_row<T: Real>(case: &mut Case) {
    for problem in Problem::<T>::both(case) {
        let (entries, summed) = (problem.entries(), case.matrix(COLUMNS, case.k, 0.0..1.0));
        let mut losses = vec![1.0; case.rows];
        for losses in [None, Some(&mut losses[..])] {
            let [numerator, denominator] =
                problem.run(case.rows, &summed, |terms, factors, sums| {
                    gather_terms(terms, problem.x.view().into(), factors, sums, losses);
                });
            let total = |i: usize, a, slope: fn(Entry) -> f64| {
                1.0 + sum(COLUMNS, |j| slope(entries[i][j]) * at(&summed, j, a))
            };
            assert_entries(numerator.view(), |i, a| total(i, a, |entry| entry.numerator));
            assert_entries(denominator.view(), |i, a| total(i, a, |entry| entry.denominator));
        }
        for (&loss, entries) in losses.iter().zip(&entries) {
            assert_close::<T>(loss, 1.0 + sum(COLUMNS, |j| entries[j].loss));
        }
    }
}

fn scatter_terms_sum_each_column<T: Real>(case: &mut Case) {
    for problem in Problem::<T>::both(case) {
        let (entries, summed, band) =
            (problem.entries(), case.factor(0.0..1.0), case.band(COLUMNS));
        let [numerator, denominator] = problem.scatter(&band, &summed);
        let total = |j: usize, a, slope: fn(Entry) -> f64| {
            1.0 + sum(entries.len(), |i| slope(entries[i][band.start + j]) * at(&summed, i, a))
        };
        assert_entries(numerator.view(), |j, a| total(j, a, |entry| entry.numerator));
        assert_entries(denominator.view(), |j, a| total(j, a, |entry| entry.denominator));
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
