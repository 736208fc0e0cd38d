"""Passes over a file: some blocks are worked on while the next is read."""

from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import pairwise
from typing import Any

from .._core.batches import Batches
from .._core.data import Data, InMemory
from .._core.types import Array
from .._rankfold import Matrix, Source, fingerprint
from .changes import changed
from .local import LocalPasses, Span, in_order
from .stored import StoredRows

#: The most blocks that are worked on at once, which bounds the memory. Whole blocks share out
#: better than the scatter within one does.
MAX_LANES = 8


class OnDisk(Data):
    """A matrix in a file, of which only a few blocks are in memory at any time."""

    def __init__(self, rows: StoredRows, threads: int, columns: Array | None = None) -> None:
        self.rows, self.columns, self.threads = rows, columns, threads
        self.shape = rows.shape if columns is None else (rows.shape[0], len(columns))
        self.dtype = rows.dtype
        self.is_sparse = rows.pointers is not None
        #: Of each block as it was first read.
        self.fingerprints: dict[Span, int] = {}
        self.reads: Counter[Span] = Counter()

    @contextmanager
    def open(
        self, sample_weight: Array | None = None, batches: Batches | None = None
    ) -> Iterator[Source]:
        spans, pointers = self._spans(), self.rows.pointers
        with self.unchanged():
            if len(spans) == 1:
                block = InMemory(self._read(spans[0]), self.threads)
                with block.open(sample_weight, batches) as source:
                    yield source
                return
            lanes = min(len(spans), MAX_LANES)
            with closing(
                LocalPasses(self._read, sample_weight, batches, lanes, self.threads, 1)
            ) as passes:
                for span in spans:
                    passes.add(span, is_resident=False)
                yield self._remote(
                    passes.run, None if pointers is None else int(pointers[-1]), batches
                )

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        self._note_the_end()
        yield
        # Blocks that agree in two passes are what the file held at one moment, between the two.
        for span in self._spans():
            if self.reads[span] == 1:
                self._read_whole(span)

    def blocks(self) -> Iterator[InMemory]:
        with self.unchanged():
            yield from self.read_once()

    def map_rows(self, function: Callable[[InMemory, int], Array], width: int) -> Any:
        # Rows are transformed one by one, so no block needs a second reading.
        self._note_the_end()
        return self._stacked(self.read_once(), function, width)

    def read_once(self) -> Iterator[InMemory]:
        """As `blocks`, without the second reading that would show a change."""
        with ThreadPoolExecutor(1, thread_name_prefix="rankfold-file") as pool:
            for matrix in in_order(pool, self._read, self._spans(), 1):
                yield InMemory(matrix, self.threads)

    def take_columns(self, columns: Array) -> "OnDisk":
        kept = columns if self.columns is None else self.columns[columns]
        return OnDisk(self.rows, self.threads, kept)

    def _spans(self) -> list[Span]:
        return list(pairwise(self.rows.cuts()))

    def _read(self, span: Span) -> Matrix:
        block = InMemory(self._read_whole(span), 1)
        return (block if self.columns is None else block.take_columns(self.columns)).matrix

    def _read_whole(self, span: Span) -> Matrix:
        try:
            matrix = self.rows.read(*span)
        except ValueError as error:
            if span in self.fingerprints:
                raise changed(span[0]) from error
            # What looks like damage may be a change, which a block that is known would show.
            for known in list(self.fingerprints)[:1]:
                self._read_whole(known)
            raise
        found = fingerprint(matrix, 1)
        if self.fingerprints.setdefault(span, found) != found:
            raise changed(span[0])
        self.reads[span] += 1
        return matrix

    def _note_the_end(self) -> None:
        """HDF5 and zarr give zeros for what is cut off a file, so its end is read first."""
        *others, last = self._spans()
        if others and not self.fingerprints:
            self._read_whole(last)
            self.reads.clear()
