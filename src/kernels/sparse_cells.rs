//! The slopes of a β-divergence over a sparse matrix's stored cells, in one visit to each.
//!
//! Cells go a register at a time: their dot products are reduced together, so that one vector
//! division and one vector logarithm serve them all.

use super::cells::{Terms, unobserved};
use crate::matrix::{Csr, Panel, PanelMut, padded};
use crate::simd::{Isa, MAX_LANES, Pack, Real, dispatch};
use std::ops::Range;

/// The factors whose rows meet in a cell: y = `rows[i]` · `columns[j]`.
#[derive(Clone, Copy)]
pub struct CellFactors<'a, T> {
    pub rows: Panel<'a, T>,
    pub columns: Panel<'a, T>,
    /// What the slopes multiply: `columns` in a gather and `rows` in a scatter, or a weighted copy.
    pub summed: Panel<'a, T>,
}

/// Where the products of the slopes with a factor go.
pub struct CellSums<'a, T> {
    pub pull: PanelMut<'a, T>,
    /// None when unstored cells are observed zeros under Kullback-Leibler: every push is then 1,
    /// and the losses leave out the sum of y, which the factors' column sums give.
    pub push: Option<PanelMut<'a, T>>,
}

impl<T: Real> CellSums<'_, T> {
    /// The pulls' panel, then the pushes' if there is one.
    pub fn each(&mut self) -> impl Iterator<Item = PanelMut<'_, T>> {
        std::iter::once(self.pull.reborrow()).chain(self.push.as_mut().map(PanelMut::reborrow))
    }

    pub fn clear(&mut self) {
        self.each().for_each(|mut panel| panel.clear());
    }

    pub fn slice(&mut self, rows: Range<usize>) -> CellSums<'_, T> {
        let push = self.push.as_mut().map(|push| push.slice_mut(rows.clone()));
        CellSums { pull: self.pull.slice_mut(rows), push }
    }
}

/// Calls `$kernel` with the registers of a row as a literal where that pays, and 0 where not.
macro_rules! specialised {
    ($kernel:ident($isa:ident, $terms:ident, $factors:ident, $sums:ident, $($rest:expr),*)) => {{
        let counts = Terms { beta: 1.0, ..$terms };
        match ($sums.push.is_some(), registers($isa, $factors.rows, 0).0) {
            (false, 1) => $kernel::<_, _, 1, false>($isa, counts, $factors, $sums, $($rest),*),
            (false, 2) => $kernel::<_, _, 2, false>($isa, counts, $factors, $sums, $($rest),*),
            (false, 3) => $kernel::<_, _, 3, false>($isa, counts, $factors, $sums, $($rest),*),
            (false, 4) => $kernel::<_, _, 4, false>($isa, counts, $factors, $sums, $($rest),*),
            (false, _) => $kernel::<_, _, 0, false>($isa, counts, $factors, $sums, $($rest),*),
            (true, _) => $kernel::<_, _, 0, true>($isa, $terms, $factors, $sums, $($rest),*),
        }
    }};
}

/// How many registers a row of `factor` fills, and its stride: constants if `known` is not 0.
#[inline(always)]
fn registers<T: Real, S: Isa>(_: S, factor: Panel<T>, known: usize) -> (usize, usize) {
    let lanes = Pack::<T, S>::LANES;
    let packs = if known > 0 { known } else { factor.width().div_ceil(lanes) };
    let stride = padded::<T>(packs * lanes);
    assert_eq!(stride, factor.stride());
    (packs, stride)
}

fn assert_shapes<T: Real>(x: Csr<T>, factors: CellFactors<T>, sums: &CellSums<T>, rows: usize) {
    let width = factors.rows.width();
    assert_eq!(x.layout().shape(), (factors.rows.rows(), factors.columns.rows()));
    assert!(factors.columns.width() == width && factors.summed.width() == width);
    assert_eq!(sums.pull.shape(), (rows, width));
    assert!(sums.push.as_ref().is_none_or(|push| push.shape() == (rows, width)));
}

