"""A label for each row, such as its batch."""

from typing import Any, NamedTuple

import numpy as np

from .._core.array_like import SCALARS, SEQUENCES, as_numpy
from .._core.types import Array


class Labels(NamedTuple):
    #: The distinct labels, sorted.
    names: Array
    #: Each row's place among them, as uint32.
    codes: Array


def as_labels(given: Any, name: str, n_rows: int) -> Labels:
    """Strings, numbers or any other hashable values, taken by position."""
    values = _listed(given, name)
    if len(values) != n_rows:
        raise ValueError(f"{name} has {len(values)} labels, but there are {n_rows} rows.")
    try:
        places = dict.fromkeys(values, 0)
    except TypeError:
        raise ValueError(f"{name} must have one label for each row, but it is nested.") from None
    if any(map(_is_missing, places)):
        row = next(row for row, value in enumerate(values) if _is_missing(value))
        raise ValueError(
            f"{name} has no label at row {row}. Drop such rows, or give them a label of their own."
        )
    names = _sorted([value.item() if isinstance(value, np.generic) else value for value in places])
    places = {value: place for place, value in enumerate(names)}
    codes = np.fromiter(map(places.__getitem__, values), np.uint32, n_rows)
    is_numeric = set(map(type, names)) in ({bool}, {int}, {float})
    return Labels(np.array(names) if is_numeric else np.fromiter(names, object, len(names)), codes)


def _listed(given: Any, name: str) -> list[Any]:
    if isinstance(given, SCALARS):
        raise ValueError(
            f"{name} must have a label for each row, but it is {given!r}. Pass the column itself, "
            f"as in adata.obs[{given!r}], or [{given!r}] * n_rows if all rows have that label."
        )
    if isinstance(given, SEQUENCES):
        # NumPy would turn a NaN among strings into a string.
        return list(given)
    array = as_numpy(given, name)
    if array.ndim != 1:
        raise ValueError(f"{name} must have one label for each row, but has shape {array.shape}.")
    if array.dtype.kind in "mM":
        # Any finer, and they would be listed as integers.
        array = array.astype(f"{array.dtype.kind}8[us]")
    return list(array.tolist())


def _is_missing(value: Any) -> bool:
    """NaN and NaT differ from themselves, and pandas' NA does not say."""
    is_itself = value == value
    return value is None or not (isinstance(is_itself, bool | np.bool_) and is_itself)


def _sorted(names: list[Any]) -> list[Any]:
    try:
        return sorted(names)
    except TypeError:
        return sorted(names, key=repr)
