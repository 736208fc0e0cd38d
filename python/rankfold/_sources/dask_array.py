"""A Dask array as a source of row blocks: each row of its chunks is one."""

import copy
import operator
import pickle
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import partial, reduce
from typing import Any

import cloudpickle
import dask.array as da
import numpy as np
import scipy.sparse as sp
from dask.base import compute, get_scheduler
from dask.delayed import delayed
from dask.local import get_sync
from dask.threaded import get as get_threaded

from .._core.array_like import is_instance
from .._core.batches import Batches
from .._core.data import Data, InMemory, Summary
from .._core.sparse import working_dtype
from .._core.types import Array, MatrixLike
from .._rankfold import Source
from .chunks import FAN_IN, Band, sparse_entries, threads_each, tree
from .dask_local import DaskPasses


class DaskData(Data):
    """A Dask array of NumPy or SciPy sparse chunks, on whichever scheduler is current."""

    def __init__(self, array: Any, threads: int) -> None:
        if array.ndim != 2:
            raise ValueError(f"Expected a 2D matrix, got a Dask array of shape {array.shape}.")
        self.array, self.threads = array, threads
        self.dtype = working_dtype(array.dtype)
        self.is_sparse = sp.issparse(array._meta)
        self.heights = _lengths(array, axis=0)
        self.width = sum(_lengths(array, axis=1))
        self.shape = (sum(self.heights), self.width)
        self.columns: Array | None = None
        self.client = _client_of(array)
        #: Of each band that has been computed, by its first row. It must come out the same again.
        self.fingerprints: dict[int, int | None] = {}

    @contextmanager
    def open(
        self, sample_weight: Array | None = None, batches: Batches | None = None
    ) -> Iterator[Source]:
        with self._waiting(), closing(self._passes(sample_weight, batches)) as passes:
            entries = sparse_entries(passes.start())
            self.fingerprints = {band.first_row: band.fingerprint for band in passes.bands}
            # An array's `meta` is only a claim about its chunks.
            self.is_sparse = entries is not None
            yield self._remote(passes.run, entries, batches)

    def blocks(self) -> Iterator[InMemory]:
        bands, chunks = self._filled_bands(self.array)
        # Several at a time, so that the scheduler can make them side by side.
        for start in range(0, len(bands), FAN_IN):
            with self._waiting():
                batch = compute(*chunks[start : start + FAN_IN])
            for band, computed in zip(bands[start:], batch, strict=False):
                block, band = band.measure(computed, self.threads)
                self.fingerprints[band.first_row] = band.fingerprint
                yield block

    def take_columns(self, columns: Array) -> "DaskData":
        taken = copy.copy(self)
        taken.columns = columns if self.columns is None else self.columns[columns]
        taken.shape, taken.fingerprints = (self.shape[0], len(columns)), {}
        return taken

    def map_rows(self, function: Callable[[InMemory, int], Array], width: int) -> Any:
        bands = np.fromiter(self._bands(), object)
        return da.blockwise(
            partial(_map_band, _sealed(function), width, self._task_threads()),
            "ik",
            da.from_array(bands, chunks=1, name=False),
            "i",
            self.array,
            "ij",
            name=f"rankfold-transform-{uuid.uuid4().hex}",
            new_axes={"k": width},
            adjust_chunks={"i": self.heights},
            align_arrays=False,
            meta=np.empty((0, 0), self.dtype),
        )

    def summarize(
        self,
        function: Callable[[Data, int], Summary],
        merge: Callable[[Summary, Summary], Summary],
    ) -> Summary:
        summarize = partial(_summarize_band, _sealed(function), self._task_threads())
        parts = [
            delayed(partial(summarize, band))(chunks)
            for band, chunks in zip(*self._filled_bands(self.array), strict=True)
        ]
        (whole,) = tree(parts, delayed(partial(_merge_all, _sealed(merge))))
        with self._waiting():
            summary, self.fingerprints = pickle.loads(whole.compute())
        return summary

    def _waiting(self) -> AbstractContextManager[None]:
        if self.client is None:
            return nullcontext()
        from .cluster import waiting

        return waiting()

    def _bands(self) -> list[Band]:
        first_rows = np.cumsum([0, *self.heights]).tolist()
        return [
            Band(
                first_row,
                (height, self.width),
                self.dtype,
                self.columns,
                self.fingerprints.get(first_row),
            )
            for first_row, height in zip(first_rows, self.heights, strict=False)
        ]

    def _filled_bands(self, array: Any) -> tuple[list[Band], list[list[Any]]]:
        """The bands that have rows, and the delayed chunks of each."""
        filled = np.flatnonzero(self.heights)
        bands = self._bands()
        return [bands[index] for index in filled], array.to_delayed()[filled].tolist()

    def _passes(self, sample_weight: Array | None, batches: Batches | None) -> Any:
        if self.client is not None:
            from .cluster import ClusterPasses

            return ClusterPasses(
                self.client, *self._filled_bands(self.array), sample_weight, batches
            )
        array, get = self.array, get_scheduler(collections=[self.array])
        if get not in (get_sync, get_threaded):
            # Other processes can make the chunks, but cannot keep W from one pass to the next.
            array, get = array.persist(), get_threaded
        return DaskPasses(get, *self._filled_bands(array), sample_weight, batches, self.threads)

    def _task_threads(self) -> int:
        """The threads for a task on one band, while the scheduler runs as many as it can."""
        tasks = int(np.count_nonzero(self.heights))
        if self.client is None:
            return threads_each(self.threads, tasks)
        # The scheduler is free to put all the tasks on one worker.
        return threads_each(min(self.client.nthreads().values(), default=1), tasks)


def _client_of(array: Any) -> Any:
    """The `distributed` client that would compute the array, if there is one."""
    owner = getattr(get_scheduler(collections=[array]), "__self__", None)
    return owner if is_instance(owner, "distributed", "Client") else None


def _lengths(array: Any, axis: int) -> tuple[int, ...]:
    """The chunks' lengths along an axis. Unknown ones, as after a boolean mask, are computed."""
    lengths = array.chunks[axis]
    if np.isnan(lengths).any():
        edge = array.to_delayed().take(0, axis=1 - axis)
        lengths = compute(*(chunk.shape[axis] for chunk in edge))
    return tuple(map(int, lengths))


def _sealed(value: object) -> bytes:
    """`value` as it is now, safe from later edits to the model and from Dask's own pickling.

    That hands arrays over at any offset of a message, while the solvers need them aligned.
    """
    return cloudpickle.dumps(value, protocol=4)


def _map_band(
    function: bytes, width: int, threads: int, bands: Array, chunks: Sequence[MatrixLike]
) -> Array:
    (band,) = bands
    if band.shape[0] == 0:
        return np.empty((0, width), band.dtype)
    result = pickle.loads(function)(band.load(chunks, threads), band.first_row)
    return np.asarray(result, band.dtype)


def _summarize_band(
    function: bytes, threads: int, band: Band, chunks: Sequence[MatrixLike]
) -> bytes:
    block, band = band.measure(chunks, threads)
    summary = pickle.loads(function)(block, band.first_row)
    return _sealed((summary, {band.first_row: band.fingerprint}))


def _merge_all(merge: bytes, *parts: bytes) -> bytes:
    summaries, fingerprints = zip(*map(pickle.loads, parts), strict=True)
    return _sealed((reduce(pickle.loads(merge), summaries), reduce(operator.or_, fingerprints)))
