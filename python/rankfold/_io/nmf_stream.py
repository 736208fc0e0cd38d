"""The state of an `OnlineNMF`, as a record."""

import numpy as np

from .._core.sparse import converted
from .._core.types import Array
from .._estimators.nmf.column_scale import ColumnMoments
from .._estimators.nmf.online_names import Named
from .._estimators.nmf.online_stream import OnlineSettings, OnlineStream
from .._rankfold import OnlineMemory
from .records import Fields, Record, doubles, read_fields, write_fields
from .waiting import read_waiting, write_waiting

NMF_SETTINGS: Fields = {
    "n_features": int,
    "n_components": int,
    "beta": float,
    "l1_w": float,
    "l2_w": float,
    "l1_h": float,
    "l2_h": float,
    "decay": float,
    "is_random_start": bool,
    "seed": int,
    "block_rows": int,
    "dtype": str,
    "is_spa_start": bool,
}
NMF_COUNTS: Fields = {"steps": int, "repeats": int}
TALLY: Fields = dict.fromkeys(("rows", "weight", "positives", "squares", "loss"), float)
WATCH: Fields = {
    "mean": float,
    "variance": float,
    "excess": float,
    "blocks": int,
    "has_changed": bool,
}


def _read_memory(record: Record, beta: float) -> OnlineMemory:
    if "watch" not in record:
        record = _completed(record, beta)
    singles = ("components", "cross", "denominator")
    return OnlineMemory(
        **{name: converted(record[name], np.float32) for name in singles},
        **{name: doubles(record[name]) for name in ("gram", "sums", "squares")},
        tally=read_fields(record["tally"], TALLY),
        watch=read_fields(record["watch"], WATCH),
    )


def _completed(record: Record, beta: float) -> Record:
    """A memory of format 1, with the fields that it lacks."""
    components, gram = doubles(record["components"]), record["gram"]
    if beta == 1:
        # It does not say which components occur together, so each is taken to occur alone.
        totals = components.sum(axis=0)
        gram = np.diag(record["sums"] / np.where(totals > 0, totals, np.inf))
    watch = {name: kind() for name, kind in WATCH.items()}
    return {**record, "gram": gram, "denominator": components[:0], "watch": watch}


def _read_components(values: Array | None, settings: OnlineSettings) -> Array | None:
    if values is None:
        return None
    if values.shape[1:] != (settings.n_features,) or not 0 < len(values) <= settings.n_components:
        raise ValueError("the given components do not fit the stream")
    return doubles(values)


def _read_moments(record: Record | None, settings: OnlineSettings) -> ColumnMoments | None:
    if record is None:
        return None
    mean, scatter = doubles(record["mean"]), doubles(record["scatter"])
    if not mean.shape == scatter.shape == (settings.n_features,):
        raise ValueError("the columns' moments do not fit the stream")
    return ColumnMoments(float(record["weight"]), mean, scatter)


def _read_named(record: Record | None, settings: OnlineSettings) -> Named | None:
    if record is None:
        return None
    components, names = doubles(record["components"]), list(record["names"])
    if components.shape != (len(names), settings.n_features):
        raise ValueError("the named components do not fit the stream")
    return Named(components, names, str(record["prefix"]))


def write_nmf(stream: OnlineStream) -> Record:
    return {
        "settings": write_fields(stream.settings, NMF_SETTINGS),
        **write_fields(stream, NMF_COUNTS),
        "memory": None if stream.memory is None else stream.memory.fields(),
        "waiting": write_waiting(stream.pending),
        "fixed": stream.fixed,
        "start": stream.start,
        "moments": None if stream.moments is None else stream.moments._asdict(),
        "named": None if stream.named is None else stream.named._asdict(),
    }


def read_nmf(record: Record) -> OnlineStream:
    stored = {"is_spa_start": False, **record["settings"]}
    if "is_frobenius" in stored:
        stored = {**stored, "beta": 2.0 if stored["is_frobenius"] else 1.0}
    settings = OnlineSettings(**read_fields(stored, NMF_SETTINGS))
    return OnlineStream(
        settings,
        memory=None if record["memory"] is None else _read_memory(record["memory"], settings.beta),
        pending=read_waiting(record["waiting"], settings),
        fixed=_read_components(record.get("fixed"), settings),
        start=_read_components(record.get("start"), settings),
        moments=_read_moments(record.get("moments"), settings),
        named=_read_named(record.get("named"), settings),
        **read_fields(record, NMF_COUNTS),
    )
