//! A block's products and moments in other units and with weights, against a dense copy's.

use crate::support::{Triple, assert_close, on_any_threads, random, signed, to_array, workers};
use ndarray::{Array1, Array2, Axis, ShapeBuilder};
use rankfold::exec::cpu::Block;
use rankfold::exec::{Moments, Source};
use rankfold::matrix::{Factor, Matrix, Storage};
use rankfold::model::Scaling;
use rankfold::passes::Covariance;
use rankfold::runtime::Real;
use std::borrow::Cow;

const WIDTH: usize = 11;

/// What is done to a matrix, and the dense result of it.
struct Setting {
    scaling: Scaling,
    weights: Option<Vec<f64>>,
    x: Array2<f64>,
    weighted: Array2<f64>,
}

/// Calls `test` on a matrix in each storage: plain, shifted mildly, and shifted, scaled and
/// weighted.
fn for_each_form(rows: usize, columns: usize, test: impl Fn(Matrix, &Setting)) {
    let sparse = Triple::random(rows, signed(columns), columns).check(1).unwrap();
    let dense = sparse.to_sprs().to_dense();
    let single = Array2::from_shape_fn(dense.dim().f(), |entry| dense[entry] as f32);

    let draw =
        |count, seed| Vec::from_iter(random::<f64>(1, count, seed).row(0).iter().map(|x| x + 1.5));
    let (offset, gain, weights) = (draw(columns, 1), draw(columns, 2), draw(rows, 3));
    let x = (&dense - Array1::from(offset.clone())) * Array1::from(gain.clone()) * 0.5;
    let weighted = &x * Array1::from(weights.clone()).insert_axis(Axis(1));
    let centred = &dense - Array1::from(offset.clone());
    let mild = Setting {
        scaling: Scaling { is_offset_mild: true, ..Scaling::new(Some(offset.clone()), None) },
        weights: Some(weights.clone()),
        weighted: &centred * Array1::from(weights.clone()).insert_axis(Axis(1)),
        x: centred,
    };
    let scaling = Scaling { factor: 0.5, ..Scaling::new(Some(offset), Some(gain)) };
    for setting in [
        Setting {
            scaling: Scaling::default(),
            weights: None,
            x: dense.clone(),
            weighted: dense.clone(),
        },
        mild,
        Setting { scaling, weights: Some(weights), x, weighted },
    ] {
        test(Matrix::Double(Storage::Sparse(sparse.view())), &setting);
        test(Matrix::Double(Storage::Dense(dense.view())), &setting);
        test(Matrix::Single(Storage::Dense(single.view())), &setting);
    }
}

fn check_round_trip<T: Real>(matrix: Matrix, setting: &Setting) {
    let (rows, columns) = matrix.shape();
    let v = random::<T>(columns, WIDTH, 4);
    let expected = setting.x.dot(&to_array(&v));
    // A sparse block scatters unless it is read often, and then gathers from its transpose.
    for is_read_often in [false, true] {
        let [product, back] = on_any_threads(|threads| {
            let mut block = Block::new(matrix, setting.weights.as_deref(), workers(threads));
            let scaling = &setting.scaling;
            let x = if is_read_often { block.read_often(scaling) } else { block.read(scaling) };
            let stale = |rows| Factor::<T>::from_fn(rows, WIDTH, |_, _| f64::NAN).unwrap();
            let (mut product, mut back) = (stale(rows), stale(columns));
            x.unwrap().times_and_back(v.view(), &mut product, Some(&mut back)).unwrap();
            [to_array(&product), to_array(&back)]
        });
        assert_close::<T>(&product, &expected, 100.0);
        assert_close::<T>(&back, &setting.weighted.t().dot(&expected), 100.0);
    }
}

#[test]
fn products_are_right_and_have_the_same_bits_on_any_threads() {
    // Tiny; tall enough to make both products in one visit; wider than a tile.
    for (rows, columns) in [(1, 1), (5, 3), (2501, 70), (131, 1100)] {
        for_each_form(rows, columns, |matrix, setting| {
            check_round_trip::<f32>(matrix, setting);
            check_round_trip::<f64>(matrix, setting);
        });
    }
}

