//! The throughput of each kernel on one thread, beside the limits of the machine.
//!
//! An element is one multiply-add under `arithmetic/`, to compare with `machine/multiply-add`, and
//! one entry under `entries/`. `memory/` counts the bytes read, to compare with `machine/read`.
//! `RANKFOLD_SIMD=avx2` or `portable` chooses another instruction set.

use criterion::{Criterion, Throughput};
use ndarray::{Array2, ShapeBuilder};
use rankfold::kernels::{
    self, Affine, EntryFactors, EntrySums, Floor, PIVOT_ROWS, Pivoting, Quadratic, Rescale,
    SWEEP_ROWS, Strided, SweepScratch, Write,
};
use rankfold::linalg;
use rankfold::matrix::{self, ColumnSums, ColumnTotals, Csr, Factor, Pattern};
use rankfold::model::{Divergence, Terms};
use rankfold::runtime::{Real, Workers};
use rankfold::simd::{Isa, Level, Pack};
use std::any::type_name;
use std::hint::black_box;
use std::time::Duration;

/// Numbers of components: within one register, a usual one, and many registers.
const WIDTHS: [usize; 3] = [8, 20, 64];
/// The columns of a dense tile, and the entries of a row in Newton's method.
const TILE_COLUMNS: usize = 512;
/// A sparse matrix's rows, columns and entries in a row, as in a small collection of texts.
const SPARSE: (usize, usize, usize) = (2000, 5000, 100);
/// Bytes that no cache holds.
const UNCACHED: usize = 512 << 20;

/// Names and times benchmarks.
struct Bench {
    criterion: Criterion,
    /// The type and the width, to end each name.
    suffix: String,
}

impl Bench {
    fn time<R>(&mut self, group: &str, name: &str, amount: Throughput, mut job: impl FnMut() -> R) {
        self.criterion
            .benchmark_group(group)
            .throughput(amount)
            .bench_function(format!("{name}/{}", self.suffix), |bencher| bencher.iter(&mut job));
    }

    fn arithmetic<R>(&mut self, name: &str, multiply_adds: usize, job: impl FnMut() -> R) {
        self.time("arithmetic", name, Throughput::Elements(multiply_adds as u64), job);
    }

    fn entries<R>(&mut self, name: &str, entries: usize, job: impl FnMut() -> R) {
        self.time("entries", name, Throughput::Elements(entries as u64), job);
    }
}

fn random<T: Real>(rows: usize, width: usize) -> Factor<T> {
    let mut random = fastrand::Rng::with_seed((rows * width) as u64);
    Factor::from_fn(rows, width, |_, _| 0.5 + random.f64()).unwrap()
}

fn definite(size: usize) -> Factor<f64> {
    Factor::from_fn(size, size, |i, j| if i == j { 2.0 } else { 1.0 / (i + j + 1) as f64 }).unwrap()
}

fn sparse<T: Real>() -> (Pattern, Vec<T>) {
    let ((rows, columns, length), mut random) = (SPARSE, fastrand::Rng::with_seed(0));
    let pointers = Vec::from_iter((0..=rows).map(|row| (row * length) as u32));
    let indices = Vec::from_iter((0..rows * length).map(|_| random.u32(..columns as u32)));
    let (shape, ones) =
        ([rows, columns].map(|side| side.try_into().unwrap()), vec![T::one(); indices.len()]);
    let (pattern, values) =
        matrix::check(shape, &pointers, &indices, &ones, &Workers::new(1, None)).unwrap();
    (pattern, values.unwrap_or(ones))
}

/// The `FnOnce` bound matters: pulp would call an `Fn` closure through a shim that is not inlined.
#[inline(always)]
fn vectorize(isa: impl Isa, body: impl FnOnce() -> f64) -> f64 {
    isa.vectorize(body)
}

