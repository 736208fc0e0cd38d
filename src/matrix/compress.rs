//! The sparse twin of a dense matrix that is mostly zeros.

use super::{Csr, MAX_DIMENSION, Pattern, transpose};
use crate::runtime::{Partition, Real, Result, Workers, ensure_room, zeros};
use ndarray::{ArrayView2, s};

/// Up to this share of entries other than zero, sparse products are clearly the quicker, and the twin
/// takes a fraction of the matrix's memory.
const DENSITY: f64 = 0.1;
/// A smaller matrix is quick either way.
const FEWEST_ENTRIES: usize = 1 << 16;
/// Entries that are looked at to estimate the density.
const SAMPLES: usize = 2048;
/// What looking at an entry costs, counted in multiply-adds.
const LOOK_WORK: usize = 32;
/// Entries that are looked at between checks for cancellation.
const RUN: usize = 4096;

/// The entries of `x` other than zero, if they are few.
pub fn compress<T: Real>(x: ArrayView2<T>, workers: &Workers) -> Result<Option<(Pattern, Vec<T>)>> {
    let (rows, columns) = x.dim();
    if x.len() < FEWEST_ENTRIES || rows.max(columns) as u64 > MAX_DIMENSION.cast_unsigned() {
        return Ok(None);
    }
    let mut random = fastrand::Rng::with_seed(0);
    let is_stored = |_: &usize| !x[(random.usize(..rows), random.usize(..columns))].is_zero();
    let density = (0..SAMPLES).filter(is_stored).count() as f64 / SAMPLES as f64;
    // The parts and their concatenation, or a transpose, are held at once.
    let bytes = 3.0 * density * x.len() as f64 * size_of::<(u32, T)>() as f64;
    if density > DENSITY || ensure_room(bytes).is_err() {
        return Ok(None);
    }
    if x.strides()[0] != 1 {
        return by_rows(x, workers).map(Some);
    }
    let (pattern, values) = by_rows(x.t(), workers)?;
    transpose(Csr::new(pattern.layout(), &values)?, workers).map(Some)
}

/// Some rows' entries, and where each row ends among them.
#[derive(Default)]
struct Part<T> {
    ends: Vec<usize>,
    indices: Vec<u32>,
    values: Vec<T>,
}

/// Reads each entry once, since Python may be changing them.
fn by_rows<T: Real>(x: ArrayView2<T>, workers: &Workers) -> Result<(Pattern, Vec<T>)> {
    let partition = Partition::by_work(x.nrows(), |row| row * x.ncols() * LOOK_WORK);
    let parts =
        workers.map(partition.tasks(), |rows| list_entries(x.slice(s![rows, ..]), workers))?;
    let stored = parts.iter().map(|part| part.indices.len()).sum();
    let (mut pointers, mut indices, mut values) =
        (zeros(x.nrows() + 1)?, zeros(stored)?, zeros(stored)?);
    let mut row = 0;
    for part in parts {
        workers.check()?;
        let start: usize = pointers[row];
        indices[start..][..part.indices.len()].copy_from_slice(&part.indices);
        values[start..][..part.values.len()].copy_from_slice(&part.values);
        for end in part.ends {
            row += 1;
            pointers[row] = start + end;
        }
    }
    // SAFETY: the pointers are running counts, and each row's indices are positions along it, in
    // rising order; `compress` checked that they fit.
    Ok((unsafe { Pattern::trusted(x.ncols(), pointers, indices) }, values))
}

fn list_entries<T: Real>(x: ArrayView2<T>, workers: &Workers) -> Result<Part<T>> {
    let (mut part, mut unchecked) = (Part::default(), 0);
    let (mut indices, mut values) = ([0; RUN], [T::zero(); RUN]);
    for row in x.outer_iter() {
        for (run, first) in
            row.axis_chunks_iter(ndarray::Axis(0), RUN).zip((0_usize..).step_by(RUN))
        {
            // Every entry is written and only some are kept, since a branch would be unpredictable.
            let (count, _) = run.iter().fold((0, first as u32), |(count, column), &value| {
                (indices[count % RUN], values[count % RUN]) = (column, value);
                (count + usize::from(!value.is_zero()), column.wrapping_add(1))
            });
            part.indices.extend_from_slice(&indices[..count]);
            part.values.extend_from_slice(&values[..count]);
            unchecked += run.len();
            if unchecked >= RUN {
                unchecked = 0;
                workers.check()?;
            }
        }
        part.ends.push(part.indices.len());
    }
    Ok(part)
}
