"""The prior that NMF learns for missing entries, and `predict_entries`."""

import pickle

import dask
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

from dask_arrays import chunked
from rankfold import NMF, ConsensusNMF, OnlineNMF, load, select_rank
from rankfold._rankfold import BlockState
from rankfold._sources.local import LocalPasses
from suite import ignore_convergence

BRIEF = {"tol": 0, "max_iter": 8}


def model(k=4, **parameters):
    return NMF(k, **{"missing": "nan", "random_state": 0, **parameters})


def stored(X):
    at = np.nonzero(~np.isnan(X))
    return sp.csr_array((X[at], at), shape=X.shape)


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def ratings(n=900, m=300, share=0.07):
    """Stars from three tastes, for users and items of very unequal activity, and their truth."""
    random = np.random.default_rng(0)
    truth = random.dirichlet([0.4] * 3, n) @ random.uniform(1, 5, (3, m))
    chance = share * np.outer(random.lognormal(-0.5, 1, n), random.lognormal(-0.5, 1, m))
    X = np.clip(np.round(truth + random.normal(0, 0.4, (n, m))), 1, 5)
    X[random.random((n, m)) > chance] = np.nan
    X[0], X[:, 0] = np.nan, np.nan
    return X, truth


RATINGS, TRUTH = ratings()
SMALL = ratings(120, 40, 0.4)[0]


def imputed(fitted, X, **arguments):
    return fitted.inverse_transform(fitted.fit_transform(X, **arguments))


@pytest.mark.parametrize(
    ("k", "beta"), [(3, 2), (12, 2), (3, 1), (12, 1), (3, 0), (3, 1.5), (3, 3)]
)
def test_ratings_are_predicted_better_than_by_the_true_column_means(k, beta):
    predicted = imputed(model(k, beta_loss=beta, missing="unstored"), stored(RATINGS))
    assert rms(predicted - TRUTH) < rms(TRUTH.mean(axis=0) - TRUTH)
    assert rms(predicted[0] - TRUTH.mean(axis=0)) < 0.5
    assert abs(predicted[:, 0].mean() - TRUTH.mean()) < 0.3


def test_without_it_they_are_not():
    fitted = model(12, missing="unstored", prior=None, tol=0, max_iter=50)
    predicted = imputed(fitted, stored(RATINGS))
    assert rms(predicted - TRUTH) > TRUTH.std()
    assert not predicted[0].any()


@pytest.mark.parametrize(("beta", "noise"), [(2, 0), (2, 0.1), (1, 0), (1, None)])
def test_well_observed_data_loses_nothing(beta, noise):
    random = np.random.default_rng(0)
    truth = random.gamma(0.5, 2, (200, 4)) @ random.gamma(0.5, 2, (4, 80))
    X = (
        random.poisson(truth)
        if noise is None
        else abs(truth + random.normal(0, noise, truth.shape))
    )
    X = np.where(random.random(X.shape) < 0.3, np.nan, X)
    with_it, without = (
        rms(imputed(model(beta_loss=beta, prior=prior, tol=0), X) - truth)
        for prior in ("auto", None)
    )
    assert with_it < 1.02 * without + 1e-4


@pytest.mark.parametrize("beta", [0, 1, 1.5, 2])
@pytest.mark.parametrize("k", [3, 24])
def test_each_row_is_at_its_own_optimum(beta, k):
    fitted = model(k, beta_loss=beta, **BRIEF)
    W, H = fitted.fit_transform(SMALL), fitted.components_
    assert_array_equal(fitted.transform(SMALL), W)
    assert_array_equal(fitted.transform(SMALL[7:9]), W[7:9])

    means, barriers, springs = np.array(fitted._settings_.prior)
    is_observed, Y = ~np.isnan(SMALL), W @ H
    trust = np.maximum(1 / (1 + (is_observed.sum(axis=1, keepdims=True) / (30 + 2 * k)) ** 2), 0.03)
    share = (trust * barriers + springs) / (barriers + springs)
    push = (is_observed * Y ** (beta - 1)) @ H.T + share * (barriers + springs * W / means) / means
    pull = (np.nan_to_num(SMALL) * Y ** (beta - 2)) @ H.T + share * (barriers / W + springs / means)
    assert_allclose(pull, push, rtol=1e-5)
    assert_allclose(W[0], means)


