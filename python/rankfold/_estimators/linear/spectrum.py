"""From the rows to their singular values and vectors."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ... import _rankfold
from ..._core.data import Data
from ..._core.types import Array
from ..._core.warn import warn
from ..._input.values import FINITE, LARGEST, check_magnitude
from ..._rankfold import Moments, Source, Spectrum

#: The relative error of the singular values when `tol` is 0.
DEFAULT_TOLERANCE = {np.dtype(np.float64): 1e-6, np.dtype(np.float32): 1e-4}
#: The same for the solvers that scikit-learn takes to machine precision.
TIGHT_TOLERANCE = 1e-13
#: Far more than any spectrum has been seen to need.
MAX_PASSES = 5000
#: Rounding is never blamed for more than this share of a column's deviation.
MOST_ROUNDING = 0.01
#: A mean of up to this many deviations costs one digit if it is taken off after a product.
MILD_MEAN = 10.0


class Axes(NamedTuple):
    """Singular values, largest first, and the right singular vectors as rows, in float64."""

    values: Array
    vectors: Array

    @classmethod
    def of(cls, spectrum: Spectrum) -> "Axes":
        return cls(spectrum.values, spectrum.vectors.T)

    def leading(self, count: int) -> "Axes":
        if count == len(self.values):
            return self
        # A copy, since a view would keep all the other vectors alive in the model.
        return Axes(self.values[:count], self.vectors[:count].copy("K"))

    def remeasured(self, source: Source, mean: Array) -> "Axes":
        """With values from one more pass, in float64. Their error is the square of the vectors'."""
        values = np.sqrt(_rankfold.score_squares(source, self.vectors.T, mean))
        order = np.argsort(-values, kind="stable")
        return Axes(values[order], self.vectors[order])

    def without_noise(self, rounding: Array) -> "Axes":
        """With zeros past the numerical rank, given each column's `rounding_scatter`."""
        floor = 256 * np.finfo(np.float64).eps * self.values[0]
        if self.values.min() > np.sqrt(rounding.max()) + floor:
            return self
        noise = np.sqrt(np.einsum("kj,kj,j->k", self.vectors, self.vectors, rounding))
        values = np.where(self.values > noise + floor, self.values, 0.0)
        order = np.argsort(values == 0, kind="stable")
        return Axes(values[order], self.vectors[order])


def rounding_scatter(moments: Moments, n_rows: int, dtype: np.dtype[Any]) -> Array:
    """How much of each column's scatter may be the rounding of its values to `dtype`."""
    n_columns = len(moments.mean)
    # Noise of deviation s has singular values up to s (√rows + √columns).
    unit = float(np.finfo(dtype).eps) * (1 + np.sqrt(n_columns / n_rows))
    # The errors of the computed means, being the same in every row, add up in one direction.
    of_mean = unit**2 + n_columns * (16 * np.finfo(np.float64).eps) ** 2
    # A mean is rounded once; what varies about it has often been through a sum of products.
    noise = (4 * unit) ** 2 * moments.scatter + of_mean * moments.weight * moments.mean**2
    return np.minimum(noise, MOST_ROUNDING**2 * moments.scatter)


def checked_moments(data: Data, source: Source) -> Moments:
    """The columns' moments, which also show whether any value is bad."""
    moments = source.moments()
    magnitude = max(-moments.least.min(), moments.greatest.max())
    if magnitude > LARGEST or moments.weight.min() < data.shape[0]:
        FINITE.refuse_first_bad(data)
    check_magnitude(magnitude)
    return moments


def has_mild_mean(moments: Moments) -> bool:
    return bool(np.all(moments.weight * moments.mean**2 <= MILD_MEAN**2 * moments.scatter))


def centring(moments: Moments) -> dict[str, Any]:
    """The arguments by which a solver takes the mean off."""
    return {"offset": moments.mean, "is_offset_mild": has_mild_mean(moments)}


def tolerance_of(solver: str, tol: float, dtype: np.dtype[Any]) -> float:
    """The relative error that an exact solver of this name may leave."""
    if solver == "auto":
        return tol or DEFAULT_TOLERANCE[dtype]
    # As in scikit-learn, the direct solvers take no tolerance.
    return tol if tol and solver == "arpack" else TIGHT_TOLERANCE


def exact_spectrum(
    source: Source,
    count: int,
    squares: Array,
    *,
    tolerance: float,
    seed: int,
    max_passes: int = MAX_PASSES,
    **scaling: Any,
) -> Spectrum:
    """The leading singular pairs, given each column's sum of squares under `scaling`."""
    spectrum = _rankfold.exact_svd(
        source,
        count,
        tolerance=tolerance,
        max_passes=max_passes,
        seed=seed,
        greatest_squares=squares.max(),
        **scaling,
    )
    if not spectrum.is_converged:
        message = (
            f"The singular values are not within {tolerance:g} after {spectrum.passes} passes."
        )
        warn(message, ConvergenceWarning)
    return spectrum
