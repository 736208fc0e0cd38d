"""The checked sparse matrix, and the way to it from each of SciPy's formats."""

import operator
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from .._rankfold import Matrix, ensure_room
from .array_like import as_numpy
from .threads import BRIEF_ENTRIES, interruptibly, resolve_threads
from .types import Array, MatrixLike

MAX_DIMENSION = 2**32 - 1


class CsrMatrix:
    """A matrix in compressed sparse rows, checked once and accepted wherever X is.

    It owns a copy of its arrays, with each row sorted and duplicates added up (a repeated True
    stays 1). Passing it instead of a SciPy matrix saves that work in every call.

    Parameters
    ----------
    arg1 : sparse matrix or tuple (data, indices, indptr)
        Any SciPy sparse matrix or array, or the three arrays of the CSR format. Unsorted indices,
        duplicates and stored zeros are allowed.
    shape : tuple of two ints, optional
        By default, the smallest shape that holds the entries.

    Attributes
    ----------
    shape : tuple of two ints
    nnz : int
        The number of stored entries.
    dtype : numpy.dtype
        float32 if the values were float32, and otherwise float64.

    Raises
    ------
    ValueError
        If the arrays do not describe a matrix of this shape. The message names the position.

    Examples
    --------
    >>> from rankfold import CsrMatrix
    >>> X = CsrMatrix(([1, 2, 3], [2, 0, 2], [0, 3, 3]), shape=(2, 3))
    >>> X.toarray()
    array([[2., 0., 4.],
           [0., 0., 0.]])
    """

    ndim = 2

    def __init__(self, arg1: MatrixLike, shape: tuple[int, int] | None = None) -> None:
        threads = resolve_threads(None)
        if isinstance(arg1, tuple) and len(arg1) == 3:
            data, indices, indptr = arg1
            indices, indptr = as_indices(indices, "indices"), as_indices(indptr, "indptr")
            if shape is None:
                shape = (max(len(indptr) - 1, 0), int(indices.max(initial=-1)) + 1)
            self._matrix = checked_csr(shape, data, indices, indptr, threads, copy=True)
        elif isinstance(arg1, CsrMatrix):
            self._matrix = arg1._matrix
        elif sp.issparse(arg1):
            self._matrix = from_scipy(arg1, threads, copy=True)
        else:
            raise TypeError(
                "CsrMatrix takes a SciPy sparse matrix or a tuple (data, indices, indptr). "
                f"Got {type(arg1).__name__}."
            )
        if shape is not None and tuple(shape) != self.shape:
            raise ValueError(f"shape is {shape}, but the matrix has shape {self.shape}.")

    @property
    def shape(self) -> tuple[int, int]:
        return self._matrix.shape

    @property
    def nnz(self) -> int:
        return self._matrix.stored

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._matrix.values.dtype

    def tocsr(self) -> sp.csr_array:
        """Return a copy as a SciPy sparse array.

        Examples
        --------
        >>> from scipy.sparse import csr_array
        >>> from rankfold import CsrMatrix
        >>> CsrMatrix(csr_array([[1, 0], [2, 3]])).tocsr().nnz
        3
        """
        return to_scipy(self._matrix)

    def toarray(self) -> Array:
        """Return a dense copy.

        Examples
        --------
        >>> from scipy.sparse import csr_array
        >>> from rankfold import CsrMatrix
        >>> CsrMatrix(csr_array([[1, 0], [0, 1]])).toarray()
        array([[1., 0.],
               [0., 1.]])
        """
        return self.tocsr().toarray()

    def __getitem__(self, key: Any) -> Any:
        """Index as SciPy does, so that cross-validation can split the rows."""
        part = self.tocsr()[key]
        return CsrMatrix(part) if sp.issparse(part) and part.ndim == 2 else part

    def __reduce__(self) -> tuple[Any, ...]:
        return CsrMatrix, ((self._matrix.values, *self._matrix.structure()), self.shape)

    def __repr__(self) -> str:
        return f"<CsrMatrix of shape {self.shape} with {self.nnz} stored {self.dtype} values>"


