"""The state of an `OjaPCA`, as a record."""

import copyreg

from .._estimators.linear.oja_stream import STRIDES, OjaStream, StreamSettings
from .._estimators.linear.signs import note_of
from .._rankfold import OjaSummary
from .records import Fields, Record, doubles, read_fields, write_fields
from .waiting import read_waiting, write_waiting

OJA_SETTINGS: Fields = {
    "n_features": int,
    "n_components": int,
    "scale": str | None,
    "decay": float,
    "seed": int,
    "block_rows": int,
    "dtype": str,
}
MOMENTS = ("weight", "mean", "scatter", "least", "greatest")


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
        [doubles(record["columns"][name]) for name in MOMENTS],
        doubles(record["scatter"]),
        record["is_whole"],
    )


# So that a stream can travel between the workers of a cluster.
copyreg.pickle(OjaSummary, lambda summary: (_read_summary, (_write_summary(summary),)))


def write_oja(stream: OjaStream) -> Record:
    return {
        "settings": write_fields(stream.settings, OJA_SETTINGS),
        "summary": None if stream.summary is None else _write_summary(stream.summary),
        "waiting": write_waiting(stream.pending),
        "noted": stream.noted,
    }


def read_oja(record: Record) -> OjaStream:
    settings = StreamSettings(**read_fields(record["settings"], OJA_SETTINGS))
    summary = None if record["summary"] is None else _read_summary(record["summary"])
    noted = None if record.get("noted") is None else note_of(record["noted"])
    if noted is not None and noted.shape[1:] != (settings.n_features,):
        raise ValueError("the noted components do not fit the stream")
    pending = read_waiting(record["waiting"], settings)
    return OjaStream(settings, summary, noted, (1,) if pending.count else STRIDES, pending=pending)
