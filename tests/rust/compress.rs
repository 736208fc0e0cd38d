//! The sparse twin of a dense matrix.

use crate::support::{THREADS, workers};
use ndarray::{Array2, ShapeBuilder, s};
use rankfold::matrix::{Csr, compress};

/// One entry in `period` is not zero, and some of those are NaN.
fn entry(period: usize) -> impl Fn((usize, usize)) -> f32 {
    move |(i, j)| match (31 * i + 17 * j) % (5 * period) {
        0 => f32::NAN,
        rest if rest % period == 0 => rest as f32 - 40.0,
        _ => 0.0,
    }
}

#[test]
fn the_twin_holds_every_entry_other_than_zero_from_any_layout() {
    for shape in [(300, 400), (9, 9000), (9000, 9)] {
        let (by_rows, by_columns) =
            (Array2::from_shape_fn(shape, entry(23)), Array2::from_shape_fn(shape.f(), entry(23)));
        let layouts = [by_rows.view(), by_columns.view(), by_rows.slice(s![..;-1, ..;-1])];
        for (dense, threads) in layouts.into_iter().zip(THREADS) {
            let (pattern, values) = compress(dense, &workers(threads)).unwrap().unwrap();
            let twin = Csr::new(pattern.layout(), &values).unwrap();
            assert_eq!(twin.layout().shape(), shape);
            for (i, row) in dense.outer_iter().enumerate() {
                let expected =
                    (0..).zip(row).filter(|(_, x)| **x != 0.0).map(|(j, x)| (j, x.to_bits()));
                let found = twin
                    .row(i)
                    .0
                    .columns()
                    .zip(twin.row(i).1)
                    .map(|(j, x)| (j as u32, x.to_bits()));
                assert!(found.eq(expected), "row {i}");
            }
        }
    }
}

#[test]
fn a_small_or_well_filled_matrix_gets_no_twin() {
    for (shape, period) in [((30, 40), 23), ((300, 400), 3)] {
        let dense = Array2::from_shape_fn(shape, entry(period));
        assert!(compress(dense.view(), &workers(1)).unwrap().is_none());
    }
}
