"""OnlineNMF under every loss, with scaled columns and given components; and MiniBatchNMF."""

import inspect

import numpy as np
import pandas as pd
import pytest
import sklearn.decomposition
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.utils.estimator_checks import parametrize_with_checks

from rankfold import NMF, MiniBatchNMF, OnlineNMF, load
from suite import assert_close, assert_same_fit, ignore_convergence, storages

RNG = np.random.default_rng(0)
H = RNG.gamma(0.3, 1, (3, 30)) + 0.01
W = RNG.gamma(0.5, 1, (800, 3)) + 0.01
X = W @ H * RNG.gamma(50, 1 / 50, (800, 30))
betas = pytest.mark.parametrize("beta", [0, 1, 2])


def online(beta=2, k=3, **parameters):
    return OnlineNMF(k, beta_loss=beta, batch_size=64, random_state=0, **parameters)


@ignore_convergence
@pytest.mark.parametrize("beta", [-0.5, 0, 0.5, 1.5, 3])
def test_every_loss_comes_near_the_batch_fit(beta):
    batch = NMF(3, beta_loss=beta, random_state=0).fit(X)
    assert online(beta, max_iter=8).fit(X).reconstruction_err_ < 1.03 * batch.reconstruction_err_


@pytest.mark.parametrize("beta", [0, 0.5, 3])
@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_every_loss_gives_the_same_components_at_any_scale(beta, scale):
    small, large = (online(beta).partial_fit(X[:300] * s).components_ for s in (scale, 1))
    assert_close(small, large, 1e-2)


def test_itakura_saito_refuses_a_zero_and_changes_nothing():
    bad, model = X.copy(), online("itakura-saito").partial_fit(X[:100])
    bad[700, 3] = 0
    with pytest.raises(ValueError, match="holds 0 at row 700, column 3"):
        model.partial_fit(bad)
    assert_same_fit(model, online("itakura-saito").partial_fit(X[:100]))


@betas
@storages
def test_scaled_columns_are_those_of_the_batch_fit(beta, store):
    wild = X * np.logspace(-8, 8, 30)
    batch = NMF(3, beta_loss=beta, scale="std", tol=0, max_iter=100, random_state=0).fit(wild)
    model = online(beta, scale="std").partial_fit(store(wild[:1])).partial_fit(store(wild[1:]))
    np.testing.assert_allclose(model.scale_, wild.std(axis=0))
    assert cosine_similarity(batch.components_, model.components_).max(axis=1).min() > 0.99
    model.set_params(max_iter=8, tol=0).fit(store(wild))
    np.testing.assert_allclose(model.scale_, wild.std(axis=0))
    assert model.reconstruction_err_ < 1.03 * batch.reconstruction_err_


def test_scales_fade_with_the_half_life():
    weights = 0.5 ** (np.arange(800)[::-1] / 100)
    variances = np.cov(X.T, aweights=weights, bias=True).diagonal()
    model = online(scale="std", half_life=100).partial_fit(X)
    np.testing.assert_allclose(model.scale_**2, variances)


@betas
@pytest.mark.parametrize("options", [{}, {"scale": "std"}, {"alpha_W": 1e-4}], ids=str)
def test_fixed_components_are_held_and_the_others_found(beta, options):
    model = online(beta, fixed_components=7 * H[:1], **options).partial_fit(np.tile(X, (3, 1)))
    found = model.components_ * (1 if model.scale_ is None else model.scale_)
    np.testing.assert_allclose(found[0], 7 * H[0])
    assert cosine_similarity(H[1:], found[1:]).max(axis=1).min() > 0.98


@betas
def test_every_component_may_be_fixed(beta):
    model = online(beta, "auto", fixed_components=H).partial_fit(X[:200]).partial_fit(X[:200, ::-1])
    np.testing.assert_array_equal(model.components_, H)


