"""Rows that were costly to read, kept in scratch files as the solvers take them."""

from collections.abc import Iterable

import numpy as np

from .._core.sparse import checked_csr
from .._core.types import Array
from .._rankfold import Matrix
from .scratch import ScratchArray, scratch_folder
from .stored import StoredRows, index_dtype


class DecodedRows(StoredRows):
    """A copy of `rows`, or of some of their columns. It is cut alike, to give the same bits."""

    is_private = True

    def __init__(self, rows: StoredRows, n_columns: int) -> None:
        self.shape, self.dtype = (rows.shape[0], n_columns), rows.dtype
        self.chunk_height, self.starts = rows.chunk_height, rows.cuts()
        if rows.pointers is None:
            n_bytes = self.shape[0] * n_columns * self.dtype.itemsize
        else:
            # As if the columns that are kept were typical.
            stored = int(rows.pointers[-1]) * n_columns // rows.shape[1]
            n_bytes = stored * (self.dtype.itemsize + index_dtype(n_columns).itemsize)
            self.pointers = np.zeros(self.shape[0] + 1, np.int64)
        folder = scratch_folder(n_bytes)
        self.values = ScratchArray(self.dtype, folder)
        self.indices = ScratchArray(index_dtype(n_columns), folder)

    @staticmethod
    def parts_of(block: Matrix) -> list[Array]:
        """What is written of a block."""
        if not block.is_sparse:
            return [block.values]
        indices, pointers = block.structure()
        return [block.values, indices.astype(index_dtype(block.shape[1])), pointers]

    def fill(self, blocks: Iterable[list[Array]]) -> bool:
        """Write the `parts_of` every block, and tell whether the disk took them all."""
        for start, (values, *pattern) in zip(self.starts, blocks, strict=False):
            try:
                self.values.append(values)
                if self.pointers is not None:
                    indices, pointers = pattern
                    self.pointers[start : start + len(pointers)] = self.indices.length + pointers
                    self.indices.append(indices)
            except OSError:
                return False
        return True

    def cuts(self) -> list[int]:
        return self.starts

    def read(self, start: int, stop: int) -> Matrix:
        shape, (first, last) = (
            (stop - start, self.shape[1]),
            self.entries_before(np.r_[start, stop]),
        )
        values = self.values.read(first, last)
        if self.pointers is None:
            return Matrix.dense(values.reshape(shape))
        pointers = self.pointers[start : stop + 1] - first
        return checked_csr(shape, values, self.indices.read(first, last), pointers, 1)
