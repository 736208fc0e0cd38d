"""A label for each row, as the number of its group."""

from collections.abc import Iterable, Mapping, Set
from numbers import Real
from typing import Any

import numpy as np

from .._core.types import Array


def as_groups(groups: Iterable[Any], n_rows: int) -> tuple[list[Any], Array]:
    """The labels that occur, and each row's place among them, or -1 if its label is missing.

    They come in the order of the categories, if they have any, and otherwise sorted.
    """
    is_flat = isinstance(groups, Iterable) and getattr(groups, "ndim", 1) == 1
    if not is_flat or isinstance(groups, str | bytes | Mapping | Set):
        raise TypeError(
            'groups must be a sequence with a label for each row, such as adata.obs["donor"]. '
            f"Got {type(groups).__name__}."
        )
    labels = groups.to_pylist() if hasattr(groups, "to_pylist") else list(groups)
    if len(labels) != n_rows:
        raise ValueError(f"groups has {len(labels)} entries, but there are {n_rows} rows.")
    present = {label for label in set(labels) if not _is_missing(label)}
    categories = getattr(getattr(groups, "dtype", None), "categories", None)
    if categories is None:
        categories = sorted(present, key=lambda x: (0, x) if isinstance(x, Real) else (1, str(x)))
    places = {label: i for i, label in enumerate(c for c in categories if c in present)}
    return list(places), np.array([places.get(label, -1) for label in labels], dtype=np.intp)


def _is_missing(label: Any) -> bool:
    """None, or NaN and its like, which do not equal themselves."""
    is_itself = label == label
    return label is None or not (is_itself is True or is_itself is np.True_)
