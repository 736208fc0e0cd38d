"""The Dask arrays of the tests, and their twin in memory."""

import dask.array as da
import numpy as np

from beyond_memory import counts

X = counts()
#: With empty chunks at both ends and inside, a single row, and a chunk of nothing but zeros.
RAGGED = (0, 49, 1, 10, 0, 100, 80, 0)


def chunked(values=X, kind=np.asarray, heights=RAGGED, widths=-1):
    array = da.from_array(values, chunks=(heights, widths))
    return array.map_blocks(kind, meta=kind(np.empty((0, 0), values.dtype)))
