"""Values as JSON, with their arrays set aside. What JSON lacks is an object of one `$tag`."""

import importlib
import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._core.array_like import is_instance
from .._core.sparse import CsrMatrix
from .._core.types import Array
from .._input.names import names_of
from .._input.read import as_factor
from .labels import read_label, write_label

#: The class that stands for a table with column names, in each library that has one.
FRAMES = {"pandas": "DataFrame", "polars": "DataFrame", "pyarrow": "Table", "anndata": "AnnData"}
BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def encode(value: Any, place: str, arrays: dict[str, Array]) -> Any:
    """`value` as JSON. Its arrays are added to `arrays`, under names that begin with `place`."""

    def inner(part: Any, name: object) -> Any:
        return encode(part, f"{place}/{name}" if place else str(name), arrays)

    if isinstance(value, str):
        return str(value)
    if isinstance(value, np.ndarray | np.generic) and not np.ma.is_masked(value):
        array = np.asarray(value)
        if array.dtype.kind in "biuf":
            arrays[place] = array
            return {"$scalar" if isinstance(value, np.generic) else "$array": place}
        if array.dtype.kind in "OU" and array.ndim > 0:
            return {"$objects": encode(array.tolist(), place, arrays)}
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, Real):
        return float(value) if math.isfinite(value) else {"$float": str(float(value))}
    if isinstance(value, list | tuple):
        items = [inner(item, position) for position, item in enumerate(value)]
        return items if isinstance(value, list) else {"$tuple": items}
    if isinstance(value, dict) and all(map(_is_plain_key, value)):
        return {key: inner(item, key) for key, item in value.items()}
    if isinstance(value, np.random.RandomState):
        return {"$random_state": encode(value.get_state(legacy=False), place, arrays)}
    if sp.issparse(value) or isinstance(value, CsrMatrix):
        return {"$sparse": encode(_sparse_record(value), place, arrays)}
    for library, name in FRAMES.items():
        if is_instance(value, library, name):
            return {"$frame": encode(_frame_record(value, library), place, arrays)}
    if is_instance(value, "pyarrow", "RecordBatch"):
        return {"$frame": encode(_frame_record(value, "pyarrow"), place, arrays)}
    if label := write_label(value):
        return {"$label": encode(label, place, arrays)}
    raise TypeError(f"{place} is a {type(value).__name__}, which a saved model cannot hold.")


def decode(value: Any, array_named: Callable[[str], Array]) -> Any:
    """The inverse of `encode`."""
    if isinstance(value, list):
        return [decode(item, array_named) for item in value]
    if not isinstance(value, dict):
        return value
    record = {key: decode(item, array_named) for key, item in value.items()}
    if all(map(_is_plain_key, record)):
        return record
    ((tag, content),) = record.items()
    readers: dict[str, Callable[[Any], Any]] = {
        "$array": array_named,
        "$scalar": lambda name: array_named(name)[()],
        "$objects": _objects,
        "$label": read_label,
        "$float": float,
        "$tuple": tuple,
        "$random_state": _random_state,
        "$sparse": _sparse,
        "$frame": _frame,
    }
    return readers[tag](content)


def _objects(items: list[Any]) -> Array:
    """A list within is a further dimension, and a tuple is a label."""
    is_nested = any(isinstance(item, list) for item in items)
    return np.array(items, dtype=object) if is_nested else np.fromiter(items, object, len(items))


def _is_plain_key(key: object) -> bool:
    """A slash in a key could give two arrays the same name."""
    return isinstance(key, str) and not key.startswith("$") and "/" not in key


def _random_state(state: dict[str, Any]) -> np.random.RandomState:
    name = state["bit_generator"]
    if name not in BIT_GENERATORS:
        raise ValueError(f"{name!r} is not one of NumPy's bit generators")
    # NumPy indexes with these positions unchecked.
    position, most = (state["state"]["pos"], 624) if name == "MT19937" else (0, 0)
    if not (0 <= position <= most and 0 <= state.get("buffer_pos", 0) <= 4):
        raise ValueError("the position of a random state is out of range")
    generator = np.random.RandomState(getattr(np.random, name)())
    generator.set_state(state)
    return generator


def _sparse_record(matrix: Any) -> dict[str, Any]:
    rows = CsrMatrix(matrix).tocsr()
    shape = [int(length) for length in rows.shape]
    return {"shape": shape, "data": rows.data, "indices": rows.indices, "indptr": rows.indptr}


def _sparse(record: dict[str, Any]) -> sp.csr_array:
    return CsrMatrix((record["data"], record["indices"], record["indptr"]), record["shape"]).tocsr()


def _frame_record(frame: Any, library: str) -> dict[str, Any]:
    if library == "anndata":
        index, columns = frame.obs_names, frame.var_names
    else:
        index, columns = getattr(frame, "index", ()), names_of(frame, may_mix=True)
        columns = range(frame.shape[1]) if columns is None else columns
    return {
        "library": library,
        "values": as_factor(frame, "A frame", min_rows=0),
        "index": list(map(_row_label, index)),
        "columns": list(columns),
    }


def _row_label(label: Any) -> Any:
    """Rows are never matched, so any label may be kept as text."""
    if isinstance(label, tuple):
        return tuple(map(_row_label, label))
    if isinstance(label, np.number):
        return label.item()
    return label if isinstance(label, int | float) else str(label)


def _frame(record: dict[str, Any]) -> Any:
    library, values = record["library"], record["values"]
    name = FRAMES[library]
    make = getattr(importlib.import_module(library), name)
    if library == "pandas":
        return make(values, index=record["index"], columns=record["columns"])
    if library == "polars":
        return make(values, schema=record["columns"], orient="row")
    if library == "pyarrow":
        return make.from_arrays(list(values.T), names=record["columns"])
    frame = make(values)
    frame.obs_names, frame.var_names = record["index"], record["columns"]
    return frame
