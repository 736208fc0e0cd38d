"""`entry_weight` as users hold it, checked and laid out as X is."""

import math
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._core.data import Data, InMemory
from .._core.types import Array, MatrixLike
from .._core.weighted import Weighted
from .._rankfold import ensure_room
from .names import match_columns, names_of, with_rows_of
from .read import as_data
from .values import Domain

NAME = "entry_weight"
#: A weight this many times the mean one would overflow the solvers' single precision.
WIDEST = 1e30


def with_entry_weight(
    data: Data, X: MatrixLike, entry_weight: MatrixLike, domain: Domain, beta: float
) -> Data:
    """`data`, which was read from X, with these weights if there are any."""
    if entry_weight is None:
        return data
    given = _read(with_rows_of(X, entry_weight, NAME), data, names_of(X, may_mix=True))
    if not isinstance(data, InMemory) or not isinstance(given, InMemory):
        raise ValueError(f"{NAME} needs X and itself in memory. Load them first.")
    x, weights = _aligned(data, given, domain)
    values, numbers = (x.data, weights.data) if sp.issparse(x) else (x, weights)
    is_nan = np.isnan(values)
    _check(weights, is_excused=is_nan & domain.allows_nan)
    is_counted = numbers > 0
    if not domain.allows_nan and (is_nan & is_counted).any():
        unmasked = _like(x, np.where(is_counted, values, 1))
        domain.refuse_first_bad(InMemory.of(unmasked, data.threads))
    is_counted &= ~is_nan
    if not is_counted.all():
        values, numbers = np.where(is_counted, values, np.nan), np.where(is_counted, numbers, 0)

    unit = _unit(values, numbers, beta)
    numbers = np.divide(numbers, unit, dtype=np.float64)
    if numbers.max(initial=0) > WIDEST:
        raise ValueError(f"{NAME} spans more than a factor of {WIDEST:g}. Cap the largest weights.")
    logs = np.log(numbers, out=np.zeros_like(numbers), where=is_counted)
    sums, counts = (_like(x, terms).sum(axis=0) for terms in (logs, is_counted))
    levels = np.exp(sums / np.maximum(counts, 1))
    parts = (
        InMemory.of(_like(x, part, kept=is_counted), data.threads) for part in (values, numbers)
    )
    weighted = Weighted(next(parts), next(parts), levels, unit)
    weighted.names = data.names
    return weighted


def _read(weights: MatrixLike, data: Data, names: Array | None) -> Data:
    """With the columns of `data`, which were taken from an X with these `names`."""
    try:
        given = as_data(weights, data.threads, columns=data.names, masked_as_nan=True)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{NAME} must be a matrix like X. Read as X is: {error}") from None
    shape = data.shape
    if given.names is None and names is not None and data.names is not None:
        # Weights without names go with the columns of X as the user has them.
        shape, order = (shape[0], len(names)), match_columns(data.names, names)
        if given.shape == shape and order is not None:
            return given.take_columns(order)
    if given.shape != shape:
        raise ValueError(f"{NAME} has shape {given.shape}, but X has shape {shape}.")
    return given


def _aligned(data: InMemory, given: InMemory, domain: Domain) -> tuple[Any, Any]:
    """X and its weights, both dense or on one pattern. A weight that is not stored is zero."""
    x, weights = data.to_array(), given.to_array()
    if not given.is_sparse and not domain.is_stored_only:
        ensure_room(32.0 * math.prod(data.shape))
        return x.toarray() if data.is_sparse else x, weights
    pattern = x if domain.is_stored_only else weights
    return _on(pattern, x), _on(pattern, weights)


def _on(pattern: Any, matrix: Any) -> Any:
    """The entries of `matrix` at the places that `pattern` stores."""
    if sp.issparse(matrix) and all(
        np.array_equal(getattr(matrix, part), getattr(pattern, part))
        for part in ("indptr", "indices")
    ):
        return matrix
    if pattern.nnz == 0:
        return pattern
    rows = np.repeat(np.arange(pattern.shape[0]), np.diff(pattern.indptr))
    return _like(pattern, matrix[rows, pattern.indices])


def _like(x: Any, values: Array, kept: Array | None = None) -> Any:
    """A matrix in the layout of `x`. If sparse, it stores only the entries that are `kept`."""
    if not sp.issparse(x):
        return values
    if kept is None or kept.all():
        return sp.csr_array((values, x.indices, x.indptr), shape=x.shape)
    indptr = np.append(0, np.cumsum(kept))[x.indptr]
    return sp.csr_array((values[kept], x.indices[kept], indptr), shape=x.shape)


def _check(weights: Any, is_excused: Array) -> None:
    """A missing entry needs no uncertainty, so it `is_excused`."""
    numbers = weights.data if sp.issparse(weights) else weights
    is_bad = ~((numbers >= 0) & (numbers < np.inf) | is_excused)
    if is_bad.any():
        row, column = (int(axis[0]) for axis in _like(weights, is_bad).nonzero())
        value = weights[row, column]
        advice = " An uncertainty of 0 gives such a weight." if value == np.inf else ""
        raise ValueError(
            f"{NAME} holds {value:g} at row {row}, column {column}; it must be finite and >= 0."
            + advice
        )


def _unit(values: Array, weights: Array, beta: float) -> float:
    """The mean weight, each entry counting by the loss that it could claim, as a power of 4.

    In this unit the weighted loss is of the size that the solvers expect from X alone, and neither
    the weights nor their roots are rounded by the change.
    """
    with np.errstate(all="ignore"):
        claims = np.fmax(np.abs(values, dtype=np.float64), 0) ** min(max(beta, 0), 2)
        mean = np.vdot(claims, weights) / claims.sum() if claims.any() else weights.max(initial=0)
    return 4.0 ** round(math.log(mean, 4)) if 0 < mean < np.inf else 1.0