/// Adds to row i of the sums the slopes of row i of `x` times `summed`, and its loss to `losses`.
pub fn gather_terms<T: Real>(
    terms: Terms,
    x: Csr<T>,
    factors: CellFactors<T>,
    sums: CellSums<T>,
    losses: Option<&mut [f64]>,
) {
    assert_shapes(x, factors, &sums, factors.rows.rows());
    assert_eq!(factors.summed.rows(), factors.columns.rows());
    dispatch!(isa => specialised!(gather_with(isa, terms, factors, sums, x, losses)));
}

/// Adds to the sums, for each column in `band`, its slopes times `summed`, in the order of the rows.
pub fn scatter_terms<T: Real>(
    terms: Terms,
    x: Csr<T>,
    band: &Range<usize>,
    factors: CellFactors<T>,
    sums: CellSums<T>,
) {
    assert_shapes(x, factors, &sums, band.len());
    assert_eq!(factors.summed.rows(), factors.rows.rows());
    dispatch!(isa => specialised!(scatter_with(isa, terms, factors, sums, x, band)));
}

/// Up to a register of one row's cells. Spare lanes are unobserved, and point at real rows.
struct Batch<'a, T, S: Isa> {
    indices: &'a [u32; MAX_LANES],
    x: Pack<T, S>,
    y: Pack<T, S>,
}

/// Gives any batch of a matrix a whole register of cells to read: a batch reads on into the next
/// row, which is faster than a partial copy, and only the last few cells come from a padded one.
struct Reader<'a, T> {
    indices: &'a [u32],
    values: &'a [T],
    /// The first cell of the copy.
    last: usize,
    last_indices: [u32; 2 * MAX_LANES],
    last_values: [T; 2 * MAX_LANES],
}

impl<'a, T: Real> Reader<'a, T> {
    fn new(x: Csr<'a, T>) -> Self {
        let (indices, values) = (x.layout().indices(), x.values());
        let last = indices.len().saturating_sub(MAX_LANES);
        // A matrix with any cell has a column 0.
        let (mut last_indices, mut last_values) = ([0; 2 * MAX_LANES], [T::zero(); 2 * MAX_LANES]);
        last_indices[..indices.len() - last].copy_from_slice(&indices[last..]);
        last_values[..indices.len() - last].copy_from_slice(&values[last..]);
        Self { indices, values, last, last_indices, last_values }
    }

    /// The first of `cells`, which belong to the row whose factor is `own`.
    #[inline(always)]
    fn batch<S: Isa>(
        &self,
        isa: S,
        cells: &Range<usize>,
        own: &[T],
        columns: Panel<T>,
        (packs, stride): (usize, usize),
    ) -> Batch<'_, T, S> {
        let lanes = Pack::<T, S>::LANES;
        let (indices, values) = match cells.start.checked_sub(self.last) {
            None => (&self.indices[cells.start..], &self.values[cells.start..]),
            Some(at) => (&self.last_indices[at..], &self.last_values[at..]),
        };
        let indices = indices.first_chunk().expect("a register of cells follows");
        let mut products = [Pack::zero(isa); MAX_LANES];
        for pack in 0..packs {
            let own = Pack::load(isa, &own[pack * lanes..]);
            let start = columns.values().as_ptr().wrapping_add(pack * lanes);
            for lane in 0..lanes {
                // SAFETY: a checked index is below the columns of `x`, asserted to be the rows of
                // `columns`, and `registers` asserted that `packs` registers fit in its stride.
                let other = unsafe { Pack::read(isa, start.add(indices[lane] as usize * stride)) };
                products[lane] = if pack == 0 && packs <= 4 {
                    own * other
                } else {
                    own.mul_add(other, products[lane])
                };
            }
        }
        let x = Pack::load(isa, values).first(cells.len(), unobserved(isa));
        Batch { indices, x, y: Pack::sums(products) }
    }
}

