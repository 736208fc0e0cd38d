"""Passes in this process over blocks of rows, several at a time, whatever they are read from."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import reduce
from typing import TypeVar

from .._core.batches import Batches, block_state
from .._core.types import Array
from .._rankfold import BlockState, Matrix, add_sums

Item = TypeVar("Item")
Result = TypeVar("Result")
#: A block's first row, and the row after its last.
Span = tuple[int, int]


class LocalPasses:
    """The states of one fit's blocks. Some are worked on at once, and `ahead` more are read."""

    def __init__(
        self,
        read: Callable[[Span], Matrix],
        sample_weight: Array | None,
        batches: Batches | None,
        most_lanes: int,
        threads: int,
        ahead: int = 0,
    ) -> None:
        self.read, self.sample_weight, self.lanes = read, sample_weight, min(most_lanes, threads)
        self.turns, self.threads = threading.Semaphore(self.lanes), threads // self.lanes
        self.pool = ThreadPoolExecutor(self.lanes + ahead, thread_name_prefix="rankfold-blocks")
        self.batches = batches
        self.states: dict[Span, BlockState] = {}

    def add(self, span: Span, *, is_resident: bool) -> None:
        own = None if self.sample_weight is None else self.sample_weight[slice(*span)]
        self.states[span] = block_state(span[0], own, self._batches_of(span), is_resident)

    def scaled(self, span: Span, matrix: Matrix) -> Matrix:
        """A block as its passes see it."""
        batches = self._batches_of(span)
        return matrix if batches is None else batches.scaled(matrix, self.threads)

    def block(self, span: Span) -> Matrix:
        return self.scaled(span, self.read(span))

    def run(self, request: bytes) -> bytes:
        """The sums of all the blocks, added in their order."""

        def answer(span: Span) -> bytes:
            return self.answer(request, span, self.block(span))

        return reduce(add_sums, in_order(self.pool, answer, self.states, 2 * self.lanes))

    def answer(self, request: bytes, span: Span, matrix: Matrix) -> bytes:
        with self.turns:
            return self.states[span].run(request, matrix, self.threads)

    def close(self) -> None:
        self.pool.shutdown(cancel_futures=True)
        self.states.clear()

    def _batches_of(self, span: Span) -> Batches | None:
        return None if self.batches is None else self.batches.of_rows(slice(*span))


def in_order(
    pool: Executor, function: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Iterator[Result]:
    """`function` of each item, with at most `ahead` more under way while one is in use."""
    started: deque[Future[Result]] = deque()
    for item in items:
        started.append(pool.submit(function, item))
        if len(started) > ahead:
            yield started.popleft().result()
    while started:
        yield started.popleft().result()
