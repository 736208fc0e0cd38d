"""Every row once, in an order such that each block of a stream draws on the whole matrix.

Real data is often sorted by class, and a block of one class would pull every component to it.
"""

import copy
import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from .._core.data import Data, InMemory
from .._core.pending import Pending
from .._core.types import Array
from .._rankfold import Matrix
from .disk import OnDisk
from .stored import BLOCK_ENTRIES, StoredRows

#: A shuffled block has this many runs of rows, which are quicker to read than single rows.
RUNS_IN_BLOCK = 32
#: A file's blocks are read in this many pieces each, so that more of the file is mixed at once.
PIECES_IN_BLOCK = 16
#: Pieces are mixed once there are this many stored entries, and this many pieces.
MIXED_ENTRIES, FEWEST_MIXED = 2 * BLOCK_ENTRIES, 4
GOLDEN_SECTION = (math.sqrt(5) - 1) / 2


def shuffled(data: Data, block_rows: int, random: np.random.Generator) -> Iterator[InMemory]:
    """The rows in parts of at most `block_rows`. Only a few blocks of a file are held at once."""
    if isinstance(data, InMemory):
        yield from _dealt(data, block_rows, random)
        return
    for mixture in _mixtures(data, _reordered(data, random)):
        yield from _dealt(mixture, block_rows, random)
        del mixture


def _dealt(data: InMemory, block_rows: int, random: np.random.Generator) -> Iterator[InMemory]:
    """Each part gets a run of rows from each of some equal stretches of the matrix."""
    n_rows = data.shape[0]
    if n_rows <= block_rows:
        yield data
        return
    length = math.ceil(block_rows / RUNS_IN_BLOCK)
    n_blocks = math.ceil(n_rows / block_rows)
    starts = np.arange(0, math.ceil(block_rows / length) * n_blocks) * length
    starts = random.permuted(starts.reshape(-1, n_blocks), axis=1).T.ravel()
    order = np.add.outer(starts, np.arange(length)).ravel()
    for rows in np.split(order[order < n_rows], range(block_rows, n_rows, block_rows)):
        yield data.take_rows(rows)


def _mixtures(data: Data, blocks: Iterator[InMemory]) -> Iterator[InMemory]:
    """The `blocks` of `data`, several joined at a time."""
    held, pieces, entries, rows = Pending(), 0, 0, 0
    for piece in blocks:
        held, pieces, entries = held.plus(piece.matrix), pieces + 1, entries + piece.matrix.stored
        rows += piece.shape[0]
        is_last = rows == data.shape[0]
        if is_last or (entries >= MIXED_ENTRIES and pieces >= FEWEST_MIXED):
            joined = held.matrix(data.threads)
            held, pieces, entries = Pending(), 0, 0
            yield InMemory(joined, data.threads)
            del joined


def _reordered(data: Data, random: np.random.Generator) -> Iterator[InMemory]:
    """The same rows, in pieces whose order is spread. A later pass over `data` shows any change."""
    if isinstance(data, OnDisk):
        return OnDisk(_Pieces(data.rows, random), data.threads, data.columns).read_once()
    moved: Any = copy.copy(data)
    order = _spread(len(moved.heights), random).tolist()
    moved.array, moved.fingerprints = moved.array.blocks[order], {}
    moved.heights = tuple(moved.heights[band] for band in order)
    return moved.blocks()


def _spread(count: int, random: np.random.Generator) -> Array:
    """An order of `range(count)`, any stretch of which covers the range evenly."""
    return np.argsort(np.argsort((random.random() + GOLDEN_SECTION * np.arange(count)) % 1))


class _Pieces(StoredRows):
    """A stored matrix that is cut finely and reordered. Only whole pieces can be read."""

    def __init__(self, whole: StoredRows, random: np.random.Generator) -> None:
        self.whole, self.shape, self.dtype = whole, whole.shape, whole.dtype
        self.is_private = whole.is_private
        unit = whole.chunk_height
        pieces: list[tuple[int, int]] = []
        for start, stop in pairwise(whole.cuts()):
            height = unit * math.ceil((stop - start) / (PIECES_IN_BLOCK * unit))
            pieces += pairwise([*range(start, stop, height), stop])
        spans = np.array(pieces)[_spread(len(pieces), random)]
        self.starts = np.append(0, np.cumsum(spans[:, 1] - spans[:, 0])).tolist()
        self.spans = dict(zip(self.starts, spans.tolist(), strict=False))

    def cuts(self) -> list[int]:
        return self.starts

    def read(self, start: int, stop: int) -> Matrix:
        return self.whole.read(*self.spans[start])
