//! A NumPy array, or a checked CSR pattern with a NumPy array of values.

use super::arrays::{Floats, FloatsView, extract_either};
use super::call::call;
use crate::exec::cpu::find_entry;
use crate::matrix::{Csr, Matrix, Pattern, Selection, Storage, check, transpose, with_storage};
use crate::runtime::{Real, Result, Workers, expect_shape, zeros};
use numpy::{Element, IntoPyArray, PyArray1, PyArrayMethods, PyReadonlyArray1};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PySlice;
use std::ops::Range;
use std::sync::Arc;

enum Values<'py> {
    Double(PyReadonlyArray1<'py, f64>),
    Single(PyReadonlyArray1<'py, f32>),
}

enum Indices<'py> {
    Narrow(PyReadonlyArray1<'py, i32>),
    Wide(PyReadonlyArray1<'py, i64>),
}

/// A matrix's values, while they are borrowed from NumPy.
enum Loan<'a, 'py> {
    Dense(Floats<'py>),
    Sparse(&'a Pattern, Values<'py>),
}

type Positions<'py> = PyReadonlyArray1<'py, usize>;

/// A copy, so that no other thread can change one after it is checked.
fn positions(array: &Positions) -> PyResult<Vec<usize>> {
    let mut copy = zeros(array.len()?)?;
    copy.copy_from_slice(array.as_slice()?);
    Ok(copy)
}

extract_either!(Values, Double, Single);

extract_either!(Indices, Narrow, Wide);

/// Evaluates `$body` with `$slice` bound to the contents of whichever array an enum holds.
macro_rules! either {
    ($array:expr, $one:path, $other:path, $slice:ident => $body:expr) => {
        match $array {
            $one(array) => {
                let $slice = array.as_slice()?;
                $body
            }
            $other(array) => {
                let $slice = array.as_slice()?;
                $body
            }
        }
    };
}

/// The values are borrowed from NumPy afresh for each call, and their shape is checked each time.
#[pyclass(frozen, name = "Matrix", module = "rankfold._rankfold")]
pub struct PyMatrix {
    values: Py<PyAny>,
    pattern: Option<Arc<Pattern>>,
    rows: Range<usize>,
    columns: usize,
    /// Whether the values are float32.
    #[pyo3(get)]
    pub is_single: bool,
}

#[pymethods]
impl PyMatrix {
    /// Wraps an aligned float32 or float64 array with any strides.
    #[staticmethod]
    fn dense(array: Bound<PyAny>) -> PyResult<Self> {
        let floats: Floats = array.extract()?;
        let ((rows, columns), is_single) =
            (floats.view()?.shape(), matches!(floats, Floats::Single(_)));
        Ok(Self { values: array.unbind(), pattern: None, rows: 0..rows, columns, is_single })
    }

    /// Checks a CSR triple. `data` is kept, not copied, unless a row needs sorting.
    #[staticmethod]
    fn csr(
        shape: [i64; 2],
        indptr: Indices,
        indices: Indices,
        data: Bound<PyAny>,
        threads: usize,
    ) -> PyResult<Self> {
        let py = data.py();
        either!(&data.extract::<Values>()?, Values::Double, Values::Single, values =>
            either!(&indptr, Indices::Narrow, Indices::Wide, pointers =>
                either!(&indices, Indices::Narrow, Indices::Wide, indices => {
                    let (pattern, sorted) = call(py, threads, |workers, _| {
                        check(shape, pointers, indices, values, workers)
                    })?;
                    let sorted = sorted.map(|sorted| sorted.into_pyarray(py).into_any());
                    Ok(Self::sparse(pattern, sorted.unwrap_or(data.clone()), is_single(values)))
                })
            )
        )
    }

    #[getter]
    pub fn shape(&self) -> (usize, usize) {
        (self.rows.len(), self.columns)
    }

    #[getter]
    pub fn is_sparse(&self) -> bool {
        self.pattern.is_some()
    }

    /// How many entries are stored.
    #[getter]
    pub fn stored(&self) -> usize {
        self.entries().map_or(self.rows.len() * self.columns, |entries| entries.len())
    }

    /// Some rows, without a copy.
    fn rows(&self, py: Python, start: usize, stop: usize) -> Self {
        let stop = stop.min(self.rows.len());
        let rows = self.rows.start + start.min(stop)..self.rows.start + stop;
        Self { values: self.values.clone_ref(py), pattern: self.pattern.clone(), rows, ..*self }
    }

    /// A copy of these rows, in this order.
    fn take_rows(&self, py: Python, rows: Positions, threads: usize) -> PyResult<Self> {
        let rows = positions(&rows)?;
        self.borrowed(py, |matrix| Self::of_rows(py, &[(matrix, &rows)], threads))
    }

    /// A copy of these columns, in this order.
    fn take_columns(&self, py: Python, columns: Positions, threads: usize) -> PyResult<Self> {
        let columns = positions(&columns)?;
        self.borrowed(py, |matrix| {
            with_storage!(matrix, x => Self::selected(py, threads, |workers| {
                Selection::of_columns(x, &columns, workers)
            }))
        })
    }

    /// A copy of the `parts`, one below another. It is sparse, or float64, if any of them is.
    #[staticmethod]
    fn stack(py: Python, parts: Vec<Bound<Self>>, threads: usize) -> PyResult<Self> {
        let loans = parts.iter().map(|part| part.get().loan(py)).collect::<PyResult<Vec<_>>>()?;
        let mut rows = zeros(parts.iter().map(|part| part.get().rows.len()).max().unwrap_or(0))?;
        rows.iter_mut().enumerate().for_each(|(i, row)| *row = i);
        let choices = parts
            .iter()
            .map(Bound::get)
            .zip(&loans)
            .map(|(part, loan)| Ok((part.matrix(loan)?, &rows[..part.rows.len()])));
        Self::of_rows(py, &choices.collect::<PyResult<Vec<_>>>()?, threads)
    }

    /// The transpose of a sparse matrix.
    fn transposed(&self, py: Python, threads: usize) -> PyResult<Self> {
        fn of<T: Real + Element>(py: Python, x: Csr<T>, threads: usize) -> PyResult<PyMatrix> {
            let (pattern, values) = call(py, threads, |workers, _| transpose(x, workers))?;
            Ok(PyMatrix::sparse(pattern, values.into_pyarray(py).into_any(), T::IS_SINGLE))
        }
        self.borrowed(py, |matrix| match matrix {
            Matrix::Single(Storage::Sparse(x)) => of(py, x, threads),
            Matrix::Double(Storage::Sparse(x)) => of(py, x, threads),
            _ => Err(PyValueError::new_err("Only a sparse matrix is transposed here.")),
        })
    }

    /// A view of the dense rows, or of the stored values.
    #[getter]
    fn values<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let span = self.entries().unwrap_or(self.rows.clone());
        self.values.bind(py).get_item(PySlice::new(
            py,
            span.start.cast_signed(),
            span.end.cast_signed(),
            1,
        ))
    }

    /// Copies of a sparse matrix's `indices` and `indptr`.
    fn structure<'py>(&self, py: Python<'py>) -> PyResult<[Bound<'py, PyArray1<i64>>; 2]> {
        self.borrowed(py, |matrix| {
            let layout = matrix
                .layout()
                .ok_or_else(|| PyValueError::new_err("A dense matrix has no indices."))?;
            let (indices, pointers) = call(py, 1, |workers, _| {
                let (mut indices, mut pointers) =
                    (zeros::<i64>(layout.stored())?, zeros::<i64>(self.rows.len() + 1)?);
                let mut columns = layout.indices().columns();
                for run in indices.chunks_mut(1 << 16) {
                    workers.check()?;
                    run.iter_mut()
                        .zip(&mut columns)
                        .for_each(|(copy, at)| *copy = at.cast_signed() as i64);
                }
                for (row, pointer) in pointers.iter_mut().enumerate() {
                    *pointer = layout.entries_before(row).cast_signed() as i64;
                }
                Ok((indices, pointers))
            })?;
            Ok([indices.into_pyarray(py), pointers.into_pyarray(py)])
        })
    }

    /// The row, column and value of the first stored entry outside `[least, greatest]`, or that is
    /// NaN if `nan` is set.
    fn find(
        &self,
        py: Python,
        least: f64,
        greatest: f64,
        nan: bool,
    ) -> PyResult<Option<(usize, usize, f64)>> {
        let is_bad = |value: f64| value < least || value > greatest || (nan && value.is_nan());
        self.borrowed(py, |matrix| call(py, 1, |workers, _| find_entry(matrix, is_bad, workers)))
    }
}

fn is_single<T: Real>(_: &[T]) -> bool {
    T::IS_SINGLE
}

impl PyMatrix {
    fn sparse(pattern: Pattern, values: Bound<PyAny>, is_single: bool) -> Self {
        let (rows, columns) = pattern.layout().shape();
        Self {
            values: values.unbind(),
            pattern: Some(Arc::new(pattern)),
            rows: 0..rows,
            columns,
            is_single,
        }
    }

    /// A matrix with the same entries stored, which hold these `values`, row by row.
    pub fn with_values(&self, values: Bound<PyAny>) -> PyResult<Self> {
        let Some(pattern) = &self.pattern else {
            return Self::dense(values.call_method1("reshape", self.shape())?);
        };
        let pattern = if pattern.layout().shape() == self.shape() {
            pattern.clone()
        } else {
            Arc::new(pattern.copy_rows(self.rows.clone())?)
        };
        let rows = 0..self.rows.len();
        Ok(Self { values: values.unbind(), pattern: Some(pattern), rows, ..*self })
    }

    /// The positions of a sparse matrix's entries among all the values.
    fn entries(&self) -> Option<Range<usize>> {
        let layout = self.pattern.as_ref()?.layout();
        Some(layout.entries_before(self.rows.start)..layout.entries_before(self.rows.end))
    }

    fn of_rows(py: Python, choices: &[(Matrix, &[usize])], threads: usize) -> PyResult<Self> {
        if choices.iter().all(|(matrix, _)| matches!(matrix, Matrix::Single(_))) {
            Self::selected::<f32>(py, threads, |workers| Selection::of(choices, workers))
        } else {
            Self::selected::<f64>(py, threads, |workers| Selection::of(choices, workers))
        }
    }

    fn selected<T: Real + Element>(
        py: Python,
        threads: usize,
        select: impl FnOnce(&Workers) -> Result<Selection<T>> + Send,
    ) -> PyResult<Self> {
        let Selection { shape, pattern, values } = call(py, threads, |workers, _| select(workers))?;
        let values = values.into_pyarray(py);
        match pattern {
            Some(pattern) => Ok(Self::sparse(pattern, values.into_any(), T::IS_SINGLE)),
            None => Self::dense(values.reshape(shape)?.into_any()),
        }
    }

    /// Lends the matrix to `job`.
    pub fn borrowed<R>(&self, py: Python, job: impl FnOnce(Matrix) -> PyResult<R>) -> PyResult<R> {
        job(self.matrix(&self.loan(py)?)?)
    }

    fn loan<'py>(&self, py: Python<'py>) -> PyResult<Loan<'_, 'py>> {
        let values = self.values.bind(py);
        Ok(match &self.pattern {
            Some(pattern) => Loan::Sparse(pattern, values.extract()?),
            None => Loan::Dense(values.extract()?),
        })
    }

    fn matrix<'a>(&self, loan: &'a Loan) -> PyResult<Matrix<'a>> {
        let matrix = match loan {
            Loan::Dense(floats) => match floats.view()? {
                FloatsView::Double(x) => Matrix::Double(Storage::Dense(x)),
                FloatsView::Single(x) => Matrix::Single(Storage::Dense(x)),
            },
            Loan::Sparse(pattern, Values::Double(x)) => {
                Matrix::Double(Storage::Sparse(Csr::new(pattern.layout(), x.as_slice()?)?))
            }
            Loan::Sparse(pattern, Values::Single(x)) => {
                Matrix::Single(Storage::Sparse(Csr::new(pattern.layout(), x.as_slice()?)?))
            }
        };
        let (rows, columns) = matrix.shape();
        expect_shape("X", (rows, columns), (rows.max(self.rows.end), self.columns))?;
        Ok(matrix.slice_rows(self.rows.clone()))
    }
}
