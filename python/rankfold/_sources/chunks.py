"""What runs inside Dask's tasks: the way from chunks to a checked block, and the tree of sums."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeVar

import numpy as np
import scipy.sparse as sp

from .._core.batches import Batches
from .._core.data import InMemory
from .._core.sparse import from_scipy, to_scipy, working_dtype
from .._core.types import Array, MatrixLike
from .._rankfold import Matrix, add_sums, fingerprint
from .changes import changed
from .stored import dense_matrix

Item = TypeVar("Item")

#: How many results one task of a tree joins.
FAN_IN = 4


class Band(NamedTuple):
    """Where one row of a Dask array's chunks lies, and how it becomes a block."""

    first_row: int
    #: Before any columns are taken.
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    columns: Array | None
    #: That of its block, if it has been computed before.
    fingerprint: int | None = None

    @property
    def span(self) -> tuple[int, int]:
        return self.first_row, self.first_row + self.shape[0]

    def load(self, chunks: Sequence[MatrixLike], threads: int) -> InMemory:
        """Check the chunks, and join them from left to right."""
        parts = [self._checked(chunk, threads) for chunk in chunks]
        shapes = [part.shape for part in parts]
        is_level = all(height == self.shape[0] for height, _ in shapes)
        if not is_level or sum(width for _, width in shapes) != self.shape[1]:
            raise ValueError(
                f"{self._place()} should make up shape {self.shape}, but have shapes {shapes}. "
                "Correct the Dask array's chunks."
            )
        block = InMemory(parts[0] if len(parts) == 1 else _side_by_side(parts, threads), threads)
        block = block if self.columns is None else block.take_columns(self.columns)
        if self.fingerprint is not None and self.fingerprint != _fingerprint(block):
            raise changed(self.first_row)
        return block

    def measure(self, chunks: Sequence[MatrixLike], threads: int) -> tuple[InMemory, "Band"]:
        """The block, and a band that takes no other from now on."""
        block = self.load(chunks, threads)
        if self.fingerprint is not None:
            return block, self
        return block, self._replace(fingerprint=_fingerprint(block))

    def rows_of(self, values: Array | None) -> Array | None:
        """This band's share of values that go with the rows of X."""
        return None if values is None else values[slice(*self.span)]

    def batches_of(self, batches: Batches | None) -> Batches | None:
        return None if batches is None else batches.of_rows(slice(*self.span))

    def _checked(self, chunk: MatrixLike, threads: int) -> Matrix:
        try:
            if not (sp.issparse(chunk) or isinstance(chunk, np.ndarray)):
                raise TypeError(
                    f"The chunks of X must be NumPy arrays or SciPy sparse matrices, but one is a "
                    f"{type(chunk).__name__}. Convert them with map_blocks."
                )
            if np.ma.is_masked(chunk):
                raise ValueError(
                    "Some entries are masked. Fill them with dask.array.ma.filled: with NaN, if "
                    'NMF(missing="nan") is to treat them as unobserved.'
                )
            is_as_declared = working_dtype(chunk.dtype) == self.dtype
            if not sp.issparse(chunk):
                return dense_matrix(chunk, self.dtype)
            matrix = from_scipy(chunk, threads)
        except ValueError as error:
            raise ValueError(f"{self._place()} cannot be used. {error}") from None
        if is_as_declared:
            return matrix
        return from_scipy(to_scipy(matrix).astype(self.dtype), threads)

    def _place(self) -> str:
        return f"The chunks of X that start at row {self.first_row}"


def _fingerprint(block: InMemory) -> int:
    # A chunk's layout can change on its way between workers.
    matrix = (
        block.matrix if block.is_sparse else Matrix.dense(np.ascontiguousarray(block.to_array()))
    )
    return fingerprint(matrix, block.threads)


def _side_by_side(parts: list[Matrix], threads: int) -> Matrix:
    arrays = [InMemory(part, threads).to_array() for part in parts]
    if any(part.is_sparse for part in parts):
        return from_scipy(sp.hstack(list(map(sp.csr_array, arrays)), format="csr"), threads)
    return Matrix.dense(np.hstack(arrays))


class Size(NamedTuple):
    """What a block turned out to hold."""

    is_sparse: bool
    entries: int
    #: Roughly what it takes as a resident block, with the copies that a solver prepares.
    memory: int

    @classmethod
    def of(cls, matrix: Matrix) -> "Size":
        value = 4 if matrix.is_single else 8
        entry = 3 * value + 8 if matrix.is_sparse else value
        return cls(matrix.is_sparse, matrix.stored, entry * matrix.stored)


def sparse_entries(sizes: Sequence[Size]) -> int | None:
    """How many entries the blocks store if they are sparse, and None if they are dense."""
    if len({size.is_sparse for size in sizes}) > 1:
        raise ValueError(
            "Some chunks of X are sparse and some are dense. Make them all of one kind, for "
            "example with X.map_blocks(scipy.sparse.csr_array)."
        )
    return sum(size.entries for size in sizes) if sizes[0].is_sparse else None


def add_all(*answers: bytes) -> bytes:
    return reduce(add_sums, answers)


def tree(items: Sequence[Item], join: Callable[..., Item], until: int = 1) -> Sequence[Item]:
    """Join neighbours, level by level and in order, until at most `until` items are left."""
    while len(items) > until:
        runs = (items[start : start + FAN_IN] for start in range(0, len(items), FAN_IN))
        items = [join(*run) if len(run) > 1 else run[0] for run in runs]
    return items


def threads_each(threads: int, tasks: int) -> int:
    """The threads that each of these tasks may use if they share `threads`."""
    return max(1, threads // tasks)
