"""The quicker routes that only some inputs take are taken, and give what the plain ones would."""

import numpy as np
import pytest
import scipy.sparse as sp

from rankfold import NMF, PCA, OjaPCA, TruncatedSVD
from spectra import centred, singular_values, with_spectrum
from suite import assert_close, signed_like


def differ(found, expected):
    return not np.array_equal(found, expected)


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
    def both(X):
        return [
            model.fit(form).components_ for form in (np.asarray(X, order=order), sp.csr_array(X))
        ]

    X = rare_counts()
    assert np.mean(X > 0) < 0.08
    np.testing.assert_array_equal(*both(X))
    assert_close(model.fit_transform(X), model.transform(X), 1e-8)
    # With more non-zeros, the dense kernels leave their own rounding.
    assert differ(*both(X + np.roll(X, 1, axis=0) + np.roll(X, 1, axis=1)))


def test_it_is_not_made_sparse_at_the_cost_of_its_observed_zeros():
    X = rare_counts()
    X[0, 0] = np.nan
    model = NMF(4, missing="nan", random_state=0, max_iter=2000)
    residuals = X - model.fit_transform(X) @ model.components_
    assert model.reconstruction_err_ == pytest.approx(np.sqrt(np.nansum(residuals**2)))


@pytest.mark.parametrize("estimator", [PCA, TruncatedSVD])
@pytest.mark.parametrize(("decay", "mean"), [(0.999, 0), (0.9, 1e-2), (0.7, 0), (0.9, 1e2)])
def test_a_large_float32_matrix_is_searched_in_float32_if_that_will_do(estimator, decay, mean):
    X = (with_spectrum(decay ** np.arange(300), (1100, 1000)) + mean).astype(np.float32)
    expected = singular_values(centred(X) if estimator is PCA else X.astype(np.float64))[:8]
    np.testing.assert_allclose(estimator(8).fit(X).singular_values_, expected, rtol=1e-4)
    # Any tolerance under 1e-5 rules float32 out.
    quick, plain = (estimator(8, tol=tol).fit(X) for tol in (1e-5, np.nextafter(1e-5, 0)))
    will_do = expected[-1] > 0.02 * expected[0]
    assert differ(quick.components_, plain.components_) == will_do


@pytest.mark.parametrize("scale", [None, "std"])
@pytest.mark.parametrize("size", [1e-30, 1, 1e30])
def test_large_blocks_of_a_stream_are_taken_in_float32_at_any_size(scale, size):
    random = np.random.default_rng(0)
    X = random.poisson(random.gamma(0.2, 1, (2500, 3)) @ random.gamma(0.2, 2, (3, 600))) * size
    dense, sparse = (
        OjaPCA(3, scale=scale, max_iter=1).fit(form(X)) for form in (np.asarray, sp.csr_array)
    )
    exact = OjaPCA(3, scale=scale).fit(X)
    assert 1e-10 < np.abs(sparse.components_ - dense.components_).max() < 1e-6
    np.testing.assert_allclose(dense.explained_variance_, exact.explained_variance_, rtol=1e-2)


def test_a_stream_of_low_rank_keeps_to_float64_and_is_exact_in_one_pass():
    X = with_spectrum(np.array([1, 1e-2, 1e-4]), (2500, 600))
    expected = np.linalg.svd(X - X.mean(axis=0), compute_uv=False)[:3]
    np.testing.assert_allclose(OjaPCA(3, max_iter=1).fit(X).singular_values_, expected, rtol=1e-7)


@pytest.mark.parametrize("columns", [100, 600])
@pytest.mark.parametrize("settings", [{}, {"scale": "std", "half_life": 10}], ids=["", "scaled"])
def test_a_short_stream_is_exact_and_can_go_on(columns, settings):
    X = with_spectrum(0.5 ** np.arange(12), (60, columns)) + 3
    short = OjaPCA(4, **settings).fit(X[:25])
    assert short._stream_.is_short()
    # Merging absorbs the rows, where reading only holds them.
    absorbed = OjaPCA(4, **settings).partial_fit(X[:25])
    absorbed.merge(OjaPCA(4, **settings).partial_fit(X[:25]))
    assert_close(signed_like(short.components_, absorbed.components_), absorbed.components_, 1e-7)
    whole = OjaPCA(4, **settings).partial_fit(X)
    short.partial_fit(X[25:])
    assert_close(signed_like(short.components_, whole.components_), whole.components_, 1e-7)


def test_float32_of_low_rank_takes_few_passes(capsys):
    X = with_spectrum(np.array([5, 4, 3]), (1100, 1000)).astype(np.float32)
    values = TruncatedSVD(8, verbose=1).fit(X).singular_values_
    np.testing.assert_allclose(values, [5, 4, 3, 0, 0, 0, 0, 0], atol=1e-4)
    assert int(capsys.readouterr().out.split()[-4]) < 100


@pytest.mark.parametrize("mean", [0, 0.01, 30])
def test_float32_power_steps_follow_those_in_float64_under_any_mean(mean):
    X = np.random.default_rng(0).normal(mean, np.linspace(0.02, 0.01, 100), (600, 100)).astype("f4")
    model = TruncatedSVD(10, algorithm="randomized", random_state=0)
    expected = model.fit(X.astype(np.float64)).singular_values_
    np.testing.assert_allclose(model.fit(X).singular_values_, expected, rtol=1e-5)
    # A power of two changes no digit, but takes X out of the range that float32 is used for.
    quick, plain, control = (model.fit(X * 2.0**-power).components_ for power in (0, 30, 40))
    assert not differ(plain, control)
    assert differ(quick, plain) == (mean < 1)
