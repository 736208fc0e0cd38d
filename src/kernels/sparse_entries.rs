//! The gradient of a β-divergence over a sparse matrix's stored entries, in one visit to each.
//!
//! Entries go a register at a time: their dot products are reduced together, so that one vector
//! division and one vector logarithm serve them all.

use super::entries::unobserved;
use super::indexed::{Width, with_width};
use crate::matrix::{Csr, Index, Indices, Panel, PanelMut, Weighted, with_indices};
use crate::model::{Divergence, Terms};
use crate::runtime::{Real, Split, steps};
use crate::simd::{Isa, MAX_LANES, Pack, dispatch};
use std::ops::Range;

/// Entries whose gradient is found before any is used, so that the sums and the division of one
/// register overlap with the loads of the next. Their rows stay in the first-level cache meanwhile.
const RUN: usize = 64;

/// The factors whose rows meet in an entry: y = `rows[i]` · `columns[j]`.
#[derive(Clone, Copy)]
pub struct EntryFactors<'a, T> {
    pub rows: Panel<'a, T>,
    pub columns: Panel<'a, T>,
    /// What the numerators and the denominators multiply: `columns` in a gather and `rows` in a
    /// scatter, or other factors with as many rows.
    pub summed: [Panel<'a, T>; 2],
}

/// Where the products of the gradient with a factor go.
pub struct EntrySums<'a, T> {
    pub numerator: PanelMut<'a, T>,
    /// None when unstored entries are observed zeros under Kullback-Leibler: every denominator is then 1,
    /// and the losses leave out the sum of y, which the factors' column sums give.
    pub denominator: Option<PanelMut<'a, T>>,
}

impl<T: Real> EntrySums<'_, T> {
    /// The numerators' panel, then the denominators' if there is one.
    pub fn each(&mut self) -> impl Iterator<Item = PanelMut<'_, T>> {
        std::iter::once(self.numerator.reborrow())
            .chain(self.denominator.as_mut().map(PanelMut::reborrow))
    }

    pub fn clear(&mut self) {
        self.each().for_each(|mut panel| panel.clear());
    }

    pub fn reborrow(&mut self) -> EntrySums<'_, T> {
        let denominator = self.denominator.as_mut().map(PanelMut::reborrow);
        EntrySums { numerator: self.numerator.reborrow(), denominator }
    }
}

impl<T: Real> Split for EntrySums<'_, T> {
    fn take_rows(&mut self, count: usize) -> Self {
        let denominator = self.denominator.take_rows(count);
        Self { numerator: self.numerator.take_rows(count), denominator }
    }
}

/// Calls `$kernel` with a literal β and width for Kullback-Leibler, and with neither otherwise.
macro_rules! specialised {
    ($kernel:ident($isa:ident, $terms:ident, $factors:ident, $sums:ident, $($rest:expr),*)) => {
        if $sums.denominator.is_some() {
            let width = Width::<0>::of($isa, $factors.columns);
            $kernel::<_, _, _, true>($isa, width, $terms, $factors, $sums, $($rest),*)
        } else {
            with_width!($isa, $factors.columns, width => {
                let counts = Terms { divergence: Divergence::KullbackLeibler, ..$terms };
                $kernel::<_, _, _, false>($isa, width, counts, $factors, $sums, $($rest),*)
            })
        }
    };
}

/// For sums of `rows` rows, of factors with `summed_rows`.
fn assert_shapes<T: Real>(
    x: Weighted<Csr<T>>,
    factors: EntryFactors<T>,
    sums: &EntrySums<T>,
    (rows, summed_rows): (usize, usize),
) {
    let (width, [first, second]) = (factors.rows.width(), factors.summed);
    assert_eq!(x.values.layout().shape(), (factors.rows.rows(), factors.columns.rows()));
    assert!(x.weights.is_none_or(|weights| weights.values().len() == x.values.values().len()));
    assert!(x.weights.is_none() || sums.denominator.is_some());
    assert!(factors.columns.width() == width && first.shape() == (summed_rows, width));
    assert!(sums.numerator.shape() == (rows, width) && second.rows() == summed_rows);
    assert!(sums.denominator.as_ref().is_none_or(|sums| sums.shape() == (rows, second.width())));
}

/// Adds to row i of the sums the gradient of row i of `x` times `summed`, and its loss to `losses`.
pub fn gather_terms<T: Real>(
    terms: Terms,
    x: Weighted<Csr<T>>,
    factors: EntryFactors<T>,
    sums: EntrySums<T>,
    losses: Option<&mut [f64]>,
) {
    assert_shapes(x, factors, &sums, (factors.rows.rows(), factors.columns.rows()));
    dispatch!(isa => specialised!(gather_with(isa, terms, factors, sums, x, losses)));
}

/// Adds to the sums, for each column in `band`, its gradient times `summed`, in the order of the
/// rows.
pub fn scatter_terms<T: Real>(
    terms: Terms,
    x: Weighted<Csr<T>>,
    band: &Range<usize>,
    factors: EntryFactors<T>,
    sums: EntrySums<T>,
) {
    assert_shapes(x, factors, &sums, (band.len(), factors.rows.rows()));
    dispatch!(isa => specialised!(scatter_with(isa, terms, factors, sums, x, band)));
}

/// Finds the gradient of a matrix's entries, a run at a time.
struct Gradient<'a, T> {
    x: Csr<'a, T>,
    weights: Option<&'a [T]>,
    /// A register reads on into the next row, which is faster than a partial copy. Only the entries
    /// from here on, which have too few after them, come from a padded copy.
    last: usize,
    last_indices: [u32; 2 * MAX_LANES],
    last_values: [T; 2 * MAX_LANES],
    numerators: [T; RUN],
    denominators: [T; RUN],
}

