"""The log density of rows under probabilistic PCA, with no matrix of features by features.

What lies outside the components is a row's squared length less that of its scores. The two nearly
cancel when the noise is faint, so everything here is in float64.
"""

from typing import Any

import numpy as np

from .._data import InMemory
from .._rankfold import Matrix
from .._sparse import from_scipy
from .._types import Array
from .projection import Projection

#: Stored cells that are widened at once, which also bounds the wait for an interrupt.
CELLS = 1 << 18


class Density:
    """A Gaussian with `variances` along the `components`, and `noise` in every other direction."""

    def __init__(self, components: Array, mean: Array, variances: Array, noise: float) -> None:
        axes = components.astype(np.float64)
        # One Newton step restores the orthonormality that rounding to float32 took away.
        self.axes = 1.5 * axes - 0.5 * (axes @ axes.T) @ axes
        self.mean = np.asarray(mean, dtype=np.float64)
        self.variances = variances
        self.noise = noise

    def logarithms(self, block: InMemory, first_row: int) -> Array:
        """Each row's log density, as a column."""
        n_rows = block.shape[0]
        # Each part reads all the axes, and so must be no smaller than they are.
        step = 1 + max(CELLS, self.axes.size) * n_rows // max(block.matrix.stored, 1)
        parts = [
            self._of_part(block.rows(start, min(start + step, n_rows)), first_row + start)
            for start in range(0, n_rows, step)
        ]
        return np.concatenate(parts).astype(block.dtype)[:, None]

    def _of_part(self, part: InMemory, first_row: int) -> Array:
        X = part.to_array().astype(np.float64, copy=False)
        matrix = from_scipy(X, part.threads) if part.is_sparse else Matrix.dense(X)
        scores = Projection(self.axes, self.mean).apply(InMemory(matrix, part.threads), first_row)
        others = X.shape[1] - len(self.variances)
        if self.variances.min(initial=1.0) == 0 or (others > 0 and self.noise == 0):
            return np.full(X.shape[0], -np.inf)
        total = scores**2 @ (1 / self.variances) + np.log(self.variances).sum()
        if others > 0:
            lengths = _sparse_lengths(X, self.mean) if part.is_sparse else _lengths(X - self.mean)
            total += (lengths - _lengths(scores)) / self.noise + others * np.log(self.noise)
        return -0.5 * (total + X.shape[1] * np.log(2 * np.pi))


def _lengths(rows: Array) -> Array:
    """The squared length of each row."""
    return np.einsum("ij,ij->i", rows, rows)


def _sparse_lengths(X: Any, mean: Array) -> Array:
    """The squared length of each row of `X - mean`."""
    # A column that is mostly stored can have a huge mean, whose square would swamp the others.
    is_full = 2 * np.bincount(X.indices, minlength=len(mean)) > X.shape[0]
    within = _lengths(X[:, is_full].toarray() - mean[is_full])
    X, mean = X[:, ~is_full], mean[~is_full]
    at_cells = mean[X.indices]
    X.data = (X.data - at_cells) ** 2 - at_cells**2
    return within + X.sum(axis=1) + mean @ mean