def to_scipy(matrix: Matrix) -> sp.csr_array:
    """A copy of a sparse `matrix`, made some rows at a time so that Ctrl-C gets through."""
    n_rows, stored = matrix.shape[0], matrix.stored
    dtype = np.int32 if max(stored, *matrix.shape) < 2**31 else np.int64
    ensure_room(float(matrix.values.itemsize + np.dtype(dtype).itemsize) * stored)
    data, indices = np.empty_like(matrix.values), np.empty(stored, dtype)
    indptr, step = np.zeros(n_rows + 1, dtype), max(BRIEF_ENTRIES * n_rows // max(stored, 1), 1)
    for start in range(0, n_rows, step):
        part, first = matrix.rows(start, start + step), int(indptr[start])
        entries = slice(first, first + part.stored)
        indices[entries], pointers = part.structure()
        data[entries], indptr[start : start + len(pointers)] = part.values, first + pointers
    return sp.csr_array((data, indices, indptr), shape=matrix.shape)


def from_scipy(X: MatrixLike, threads: int, *, copy: bool = False) -> Matrix:
    """Check a SciPy matrix. Its own conversions trust the indices, so they come afterwards."""
    if X.ndim != 2:
        raise ValueError(f"Expected a 2D matrix, got a sparse array of shape {X.shape}.")
    rows, columns = as_shape(X.shape)
    if X.format == "csr":
        return checked_csr(X.shape, X.data, X.indices, X.indptr, threads, copy=copy)
    ensure_room(24.0 * rows)
    if X.format == "csc":
        transpose = checked_csr((columns, rows), X.data, X.indices, X.indptr, threads)
        return transpose.transposed(threads)
    if X.format == "coo":
        # The constructor checks the coordinates. Floats first, or small integers would overflow.
        values = _vector(X.data, "data") if X.dtype == bool else as_values(X.data)
        X = sp.coo_array((values, _coordinates(X)), shape=X.shape)
    elif X.format == "bsr":
        height, width = X.blocksize
        blocks = (rows // height, columns // width)
        checked_csr(blocks, np.zeros(len(X.data), np.float32), X.indices, X.indptr, threads)
    elif X.format == "lil":
        _check_lists(X)
    elif X.format == "dia":
        X = sp.dia_array((X.data, X.offsets), shape=X.shape)
    ensure_room(12.0 * X.nnz)
    return from_scipy(interruptibly(X.tocsr, rows + X.nnz), threads)


def checked_csr(
    shape: Any, values: Any, indices: Any, indptr: Any, threads: int, *, copy: bool = False
) -> Matrix:
    indices, indptr = as_indices(indices, "indices"), as_indices(indptr, "indptr")
    values = _vector(values, "data")
    floats = as_values(values).copy() if copy else as_values(values)
    matrix = Matrix.csr(as_shape(shape), indptr, indices, floats, threads)
    if values.dtype == bool and matrix.stored < len(values):
        # True + True is True. These sums are the matrix's own array.
        np.minimum(matrix.values, 1, out=matrix.values)
    return matrix


def as_shape(shape: Any) -> tuple[int, int]:
    if len(shape) != 2:
        raise ValueError(f"shape must have two dimensions. Got {shape}.")
    rows, columns = map(operator.index, shape)
    for axis, length in enumerate((rows, columns)):
        if abs(length) > MAX_DIMENSION:
            raise ValueError(
                f"shape[{axis}] is {length}, but a sparse matrix's dimensions must be "
                f"from 0 to {MAX_DIMENSION}."
            )
    return rows, columns


def working_dtype(dtype: np.dtype[Any], name: str = "X") -> np.dtype[Any]:
    """float32 for float32 in either byte order, and float64 for anything else that is real."""
    if dtype.kind == "c":
        raise ValueError("Complex data not supported.")
    if dtype.kind not in "biufO":
        raise ValueError(f"{name} must hold numbers, but its dtype is {dtype}.")
    return np.dtype(np.float32 if dtype.kind == "f" and dtype.itemsize == 4 else np.float64)


def converted(array: Array, dtype: DTypeLike, *, is_contiguous: bool = False) -> Array:
    """`array` aligned and in `dtype`, without a copy if it already is."""
    flags = array.flags
    if array.dtype == dtype and flags.aligned and (flags.c_contiguous or not is_contiguous):
        return array
    ensure_room(float(np.dtype(dtype).itemsize) * array.size)
    return interruptibly(lambda: array.astype(dtype, "C" if is_contiguous else "K"), array.size)


def _vector(values: Any, name: str) -> Array:
    array = values
    if type(array) is not np.ndarray:
        if np.ma.is_masked(array := as_numpy(values, name)):
            raise ValueError(f"{name} has masked entries. Fill them, or leave them out.")
        array = np.asarray(array)
    if array.ndim != 1:
        raise ValueError(f"{name} must be one-dimensional, but has shape {array.shape}.")
    return array


def as_values(data: Any) -> Array:
    array = _vector(data, "data")
    return converted(array, working_dtype(array.dtype), is_contiguous=True)


def as_indices(indices: Any, name: str) -> Array:
    array = _vector(indices, name)
    if array.dtype.kind not in "iu" and array.size > 0:
        raise ValueError(f"{name} must hold integers, but its dtype is {array.dtype}.")
    dtype = np.int32 if np.can_cast(array.dtype, np.int32) else np.int64
    return converted(array, dtype, is_contiguous=True)


def _coordinates(X: MatrixLike) -> tuple[Array, Array]:
    coordinates = as_indices(X.row, "row"), as_indices(X.col, "col")
    for name, indices, length in zip(("row", "col"), coordinates, X.shape, strict=True):
        if indices.size > 0 and not 0 <= indices.min() <= indices.max() < length:
            position = int(np.argmax((indices < 0) | (indices >= length)))
            raise ValueError(
                f"{name}[{position}] is {indices[position]}, out of range for a dimension "
                f"of {length}."
            )
    return coordinates


def _check_lists(X: MatrixLike) -> None:
    if not len(X.rows) == len(X.data) == X.shape[0]:
        raise ValueError(f"rows and data must each have {X.shape[0]} lists.")
    for row, (columns, values) in enumerate(zip(X.rows, X.data, strict=True)):
        if len(columns) != len(values):
            raise ValueError(f"Row {row} has {len(columns)} columns but {len(values)} values.")
        if columns and not 0 <= min(columns) <= max(columns) < X.shape[1]:
            raise ValueError(f"Row {row} has a column out of range for {X.shape[1]} columns.")
