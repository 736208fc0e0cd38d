"""Consecutive blocks that live on one worker of a cluster for the length of a fit."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core.batches import Batches, block_state
from .._core.data import InMemory
from .._core.types import Array, MatrixLike
from .._rankfold import BlockState, Matrix, add_sums
from .chunks import Band, Size


class Shard:
    """The result of a Dask task, so that Dask counts its memory and frees it with its future."""

    def __init__(
        self,
        bands: list[Band],
        sample_weight: list[Array | None],
        batches: list[Batches | None],
        chunks: Sequence[Sequence[MatrixLike]],
        is_resident: bool = True,
    ) -> None:
        self.bands, self.is_resident = bands, is_resident
        # What was sent to a worker need not arrive aligned.
        self.sample_weight = [w if w is None else np.require(w, None, "A") for w in sample_weight]
        self.matrices: list[Matrix] = []
        for band, own_batches, own in zip(bands, batches, chunks, strict=True):
            matrix = band.load(own, 1).matrix
            self.matrices.append(matrix if own_batches is None else own_batches.scaled(matrix, 1))
        # The gains are in the matrices now.
        self.batches = [
            None if own is None else Batches(own.labels, own.n_batches) for own in batches
        ]
        self.lock = threading.Lock()
        self.states: list[BlockState] = []
        #: The number of the last pass that ran to its end, and its answer.
        self.last: tuple[int, bytes] | None = None

    def run(self, number: int, request: bytes, threads: int) -> bytes:
        """The sums of these blocks for the pass of this number."""
        with self.lock:
            # A pass is sent again when another worker is lost, and must not move W twice.
            if self.last is not None and self.last[0] == number:
                return self.last[1]
            if self.last is None or self.last[0] != number - 1:
                self.states = [
                    block_state(band.first_row, sample_weight, batches, self.is_resident)
                    for band, sample_weight, batches in zip(
                        self.bands, self.sample_weight, self.batches, strict=True
                    )
                ]
            self.last = None
            total = self.states[0].run(request, self.matrices[0], threads)
            for state, matrix in zip(self.states[1:], self.matrices[1:], strict=True):
                total = add_sums(total, state.run(request, matrix, threads))
            self.last = number, total
            return total

    def __sizeof__(self) -> int:
        return sum(Size.of(matrix).memory for matrix in self.matrices)

    def __reduce__(self) -> tuple[Any, ...]:
        """For a worker that spills to disk. W is left out, and is solved again from H."""
        blocks = [InMemory(matrix, 1) for matrix in self.matrices]
        bands = [
            band._replace(shape=block.shape, columns=None, fingerprint=None)
            for band, block in zip(self.bands, blocks, strict=True)
        ]
        chunks = [[block.to_array()] for block in blocks]
        return Shard, (bands, self.sample_weight, self.batches, chunks, False)
