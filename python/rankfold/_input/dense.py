"""The way to a dense array from lists and other array-likes."""

import os

import numpy as np
from sklearn.utils import check_array

from .._core.array_like import as_numpy
from .._core.sparse import converted, working_dtype
from .._core.types import Array, MatrixLike


def as_array(X: MatrixLike, name: str = "X", *, masked_as_nan: bool = False) -> Array:
    """An aligned matrix in the working dtype, which is X's own memory if that will do."""
    if type(X) is not np.ndarray:
        if X is None or isinstance(X, str | os.PathLike):
            found = "None" if X is None else f"the path {os.fspath(X)!r}. Open the file first"
            raise ValueError(f"Expected a 2D matrix for {name}, got {found}.")
        X = unmasked(as_numpy(X, name), name, masked_as_nan=masked_as_nan)
    dtype = working_dtype(X.dtype, name)
    if X.ndim != 2:
        # It refuses, in the words that scikit-learn's users know.
        check_array(X, dtype=None, ensure_all_finite=False, ensure_min_samples=0)
    return converted(X, dtype)


def unmasked(X: Array, name: str, *, masked_as_nan: bool = False) -> Array:
    """X as a plain array."""
    if not np.ma.is_masked(X):
        return np.asarray(X)
    if not masked_as_nan:
        advice = ', or use NMF(missing="nan") to treat them as unobserved' if name == "X" else ""
        raise ValueError(
            f"{name} is a masked array with {np.ma.count_masked(X)} masked entries. "
            f"Fill them{advice}."
        )
    return np.asarray(np.ma.filled(X.astype(working_dtype(X.dtype)), np.nan))