@pytest.mark.parametrize("beta", [1, 2])
def test_the_form_and_the_scale_of_the_input_do_not_matter(beta):
    H = np.random.default_rng(0).uniform(0.5, 1, (4, 40))
    settings = {"beta_loss": beta, "init": "custom", **BRIEF}
    expected = imputed(model(**settings), SMALL, H=H)
    sparse = imputed(model(missing="unstored", **settings), stored(SMALL), H=H)
    assert_allclose(sparse, expected, rtol=1e-6)
    for factor in (1e-50, 1e50):
        assert_allclose(imputed(model(**settings), SMALL * factor, H=H), expected * factor, 1e-6)
    single = imputed(model(**settings), SMALL.astype(np.float32), H=H)
    assert single.dtype == np.float32
    assert_allclose(single, expected, rtol=1e-3)


def test_weights_are_repeats_unless_their_mean_is_under_one():
    repeats = np.random.default_rng(0).integers(0, 4, len(SMALL))
    expected = model(**BRIEF).fit(np.repeat(SMALL, repeats, axis=0))
    weighted = model(**BRIEF).fit(SMALL, sample_weight=repeats)
    assert_allclose(weighted.transform(SMALL), expected.transform(SMALL), rtol=1e-6)
    shares = model(init="random", **BRIEF).fit(SMALL, sample_weight=np.full(120, 1 / 120))
    assert rms(shares.inverse_transform(shares.transform(SMALL))[0] - 3) < 1


def test_threads_change_no_bit():
    X = stored(RATINGS)
    one, three = (model(20, missing="unstored", n_threads=n, **BRIEF) for n in (1, 3))
    assert_array_equal(one.fit_transform(X), three.fit_transform(X))
    assert one.n_iter_ == BRIEF["max_iter"]


def test_blocks_that_lose_their_state_recover(monkeypatch):
    X, passes, run = RATINGS[:240], [], LocalPasses.run
    expected = model(3, **BRIEF).fit(X)

    def forgetful(blocks, request):
        passes.append(request)
        if len(passes) in lost:
            blocks.states = {span: BlockState(span[0], None, True) for span in blocks.states}
        return run(blocks, request)

    monkeypatch.setattr(LocalPasses, "run", forgetful)
    with dask.config.set(scheduler="sync"):
        lost = range(0)
        found = model(3, **BRIEF).fit(chunked(X, heights=80))
        lost = range(2 * len(passes) - 40, 2 * len(passes) - 30)
        recovered = model(3, **BRIEF).fit(chunked(X, heights=80))
    assert_allclose(found.components_, expected.components_, rtol=1e-5)
    assert recovered.reconstruction_err_ != found.reconstruction_err_
    assert_allclose(recovered.reconstruction_err_, found.reconstruction_err_, rtol=0.05)


def test_more_parameters_than_entries_do_not_fit_the_noise():
    X = ratings(120, 40, 0.2)[0]
    fitted = model(20).fit(X)
    assert fitted.reconstruction_err_ > 0.2 * np.sqrt(np.isfinite(X).sum())


def test_known_components_scales_and_warm_starts():
    X, baseline = stored(RATINGS), rms(TRUTH.mean(axis=0) - TRUTH)
    fixed = model(missing="unstored", fixed_components=np.full((1, 300), 7.0))
    assert rms(imputed(fixed, X) - TRUTH) < baseline
    assert_array_equal(fixed.components_[0], 7)
    warm = model(missing="unstored", warm_start=True).fit(X[:450])
    assert rms(imputed(warm, X) - TRUTH) < baseline
    scaled = imputed(model(missing="unstored", scale="std"), X)
    assert rms(scaled - TRUTH) < TRUTH.std()


