"""Rows that are worked out from others, a block at a time and wherever those are kept."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from .._core.data import Data, InMemory
from .._core.types import Array, MatrixLike
from .._rankfold import Matrix
from .chunks import Band
from .disk import OnDisk
from .stored import StoredRows

#: From a block and the number of its first row to a block of the same shape, kind and type.
BlockMap = Callable[[InMemory, int], Matrix]
#: The most that `kept_if_small` holds in memory.
KEPT_BYTES = 1 << 30


def derived(data: Data, function: BlockMap) -> Data:
    """`function` of each block. Only a matrix in memory is worked out at once."""
    result: Data
    if isinstance(data, InMemory):
        with data.unchanged():
            result = InMemory(function(data, 0), data.threads)
    elif isinstance(data, OnDisk):
        result = OnDisk(_DerivedRows(data, function), data.threads)
    else:
        result = _derived_array(data, function)
    result.names = data.names
    return result


def kept_if_small(data: Data) -> Data:
    """A file's rows in memory if they are few, since it is read whole for any of its columns."""
    return gathered(data, KEPT_BYTES) if isinstance(data, OnDisk) else data


def gathered(data: Data, most_bytes: float = math.inf) -> Data:
    """The rows in memory, or as they are if they would take more than that."""
    if isinstance(data, InMemory):
        return data
    parts, size = [], 0
    for block in data.blocks():
        parts.append(block.matrix)
        size += block.matrix.stored * (data.dtype.itemsize + 4 * block.is_sparse)
        if size > most_bytes:
            return data
    whole = InMemory(Matrix.stack(parts, data.threads), data.threads)
    whole.names = data.names
    return whole


class _DerivedRows(StoredRows):
    def __init__(self, data: OnDisk, function: BlockMap) -> None:
        self.data, self.function = data, function
        self.shape, self.dtype, self.pointers = data.shape, data.dtype, data.rows.pointers

    def read(self, start: int, stop: int) -> Matrix:
        # By way of the file's own fingerprints, which go back to before `function` was made.
        return self.function(InMemory(self.data._read((start, stop)), 1), start)

    def cuts(self) -> list[int]:
        return self.data.rows.cuts()


def _derived_array(data: Any, function: BlockMap) -> Data:
    import dask.array as da

    from .dask_array import DaskData

    empty = np.empty((0, 0), data.dtype)
    meta = sp.csr_matrix(empty) if data.is_sparse else empty
    array = da.blockwise(
        partial(_derive_band, function, data.shape[1]),
        "ik",
        da.from_array(np.fromiter(data._bands(), object), chunks=1, name=False),
        "i",
        data.array,
        "ij",
        new_axes={"k": data.shape[1]},
        adjust_chunks={"i": data.heights},
        align_arrays=False,
        meta=meta,
    )
    return DaskData(array, data.threads)


def _derive_band(function: BlockMap, width: int, bands: Array, chunks: Sequence[MatrixLike]) -> Any:
    band: Band = bands[0]
    if band.shape[0] == 0:
        return np.empty((0, width), band.dtype)
    return InMemory(function(band.load(chunks, 1), band.first_row), 1).to_array()
