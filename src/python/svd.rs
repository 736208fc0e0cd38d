//! Singular value solvers, and the projection on their vectors.

use super::arrays::{
    Floats, FloatsView, Output, Vector, field, owned, scaling, table, vector_field,
};
use super::call::call;
use super::source::PySource;
use crate::exec::Source;
use crate::exec::cpu::Block;
use crate::kernels::{add_row_squares, unpad};
use crate::linalg::{Orthonormal, orthonormalize};
use crate::matrix::Factor;
use crate::model::Scaling;
use crate::passes::{Operands, ScoreTotals};
use crate::runtime::{Real, Result, Workers, expect_shape, zeros};
use crate::svd::{
    Accuracy, Plan, Sketch, Spectrum, exact_in_enough_precision, fix_signs, randomized,
};
use pyo3::prelude::*;
use std::sync::atomic::{AtomicBool, Ordering};

/// Singular values, largest first, and the right singular vectors as columns, in float64.
#[pyclass(frozen, get_all, name = "Spectrum", module = "rankfold._rankfold")]
pub struct PySpectrum {
    values: Py<PyAny>,
    vectors: Py<PyAny>,
    passes: usize,
    is_converged: bool,
}

/// A [`Spectrum`] that is ready to be handed over.
pub struct Ready(Vec<f64>, Output, usize, bool);

impl Ready {
    pub fn new(spectrum: Spectrum, workers: &Workers) -> Result<Self> {
        let vectors = Output::of(&spectrum.vectors, false, workers)?;
        Ok(Self(spectrum.values, vectors, spectrum.passes, spectrum.is_converged))
    }

    pub fn into_class(self, py: Python) -> PyResult<PySpectrum> {
        let Self(values, vectors, passes, is_converged) = self;
        Ok(PySpectrum {
            values: vector_field(py, values),
            vectors: field(py, vectors)?,
            passes,
            is_converged,
        })
    }
}

fn expect_count(count: usize, (rows, columns): (usize, usize)) -> Result<()> {
    expect_shape("components_", (count, columns), (count.min(rows).min(columns).max(1), columns))
}

/// The leading `count` singular pairs of `(X - offset) * gain`, to a relative `tolerance`.
/// `greatest_squares` is the largest sum of squares of one of its columns. `mean` may give the
/// mild means of an X with no offset and no gain.
#[pyfunction]
#[pyo3(signature = (
    source, count, *, tolerance, max_passes, seed, greatest_squares, offset=None,
    is_offset_mild=false, gain=None, mean=None, start=None
))]
#[allow(clippy::too_many_arguments)]
pub fn exact_svd(
    py: Python,
    source: &PySource,
    count: usize,
    tolerance: f64,
    max_passes: usize,
    seed: u64,
    greatest_squares: f64,
    offset: Option<Vector>,
    is_offset_mild: bool,
    gain: Option<Vector>,
    mean: Option<Vector>,
    start: Option<Floats>,
) -> PyResult<PySpectrum> {
    expect_count(count, source.shape)?;
    let (columns, is_single) = (source.shape.1, source.is_single);
    let sparse_entries = source.sparse_entries;
    let (scaling, start) = (
        &Scaling { is_offset_mild, ..scaling(offset, gain, columns)? },
        start.as_ref().map(Floats::view).transpose()?,
    );
    let mean = mean.map(|mean| owned("The mean", &mean, columns)).transpose()?;
    let accuracy = Accuracy { tolerance, max_passes, seed };
    // With a short side, the Gram matrix takes one quick pass.
    let prefers_sparse = columns.min(source.shape.0) >= 256;
    let ready = source.run_at_length(py, prefers_sparse, |source, _| {
        let sparse_entries = source.in_memory().map_or(sparse_entries, |x| x.sparse_entries);
        let start =
            start.map(|start| start.factor("The start", columns, &source.workers)).transpose()?;
        let (mean, start) = (mean.as_deref(), start.as_ref());
        let plan = Plan { scaling, count, accuracy, is_single, sparse_entries, mean, start };
        Ready::new(exact_in_enough_precision(source, &plan, greatest_squares)?, &source.workers)
    });
    ready?.into_class(py)
}

/// As scikit-learn's randomized solver, from `draws` with a row for each index of the shorter side.
#[pyfunction]
#[pyo3(signature = (source, count, *, draws, steps, offset=None, is_offset_mild=false))]
pub fn randomized_svd(
    py: Python,
    source: &PySource,
    count: usize,
    draws: Floats,
    steps: usize,
    offset: Option<Vector>,
    is_offset_mild: bool,
) -> PyResult<PySpectrum> {
    let (scaling, draws) =
        (Scaling { is_offset_mild, ..scaling(offset, None, source.shape.1)? }, draws.view()?);
    let ready = source.run_at_length(py, true, |source, _| {
        let sketch = sketch(source, &scaling, draws, steps, count)?;
        let mut spectrum = Spectrum {
            values: sketch.values,
            vectors: sketch.right,
            passes: steps + 1,
            is_converged: true,
        };
        fix_signs(&mut spectrum.vectors);
        Ready::new(spectrum, &source.workers)
    });
    ready?.into_class(py)
}

/// As `randomized_svd`, without centring or a rule of signs: the values, the right vectors V, and
/// the C for which `X C` is the left ones.
#[pyfunction]
#[pyo3(signature = (source, count, *, draws, steps))]
pub fn randomized_triplets(
    py: Python,
    source: &PySource,
    count: usize,
    draws: Floats,
    steps: usize,
) -> PyResult<(Py<PyAny>, Output, Output)> {
    let draws = draws.view()?;
    let (values, right, left) = source.run_at_length(py, true, |source, _| {
        let Sketch { values, right, left } =
            sketch(source, &Scaling::default(), draws, steps, count)?;
        let output = |vectors| Output::of(vectors, false, &source.workers);
        Ok((values, output(&right)?, output(&left)?))
    })?;
    Ok((vector_field(py, values), right, left))
}

