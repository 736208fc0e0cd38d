"""The exact solver, through all three estimators, on every route and on awkward spectra."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from rankfold import PCA, OjaPCA, TruncatedSVD
from spectra import (
    FORMS,
    PROMISED,
    assert_close,
    assert_decomposes,
    assert_well_formed,
    centred,
    counts,
    dense,
    signal,
    singular_values,
    sparse_with_spectrum,
    with_spectrum,
)

ESTIMATORS = [TruncatedSVD, PCA, OjaPCA]
DTYPES = [np.float64, np.float32]
#: How to build a matrix, its shape and its rank, for each way in which the solver can go.
ROUTES = {
    "full decomposition": (with_spectrum, (34, 30), 29),
    "small covariance": (with_spectrum, (200, 60), 59),
    "small Gram of rows": (with_spectrum, (60, 200), 59),
    "large covariance": (with_spectrum, (300, 240), 239),
    "large Gram of rows": (with_spectrum, (240, 300), 239),
    "Lanczos on columns": (sparse_with_spectrum, (900, 700), 400),
    "Lanczos on rows": (sparse_with_spectrum, (700, 900), 350),
}
SPECTRA = {
    "falling": lambda i: 1 / (1 + i),
    "repeated 13 times": lambda i: np.where(i < 2, 3.0 - i, np.where(i < 15, 1.5, 0.99**i)),
    "repeated past the cut": lambda i: np.where(i < 25, 2.0, 0.99**i),
    "two levels": lambda i: np.where(i < 18, 2.0, 1.0),
    "clustered": lambda i: np.where(i < 17, 1 - 1e-5 * i, 0.995**i),
    "flat": lambda i: 1 - 1e-4 * i,
    "graded": lambda i: 10 ** (-0.4 * i),
    "one spike": lambda i: np.where(i < 1, 1e5, 0.98**i),
    "deficient": lambda i: np.where(i < 11, 2 - 0.1 * i, 0.0),
}


def seen_by(estimator, X):
    return dense(X) if estimator is TruncatedSVD else centred(X)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("spectrum", SPECTRA)
@pytest.mark.parametrize("route", ROUTES)
def test_known_spectra(route, spectrum, dtype):
    build, shape, rank = ROUTES[route]
    values = SPECTRA[spectrum](np.arange(rank))
    X = build(values, shape)
    for estimator in ESTIMATORS:
        model = estimator(20).fit(X.astype(dtype))
        assert model.components_.dtype == model.singular_values_.dtype == dtype
        assert_decomposes(model, X, values, PROMISED[dtype])


@pytest.mark.parametrize("rank", [3, 12, 20])
def test_components_past_a_deficient_rank_are_orthonormal(rank):
    rng = np.random.default_rng(4)
    X = rng.normal(size=(400, rank)) @ rng.normal(size=(rank, 300))
    model = TruncatedSVD(30).fit(X)
    assert_decomposes(model, X, singular_values(X), 1e-6)
    assert np.count_nonzero(model.singular_values_) == rank


@pytest.mark.parametrize("shape", [(200, 60), (60, 200), (600, 300)])
def test_float32_leaks_nothing_past_the_rank(shape):
    X = with_spectrum(np.geomspace(1, 0.06, 10), shape).astype(np.float32)
    assert np.count_nonzero(PCA(15).fit(X).singular_values_) == 10


@pytest.mark.parametrize("count", [5, 8, 16, 20])
@pytest.mark.parametrize("step", [2e-7, 1e-6])
def test_a_cut_inside_a_tight_cluster_above_a_gap(count, step):
    i = np.arange(300)
    values = np.where(i < 50, 1 - step * i, 0.6 * 0.99**i)
    X = sparse_with_spectrum(values, (800, 600))
    assert_decomposes(TruncatedSVD(count).fit(X), X, values, 1e-6)


@pytest.mark.parametrize("shape", [(1100, 1000), (1000, 1100)])
def test_a_large_dense_matrix_is_searched_without_its_gram_matrix(shape):
    values = 0.9 ** np.arange(60)
    X = with_spectrum(values, shape)
    assert_decomposes(TruncatedSVD(4).fit(X), X, values, 1e-6)
    assert_decomposes(PCA(4).fit(X + 1e6), X, values, 1e-6)


@pytest.mark.parametrize("form", FORMS)
def test_noise_has_no_gap_to_lean_on(form):
    X = np.random.default_rng(0).normal(size=(400, 200))
    assert_decomposes(TruncatedSVD(20).fit(FORMS[form](X)), X, singular_values(X), 1e-6)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (7, 1), (2, 2), (9, 5), (70, 40), (40, 400)])
def test_every_component(estimator, form, shape):
    X = dense(counts(*shape)) + np.eye(*shape)
    model = estimator(min(shape)).fit(FORMS[form](X))
    Z = seen_by(estimator, X)
    assert_decomposes(model, Z, singular_values(Z), 1e-6)
    assert_close(model.inverse_transform(model.transform(X)), X, 1e-9)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("size", [16, 60, 500])
def test_identity(estimator, form, size):
    X = np.eye(size)
    model = estimator(12).fit(FORMS[form](X))
    assert_decomposes(model, seen_by(estimator, X), np.ones(12), 1e-6)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(6, 5), (80, 40), (40, 80), (500, 400), (400, 500)])
def test_all_zeros(estimator, form, shape):
    X = FORMS[form](np.zeros(shape))
    model = estimator(3)
    assert_array_equal(model.fit_transform(X), np.zeros((shape[0], 3)))
    assert_well_formed(model)
    for name in ("singular_values_", "explained_variance_", "explained_variance_ratio_"):
        assert_array_equal(getattr(model, name), np.zeros(3))


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("form", FORMS)
def test_zero_rows_and_columns(estimator, form):
    X = dense(counts(90, 40))
    X[::7], X[:, ::5] = 0, 0
    model, Z = estimator(5).fit(FORMS[form](X)), seen_by(estimator, X)
    assert_decomposes(model, Z, singular_values(Z), 1e-6)
    assert_allclose(model.components_[:, ::5], 0, atol=1e-12)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("shape", [(20, 10), (200, 50), (50, 200), (500, 450)])
@pytest.mark.parametrize(
    ("dtype", "scale"),
    [(np.float64, 1e-50), (np.float64, 1e50), (np.float32, 1e-30), (np.float32, 1e19)],
)
def test_any_scale(estimator, shape, dtype, scale):
    S = counts(*shape)
    plain = estimator(3).fit(S)
    for X in (S, dense(S)):
        model = estimator(3)
        scores = model.fit_transform((X * scale).astype(dtype))
        for name, power in [
            ("singular_values_", 1),
            ("explained_variance_", 2),
            ("explained_variance_ratio_", 0),
        ]:
            found = dense(getattr(model, name)) / scale**power
            assert_allclose(found, getattr(plain, name), rtol=2 * PROMISED[dtype])
        assert_close(dense(scores) / scale, plain.transform(S), 1e-3)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("scale", [1e-70, 1e70])
def test_scales_past_the_limits_are_refused(estimator, scale):
    with pytest.raises(ValueError, match="Rescale"):
        estimator(2).fit(signal(20, 5) * scale)


@pytest.mark.parametrize("estimator", ESTIMATORS)
@pytest.mark.parametrize("shape", [(300, 12), (300, 60)])
def test_columns_in_very_different_units(estimator, shape):
    X = signal(*shape) * np.logspace(0, -8, shape[1])
    Z = seen_by(estimator, X)
    assert_decomposes(estimator(shape[1]).fit(X), Z, singular_values(Z), 1e-6)


@pytest.mark.parametrize("estimator", [PCA, OjaPCA])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(20, 10), (200, 50), (50, 400), (500, 450)])
def test_a_huge_mean_changes_nothing(estimator, form, shape):
    X = dense(counts(*shape))
    shifted = FORMS[form](X + np.where(np.arange(shape[1]) % 9 == 0, 1e8, 0))
    model = estimator(3)
    scores = model.fit_transform(shifted)
    assert_decomposes(model, centred(X), singular_values(centred(X)), 1e-6)
    assert_close(scores, centred(X) @ model.components_.T, 1e-6)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("mean", [2e4, 1e6])
def test_float32_under_a_large_mean(form, mean):
    X = (np.random.default_rng(0).normal(size=(2000, 3)) * [3, 1, 0.3] + mean).astype(np.float32)
    variances = singular_values(centred(X)) ** 2 / 1999
    assert_allclose(variances, [9, 1, 0.09], rtol=0.1)
    X = FORMS[form](X)
    randomized = PCA(svd_solver="randomized", random_state=0)
    for model in (PCA().fit(X), randomized.fit(X), OjaPCA().fit(X), OjaPCA().partial_fit(X)):
        assert_allclose(model.explained_variance_, variances, rtol=2e-4)
        assert_close(model.transform(X), centred(X) @ model.components_.T, 1e-5)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(20, 10), (200, 50), (50, 400), (450, 400)])
def test_whitened_scores_are_zero_past_the_rank(form, dtype, shape):
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=(shape[0], 2)), rng.normal(size=(2, shape[1]))
    X = FORMS[form](left.astype(dtype) @ right.astype(dtype) + 5)
    for model in (
        PCA(5, whiten=True).fit(X),
        PCA(5, whiten=True, svd_solver="randomized", random_state=0).fit(X),
        OjaPCA(5, whiten=True).fit(X),
        OjaPCA(5, whiten=True).partial_fit(X),
    ):
        scores = model.transform(X)
        assert_allclose(scores[:, :2].std(axis=0, ddof=1), 1, rtol=1e-4)
        assert_array_equal(scores[:, 2:], 0)
        assert_close(model.inverse_transform(scores), dense(X), 1e-5)


@pytest.mark.parametrize("estimator", [PCA, OjaPCA])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(200, 50), (450, 400)])
def test_a_huge_constant_column_hides_nothing(estimator, dtype, shape):
    X = signal(*shape).astype(dtype)
    X[:, 0] = 1e18
    Z = centred(X * (np.arange(shape[1]) > 0))
    assert_decomposes(estimator(4).fit(X), Z, singular_values(Z), PROMISED[dtype])


def test_a_sparse_matrix_is_never_made_dense():
    # Dense, it would take 80 GB.
    values = 0.8 ** np.arange(30)
    X = sparse_with_spectrum(values, (100_000, 100_000))
    for model in (TruncatedSVD(2), PCA(2)):
        assert model.fit_transform(X).shape == (100_000, 2)
        assert_decomposes(model, X, values, 1e-6)


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_duplicate_entries_add_up(estimator):
    S = counts(60, 25)
    halves = sp.csr_array(
        (np.repeat(S.data, 2) / 2, np.repeat(S.indices, 2), 2 * S.indptr), S.shape
    )
    ratios = estimator(25).fit(halves).explained_variance_ratio_
    assert_close(ratios, estimator(25).fit(dense(S)).explained_variance_ratio_, 1e-9)
    assert ratios.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    "model",
    [
        TruncatedSVD(8, algorithm="arpack"),
        PCA(8, svd_solver="arpack"),
        PCA(8, svd_solver="full", tol=0.5),
        PCA(8, svd_solver="covariance_eigh", tol=0.5),
        OjaPCA(6, tol=0),
    ],
    ids=repr,
)
def test_the_named_solvers_reach_machine_precision(model):
    values = 0.99 ** np.arange(300)
    X = sparse_with_spectrum(values, (800, 600))
    assert_decomposes(model.fit(X), X, values, 1e-12)


def test_a_looser_tolerance_takes_fewer_passes(capsys):
    values = 0.99 ** np.arange(300)
    X = sparse_with_spectrum(values, (800, 600))
    passes = []
    for tol in (1e-2, 1e-10):
        assert_decomposes(TruncatedSVD(8, tol=tol, verbose=1).fit(X), X, values, tol)
        passes.append(int(capsys.readouterr().out.split(" in ")[1].split()[0]))
    assert passes[0] < passes[1]


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_without_a_seed_the_bits_repeat_and_numpy_is_left_alone(estimator):
    X = counts(500, 450)
    state = np.random.get_state()  # noqa: NPY002
    first, second = estimator(4).fit(X), estimator(4).fit(X)
    assert_array_equal(first.components_, second.components_)
    np.testing.assert_equal(np.random.get_state(), state)  # noqa: NPY002
    assert_close(estimator(4, random_state=7).fit(X).components_, first.components_, 1e-3)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("decay", "k", "dtype", "tol"), [(0.7, 62, "f8", 1e-6), (0.6, 40, "f4", 1e-4)]
)
def test_a_graded_spectrum_gains_no_false_values(decay, k, dtype, tol, seed):
    values = (decay ** np.arange(1500.0)).astype(dtype)
    model = TruncatedSVD(k, random_state=seed).fit(sp.diags(values).tocsr())
    np.testing.assert_allclose(model.singular_values_, values[:k], rtol=tol)
