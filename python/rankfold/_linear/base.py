"""What the three linear estimators share: the projection, and the way to a spectrum."""

import warnings
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .. import _rankfold
from .._base import Estimator
from .._data import Data, InMemory
from .._params import integer, one_of
from .._rankfold import Moments, Source, Spectrum
from .._types import Array, MatrixLike
from .._values import FINITE, LARGEST, check_magnitude

#: The relative error of the singular values when `tol` is 0.
DEFAULT_TOLERANCE = {np.dtype(np.float64): 1e-6, np.dtype(np.float32): 1e-4}
#: The same for the solvers that scikit-learn takes to machine precision.
TIGHT_TOLERANCE = 1e-13
#: Far more than any spectrum has been seen to need.
MAX_PASSES = 5000
#: The parameters of the replayed randomized solver. Every normalizer spans the same subspace.
RANDOMIZED_RULES = {
    "n_oversamples": integer(1),
    "power_iteration_normalizer": one_of("auto", "QR", "LU", "none"),
}


class Axes(NamedTuple):
    """Singular values, largest first, and the right singular vectors as rows, in float64."""

    values: Array
    vectors: Array

    @classmethod
    def of(cls, spectrum: Spectrum) -> "Axes":
        return cls(spectrum.values, spectrum.vectors.T)

    def leading(self, count: int) -> "Axes":
        return Axes(self.values[:count], self.vectors[:count])

    def without_noise(self, squares: Array, n_rows: int, dtype: np.dtype[Any]) -> "Axes":
        """With zeros past the numerical rank, given each column's uncentred sum of squares."""
        if len(self.values) == 0:
            return self
        largest = 4 * np.finfo(dtype).eps * (1 + np.sqrt(len(squares) / n_rows))
        floor = 64 * np.finfo(np.float64).eps * self.values[0]
        if self.values.min() > largest * np.sqrt(squares.max()) + floor:
            return self
        # What the rounding of X's own values would give along each vector.
        noise = largest * np.sqrt(np.einsum("kj,kj,j->k", self.vectors, self.vectors, squares))
        values = np.where(self.values > noise + floor, self.values, 0.0)
        order = np.argsort(values == 0, kind="stable")
        return Axes(values[order], self.vectors[order])


def checked_moments(data: Data, source: Source) -> Moments:
    """The columns' moments, which also show whether any value is bad."""
    moments = source.moments()
    magnitude = max(-moments.least.min(), moments.greatest.max())
    if magnitude > LARGEST or moments.weight.min() < data.shape[0]:
        FINITE.refuse_first_bad(data)
    check_magnitude(magnitude)
    return moments


def uncentred_squares(moments: Moments) -> Array:
    return moments.scatter + moments.weight * moments.mean**2


def exact_spectrum(
    data: Data,
    source: Source,
    count: int,
    squares: Array,
    *,
    tolerance: float,
    seed: int,
    max_passes: int = MAX_PASSES,
    **units: Array | None,
) -> Spectrum:
    """The leading singular pairs, given each column's sum of squares in `units`."""
    # A Gram matrix in float32 needs the squares to be well within its range.
    is_single = data.dtype == np.float32 and tolerance >= 1e-5 and 1e-20 < squares.max() < 1e30
    spectrum = _rankfold.exact_svd(
        source,
        count,
        tolerance=tolerance,
        max_passes=max_passes,
        seed=seed,
        is_single=bool(is_single),
        **units,
    )
    if not spectrum.is_converged:
        message = f"The singular values are not yet within {tolerance:g} after {max_passes} passes."
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    return spectrum


def stored_as(values: Array, dtype: np.dtype[Any]) -> Array:
    """`values` in `dtype`, unless they are beyond its range, as squares of its values can be."""
    largest, limits = np.abs(values).max(initial=0.0), np.finfo(dtype)
    fits = largest == 0 or limits.tiny / limits.eps < largest < limits.max
    return values.astype(dtype) if fits else values


