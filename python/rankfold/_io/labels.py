"""The labels of columns that JSON has no form for, as a name and the parts to make them from."""

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

from .._core.array_like import is_instance


class Kind(NamedTuple):
    parts: Callable[[Any], list[Any]]
    #: The class's own constructor, unless one of its methods is named here.
    maker: str = ""


def _iso(value: Any) -> list[Any]:
    return [value.isoformat()]


#: By module and name, each subclass before its base. Only these classes can be loaded.
KINDS = {
    "pandas.Timestamp": Kind(_iso),
    "pandas.Timedelta": Kind(lambda value: [str(value)]),
    "pandas.Period": Kind(lambda value: [value.start_time, value.freqstr]),
    "pandas.Interval": Kind(lambda value: [value.left, value.right, value.closed]),
    "datetime.datetime": Kind(_iso, "fromisoformat"),
    "datetime.date": Kind(_iso, "fromisoformat"),
    "datetime.time": Kind(_iso, "fromisoformat"),
    "datetime.timedelta": Kind(lambda value: [value.days, value.seconds, value.microseconds]),
    "decimal.Decimal": Kind(lambda value: [str(value)]),
    "uuid.UUID": Kind(lambda value: [str(value)]),
    "builtins.bytes": Kind(lambda value: [value.hex()], "fromhex"),
}


def write_label(value: Any) -> list[Any] | None:
    """The name of its kind and then its parts, or None if it is of no such kind."""
    for path, kind in KINDS.items():
        if is_instance(value, *path.split(".")):
            return [path, *kind.parts(value)]
    return None


def read_label(record: list[Any]) -> Any:
    path, *parts = record
    maker, (module, name) = KINDS[path].maker, path.split(".")
    kind = getattr(importlib.import_module(module), name)
    return (getattr(kind, maker) if maker else kind)(*parts)
