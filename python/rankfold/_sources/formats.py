"""Which reader a file's array or group gets."""

import numpy as np

from .._core.array_like import is_instance
from .._core.sparse import as_shape
from .._core.types import MatrixLike
from .by_columns import rows_of_transpose
from .stored import CsrRows, DenseRows, StoredRows


def stored_rows(X: MatrixLike) -> StoredRows | None:
    """The rows of X if it is an array or a sparse matrix in a file, and otherwise None."""
    if any(is_instance(X, "anndata.abc", name) for name in ("CSRDataset", "CSCDataset")):
        X = X.group
    if is_instance(X, "h5py", "Group") or is_instance(X, "zarr", "Group"):
        n_rows, n_columns = _sparse_shape(X)
        if _layout(X) == "csr":
            return CsrRows(X, (n_rows, n_columns))
        return rows_of_transpose(CsrRows(X, (n_columns, n_rows)))
    is_array = is_instance(X, "h5py", "Dataset") or is_instance(X, "zarr", "Array")
    return DenseRows(X) if is_array or isinstance(X, np.memmap) else None


def _layout(group: MatrixLike) -> str:
    layout = group.attrs.get("encoding-type", group.attrs.get("h5sparse_format"))
    return str(layout.decode() if isinstance(layout, bytes) else layout).removesuffix("_matrix")


def _sparse_shape(group: MatrixLike) -> tuple[int, int]:
    shape = group.attrs.get("shape", group.attrs.get("h5sparse_shape"))
    has_arrays = all(name in group for name in ("data", "indices", "indptr"))
    if _layout(group) not in ("csr", "csc") or shape is None or not has_arrays:
        raise ValueError(
            f"The group {group.name!r} is not a sparse matrix, which has the arrays data, indices "
            'and indptr, and the attributes shape and encoding-type="csr_matrix" or "csc_matrix". '
            'In an AnnData file, pass file["X"].'
        )
    rows, columns = as_shape(shape)
    if min(rows, columns) < 0:
        raise ValueError(f"shape is {(rows, columns)}, but a dimension cannot be negative.")
    return rows, columns