fn check_gram_products<T: Real>(matrix: Matrix, setting: &Setting) {
    let (rows, columns) = matrix.shape();
    let (v, u) = (random::<T>(columns, WIDTH, 4), random::<T>(rows, WIDTH, 5));
    let [of_columns, of_rows] = on_any_threads(|threads| {
        let mut block = Block::new(matrix, setting.weights.as_deref(), workers(threads));
        let (x, mut image) = (block.read_often(&setting.scaling).unwrap(), Factor::default());
        x.gram_times(v.view(), &mut image).unwrap();
        [to_array(&image), to_array(&x.row_gram_times(u.view()).unwrap())]
    });
    let x = &setting.x;
    assert_close::<T>(&of_columns, &setting.weighted.t().dot(&x.dot(&to_array(&v))), 100.0);
    assert_close::<T>(&of_rows, &x.dot(&x.t().dot(&to_array(&u))), 100.0);
}

#[test]
fn gram_products_are_right_and_have_the_same_bits_on_any_threads() {
    // One group of rows; several, on either side; too few entries to afford any.
    for (rows, columns) in [(5, 3), (9001, 70), (70, 9001), (400, 400)] {
        for_each_form(rows, columns, |matrix, setting| {
            check_gram_products::<f32>(matrix, setting);
            check_gram_products::<f64>(matrix, setting);
        });
    }
}

#[test]
fn squared_lengths_are_those_of_the_rows_in_their_scaling() {
    for (rows, columns) in [(5, 3), (2501, 70), (131, 1100)] {
        for_each_form(rows, columns, |matrix, setting| {
            let mut block = Block::new(matrix, None, workers(2));
            let lengths = block.read::<f64>(&setting.scaling).unwrap().squared_lengths().unwrap();
            let expected = (&setting.x * &setting.x).sum_axis(Axis(1)).insert_axis(Axis(1));
            assert_close::<f64>(&Array1::from(lengths).insert_axis(Axis(1)), &expected, 100.0);
        });
    }
}

#[test]
fn a_block_forgets_the_scaling_that_it_was_last_read_in() {
    for_each_form(20, 9, |matrix, setting| {
        let (mut block, v) = (Block::new(matrix, None, workers(1)), random::<f64>(9, WIDTH, 4));
        block.read_often::<f64>(&Scaling { factor: 3.0, ..Scaling::default() }).unwrap();
        let product = block.read(&setting.scaling).unwrap().times(v.view()).unwrap();
        assert_close::<f64>(&to_array(&product), &setting.x.dot(&to_array(&v)), 100.0);
    });
}

#[test]
fn the_covariance_is_right_and_has_the_same_bits_on_any_threads() {
    for (rows, columns) in [(5, 3), (2501, 70), (131, 300)] {
        for_each_form(rows, columns, |matrix, setting| {
            let gram = on_any_threads(|threads| {
                let mut source =
                    Source::local(matrix, setting.weights.as_deref(), &workers(threads));
                let pass =
                    Covariance { scaling: Cow::Borrowed(&setting.scaling), is_single: false };
                to_array(&source.run(&pass).unwrap())
            });
            assert_close::<f64>(&gram, &setting.weighted.t().dot(&setting.x), 100.0);
        });
    }
}

#[test]
fn moments_survive_a_huge_mean() {
    let (deviations, weights) = ([-3.0, 1.0, 0.5], [1.0, 2.0, 2.0]);
    let x = Array2::from_shape_fn((3, 1), |(i, _)| 1e12 + deviations[i]);
    let mut source =
        Source::local(Matrix::Double(Storage::Dense(x.view())), Some(&weights), &workers(1));
    let moments = Moments::of(&mut source, false).unwrap();
    assert_eq!((moments.weight[0], moments.mean[0], moments.scatter[0]), (5.0, 1e12, 11.5));
}
