"""The one path by which every estimator takes its input."""

import numpy as np
import scipy.sparse as sp

from .._core.array_like import as_numpy
from .._core.data import Data, InMemory
from .._core.sparse import CsrMatrix, converted, from_scipy, working_dtype
from .._core.types import Array, MatrixLike
from .._rankfold import Matrix
from .._sources import open_external
from .._sources.annotated import is_annotated, main_layer
from .dense import as_array, unmasked
from .frames import Frame
from .names import match_columns, names_of


def as_data(
    X: MatrixLike, threads: int, *, columns: Array | None = None, masked_as_nan: bool = False
) -> Data:
    """Check the form of X and wrap it. Its values are checked by whoever first reads them.

    If X has column names and `columns` is given, the columns of those names are taken.
    """
    X = Frame.of(X) or X
    names = X.names if isinstance(X, Data) else names_of(X, may_mix=columns is not None)
    order = None if names is None or columns is None else match_columns(columns, names)
    if order is not None and isinstance(X, Frame):
        # Before any conversion, since a frame's other columns need not be numbers.
        X, order = X.take_columns(order.tolist()), None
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
    if type(X) is not np.ndarray or X.base is not None:
        if isinstance(X, Data):
            return X
        if isinstance(X, CsrMatrix):
            return InMemory(X._matrix, threads)
        if isinstance(X, Frame):
            X = X.values(masked_as_nan=masked_as_nan)
        if (external := open_external(X, threads)) is not None:
            return external
        if sp.issparse(X):
            return InMemory(from_scipy(X, threads), threads)
        if is_annotated(X):
            return _wrap(main_layer(X, "X"), threads, masked_as_nan)
    return InMemory(Matrix.dense(as_array(X, masked_as_nan=masked_as_nan)), threads)


def as_factor(values: MatrixLike, name: str, *, min_rows: int = 1) -> Array:
    """A small dense matrix that the user supplies, such as a start or `components_`."""
    if is_annotated(values):
        values = main_layer(values, name)
    elif frame := Frame.of(values, name):
        values = frame.values(name)
    if sp.issparse(values) or isinstance(values, CsrMatrix):
        values = CsrMatrix(values).toarray()
    array = as_array(values, name)
    if len(array) < min_rows:
        raise ValueError(f"{name} is empty: it has shape {array.shape}.")
    return array


def as_sample_weight(sample_weight: MatrixLike, n_rows: int) -> Array | None:
    """The sample weights, as float64."""
    if sample_weight is None:
        return None
    weights = unmasked(as_numpy(sample_weight, "sample_weight"), "sample_weight")
    working_dtype(weights.dtype, "sample_weight")
    weights = np.full(n_rows, weights) if weights.ndim == 0 else weights
    weights = converted(weights, np.float64, is_contiguous=True)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows.")
    is_bad = ~((weights >= 0) & (weights < np.inf))
    if is_bad.any():
        row = int(np.argmax(is_bad))
        raise ValueError(f"sample_weight[{row}] is {weights[row]}; it must be finite and >= 0.")
    if not weights.any():
        raise ValueError("sample_weight is all zero: at least one weight must be non-zero.")
    return weights
