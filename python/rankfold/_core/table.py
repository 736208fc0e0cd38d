"""Columns that print as a table."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .types import Array


class Table(dict[str, Array]):
    """Columns of one length, by name, which ``pandas.DataFrame(table)`` accepts."""

    def __repr__(self) -> str:
        return "\n".join(lines_of(self))


def lines_of(table: Mapping[str, Array], formats: Mapping[str, str] | None = None) -> list[str]:
    """The heading and a line for each row. Numbers take their column's format, or four digits."""
    columns = []
    for name, values in table.items():
        texts = [name, *(_text(value, (formats or {}).get(name, ".4g")) for value in values)]
        align = str.ljust if values.dtype.kind in "OU" else str.rjust
        width = max(map(len, texts))
        columns.append([align(text, width) for text in texts])
    return ["  ".join(row).rstrip() for row in zip(*columns, strict=True)]


def _text(value: Any, number_format: str) -> str:
    return format(value, number_format) if isinstance(value, np.floating) else str(value)
