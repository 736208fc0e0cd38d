"""A model's state under the names of the saved format, which docs/saving.md describes.

The names here are a promise to every file and pickle that exists. When a private class changes,
change how it is built from them, and leave the names alone.
"""

import copyreg
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ._linear.oja_stream import OjaStream, StreamSettings
from ._nmf.online_stream import OnlineSettings, OnlineStream
from ._nmf.settings import Settings
from ._pending import Pending
from ._rankfold import OjaSummary, OnlineMemory
from ._sparse import converted
from ._stream_attribute import StreamAttribute
from ._types import Array

Record = dict[str, Any]
#: The types that each field of a record may have.
Fields = Mapping[str, Any]

SOLVER: Fields = {
    "beta": float,
    "solver": str,
    "missing": str | None,
    "l1_w": float,
    "l2_w": float,
    "l1_h": float,
    "l2_h": float,
    "max_iter": int,
    "tol": float,
    "shuffle": bool,
    "seed": int,
}
OJA_SETTINGS: Fields = {
    "n_features": int,
    "n_components": int,
    "scale": str | None,
    "decay": float,
    "seed": int,
    "block_rows": int,
    "dtype": str,
}
NMF_SETTINGS: Fields = {
    "n_features": int,
    "n_components": int,
    "is_frobenius": bool,
    "l1_w": float,
    "l2_w": float,
    "l1_h": float,
    "l2_h": float,
    "decay": float,
    "is_random_start": bool,
    "seed": int,
    "block_rows": int,
    "dtype": str,
}
NMF_COUNTS: Fields = {"steps": int, "repeats": int}
TALLY: Fields = dict.fromkeys(("rows", "weight", "positives", "squares", "loss"), float)
MOMENTS = ("weight", "mean", "scatter", "least", "greatest")
SPARSE_ROWS = ("data", "indices", "indptr")


class Part(NamedTuple):
    """A private attribute of a fitted model, and its way to and from plain values."""

    attribute: str
    kind: type
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