/// Evaluates `$body` compiled for the kernels' instruction set, which is bound to `$isa`.
macro_rules! vectorized {
    ($isa:ident => $body:expr) => {
        match Level::current() {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512($isa) => vectorized!(@on $isa, $body),
            #[cfg(target_arch = "x86_64")]
            Level::Avx2($isa) => vectorized!(@on $isa, $body),
            #[cfg(target_arch = "aarch64")]
            Level::Neon($isa) => vectorized!(@on $isa, $body),
            Level::Portable($isa) => vectorized!(@on $isa, $body),
        }
    };
    (@on $isa:ident, $body:expr) => {
        vectorize($isa, #[inline(always)] || $body)
    };
}

/// Does `count` multiply-adds, in enough independent chains to keep every unit busy.
#[inline(always)]
fn multiply_adds<T: Real, S: Isa>(isa: S, count: usize) -> f64 {
    const CHAINS: usize = 12;
    let half = Pack::splat(isa, black_box(T::of(0.5)));
    let mut chains = black_box([half; CHAINS]);
    for _ in 0..count / (CHAINS * Pack::<T, S>::LANES) {
        for i in 0..CHAINS {
            chains[i] = chains[i].mul_add(half, half);
        }
    }
    let mut total = half;
    for chain in chains {
        total += chain;
    }
    total.sum()
}

#[inline(always)]
fn read_all<T: Real, S: Isa>(isa: S, values: &[T]) -> f64 {
    let (lanes, mut sums) = (Pack::<T, S>::LANES, [Pack::zero(isa); 4]);
    for run in values.chunks_exact(4 * lanes) {
        for i in 0..4 {
            sums[i] += Pack::load(isa, &run[i * lanes..]);
        }
    }
    (sums[0] + sums[1] + sums[2] + sums[3]).sum()
}

/// The machine's limits, and the kernels that read a large matrix from memory.
fn limits_and_scans<T: Real>(bench: &mut Bench) {
    const COUNT: usize = 3 << 20;
    bench.time(
        "machine",
        "multiply-add",
        Throughput::Elements(COUNT as u64),
        || vectorized!(isa => multiply_adds::<T, _>(isa, COUNT)),
    );
    let values = vec![T::one(); UNCACHED / size_of::<T>()];
    let bytes = || Throughput::Bytes(UNCACHED as u64);
    bench.time("machine", "read", bytes(), || vectorized!(isa => read_all(isa, &values)));
    bench.time("memory", "scan", bytes(), || kernels::scan(&values));

    let shape = (values.len() / TILE_COLUMNS, TILE_COLUMNS);
    let mut tile = Factor::<T>::zeros(SWEEP_ROWS, TILE_COLUMNS).unwrap();
    for (name, is_by_columns) in [("convert rows", false), ("convert columns", true)] {
        let x = ndarray::ArrayView2::from_shape(shape.set_f(is_by_columns), &values).unwrap();
        bench.time("memory", name, bytes(), || {
            for rows in x.axis_chunks_iter(ndarray::Axis(0), SWEEP_ROWS) {
                kernels::convert(black_box(tile.view_mut()), rows, Affine::IDENTITY);
            }
        });
    }
}

fn dense_products<T: Real>(bench: &mut Bench, k: usize) {
    let x = random::<T>(SWEEP_ROWS, TILE_COLUMNS);
    let (mut w, mut h) = (random::<T>(SWEEP_ROWS, k), random::<T>(TILE_COLUMNS, k));
    let (b, work) = (w.clone(), SWEEP_ROWS * TILE_COLUMNS * k);
    bench.arithmetic("multiply", work, || {
        kernels::multiply(w.view_mut(), x.view(), h.view(), Write::Replace);
    });
    bench.arithmetic("multiply transposed", work, || {
        kernels::multiply(h.view_mut(), Strided::transposed(x.view()), b.view(), Write::Add);
    });
    let problem = Quadratic::new(&definite(k), &vec![0.0; k], &Vec::from_iter(0..k)).unwrap();
    let mut scratch = SweepScratch::new(k).unwrap();
    for (name, count) in [("sweep once", 1), ("sweep four times", 4)] {
        bench.arithmetic(name, count * SWEEP_ROWS * k * k, || {
            kernels::sweep(w.view_mut(), b.view(), &problem, count, &mut scratch)
        });
    }
}

fn sparse_products<T: Real>(bench: &mut Bench, x: Csr<T>, k: usize) {
    let (rows, columns) = x.layout().shape();
    let (w, h) = (random::<T>(rows, k), random::<T>(columns, k));
    let (mut by_row, mut by_column, mut losses) = (w.clone(), h.clone(), vec![0.0; rows]);
    let (work, all) = (x.layout().stored() * k, &(0..columns));
    bench.arithmetic("gather", work, || kernels::gather(by_row.view_mut(), x, h.view()));
    bench.arithmetic("scatter", work, || kernels::scatter(by_column.view_mut(), x, all, w.view()));

    let mut scores = vec![T::zero(); h.view().stride()];
    bench.arithmetic("gather_and_scatter", 2 * work, || {
        kernels::gather_and_scatter(by_column.view_mut(), (x, None), h.view(), None, &mut scores);
    });

    let terms = Terms::exact::<T>(Divergence::KullbackLeibler);
    let factors = EntryFactors { rows: w.view(), columns: h.view(), summed: [h.view(); 2] };
    for (name, with_loss) in [("gather_terms", false), ("gather_terms with loss", true)] {
        bench.arithmetic(name, 2 * work, || {
            let sums = EntrySums { numerator: by_row.view_mut(), denominator: None };
            kernels::gather_terms(terms, x.into(), factors, sums, with_loss.then_some(&mut losses));
        });
    }
    bench.arithmetic("scatter_terms", 2 * work, || {
        let sums = EntrySums { numerator: by_column.view_mut(), denominator: None };
        kernels::scatter_terms(
            terms,
            x.into(),
            all,
            EntryFactors { summed: [w.view(); 2], ..factors },
            sums,
        );
    });
}

fn sparse_structure<T: Real>(bench: &mut Bench, x: Csr<T>) {
    let (layout, workers) = (x.layout(), &Workers::new(1, None));
    let ((rows, columns), entries) = (layout.shape(), layout.stored());
    let shape = [rows, columns].map(|side| side.try_into().unwrap());
    let pointers = Vec::from_iter((0..=rows).map(|row| layout.entries_before(row) as u32));
    let indices = Vec::from_iter(layout.indices().columns().map(|column| column as u32));
    bench.entries("check", entries, || {
        matrix::check(shape, &pointers, &indices, x.values(), workers)
    });
    bench.entries("sparse transpose", entries, || matrix::transpose(x, workers));
    let mut sums = vec![(ColumnSums::EMPTY, 0.0); columns];
    bench.entries("sum_sparse_columns", entries, || {
        kernels::sum_sparse_columns(&mut sums, x, None, None);
    });
}

/// Kernels on a tile in the cache. Those that work in place start from ones, and leave ones.
fn tiles<T: Real>(bench: &mut Bench) {
    let ones = |rows| Factor::<T>::from_fn(rows, TILE_COLUMNS, |_, _| 1.0).unwrap();
    let (mut x, mut y, row) = (ones(SWEEP_ROWS), ones(SWEEP_ROWS), ones(1));
    let (count, mut losses) = (SWEEP_ROWS * TILE_COLUMNS, vec![0.0; SWEEP_ROWS]);
    for beta in [0.0, 1.0, 1.5, 1.7] {
        for (name, with_loss) in [("dense_terms", false), ("dense_terms with loss", true)] {
            bench.entries(&format!("{name}, beta {beta}"), count, || {
                let losses = with_loss.then_some(&mut losses[..]);
                kernels::dense_terms(
                    Terms::exact::<T>(Divergence::of(beta)),
                    [None; 2],
                    x.view_mut(),
                    y.view_mut(),
                    losses,
                );
            });
        }
    }
    let l2 = Factor::zeros(1, TILE_COLUMNS).unwrap();
    let rule = Rescale { constant: ones(1), l2, exponent: 1.0, empty: 1.0, flush: 0.0 };
    let (floor, scales) = (&Floor::new(1e-3, &[1.0; TILE_COLUMNS]).unwrap(), [1.0; SWEEP_ROWS]);
    bench.entries("rescale", count, || kernels::rescale(x.view_mut(), y.view(), None, &rule));
    bench.entries("extrapolate", count, || kernels::extrapolate(x.view_mut(), y.view_mut(), 0.5));
    bench.entries("accelerate", count, || {
        kernels::accelerate(x.view_mut(), y.view_mut(), 0.5, floor);
    });
    bench.entries("scale_rows", count, || kernels::scale_rows(x.view_mut(), &scales));
    bench.entries("add_outer", count, || kernels::add_outer(x.view_mut(), |_| 0.0, row.view()));
    bench.entries("column totals", count, || ColumnTotals::of(x.view(), y.view()));

    let mut wide = Factor::zeros(SWEEP_ROWS, TILE_COLUMNS).unwrap();
    bench.entries("add_widened", count, || kernels::add_widened(wide.view_mut(), x.view()));
    let mut turned = Factor::zeros(TILE_COLUMNS, SWEEP_ROWS).unwrap();
    bench.entries("transpose", count, || kernels::transpose(turned.view_mut(), x.view()));
    let doubles = Array2::<f64>::ones(x.shape());
    bench.entries("convert from f64", count, || {
        kernels::convert(x.view_mut(), doubles.view(), Affine::IDENTITY);
    });

    let mut gram = Factor::zeros(TILE_COLUMNS, TILE_COLUMNS).unwrap();
    bench.arithmetic("multiply_lower", count * (TILE_COLUMNS + 1) / 2, || {
        kernels::multiply_lower(gram.view_mut(), Strided::transposed(y.view()), y.view(), 0);
    });
}

/// Newton's method on one row, which is always in double precision.
fn row_model(bench: &mut Bench, k: usize) {
    let (basis, x) = (random::<f64>(k, TILE_COLUMNS), random::<f64>(1, TILE_COLUMNS));
    let (basis, x, work) = (basis.view(), x.row(0), k * TILE_COLUMNS);
    let (w, all, mut out) = (vec![1.0; k], Vec::from_iter(0..k), vec![0.0; k]);
    let mut model = x.to_vec();
    bench.arithmetic("combine", work, || kernels::combine(&mut model, basis, &w, &all));
    bench.arithmetic("dots", work, || kernels::dots(&mut out, basis, x));
    let mut gram = definite(k);
    let start = Factor::from_fn(k, k + 1, |i, j| gram[(i, j % k)]).unwrap();
    bench.arithmetic("weighted_gram", work * (k + 1) / 2, || {
        kernels::weighted_gram(gram.view_mut(), basis, x, &all);
    });
    bench
        .arithmetic("residual", k * k, || kernels::residual(&mut model, &w, gram.view(), &all, &w));
    let (mut rows, mut scratch) = (random(PIVOT_ROWS, k), Pivoting::new(k).unwrap());
    let (targets, l1, shared) = (rows.clone(), vec![0.0; k], definite(k));
    bench.arithmetic("pivot", PIVOT_ROWS * k * k * (k + 15) / 6, || {
        kernels::pivot(rows.view_mut(), targets.view(), (shared.view(), &l1), &mut scratch)
    });
    let mut system = start.clone();
    bench.arithmetic("solve_definite", k * (k + 1) * (k + 2) / 6, || {
        system.view_mut().copy_from(start.view());
        kernels::solve_definite(system.view_mut(), &mut out)
    });
}

/// The other kernels that are only used in double precision.
fn doubles(bench: &mut Bench) {
    let (x, count) = (random::<f64>(SWEEP_ROWS, TILE_COLUMNS), SWEEP_ROWS * TILE_COLUMNS);
    let mut sums = vec![ColumnSums::EMPTY; TILE_COLUMNS];
    bench.entries("sum_dense_columns", count, || {
        kernels::sum_dense_columns(&mut sums, x.view(), None);
    });
    let mut w = Factor::from_row(&[(TILE_COLUMNS as f64).sqrt().recip(); TILE_COLUMNS]).unwrap();
    bench.arithmetic("oja_epoch", 4 * count, || {
        kernels::oja_epoch(w.view_mut(), x.view(), 1e-4, black_box(&mut [0.0; SWEEP_ROWS]));
    });
    let (entries, terms) = (
        (x.row(0).into(), x.row(1), TILE_COLUMNS),
        Terms::exact::<f64>(Divergence::KullbackLeibler),
    );
    let [mut numerator, mut denominator] = [0, 1].map(|row| x.row(row).to_vec());
    bench.entries("model_change", TILE_COLUMNS, || kernels::model_change(entries, x.row(2)));
    bench.entries("row_loss", TILE_COLUMNS, || kernels::row_loss(terms, entries, x.row(2), 0.5));
    bench.entries("row_slopes", TILE_COLUMNS, || {
        kernels::row_gradient(terms, entries, &mut numerator, &mut denominator);
    });
    bench.entries("curvatures", TILE_COLUMNS, || {
        kernels::curvatures(&mut numerator, terms, entries, (1.0, 0.0));
    });
}

/// The leading quarter of the eigenpairs, by bisection and inverse iteration, against all by faer.
fn eigenpairs(bench: &mut Bench) {
    for size in [64, 256, 700] {
        let (x, workers) = (random::<f64>(2 * size, size), &Workers::new(1, None));
        let (gram, amount) = (
            linalg::inner(x.view(), x.view(), workers).unwrap(),
            Throughput::Elements(size as u64 / 4),
        );
        bench.suffix = format!("size={size}");
        bench.time("eigenpairs", "leading", amount.clone(), || {
            linalg::leading_pairs(gram.view(), size / 4, workers)
        });
        bench.time("eigenpairs", "faer", amount, || linalg::eigen(gram.view(), workers));
    }
}

fn in_precision<T: Real>(bench: &mut Bench) {
    let (pattern, values) = sparse::<T>();
    let x = Csr::new(pattern.layout(), &values).unwrap();
    bench.suffix = type_name::<T>().into();
    limits_and_scans::<T>(bench);
    sparse_structure(bench, x);
    tiles::<T>(bench);
    if !T::IS_SINGLE {
        doubles(bench);
    }
    for k in WIDTHS {
        bench.suffix = format!("{}/k={k}", type_name::<T>());
        dense_products::<T>(bench, k);
        sparse_products(bench, x, k);
        if !T::IS_SINGLE {
            row_model(bench, k);
        }
    }
}

fn main() {
    let criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(50))
        .measurement_time(Duration::from_millis(200))
        .sample_size(10)
        .nresamples(2000)
        .configure_from_args();
    let mut bench = Bench { criterion, suffix: String::new() };
    eprintln!("Instruction set: {}", Level::current().name());
    in_precision::<f32>(&mut bench);
    in_precision::<f64>(&mut bench);
    eigenpairs(&mut bench);
    bench.criterion.final_summary();
}
