"""The rows that wait for a stream's block, which only files of format 1 hold."""

from typing import Any

import numpy as np

from .._core.pending import Pending
from .._rankfold import Matrix
from .records import Record

SPARSE_ROWS = ("data", "indices", "indptr")


def write_waiting(pending: Pending) -> Record | None:
    """Always null, since the rows are the user's."""
    assert pending.count == 0, "a stream ends its block before it is written"
    return None


def read_waiting(record: Record | None, settings: Any) -> Pending:
    if record is None:
        return Pending()
    if "rows" in record:
        rows = Matrix.dense(np.array(record["rows"]))
    else:
        data, indices, indptr = (np.array(record[name]) for name in SPARSE_ROWS)
        rows = Matrix.csr((len(indptr) - 1, settings.n_features), indptr, indices, data, 1)
    if rows.shape[1] != settings.n_features or rows.shape[0] >= settings.block_rows:
        raise ValueError("the waiting rows do not fit the stream")
    return Pending().plus(rows)