def test_a_penalty_or_a_whole_matrix_turns_it_off():
    for X, settings in ((SMALL, {"alpha_W": 0.01}), (TRUTH[:50], {"missing": None})):
        auto, off = (model(prior=prior, **settings, **BRIEF) for prior in ("auto", None))
        assert_array_equal(auto.fit_transform(X), off.fit_transform(X))


@pytest.mark.parametrize("beta", [1, 2])
@pytest.mark.parametrize("value", [0.0, 3.0])
def test_constant_matrices(beta, value):
    X = np.where(np.isnan(SMALL), np.nan, value)
    assert_allclose(imputed(model(beta_loss=beta, tol=0), X)[~np.isnan(X)], value, atol=1e-3)


def test_it_is_saved_and_pickled(tmp_path):
    fitted = model(**BRIEF).fit(SMALL)
    fitted.save(tmp_path / "model.npz")
    for copy in (load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(fitted))):
        assert_array_equal(copy.transform(SMALL), fitted.transform(SMALL))
    assert not NMF.from_components(fitted.components_, missing="nan").transform(SMALL)[0].any()
    fitted.components_ = fitted.components_[:2]
    with pytest.raises(ValueError, match="prior was learnt for 4"):
        fitted.transform(SMALL)


@ignore_convergence
def test_select_rank_finds_the_tastes():
    X = stored(ratings(300, 100, 0.6)[0])
    assert select_rank(X, [1, 2, 3, 6], missing="unstored", random_state=0).best_rank == 3


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "fitted", [NMF(3, scale="std", **BRIEF), OnlineNMF(3), ConsensusNMF(3, n_runs=3, **BRIEF)]
)
def test_entries_are_those_of_the_dense_product(fitted, dtype):
    W = fitted.set_params(random_state=0).fit_transform(TRUTH[:60].astype(dtype))
    rows, columns = np.random.default_rng(0).integers(0, [[60], [300]], (2, 500))
    for at in ((rows, columns), (rows[:4, None], columns), (3, 5)):
        found = fitted.predict_entries(W, *at)
        assert found.dtype == dtype
        assert_allclose(found, fitted.inverse_transform(W)[at], rtol=1e-5)
    assert fitted.predict_entries(W, [], []).shape == (0,)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([[1, 2]], [0, 1], [0, 0]), IndexError, "rows holds 1 at position 1"),
        (([[1, 2]], [0], [-1]), IndexError, "columns holds -1 .* from 0 to 2"),
        (([[1, 2]], [0.0], [0]), TypeError, "rows must hold integer"),
        (([[1, 2]], [0], [True]), TypeError, "columns must hold integer"),
        (([[1, 2]], [0, 0], [0, 1, 2]), ValueError, "one of each"),
        (([[1]], [0], [0]), ValueError, "W has 1 columns"),
        (([[1, np.nan]], [0], [2]), ValueError, "row 0, column 2 is not finite"),
    ],
)
def test_bad_entries_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        NMF.from_components([[1, 1, 0], [0, 0, 2]]).predict_entries(*arguments)


@ignore_convergence
def test_holes_in_unrelated_columns_of_unequal_size_are_filled_near_their_means():
    def error(seed):
        random = np.random.default_rng(seed)
        X = random.lognormal(0, 1, (400, 12)) * np.geomspace(0.01, 10, 12)
        is_hole, fitted = random.random(X.shape) < 0.1, model(5)
        filled = fitted.inverse_transform(fitted.fit_transform(np.where(is_hole, np.nan, X)))
        return rms((filled - X)[is_hole]) / rms((X.mean(axis=0) - X)[is_hole])

    assert np.median([error(seed) for seed in range(8)]) < 1.3


@ignore_convergence
def test_a_component_for_each_column_keeps_the_observed_entries():
    random = np.random.default_rng(0)
    X = random.lognormal(0, 1, (300, 3))
    is_hole, fitted = random.random(X.shape) < 0.1, model(3)
    filled = fitted.inverse_transform(fitted.fit_transform(np.where(is_hole, np.nan, X)))
    assert rms((filled - X)[~is_hole]) < 0.1 * X.std()
