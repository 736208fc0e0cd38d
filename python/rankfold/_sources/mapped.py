"""A memory map that the solvers read where it lies, while the system pages it."""

import mmap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .._core.batches import Batches
from .._core.data import InMemory
from .._core.types import Array
from .._rankfold import Mapping, Matrix, Source, fingerprint
from .changes import changed


def is_mapped(array: object) -> bool:
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return isinstance(array, mmap.mmap)


class Guard:
    """A mapped array by way of a second mapping, so that a file cut short is no crash."""

    def __init__(self, array: Array) -> None:
        self.original, self.__array_interface__ = array, array.__array_interface__
        first, _ = self.__array_interface__["data"]
        reaches = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
        before, length = sum(min(n, 0) for n in reaches), sum(map(abs, reaches)) + array.itemsize
        self.mapping = Mapping.of(first + before, length) if array.size else None
        if self.mapping is not None:
            self.__array_interface__["data"] = (self.mapping.address - before, True)

    def array(self) -> Array:
        """It keeps this guard, and so the mapping, alive."""
        return np.asarray(self)

    def check(self) -> None:
        if self.mapping is not None and self.mapping.is_cut:
            raise changed()


class Mapped(InMemory):
    """A matrix whose values are compared, after each stage of a fit, with those at its start."""

    def __init__(self, matrix: Matrix, threads: int, guard: Guard) -> None:
        super().__init__(matrix, threads)
        self.guard = guard
        self.fingerprint: int | None = None

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        if self.fingerprint is None:
            self.fingerprint = fingerprint(self.matrix, self.threads)
        with self._checked_afterwards():
            yield

    @contextmanager
    def open(
        self, sample_weight: Array | None = None, batches: Batches | None = None
    ) -> Iterator[Source]:
        with self.unchanged(), super().open(sample_weight, batches) as source:
            yield source

    def blocks(self) -> Iterator[InMemory]:
        with self.unchanged():
            yield InMemory(self.matrix, self.threads)

    def take_columns(self, columns: Array) -> InMemory:
        with self.unchanged():
            return super().take_columns(columns)

    def map_rows(self, function: Callable[[InMemory, int], Array], width: int) -> Any:
        # Rows are transformed one by one, so this needs no fingerprint unless a fit has taken one.
        with self._checked_afterwards():
            return function(InMemory(self.matrix, self.threads), 0)

    @contextmanager
    def _checked_afterwards(self) -> Iterator[None]:
        try:
            yield
        except ValueError:
            # A change would be the cause of a bad value or an overflow.
            self._check()
            raise
        self._check()

    def _check(self) -> None:
        is_same = self.fingerprint is None or self.fingerprint == fingerprint(
            self.matrix, self.threads
        )
        self.guard.check()
        if not is_same:
            raise changed()
