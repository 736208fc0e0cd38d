"""The container of a saved model: an .npz of arrays and a JSON header, replaced in one step."""

import json
import math
import os
import secrets
import stat
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from .._types import Array

HEADER = "rankfold"


def write_archive(path: str, header: Any, arrays: dict[str, Array]) -> None:
    text = np.array(json.dumps(header, allow_nan=False).encode("ascii"))
    with _replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in {HEADER: text, **arrays}.items():
            # A bare ZipInfo has a fixed date, so the same model gives the same bytes.
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                npy.write_array(member, array, version=(1, 0), allow_pickle=False)


def read_header(archive: zipfile.ZipFile) -> Any:
    """The header, or None if the archive has none."""
    if f"{HEADER}.npy" not in archive.namelist():
        return None
    text = read_array(archive, HEADER)
    return json.loads(text.item()) if text.dtype.kind == "S" and text.ndim == 0 else None


def read_array(archive: zipfile.ZipFile, name: str) -> Array:
    entry = archive.getinfo(f"{name}.npy")
    with archive.open(entry) as member:
        npy.read_magic(member)
        shape, _, dtype = npy.read_array_header_1_0(member)
        # Then no false shape is allocated, and reading reaches the checksum at the end.
        if member.tell() + math.prod(shape) * dtype.itemsize != entry.file_size:
            raise ValueError(f"the array {name} is not of the size that it states")
        member.seek(0)
        array = npy.read_array(member, allow_pickle=False)
    return array.astype(dtype.newbyteorder("="), copy=False)


@contextmanager
def _replacing(path: str) -> Iterator[IO[bytes]]:
    """A new file that takes the place of `path`, or of what it links to, once it is complete."""
    target = os.path.realpath(path)
    if os.path.isdir(target) or not os.path.basename(path):
        raise IsADirectoryError(f"Cannot save to {path!r}: it names a folder.")
    if os.path.exists(target) and not os.path.isfile(target):
        raise OSError(f"Cannot save to {path!r}: it is not a regular file.")
    # A rename would not ask the file, only its folder.
    if os.path.exists(target) and not os.access(target, os.W_OK):
        raise PermissionError(f"Cannot save to {path!r}: it is read-only.")
    temporary = os.path.join(os.path.dirname(target), f".rankfold-{secrets.token_hex(8)}.tmp")
    try:
        with open(temporary, "xb") as file:
            # There may be no old file, and some file systems have no permissions.
            with suppress(OSError):
                os.chmod(temporary, stat.S_IMODE(os.stat(target).st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, path) from None
    finally:
        with suppress(OSError):
            os.remove(temporary)
