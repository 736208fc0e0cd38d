//! The SIMD loops and the faer calls. Kernels work on views, on the thread that calls them.

mod copy;
mod dense;
mod elementwise;
mod entries;
mod indexed;
mod neuron;
mod orthogonal;
mod pivot;
mod prior;
mod row_model;
mod row_systems;
mod scan;
mod simplex;
mod small;
mod sparse;
mod sparse_entries;
mod sparse_gram;
mod sweep;
#[cfg(test)]
mod tests;
mod totals;
mod tridiagonal;

pub use copy::{Affine, as_type, convert, convert_values, transpose, unpad};
pub use dense::{Strided, Write, multiply, multiply_lower};
pub use elementwise::{Floor, Rescale, accelerate, add_outer, extrapolate, rescale, scale_rows};
pub use entries::dense_terms;
pub use neuron::oja_epoch;
pub use orthogonal::{Combination, deflate, normalize, orthogonalize, rotate};
pub use pivot::{PIVOT_ROWS, Pivoting, SLACK, pivot};
pub use prior::{PriorTerms, square};
pub use row_model::{
    RowEntries, combine, curvatures, dots, model_change, row_gradient, row_loss, weighted_gram,
};
pub use row_systems::{RowSystems, outer_products, triangle};
pub use scan::{scan, sum_dense_columns, sum_sparse_columns};
pub use simplex::{SimplexScratch, balance_ratios, normalize_rows, raise, sweep_simplex};
pub use small::{residual, secant_update, solve_definite};
pub use sparse::{Centring, gather, gather_and_scatter, scatter};
pub use sparse_entries::{EntryFactors, EntrySums, gather_terms, scatter_terms};
pub use sparse_gram::{ColumnLists, panel_width};
pub use sweep::{Quadratic, SWEEP_ROWS, SweepScratch, sweep, sweep_with_history};
pub use totals::{add_row_squares, add_widened};
pub use tridiagonal::{BISECTED, Tridiagonal};
