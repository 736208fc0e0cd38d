"""Type aliases shared by the package."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

#: A float32 or float64 array.
Array: TypeAlias = NDArray[Any]
#: Anything that the input path may be given: an array, a sparse matrix, a frame, a file's array.
MatrixLike: TypeAlias = Any
Seed: TypeAlias = int | np.random.RandomState | None
