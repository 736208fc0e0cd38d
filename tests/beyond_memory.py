"""What the tests of files and of Dask arrays share: the data, and the fits to compare."""

import time

import numpy as np
from numpy.testing import assert_allclose
from sklearn.base import clone

from rankfold import NMF, PCA, OjaPCA, TruncatedSVD

ROWS, COLUMNS = 240, 30


def counts(rows=ROWS, columns=COLUMNS):
    """Noisy counts of rank 4, about half of them zero, with a stretch of empty rows."""
    random = np.random.default_rng(0)
    means = random.gamma(0.5, 1, (rows, 4)) @ random.gamma(0.5, 1, (4, columns))
    means[50:60] = 0
    return random.poisson(means).astype(float)


def nmf(**parameters):
    return NMF(**{"n_components": 4, "max_iter": 8, "tol": 0, "random_state": 0, **parameters})


#: One of each estimator.
ESTIMATORS = {"NMF": nmf(), "PCA": PCA(3), "TruncatedSVD": TruncatedSVD(3), "OjaPCA": OjaPCA(3)}
#: The other ways through the solvers, which between them use every kind of pass.
VARIANTS = {
    "kullback-leibler": nmf(beta_loss="kullback-leibler"),
    "random start": nmf(init="random"),
    "scaled and penalised": nmf(scale="std", alpha_W=1e-3, l1_ratio=0.5),
    "cd": nmf(solver="cd"),
    "mu": nmf(solver="mu"),
    "mu kullback-leibler": nmf(solver="mu", beta_loss="kullback-leibler"),
    "randomized PCA": PCA(3, svd_solver="randomized", random_state=0),
    "randomized SVD": TruncatedSVD(3, algorithm="randomized", random_state=0),
    "whitened": PCA(3, whiten=True),
    "forgetting": OjaPCA(3, half_life=80, scale="std"),
}


def assert_same_fit(estimator, X, twin, **arguments):
    """Fit X and its twin in memory, compare the two models, and return the first."""
    model, expected = (clone(estimator).fit(data, **arguments) for data in (X, twin))
    is_single = twin.dtype == np.float32
    assert model.components_.dtype == expected.components_.dtype
    if hasattr(model, "reconstruction_err_"):
        assert_allclose(model.reconstruction_err_, expected.reconstruction_err_, rtol=1e-3)
    else:
        tolerance = 1e-4 if is_single else 1e-6
        assert_allclose(model.singular_values_, expected.singular_values_, rtol=tolerance)
    size = np.abs(expected.components_).max()
    assert_allclose(model.components_, expected.components_, atol=5e-3 * size)
    return model


def eventually(condition):
    """Wait for what the cluster does in the background."""
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
