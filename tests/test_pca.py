"""`PCA` against scikit-learn's, and against the formulas of its Gaussian model."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn import decomposition
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import GridSearchCV

from rankfold import PCA, OjaPCA
from spectra import (
    FORMS,
    assert_decomposes,
    centred,
    counts,
    dense,
    signal,
    singular_values,
    sparse_with_spectrum,
)
from suite import assert_close

ATTRIBUTES = [
    "components_",
    "singular_values_",
    "explained_variance_",
    "explained_variance_ratio_",
    "mean_",
    "n_components_",
    "n_samples_",
]


def assert_same_model(ours, theirs, X, share):
    for name in ATTRIBUTES:
        assert_close(getattr(ours, name), getattr(theirs, name), share)
    assert ours.noise_variance_ == pytest.approx(theirs.noise_variance_, rel=share, abs=1e-20)
    scores = theirs.transform(dense(X))
    assert_close(ours.transform(X), scores, share)
    assert_close(ours.inverse_transform(scores), theirs.inverse_transform(scores), share)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("shape", [(20, 12), (150, 60), (60, 150)])
@pytest.mark.parametrize("solver", ["auto", "full", "covariance_eigh", "arpack"])
def test_equals_the_full_decomposition(form, whiten, shape, solver):
    X = signal(*shape)
    ours = PCA(5, whiten=whiten, svd_solver=solver).fit(FORMS[form](X))
    theirs = decomposition.PCA(5, whiten=whiten, svd_solver="full").fit(X)
    assert_same_model(ours, theirs, FORMS[form](signal(*shape, seed=1)), 1e-8)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(20, 12), (12, 20), (150, 90), (90, 150)])
@pytest.mark.parametrize(
    "options",
    [{}, {"iterated_power": 0}, {"iterated_power": 2, "n_oversamples": 3}, {"whiten": True}],
    ids=str,
)
def test_randomized_replays(form, shape, options):
    X = np.random.default_rng(0).normal(size=shape) + 3
    options = {"svd_solver": "randomized", "random_state": 1, **options}
    ours = PCA(6, **options).fit(FORMS[form](X))
    assert_same_model(ours, decomposition.PCA(6, **options).fit(X), X, 1e-6)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(20, 10), (200, 50), (50, 200)])
@pytest.mark.parametrize("mean", [5, 1e4])
def test_randomized_is_exact_on_deficient_rank(form, shape, mean):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(shape[0], 2)) @ rng.normal(size=(2, shape[1]))
        model = PCA(5, svd_solver="randomized", random_state=0).fit(FORMS[form](X + mean))
        assert_allclose(model.singular_values_[:2], singular_values(centred(X))[:2], rtol=1e-6)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("count", [0, 3, 12])
def test_the_gaussian_model(form, count):
    X, new = dense(counts(200, 12)) + signal(200, 12) / 10, dense(counts(30, 12, seed=1))
    ours = PCA(count).fit(FORMS[form](X))
    theirs = decomposition.PCA(count, svd_solver="full").fit(X)
    assert_close(ours.get_covariance(), theirs.get_covariance(), 1e-9)
    assert_close(ours.get_precision(), theirs.get_precision(), 1e-9)
    assert_allclose(ours.score_samples(FORMS[form](new)), theirs.score_samples(new), rtol=1e-9)
    assert ours.score(FORMS[form](new)) == pytest.approx(theirs.score(new))


def test_whitening_does_not_change_the_gaussian_model():
    X = signal(100, 8)
    model = PCA(3, whiten=True).fit(X)
    assert_array_equal(model.get_covariance(), PCA(3).fit(X).get_covariance())
    assert np.trace(model.get_covariance()) == pytest.approx(X.var(axis=0, ddof=1).sum())
    expected = multivariate_normal(model.mean_, model.get_covariance()).logpdf(X)
    assert_allclose(model.score_samples(X), expected)


@pytest.mark.parametrize("form", FORMS)
def test_likelihoods_under_a_huge_mean(form):
    X = dense(counts(200, 30))
    shifted = FORMS[form](X + 1e9 * (np.arange(30) == 4))
    expected = PCA(3).fit(X).score_samples(X)
    assert_allclose(PCA(3).fit(shifted).score_samples(shifted), expected, rtol=1e-5)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("count", [2, 10, 20])
def test_float32_resolves_faint_noise(form, count):
    X = load_breast_cancer().data.astype(np.float32)
    model = PCA(count).fit(FORMS[form](X))
    exact = decomposition.PCA(count, svd_solver="full").fit(dense(X))
    assert model.noise_variance_ == pytest.approx(exact.noise_variance_, rel=1e-3)
    assert model.score_samples(FORMS[form](X)).dtype == np.float32
    assert model.score(FORMS[form](X)) == pytest.approx(exact.score(dense(X)), abs=0.01)


def test_likelihoods_of_many_rows_name_a_bad_one():
    X = signal(3000, 200)
    model = PCA(3).fit(X)
    assert_allclose(model.score_samples(X)[-5:], model.score_samples(X[-5:]))
    X[2900, 7] = np.nan
    with pytest.raises(ValueError, match="NaN at row 2900, column 7"):
        model.score(X)


def test_a_singular_model_has_a_pseudo_inverse_and_no_density():
    X = signal(50, 2) @ signal(2, 6)
    model = PCA(3).fit(X)
    assert model.noise_variance_ == 0
    assert_close(model.get_precision(), np.linalg.pinv(np.cov(X.T), 1e-10), 1e-8)
    assert_array_equal(model.score_samples(X), -np.inf)


def test_a_grid_search_by_likelihood_finds_the_rank():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 3)) @ rng.normal(size=(3, 20)) + 0.3 * rng.normal(size=(300, 20))
    assert (
        GridSearchCV(PCA(), {"n_components": [1, 3, 12]}).fit(X).best_estimator_.n_components_ == 3
    )


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("shape", [(100, 30), (30, 100)])
@pytest.mark.parametrize("share", [0.01, 0.5, 0.9, 0.99, 0.9999])
def test_a_share_of_the_variance(form, shape, share):
    X = signal(*shape)
    theirs = decomposition.PCA(share, svd_solver="full").fit(X)
    assert_same_model(PCA(share).fit(FORMS[form](X)), theirs, X, 1e-7)


@pytest.mark.parametrize("count", [5, 40, 120])
def test_a_share_is_searched_for_in_a_large_sparse_matrix(count):
    values = 0.985 ** np.arange(300)
    X = sparse_with_spectrum(values, (640, 600))
    explained = np.cumsum(values**2) / np.sum(values**2)
    model = PCA(explained[count - 2 : count].mean()).fit(X)
    assert model.n_components_ == count
    assert_decomposes(model, X, values, 1e-6)


def test_a_share_stops_at_the_rank():
    assert PCA(1 - 1e-16).fit(signal(50, 2) @ signal(2, 40)).n_components_ == 2
    assert PCA(0.5).fit(np.ones((5, 4))).n_components_ == 1


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("noise", [0.01, 0.5, 2, 5])
@pytest.mark.parametrize("shape", [(25, 20), (300, 12)])
def test_mle_chooses_as_scikit_learn_does(form, noise, shape):
    X = signal(*shape) + noise * np.random.default_rng(1).normal(size=shape)
    theirs = decomposition.PCA("mle", svd_solver="full").fit(X)
    assert_same_model(PCA("mle").fit(FORMS[form](X)), theirs, X, 1e-7)


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_mle_finds_an_exact_rank_at_any_scale(scale):
    assert PCA("mle").fit(signal(80, 3) @ signal(3, 10) * scale).n_components_ == 3


def test_no_components():
    X = signal(20, 5)
    model = PCA(0)
    scores = model.fit_transform(X)
    assert scores.shape == (20, 0)
    assert_close(model.inverse_transform(scores), np.tile(X.mean(axis=0), (20, 1)), 1e-12)


def test_one_row_has_no_variance():
    model = PCA(whiten=True).fit([[1.0, 2, 3]])
    assert_array_equal(model.explained_variance_, [0])
    assert_array_equal(model.explained_variance_ratio_, [0])
    assert_array_equal(model.transform([[4.0, 5, 7]]), [[0]])


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_an_edited_mean_is_obeyed(dtype):
    X = signal(40, 8).astype(dtype)
    model = PCA(3).fit(X)
    model.mean_[:] = 0
    assert_close(model.transform(X), X @ model.components_.T, 1e-6)


def test_copy_false_leaves_x_alone():
    X = signal(40, 8)
    PCA(3, copy=False).fit_transform(X)
    assert_array_equal(X, signal(40, 8))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 7}, r"between 0 and min\(n_samples, n_features\)=6"),
        ({"n_components": "mle"}, "n_samples >= n_features"),
        ({"n_components": 0.5, "svd_solver": "randomized"}, "needs an exact svd_solver"),
        ({"n_components": 1.0}, "'n_components' parameter"),
        ({"n_components": -1}, "'n_components' parameter"),
        ({"svd_solver": "lobpcg"}, "'svd_solver' parameter"),
    ],
)
def test_a_refused_fit_changes_nothing(options, message):
    model = PCA(2).fit(signal(30, 4))
    components = model.components_
    with pytest.raises(ValueError, match=message):
        model.set_params(**options).fit_transform(sp.csr_array(signal(6, 9)))
    assert model.components_ is components
    assert model.n_features_in_ == 4


@pytest.mark.parametrize("estimator", [PCA, OjaPCA])
@pytest.mark.parametrize("noise", [0, 1])
def test_a_sparse_column_with_a_huge_mean_costs_no_digits(estimator, noise):
    random = np.random.default_rng(0)
    X = random.random((1500, 400)) * (random.random((1500, 400)) < 0.02)
    X[:, 0] = noise * random.integers(-8, 9, 1500)
    shifted = X.copy()
    shifted[:, 0] += 1.7e12
    expected = np.linalg.svd(X - X.mean(axis=0), compute_uv=False)[:5]
    model = estimator(5).fit(sp.csr_array(shifted))
    assert_allclose(model.singular_values_, expected, rtol=1e-6)
    assert_allclose(model.transform(sp.csr_array(shifted)), model.transform(shifted), atol=1e-10)