def is_public_fitted(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def split_fitted(held: Record) -> tuple[Record, Record]:
    """The fitted state among a model's attributes, and the attributes that are no part of it."""
    rest = {**held, **getattr(held.get("_stream_"), "attributes", {})}
    public = [name for name in rest if is_public_fitted(name)]
    state = {"attributes": {name: _contiguous(rest.pop(name)) for name in public}}
    for name, part in PARTS.items():
        if isinstance(rest.get(part.attribute), part.kind):
            state[name] = part.write(rest.pop(part.attribute))
    return state, rest


def join_fitted(state: Record, owner: type) -> Record:
    """The attributes that an instance of `owner` holds in this fitted state."""
    held = {name: _unmapped(value) for name, value in state["attributes"].items()}
    if strange := [name for name in held if not is_public_fitted(name)]:
        raise ValueError(f"{strange[0]!r} is not the name of a fitted attribute")
    for name, part in PARTS.items():
        if name in state:
            held[part.attribute] = part.read(state[name])
    if "_stream_" in held:
        lazy = [name for name in held if isinstance(getattr(owner, name, None), StreamAttribute)]
        held["_stream_"] = held["_stream_"].with_attributes({name: held.pop(name) for name in lazy})
    return held


def _contiguous(value: Any) -> Any:
    """Left alone, a slice would be written by rows, and products with it would round otherwise."""
    return value.copy("K") if type(value) is np.ndarray and not value.flags.forc else value


def _unmapped(value: Any) -> Any:
    """A memory map as a plain view of it, so that results are plain arrays too."""
    return np.asarray(value) if isinstance(value, np.memmap) else value


def _write_fields(source: Any, fields: Fields) -> Record:
    values = {name: getattr(source, name) for name in fields}
    return {name: v.item() if isinstance(v, np.generic) else v for name, v in values.items()}


def _read_fields(record: Record, fields: Fields) -> Record:
    for name, kind in fields.items():
        if not isinstance(record[name], int | float if kind is float else kind):
            raise ValueError(f"the setting {name} cannot be {record[name]!r}")
    return {name: record[name] for name in fields}


def _doubles(values: Array) -> Array:
    return converted(np.asarray(values), np.float64, is_contiguous=True)


def _write_waiting(pending: Pending) -> Record | None:
    if pending.count == 0:
        return None
    piece = pending.joined()
    return dict(zip(("rows",) if len(piece) == 1 else SPARSE_ROWS, piece, strict=True))


def _read_waiting(record: Record | None, settings: Any) -> Pending:
    if record is None:
        return Pending()
    names = ("rows",) if "rows" in record else SPARSE_ROWS
    piece = tuple(np.array(record[name], order="C") for name in names)
    pending = Pending.of(piece, settings.n_features)
    is_misshapen = "rows" in record and piece[0].shape[1] != settings.n_features
    if is_misshapen or pending.count >= settings.block_rows:
        raise ValueError("the waiting rows do not fit the stream")
    return pending


def _write_summary(summary: OjaSummary) -> Record:
    moments = summary.moments()
    return {
        "rows": summary.rows,
        "squared_weight": summary.squared_weight,
        "columns": {name: getattr(moments, name) for name in MOMENTS},
        "scatter": summary.scatter(),
        "is_whole": summary.is_whole,
    }


def _read_summary(record: Record) -> OjaSummary:
    return OjaSummary(
        record["rows"],
        record["squared_weight"],
        [_doubles(record["columns"][name]) for name in MOMENTS],
        _doubles(record["scatter"]),
        record["is_whole"],
    )


# So that a stream can travel between the workers of a cluster.
copyreg.pickle(OjaSummary, lambda summary: (_read_summary, (_write_summary(summary),)))


def _write_oja(stream: OjaStream) -> Record:
    return {
        "settings": _write_fields(stream.settings, OJA_SETTINGS),
        "summary": None if stream.summary is None else _write_summary(stream.summary),
        "waiting": _write_waiting(stream.pending),
    }


def _read_oja(record: Record) -> OjaStream:
    settings = StreamSettings(**_read_fields(record["settings"], OJA_SETTINGS))
    summary = None if record["summary"] is None else _read_summary(record["summary"])
    return OjaStream(settings, summary, _read_waiting(record["waiting"], settings))


def _write_memory(memory: OnlineMemory) -> Record:
    arrays = memory.arrays()
    return {
        **{name: arrays[name] for name in ("components", "cross", "gram", "sums", "squares")},
        "tally": dict(zip(TALLY, arrays["tally"].tolist(), strict=True)),
    }


def _read_memory(record: Record) -> OnlineMemory:
    return OnlineMemory(
        **{name: converted(record[name], np.float32) for name in ("components", "cross")},
        **{name: _doubles(record[name]) for name in ("gram", "sums", "squares")},
        tally=np.array(list(_read_fields(record["tally"], TALLY).values()), np.float64),
    )


def _write_nmf(stream: OnlineStream) -> Record:
    return {
        "settings": _write_fields(stream.settings, NMF_SETTINGS),
        **_write_fields(stream, NMF_COUNTS),
        "memory": None if stream.memory is None else _write_memory(stream.memory),
        "waiting": _write_waiting(stream.pending),
    }


def _read_nmf(record: Record) -> OnlineStream:
    settings = OnlineSettings(**_read_fields(record["settings"], NMF_SETTINGS))
    return OnlineStream(
        settings,
        memory=None if record["memory"] is None else _read_memory(record["memory"]),
        pending=_read_waiting(record["waiting"], settings),
        **_read_fields(record, NMF_COUNTS),
    )


#: The private state of all the estimators, by its name in the format.
PARTS = {
    "solver": Part(
        "_settings_",
        Settings,
        lambda settings: _write_fields(settings, SOLVER),
        lambda record: Settings(**_read_fields(record, SOLVER)),
    ),
    "exact_mean": Part("_exact_mean_", np.ndarray, _doubles, _doubles),
    "frozen_parameters": Part("_frozen_", dict, dict, dict),
    "oja_stream": Part("_stream_", OjaStream, _write_oja, _read_oja),
    "nmf_stream": Part("_stream_", OnlineStream, _write_nmf, _read_nmf),
}
