"""The rows that wait for a stream's block, which only files of format 1 hold."""

from typing import Any

import numpy as np

from .._core.pending import Pending
from .records import Record

SPARSE_ROWS = ("data", "indices", "indptr")


def write_waiting(pending: Pending) -> Record | None:
    """Always null, since the rows are the user's."""
    assert pending.count == 0, "a stream ends its block before it is written"
    return None


def read_waiting(record: Record | None, settings: Any) -> Pending:
    if record is None:
        return Pending()
    names = ("rows",) if "rows" in record else SPARSE_ROWS
    piece = tuple(np.array(record[name], order="C") for name in names)
    pending = Pending.of(piece, settings.n_features)
    is_misshapen = "rows" in record and piece[0].shape[1] != settings.n_features
    if is_misshapen or pending.count >= settings.block_rows:
        raise ValueError("the waiting rows do not fit the stream")
    return pending
