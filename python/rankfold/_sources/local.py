"""Passes over a Dask array on a scheduler that runs in this process."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import dask
from dask.base import compute
from dask.delayed import delayed
from dask.local import get_sync

from .._core.types import Array, MatrixLike
from .._rankfold import BlockState, Matrix
from .chunks import Band, Size, add_all, threads_each, tree

#: Blocks are kept between passes within this many bytes. The others are computed for each pass,
#: so that an array that is larger than memory can be fitted.
KEPT_BYTES = 1 << 30


class LocalPasses:
    """The blocks of one fit. Their states are plain objects, which Dask's threads share."""

    def __init__(
        self,
        get: Callable[..., Any],
        bands: list[Band],
        chunks: list[list[Any]],
        sample_weight: Array | None,
        threads: int,
    ) -> None:
        allowed = 1 if get is get_sync else dask.config.get("num_workers", None) or threads
        lanes = min(allowed, threads, len(bands))
        self.pool = ThreadPoolExecutor(lanes, thread_name_prefix="rankfold-dask")
        self.options = {"scheduler": get, "pool": self.pool, "optimize_graph": False}
        share = KEPT_BYTES / sum(band.shape[0] for band in bands)
        self.blocks = [
            _Block(
                band,
                band.rows_of(sample_weight),
                share * band.shape[0],
                threads_each(threads, lanes),
            )
            for band in bands
        ]
        self.bands, self.chunks = bands, chunks
        self.total: Any = None

    def start(self) -> Sequence[Size]:
        """Look at every block, and lay out the one graph that serves for all the passes."""
        pairs = list(zip(self.blocks, self.chunks, strict=True))
        sizes = compute(*(delayed(block.start)(chunks) for block, chunks in pairs), **self.options)
        self.bands = [block.band for block in self.blocks]
        answers = [
            delayed(partial(self._answer, block))(chunks if block.kept is None else [])
            for block, chunks in pairs
        ]
        (self.total,) = tree(answers, delayed(add_all))
        return sizes

    def run(self, request: bytes) -> bytes:
        self.request = request
        return self.total.compute(**self.options)

    def close(self) -> None:
        self.pool.shutdown(cancel_futures=True)
        # The graph and this object refer to each other, which would keep the blocks alive.
        self.blocks, self.total = [], None

    def _answer(self, block: "_Block", chunks: Sequence[MatrixLike]) -> bytes:
        return block.run(self.request, chunks)


class _Block:
    state: BlockState
    kept: Matrix | None = None

    def __init__(self, band: Band, sample_weight: Array | None, room: float, threads: int) -> None:
        self.band, self.sample_weight, self.room, self.threads = band, sample_weight, room, threads

    def start(self, chunks: Sequence[MatrixLike]) -> Size:
        block, self.band = self.band.measure(chunks, self.threads)
        matrix = block.matrix
        size = Size.of(matrix)
        self.kept = matrix if size.memory <= self.room else None
        self.state = self.band.state(self.sample_weight, is_resident=self.kept is not None)
        return size

    def run(self, request: bytes, chunks: Sequence[MatrixLike]) -> bytes:
        matrix = self.kept or self.band.load(chunks, self.threads).matrix
        return self.state.run(request, matrix, self.threads)
