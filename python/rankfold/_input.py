"""The one path by which every estimator takes its input."""

import sys
from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_array

from ._data import Data, InMemory
from ._names import match_columns, names_of
from ._rankfold import Matrix
from ._sources import open_external
from ._sparse import CsrMatrix, from_scipy, working_dtype
from ._types import Array, MatrixLike


def as_data(
    X: MatrixLike, threads: int, *, columns: Array | None = None, masked_as_nan: bool = False
) -> Data:
    """Check the form of X and wrap it. Its values are checked by whoever first reads them.

    If X has column names and `columns` is given, the columns of those names are taken.
    """
    names = X.names if isinstance(X, Data) else names_of(X)
    order = None if names is None or columns is None else match_columns(columns, names)
    if order is not None and hasattr(X, "columns"):
        # Before any conversion, since a frame's other columns need not be numbers.
        X, order = X.iloc[:, order] if hasattr(X, "iloc") else X[:, order.tolist()], None
    data = _wrap(X, threads, masked_as_nan)
    for count, noun in zip(data.shape, ("sample", "feature"), strict=True):
        if count == 0:
            raise ValueError(
                f"Found array with 0 {noun}(s) (shape={data.shape}) while a minimum of 1 is "
                "required."
            )
    if order is not None:
        data = data.take_columns(order)
    data.names = names if names is None or columns is None else columns
    return data


def _wrap(X: MatrixLike, threads: int, masked_as_nan: bool) -> Data:
    if type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "biuf":
        return InMemory(_dense(X), threads)
    if isinstance(X, Data):
        return X
    if isinstance(X, CsrMatrix):
        return InMemory(X._matrix, threads)
    if sp.issparse(X):
        return InMemory(from_scipy(X, threads), threads)
    if (external := open_external(X, threads)) is not None:
        return external
    if X is None or isinstance(X, Iterator):
        raise ValueError(f"Expected a 2D matrix, got {'None' if X is None else 'an iterator'}.")
    if hasattr(X, "var_names"):
        return _wrap(X.X, threads, masked_as_nan)
    if _is_sparse_frame(X):
        return _wrap(X.sparse.to_coo(), threads, masked_as_nan)
    return InMemory(_dense(_as_array(_unmasked(X, masked_as_nan))), threads)


def _dense(array: Array) -> Matrix:
    return Matrix.dense(np.require(array, working_dtype(array.dtype), "A"))


def _as_array(X: MatrixLike) -> Array:
    if isinstance(X, np.ndarray):
        dtypes = [working_dtype(X.dtype)]
        X = np.asarray(X)
    else:
        dtypes = [np.dtype(np.float64), np.dtype(np.float32)]
    sizes = {"ensure_min_samples": 0, "ensure_min_features": 0}
    return np.asarray(check_array(X, dtype=dtypes, ensure_all_finite=False, **sizes))


def _is_sparse_frame(X: MatrixLike) -> bool:
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(X, pandas.DataFrame) or X.shape[1] == 0:
        return False
    return all(isinstance(kind, pandas.SparseDtype) and kind.fill_value == 0 for kind in X.dtypes)


def _unmasked(X: MatrixLike, masked_as_nan: bool) -> MatrixLike:
    if isinstance(X, list | tuple) and any(isinstance(row, np.ma.MaskedArray) for row in X):
        X = np.ma.stack(X)
    if not np.ma.is_masked(X):
        return X
    if not masked_as_nan:
        raise ValueError(
            f"X is a masked array with {np.ma.count_masked(X)} masked cells. Fill them, or use "
            'NMF(missing="nan") to treat them as unobserved.'
        )
    return X.astype(working_dtype(X.dtype)).filled(np.nan)


def as_factor(values: MatrixLike, name: str, *, min_rows: int = 1) -> Array:
    """A small dense matrix that the user supplies, such as a start or `components_`."""
    if sp.issparse(values):
        values = CsrMatrix(values).toarray()
    if type(values) is not np.ndarray or values.ndim != 2:
        values = _as_array(_unmasked(values, masked_as_nan=False))
    if len(values) < min_rows:
        raise ValueError(f"{name} is empty: it has shape {values.shape}.")
    return np.require(values, working_dtype(values.dtype), "A")


def as_weights(sample_weight: MatrixLike, n_rows: int) -> Array | None:
    """The rows' weights, as float64."""
    if sample_weight is None:
        return None
    weights = np.asarray(_unmasked(sample_weight, masked_as_nan=False), dtype=np.float64)
    weights = np.full(n_rows, weights) if weights.ndim == 0 else np.require(weights, None, "CA")
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows.")
    is_bad = ~((weights >= 0) & (weights < np.inf))
    if is_bad.any():
        row = int(np.argmax(is_bad))
        raise ValueError(f"sample_weight[{row}] is {weights[row]}; it must be finite and >= 0.")
    if not weights.any():
        raise ValueError("sample_weight is all zero: at least one weight must be non-zero.")
    return weights
