//! Oja's rule: the settings of a stream, and its summary.

use super::arrays::{Floats, Output, Vector, owned, scaling, vector_field};
use super::call::call;
use super::matrix::PyMatrix;
use super::source::{PyMoments, PySource};
use super::svd::{PySpectrum, Ready};
use crate::exec::Moments;
use crate::oja::{Scale, Scatter, Settings, Summary, sequential};
use crate::runtime::{Result, expect_shape};
use crate::svd::{Spectrum, fix_signs};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// All that a stream remembers. It never changes.
#[pyclass(frozen, module = "rankfold._rankfold")]
pub struct OjaSummary(Summary);

#[pymethods]
impl OjaSummary {
    /// `moments` are the weight, mean, scatter, least and greatest of each column.
    #[new]
    fn new(
        py: Python,
        rows: u64,
        squared_weight: f64,
        moments: [Vector; 5],
        scatter: Floats,
        is_whole: bool,
    ) -> PyResult<Self> {
        let scatter = scatter.view()?;
        let columns = scatter.shape().0;
        let [weight, mean, squares, least, greatest] =
            moments.map(|values| owned("A moment", &values, columns));
        let moments = Moments {
            weight: weight?,
            mean: mean?,
            scatter: squares?,
            least: least?,
            greatest: greatest?,
        };
        let matrix = call(py, 1, |workers, _| scatter.factor("The scatter", columns, workers))?;
        let scatter = if is_whole { Scatter::Whole(matrix) } else { Scatter::Sketch(matrix) };
        Ok(Self(Summary { rows, squared_weight, moments, scatter }))
    }

    #[getter]
    fn rows(&self) -> u64 {
        self.0.rows
    }

    #[getter]
    fn squared_weight(&self) -> f64 {
        self.0.squared_weight
    }

    /// Whether `scatter` is the whole matrix, rather than a sketch S that stands for it as `S Sᵀ`.
    #[getter]
    fn is_whole(&self) -> bool {
        self.0.is_whole()
    }

    fn moments(&self, py: Python) -> PyMoments {
        PyMoments::new(py, self.0.moments.clone())
    }

    fn scatter(&self, py: Python) -> PyResult<Output> {
        call(py, 1, |workers, _| Output::of(self.0.scatter.matrix(), false, workers))
    }
}

/// The frozen settings of a stream.
#[pyclass(frozen, module = "rankfold._rankfold")]
pub struct OjaRule {
    settings: Settings,
    columns: usize,
}

#[pymethods]
impl OjaRule {
    /// Each row multiplies the weights of those before it by `decay`.
    #[new]
    fn new(
        columns: usize,
        components: usize,
        scale: Option<&str>,
        decay: f64,
        seed: u64,
    ) -> PyResult<Self> {
        let scale = match scale {
            None => Scale::None,
            Some("std") => Scale::Deviation,
            Some("range") => Scale::Range,
            Some(other) => return Err(PyValueError::new_err(format!("Unknown scale {other:?}."))),
        };
        expect_shape(
            "components_",
            (components, columns),
            (components.min(columns).max(1), columns),
        )?;
        Ok(Self { settings: Settings { components, scale, decay, seed }, columns })
    }

    /// Whether the whole covariance is kept, so that one pass is exact.
    #[getter]
    fn keeps_whole(&self) -> bool {
        self.settings.keeps_whole(self.columns)
    }

    /// Up to this many rows, holding them is cheaper than absorbing them.
    #[getter]
    fn most_held(&self) -> usize {
        if self.keeps_whole() { self.columns / 2 } else { 2 * self.settings.sketch_width() }
    }

    /// The summary of the rows of `earlier` followed by those of `block`.
    fn absorb(
        &self,
        py: Python,
        earlier: Option<&OjaSummary>,
        block: &PyMatrix,
        threads: usize,
    ) -> PyResult<OjaSummary> {
        let earlier = earlier.map(|earlier| self.checked(earlier)).transpose()?;
        expect_shape("X", block.shape(), (block.shape().0.max(1), self.columns))?;
        block
            .borrowed(py, |block| {
                call(py, threads, |workers, _| self.settings.absorb(earlier, block, workers))
            })
            .map(OjaSummary)
    }

    /// A summary of `rows`, which are at least as many as the components, that can only be read.
    fn hold(&self, py: Python, rows: &PyMatrix, threads: usize) -> PyResult<OjaSummary> {
        expect_shape(
            "X",
            rows.shape(),
            (rows.shape().0.max(self.settings.components), self.columns),
        )?;
        rows.borrowed(py, |rows| call(py, threads, |workers, _| self.settings.hold(rows, workers)))
            .map(OjaSummary)
    }

