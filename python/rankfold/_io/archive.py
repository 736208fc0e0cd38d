"""The container of a saved model: an .npz of arrays and a JSON header, replaced in one step."""

import json
import math
import zipfile
from typing import Any

import numpy as np
from numpy.lib import format as npy

from .._core.types import Array
from .replace import replacing

HEADER = "rankfold"


def write_archive(path: str, header: Any, arrays: dict[str, Array]) -> None:
    text = np.array(json.dumps(header, allow_nan=False).encode("ascii"))
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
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
