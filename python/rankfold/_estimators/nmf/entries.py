"""Chosen entries of W H."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._core.types import Array
from ..._rankfold import product_entries
from .batch_effects import Effects


def predicted_entries(
    W: Array,
    H: Array,
    scale: Array | None,
    rows: ArrayLike,
    columns: ArrayLike,
    threads: int,
    effects: Effects | None = None,
    batch: Any = None,
) -> Array:
    """``(W @ (H * scale))[rows, columns]``, in the dtype of W."""
    i, j = _indices(rows, "rows", len(W)), _indices(columns, "columns", H.shape[1])
    try:
        i, j = np.broadcast_arrays(i, j)
    except ValueError:
        raise ValueError(
            f"rows has shape {i.shape} and columns {j.shape}. Give one of each for every entry."
        ) from None
    values = product_entries(W, H.T, i.flatten(), j.flatten(), threads).reshape(i.shape)
    with np.errstate(all="ignore"):
        if effects is not None:
            places = None if batch is None else effects.known(batch, len(W))[i]
            effects.restored(values, scale, (places, j))
        elif scale is not None:
            values *= scale[j]
        values = values.astype(W.dtype, copy=False)
    if not np.isfinite(values).all():
        first = np.argmin(np.isfinite(values))
        raise ValueError(
            f"The entry at row {i.flat[first]}, column {j.flat[first]} is not finite in {W.dtype}. "
            "Check that row of W and that column of components_."
        )
    return values


def _indices(given: ArrayLike, name: str, length: int) -> Array:
    """Negative indices are refused: -1 is how pandas and others mark an unknown label."""
    indices = np.asarray(given)
    if indices.dtype.kind not in "iu" and indices.size:
        raise TypeError(f"{name} must hold integer positions, but its dtype is {indices.dtype}.")
    is_outside = (indices < 0) | (indices >= length) if indices.size else indices.astype(bool)
    if is_outside.any():
        first = np.argmax(is_outside)
        raise IndexError(
            f"{name} holds {indices.flat[first]} at position {first}, but the {name} are numbered "
            f"from 0 to {length - 1}."
        )
    return indices.astype(np.int64, copy=False)
