"""The rows of a file that stores its matrix by columns (CSC)."""

from itertools import pairwise

import numpy as np
import scipy.sparse as sp

from .._core.sparse import from_scipy
from .._rankfold import Matrix
from .changes import same_throughout
from .scratch import ScratchArray, scratch_folder
from .stored import CsrRows, StoredRows, index_dtype, sparse_cuts

#: A band has a pointer for each row, which must be cheap beside its entries.
ENTRIES_PER_ROW = 16


def rows_of_transpose(columns: CsrRows) -> StoredRows:
    """Read the file once, in bands of columns, and turn each."""
    bands = list(pairwise(sparse_cuts(columns.pointers, ENTRIES_PER_ROW * columns.shape[1])))
    with same_throughout(lambda: columns.stamp(0, columns.shape[0])):
        if len(bands) > 1:
            return BandedRows(columns, bands)
        return HeldRows(columns.read(0, columns.shape[0]).transposed(1))


class HeldRows(StoredRows):
    """A sparse matrix that is small enough to keep."""

    is_private = True

    def __init__(self, matrix: Matrix) -> None:
        self.matrix, self.shape, self.dtype = matrix, matrix.shape, matrix.values.dtype
        self.pointers = matrix.structure()[1]

    def read(self, start: int, stop: int) -> Matrix:
        return self.matrix.rows(start, stop)


class BandedRows(StoredRows):
    """Bands of columns in scratch files, each as CSR. A block takes its rows from every band."""

    is_packed = is_private = True

    def __init__(self, columns: CsrRows, bands: list[tuple[int, int]]) -> None:
        (n_columns, n_rows), self.dtype, self.bands = columns.shape, columns.dtype, bands
        self.shape, self.pointers = (n_rows, n_columns), np.zeros(n_rows + 1, np.int64)
        dtypes = self.dtype, index_dtype(n_columns), self.pointers.dtype
        n_bytes = int(columns.pointers[-1]) * (dtypes[0].itemsize + dtypes[1].itemsize)
        try:
            folder = scratch_folder(n_bytes + len(bands) * self.pointers.nbytes)
        except OSError as error:
            error.add_note(
                "X is stored by columns (CSC), and needs that room to be read by rows. Set TMPDIR "
                "to a folder that has it, write X as CSR, or load it into memory."
            )
            raise
        self.values, self.indices, self.indptr = (ScratchArray(each, folder) for each in dtypes)
        for band in bands:
            turned = columns.read(*band).transposed(1)
            indices, pointers = turned.structure()
            self.indptr.append(self.values.length + pointers)
            self.indices.append(indices)
            self.values.append(turned.values)
            self.pointers += pointers

    def read(self, start: int, stop: int) -> Matrix:
        parts = []
        for band, (left, right) in enumerate(self.bands):
            skipped = band * (self.shape[0] + 1)
            pointers = self.indptr.read(skipped + start, skipped + stop + 1)
            first, last = pointers[0], pointers[-1]
            # Copies, since each mapping holds a file descriptor.
            values, indices = (
                each.read(first, last).copy() for each in (self.values, self.indices)
            )
            shape = stop - start, right - left
            parts.append(sp.csr_array((values, indices, pointers - first), shape=shape))
        return from_scipy(sp.hstack(parts, format="csr"), 1)
