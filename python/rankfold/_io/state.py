"""A model's state under the names of the saved format, which docs/format.md describes.

The names in this package are a promise to every file and pickle that exists. When a private
class changes, change how it is built from them, and leave the names alone.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._estimators.linear.oja_stream import OjaStream
from .._estimators.nmf.online_stream import OnlineStream
from .._estimators.nmf.settings import Settings
from .._estimators.stream_attribute import StreamAttribute
from .nmf_stream import read_nmf, write_nmf
from .oja_stream import read_oja, write_oja
from .records import Record, doubles
from .solver import read_solver, write_solver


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


#: The private state of all the estimators, by its name in the format.
PARTS = {
    "solver": Part("_settings_", Settings, write_solver, read_solver),
    "exact_mean": Part("_exact_mean_", np.ndarray, doubles, doubles),
    "frozen_parameters": Part("_frozen_", dict, dict, dict),
    "oja_stream": Part("_stream_", OjaStream, write_oja, read_oja),
    "nmf_stream": Part("_stream_", OnlineStream, write_nmf, read_nmf),
}