impl<T: Real, S: Isa> Batch<'_, T, S> {
    /// Adds the cells' rows of `summed`, each times its lane of `slopes`, to `target`.
    #[inline(always)]
    fn gather(
        &self,
        isa: S,
        slopes: Pack<T, S>,
        summed: Panel<T>,
        (packs, stride): (usize, usize),
        target: &mut [T],
    ) {
        let lanes = Pack::<T, S>::LANES;
        for pack in 0..packs {
            let start = summed.values().as_ptr().wrapping_add(pack * lanes);
            let mut chains = [Pack::zero(isa); 4];
            for lane in 0..lanes {
                // SAFETY: as in `batch`; `summed` was asserted to have the shape of `columns`.
                let other =
                    unsafe { Pack::read(isa, start.add(self.indices[lane] as usize * stride)) };
                let slope = Pack::splat(isa, slopes.lanes()[lane]);
                chains[lane / 4] = if lane % 4 == 0 {
                    slope * other
                } else {
                    slope.mul_add(other, chains[lane / 4])
                };
            }
            for chain in 1..lanes.div_ceil(4) {
                chains[0] += chains[chain];
            }
            let target = &mut target[pack * lanes..];
            (Pack::load(isa, target) + chains[0]).store(target);
        }
    }
}

#[inline(always)]
fn gather_with<T: Real, S: Isa, const PACKS: usize, const PUSH: bool>(
    isa: S,
    terms: Terms,
    factors: CellFactors<T>,
    mut sums: CellSums<T>,
    x: Csr<T>,
    mut losses: Option<&mut [f64]>,
) {
    let (reader, size) = (Reader::new(x), registers(isa, factors.columns, PACKS));
    for row in 0..factors.rows.rows() {
        let (own, mut cells) = (&factors.rows.padded_row(row)[..size.1], x.layout().cells(row));
        let pull = &mut sums.pull.padded_row_mut(row)[..size.1];
        let mut loss = Pack::zero(isa);
        if cells.is_empty() {
            continue;
        }
        // One batch ahead, so that its loads and sums overlap with this one's division.
        let mut batch = reader.batch(isa, &cells, own, factors.columns, size);
        loop {
            let slopes = terms.slopes(batch.x, batch.y);
            if losses.is_some() {
                loss += terms.loss(batch.x, if PUSH { batch.y } else { Pack::zero(isa) }, slopes);
            }
            cells.start += Pack::<T, S>::LANES;
            let next = if cells.is_empty() {
                None
            } else {
                Some(reader.batch(isa, &cells, own, factors.columns, size))
            };
            batch.gather(isa, slopes.0, factors.summed, size, pull);
            if PUSH && let Some(push) = &mut sums.push {
                batch.gather(isa, slopes.1, factors.summed, size, push.padded_row_mut(row));
            }
            let Some(next) = next else { break };
            batch = next;
        }
        if let Some(losses) = &mut losses {
            losses[row] += loss.sum();
        }
    }
}

#[inline(always)]
fn scatter_with<T: Real, S: Isa, const PACKS: usize, const PUSH: bool>(
    isa: S,
    terms: Terms,
    factors: CellFactors<T>,
    mut sums: CellSums<T>,
    x: Csr<T>,
    band: &Range<usize>,
) {
    let (lanes, reader) = (Pack::<T, S>::LANES, Reader::new(x));
    let size @ (packs, stride) = registers(isa, factors.columns, PACKS);
    for row in 0..factors.rows.rows() {
        let (own, summed) = (factors.rows.padded_row(row), factors.summed.padded_row(row));
        let mut cells = x.layout().cells_within(row, band);
        while !cells.is_empty() {
            let batch = reader.batch(isa, &cells, own, factors.columns, size);
            let (pull, push) = terms.slopes(batch.x, batch.y);
            let indices = &batch.indices[..cells.len().min(lanes)];
            let spread = {
                #[inline(always)]
                |out: &mut PanelMut<T>, slopes: Pack<T, S>| {
                    let start = out.values_mut().as_mut_ptr();
                    for pack in 0..packs {
                        let summed = Pack::load(isa, &summed[pack * lanes..]);
                        for (&index, &slope) in indices.iter().zip(slopes.lanes()) {
                            let offset = (index as usize - band.start) * stride + pack * lanes;
                            // SAFETY: these sorted indices are within `band`, whose length was
                            // asserted to be the rows of the sums; the lanes are within a row.
                            unsafe {
                                let old = Pack::read(isa, start.add(offset));
                                Pack::splat(isa, slope)
                                    .mul_add(summed, old)
                                    .write(start.add(offset));
                            }
                        }
                    }
                }
            };
            spread(&mut sums.pull, pull);
            if PUSH && let Some(out) = &mut sums.push {
                spread(out, push);
            }
            cells.start += lanes;
        }
    }
}
