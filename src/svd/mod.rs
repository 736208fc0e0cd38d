//! Leading singular vectors: exact, or by the randomized method that scikit-learn uses.

mod exact;
mod krylov;
mod lanczos;
mod precision;
mod randomized;

pub use exact::{Accuracy, Plan, exact, leading_eigenpairs};
pub use precision::exact_in_enough_precision;
pub use randomized::{Sketch, randomized, range_of_columns};

use crate::exec::Source;
use crate::matrix::Factor;
use crate::model::Scaling;
use crate::passes::{Covariance, RowGram};
use crate::runtime::{Result, ensure_room};
use std::borrow::Cow;

/// A thin dense product waits for memory as long as if it had this many more columns.
const MEMORY_WAIT: usize = 12;

/// Singular values, largest first, and the right singular vectors as columns.
pub struct Spectrum {
    pub values: Vec<f64>,
    pub vectors: Factor<f64>,
    /// How many times the data was read.
    pub passes: usize,
    pub is_converged: bool,
}

/// Makes each column's entry of largest size positive, as scikit-learn does.
pub fn fix_signs(vectors: &mut Factor<f64>) {
    let mut extremes = vec![0.0_f64; vectors.width()];
    for row in 0..vectors.rows() {
        for (extreme, &value) in extremes.iter_mut().zip(vectors.row(row)) {
            *extreme = if value.abs() > extreme.abs() { value } else { *extreme };
        }
    }
    vectors.update(|_, column, value| if extremes[column] < 0.0 { -value } else { value });
}

/// `XᵀX`, or if `of_rows` then `X Xᵀ`, for which X must be in memory.
fn formed_gram(
    source: &mut Source,
    scaling: &Scaling,
    of_rows: bool,
    is_single: bool,
) -> Result<Factor<f64>> {
    let (rows, columns) = source.shape();
    ensure_room(24.0 * (if of_rows { rows } else { columns } as f64).powi(2))?;
    let pass = Covariance { scaling: Cow::Borrowed(scaling), is_single };
    if of_rows { source.run(&RowGram(pass)) } else { source.run(&pass) }
}
