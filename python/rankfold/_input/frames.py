"""Data frames of any library, by way of narwhals."""

import sys
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from numbers import Number
from typing import Any, Self

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp

from .._core.array_like import is_instance
from .._core.sparse import converted, working_dtype
from .._core.types import Array, MatrixLike
from .._rankfold import ensure_room

#: Beside the numeric types, those whose values may turn out to be numbers.
MAY_BE_NUMBERS = (nw.Boolean, nw.Object, nw.Categorical, nw.Enum, nw.Unknown)


@dataclass
class Frame:
    """A frame and its labels, which are kept apart since narwhals takes only distinct strings."""

    native: Any
    labels: list[Any]

    @classmethod
    def of(cls, X: MatrixLike, name: str = "X") -> Self | None:
        """None if X is no data frame."""
        if isinstance(X, cls):
            return X
        if not hasattr(type(X), "columns"):
            return None
        if is_instance(X, "pandas", "DataFrame"):
            return cls(X, X.columns.tolist())
        if is_instance(X, "pyarrow", "Table") or is_instance(X, "pyarrow", "RecordBatch"):
            labels, X = X.schema.names, sys.modules["pyarrow"].table(X)
            if len(set(labels)) < len(labels):
                X = X.rename_columns(list(map(str, range(len(labels)))))
            return cls(X, labels)
        table = nw.from_native(X, pass_through=True)
        if isinstance(table, nw.LazyFrame):
            raise ValueError(
                f"Expected a 2D matrix for {name}, got a lazy frame. Call its collect() or "
                "compute() first."
            )
        return cls(table.to_native(), table.columns) if isinstance(table, nw.DataFrame) else None

    @cached_property
    def table(self) -> nw.DataFrame[Any]:
        native = self.native
        if is_instance(native, "pandas", "DataFrame"):
            native = native.copy(deep=False)
            native.columns = range(len(self.labels))
        return nw.from_native(native, eager_only=True)

    def take_columns(self, columns: list[int]) -> "Frame":
        labels = [self.labels[column] for column in columns]
        return Frame(self.table[:, columns].to_native(), labels)

    def values(self, name: str = "X", *, masked_as_nan: bool = False) -> MatrixLike:
        """A dense array with NaN for nulls, or a sparse one if most of the columns are sparse."""
        if 0 in self.native.shape:
            return np.empty(self.native.shape)
        if not is_instance(self.native, "pandas", "DataFrame"):
            return self._dense(name)
        # narwhals knows no sparse columns, and is ten times slower on a wide frame of numbers.
        kinds = set(self.native.dtypes.tolist())
        dtype = _common_dtype(kinds)
        if any(is_instance(kind, "pandas", "SparseDtype") for kind in kinds):
            return self._partly_sparse(name, dtype, masked_as_nan)
        if any(kind.kind not in "biuf" for kind in kinds):
            return self._dense(name)
        if kinds != {dtype}:
            ensure_room(float(dtype.itemsize) * len(self.native) * len(self.labels))
        has_nulls = not all(isinstance(kind, np.dtype) for kind in kinds)
        return self.native.to_numpy(dtype, **({"na_value": np.nan} if has_nulls else {}))

    def _dense(self, name: str) -> Array:
        """Columns are converted together if they are of one type, which loses no precision."""
        groups = defaultdict(list)
        for column, kind in enumerate(self.table.schema.dtypes()):
            groups[kind].append(column)
        for kind, columns in groups.items():
            if not (kind.is_numeric() or kind in MAY_BE_NUMBERS):
                raise _not_numbers(self.labels[columns[0]], name, kind)
        dtype = np.dtype(np.float32 if list(groups) == [nw.Float32] else np.float64)
        ensure_room(float(dtype.itemsize) * len(self.table) * len(self.labels))
        if len(groups) == 1:
            return converted(self._numbers(name), dtype)
        values = np.empty(self.table.shape, dtype, order="F")
        for columns in groups.values():
            values[:, columns] = self.take_columns(columns)._numbers(name)
        return values

    def _numbers(self, name: str) -> Array:
        values = self.table.to_numpy()
        if values.dtype.kind in "biufc":
            working_dtype(values.dtype)
            return values
        if values.dtype == object and set(map(type, values.flat)) <= {float, int, bool}:
            return values
        is_null = np.column_stack([each.is_null().to_numpy() for each in self.table.iter_columns()])
        for label, column, nulls in zip(self.labels, values.T, is_null.T, strict=True):
            for kind in set(map(type, column[~nulls])):
                if issubclass(kind, complex):
                    working_dtype(np.dtype(complex))
                if issubclass(kind, np.timedelta64) or not issubclass(kind, Number | np.bool_):
                    raise _not_numbers(label, name, kind.__name__)
        return np.where(is_null, np.nan, values.astype(object, copy=False))

    def _partly_sparse(self, name: str, dtype: np.dtype[Any], masked_as_nan: bool) -> MatrixLike:
        n_rows, n_columns = self.native.shape
        pandas = sys.modules["pandas"]
        # The rows and values that each column stores, where the others are zeros.
        stored: dict[int, tuple[Array, Array]] = {}
        for column, (_, series) in enumerate(self.native.items()):
            array, label = series.array, self.labels[column]
            if not isinstance(array, pandas.arrays.SparseArray) or array.dtype.kind not in "biufc":
                continue
            fill = array.fill_value
            is_null = pandas.isna(fill)
            if array.npoints == n_rows or (not is_null and fill == 0):
                stored[column] = array.sp_index.to_int_index().indices, array.sp_values
            elif is_null and not masked_as_nan:
                raise ValueError(
                    f"Column {label!r} of {name} is sparse with the fill value {fill}, so its "
                    "unstored entries are not zeros. If they should be, as after "
                    f"DataFrame.sparse.from_spmatrix, pass {name}.fillna(0) or the SciPy matrix."
                )
        if 2 * len(stored) <= n_columns:
            return converted(self._dense(name), dtype)
        if others := [column for column in range(n_columns) if column not in stored]:
            rest, every_row = self.take_columns(others)._dense(name), np.arange(n_rows)
            stored |= {column: (every_row, rest[:, at]) for at, column in enumerate(others)}
        rows, values = zip(*(stored[column] for column in range(n_columns)), strict=True)
        for kind in {each.dtype for each in values}:
            working_dtype(kind)
        pointers = np.cumsum([0, *map(len, rows)])
        arrays = np.concatenate(values, dtype=dtype), np.concatenate(rows), pointers
        return sp.csc_array(arrays, shape=(n_rows, n_columns))


def _common_dtype(kinds: set[Any]) -> np.dtype[Any]:
    """For pandas' types, of which the nullable and the sparse ones each wrap one of NumPy's."""
    wrapped = (getattr(kind, "numpy_dtype", getattr(kind, "subtype", kind)) for kind in kinds)
    return np.dtype(np.float32 if all(kind == np.float32 for kind in wrapped) else np.float64)


def _not_numbers(label: object, name: str, kind: object) -> ValueError:
    return ValueError(
        f"Column {label!r} of {name} must hold numbers, but its type is {kind}. "
        "Drop it, or encode it."
    )
