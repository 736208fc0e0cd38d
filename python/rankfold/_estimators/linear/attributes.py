"""The fitted attributes that follow from a spectrum."""

from typing import Any

import numpy as np

from ..._core.types import Array
from ..._input.values import check_magnitude
from ..._rankfold import Moments
from .projection import inverse_or_zero
from .spectrum import Axes, rounding_scatter


def stored_as(values: Array, dtype: np.dtype[Any]) -> Array:
    """`values` in `dtype`, unless they are beyond its range, as squares of its values can be."""
    largest, limits = np.abs(values).max(initial=0.0), np.finfo(dtype)
    fits = largest == 0 or limits.tiny / limits.eps < largest < limits.max
    return values.astype(dtype) if fits else values


def shares(parts: Array, total: float) -> Array:
    return parts / total if total > 0 else np.zeros_like(parts)


def principal_attributes(
    axes: Axes, mean: Array, scatter: float, degrees: float, rank: int, dtype: np.dtype[Any]
) -> dict[str, Any]:
    """The attributes of a PCA whose centred rows have this total `scatter` and at most `rank`."""
    # Sparse rows are centred after their products, which leaves noise even if they are all alike.
    values = axes.values if scatter > 0 else np.zeros_like(axes.values)
    squares, count = values**2, len(values)
    left_over = scatter - squares.sum()
    has_noise = count < rank and left_over > 1e-14 * scatter
    degrees = degrees if degrees > 0 else np.inf
    return {
        "components_": axes.vectors.astype(dtype, copy=False),
        "n_components_": count,
        "mean_": mean.astype(dtype),
        "_exact_mean_": mean,
        "singular_values_": stored_as(values, dtype),
        "explained_variance_": stored_as(squares / degrees, dtype),
        "explained_variance_ratio_": shares(squares, scatter).astype(dtype),
        "noise_variance_": float(left_over / degrees / (rank - count)) if has_noise else 0.0,
    }


def scaled_attributes(
    axes: Axes, moments: Moments, gains: Array | None, size: tuple[int, float], dtype: np.dtype[Any]
) -> dict[str, Any]:
    """The attributes of an `OjaPCA`. `size` is the number of rows and their degrees of freedom."""
    (n_rows, degrees), metric = size, 1.0 if gains is None else gains**2
    check_magnitude(max(-moments.least.min(), moments.greatest.max()))
    axes = axes.without_noise(rounding_scatter(moments, n_rows, dtype) * metric)
    scatter, rank = float(np.sum(moments.scatter * metric)), min(n_rows, len(moments.mean))
    return {
        **principal_attributes(axes, moments.mean, scatter, degrees, rank, dtype),
        "var_": stored_as(moments.scatter / moments.weight, dtype),
        "scale_": None if gains is None else inverse_or_zero(gains),
    }
