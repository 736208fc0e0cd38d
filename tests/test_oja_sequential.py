"""The single neuron of `OjaPCA(solver="sequential")`."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning

from rankfold import OjaPCA
from spectra import signal
from suite import assert_close, ignore_convergence

IRIS = [
    [0.434062798, -0.124696640, 0.611483494, 0.649713916],
    [0.424994742, 0.903365928, -0.057275517, -0.005383776],
    [0.711946033, -0.333653894, 0.064953330, -0.614482701],
    [-0.358587825, 0.215287466, 0.788563176, -0.450815036],
]


def neuron(count=None, **options):
    return OjaPCA(count, **{"solver": "sequential", "random_state": 0, **options})


def ranged(X):
    width = np.ptp(X, axis=0)
    Z = 2 * (X - X.min(axis=0)) / np.where(width > 0, width, np.inf) - 1
    return Z - Z.mean(axis=0)


def naive(X, count, max_iter, tol, seed):
    """The components, and the most epochs that one took."""
    Z, components, epochs = ranged(X), [], []
    w = np.random.RandomState(seed).uniform(-1, 1, X.shape[1])
    w /= np.linalg.norm(w)
    outputs = np.zeros(len(Z))
    for j in range(1, count + 1):
        epochs.append(0)
        while epochs[-1] < min(10**j, max_iter):
            before = w
            for i, x in enumerate(Z):
                y = outputs[i] = w @ x
                w = w + y * (x - y * w) / len(Z)
                w /= np.linalg.norm(w)
            epochs[-1] += 1
            if np.linalg.norm(w - before) < tol:
                break
        Z = Z - np.outer(outputs, w)
        components.append(w * np.sign(w[np.abs(w).argmax()]))
    return np.array(components), max(epochs)


def two_clear_directions():
    """Columns at the ends of their ranges, so that ten epochs are enough for the first."""
    signs = np.random.default_rng(0).choice([-1.0, 1], size=(400, 2))
    return signs[:, [0, 0, 0, 0, 1, 1]]


@ignore_convergence
def test_iris():
    model = neuron(scale="range", tol=0, max_iter=10_000).fit(load_iris().data)
    assert_allclose(model.components_, IRIS, rtol=0, atol=1e-6)
    assert model.n_iter_ == 10_000


@ignore_convergence
@pytest.mark.parametrize("columns", [3, 8, 19])
@pytest.mark.parametrize(("max_iter", "tol"), [(1, 0), (120, 0), (120, 1e-3)])
def test_equals_a_numpy_loop(columns, max_iter, tol):
    X = signal(25, columns)
    model = neuron(3, max_iter=max_iter, tol=tol, random_state=5).fit(X)
    components, epochs = naive(X, 3, max_iter, tol, 5)
    assert_allclose(model.components_, components, rtol=0, atol=1e-9)
    assert model.n_iter_ == epochs


@ignore_convergence
@pytest.mark.parametrize("scale", [None, "range"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_scores_are_projections_of_the_ranged_rows(scale, dtype):
    X = signal(60, 6).astype(dtype)
    X[:, 2] = 4
    model = neuron(2, scale=scale)
    scores, Z = model.fit_transform(X), ranged(X.astype(float))
    assert scores.dtype == model.components_.dtype == dtype
    assert_close(scores, Z @ model.components_.T, 1e-6)
    assert_array_equal(pickle.loads(pickle.dumps(model)).transform(X), scores)
    assert_allclose(model.explained_variance_, scores.var(axis=0, ddof=1), rtol=1e-5)
    assert_allclose(model.explained_variance_ratio_, scores.var(axis=0) / Z.var(axis=0).sum(), 1e-5)
    restored = (scores @ model.components_) * np.ptp(X, axis=0) / 2 + X.mean(axis=0)
    assert_close(model.inverse_transform(scores), restored, 1e-6)


def test_eigenvectors_raise_no_warning():
    X = two_clear_directions()
    exact = OjaPCA(2, scale="range").fit(X)
    assert_allclose(neuron(2).fit(X).components_, exact.components_, atol=0.04)


def test_too_few_epochs_warn():
    with pytest.warns(ConvergenceWarning, match=r"Rows \[0\] of components_") as caught:
        neuron(1, max_iter=1).fit(load_iris().data)
    assert caught[0].filename == __file__


def test_a_component_past_the_rank_repeats_another_and_warns():
    with pytest.warns(ConvergenceWarning, match=r"Rows \[2\] of components_"):
        neuron(3, max_iter=30).fit(two_clear_directions())


def test_constant_columns_give_zeros():
    model = neuron(1)
    assert_array_equal(model.fit_transform(np.full((5, 3), 0.1)), 0)
    assert_array_equal(model.explained_variance_ratio_, 0)


def test_sparse_input_is_refused():
    with pytest.raises(TypeError, match="needs dense input"):
        neuron(1).fit(sp.csr_array(signal(9, 3)))


@pytest.mark.parametrize("options", [{"scale": "std"}, {"half_life": 10}])
def test_other_scales_and_forgetting_are_refused(options):
    with pytest.raises(ValueError, match='always scales by "range", and has no half_life'):
        neuron(1, **options).fit(signal(9, 3))


def test_streams_are_refused():
    X = two_clear_directions()
    fitted, block = neuron(1).fit(X), OjaPCA(1).fit(X)
    for call in (
        lambda: neuron(1).partial_fit(X),
        lambda: neuron(1).fit(iter([X])),
        lambda: fitted.partial_fit(X),
        lambda: fitted.merge(block),
        lambda: block.merge(fitted),
        lambda: fitted.set_params(solver="auto").partial_fit(X),
    ):
        with pytest.raises(ValueError, match="takes a whole matrix"):
            call()