def shares(parts: Array, total: float) -> Array:
    return parts / total if total > 0 else np.zeros_like(parts)


def variance_attributes(
    axes: Axes, scatter: float, degrees: float, rank: int, dtype: np.dtype[Any]
) -> dict[str, Any]:
    """The attributes of a PCA whose centred rows have this total `scatter` and at most `rank`."""
    squares, count = axes.values**2, len(axes.values)
    left_over = scatter - squares.sum()
    has_noise = count < rank and left_over > 1e-14 * scatter
    degrees = degrees if degrees > 0 else np.inf
    return {
        "components_": axes.vectors.astype(dtype, copy=False),
        "n_components_": count,
        "singular_values_": stored_as(axes.values, dtype),
        "explained_variance_": stored_as(squares / degrees, dtype),
        "explained_variance_ratio_": shares(squares, scatter).astype(dtype),
        "noise_variance_": float(left_over / degrees / (rank - count)) if has_noise else 0.0,
    }


def inverse_or_zero(values: Array) -> Array:
    values = np.asarray(values, dtype=np.float64)
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)


class Projection(NamedTuple):
    """The map ``((x - mean) / scale) @ components.T / deviations``. A zero divisor gives zero."""

    components: Array
    mean: Array | None = None
    scale: Array | None = None
    deviations: Array | None = None

    def apply(self, block: InMemory, first_row: int = 0) -> Array:
        vectors = self.components.T
        if vectors.shape[1] == 0:
            FINITE.survey(block, first_row=first_row)
            return np.empty((block.shape[0], 0), block.dtype)
        if self.deviations is not None:
            vectors = vectors * inverse_or_zero(self.deviations)
        offset = None if self.mean is None else np.array(self.mean, dtype=np.float64)
        gain = None if self.scale is None else inverse_or_zero(self.scale)
        scores, is_finite = _rankfold.scores(block.source(), vectors, offset=offset, gain=gain)
        # A bad value spoils its row's scores, so X itself needs no pass of its own.
        if not is_finite:
            FINITE.refuse_first_bad(block, first_row=first_row)
            FINITE.check_array(self.components, "components_", block.threads)
            raise ValueError(f"The scores overflow {block.dtype}. Rescale X.")
        return scores

    def invert(self, scores: Array) -> Array:
        components = self.components
        if self.deviations is not None:
            components = components * self.deviations[:, None]
        if self.scale is not None:
            components = components * self.scale
        if self.mean is not None:
            # As one more component, the mean needs no pass of its own over the result.
            components = np.vstack([components, self.mean])
            scores = np.column_stack([scores, np.ones(len(scores), scores.dtype)])
        return scores @ components.astype(scores.dtype, copy=False)


class LinearModel(Estimator):
    """An estimator whose `transform` is a `Projection`."""

    def transform(self, X: MatrixLike) -> Array:
        """Project rows on the components.

        Parameters
        ----------
        X : matrix of shape (n_samples, n_features)
            If it and the fit both have column names, they are matched by name.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            A lazy Dask array if X is one.
        """
        return self._scores_of(self._read_as_fitted(X))

    def inverse_transform(self, X: MatrixLike) -> Array:
        """Return the rows that these scores stand for, in the units of the original data.

        Parameters
        ----------
        X : matrix of shape (n_samples, n_components)

        Returns
        -------
        ndarray of shape (n_samples, n_features)
        """
        scores = self._read_scores(X)
        FINITE.check_array(scores, "X", self._threads())
        return self._projection().invert(scores)

    def _projection(self) -> Projection:
        return Projection(self._components())

    def _scores_of(self, data: Data) -> Array:
        projection = self._projection()
        return data.map_rows(partial(Projection.apply, projection), len(projection.components))

    def _report(self, spectrum: Spectrum) -> None:
        if self.verbose:
            count, passes = len(spectrum.values), spectrum.passes
            print(f"{type(self).__name__}: {count} components in {passes} passes over X.")