def test_fixed_components_are_matched_by_name_and_cannot_change():
    frame, fixed = pd.DataFrame(X).add_prefix("x"), pd.DataFrame(H[:1]).add_prefix("x")
    model = online(fixed_components=fixed.iloc[:, ::-1]).partial_fit(frame).partial_fit(frame)
    np.testing.assert_array_equal(model.components_[0], H[0])
    for other in (2 * fixed, None):
        with pytest.raises(ValueError, match="fixed_components has changed"):
            model.set_params(fixed_components=other).partial_fit(frame)


@betas
@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1]])
def test_a_custom_start_decides_the_number_and_the_order(beta, method, order):
    model = online(beta, "auto", init="custom", max_iter=2, tol=0)
    getattr(model, method)(X, W=W[:, order], H=H[order])
    assert cosine_similarity(H[order], model.components_).diagonal().min() > 0.99


def test_a_custom_start_is_checked():
    with pytest.raises(ValueError, match="needs H"):
        online(init="custom").partial_fit(X)
    with pytest.raises(ValueError, match="H has 2 rows"):
        online(init="custom").fit(X, H=H[:2])
    with pytest.raises(TypeError, match="Pass them to partial_fit"):
        online(init="custom").fit(iter([X]), H=H)


@pytest.mark.parametrize("first", [X[:128], 0 * X[:128]], ids=["rows", "zeros"])
def test_a_saved_stream_keeps_its_options(tmp_path, first):
    model = online(0.5, scale="std", fixed_components=H[:1], init="custom")
    model.partial_fit(first, H=H).save(tmp_path / "model.npz")
    assert_same_fit(load(tmp_path / "model.npz").partial_fit(X), model.partial_fit(X))


def test_minibatch_has_the_parameters_of_scikit_learn():
    theirs = sklearn.decomposition.MiniBatchNMF
    assert MiniBatchNMF(2).get_params() == {**theirs(2).get_params(), "n_threads": None}
    for method in ("fit_transform", "partial_fit"):
        names = [
            inspect.signature(getattr(kind, method)).parameters for kind in (theirs, MiniBatchNMF)
        ]
        assert list(names[0]) == list(names[1])


@ignore_convergence
@betas
def test_minibatch_has_the_attributes_and_the_error_of_scikit_learn(beta):
    theirs, ours = (
        kind(3, beta_loss=beta, batch_size=100, max_iter=30, random_state=0).fit(X)
        for kind in (sklearn.decomposition.MiniBatchNMF, MiniBatchNMF)
    )
    assert {name for name in vars(theirs) if name.endswith("_")} <= set(dir(ours))
    assert ours.reconstruction_err_ < 1.02 * theirs.reconstruction_err_
    assert ours.n_steps_ == 8 * ours.n_iter_


def test_minibatch_is_the_online_solver():
    options = {"batch_size": 64, "max_iter": 3, "tol": 0, "random_state": 0}
    assert_same_fit(MiniBatchNMF(3, **options).fit(X), OnlineNMF(3, **options).fit(X))
    halving = MiniBatchNMF(3, forget_factor=0.5, **options).partial_fit(X)
    expected = OnlineNMF(3, half_life=64, **options).partial_fit(X)
    assert_close(halving.components_, expected.components_, 1e-4)
    assert halving.n_steps_ == 13


def test_minibatch_stops_when_passes_bring_no_improvement():
    def passes(**options):
        return (
            MiniBatchNMF(3, batch_size=50, max_iter=150, random_state=0, **options).fit(X).n_iter_
        )

    assert passes(tol=0, max_no_improvement=1) < passes(tol=0, max_no_improvement=None) == 150
    with pytest.warns(ConvergenceWarning):
        MiniBatchNMF(3, max_iter=2).fit(X)


def test_a_saved_minibatch_goes_on(tmp_path):
    model = MiniBatchNMF(3, batch_size=100, forget_factor=0, random_state=0).partial_fit(X)
    model.save(tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    assert type(loaded) is MiniBatchNMF
    assert_same_fit(loaded.partial_fit(X), model.partial_fit(X))


@ignore_convergence
@parametrize_with_checks([MiniBatchNMF(max_iter=10), OnlineNMF(2, scale="std", max_iter=10)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
