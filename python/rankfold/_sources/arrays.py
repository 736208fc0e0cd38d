"""An array in a file: how its rows are unpacked, and how a change is seen without that."""

import itertools
import math
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .._core.array_like import is_instance
from .._core.types import Array, MatrixLike
from .._rankfold import checksum, inflate

#: HDF5's numbers for its filters.
DEFLATE, SHUFFLE, FLETCHER32 = 1, 2, 3
#: The bytes that are hashed at once.
HASHED_BYTES = 1 << 24
#: Unpacking some rows takes about as long as hashing the files of this many times more.
UNPACKING_COST = 8

#: The position of a chunk's first entry.
Corner = tuple[int, ...]


class FileArray:
    """Anything that can be sliced by rows."""

    #: Whether a read costs far more than a copy of what it gives.
    is_packed = False

    def __init__(self, array: MatrixLike) -> None:
        self.array = array

    @staticmethod
    def of(array: MatrixLike) -> "FileArray":
        if is_instance(array, "h5py", "Dataset"):
            return Hdf5Array(array)
        return ZarrArray(array) if is_instance(array, "zarr", "Array") else FileArray(array)

    def read(self, start: int, stop: int) -> Array:
        return np.asarray(self.array[start:stop])

    def is_cut_short(self) -> bool:
        """Whether reads may have given zeros for what the file has lost."""
        return False

    def stamp(self, start: int, stop: int) -> int:
        """A hash that changes with these rows."""
        shape = self.array.shape
        return hash((shape, *map(checksum, self._contents(start, min(stop, shape[0])))))

    def _contents(self, start: int, stop: int) -> Iterator[bytes]:
        row_bytes = self.array.dtype.itemsize * math.prod(self.array.shape[1:])
        height = max(1, HASHED_BYTES // max(1, row_bytes))
        for first in range(start, stop, height):
            yield self.read(first, min(first + height, stop)).tobytes()


class Hdf5Array(FileArray):
    """h5py unpacks on one thread at a time, so it is asked for gzip chunks as they are stored."""

    def __init__(self, array: MatrixLike) -> None:
        import h5py

        super().__init__(array)
        self.chunks, self.dtype = array.chunks, array.dtype
        settings = array.id.get_create_plist()
        filters = [settings.get_filter(i)[0] for i in range(settings.get_nfilters())]
        self.is_packed = not set(filters) <= {SHUFFLE, FLETCHER32}
        self.is_gzip = (
            filters in ([DEFLATE], [SHUFFLE, DEFLATE])
            and self.dtype.kind in "iuf"
            and array.id.get_type() == h5py.h5t.py_create(self.dtype)
        )
        self.planes = self.dtype.itemsize if SHUFFLE in filters else 1

    def read(self, start: int, stop: int) -> Array:
        shape = self.array.shape
        if not self.is_gzip or stop > shape[0]:
            return super().read(start, stop)
        result = np.empty((stop - start, *shape[1:]), self.dtype)
        size = math.prod(self.chunks) * self.dtype.itemsize
        for top, *left in self._corners(start, stop):
            skipped, packed = self._stored((top, *left))
            plain = None if skipped else inflate(packed, size, self.planes)
            if plain is None:
                # HDF5 knows what an unwritten chunk holds, and what to say of a damaged one.
                return super().read(start, stop)
            chunk = np.frombuffer(plain, self.dtype).reshape(self.chunks)[max(start - top, 0) :]
            corner = (max(top - start, 0), *left)
            target = result[tuple(map(slice, corner, np.add(corner, chunk.shape).tolist()))]
            target[...] = chunk[tuple(map(slice, target.shape))]
        return result

    def is_cut_short(self) -> bool:
        # HDF5 checks a file's length only when it opens it.
        file = self.array.file
        # A file that is being written may be shorter than it will be once it is flushed.
        if file.driver != "sec2" or file.mode != "r" or file.swmr_mode:
            return False
        return bool(os.fstat(file.id.get_vfd_handle()).st_size < file.id.get_filesize())

    def _contents(self, start: int, stop: int) -> Iterator[bytes]:
        if not self.is_packed:
            return super()._contents(start, stop)
        return (self._stored(corner)[1] for corner in self._corners(start, stop))

    def _corners(self, start: int, stop: int) -> Iterator[Corner]:
        """Of the chunks that hold these rows."""
        height, *widths = self.chunks
        tops = range(start - start % height, stop, height)
        lefts = (range(0, n, width) for n, width in zip(self.array.shape[1:], widths, strict=True))
        return itertools.product(tops, *lefts)

    def _stored(self, corner: Corner) -> tuple[int, bytes]:
        """A mask of the filters that a chunk skipped, and its bytes: none if it is unwritten."""
        try:
            return self.array.id.read_direct_chunk(corner)
        except (OSError, RuntimeError, ValueError):
            if self.array.id.get_chunk_info_by_coord(corner).byte_offset is not None:
                raise
            return 0, b""


class ZarrArray(FileArray):
    #: Even without a compressor, each chunk is a request to the store.
    is_packed = True

    def _contents(self, start: int, stop: int) -> Iterator[bytes]:
        is_local = is_instance(self.array.store, "zarr.storage", "LocalStore")
        if not is_local or (stop - start) * UNPACKING_COST < self.array.shape[0]:
            yield from super()._contents(start, stop)
            return
        for path in sorted(Path(self.array.store.root, self.array.path).rglob("*")):
            if path.is_file():
                yield os.fsencode(path)
                with path.open("rb") as file:
                    while part := file.read(HASHED_BYTES):
                        yield part
