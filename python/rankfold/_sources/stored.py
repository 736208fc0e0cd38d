"""How rows are read from a file's arrays, and where the file is cut into blocks."""

import os
from abc import ABC, abstractmethod
from itertools import pairwise
from typing import Any

import numpy as np

from .._core.array_like import is_instance
from .._core.data import InMemory
from .._core.sparse import (
    as_indices,
    as_shape,
    checked_csr,
    converted,
    working_dtype,
)
from .._core.types import Array, MatrixLike
from .._rankfold import Matrix
from .changes import changed
from .mapped import Guard

#: The stored entries of a block: 16 MB or so, enough to hide the cost of a call to read or to run.
BLOCK_ENTRIES = 1 << 21
#: A block's sums have a row for each column, and must be cheap beside the block itself.
ENTRIES_PER_COLUMN = 128
#: How many times `BLOCK_ENTRIES` a block may grow to, for that or to hold whole chunks of a file.
MAX_GROWTH = 8
#: Reading this many unwanted entries costs about as much as one more call to read.
GAP_ENTRIES = 1 << 16


class StoredRows(ABC):
    """A matrix whose rows can be read in ranges."""

    shape: tuple[int, int]
    #: float32 or float64: what the values are read as.
    dtype: np.dtype[Any]
    #: For a sparse matrix, the number of entries that are stored before each row, and in all.
    pointers: Array | None = None
    #: A compressed chunk is unpacked whole for every read that reaches into it.
    chunk_height = 1

    @abstractmethod
    def read(self, start: int, stop: int) -> Matrix:
        """These rows, checked, using one thread."""

    def entries_before(self, rows: Array) -> Array:
        return rows * self.shape[1] if self.pointers is None else self.pointers[rows]

    def cuts(self) -> list[int]:
        """The first row of each block, and then the number of rows."""
        n_rows, n_columns = self.shape
        if self.pointers is None:
            height, unit = max(1, BLOCK_ENTRIES // n_columns), self.chunk_height
            height = height - height % unit or min(unit, MAX_GROWTH * height)
            return [*range(0, n_rows, height), n_rows]
        entries = min(
            max(BLOCK_ENTRIES, ENTRIES_PER_COLUMN * n_columns), MAX_GROWTH * BLOCK_ENTRIES
        )
        total = int(self.pointers[-1])
        starts = np.searchsorted(
            self.pointers, np.linspace(0, total, -(-total // entries) + 1)[:-1]
        )
        return np.union1d(starts, [0, n_rows]).tolist()


class DenseRows(StoredRows):
    """A memory map, an h5py dataset or a zarr array."""

    def __init__(self, array: MatrixLike) -> None:
        if array.ndim != 2:
            raise ValueError(f"Expected a 2D matrix, got an array of shape {array.shape}.")
        self.guard = Guard(array) if isinstance(array, np.memmap) else None
        self.array = array if self.guard is None else self.guard.array()
        self.shape = array.shape
        self.dtype, self.chunk_height = working_dtype(array.dtype), _chunk_height(array)

    def read(self, start: int, stop: int) -> Matrix:
        matrix = dense_matrix(self.array[start:stop], self.dtype)
        if self.guard is not None:
            self.guard.check()
        if matrix.shape != (stop - start, self.shape[1]) or _is_cut_short(self.array):
            raise changed()
        return matrix


class CsrRows(StoredRows):
    """An h5py or zarr group with the three arrays of CSR, laid out as anndata does."""

    pointers: Array

    def __init__(self, group: MatrixLike) -> None:
        self.shape = _csr_shape(group)
        self.values, self.indices = group["data"], group["indices"]
        self.dtype = working_dtype(self.values.dtype)
        if len(self.values.shape) != 1 or self.values.shape != self.indices.shape:
            raise ValueError(
                f"data has shape {self.values.shape} and indices has shape {self.indices.shape}; "
                "they must be vectors of one length."
            )
        self.indptr = group["indptr"]
        self.pointers = as_indices(self.indptr[...], "indptr")
        _check_pointers(self.pointers, self.shape[0], self.values.shape[0])

    def read(self, start: int, stop: int) -> Matrix:
        pointers, n_columns = self.pointers[start : stop + 1], self.shape[1]
        first, last = int(pointers[0]), int(pointers[-1])
        values, indices = self.values[first:last], as_indices(self.indices[first:last], "indices")
        is_whole = len(values) == len(indices) == last - first and not _is_cut_short(self.values)
        if not (is_whole and np.array_equal(self.indptr[start : stop + 1], pointers)):
            raise changed()
        try:
            return checked_csr((stop - start, n_columns), values, indices, pointers - first, 1)
        except ValueError:
            # The check counts positions from the start of the block.
            outside = np.flatnonzero((indices < 0) | (indices >= n_columns))
            if len(outside) == 0:
                raise
            raise ValueError(
                f"indices[{first + outside[0]}] is {indices[outside[0]]}, out of range for a "
                f"dimension of {n_columns}."
            ) from None


class SelectedRows(StoredRows):
    """Some rows of a stored matrix, in any order."""

    def __init__(self, whole: StoredRows, rows: Array) -> None:
        self.whole, self.rows = whole, rows
        self.shape, self.dtype = (len(rows), whole.shape[1]), whole.dtype
        self.whole_cuts = np.array(whole.cuts())
        if whole.pointers is not None:
            lengths = whole.pointers[rows + 1] - whole.pointers[rows]
            self.pointers = np.append(0, np.cumsum(lengths, dtype=np.int64))

    def read(self, start: int, stop: int) -> Matrix:
        rows, order = np.unique(self.rows[start:stop], return_inverse=True)
        # Rows that lie close together are read in one span, but never more than a block at once.
        gaps = self.whole.entries_before(rows[1:]) - self.whole.entries_before(rows[:-1] + 1)
        blocks = np.searchsorted(self.whole_cuts, rows, side="right")
        breaks = np.flatnonzero((gaps > GAP_ENTRIES) | (np.diff(blocks) > 0)) + 1
        parts = [self._read_span(rows[a:b]) for a, b in pairwise([0, *breaks, len(rows)])]
        return InMemory(Matrix.stack(parts, 1), 1).take_rows(order).matrix

    def _read_span(self, rows: Array) -> Matrix:
        span = self.whole.read(int(rows[0]), int(rows[-1]) + 1)
        return InMemory(span, 1).take_rows(rows - rows[0]).matrix


def stored_rows(X: MatrixLike) -> StoredRows | None:
    """The rows of X if it is an array or a sparse matrix in a file, and otherwise None."""
    if any(is_instance(X, "anndata.abc", name) for name in ("CSRDataset", "CSCDataset")):
        X = X.group
    if is_instance(X, "h5py", "Group") or is_instance(X, "zarr", "Group"):
        return CsrRows(X)
    is_array = is_instance(X, "h5py", "Dataset") or is_instance(X, "zarr", "Array")
    return DenseRows(X) if is_array or isinstance(X, np.memmap) else None


def dense_matrix(values: MatrixLike, dtype: np.dtype[Any]) -> Matrix:
    """`values` as they are if they are aligned and of this type, and otherwise a copy."""
    return Matrix.dense(converted(np.asarray(values), dtype))


def _is_cut_short(array: MatrixLike) -> bool:
    """HDF5 checks a file's length when it opens it, and later reads what is missing as zeros."""
    if not is_instance(array, "h5py", "Dataset"):
        return False
    file = array.file
    # A file that is being written may be shorter than it will be once it is flushed.
    if file.driver != "sec2" or file.mode != "r" or file.swmr_mode:
        return False
    return os.fstat(file.id.get_vfd_handle()).st_size < file.id.get_filesize()


def _chunk_height(array: MatrixLike) -> int:
    try:
        chunks = getattr(array, "chunks", None)
    except NotImplementedError:
        # zarr's answer if the chunks are uneven. No height of block suits them all.
        return 1
    return chunks[0] if chunks else 1


def _csr_shape(group: MatrixLike) -> tuple[int, int]:
    attributes = group.attrs
    layout = attributes.get("encoding-type", attributes.get("h5sparse_format"))
    layout = layout.decode() if isinstance(layout, bytes) else layout
    if layout in ("csc_matrix", "csc"):
        raise ValueError(
            "X is stored by columns (CSC), so it cannot be read a block of rows at a time. "
            "Write it as CSR, or load it into memory, where CSC is accepted."
        )
    shape = attributes.get("shape", attributes.get("h5sparse_shape"))
    has_arrays = all(name in group for name in ("data", "indices", "indptr"))
    if layout not in ("csr_matrix", "csr") or shape is None or not has_arrays:
        raise ValueError(
            f"The group {group.name!r} is not a CSR matrix, which has the arrays data, indices and "
            'indptr, and the attributes shape and encoding-type="csr_matrix". In an AnnData file, '
            'pass file["X"].'
        )
    rows, columns = as_shape(shape)
    if min(rows, columns) < 0:
        raise ValueError(f"shape is {(rows, columns)}, but a dimension cannot be negative.")
    return rows, columns


def _check_pointers(pointers: Array, n_rows: int, stored: int) -> None:
    """Check the whole of `indptr` before it decides what is read."""
    if len(pointers) != n_rows + 1:
        raise ValueError(
            f"indptr has length {len(pointers)}, but the shape needs length {n_rows + 1}."
        )
    if pointers[0] != 0:
        raise ValueError(f"indptr[0] is {pointers[0]}, but it must be 0.")
    falls = pointers[1:] < pointers[:-1]
    if falls.any():
        at = int(np.argmax(falls)) + 1
        raise ValueError(
            f"indptr[{at}] is {pointers[at]}, below the {pointers[at - 1]} before it; indptr must "
            "not fall."
        )
    if pointers[-1] != stored:
        raise ValueError(
            f"indptr[{n_rows}] is {pointers[-1]}, but it must end at the stored count, {stored}."
        )
