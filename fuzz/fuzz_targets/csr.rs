//! Any triple is refused or accepted as the plain rules say, and what is accepted is safe to give
//! to the transpose and to the kernels that index without checks.

#![no_main]

use libfuzzer_sys::fuzz_target;
use rankfold::kernels::{
    EntryFactors, EntrySums, gather, gather_and_scatter, gather_terms, scatter, scatter_terms,
};
use rankfold::matrix::{Csr, Factor, MAX_DIMENSION, check, transpose};
use rankfold::model::{Divergence, Terms};
use rankfold::runtime::{Real, Workers};
use std::collections::BTreeMap;
use std::ops::Range;

use libfuzzer_sys::arbitrary::{Result, Unstructured};

/// A wider matrix is only checked, since its factors would be large.
const MAX_COLUMNS: usize = 300;

/// The value at each row and column.
type Entries = BTreeMap<(usize, usize), f64>;

struct Triple {
    shape: [i64; 2],
    pointers: Vec<i64>,
    indices: Vec<i64>,
    /// Small whole numbers, so that repeats add up exactly.
    values: Vec<u8>,
}

impl Triple {
    /// A valid triple with up to three arbitrary changes: raw arrays would seldom reach a kernel.
    fn draw(bytes: &mut Unstructured) -> Result<Self> {
        let shape = [bytes.int_in_range(0..=24)?, bytes.int_in_range(0..=MAX_COLUMNS as i64)?];
        let mut changes = Vec::new();
        for _ in 0..bytes.int_in_range(0..=3)? {
            changes.push((bytes.int_in_range(0..=6)?, bytes.arbitrary::<u16>()?, number(bytes)?));
        }
        let mut x = Self { shape, pointers: vec![0], indices: Vec::new(), values: Vec::new() };
        for _ in 0..shape[0] {
            let (start, is_sorted) = (x.indices.len(), bytes.arbitrary()?);
            for _ in 0..bytes.int_in_range(0..=40)? {
                x.indices.push(bytes.int_in_range(0..=(shape[1] - 1).max(0))?);
                x.values.push(bytes.int_in_range(0..=15)?);
            }
            if is_sorted {
                x.indices[start..].sort_unstable();
            }
            x.pointers.push(x.indices.len() as i64);
        }
        for (kind, place, number) in changes {
            x.change(kind, place.into(), number);
        }
        Ok(x)
    }

    fn change(&mut self, kind: u8, place: usize, number: i64) {
        let replace = |array: &mut [i64]| {
            if let Some(place) = place.checked_rem(array.len()) {
                array[place] = number;
            }
        };
        match kind {
            0 => replace(&mut self.shape),
            1 => replace(&mut self.pointers),
            2 => replace(&mut self.indices),
            3 => self.pointers.resize(place % (self.pointers.len() + 2), number),
            4 => self.indices.resize(place % (self.indices.len() + 2), number),
            5 => self.values.resize(place % (self.values.len() + 2), 1),
            _ => self.pointers.reverse(),
        }
    }

    /// The matrix, if the triple is valid.
    fn entries(&self) -> Option<Entries> {
        let Self { shape, pointers, indices, values } = self;
        let is_valid = shape.iter().all(|side| (0..=MAX_DIMENSION).contains(side))
            && pointers.len() as i64 == shape[0] + 1
            && pointers[0] == 0
            && pointers.is_sorted()
            && pointers.last() == Some(&(indices.len() as i64))
            && values.len() == indices.len()
            && indices.iter().all(|index| (0..shape[1]).contains(index));
        is_valid.then(|| {
            let mut entries = Entries::new();
            for (row, ends) in pointers.windows(2).enumerate() {
                for entry in ends[0] as usize..ends[1] as usize {
                    *entries.entry((row, indices[entry] as usize)).or_default() +=
                        f64::from(values[entry]);
                }
            }
            entries
        })
    }
}

/// A small number, one near a limit of the integer types, or any at all.
fn number(bytes: &mut Unstructured) -> Result<i64> {
    let base = *bytes.choose(&[0, 0, 0, 1 << 31, 1 << 32, -(1 << 32), i64::MAX])?;
    let offset =
        if bytes.ratio(1, 8)? { bytes.arbitrary()? } else { bytes.arbitrary::<i8>()?.into() };
    Ok(base.wrapping_add(offset))
}

/// Compares in order too, so that each row must be sorted and free of repeats.
fn assert_holds<T: Real>(x: Csr<T>, entries: &Entries) {
    let found = (0..x.layout().shape().0).flat_map(|row| {
        let (columns, values) = x.row(row);
        columns.columns().zip(values).map(move |(j, value)| ((row, j), value.wide()))
    });
    assert!(found.eq(entries.iter().map(|(&place, &value)| (place, value))));
}

/// Asserts that row i of `found` is the sum, over the terms `(i, j, c)`, of c times `factor[j]`.
fn assert_product<T: Real>(
    found: &Factor<T>,
    terms: impl Iterator<Item = (usize, usize, f64)>,
    factor: &Factor<T>,
) {
    let stride = found.view().stride();
    let mut expected = vec![0.0; found.rows() * stride];
    for (i, j, coefficient) in terms {
        for (sum, entry) in expected[i * stride..].iter_mut().zip(factor.row(j)) {
            *sum += coefficient * entry.wide();
        }
    }
    for (found, expected) in found.view().values().iter().zip(expected) {
        // No term is negative, so nothing cancels.
        assert!((found.wide() - expected).abs() <= 1000.0 * T::epsilon().wide() * expected);
    }
}

