"""Matrices that are not in memory."""

from .._data import Data
from .._types import MatrixLike


def open_external(X: MatrixLike, threads: int) -> Data | None:
    """X as a source of blocks if it is on disk or on a cluster, and otherwise None."""
    return None
