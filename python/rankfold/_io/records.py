"""Records of plain values, with the type of each field checked as it is read."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._core.sparse import converted
from .._core.types import Array

Record = dict[str, Any]
#: The types that each field of a record may have.
Fields = Mapping[str, Any]


def write_fields(source: Any, fields: Fields) -> Record:
    values = {name: getattr(source, name) for name in fields}
    return {name: v.item() if isinstance(v, np.generic) else v for name, v in values.items()}


def read_fields(record: Record, fields: Fields) -> Record:
    for name, kind in fields.items():
        if not isinstance(record[name], int | float if kind is float else kind):
            raise ValueError(f"the setting {name} cannot be {record[name]!r}")
    return {name: record[name] for name in fields}


def doubles(values: Array) -> Array:
    return converted(np.asarray(values), np.float64, is_contiguous=True)
