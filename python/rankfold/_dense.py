"""The way to a dense array from lists, data frames and other input."""

import os
import sys
from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
from sklearn.utils import check_array

from ._sparse import converted, working_dtype
from ._types import Array, MatrixLike

#: What pandas infers for objects that are not numbers, although some could be read as such.
TEXT = ("string", "bytes", "date", "datetime", "time", "timedelta", "period", "interval")


def as_array(X: MatrixLike, name: str = "X", *, masked_as_nan: bool = False) -> Array:
    """An aligned matrix in the working dtype, which is X's own memory if that will do."""
    if type(X) is not np.ndarray:
        _refuse_other_than_values(X, name)
        X = np.asarray(unmasked(_frame_values(X, name), name, masked_as_nan=masked_as_nan))
    dtype = working_dtype(X.dtype, name)
    if X.ndim != 2:
        # It refuses, in the words that scikit-learn's users know.
        check_array(X, dtype=None, ensure_all_finite=False, ensure_min_samples=0)
    return converted(X, dtype)


def unmasked(X: MatrixLike, name: str, *, masked_as_nan: bool = False) -> MatrixLike:
    if isinstance(X, list | tuple) and any(isinstance(row, np.ma.MaskedArray) for row in X):
        X = np.ma.stack(X)
    if not np.ma.is_masked(X):
        return X
    if not masked_as_nan:
        advice = ', or use NMF(missing="nan") to treat them as unobserved' if name == "X" else ""
        raise ValueError(
            f"{name} is a masked array with {np.ma.count_masked(X)} masked cells. "
            f"Fill them{advice}."
        )
    return X.astype(working_dtype(X.dtype)).filled(np.nan)


def is_instance(X: object, module: str, name: str) -> bool:
    """For a class of an optional package: if that was never imported, X is not one of its."""
    return isinstance(X, getattr(sys.modules.get(module), name, ()))


def is_sparse_frame(X: MatrixLike) -> bool:
    if not is_instance(X, "pandas", "DataFrame") or X.shape[1] == 0:
        return False
    fills = [getattr(kind, "fill_value", None) for kind in set(X.dtypes)]
    return all(isinstance(fill, Real | np.bool_) and not fill for fill in fills)


def _refuse_other_than_values(X: MatrixLike, name: str) -> None:
    if X is None:
        found = "None"
    elif isinstance(X, str | os.PathLike):
        found = f"the path {os.fspath(X)!r}. Open the file first"
    elif isinstance(X, Iterator):
        found = "an iterator"
    elif is_instance(X, "polars", "LazyFrame"):
        found = "a LazyFrame. Call its collect() first"
    else:
        return
    raise ValueError(f"Expected a 2D matrix for {name}, got {found}.")


def _frame_values(X: MatrixLike, name: str) -> MatrixLike:
    """A frame's cells, with NaN for those that are null. Anything else is returned as it is."""
    if is_instance(X, "pandas", "DataFrame"):
        return _pandas_values(X, name)
    if not is_instance(X, "polars", "DataFrame"):
        return X
    polars = sys.modules["polars"]
    for label, kind in X.schema.items():
        if not (kind.is_numeric() or kind in (polars.Boolean, polars.Null)):
            raise _not_numbers(label, name, kind)
    is_single = all(kind == polars.Float32 for kind in X.dtypes)
    return X.cast(polars.Float32 if is_single else polars.Float64).to_numpy()


def _pandas_values(X: MatrixLike, name: str) -> Array:
    kinds, infer = set(X.dtypes), sys.modules["pandas"].api.types.infer_dtype
    if any(kind.kind not in "biuf" for kind in kinds):
        for label, column in X.items():
            if column.dtype.kind == "c":
                working_dtype(column.dtype)
            is_object = column.dtype.kind == "O"
            if column.dtype.kind in "mMSUV" or (is_object and infer(np.asarray(column)) in TEXT):
                raise _not_numbers(label, name, column.dtype)
    is_single = all(_is_single(kind) for kind in kinds)
    dtype = np.float32 if is_single else np.float64
    if all(isinstance(kind, np.dtype) and kind.kind != "O" for kind in kinds):
        return X.to_numpy(dtype)
    return np.array([column.to_numpy(dtype, na_value=np.nan) for _, column in X.items()]).T


def _is_single(kind: Any) -> bool:
    return getattr(kind, "numpy_dtype", getattr(kind, "subtype", kind)) == np.float32


def _not_numbers(label: object, name: str, kind: object) -> ValueError:
    return ValueError(
        f"Column {label!r} of {name} must hold numbers, but its dtype is {kind}. "
        "Drop it, or encode it."
    )
