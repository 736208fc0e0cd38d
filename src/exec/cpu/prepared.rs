//! What is made once so that a block can be read in a solver's units and precision.

use crate::kernels::{Affine, as_type};
use crate::matrix::{Csr, Factor, Matrix, Pattern, Storage, with_storage};
use crate::model::Scaling;
use crate::runtime::Real;
use ndarray::ArrayView2;
use std::ops::Range;
use std::sync::OnceLock;

/// A column whose values are all within this share of its offset would lose digits to it.
const NEARLY_CONSTANT: f64 = 1e-4;
/// Rows among which the shortest is found, whose columns alone can be stored in every row.
const SAMPLED_ROWS: usize = 64;
/// A multiple of this stride would crowd a tile's rows into the same few cache sets.
const CROWDING_STRIDE: isize = 512;

/// A sparse block's values, scaled. The offset is left to the products, which keeps zeros zero,
/// but for the columns that it would swamp.
pub struct Prepared<T> {
    scaling: Scaling,
    /// What the stored values go through. None if the block is dense, or its own values serve.
    pub early: Option<Scaling>,
    /// Those values, once a solver has found a copy worth keeping.
    pub values: OnceLock<Vec<T>>,
    /// What the products must still take off each column, in the solver's units.
    pub offset: Option<Vec<f64>>,
    pub transposed: OnceLock<(Pattern, Vec<T>)>,
    /// A small dense block in these units, with spare columns.
    pub converted: OnceLock<Factor<T>>,
}

impl<T: Real> Prepared<T> {
    pub fn new(matrix: Matrix, scaling: &Scaling) -> Self {
        let mut prepared = Self {
            scaling: scaling.without_backgrounds(),
            early: None,
            values: OnceLock::new(),
            offset: None,
            transposed: OnceLock::new(),
            converted: OnceLock::new(),
        };
        with_storage!(matrix, x => if let Storage::Sparse(x) = x {
            prepared.scale(x, own_values::<T>(matrix).is_some());
        });
        let is_only_shifted =
            scaling.gain.is_none() && scaling.fill.is_none() && scaling.factor == 1.0;
        if scaling.is_offset_mild
            && is_only_shifted
            && own_array::<T>(matrix).is_some_and(is_uncrowded)
        {
            prepared.offset.clone_from(&scaling.offset);
        }
        prepared
    }

    /// Splits the scaling between the stored values, unless they are `T`s that serve, and the products.
    fn scale<U: Real>(&mut self, x: Csr<U>, is_of_type: bool) {
        let mut early = Scaling { is_offset_mild: false, ..self.scaling.clone() };
        if let Some(offset) = early.offset.take() {
            let mut late =
                Vec::from_iter((0..offset.len()).map(|j| offset[j] * self.scaling.total_gain(j)));
            for column in swamped_columns(x, &offset) {
                early.offset.get_or_insert_with(|| vec![0.0; offset.len()])[column] =
                    offset[column];
                late[column] = 0.0;
            }
            self.offset = Some(late);
        }
        if !is_of_type || early != Scaling::default() {
            self.early = Some(early);
        }
    }

    pub fn is_in(&self, scaling: &Scaling) -> bool {
        self.scaling == *scaling || self.scaling == scaling.without_backgrounds()
    }
}

/// The columns that are stored in every row, at nearly their offset. No other can have a mean that
/// is huge beside its deviation.
fn swamped_columns<U: Real>(x: Csr<U>, offset: &[f64]) -> Vec<usize> {
    let rows = x.layout().shape().0;
    let is_near = |row: usize, column: usize| {
        let (_, values) = x.row_within(row, &(column..column + 1));
        values
            .iter()
            .any(|x| (x.wide() - offset[column]).abs() < NEARLY_CONSTANT * offset[column].abs())
    };
    let shortest = (0..rows.min(SAMPLED_ROWS)).min_by_key(|&row| x.layout().entries(row).len());
    let candidates = shortest.into_iter().flat_map(|row| x.row(row).0.columns());
    candidates.filter(|&column| (0..rows).all(|row| is_near(row, column))).collect()
}

/// A dense matrix, if its values are of type `T`.
pub fn own_array<T: Real>(matrix: Matrix<'_>) -> Option<ArrayView2<'_, T>> {
    with_storage!(matrix, x => match x {
        Storage::Dense(x) => as_type(x),
        Storage::Sparse(_) => None,
    })
}

pub fn is_uncrowded<T>(x: ArrayView2<T>) -> bool {
    x.strides().iter().all(|stride| stride % CROWDING_STRIDE != 0)
}

/// A sparse matrix's values, if they are of type `T`.
pub fn own_values<T: Real>(matrix: Matrix<'_>) -> Option<&[T]> {
    match matrix {
        Matrix::Single(Storage::Sparse(x)) if T::IS_SINGLE => {
            Some(bytemuck::cast_slice(x.values()))
        }
        Matrix::Double(Storage::Sparse(x)) if !T::IS_SINGLE => {
            Some(bytemuck::cast_slice(x.values()))
        }
        _ => None,
    }
}

impl Scaling {
    /// The change of units for some columns, counted from the first of them.
    pub(super) fn affine(&self, columns: &Range<usize>) -> Affine<'_> {
        let [offset, gain] =
            [&self.offset, &self.gain].map(|all| all.as_ref().map(|all| &all[columns.clone()]));
        Affine { offset, gain, factor: self.factor }
    }
}
