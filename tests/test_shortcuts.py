"""The quicker routes that only some inputs take give what the plain ones would."""

import numpy as np
import pytest
import scipy.sparse as sp

from rankfold import NMF, PCA, OjaPCA, TruncatedSVD
from suite import assert_close, signed_like


def with_spectrum(rows, columns, values, seed=0):
    random = np.random.default_rng(seed)
    left, right = (np.linalg.qr(random.normal(size=(n, len(values))))[0] for n in (rows, columns))
    return left * values @ right.T


def rare_counts():
    random = np.random.default_rng(0)
    return random.poisson(random.gamma(0.2, 1, (500, 4)) @ random.gamma(0.2, 0.4, (4, 300))) + 0.0


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "model",
    [NMF(4, random_state=0), NMF(4, beta_loss=1, random_state=0), PCA(4), TruncatedSVD(4)],
    ids=repr,
)
def test_a_dense_array_of_mostly_zeros_is_fitted_as_its_sparse_twin(model, order):
    X = np.asarray(rare_counts(), order=order)
    assert np.mean(X > 0) < 0.08
    assert_close(model.fit(X).components_, model.fit(sp.csr_array(X)).components_, 1e-12)
    assert_close(model.fit_transform(X), model.transform(X), 1e-8)


def test_zeros_stay_observed_beside_missing_entries():
    X = rare_counts()
    X[0, 0] = np.nan
    model = NMF(4, missing="nan", random_state=0, max_iter=2000)
    residuals = X - model.fit_transform(X) @ model.components_
    assert model.reconstruction_err_ == pytest.approx(np.sqrt(np.nansum(residuals**2)))


@pytest.mark.parametrize("estimator", [PCA, TruncatedSVD])
@pytest.mark.parametrize("decay", [0.999, 0.9, 0.7])
@pytest.mark.parametrize("mean", [0, 1e-2, 1e2])
def test_a_large_float32_matrix_gets_its_values_at_any_spread(estimator, decay, mean):
    X = (with_spectrum(1100, 1000, decay ** np.arange(300)) + mean).astype(np.float32)
    wide = X.astype(np.float64)
    centred = wide - wide.mean(axis=0) if estimator is PCA else wide
    expected = np.sqrt(np.linalg.eigvalsh(centred.T @ centred)[::-1][:8])
    np.testing.assert_allclose(estimator(8).fit(X).singular_values_, expected, rtol=1e-4)


@pytest.mark.parametrize("scale", [None, "std"])
@pytest.mark.parametrize("size", [1e-30, 1, 1e30])
def test_large_blocks_of_a_stream_are_as_good_sparse_or_dense_at_any_size(scale, size):
    random = np.random.default_rng(0)
    X = random.poisson(random.gamma(0.2, 1, (2500, 3)) @ random.gamma(0.2, 2, (3, 600))) * size
    dense, sparse = (
        OjaPCA(3, scale=scale, max_iter=1).fit(form(X)) for form in (np.asarray, sp.csr_array)
    )
    exact = OjaPCA(3, scale=scale).fit(X)
    assert_close(sparse.components_, dense.components_, 1e-5)
    np.testing.assert_allclose(dense.explained_variance_, exact.explained_variance_, rtol=1e-2)


def test_a_stream_of_low_rank_is_exact_in_one_pass():
    X = with_spectrum(2500, 600, [1, 1e-2, 1e-4])
    expected = np.linalg.svd(X - X.mean(axis=0), compute_uv=False)[:3]
    np.testing.assert_allclose(OjaPCA(3, max_iter=1).fit(X).singular_values_, expected, rtol=1e-7)


@pytest.mark.parametrize("columns", [100, 600])
@pytest.mark.parametrize("settings", [{}, {"scale": "std", "half_life": 10}], ids=["", "scaled"])
def test_a_short_stream_is_exact_and_can_go_on(columns, settings):
    X = with_spectrum(60, columns, 0.5 ** np.arange(12)) + 3
    short = OjaPCA(4, **settings).fit(X[:25])
    # Merging absorbs the rows, where reading only holds them.
    absorbed = OjaPCA(4, **settings).partial_fit(X[:25])
    absorbed.merge(OjaPCA(4, **settings).partial_fit(X[:25]))
    assert_close(signed_like(short.components_, absorbed.components_), absorbed.components_, 1e-7)
    whole = OjaPCA(4, **settings).partial_fit(X)
    short.partial_fit(X[25:])
    assert_close(signed_like(short.components_, whole.components_), whole.components_, 1e-7)


def test_float32_of_low_rank_takes_few_passes(capsys):
    X = with_spectrum(1100, 1000, [5, 4, 3]).astype(np.float32)
    values = TruncatedSVD(8, verbose=1).fit(X).singular_values_
    np.testing.assert_allclose(values, [5, 4, 3, 0, 0, 0, 0, 0], atol=1e-4)
    assert int(capsys.readouterr().out.split()[-4]) < 100


@pytest.mark.parametrize("beta", [2, 1])
def test_a_transform_of_many_rows_puts_each_in_its_place(beta):
    X = np.random.default_rng(0).random((140_000, 3))
    known = NMF.from_components([[1, 2, 0], [0, 1, 1]], beta_loss=beta)
    np.testing.assert_array_equal(known.transform(X)[::997], known.transform(X[::997]))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("decay", "k", "dtype", "tol"), [(0.7, 62, "f8", 1e-6), (0.6, 40, "f4", 1e-4)]
)
def test_a_graded_spectrum_gains_no_false_values(decay, k, dtype, tol, seed):
    values = (decay ** np.arange(1500.0)).astype(dtype)
    model = TruncatedSVD(k, random_state=seed).fit(sp.diags_array(values).tocsr())
    np.testing.assert_allclose(model.singular_values_, values[:k], rtol=tol)


@pytest.mark.parametrize("mean", [0, 0.01, 30])
def test_float32_power_steps_follow_those_in_float64_under_any_mean(mean):
    X = np.random.default_rng(0).normal(mean, np.linspace(0.02, 0.01, 100), (600, 100)).astype("f4")
    model = TruncatedSVD(10, algorithm="randomized", random_state=0)
    expected = model.fit(X.astype(np.float64)).singular_values_
    np.testing.assert_allclose(model.fit(X).singular_values_, expected, rtol=1e-5)
