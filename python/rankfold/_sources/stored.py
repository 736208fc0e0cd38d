"""How rows are read from a file's arrays, and where the file is cut into blocks."""

from abc import ABC, abstractmethod
from itertools import pairwise
from typing import Any

import numpy as np

from .._core.data import InMemory
from .._core.sparse import (
    as_indices,
    checked_csr,
    converted,
    working_dtype,
)
from .._core.types import Array, MatrixLike
from .._rankfold import Matrix
from .arrays import FileArray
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
    #: Whether a read costs far more than a copy of what it gives.
    is_packed = False
    #: Whether nothing else can write to where the rows are.
    is_private = False

    @abstractmethod
    def read(self, start: int, stop: int) -> Matrix:
        """These rows, checked, using one thread."""

    def stamp(self, start: int, stop: int) -> list[int]:
        """What changes with these rows of the user's file, and costs less than unpacking them."""
        return []

    def entries_before(self, rows: Array) -> Array:
        return rows * self.shape[1] if self.pointers is None else self.pointers[rows]

    def cuts(self) -> list[int]:
        """The first row of each block, and then the number of rows."""
        n_rows, n_columns = self.shape
        if self.pointers is None:
            height, unit = max(1, BLOCK_ENTRIES // n_columns), self.chunk_height
            height = height - height % unit or min(unit, MAX_GROWTH * height)
            return [*range(0, n_rows, height), n_rows]
        entries = min(ENTRIES_PER_COLUMN * n_columns, MAX_GROWTH * BLOCK_ENTRIES)
        return sparse_cuts(self.pointers, entries)


class DenseRows(StoredRows):
    """A memory map, an h5py dataset or a zarr array."""

    def __init__(self, array: MatrixLike) -> None:
        if array.ndim != 2:
            raise ValueError(f"Expected a 2D matrix, got an array of shape {array.shape}.")
        self.guard = Guard(array) if isinstance(array, np.memmap) else None
        self.array = FileArray.of(array if self.guard is None else self.guard.array())
        self.shape, self.is_packed = array.shape, self.array.is_packed
        self.dtype, self.chunk_height = working_dtype(array.dtype), _chunk_height(array)

    def read(self, start: int, stop: int) -> Matrix:
        matrix = dense_matrix(self.array.read(start, stop), self.dtype)
        if self.guard is not None:
            self.guard.check()
        if matrix.shape != (stop - start, self.shape[1]) or self.array.is_cut_short():
            raise changed()
        return matrix

    def stamp(self, start: int, stop: int) -> list[int]:
        return [self.array.stamp(start, stop)]


class CsrRows(StoredRows):
    """An h5py or zarr group with the three arrays of CSR, laid out as anndata does."""

    pointers: Array

    def __init__(self, group: MatrixLike, shape: tuple[int, int]) -> None:
        values, indices, indptr = group["data"], group["indices"], group["indptr"]
        self.shape, self.dtype = shape, working_dtype(values.dtype)
        if len(values.shape) != 1 or values.shape != indices.shape:
            raise ValueError(
                f"data has shape {values.shape} and indices has shape {indices.shape}; "
                "they must be vectors of one length."
            )
        self.pointers = as_indices(indptr[...], "indptr")
        _check_pointers(self.pointers, shape[0], values.shape[0])
        self.values, self.indices, self.indptr = map(FileArray.of, (values, indices, indptr))
        self.is_packed = self.values.is_packed or self.indices.is_packed

    def read(self, start: int, stop: int) -> Matrix:
        pointers, n_columns = self.pointers[start : stop + 1], self.shape[1]
        first, last = int(pointers[0]), int(pointers[-1])
        values = self.values.read(first, last)
        indices = as_indices(self.indices.read(first, last), "indices")
        is_whole = len(values) == len(indices) == last - first and not self.values.is_cut_short()
        if not (is_whole and np.array_equal(self.indptr.read(start, stop + 1), pointers)):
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

    def stamp(self, start: int, stop: int) -> list[int]:
        # Each read compares its part of `indptr` with the first reading.
        first, last = int(self.pointers[start]), int(self.pointers[stop])
        return [self.values.stamp(first, last), self.indices.stamp(first, last)]


class SelectedRows(StoredRows):
    """Some rows of a stored matrix, in any order."""

    def __init__(self, whole: StoredRows, rows: Array) -> None:
        self.whole, self.rows = whole, rows
        self.shape, self.dtype = (len(rows), whole.shape[1]), whole.dtype
        self.is_packed, self.is_private = whole.is_packed, whole.is_private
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

    def stamp(self, start: int, stop: int) -> list[int]:
        rows = self.rows[start:stop]
        return self.whole.stamp(int(rows.min()), int(rows.max()) + 1)

    def _read_span(self, rows: Array) -> Matrix:
        span = self.whole.read(int(rows[0]), int(rows[-1]) + 1)
        return InMemory(span, 1).take_rows(rows - rows[0]).matrix


def sparse_cuts(pointers: Array, entries: int) -> list[int]:
    """Cuts into blocks of about this many entries, or `BLOCK_ENTRIES` if that is more."""
    total = int(pointers[-1])
    count = -(-total // max(entries, BLOCK_ENTRIES))
    starts = np.searchsorted(pointers, np.linspace(0, total, count + 1)[:-1])
    return np.union1d(starts, [0, len(pointers) - 1]).tolist()


def index_dtype(length: int) -> np.dtype[Any]:
    """The narrowest type that is checked without a conversion, for indices below `length`."""
    return np.dtype(np.int32 if length <= 2**31 else np.int64)


def dense_matrix(values: MatrixLike, dtype: np.dtype[Any]) -> Matrix:
    """`values` as they are if they are aligned and of this type, and otherwise a copy."""
    return Matrix.dense(converted(np.asarray(values), dtype))


def _chunk_height(array: MatrixLike) -> int:
    try:
        chunks = getattr(array, "chunks", None)
    except NotImplementedError:
        # zarr's answer if the chunks are uneven. No height of block suits them all.
        return 1
    return chunks[0] if chunks else 1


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
