//! What the tests share: inputs, and conversions to `ndarray` and `sprs` to compare with.

use ndarray::Array2;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rankfold::matrix::{Csr, Factor, Pattern, check};
use rankfold::runtime::{Real, Result, Workers};
use sprs::{CsMat, TriMat};

/// One thread, an even number, and an odd one that divides nothing.
pub const THREADS: [usize; 3] = [1, 2, 7];

pub fn workers(threads: usize) -> Workers<'static> {
    Workers::new(threads, None)
}

pub fn seeded() -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(0);
    ProptestConfig { cases: 1000, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

/// A matrix as a caller hands it over.
#[derive(Clone, Debug)]
pub struct Triple {
    pub shape: [i64; 2],
    pub pointers: Vec<i64>,
    pub indices: Vec<i64>,
    pub values: Vec<f64>,
}

impl Triple {
    pub fn from_rows(columns: i64, rows: &[Vec<(i64, f64)>]) -> Self {
        let (mut pointers, mut stored) = (vec![0], 0);
        for row in rows {
            stored += signed(row.len());
            pointers.push(stored);
        }
        let (indices, values) = rows.iter().flatten().copied().unzip();
        Self { shape: [signed(rows.len()), columns], pointers, indices, values }
    }

    /// Rows of up to `longest` entries in any order, with repeats. The values are whole numbers, so
    /// that repeats add up alike in any order.
    pub fn random(rows: usize, columns: i64, longest: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(0);
        let mut row = |_| {
            let length = if random.u8(..8) == 0 { 0 } else { random.usize(..=longest) };
            (0..length).map(|_| (random.i64(0..columns), f64::from(random.i8(-9..=9)))).collect()
        };
        Self::from_rows(columns, &Vec::from_iter((0..rows).map(&mut row)))
    }

    /// Small matrices of the same kind, those without rows or entries among them.
    pub fn small() -> impl Strategy<Value = Self> {
        use prop::collection::vec;
        (1..12_i64).prop_flat_map(|columns| {
            let entry = (0..columns, (-3..4).prop_map(f64::from));
            vec(vec(entry, 0..7), 0..7).prop_map(move |rows| Self::from_rows(columns, &rows))
        })
    }

    pub fn check(&self, threads: usize) -> Result<Checked> {
        let Self { shape, pointers, indices, values } = self;
        let (pattern, sorted) = check(*shape, pointers, indices, values, &workers(threads))?;
        Ok(Checked { pattern, values: sorted.unwrap_or_else(|| values.clone()) })
    }

    /// The matrix as sprs assembles it from the same entries.
    pub fn assembled(&self) -> CsMat<f64> {
        let mut entries = TriMat::new(self.shape.map(|length| length as usize).into());
        for (row, ends) in self.pointers.windows(2).enumerate() {
            for entry in ends[0] as usize..ends[1] as usize {
                entries.add_triplet(row, self.indices[entry] as usize, self.values[entry]);
            }
        }
        entries.to_csr()
    }
}

#[derive(Debug)]
pub struct Checked {
    pub pattern: Pattern,
    pub values: Vec<f64>,
}

impl Checked {
    pub fn view(&self) -> Csr<'_, f64> {
        Csr::new(self.pattern.layout(), &self.values).unwrap()
    }

    /// Panics unless sprs finds the structure valid, which is what the kernels rely on.
    pub fn to_sprs(&self) -> CsMat<f64> {
        let layout = self.pattern.layout();
        let pointers = (0..=layout.shape().0).map(|row| layout.entries_before(row)).collect();
        let indices = layout.indices().columns().collect();
        CsMat::new(layout.shape(), pointers, indices, self.values.clone())
    }
}

pub fn signed(count: usize) -> i64 {
    count.try_into().unwrap()
}

pub fn random<T: Real>(rows: usize, width: usize, seed: u64) -> Factor<T> {
    let mut random = fastrand::Rng::with_seed(seed);
    Factor::from_fn(rows, width, |_, _| 2.0 * random.f64() - 1.0).unwrap()
}

pub fn to_array<T: Real>(factor: &Factor<T>) -> Array2<f64> {
    Array2::from_shape_fn(factor.shape(), |entry| factor[entry].wide())
}

/// Allows `ulps` times the epsilon of `T`, as a share of the largest entry or of 1.
#[track_caller]
pub fn assert_close<T: Real>(found: &Array2<f64>, expected: &Array2<f64>, ulps: f64) {
    assert_eq!(found.dim(), expected.dim());
    let scale = expected.fold(1.0, |largest, entry| entry.abs().max(largest));
    let allowed = ulps * T::epsilon().wide() * scale;
    for ((entry, found), expected) in found.indexed_iter().zip(expected) {
        assert!((found - expected).abs() <= allowed, "{entry:?} is {found}, not {expected}");
    }
}

/// The result of `job`, which must be the same on any number of threads.
#[track_caller]
pub fn on_any_threads<R: PartialEq>(job: impl Fn(usize) -> R) -> R {
    let [first, others @ ..] = THREADS.map(job);
    assert!(others.iter().all(|other| *other == first), "the threads changed the result");
    first
}
