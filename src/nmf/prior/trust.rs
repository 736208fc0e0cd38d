//! How much of the prior a row or a column gets.
//!
//! With many more entries than components it needs none, and where the model is only roughly right,
//! as for images, shrinking it costs accuracy. So the prior fades as the entries grow in number.
//! A spring's part of it stays, or the components that the evidence has pruned would fit noise.

use crate::error::Result;
use crate::kernels::scan;
use crate::matrix::Factor;
use crate::nmf::objective::Missing;
use crate::simd::Real;
use crate::source::Rows;
use crate::tall::{TOUCH, chunks};

/// Half of the prior is left at this many entries, and this many more for each component.
const HALF: (f64, f64) = (30.0, 2.0);
/// The share that never fades, which keeps the optimum unique and off zero.
const LEAST: f64 = 0.03;

/// The share for `entries` observed entries and k components. Saved models depend on it.
pub fn trust(entries: f64, k: usize) -> f64 {
    let surplus = entries / (HALF.0 + HALF.1 * k as f64);
    (1.0 + surplus * surplus).recip().max(LEAST)
}

/// The share of each row.
pub fn trust_of_rows<T: Real>(x: &Rows<T>, missing: Missing, k: usize) -> Result<Vec<f64>> {
    let (n, m) = x.shape();
    if let Some(x) = x.sparse().filter(|_| missing == Missing::Unstored) {
        return Ok((0..n).map(|row| trust(x.layout().cells(row).len() as f64, k)).collect());
    }
    let buffer = || Factor::zeros(1, m);
    let parts = x.workers.map_with(chunks(n, 2 * TOUCH * m), buffer, |values, rows| {
        let of_row = |row: usize| {
            x.load(&(row..row + 1), &(0..m), values.view_mut());
            trust(m as f64 - scan(values.row(0)).nans, k)
        };
        Ok(Vec::from_iter(rows.map(of_row)))
    })?;
    Ok(parts.concat())
}
