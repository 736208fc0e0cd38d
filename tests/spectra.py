"""Matrices with known spectra, and naive formulas to compare the linear estimators with."""

from functools import cache

import numpy as np
import scipy.sparse as sp
from numpy.testing import assert_allclose

from suite import assert_close

#: The error in the singular values that the default solvers promise.
PROMISED = {np.float64: 1e-6, np.float32: 1e-4}
FORMS = {"dense": np.asarray, "sparse": sp.csr_array}


@cache
def _basis(size, count, seed):
    """Orthonormal columns, all of which but the last sum to zero if they fill the space."""
    draws = np.random.default_rng(seed).normal(size=(size, count))
    return np.linalg.qr(draws - draws.mean(axis=0))[0]


def with_spectrum(values, shape):
    """A dense matrix with these singular values, which are also those of its centred twin."""
    count = len(values)
    assert count < shape[0]
    return (_basis(shape[0], count, 0) * values) @ _basis(shape[1], count, 1).T


def sparse_with_spectrum(values, shape):
    """As `with_spectrum`, with a few entries in each row. The shape must be even."""
    rng, count = np.random.default_rng(0), len(values)
    assert 2 * count <= shape[0]
    # A row and its negative add nothing to the mean.
    rows = rng.permutation(shape[0])[: 2 * count]
    columns = np.tile(rng.permutation(shape[1])[:count], 2)
    entries = np.concatenate([values, -values]) / np.sqrt(2)
    X = sp.csr_array((entries, (rows, columns)), shape=shape)
    turn = sp.kron(sp.identity(shape[1] // 2), [[0.6, 0.8], [-0.8, 0.6]], format="csr")
    for _ in range(2):
        X = (X @ turn)[:, rng.permutation(shape[1])]
    return sp.csr_array(X)


def signal(rows, columns, seed=0):
    """Six strong directions over noise, about a mean, in columns of unequal scale."""
    fixed, rng = np.random.default_rng(columns), np.random.default_rng(seed)
    directions = fixed.normal(size=(6, columns)) * 0.7 ** np.arange(6)[:, None]
    X = rng.normal(size=(rows, 6)) @ directions + 0.2 * rng.normal(size=(rows, columns))
    return X * fixed.uniform(0.5, 2, columns) + fixed.normal(size=columns)


def counts(rows, columns, seed=0):
    """Sparse Poisson counts of a few topics."""
    topics = np.random.default_rng(columns).gamma(0.2, 1, (6, columns))
    rng = np.random.default_rng(seed)
    rates = (rng.gamma(0.3, 1, (rows, 6)) * 0.7 ** np.arange(6)) @ topics
    return sp.csr_array(rng.poisson(rates).astype(float))


def dense(X):
    return np.asarray(X.toarray() if sp.issparse(X) else X, dtype=np.float64)


def centred(X):
    X = dense(X)
    X = X - X.mean(axis=0)
    return X - X.mean(axis=0)


def singular_values(X):
    return np.linalg.svd(dense(X), compute_uv=False)


def assert_well_formed(model):
    """Orthonormal components in falling order, each with its largest entry positive."""
    V = model.components_
    allowed = 1e-10 if V.dtype == np.float64 else 1e-5
    assert_close(dense(V) @ dense(V).T, np.eye(len(V)), allowed)
    assert np.all(V.max(axis=1) >= -V.min(axis=1))
    assert np.all(np.diff(model.singular_values_) <= 0)


def assert_decomposes(model, X, values, tolerance):
    """The model has the leading `values` of X, and its components really attain them."""
    assert_well_formed(model)
    values = values[: len(model.components_)]
    rounding = values[0] * (1e-13 if model.components_.dtype == np.float64 else 1e-6)
    assert_allclose(model.singular_values_, values, rtol=tolerance, atol=rounding)
    attained = np.linalg.norm(X @ dense(model.components_).T, axis=0)
    assert_allclose(attained, values, rtol=tolerance, atol=rounding)
