"""Passes over a file: one block is worked on while the next is read."""

from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import reduce
from itertools import cycle, pairwise

import numpy as np

from .._data import Data, InMemory
from .._rankfold import BlockState, Matrix, Source, add_sums
from .._types import Array
from .stored import StoredRows


class OnDisk(Data):
    """A matrix in a file, of which only a few blocks are in memory at any time."""

    def __init__(self, rows: StoredRows, threads: int, columns: Array | None = None) -> None:
        self.rows, self.columns, self.threads = rows, columns, threads
        self.shape = rows.shape if columns is None else (rows.shape[0], len(columns))
        self.dtype = rows.dtype
        self.is_sparse = rows.pointers is not None

    @contextmanager
    def open(self, weights: Array | None = None) -> Iterator[Source]:
        spans = self._spans()
        if len(spans) == 1:
            yield InMemory(self._read(*spans[0]), self.threads).source(weights)
            return
        states = [
            BlockState(start, None if weights is None else weights[start:stop], is_resident=False)
            for start, stop in spans
        ]
        # Round and round, so that a pass's first block is read while H is being updated.
        with closing(self._read_ahead(cycle(spans))) as matrices:

            def transport(request: bytes) -> bytes:
                answers = (state.run(request, next(matrices), self.threads) for state in states)
                return reduce(add_sums, answers)

            cells = None if self.rows.pointers is None else int(self.rows.pointers[-1])
            yield Source.remote(
                transport, self.shape, self.dtype == np.float32, cells, self.threads
            )

    def blocks(self) -> Iterator[InMemory]:
        with closing(self._read_ahead(self._spans())) as matrices:
            for matrix in matrices:
                yield InMemory(matrix, self.threads)

    def take_columns(self, columns: Array) -> "OnDisk":
        kept = columns if self.columns is None else self.columns[columns]
        return OnDisk(self.rows, self.threads, kept)

    def _spans(self) -> list[tuple[int, int]]:
        return list(pairwise(self.rows.cuts()))

    def _read(self, start: int, stop: int) -> Matrix:
        block = InMemory(self.rows.read(start, stop), 1)
        return (block if self.columns is None else block.take_columns(self.columns)).matrix

    def _read_ahead(self, spans: Iterable[tuple[int, int]]) -> Generator[Matrix, None, None]:
        """Each span's rows, read on a thread that ends when the generator is closed."""
        with ThreadPoolExecutor(1, thread_name_prefix="rankfold-reader") as reader:
            reading = None
            for span in spans:
                ready = None if reading is None else reading.result()
                reading = reader.submit(self._read, *span)
                if ready is not None:
                    yield ready
            if reading is not None:
                yield reading.result()
