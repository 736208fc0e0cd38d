"""Principal components as a Gaussian model (Tipping and Bishop 1999)."""

import numpy as np

from .._data import InMemory
from .._rankfold import ensure_room
from .._types import Array
from .base import LinearModel
from .projection import Projection, inverse_or_zero

#: Cells of a dense block that are centred at once.
CELLS = 1 << 18


class PrincipalModel(LinearModel):
    """A centred projection, with the variance along each component and in all other directions."""

    whiten: bool
    mean_: Array
    explained_variance_: Array
    noise_variance_: float

    def get_covariance(self) -> Array:
        """Return the model's covariance, of shape (n_features, n_features)."""
        self._check_fitted()
        return self._spectral_matrix(self._variances(), self.noise_variance_)

    def get_precision(self) -> Array:
        """Return the inverse of the model's covariance, or its pseudo-inverse if it is singular."""
        self._check_fitted()
        elsewhere = 1 / self.noise_variance_ if self.noise_variance_ > 0 else 0.0
        return self._spectral_matrix(inverse_or_zero(self._variances()), elsewhere)

    def _variances(self) -> Array:
        return np.maximum(self.explained_variance_, self.noise_variance_, dtype=np.float64)

    def _spectral_matrix(self, along: Array, elsewhere: float) -> Array:
        """The matrix with eigenvalues `along` the components, and `elsewhere` beside them."""
        components = self._components()
        ensure_room(float(components.itemsize) * components.shape[1] ** 2)
        matrix = (components.T * (along - elsewhere).astype(components.dtype)) @ components
        matrix[np.diag_indices_from(matrix)] += elsewhere
        return matrix

    def _mean(self) -> Array:
        """`mean_`, to full precision unless the user has changed it."""
        exact = self._exact_mean_
        is_untouched = np.array_equal(self.mean_, exact.astype(np.asarray(self.mean_).dtype))
        return exact if is_untouched else self.mean_

    def _projection(self) -> Projection:
        deviations = np.sqrt(self.explained_variance_, dtype=np.float64) if self.whiten else None
        return Projection(
            self._components(), self._mean(), getattr(self, "scale_", None), deviations
        )


def log_likelihoods(
    projection: Projection, variances: Array, noise: float, block: InMemory, first_row: int
) -> Array:
    """Each row's log density, as a column, with no matrix of features by features."""
    scores = projection.apply(block, first_row).astype(np.float64)
    n_columns, count = block.shape[1], len(variances)
    if variances.min(initial=1.0) == 0 or (count < n_columns and noise == 0):
        return np.full((block.shape[0], 1), -np.inf, block.dtype)
    total = scores**2 @ (1 / variances) + np.log(variances).sum() + n_columns * np.log(2 * np.pi)
    if count < n_columns:
        outside = _squared_distances(block, projection.mean) - np.einsum("ij,ij->i", scores, scores)
        total += outside / noise + (n_columns - count) * np.log(noise)
    return (-0.5 * total).astype(block.dtype)[:, None]


def _squared_distances(block: InMemory, mean: Array | None) -> Array:
    X, mean = block.to_array(), np.asarray(mean, dtype=np.float64)
    if not block.is_sparse:
        return _dense_distances(X, mean)
    # A column that is mostly stored can have a huge mean, whose square would swamp the others.
    is_full = 2 * np.bincount(X.indices, minlength=len(mean)) > X.shape[0]
    within = _dense_distances(X[:, is_full].toarray(), mean[is_full])
    X, mean = X[:, ~is_full], mean[~is_full]
    at_cells = mean[X.indices]
    X.data = (X.data - at_cells) ** 2 - at_cells**2
    return within + X.sum(axis=1) + mean @ mean


def _dense_distances(X: Array, mean: Array) -> Array:
    step = 1 + CELLS // max(1, X.shape[1])
    centred = (X[start : start + step] - mean for start in range(0, len(X), step))
    return np.concatenate([np.einsum("ij,ij->i", part, part) for part in centred])
