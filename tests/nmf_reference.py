"""Seeded matrices for the NMF tests, and naive formulas to check the solvers against."""

import numpy as np
import scipy.sparse as sp
from scipy.linalg import orth
from scipy.optimize import nnls
from scipy.special import kl_div

import suite
from rankfold import NMF
from spectra import dense
from suite import planted

SMALL = suite.B
#: Enough positive entries for the default solver to iterate in single precision.
LARGE = planted(300, 90)
SIZES = {"small": SMALL, "large": LARGE}
COUNTS = sp.csr_array(suite.COUNTS)


def model(k=4, **parameters):
    """A seeded NMF with room to converge."""
    return NMF(k, **{"random_state": 0, "max_iter": 3000, **parameters})


def losses(X, Y, beta):
    """The β-divergence of each entry, and 0 where X is NaN."""
    X, Y = dense(X), Y.astype(float)
    if beta == 2:
        entries = (X - Y) ** 2 / 2
    elif beta == 1:
        entries = kl_div(X, Y)
    elif beta == 0:
        entries = X / Y - np.log(X / Y) - 1
    else:
        cross = X * np.where(X > 0, Y, 1) ** (beta - 1)
        entries = (X**beta + (beta - 1) * Y**beta - beta * cross) / (beta * (beta - 1))
    return np.where(np.isnan(X), 0, entries)


def error(X, W, H, beta=2):
    return np.sqrt(2 * losses(X, W.astype(float) @ H.astype(float), beta).sum())


def violation(X, W, H, beta, l1=0.0, l2=0.0):
    """How far W is from optimal: the worst projected gradient, as a share of its positive part.

    Entries that are NaN, or in a column that no component has, do not count.
    """
    X, H = dense(X)[:, H.any(axis=0)], H[:, H.any(axis=0)]
    Y = W @ H
    with np.errstate(all="ignore"):
        pull = np.where(X > 0, X * Y ** (beta - 2.0), 0) @ H.T
        push = np.where(np.isnan(X), 0, np.minimum(Y ** (beta - 1.0), 1e200)) @ H.T + l1 + l2 * W
    gradient = (push - pull) / np.where(push > 0, push, 1)
    # A weight that adds nothing to any entry is a zero.
    is_positive = W * H.max(axis=1) > 1e-30 * Y.max(axis=1, keepdims=True)
    return np.where(is_positive, np.abs(gradient), -gradient).max()


def excess_length(W, H, columns=slice(None)):
    """How far W is from the shortest with the same fit in `columns`, at unit-length components.

    A row is the shortest if it is the positive part of a combination of those columns of H.
    """
    lengths = np.linalg.norm(H, axis=1)
    seen = H[:, columns] / lengths[:, None]
    span = orth(seen / seen.max(axis=0).clip(1e-300), rcond=1e-12)
    worst = 0.0
    for v in W * lengths / (W * lengths).max(axis=1, keepdims=True).clip(1e-300):
        terms = np.hstack([span, -span, np.eye(len(H))[:, v < 1e-12]])
        worst = max(worst, nnls(terms, v, maxiter=10_000)[1])
    return worst
