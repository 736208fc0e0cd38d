"""The state of an `OnlineNMF`, as a record."""

import numpy as np

from .._nmf.online_stream import OnlineSettings, OnlineStream
from .._rankfold import OnlineMemory
from .._sparse import converted
from .records import Fields, Record, doubles, read_fields, write_fields
from .waiting import read_waiting, write_waiting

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


def _write_memory(memory: OnlineMemory) -> Record:
    arrays = memory.arrays()
    return {
        **{name: arrays[name] for name in ("components", "cross", "gram", "sums", "squares")},
        "tally": dict(zip(TALLY, arrays["tally"].tolist(), strict=True)),
    }


def _read_memory(record: Record) -> OnlineMemory:
    return OnlineMemory(
        **{name: converted(record[name], np.float32) for name in ("components", "cross")},
        **{name: doubles(record[name]) for name in ("gram", "sums", "squares")},
        tally=np.array(list(read_fields(record["tally"], TALLY).values()), np.float64),
    )


def write_nmf(stream: OnlineStream) -> Record:
    return {
        "settings": write_fields(stream.settings, NMF_SETTINGS),
        **write_fields(stream, NMF_COUNTS),
        "memory": None if stream.memory is None else _write_memory(stream.memory),
        "waiting": write_waiting(stream.pending),
    }


def read_nmf(record: Record) -> OnlineStream:
    settings = OnlineSettings(**read_fields(record["settings"], NMF_SETTINGS))
    return OnlineStream(
        settings,
        memory=None if record["memory"] is None else _read_memory(record["memory"]),
        pending=read_waiting(record["waiting"], settings),
        **read_fields(record, NMF_COUNTS),
    )
