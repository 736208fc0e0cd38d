//! NumPy arrays in, NumPy arrays out.

use crate::kernels::unpad;
use crate::linalg;
use crate::matrix::Factor;
use crate::model::Scaling;
use crate::runtime::{Packed, Partition, Real, Result, TOUCH, Workers, expect_shape, zeros};
use ndarray::{Array2, ArrayView2};
use numpy::{Element, IntoPyArray, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// A borrowed matrix of either floating-point type.
pub enum Floats<'py> {
    Double(PyReadonlyArray2<'py, f64>),
    Single(PyReadonlyArray2<'py, f32>),
}

/// Extracts an enum of two kinds of array. The derived way would format an error for the first
/// kind whenever it is given the second, which takes longer than a small call does.
macro_rules! extract_either {
    ($name:ident, $first:ident, $second:ident) => {
        impl<'py> FromPyObject<'_, 'py> for $name<'py> {
            type Error = PyErr;

            fn extract(array: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
                array.extract().map(Self::$first).or_else(|_| array.extract().map(Self::$second))
            }
        }
    };
}

pub(super) use extract_either;

extract_either!(Floats, Double, Single);

/// A [`Floats`] that may be read without the GIL.
#[derive(Clone, Copy)]
pub enum FloatsView<'a> {
    Double(ArrayView2<'a, f64>),
    Single(ArrayView2<'a, f32>),
}

impl Floats<'_> {
    pub fn view(&self) -> PyResult<FloatsView<'_>> {
        Ok(match self {
            Self::Double(array) => FloatsView::Double(aligned(array)?),
            Self::Single(array) => FloatsView::Single(aligned(array)?),
        })
    }
}

pub fn aligned<'a, T: Element>(array: &'a PyReadonlyArray2<T>) -> PyResult<ArrayView2<'a, T>> {
    use numpy::PyUntypedArrayMethods;
    if array.is_aligned() {
        Ok(array.as_array())
    } else {
        Err(PyValueError::new_err("The array is not aligned."))
    }
}

impl FloatsView<'_> {
    pub fn shape(self) -> (usize, usize) {
        match self {
            Self::Double(array) => array.dim(),
            Self::Single(array) => array.dim(),
        }
    }

    /// A padded copy, if the array has `rows` rows.
    pub fn factor<T: Real>(
        self,
        name: &'static str,
        rows: usize,
        workers: &Workers,
    ) -> Result<Factor<T>> {
        expect_shape(name, self.shape(), (rows, self.shape().1))?;
        match self {
            Self::Double(array) => linalg::from_array(array, workers),
            Self::Single(array) => linalg::from_array(array, workers),
        }
    }
}

pub type Vector<'py> = PyReadonlyArray1<'py, f64>;

/// A copy of `vector`, if it has `length` values.
pub fn owned(name: &'static str, vector: &Vector, length: usize) -> PyResult<Vec<f64>> {
    let values = vector.as_slice()?;
    expect_shape(name, (values.len(), 1), (length, 1))?;
    let mut copy = zeros(length)?;
    copy.copy_from_slice(values);
    Ok(copy)
}

/// The units `(x - offset) * gain` for a matrix of `columns` columns.
pub fn scaling(offset: Option<Vector>, gain: Option<Vector>, columns: usize) -> PyResult<Scaling> {
    let copy = |name, vector: Option<Vector>| {
        vector.map(|vector| owned(name, &vector, columns)).transpose()
    };
    Ok(Scaling::new(copy("The mean", offset)?, copy("The scale", gain)?))
}

/// A row-major result, made without the GIL and handed to NumPy without a copy.
pub enum Output {
    Double(Array2<f64>),
    Single(Array2<f32>),
}

impl Output {
    pub fn of<T: Real>(factor: &Factor<T>, is_single: bool, workers: &Workers) -> Result<Self> {
        Self::of_columns(factor, None, is_single, workers)
    }

    /// With the columns in the given order, if there is one.
    pub fn of_columns<T: Real>(
        factor: &Factor<T>,
        order: Option<&[usize]>,
        is_single: bool,
        workers: &Workers,
    ) -> Result<Self> {
        let mut output = Self::zeros(factor.shape(), is_single)?;
        output.write(0, factor, order, workers)?;
        Ok(output)
    }

    pub fn zeros(shape: (usize, usize), is_single: bool) -> Result<Self> {
        let length = shape.0.saturating_mul(shape.1);
        Ok(if is_single {
            Self::Single(table(shape, zeros(length)?))
        } else {
            Self::Double(table(shape, zeros(length)?))
        })
    }

    /// Fills the rows from `first_row` on.
    pub fn write<T: Real>(
        &mut self,
        first_row: usize,
        factor: &Factor<T>,
        order: Option<&[usize]>,
        workers: &Workers,
    ) -> Result<()> {
        match self {
            Self::Double(array) => write_rows(array, first_row, factor, order, workers),
            Self::Single(array) => write_rows(array, first_row, factor, order, workers),
        }
    }
}

fn write_rows<T: Real, U: Real>(
    array: &mut Array2<U>,
    first_row: usize,
    factor: &Factor<T>,
    order: Option<&[usize]>,
    workers: &Workers,
) -> Result<()> {
    let (rows, width) = factor.shape();
    let values = &mut array.as_slice_mut().expect("an output is row-major")[first_row * width..];
    let (partition, no_shift) =
        (Partition::even(rows, 4 * TOUCH * width), Factor::zeros(1, width)?);
    partition.untiled().for_each(workers, Packed(values, width), |rows, Packed(piece, _)| {
        let panel = factor.view().slice(rows);
        let Some(order) = order else {
            unpad(piece, panel, no_shift.view());
            return;
        };
        for (row, target) in piece.chunks_mut(width.max(1)).enumerate() {
            for (target, &j) in target.iter_mut().zip(order) {
                *target = U::of(panel.row(row)[j].wide());
            }
        }
    })
}

pub fn table<T>(shape: (usize, usize), values: Vec<T>) -> Array2<T> {
    Array2::from_shape_vec(shape, values).expect("the length is the shape's")
}

impl<'py> IntoPyObject<'py> for Output {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = std::convert::Infallible;

    fn into_pyobject(self, py: Python<'py>) -> Result<Bound<'py, PyAny>, Self::Error> {
        Ok(match self {
            Self::Double(array) => array.into_pyarray(py).into_any(),
            Self::Single(array) => array.into_pyarray(py).into_any(),
        })
    }
}

/// Any result as a field of a frozen class.
pub fn field<'py>(py: Python<'py>, value: impl IntoPyObject<'py>) -> PyResult<Py<PyAny>> {
    pyo3::IntoPyObjectExt::into_py_any(value, py)
}

/// A vector as a NumPy array, for a field of a frozen class.
pub fn vector_field(py: Python, values: Vec<f64>) -> Py<PyAny> {
    values.into_pyarray(py).into_any().unbind()
}
