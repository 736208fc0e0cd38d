"""Passes over a Dask array on `distributed`.

Each worker gets a stretch of consecutive rows, as a few shards. Tasks are pinned to their shard's
worker: one that the scheduler moved would drag X along and leave W behind. The price is that the
loss of a worker must be noticed and mended here.
"""

import asyncio
import math
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from distributed import get_worker, worker_client

from .._core.batches import Batches
from .._core.types import Array, MatrixLike
from .chunks import Band, Size, add_all, threads_each, tree
from .shard import Shard

#: By default, Dask spills to disk when a worker holds this share of its memory limit.
SPILL_SHARE = 0.6
#: A worker that must spill gets smaller shards, so that those in use take at most this share.
IN_USE_SHARE = 0.2
#: A request whose copies would add up to more than this is sent once, and the workers share it.
INLINE_BYTES = 1 << 20
#: It goes in parts of this size, below that at which Dask warns of a large graph.
PART_BYTES = 1 << 23
#: How long a pass may be silent before the list of workers is checked.
PATIENCE_SECONDS = 0.5
#: This many losses in one pass are no accident.
MAX_LOSSES = 5


@contextmanager
def waiting() -> Iterator[None]:
    """Surrounds whatever waits for the cluster to compute something of X."""
    with ExitStack() as stack:
        # A caller that is itself a task gives up its worker's thread, which those tasks need.
        with suppress(ValueError):
            get_worker()
            stack.enter_context(worker_client())
        try:
            yield
        except CancelledError as error:
            raise RuntimeError(
                "A part of X is gone from the cluster, and cannot be computed again: it was "
                "scattered to a worker that has since been lost, or it was cancelled. Scatter it "
                "again, or build X from files."
            ) from error


@dataclass
class _Placement:
    """Where a shard is."""

    bands: range
    #: The worker that it was dealt to, or the one that has joined in its place.
    seat: str
    #: The same, or another worker while the seat is empty.
    worker: str
    future: Any = None

    def release(self) -> None:
        if self.future is not None:
            self.future.release()


