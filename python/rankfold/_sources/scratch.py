"""Arrays in temporary files that have no name, so that even a kill leaves nothing behind."""

import errno
import mmap
import os
import shutil
import sys
import tempfile
import weakref
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from .._core.types import Array

#: Where large temporary files belong, on systems that keep /tmp in memory.
SPARE_FOLDER = "/var/tmp"
MOUNTS = Path("/proc/self/mountinfo")
#: The most of a disk's free space that is taken, since other programs write there too.
MOST_OF_FREE = 0.8


def scratch_folder(n_bytes: int) -> str:
    """A temporary folder on a disk that has room for this much, or else an `OSError`."""
    folders = [tempfile.gettempdir(), SPARE_FOLDER]
    for folder in folders:
        if os.access(folder, os.W_OK) and not _is_in_memory(folder):
            if n_bytes <= MOST_OF_FREE * shutil.disk_usage(folder).free:
                return folder
            break
    message = f"No temporary folder on a disk has room for {n_bytes / 1e6:,.0f} MB"
    raise OSError(errno.ENOSPC, message, folders[0])


def _is_in_memory(folder: str) -> bool:
    if sys.platform != "linux" or not MOUNTS.exists():
        return False
    device = Path(folder).stat().st_dev
    mounts = map(bytes.split, MOUNTS.read_bytes().splitlines())
    return any(
        fields[fields.index(b"-") + 1] in (b"tmpfs", b"ramfs")
        for fields in mounts
        if fields[2] == b"%d:%d" % (os.major(device), os.minor(device))
    )


class ScratchArray:
    """A vector that is appended to by one thread, and then read by any number."""

    def __init__(self, dtype: DTypeLike, folder: str) -> None:
        self.dtype, self.length = np.dtype(dtype), 0
        self.file = tempfile.TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115
        self.close = weakref.finalize(self, self.file.close)

    def append(self, values: Array) -> None:
        # Not through a mapping, where a full disk would be a SIGBUS rather than an error.
        left = np.ascontiguousarray(values, self.dtype).reshape(-1).view(np.uint8)
        while left.size:
            left = left[self.file.write(left.data) :]
        self.length += values.size

    def read(self, start: int, stop: int) -> Array:
        """These values, which count as the process's memory only while the result is alive."""
        if start == stop:
            return np.empty(0, self.dtype)
        first, last = int(start) * self.dtype.itemsize, int(stop) * self.dtype.itemsize
        page = first - first % mmap.ALLOCATIONGRANULARITY
        mapping = mmap.mmap(self.file.fileno(), last - page, access=mmap.ACCESS_READ, offset=page)
        return np.frombuffer(mapping, self.dtype, offset=first - page)
