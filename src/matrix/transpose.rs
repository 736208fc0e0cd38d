//! The transpose of a sparse matrix, in parallel.

use super::{Csr, Pattern};
use crate::error::Result;
use crate::memory::zeros;
use crate::parallel::{Workers, carve, steps};
use crate::simd::Real;
use std::ops::Range;

/// What moving a cell costs, counted in multiply-adds.
const MOVE_WORK: usize = 64;
/// Columns in a band whose write positions, two cache lines each, stay in the second-level cache.
const BAND_COLUMNS: usize = 4096;
/// Cells of a row in a band, below which finding them costs more than the cache saves.
const BAND_CELLS: usize = 32;
/// Rows between checks for cancellation.
const ROWS_PER_CHECK: usize = 256;

/// Each task takes a band of columns, which is a run of rows of the result that it alone writes.
pub fn transpose<T: Real>(x: Csr<T>, workers: &Workers) -> Result<(Pattern, Vec<T>)> {
    let layout = x.layout();
    let (rows, columns) = layout.shape();
    let threads = workers.threads_for(layout.stored() * MOVE_WORK);
    let for_cache = (columns / BAND_COLUMNS).min(layout.stored() / rows.max(1) / BAND_CELLS);
    let bands = layout.column_bands(for_cache.max(1).next_multiple_of(threads));
    let workers = &if threads > 1 { workers.clone() } else { workers.serial() };
    let widths = || bands.iter().map(Range::len);

    // `pointers[j + 1]` counts column j, then is where its next cell goes, and so ends as its end.
    let mut pointers = zeros::<usize>(columns + 1)?;
    let tasks = bands.iter().zip(carve(&mut pointers[1..], widths()));
    let sizes = workers.map(tasks, |(band, counts)| {
        for_cells(x, band, workers, |_, column, _| counts[column] += 1)?;
        let mut size = 0;
        for count in counts {
            size += std::mem::replace(count, size);
        }
        Ok(size)
    })?;

    let (mut indices, mut values) = (zeros::<u32>(layout.stored())?, zeros(layout.stored())?);
    let tasks = (bands.iter().enumerate().zip(carve(&mut pointers[1..], widths())))
        .zip(carve(&mut indices, sizes.clone()).into_iter().zip(carve(&mut values, sizes.clone())));
    workers.map(tasks, |(((number, band), next), (indices, values))| {
        for_cells(x, band, workers, |row, column, value| {
            (indices[next[column]], values[next[column]]) = (row as u32, value);
            next[column] += 1;
        })?;
        let earlier: usize = sizes[..number].iter().sum();
        for end in next {
            *end += earlier;
        }
        Ok(())
    })?;
    // SAFETY: the pointers are running counts, and each column got its rows, all below
    // `rows <= MAX_DIMENSION`, once each and in rising order.
    Ok((unsafe { Pattern::trusted(rows, pointers, indices) }, values))
}

/// Visits the row, the column counted from the band's first, and the value of each cell in `band`.
fn for_cells<T: Real>(
    x: Csr<T>,
    band: &Range<usize>,
    workers: &Workers,
    mut visit: impl FnMut(usize, usize, T),
) -> Result<()> {
    for rows in steps(0..x.layout().shape().0, ROWS_PER_CHECK) {
        workers.check()?;
        for row in rows {
            let (columns, values) = x.row_within(row, band);
            for (&column, &value) in columns.iter().zip(values) {
                visit(row, column as usize - band.start, value);
            }
        }
    }
    Ok(())
}