fn run_kernels<T: Real>(x: Csr<T>, entries: &Entries, k: usize, band: &Range<usize>, beta: f64) {
    let (rows, columns) = x.layout().shape();
    let factor = |rows| Factor::<T>::from_fn(rows, k, |i, a| (1 + (3 * i + a) % 7) as f64).unwrap();
    let (w, h, zeros) = (factor(rows), factor(columns), |rows| Factor::zeros(rows, k).unwrap());
    let model = |i, j| w.row(i).iter().zip(h.row(j)).map(|(&w, &h)| (w * h).wide()).sum::<f64>();
    // For each entry: x, its numerator and its denominator.
    let terms = Vec::from_iter(entries.iter().map(|(&(i, j), &x)| {
        let y = model(i, j);
        (i, j, [x, x * y.powf(beta - 2.0), y.powf(beta - 1.0)])
    }));
    let by_row = |which: usize| terms.iter().map(move |&(i, j, all)| (i, j, all[which]));
    let by_column = |which| {
        by_row(which).filter(|(_, j, _)| band.contains(j)).map(|(i, j, c)| (j - band.start, i, c))
    };

    let (mut gathered, mut scattered) = (zeros(rows), zeros(band.len()));
    gather(gathered.view_mut(), x, h.view());
    assert_product(&gathered, by_row(0), &h);
    scatter(scattered.view_mut(), x, band, w.view());
    assert_product(&scattered, by_column(0), &w);

    let (mut both, mut scores) = (zeros(columns), vec![T::zero(); h.view().stride()]);
    gather_and_scatter(both.view_mut(), (x, None), h.view(), None, &mut scores);
    assert_product(&both, by_row(0).map(|(i, j, x)| (j, i, x)), &gathered);

    // Kullback-Leibler has a kernel of its own, without denominators.
    let (loss, has_denominator) = (Terms::exact::<T>(Divergence::of(beta)), beta != 1.0);
    let factors = EntryFactors { rows: w.view(), columns: h.view(), summed: [h.view(); 2] };
    let (mut numerator, mut denominator) = (zeros(rows), zeros(rows));
    let sums = EntrySums {
        numerator: numerator.view_mut(),
        denominator: has_denominator.then(|| denominator.view_mut()),
    };
    gather_terms(loss, x.into(), factors, sums, Some(&mut vec![0.0; rows]));
    assert_product(&numerator, by_row(1), &h);
    assert_product(&denominator, by_row(2).filter(|_| has_denominator), &h);

    let (mut numerator, mut denominator) = (zeros(band.len()), zeros(band.len()));
    let sums = EntrySums {
        numerator: numerator.view_mut(),
        denominator: has_denominator.then(|| denominator.view_mut()),
    };
    scatter_terms(loss, x.into(), band, EntryFactors { summed: [w.view(); 2], ..factors }, sums);
    assert_product(&numerator, by_column(1), &w);
    assert_product(&denominator, by_column(2).filter(|_| has_denominator), &w);
}

fn run<T: Real>(bytes: &mut Unstructured) -> Result<()> {
    let (k, beta) = (bytes.int_in_range(1..=140)?, *bytes.choose(&[1.0, 0.0, 1.3, 2.0])?);
    let cuts: [u16; 3] = bytes.arbitrary()?;
    let (triple, workers) = (Triple::draw(bytes)?, &Workers::new(1, None));
    let values = Vec::from_iter(triple.values.iter().map(|&value| T::of(value.into())));

    let checked = check(triple.shape, &triple.pointers, &triple.indices, &values, workers);
    let entries = triple.entries();
    assert_eq!(checked.is_ok(), entries.is_some());
    let (Ok((pattern, sorted)), Some(entries)) = (checked, entries) else { return Ok(()) };
    let x = Csr::new(pattern.layout(), sorted.as_ref().unwrap_or(&values)).unwrap();
    assert_holds(x, &entries);

    let (rows, columns) = x.layout().shape();
    if columns <= MAX_COLUMNS {
        // A block may be any rows of the checked matrix.
        let first = usize::from(cuts[0]) % (rows + 1);
        let x = x.slice_rows(first..rows);
        let entries = entries.range((first, 0)..).map(|(&(i, j), &x)| ((i - first, j), x));
        let (pattern, values) = transpose(x, workers).unwrap();
        let turned = entries.clone().map(|((i, j), x)| ((j, i), x)).collect();
        assert_holds(Csr::new(pattern.layout(), &values).unwrap(), &turned);

        let [a, b] = [cuts[1], cuts[2]].map(|cut| usize::from(cut) % (columns + 1));
        run_kernels(x, &entries.collect(), k, &(a.min(b)..a.max(b)), beta);
    }
    Ok(())
}

fuzz_target!(|bytes: &[u8]| {
    let bytes = &mut Unstructured::new(bytes);
    let outcome = if bytes.arbitrary() == Ok(true) { run::<f32>(bytes) } else { run::<f64>(bytes) };
    outcome.expect("a short input is padded with zeros");
});
