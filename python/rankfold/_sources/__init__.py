"""Matrices that are not in memory.

An optional package is looked up in `sys.modules`: if it was never imported, X is not its.
"""

import numpy as np

from .._data import Data
from .._dense import is_instance
from .._sparse import working_dtype
from .._types import MatrixLike
from .disk import OnDisk
from .stored import CsrRows, DenseRows, SelectedRows, StoredRows


def open_external(X: MatrixLike, threads: int) -> Data | None:
    """X as a source of blocks if it is on disk or on a cluster, and otherwise None."""
    if is_instance(X, "dask.array", "Array"):
        from .dask_array import DaskData

        return DaskData(X, threads)
    if is_instance(X, "anndata", "AnnData"):
        return _open_view(X, threads) if X.is_view else None
    if isinstance(X, np.memmap) and X.flags.aligned and X.dtype == working_dtype(X.dtype):
        # The solvers read such an array where it lies, and the system pages it.
        return None
    rows = _stored_rows(X)
    return None if rows is None else OnDisk(rows, threads)


def _stored_rows(X: MatrixLike) -> StoredRows | None:
    if any(is_instance(X, "anndata.abc", name) for name in ("CSRDataset", "CSCDataset")):
        X = X.group
    if is_instance(X, "h5py", "Group") or is_instance(X, "zarr", "Group"):
        return CsrRows(X)
    is_array = is_instance(X, "h5py", "Dataset") or is_instance(X, "zarr", "Array")
    return DenseRows(X) if is_array or isinstance(X, np.memmap) else None


def _open_view(view: MatrixLike, threads: int) -> Data | None:
    """A view of an AnnData on disk, whose `X` attribute would load all that it selects."""
    # anndata has no public way to tell what a view selects.
    whole, row_index, column_index = view._adata_ref, view._oidx, view._vidx
    rows = _stored_rows(whole.X)
    if rows is None:
        return None
    all_rows, all_columns = map(np.arange, rows.shape)
    kept_rows, kept_columns = all_rows[row_index], all_columns[column_index]
    if not np.array_equal(kept_rows, all_rows):
        rows = SelectedRows(rows, kept_rows)
    data = OnDisk(rows, threads)
    return data if np.array_equal(kept_columns, all_columns) else data.take_columns(kept_columns)
