"""Scores times components: the rows that `inverse_transform` gives."""

import numpy as np

from .._core.types import Array
from .._input.values import FINITE, statistics_of
from .._rankfold import Statistics, ensure_room

#: Multiply-adds in one step of a product, writing a new entry being worth 64: about 20 ms.
PRODUCT_WORK = 1 << 29
LARGEST = {np.dtype(kind): float(np.finfo(kind).max) for kind in (np.float32, np.float64)}


def product(scores: Array, components: Array) -> Array:
    """Check the scores and multiply, in their dtype."""
    # On one thread: the others would meet those of BLAS, which spin between its calls.
    dtype, statistics = scores.dtype, statistics_of(components, threads=1)
    largest_score = _magnitude(FINITE.check_array(scores, "X", threads=1))
    # The bound spares nearly every call a pass over its result.
    bound = len(components) * _magnitude(statistics) * max(largest_score, 1)
    if not statistics.has_nan and bound < LARGEST[dtype]:
        return _in_steps(scores, components)
    with np.errstate(all="ignore"):
        result = _in_steps(scores, components)
    if not np.isfinite(result).all():
        cause = "overflows" if np.isfinite(components).all() else "is not finite in"
        raise ValueError(f"The product of X and components_ {cause} {dtype}.")
    return result


def _in_steps(scores: Array, components: Array) -> Array:
    """Some rows at a time, so that Ctrl-C gets through."""
    components, (k, n_columns) = components.astype(scores.dtype, copy=False), components.shape
    ensure_room(float(scores.itemsize) * len(scores) * n_columns)
    result = np.empty((len(scores), n_columns), scores.dtype)
    step = max(PRODUCT_WORK // ((k + 64) * n_columns), 16)
    for start in range(0, len(scores), step):
        np.matmul(scores[start : start + step], components, out=result[start : start + step])
    return result


def _magnitude(statistics: Statistics) -> float:
    return max(statistics.greatest, -statistics.least, 0.0)