/// The columns made orthonormal in turn. One that depends on those before it becomes a new one.
#[pyfunction]
pub fn orthonormal_columns(py: Python, vectors: Floats, threads: usize) -> PyResult<Output> {
    let vectors = vectors.view()?;
    let (rows, count) = vectors.shape();
    expect_count(count, (rows, rows))?;
    call(py, threads, |workers, _| {
        let mut vectors = vectors.factor::<f64>("The vectors", rows, workers)?;
        orthonormalize(&mut vectors, &[], Orthonormal::Fully, workers)?;
        Output::of(&vectors, false, workers)
    })
}

pub fn sketch(
    source: &mut Source,
    scaling: &Scaling,
    draws: FloatsView,
    steps: usize,
    count: usize,
) -> Result<Sketch<f64>> {
    let (rows, columns) = source.shape();
    expect_count(count, (rows.min(draws.shape().1), columns))?;
    let draws = draws.factor("The draws", rows.min(columns), &source.workers)?;
    randomized(source, scaling, draws, steps, count)
}

/// `((X - offset) * gain) @ vectors - shift` for a matrix in memory, and whether it is all finite.
#[pyfunction]
#[pyo3(signature = (source, vectors, *, offset=None, gain=None, shift=None))]
pub fn scores(
    py: Python,
    source: &PySource,
    vectors: Floats,
    offset: Option<Vector>,
    gain: Option<Vector>,
    shift: Option<Vector>,
) -> PyResult<(Output, bool)> {
    let (scaling, vectors) = (scaling(offset, gain, source.shape.1)?, vectors.view()?);
    let width = vectors.shape().1;
    let shift = shift.map_or(Ok(vec![0.0; width]), |shift| owned("The shift", &shift, width))?;
    // A sparse matrix is centred after its product, which single precision would not survive.
    let (is_single, is_late) =
        (source.is_single, source.sparse_entries.is_some() && scaling.offset.is_some());
    source.run(py, |source, _| {
        let block = source.cpu_block("transform")?;
        let shape = (block.matrix.shape().0, width);
        let (output, is_finite) = match (is_single, is_late) {
            (true, false) => project::<f32, f32>(block, &scaling, vectors, &shift)
                .map(|(all, ok)| (Output::Single(table(shape, all)), ok)),
            (true, true) => project::<f64, f32>(block, &scaling, vectors, &shift)
                .map(|(all, ok)| (Output::Single(table(shape, all)), ok)),
            (false, _) => project::<f64, f64>(block, &scaling, vectors, &shift)
                .map(|(all, ok)| (Output::Double(table(shape, all)), ok)),
        }?;
        Ok((output, is_finite))
    })
}

/// Multiplies in `T`, and stores in `U`.
fn project<T: Real, U: Real>(
    block: &mut Block,
    scaling: &Scaling,
    vectors: FloatsView,
    shift: &[f64],
) -> Result<(Vec<U>, bool)> {
    let x = block.read::<T>(scaling)?;
    let (vectors, shift) = (
        vectors.factor::<T>("components_.T", x.shape().1, &x.workers)?,
        Factor::<T>::from_row(shift)?,
    );
    let (mut scores, is_finite) =
        (zeros(x.shape().0.saturating_mul(vectors.width()))?, AtomicBool::new(true));
    x.times_into(vectors.view(), &mut scores, vectors.width(), |tile, out| {
        if !unpad(out, tile, shift.view()) {
            is_finite.store(false, Ordering::Relaxed);
        }
    })?;
    Ok((scores, is_finite.into_inner()))
}

/// `elsewhere * |x - offset|² + ((x - offset) @ vectors)² @ along` for each row x of a matrix in
/// memory, in float64.
#[pyfunction]
#[pyo3(signature = (source, vectors, *, offset, along, elsewhere))]
pub fn quadratic_form(
    py: Python,
    source: &PySource,
    vectors: Floats,
    offset: Vector,
    along: Vector,
    elsewhere: f64,
) -> PyResult<Py<PyAny>> {
    let (scaling, vectors) = (scaling(Some(offset), None, source.shape.1)?, vectors.view()?);
    let along = Factor::from_row(&owned("The variances", &along, vectors.shape().1)?)?;
    let values = source.run(py, |source, _| {
        let x = source.cpu_block("score")?.read::<f64>(&scaling)?;
        let vectors = vectors.factor("components_.T", x.shape().1, &x.workers)?;
        let mut values = x.squared_lengths()?;
        x.times_into(vectors.view(), &mut values, 1, |scores, values| {
            for value in &mut *values {
                *value *= elsewhere;
            }
            add_row_squares(values, scores, Some(along.view()));
        })?;
        Ok(values)
    });
    Ok(vector_field(py, values?))
}

/// The sum of squares of each column of `(X - offset) @ vectors`.
#[pyfunction]
pub fn score_squares(
    py: Python,
    source: &PySource,
    vectors: Floats,
    offset: Vector,
) -> PyResult<Py<PyAny>> {
    let (scaling, vectors) = (scaling(Some(offset), None, source.shape.1)?, vectors.view()?);
    let totals = source.run(py, |source, _| {
        let vectors = vectors.factor("components_.T", source.shape().1, &source.workers)?;
        source.run(&ScoreTotals(Operands::once(&scaling, &vectors)))
    });
    Ok(vector_field(py, totals?.products))
}
