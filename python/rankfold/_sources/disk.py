"""Passes over a file: some blocks are worked on while the next is read."""

from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

from .._core.batches import Batches
from .._core.data import Data, InMemory
from .._core.types import Array
from .._rankfold import Matrix, Source, fingerprint, summed_covariance
from .changes import changed, same_throughout
from .decoded import DecodedRows
from .local import LocalPasses, Span, in_order
from .stored import StoredRows

Block = TypeVar("Block")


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
        self.sparse_entries = None if rows.pointers is None else int(rows.pointers[-1])
        self.should_decode = rows.is_packed

    @contextmanager
    def open(
        self, sample_weight: Array | None = None, batches: Batches | None = None
    ) -> Iterator[Source]:
        spans = self._spans()
        with self.unchanged():
            if len(spans) == 1:
                block = InMemory(self._read(spans[0]), self.threads)
                with block.open(sample_weight, batches) as source:
                    yield source
                return
            # A lane for each block, since whole blocks share out better than the work within one.
            passes = LocalPasses(self._read, sample_weight, batches, len(spans), self.threads, 1)
            with closing(passes):
                for span in spans:
                    passes.add(span, is_resident=False)
                is_plain = sample_weight is None and batches is None
                run = partial(self._run, passes.run) if is_plain else passes.run
                yield self._remote(run, self.sparse_entries, batches)

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        self._decode()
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
        with self._each(self._read, self.threads if self.rows.is_packed else 1) as blocks:
            for matrix in blocks:
                yield InMemory(matrix, self.threads)

    def take_columns(self, columns: Array) -> "OnDisk":
        kept = columns if self.columns is None else self.columns[columns]
        return OnDisk(self.rows, self.threads, kept)

    def _run(self, by_block: Callable[[bytes], bytes], request: bytes) -> bytes:
        """The answer to a pass over rows with no weights and no batches."""
        with self._each(self._read, self.threads) as blocks:
            return summed_covariance(request, blocks, self.threads) or by_block(request)

    def _decode(self) -> None:
        """Go over to a copy of packed rows in scratch files, if the disk has room for one."""
        should_decode, self.should_decode = self.should_decode, False
        if not should_decode or len(self._spans()) == 1:
            return
        try:
            decoded = DecodedRows(self.rows, self.shape[1])
        except OSError:
            return

        def parts(span: Span) -> list[Array]:
            # What was read before must agree with the copy, and the stamps do not reach back.
            is_known = span in self.fingerprints
            matrix = self._read_whole(span) if is_known else self.rows.read(*span)
            return decoded.parts_of(self._selected(matrix))

        stamp = partial(self.rows.stamp, 0, self.shape[0])
        with same_throughout(stamp), self._each(parts, self.threads) as blocks:
            is_whole = decoded.fill(blocks)
        if is_whole:
            self.rows, self.columns = decoded, None
            self.reads.clear()

    @contextmanager
    def _each(self, read: Callable[[Span], Block], lanes: int) -> Iterator[Iterator[Block]]:
        """`read` of each block, this many ahead of its use."""
        with ThreadPoolExecutor(lanes, thread_name_prefix="rankfold-file") as pool:
            yield in_order(pool, read, self._spans(), lanes)

    def _spans(self) -> list[Span]:
        return list(pairwise(self.rows.cuts()))

    def _read(self, span: Span) -> Matrix:
        return self._selected(self._read_whole(span))

    def _selected(self, matrix: Matrix) -> Matrix:
        block = InMemory(matrix, 1)
        return (block if self.columns is None else block.take_columns(self.columns)).matrix

    def _read_whole(self, span: Span) -> Matrix:
        if self.rows.is_private:
            return self.rows.read(*span)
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
        if others and not (self.fingerprints or self.rows.is_private):
            self._read_whole(last)
            self.reads.clear()
