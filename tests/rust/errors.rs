//! The failures that the CSR check and cancellation do not cover.
//!
//! `OtherBuild` arises in the Python binding alone, and `tests/test_messages.py` has it.

use crate::support::{random, workers};
use rankfold::exec::Source;
use rankfold::linalg::{Orthonormal, eigen, orthonormalize, singular_vectors};
use rankfold::matrix::Factor;
use rankfold::passes::Describe;
use rankfold::runtime::{Error, ensure_room, expect_shape, zeros};

#[test]
fn a_wrong_shape_is_named() {
    assert!(expect_shape("H", (2, 3), (2, 3)).is_ok());
    let error = expect_shape("H", (3, 2), (2, 3)).unwrap_err();
    assert_eq!(error.to_string(), "H has shape (3, 2), but shape (2, 3) is needed.");
}

#[test]
fn too_much_memory_is_an_error_and_not_an_abort() {
    let error = zeros::<f64>(1 << 57).unwrap_err();
    assert!(error.to_string().starts_with("Cannot allocate 1073741824.0 GiB."), "{error}");
    for (rows, width) in [(1 << 40, 1 << 16), (usize::MAX, 1), (1, usize::MAX), (1 << 61, 8)] {
        assert!(matches!(Factor::<f64>::zeros(rows, width), Err(Error::OutOfMemory { .. })));
    }
    for bytes in [1e18, 1e30, f64::INFINITY] {
        assert!(matches!(ensure_room(bytes), Err(Error::OutOfMemory { .. })));
    }
    assert!(ensure_room(1e7).is_ok());
}

#[test]
fn values_that_are_not_finite_stop_the_algebra() {
    for bad in [f64::NAN, f64::INFINITY] {
        let (mut a, workers) = (random::<f64>(4, 4, 0), &workers(1));
        a[(2, 1)] = bad;
        assert!(matches!(eigen(a.view(), workers), Err(Error::NotFinite { .. })));
        assert!(matches!(singular_vectors(a.view(), workers), Err(Error::NotFinite { .. })));
        let outcome = orthonormalize(&mut a, &[], Orthonormal::Fully, workers);
        assert!(matches!(outcome, Err(Error::NotFinite { .. })));
    }
}

#[test]
fn a_remote_source_refuses_local_jobs_and_damaged_answers() {
    let cut_short = |request: &[u8]| Ok(request.to_vec());
    let mut source = Source::remote((5, 3), &cut_short, workers(1));
    let error = source.cpu_block("Restarting").err().unwrap();
    assert_eq!(error.to_string(), "Restarting needs the whole matrix in memory.");
    assert!(matches!(source.run(&Describe::default()), Err(Error::Message(_))));
}

#[test]
fn a_factor_travels_whole_or_not_at_all() {
    let factor = random::<f32>(3, 5, 0);
    let mut bytes = postcard::to_stdvec(&factor).unwrap();
    let arrived: Factor<f32> = postcard::from_bytes(&bytes).unwrap();
    assert_eq!((arrived.shape(), arrived.view().values()), ((3, 5), factor.view().values()));
    bytes[0] += 1;
    assert!(postcard::from_bytes::<Factor<f32>>(&bytes).is_err());
}
