"""X with its rows in batches: scaled as it is read, and labelled for the solvers."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from ..._core.batches import Batches
from ..._core.data import Data, InMemory
from ..._core.types import Array
from ..._input.values import Domain
from ..._rankfold import Matrix, Source
from ..._sources.local import LocalPasses, Span
from ..._sources.mapped import Mapped

#: About the most entries that are scaled at once, of rows that are not held in memory.
SLAB_ENTRIES = 1 << 23


class BatchedRows(InMemory):
    """Rows in memory, which their batches' gains have been applied to."""

    def __init__(self, matrix: Matrix, threads: int, batches: Batches) -> None:
        super().__init__(matrix, threads)
        self.batches = batches._replace(gains=None)

    def source(self, sample_weight: Array | None = None, W_mask: Array | None = None) -> Source:
        assert W_mask is None, "it is refused beside batches"
        batches = self.batches.native(self.shape[1])
        return Source.local(self.matrix, sample_weight, self.threads, batches=batches)

    def rows(self, start: int, stop: int) -> "BatchedRows":
        return self._with(super().rows(start, stop), self.batches.of_rows(slice(start, stop)))

    def take_rows(self, rows: Array) -> "BatchedRows":
        return self._with(super().take_rows(rows), self.batches.of_rows(rows))

    def take_columns(self, columns: Array) -> "BatchedRows":
        return self._with(super().take_columns(columns), self.batches.of_columns(columns))

    def _with(self, rows: InMemory, batches: Batches) -> "BatchedRows":
        return BatchedRows(rows.matrix, self.threads, batches)


class BatchedBlocks(Data):
    """Rows that are kept elsewhere. Each block gets its gains when it is read."""

    def __init__(self, data: Data, batches: Batches, domain: Domain) -> None:
        self.data, self.batches, self.domain = data, batches, domain
        self.shape, self.dtype, self.threads = data.shape, data.dtype, data.threads
        self.is_sparse = data.is_sparse

    def open(
        self, sample_weight: Array | None = None, batches: Batches | None = None
    ) -> AbstractContextManager[Source]:
        batches = batches or self.batches
        if isinstance(self.data, Mapped) and batches.gains is not None:
            return _open_in_slabs(self.data, sample_weight, batches)
        return self.data.open(sample_weight, batches)

    def blocks(self) -> Iterator[InMemory]:
        for first_row, block in self.data.numbered_blocks():
            for start, stop in _slabs(block):
                rows = block.rows(start, stop)
                yield _scaled_block(self.batches, self.domain, rows, first_row + start)

    def take_columns(self, columns: Array) -> "BatchedBlocks":
        batches = self.batches.of_columns(columns)
        return BatchedBlocks(self.data.take_columns(columns), batches, self.domain)

    def unchanged(self) -> AbstractContextManager[None]:
        return self.data.unchanged()

    def map_rows(self, function: Callable[[InMemory, int], Array], width: int) -> Any:
        return self.data.map_rows(partial(_map_block, function, self.batches, self.domain), width)


def is_held(data: Data) -> bool:
    """Whether the rows are in memory of their own, so that a copy of them is affordable."""
    return isinstance(data, InMemory) and not isinstance(data, Mapped)


def batched(data: Data, batches: Batches, domain: Domain) -> BatchedRows | BatchedBlocks:
    if isinstance(data, InMemory) and is_held(data):
        result: BatchedRows | BatchedBlocks = _scaled_block(batches, domain, data, 0)
    else:
        result = BatchedBlocks(data, batches, domain)
    result.names = data.names
    return result


def _scaled_block(batches: Batches, domain: Domain, block: InMemory, first_row: int) -> BatchedRows:
    if batches.gains is not None:
        # Now, so that a message quotes the user's own value.
        domain.checked_statistics(block, first_row=first_row)
    own = batches.of_rows(slice(first_row, first_row + block.shape[0]))
    return BatchedRows(own.scaled(block.matrix, block.threads), block.threads, own)


def _map_block(
    function: Callable[[InMemory, int], Array],
    batches: Batches,
    domain: Domain,
    block: InMemory,
    first_row: int,
) -> Array:
    slabs = ((block.rows(start, stop), first_row + start) for start, stop in _slabs(block))
    return np.vstack([function(_scaled_block(batches, domain, *slab), slab[1]) for slab in slabs])


def _slabs(block: InMemory) -> list[Span]:
    n_rows = block.shape[0]
    height = max(SLAB_ENTRIES * n_rows // max(block.matrix.stored, 1), 1)
    return list(pairwise([*range(0, n_rows, height), n_rows]))


@contextmanager
def _open_in_slabs(data: Mapped, sample_weight: Array | None, batches: Batches) -> Iterator[Source]:
    """A memory map may be too large for a scaled copy, so it is read as a file is."""
    spans = _slabs(data)
    passes = LocalPasses(
        lambda span: data.matrix.rows(*span), sample_weight, batches, len(spans), data.threads
    )
    with data.unchanged(), closing(passes):
        for span in spans:
            passes.add(span, is_resident=False)
        yield data._remote(passes.run, data.matrix.stored if data.is_sparse else None, batches)
