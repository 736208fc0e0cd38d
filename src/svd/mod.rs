//! Leading singular vectors: exact, or by the randomized method that scikit-learn uses.

mod exact;
mod gram;
mod krylov;
mod lanczos;
mod randomized;
mod symmetric;

pub use exact::{Accuracy, Plan, exact, leading_eigenpairs};
pub use gram::{BackProduct, GramProduct, ScoreTotals};
pub use randomized::{Sketch, randomized, range_of_columns};

pub use symmetric::{leading_pairs, leading_values};

use crate::matrix::Factor;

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
