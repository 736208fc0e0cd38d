"""The signs of a stream's components, which the data leaves open.

A rule that looks at the components alone, such as a positive largest entry, flips one whenever two
entries trade places. So a stream notes its components now and then, and points later ones the same
way. When it does so depends on the count of rows alone, so neither cuts nor reads change a sign.
"""

import numpy as np

from ..._core.types import Array
from .spectrum import Axes

#: The most that a stream grows between two notes, as a share of the rows that it remembers.
GROWTH = 0.5
#: A stream with fewer rows only doubles: its components are too rough to be followed closely.
FEW_ROWS = 16
#: However short the half-life. Each note costs as much as a read.
MOST_NOTES_IN_BLOCK = 4


def rows_to_next_note(rows: int, decay: float, block_rows: int) -> int:
    """How many more rows a stream that has seen `rows` takes before it notes its components."""
    gap = max(GROWTH * rows, min(rows, FEW_ROWS), 2)
    if decay < 1:
        gap = min(gap, max(GROWTH / (1 - decay), block_rows / MOST_NOTES_IN_BLOCK))
    # At the multiples of a power of two, the later notes fall where a block ends.
    step = 1 << (int(gap).bit_length() - 1)
    return step - rows % step


def oriented(axes: Axes, noted: Array | None) -> Axes:
    """`axes`, each within a right angle of the row of `noted` in its place, if there is one."""
    if noted is None:
        return axes
    signs = np.ones(len(axes.vectors))
    count = min(len(signs), len(noted))
    signs[:count][np.einsum("kj,kj->k", axes.vectors[:count], noted[:count]) < 0] = -1
    # Adding zero turns -0.0 into 0.0.
    return Axes(axes.values, axes.vectors * signs[:, None] + 0.0)


def note_of(vectors: Array) -> Array:
    """Single precision is plenty for a sign. One layout makes a loaded note round as this does."""
    return np.array(vectors, np.float32, order="F")
