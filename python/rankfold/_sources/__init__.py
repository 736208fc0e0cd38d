"""Matrices that are not in memory.

An optional package is looked up in `sys.modules`: if it was never imported, X is not its.
"""

import numpy as np
import scipy.sparse as sp

from .._core.array_like import is_instance
from .._core.data import Data
from .._core.sparse import checked_csr, working_dtype
from .._core.types import MatrixLike
from .._rankfold import Matrix
from .annotated import is_annotated, open_view
from .disk import OnDisk
from .formats import stored_rows
from .mapped import Guard, Mapped, is_mapped


def open_external(X: MatrixLike, threads: int) -> Data | None:
    """X as a source of blocks if it is on disk or on a cluster, and otherwise None."""
    if isinstance(X, np.ndarray):
        if np.ma.isMaskedArray(X) or not is_mapped(X):
            return None
        if X.ndim == 2 and X.flags.aligned and X.dtype == working_dtype(X.dtype):
            guard = Guard(X)
            return Mapped(Matrix.dense(guard.array()), threads, guard)
    elif sp.issparse(X):
        if X.format != "csr" or X.ndim != 2 or not is_mapped(X.data):
            return None
        guard = Guard(X.data)
        matrix = checked_csr(X.shape, guard.array(), X.indices, X.indptr, threads)
        return Mapped(matrix, threads, guard)
    elif is_instance(X, "dask.array", "Array"):
        from .dask_array import DaskData

        return DaskData(X, threads)
    elif is_annotated(X):
        return open_view(X, threads)
    rows = stored_rows(X)
    return None if rows is None else OnDisk(rows, threads)
