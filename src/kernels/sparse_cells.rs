//! The slopes of a β-divergence over a sparse matrix's stored cells, in one visit to each.
//!
//! Cells go a register at a time: their dot products are reduced together, so that one vector
//! division and one vector logarithm serve them all.

use super::cells::{Terms, unobserved};
use crate::matrix::{Csr, Panel, PanelMut};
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

/// Calls `$kernel` with the registers of a row as a literal where that pays.
macro_rules! specialised {
    ($kernel:ident($isa:ident, $terms:ident, $factors:ident, $sums:ident, $($rest:expr),*)) => {{
        let packs = packs($isa, $factors.rows);
        let counts = Terms { beta: 1.0, ..$terms };
        match ($sums.push.is_some(), packs) {
            (false, 1) => $kernel::<_, _, false>($isa, 1, counts, $factors, $sums, $($rest),*),
            (false, 2) => $kernel::<_, _, false>($isa, 2, counts, $factors, $sums, $($rest),*),
            (false, _) => $kernel::<_, _, false>($isa, packs, counts, $factors, $sums, $($rest),*),
            (true, _) => $kernel::<_, _, true>($isa, packs, $terms, $factors, $sums, $($rest),*),
        }
    }};
}

#[inline(always)]
fn packs<T: Real, S: Isa>(_: S, factor: Panel<T>) -> usize {
    factor.width().div_ceil(Pack::<T, S>::LANES)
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
struct Batch<T, S: Isa> {
    /// Where each cell's row starts in a factor of the columns.
    offsets: [usize; MAX_LANES],
    x: Pack<T, S>,
    y: Pack<T, S>,
}

impl<T: Real, S: Isa> Batch<T, S> {
    const LANES: usize = Pack::<T, S>::LANES;

    /// The first cells of `cells`, which belong to the row whose factor is `own`.
    #[inline(always)]
    fn new(
        isa: S,
        packs: usize,
        x: Csr<T>,
        cells: Range<usize>,
        own: &[T],
        columns: Panel<T>,
    ) -> Self {
        let (indices, values) = x.at(cells.start..x.layout().stored());
        let mut offsets = [0; MAX_LANES];
        // Reading on into the next row is faster than a partial copy.
        if indices.len() >= Self::LANES {
            for lane in 0..Self::LANES {
                offsets[lane] = indices[lane] as usize * columns.stride();
            }
        } else {
            for lane in 0..Self::LANES {
                offsets[lane] = indices[lane.min(indices.len() - 1)] as usize * columns.stride();
            }
        }
        let mut products = [Pack::zero(isa); MAX_LANES];
        for pack in 0..packs {
            let own = Pack::load(isa, &own[pack * Self::LANES..]);
            let start = columns.values().as_ptr().wrapping_add(pack * Self::LANES);
            for lane in 0..Self::LANES {
                // SAFETY: a checked index is below the columns of `x`, asserted to be the rows of
                // `columns`, and `packs` registers fit in a padded row.
                let other = unsafe { Pack::read(isa, start.add(offsets[lane])) };
                products[lane] =
                    if pack == 0 { own * other } else { own.mul_add(other, products[lane]) };
            }
        }
        let x = Pack::load_converted(isa, values).first(cells.len(), unobserved(isa));
        Self { offsets, x, y: Pack::sums(products) }
    }

    /// Adds the cells' rows of `summed`, each times its lane of `slopes`, to `target`.
    #[inline(always)]
    fn gather(&self, isa: S, packs: usize, slopes: Pack<T, S>, summed: Panel<T>, target: &mut [T]) {
        // Through memory: a broadcast is then a load, and leaves the shuffle units to the sums.
        let slopes = std::hint::black_box(&slopes).lanes();
        for pack in 0..packs {
            let start = summed.values().as_ptr().wrapping_add(pack * Self::LANES);
            let mut chains = [Pack::zero(isa); 2];
            for lane in 0..Self::LANES {
                // SAFETY: as in `new`; `summed` was asserted to have the shape of `columns`.
                let other = unsafe { Pack::read(isa, start.add(self.offsets[lane])) };
                chains[lane % 2] = Pack::splat(isa, slopes[lane]).mul_add(other, chains[lane % 2]);
            }
            let target = &mut target[pack * Self::LANES..];
            (Pack::load(isa, target) + (chains[0] + chains[1])).store(target);
        }
    }
}

#[inline(always)]
fn gather_with<T: Real, S: Isa, const PUSH: bool>(
    isa: S,
    packs: usize,
    terms: Terms,
    factors: CellFactors<T>,
    mut sums: CellSums<T>,
    x: Csr<T>,
    mut losses: Option<&mut [f64]>,
) {
    for row in 0..factors.rows.rows() {
        let (own, mut cells) = (factors.rows.padded_row(row), x.layout().cells(row));
        let pull = sums.pull.padded_row_mut(row);
        let mut loss = Pack::zero(isa);
        while !cells.is_empty() {
            let batch = Batch::new(isa, packs, x, cells.clone(), own, factors.columns);
            let slopes = terms.slopes(batch.x, batch.y);
            batch.gather(isa, packs, slopes.0, factors.summed, pull);
            if PUSH && let Some(push) = &mut sums.push {
                batch.gather(isa, packs, slopes.1, factors.summed, push.padded_row_mut(row));
            }
            if losses.is_some() {
                loss += terms.loss(batch.x, if PUSH { batch.y } else { Pack::zero(isa) }, slopes);
            }
            cells.start += Pack::<T, S>::LANES;
        }
        if let Some(losses) = &mut losses {
            losses[row] += loss.sum();
        }
    }
}

#[inline(always)]
fn scatter_with<T: Real, S: Isa, const PUSH: bool>(
    isa: S,
    packs: usize,
    terms: Terms,
    factors: CellFactors<T>,
    mut sums: CellSums<T>,
    x: Csr<T>,
    band: &Range<usize>,
) {
    let lanes = Pack::<T, S>::LANES;
    for row in 0..factors.rows.rows() {
        let (own, summed) = (factors.rows.padded_row(row), factors.summed.padded_row(row));
        let mut cells = x.layout().cells_within(row, band);
        while !cells.is_empty() {
            let batch = Batch::new(isa, packs, x, cells.clone(), own, factors.columns);
            let (pull, push) = terms.slopes(batch.x, batch.y);
            let (indices, _) = x.at(cells.start..cells.end.min(cells.start + lanes));
            let spread = {
                #[inline(always)]
                |out: &mut PanelMut<T>, slopes: Pack<T, S>| {
                    let (stride, start) = (out.stride(), out.values_mut().as_mut_ptr());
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