class ClusterPasses:
    """The shards of one fit."""

    def __init__(
        self,
        client: Any,
        bands: list[Band],
        chunks: list[list[Any]],
        sample_weight: Array | None,
        batches: Batches | None,
    ) -> None:
        self.client, self.bands, self.chunks = client, bands, chunks
        self.sample_weight, self.batches = sample_weight, batches
        self.placements: list[_Placement] = []
        #: The threads of each worker, when they were last listed.
        self.workers: dict[str, int] = {}
        self.passes = 0

    def start(self) -> Sequence[Size]:
        """Compute the chunks, and deal them to the workers."""
        with ExitStack() as held:
            chunks = self._compute(range(len(self.bands)), held)
            measures = [
                _hold(held, self._submit("size", partial(_size, band), chunks[index]))
                for index, band in enumerate(self.bands)
            ]
            measured: list[tuple[int, Size]] = self.client.gather(measures)
            self.bands = [
                band._replace(fingerprint=found)
                for band, (found, _) in zip(self.bands, measured, strict=True)
            ]
            sizes = [size for _, size in measured]
            self._list_workers()
            self.placements = _deal(self.bands, sizes, self.workers, self._memory_limit())
            for placement in self.placements:
                self._build(placement, chunks)
        return sizes

    def run(self, request: bytes) -> bytes:
        self.passes += 1
        if any(placement.worker != placement.seat for placement in self.placements):
            self._mend()
        for _ in range(MAX_LOSSES):
            if (answer := self._attempt(request)) is not None:
                return answer
            self._mend()
        raise RuntimeError(
            f"Workers were lost {MAX_LOSSES} times in one pass over X. Their logs should say why: "
            "if they ran out of memory, use more workers or smaller chunks."
        )

    def close(self) -> None:
        for placement in self.placements:
            placement.release()

    def _attempt(self, request: bytes) -> bytes | None:
        """The sums of a pass, or None if a worker was lost on the way."""
        counts = Counter(placement.worker for placement in self.placements)
        with ExitStack() as held:
            parts = [request]
            if len(request) * len(self.placements) > INLINE_BYTES:
                parts = [
                    _hold(held, self._submit("request", bytes, request[start : start + PART_BYTES]))
                    for start in range(0, len(request), PART_BYTES)
                ]
            answers = []
            for placement in self.placements:
                worker = placement.worker
                threads = threads_each(self.workers[worker], counts[worker])
                arguments = placement.future, self.passes, parts, threads
                answers.append(_hold(held, self._submit("pass", _run, *arguments, on=worker)))
            # The last two are added here, which saves a round trip through the scheduler.
            sums = tree(answers, lambda *run: _hold(held, self._submit("add", add_all, *run)), 2)
            # On the client's own loop, since a blocking call would wait for a lost worker forever.
            gathering = asyncio.run_coroutine_threadsafe(
                self.client.gather(sums, asynchronous=True), self.client.loop.asyncio_loop
            )
            while not wait([gathering], PATIENCE_SECONDS).done:
                if not counts.keys() <= self.client.nthreads().keys():
                    return None
            return add_all(*gathering.result())

    def _list_workers(self) -> None:
        while not (workers := self.client.nthreads()):
            self.client.wait_for_workers(1)
        self.workers = workers

    def _memory_limit(self) -> float:
        listed = self.client.scheduler_info()["workers"].values()
        return min((worker["memory_limit"] or np.inf for worker in listed), default=np.inf)

    def _mend(self) -> None:
        """Give empty seats to new workers, and build each shard that is not where it should be."""
        self._list_workers()
        seats = dict.fromkeys(placement.seat for placement in self.placements)
        empty = [seat for seat in seats if seat not in self.workers]
        heirs = dict(zip(empty, sorted(self.workers.keys() - seats.keys()), strict=False))
        moved = []
        for placement in self.placements:
            placement.seat = heirs.get(placement.seat, placement.seat)
            choices = placement.seat, placement.worker
            worker = next((name for name in choices if name in self.workers), None)
            if worker != placement.worker:
                placement.worker = worker or self._least_busy()
                moved.append(placement)
        if moved:
            with ExitStack() as held:
                chunks = self._compute([index for each in moved for index in each.bands], held)
                for placement in moved:
                    self._build(placement, chunks)

    def _least_busy(self) -> str:
        counts = Counter(placement.worker for placement in self.placements)
        return min(self.workers, key=lambda worker: counts[worker] / self.workers[worker])

    def _compute(self, bands: Sequence[int], held: ExitStack) -> dict[int, list[Any]]:
        """Futures for the chunks of these bands. Once released, they last until they are used."""
        wanted = [chunk for index in bands for chunk in self.chunks[index]]
        futures = self.client.compute(wanted, optimize_graph=False)
        each = iter([_hold(held, future) for future in futures])
        return {index: [next(each) for _ in self.chunks[index]] for index in bands}

    def _build(self, placement: _Placement, chunks: dict[int, list[Any]]) -> None:
        bands = [self.bands[index] for index in placement.bands]
        weights = [band.rows_of(self.sample_weight) for band in bands]
        build = partial(Shard, bands, weights, [band.batches_of(self.batches) for band in bands])
        own = [chunks[index] for index in placement.bands]
        placement.release()
        placement.future = self._submit("shard", build, own, on=placement.worker)

    def _submit(
        self, name: str, function: Callable[..., Any], *arguments: Any, on: str | None = None
    ) -> Any:
        key = f"rankfold-{name}-{uuid.uuid4().hex}"
        return self.client.submit(function, *arguments, key=key, workers=on and [on])


def _hold(held: ExitStack, future: Any) -> Any:
    """Released by name, since a traceback would keep the future, and so its data, alive."""
    held.callback(future.release)
    return future


def _size(band: Band, chunks: Sequence[MatrixLike]) -> tuple[int | None, Size]:
    block, band = band.measure(chunks, 1)
    return band.fingerprint, Size.of(block.matrix)


def _run(shard: Shard, number: int, request: list[bytes], threads: int) -> bytes:
    return shard.run(number, b"".join(request), threads)


def _deal(
    bands: list[Band], sizes: Sequence[Size], workers: dict[str, int], memory_limit: float
) -> list[_Placement]:
    """Cut the bands into a stretch for each worker, and that into shards for its threads."""
    work = np.array([size.entries + band.shape[0] for band, size in zip(bands, sizes, strict=True)])
    placements = []
    for worker, own in zip(workers, _stretches(work, list(workers.values())), strict=True):
        fullness = sum(size.memory for size in sizes[own]) / memory_limit
        rounds = 1 if fullness < SPILL_SHARE else math.ceil(fullness / IN_USE_SHARE)
        shards = min(workers[worker] * rounds, own.stop - own.start)
        placements += [
            _Placement(range(own.start + part.start, own.start + part.stop), worker, worker)
            for part in _stretches(work[own], [1] * max(shards, 1))
            if part.start < part.stop
        ]
    return placements


def _stretches(work: Array, shares: list[int]) -> list[slice]:
    """Consecutive stretches of items, whose work is as nearly as can be in these proportions."""
    middles, ends = np.cumsum(work) - work / 2, np.cumsum([0, *shares])
    cuts = np.searchsorted(middles, ends * (work.sum() / ends[-1])).tolist()
    return [slice(*pair) for pair in pairwise(cuts)]
