"""The one place where NumPy converts an object of the user's.

NumPy takes whatever can be indexed for a sequence, and indexes it level by level. A row of an
AnnData is an AnnData, so that would end only when memory does.
"""

import array
import math
import sys
from collections import deque
from collections.abc import Iterator
from itertools import chain
from numbers import Integral, Number
from typing import Any

import numpy as np

from .._rankfold import ensure_room
from .types import Array

SEQUENCES = (list, tuple, range, deque, array.array)
SCALARS = (Number, np.generic, str, bytes)
PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__")
#: What to do with an object that is known by this name, and is no array.
ADVICE = {
    "AnnData": "Join them with anndata.concat, or give a stream's fit an iterator over them.",
    "AnnCollection": (
        "Join its parts with anndata.concat, or give a stream's fit an iterator over them."
    ),
    "LinearOperator": "rankfold needs the entries themselves, and not only their products.",
    "spmatrix": "Join them with scipy.sparse.vstack.",
    "sparray": "Join them with scipy.sparse.vstack.",
}


def as_numpy(values: Any, name: str) -> Array:
    """`np.asanyarray` of what is known to be of bounded size, with the masks of its rows."""
    if isinstance(values, SEQUENCES):
        _check_nested(values, name)
        if any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, values))):
            return np.ma.stack(list(values))
    elif _is_array(values):
        # An array that lies in memory gives a view of itself, and any other must be loaded.
        if getattr(values, "chunks", None) is not None:
            ensure_room(8.0 * _size(values))
    elif not isinstance(values, SCALARS):
        raise _refusal(values, name, "")
    return np.asanyarray(values)


def _check_nested(values: Any, name: str) -> None:
    level, size = [values], 0
    # A third level is converted, so that it is refused as any array of that shape is.
    for _ in range(3):
        ensure_room(8.0 * (size + sum(map(len, level))))
        kinds = set(map(type, chain.from_iterable(level)))
        nested = {kind for kind in kinds if hasattr(kind, "__getitem__")}
        if not (nested := {kind for kind in nested if not issubclass(kind, SCALARS)}):
            return
        items = [item for item in chain.from_iterable(level) if type(item) in nested]
        level = [item for item in items if isinstance(item, SEQUENCES)]
        for item in items:
            if not isinstance(item, SEQUENCES):
                if not _is_array(item):
                    raise _refusal(item, name, f"{type(values).__name__} of ")
                size += _size(item)
    raise ValueError(f"{name} is nested more deeply than a matrix.")


def _is_array(value: object) -> bool:
    """Whether it converts itself, so that NumPy does not index it."""
    return isinstance(value, memoryview) or any(hasattr(type(value), each) for each in PROTOCOLS)


def _size(value: object) -> int:
    """As far as it is known."""
    if isinstance(value, np.ndarray):
        return value.size
    return math.prod(int(n) for n in getattr(value, "shape", ()) if isinstance(n, Integral))


def _refusal(value: object, name: str, container: str) -> ValueError:
    names = [kind.__name__ for kind in type(value).__mro__]
    known = next((each for each in names if each in ADVICE), None)
    found = "iterator" if isinstance(value, Iterator) else known or names[0]
    advice = ADVICE[known] if known else "Convert it to a NumPy array or a SciPy sparse matrix."
    found = container + found
    article = "an" if found[0] in "AEIOUaeiou" else "a"
    return ValueError(f"Expected an array for {name}, got {article} {found}. {advice}")


def is_instance(X: object, module: str, name: str) -> bool:
    """For a class of an optional package: if that was never imported, X is not one of its."""
    return isinstance(X, getattr(sys.modules.get(module), name, ()))
