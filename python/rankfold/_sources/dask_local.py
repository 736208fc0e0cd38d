"""How the blocks of a Dask array reach their passes, on a scheduler that runs in this process."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask
from dask.base import compute
from dask.delayed import delayed
from dask.local import get_sync

from .._core.batches import Batches
from .._core.types import Array, MatrixLike
from .._rankfold import Matrix
from .chunks import Band, Size, add_all, tree
from .local import LocalPasses, Span

#: Blocks are kept between passes within this many bytes. The others are computed for each pass,
#: so that an array that is larger than memory can be fitted.
KEPT_BYTES = 1 << 30


class DaskPasses(LocalPasses):
    def __init__(
        self,
        get: Callable[..., Any],
        bands: list[Band],
        chunks: list[list[Any]],
        sample_weight: Array | None,
        batches: Batches | None,
        threads: int,
    ) -> None:
        allowed = 1 if get is get_sync else dask.config.get("num_workers", None) or threads
        self.kept: dict[Span, Matrix] = {}
        super().__init__(
            self.kept.__getitem__, sample_weight, batches, min(allowed, len(bands)), threads
        )
        self.options = {"scheduler": get, "pool": self.pool, "optimize_graph": False}
        self.bands, self.chunks = bands, chunks
        self.graph: Any = None

    def start(self) -> Sequence[Size]:
        """Look at every block, and keep those that there is room for."""
        pairs = list(zip(self.bands, self.chunks, strict=True))
        tasks = (delayed(partial(self._measure, band))(chunks) for band, chunks in pairs)
        self.bands, sizes = map(list, zip(*compute(*tasks, **self.options), strict=True))
        for band in self.bands:
            self.add(band.span, is_resident=band.span in self.kept)
        if len(self.kept) < len(self.bands):
            # Chunks may share work, so one graph computes all those that are not kept.
            answers = [
                delayed(partial(self._answer, band))([] if band.span in self.kept else chunks)
                for band, chunks in zip(self.bands, self.chunks, strict=True)
            ]
            (self.graph,) = tree(answers, delayed(add_all))
        return sizes

    def block(self, span: Span) -> Matrix:
        """It was scaled when it was kept."""
        return self.read(span)

    def run(self, request: bytes) -> bytes:
        self.request = request
        return super().run(request) if self.graph is None else self.graph.compute(**self.options)

    def close(self) -> None:
        super().close()
        self.kept.clear()
        self.graph = None

    def _measure(self, band: Band, chunks: Sequence[MatrixLike]) -> tuple[Band, Size]:
        block, band = band.measure(chunks, self.threads)
        size, n_rows = Size.of(block.matrix), self.bands[-1].span[1]
        if size.memory <= KEPT_BYTES * band.shape[0] / n_rows:
            self.kept[band.span] = self.scaled(band.span, block.matrix)
        return band, size

    def _answer(self, band: Band, chunks: Sequence[MatrixLike]) -> bytes:
        matrix = self.kept.get(band.span) or self.scaled(
            band.span, band.load(chunks, self.threads).matrix
        )
        return self.answer(self.request, band.span, matrix)