    /// The summary of two streams. If `is_later`, the rows of `b` age those of `a`.
    fn merge(
        &self,
        py: Python,
        a: &OjaSummary,
        b: &OjaSummary,
        is_later: bool,
        threads: usize,
    ) -> PyResult<OjaSummary> {
        let (a, b) = (self.checked(a)?, self.checked(b)?);
        call(py, threads, |workers, _| self.settings.merge(a, b, is_later, workers)).map(OjaSummary)
    }

    /// What each column is multiplied by, if anything; 0 for a constant column.
    fn gains(&self, py: Python, summary: &OjaSummary) -> PyResult<Option<Py<PyAny>>> {
        Ok(self
            .settings
            .gains(&self.readable(summary)?.moments)
            .map(|gains| vector_field(py, gains)))
    }

    /// The principal axes of the scaled rows, and the roots of their scatters.
    fn spectrum(&self, py: Python, summary: &OjaSummary, threads: usize) -> PyResult<PySpectrum> {
        let (summary, count) = (self.readable(summary)?, self.settings.components);
        call(py, threads, |workers, _| {
            Ready::new(self.settings.spectrum(summary, count, workers)?, workers)
        })?
        .into_class(py)
    }

    /// `summary`, made to agree with the exact singular pairs of the same rows.
    fn corrected(
        &self,
        py: Python,
        summary: &OjaSummary,
        values: Vector,
        vectors: Floats,
        threads: usize,
    ) -> PyResult<OjaSummary> {
        let (summary, count, vectors) =
            (self.checked(summary)?, self.settings.components, vectors.view()?);
        let values = owned("singular_values_", &values, count)?;
        expect_shape("components_.T", vectors.shape(), (self.columns, count))?;
        let corrected = call(py, threads, |workers, _| {
            let vectors = vectors.factor("components_.T", self.columns, workers)?;
            self.settings.corrected(
                summary,
                &Spectrum { values, vectors, passes: 0, is_converged: true },
                workers,
            )
        });
        corrected.map(OjaSummary)
    }
}

impl OjaRule {
    /// The summary, if it has these columns and room for the components.
    fn readable<'s>(&self, summary: &'s OjaSummary) -> Result<&'s Summary> {
        let Scatter::Sketch(sketch) = &summary.0.scatter else { return self.checked(summary) };
        let expected = (self.columns, sketch.width().max(self.settings.components));
        expect_shape("The stream's scatter", sketch.shape(), expected).map(|()| &summary.0)
    }

    /// The summary, if it is whole, or else the sketch that these settings make.
    fn checked<'s>(&self, OjaSummary(summary): &'s OjaSummary) -> Result<&'s Summary> {
        let is_whole = summary.is_whole() || self.keeps_whole();
        let width = if is_whole { self.columns } else { self.settings.sketch_width() };
        let found =
            if is_whole == summary.is_whole() { summary.scatter.matrix().shape() } else { (0, 0) };
        expect_shape("The stream's scatter", found, (self.columns, width)).map(|()| summary)
    }
}

/// The single-neuron rule on `(X - offset) * gain`: its components, and those that did not
/// converge.
#[pyfunction]
#[pyo3(signature = (source, count, *, offset, gain, start, max_epochs, tolerance))]
#[allow(clippy::too_many_arguments)]
pub fn oja_sequential(
    py: Python,
    source: &PySource,
    count: usize,
    offset: Vector,
    gain: Vector,
    start: Vector,
    max_epochs: usize,
    tolerance: f64,
) -> PyResult<(PySpectrum, Vec<usize>)> {
    let columns = source.shape.1;
    let (scaling, start) =
        (scaling(Some(offset), Some(gain), columns)?, owned("The start", &start, columns)?);
    let (ready, unconverged) = source.run(py, |source, _| {
        source.cpu_block("solver=\"sequential\"")?;
        let mut found = sequential(source, &scaling, &start, count, max_epochs, tolerance)?;
        fix_signs(&mut found.components);
        let values = found.scatters.iter().map(|scatter| scatter.max(0.0).sqrt()).collect();
        let spectrum = Spectrum {
            values,
            vectors: found.components,
            passes: found.epochs,
            is_converged: found.unconverged.is_empty(),
        };
        Ok((Ready::new(spectrum, &source.workers)?, found.unconverged))
    })?;
    Ok((ready.into_class(py)?, unconverged))
}