impl<'a, T: Real> Gradient<'a, T> {
    fn new(Weighted { values: x, weights }: Weighted<Csr<'a, T>>) -> Self {
        let last = x.layout().stored().saturating_sub(MAX_LANES);
        let (indices, values) = x.at(last..x.layout().stored());
        // A matrix with any entry has a column 0.
        let (mut last_indices, mut last_values) = ([0; 2 * MAX_LANES], [T::zero(); 2 * MAX_LANES]);
        with_indices!(indices, all => for (copy, at) in last_indices.iter_mut().zip(all) {
            *copy = at.at() as u32;
        });
        last_values[..values.len()].copy_from_slice(values);
        Self {
            x,
            weights: weights.map(|weights| weights.values()),
            last,
            last_indices,
            last_values,
            numerators: [T::zero(); RUN],
            denominators: [T::zero(); RUN],
        }
    }

    /// Fills `numerators`, and `denominators` if `DENOMINATOR`, for a run of the row whose factor is `own`.
    /// `columns` must have been asserted to have a row for each column of `x`.
    #[inline(always)]
    fn find<S: Isa, const KNOWN: usize, const DENOMINATOR: bool>(
        &mut self,
        (isa, width, terms): (S, Width<KNOWN>, Terms),
        run: &Range<usize>,
        (own, columns): (&[T], Panel<T>),
        mut loss: Option<&mut Pack<T, S>>,
    ) {
        for at in (0..run.len()).step_by(Pack::<T, S>::LANES) {
            let (indices, values) = match (run.start + at).checked_sub(self.last) {
                None => self.x.at(run.start + at..run.start + at + MAX_LANES),
                Some(at) => (Indices::Wide(&self.last_indices[at..]), &self.last_values[at..]),
            };
            // SAFETY: a checked index is below the columns of `x`, which `assert_shapes` found to
            // be the rows of `columns`, whose width this is.
            let y = unsafe { width.dots(isa, own, indices, columns) };
            let x = Pack::load(isa, values).first(run.len() - at, unobserved(isa));
            let mut weight = None;
            if DENOMINATOR && let Some(weights) = self.weights {
                weight = Some(Pack::load_converted(isa, &weights[run.start + at..]));
            }
            let entries = terms.at(x, weight, y);
            let gradient = entries.gradient();
            if let Some(loss) = &mut loss {
                **loss += entries.loss(if DENOMINATOR { y } else { Pack::zero(isa) });
            }
            gradient.0.store(&mut self.numerators[at..]);
            if DENOMINATOR {
                gradient.1.store(&mut self.denominators[at..]);
            }
        }
    }
}

#[inline(always)]
fn gather_with<T: Real, S: Isa, const KNOWN: usize, const DENOMINATOR: bool>(
    isa: S,
    width: Width<KNOWN>,
    terms: Terms,
    factors: EntryFactors<T>,
    mut sums: EntrySums<T>,
    x: Weighted<Csr<T>>,
    mut losses: Option<&mut [f64]>,
) {
    let (mut gradient, x) = (Gradient::new(x), x.values);
    let second_width = Width::<0>::of(isa, factors.summed[1]);
    for row in 0..factors.rows.rows() {
        let (rows, mut loss) = ((factors.rows.padded_row(row), factors.columns), Pack::zero(isa));
        for run in steps(x.layout().entries(row), RUN) {
            gradient.find::<S, KNOWN, DENOMINATOR>(
                (isa, width, terms),
                &run,
                rows,
                losses.is_some().then_some(&mut loss),
            );
            let (indices, _) = x.at(run);
            // SAFETY: as in `find`; both `summed` were asserted to have the rows of `columns`,
            // and the widths are theirs.
            unsafe {
                width.gather(
                    isa,
                    sums.numerator.padded_row_mut(row),
                    (indices, &gradient.numerators),
                    factors.summed[0],
                );
                if DENOMINATOR && let Some(denominator) = &mut sums.denominator {
                    second_width.gather(
                        isa,
                        denominator.padded_row_mut(row),
                        (indices, &gradient.denominators),
                        factors.summed[1],
                    );
                }
            }
        }
        if let Some(losses) = &mut losses {
            losses[row] += loss.sum();
        }
    }
}

#[inline(always)]
fn scatter_with<T: Real, S: Isa, const KNOWN: usize, const DENOMINATOR: bool>(
    isa: S,
    width: Width<KNOWN>,
    terms: Terms,
    factors: EntryFactors<T>,
    mut sums: EntrySums<T>,
    x: Weighted<Csr<T>>,
    band: &Range<usize>,
) {
    let (mut gradient, x) = (Gradient::new(x), x.values);
    let second_width = Width::<0>::of(isa, factors.summed[1]);
    for row in 0..factors.rows.rows() {
        let rows = (factors.rows.padded_row(row), factors.columns);
        let summed = [factors.summed[0].padded_row(row), factors.summed[1].padded_row(row)];
        for run in steps(x.layout().entries_within(row, band), RUN) {
            gradient.find::<S, KNOWN, DENOMINATOR>((isa, width, terms), &run, rows, None);
            let (indices, _) = x.at(run);
            // SAFETY: these sorted indices are within `band`, asserted to be the rows of the sums,
            // which have these widths.
            unsafe {
                width.scatter(
                    isa,
                    &mut sums.numerator,
                    band.start,
                    (indices, &gradient.numerators),
                    summed[0],
                );
                if DENOMINATOR && let Some(denominator) = &mut sums.denominator {
                    second_width.scatter(
                        isa,
                        denominator,
                        band.start,
                        (indices, &gradient.denominators),
                        summed[1],
                    );
                }
            }
        }
    }
}
