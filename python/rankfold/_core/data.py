"""The rows of X as the estimators see them, wherever the rows are kept."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp

from .._rankfold import Matrix, Source, ensure_room
from .batches import Batches
from .sparse import from_scipy, to_scipy
from .types import Array

Summary = TypeVar("Summary")


class Data(ABC):
    """A matrix as a sequence of row blocks, each a checked `Matrix`."""

    shape: tuple[int, int]
    #: float32 or float64: the type of the blocks and of the results.
    dtype: np.dtype[Any]
    is_sparse: bool
    threads: int
    #: The names of the columns, if the input had any.
    names: Array | None = None
    #: The weight of an entry that the solvers see as 1.
    unit: float = 1.0

    @abstractmethod
    def open(
        self, sample_weight: Array | None = None, batches: Batches | None = None
    ) -> AbstractContextManager[Source]:
        """What the solvers make their passes over. Row i counts `sample_weight[i]` times.

        With `batches`, they see each row times its batch's gains, and know its label.
        """

    @abstractmethod
    def blocks(self) -> Iterator["InMemory"]:
        """The rows in order, a block at a time. No block is empty."""

    @abstractmethod
    def take_columns(self, columns: Array) -> "Data":
        """The same rows, with only these columns, in this order."""

    def unchanged(self) -> AbstractContextManager[None]:
        """Raise at the end if the rows are in a file that has changed since they were first read.

        `open` and `blocks` do so by themselves.
        """
        return nullcontext()

    def numbered_blocks(self, first_row: int = 0) -> Iterator[tuple[int, "InMemory"]]:
        """Each block after the number of its first row, counting from `first_row`."""
        for block in self.blocks():
            yield first_row, block
            first_row += block.shape[0]

    def map_rows(self, function: Callable[["InMemory", int], Array], width: int) -> Any:
        """Stack `function(block, first_row)`, which has `width` columns, for all the blocks."""
        return self._stacked(self.blocks(), function, width)

    def _remote(
        self,
        transport: Callable[[bytes], bytes],
        sparse_entries: int | None,
        batches: Batches | None,
    ) -> Source:
        """A source whose passes `transport` carries to the blocks."""
        is_single = self.dtype == np.float32
        native = None if batches is None else batches.native(self.shape[1])
        return Source.remote(transport, self.shape, is_single, sparse_entries, self.threads, native)

    def _stacked(
        self, blocks: Iterable["InMemory"], function: Callable[["InMemory", int], Array], width: int
    ) -> Array:
        ensure_room(float(self.dtype.itemsize) * self.shape[0] * width)
        result, first_row = np.empty((self.shape[0], width), self.dtype), 0
        for block in blocks:
            result[first_row : first_row + block.shape[0]] = function(block, first_row)
            first_row += block.shape[0]
        return result

    def summarize(
        self,
        function: Callable[["Data", int], Summary],
        merge: Callable[[Summary, Summary], Summary],
    ) -> Summary:
        """`function(part, first_row)` of all the rows, or of parts that `merge` joins in order."""
        return function(self, 0)


class InMemory(Data):
    """A matrix in memory: one block."""

    def __init__(self, matrix: Matrix, threads: int) -> None:
        self.matrix = matrix
        self.shape = matrix.shape
        self.dtype = np.dtype(np.float32 if matrix.is_single else np.float64)
        self.is_sparse = matrix.is_sparse
        self.threads = threads

    @classmethod
    def of(cls, array: Any, threads: int) -> "InMemory":
        """The inverse of `to_array`."""
        matrix = from_scipy(array, threads) if sp.issparse(array) else Matrix.dense(array)
        return cls(matrix, threads)

    def source(self, sample_weight: Array | None = None, W_mask: Array | None = None) -> Source:
        flags = None if W_mask is None else W_mask.view(np.uint8)
        return Source.local(
            self.matrix, sample_weight, self.threads, self._entry_weights(), w_mask=flags
        )

    def _entry_weights(self) -> tuple[Matrix, Array] | None:
        return None

    def open(
        self, sample_weight: Array | None = None, batches: Batches | None = None
    ) -> AbstractContextManager[Source]:
        if batches is None:
            return nullcontext(self.source(sample_weight))
        matrix, native = batches.scaled(self.matrix, self.threads), batches.native(self.shape[1])
        return nullcontext(Source.local(matrix, sample_weight, self.threads, batches=native))

    def blocks(self) -> Iterator["InMemory"]:
        yield self

    def rows(self, start: int, stop: int) -> "InMemory":
        """Some consecutive rows, without a copy."""
        return InMemory(self.matrix.rows(start, stop), self.threads)

    def to_array(self) -> Any:
        """The dense array itself, or a copy as a SciPy CSR array."""
        return to_scipy(self.matrix) if self.is_sparse else self.matrix.values

    def take_rows(self, rows: Array) -> "InMemory":
        """A copy of these rows, in this order."""
        taken = self.matrix.take_rows(rows.astype(np.uintp), self.threads)
        return InMemory(taken, self.threads)

    def take_columns(self, columns: Array) -> "InMemory":
        if not self.is_sparse and np.isfortran(values := self.matrix.values):
            # Its columns lie as the rows of its transpose do.
            transpose = InMemory.of(values.T, self.threads).take_rows(columns)
            return InMemory.of(transpose.matrix.values.T, self.threads)
        taken = self.matrix.take_columns(columns.astype(np.uintp), self.threads)
        return InMemory(taken, self.threads)

    def map_rows(self, function: Callable[["InMemory", int], Array], width: int) -> Array:
        return function(self, 0)
