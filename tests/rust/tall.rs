//! Algebra on tall matrices, above all where they have lost rank.

use crate::support::{assert_close, on_any_threads, random, to_array, workers};
use ndarray::{Array2, Axis, concatenate};
use rankfold::linalg::{self, Orthonormal, inner, orthonormalize, product};
use rankfold::matrix::Factor;
use rankfold::runtime::Real;

/// Orthonormalizes `block` against `basis`, and checks that together they span what they did.
fn check_orthonormalize<T: Real>(block: &Factor<T>, basis: Option<&Factor<T>>) -> Factor<T> {
    let (mut q, panels) = (block.clone(), Vec::from_iter(basis.map(Factor::view)));
    orthonormalize(&mut q, &panels, Orthonormal::Fully, &workers(2)).unwrap();

    let basis = basis.map_or(Array2::zeros((block.rows(), 0)), to_array);
    let all = concatenate![Axis(1), basis, to_array(&q)];
    assert_close::<T>(&all.t().dot(&all), &Array2::eye(all.ncols()), 500.0);
    let block = to_array(block);
    assert_close::<T>(&all.dot(&all.t().dot(&block)), &block, 500.0);
    q
}

fn check_lost_rank<T: Real>() {
    for (rows, width) in [(6, 6), (50, 6), (3000, 21)] {
        let full = random::<T>(rows, width, 1);
        let at = |i, j| full[(i, j)].wide();
        let blocks: [&dyn Fn(usize, usize) -> f64; 7] = [
            &at,
            &|_, _| 0.0,
            &|_, _| 1.0,
            &|i, j| if j == 2 { 0.0 } else { at(i, j) },
            &|i, j| at(i, j % 2),
            &|i, j| at(i, 0) + at(i, j) * 0.01_f64.powi(j.min(9).try_into().unwrap()),
            &|i, j| if i < 2 { at(i, j) } else { 0.0 },
        ];
        for entry in blocks {
            check_orthonormalize(&Factor::<T>::from_fn(rows, width, entry).unwrap(), None);
        }
    }
}

#[test]
fn lost_rank_is_made_up_with_new_directions() {
    check_lost_rank::<f32>();
    check_lost_rank::<f64>();
}

fn check_basis<T: Real>() {
    for rows in [9, 400] {
        let basis = check_orthonormalize(&random::<T>(rows, 5, 1), None);
        check_orthonormalize(&random(rows, 4, 2), Some(&basis));
        check_orthonormalize(&basis.select(&[3, 0, 0, 1]).unwrap(), Some(&basis));
    }
}

#[test]
fn a_block_leaves_the_basis_even_if_it_starts_within_it() {
    check_basis::<f32>();
    check_basis::<f64>();
}

/// A threshold that grew with the number of rows would drop this column.
#[test]
fn a_faint_direction_survives_in_single_precision() {
    let (rows, noise) = (100_000, random::<f64>(100_000, 2, 1));
    let entry = |i, j| noise[(i, 0)] + if j == 1 { 1e-3 * noise[(i, 1)] } else { 0.0 };
    let q = check_orthonormalize(&Factor::<f32>::from_fn(rows, 2, entry).unwrap(), None);
    let (q, noise) = (to_array(&q), to_array(&noise));
    let faint = noise.column(1);
    assert!(q.column(1).dot(&faint) > 0.999 * faint.dot(&faint).sqrt());
}

#[test]
fn results_are_right_and_have_the_same_bits_on_any_threads() {
    let (a, small) = (random::<f32>(20_011, 19, 1), random::<f64>(19, 7, 2));
    let [gram, combined, _, _] = on_any_threads(|threads| {
        let workers = &workers(threads);
        let mut q = linalg::random::<f32>(a.rows(), 19, 3, workers).unwrap();
        let drawn = to_array(&q);
        orthonormalize(&mut q, &[], Orthonormal::Fully, workers).unwrap();
        let gram = inner(a.view(), a.view(), workers).unwrap();
        let combined = product(a.view(), &small, workers).unwrap();
        [to_array(&gram), to_array(&combined), drawn, to_array(&q)]
    });
    let a = to_array(&a);
    assert_close::<f32>(&gram, &a.t().dot(&a), 20.0);
    assert_close::<f32>(&combined, &a.dot(&to_array(&small)), 20.0);
}
