//! Every kernel against a naive formula, under each instruction set that the machine has.

use crate::matrix::{Csr, Factor, Panel, Pattern, check};
use crate::runtime::{Real, Workers};
use crate::simd::Level;
use std::ops::Range;

/// With 1 to 18, these give every count of registers in a row, full or not, for 2 to 16 lanes.
const WIDE: [usize; 19] =
    [23, 24, 25, 31, 32, 33, 40, 48, 49, 63, 64, 65, 90, 100, 113, 127, 128, 129, 150];
/// Counts on either side of each tile's height.
const ROWS: [usize; 14] = [0, 9, 33, 1, 13, 47, 2, 16, 63, 5, 17, 64, 8, 31];
/// The rounding error that is allowed, in units of the type's epsilon.
const ULPS: f64 = 200.0;

/// One shape to try, and the random numbers to fill it with.
struct Case {
    k: usize,
    rows: usize,
    random: fastrand::Rng,
}

impl Drop for Case {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("with k = {}, {} rows, on {}", self.k, self.rows, Level::current().name());
        }
    }
}

/// Runs `test` under each level, at each width, with three of the row counts.
fn for_each_case(test: impl Fn(&mut Case)) {
    Level::for_each(|| {
        let widths = (1..=18).chain(WIDE).flat_map(|k| [k; 3]);
        for (seed, (k, &rows)) in (0..).zip(widths.zip(ROWS.iter().cycle())) {
            test(&mut Case { k, rows, random: fastrand::Rng::with_seed(seed) });
        }
    });
}

/// Makes two tests, for `f32` and `f64`, of each function of a [`Case`].
macro_rules! in_both_precisions {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn single() {
                $crate::kernels::tests::for_each_case(super::$test::<f32>);
            }

            #[test]
            fn double() {
                $crate::kernels::tests::for_each_case(super::$test::<f64>);
            }
        }
    )*};
}

mod copy;
mod decompose;
mod elementwise;
mod entries;
mod math;
mod orthogonal;
mod prior;
mod products;
mod row_model;
mod row_systems;
mod scan;
mod simplex;
mod small;
mod sparse_gram;
mod tridiagonal;
mod updates;

impl Case {
    fn number(&mut self, range: Range<f64>) -> f64 {
        range.start + (range.end - range.start) * self.random.f64()
    }

    fn numbers(&mut self, count: usize, range: Range<f64>) -> Vec<f64> {
        (0..count).map(|_| self.number(range.clone())).collect()
    }

    fn matrix<T: Real>(&mut self, rows: usize, width: usize, range: Range<f64>) -> Factor<T> {
        Factor::from_fn(rows, width, |_, _| self.number(range.clone())).unwrap()
    }

    /// A matrix of the case's own shape.
    fn factor<T: Real>(&mut self, range: Range<f64>) -> Factor<T> {
        self.matrix(self.rows, self.k, range)
    }

    /// Replaces about one entry in five by `value`.
    fn sprinkle<T: Real>(&mut self, matrix: &mut Factor<T>, value: f64) {
        matrix.update(|_, _, old| if self.random.u8(..5) == 0 { value } else { old });
    }

    /// A symmetric, well-conditioned, positive definite matrix of side k.
    fn definite(&mut self) -> Factor<f64> {
        let (k, noise) = (self.k, self.matrix::<f64>(self.k, self.k, -0.3..0.3));
        let entry = |i, j| identity(i, j) + (noise[(i, j)] + noise[(j, i)]) / k as f64;
        Factor::from_fn(k, k, entry).unwrap()
    }

    /// About two thirds of `0..count`, in any order.
    fn subset(&mut self, count: usize) -> Vec<usize> {
        let mut chosen: Vec<_> = (0..count).filter(|_| self.random.u8(..3) > 0).collect();
        self.random.shuffle(&mut chosen);
        chosen
    }

    /// A part of `0..length`, which may be empty or the whole.
    fn band(&mut self, length: usize) -> Range<usize> {
        let [a, b] = [(); 2].map(|()| self.random.usize(..=length));
        if self.random.u8(..4) == 0 { 0..length } else { a.min(b)..a.max(b) }
    }

    /// Some entries of `dense`, in rows that are empty, short, long and full.
    fn sparse<T: Real>(&mut self, dense: &Factor<T>) -> Sparse<T> {
        let (mut pointers, mut indices, mut values) = (vec![0], Vec::new(), Vec::new());
        for row in 0..dense.rows() {
            let density = [0.0, 0.1, 0.5, 1.0][self.random.usize(..4)];
            for column in (0..dense.width()).filter(|_| self.random.f64() < density) {
                indices.push(column as u32);
                values.push(dense[(row, column)]);
            }
            pointers.push(indices.len() as u32);
        }
        let shape = [dense.rows(), dense.width()].map(|length| length.try_into().unwrap());
        let (pattern, _) =
            check(shape, &pointers, &indices, &values, &Workers::new(1, None)).unwrap();
        Sparse { pattern, values }
    }
}

struct Sparse<T> {
    pattern: Pattern,
    values: Vec<T>,
}

impl<T: Real> Sparse<T> {
    fn view(&self) -> Csr<'_, T> {
        Csr::new(self.pattern.layout(), &self.values).unwrap()
    }

    fn get(&self, row: usize, column: usize) -> Option<f64> {
        let (columns, values) = self.view().row(row);
        columns.columns().position(|stored| stored == column).map(|entry| values[entry].wide())
    }
}

/// Scratch space as another use may have left it: NaN everywhere, the padding included.
fn stale<T: Real>(rows: usize, width: usize) -> Factor<T> {
    let mut factor = Factor::zeros(rows, width).unwrap();
    factor.view_mut().values_mut().fill(T::nan());
    factor
}

fn at<T: Real>(matrix: &Factor<T>, row: usize, column: usize) -> f64 {
    matrix[(row, column)].wide()
}

fn identity(row: usize, column: usize) -> f64 {
    f64::from(row == column)
}

fn sum(count: usize, term: impl FnMut(usize) -> f64) -> f64 {
    (0..count).map(term).sum()
}

fn is_close<T: Real>(found: f64, expected: f64) -> bool {
    (found - expected).abs() <= ULPS * T::epsilon().wide() * expected.abs().max(1.0)
}

#[track_caller]
fn assert_close<T: Real>(found: f64, expected: f64) {
    assert!(is_close::<T>(found, expected), "found {found}, expected {expected}");
}

/// Compares each entry, and requires zeros in the padding.
#[track_caller]
fn assert_entries<T: Real>(found: Panel<T>, expected: impl Fn(usize, usize) -> f64) {
    for i in 0..found.rows() {
        let (entries, padding) = found.padded_row(i).split_at(found.width());
        for (j, entry) in entries.iter().enumerate() {
            let (entry, expected) = (entry.wide(), expected(i, j));
            assert!(is_close::<T>(entry, expected), "({i}, {j}) is {entry}, not {expected}");
        }
        assert!(padding.iter().all(T::is_zero), "row {i} is padded with {padding:?}");
    }
}
