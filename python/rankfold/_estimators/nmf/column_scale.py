"""What `scale` divides the columns by: those of a matrix, or of a stream so far."""

from typing import Any, NamedTuple

import numpy as np

from ..._core.data import InMemory
from ..._core.types import Array
from ..._rankfold import Matrix
from ..stream_state import faded


def divisors_of(
    weight: Array | float, mean: Array, scatter: Array, dtype: np.dtype[Any], kind: str = "std"
) -> Array:
    """The columns' deviations or root mean squares, given their moments."""
    deviation = np.sqrt(scatter / np.where(weight > 0, weight, 1))
    if kind == "rms":
        root = np.hypot(deviation, mean)
        return np.where(root > 0, root, 1.0)
    # A column that is constant but for rounding keeps its own size.
    return np.where(deviation > 4 * np.finfo(dtype).eps * np.abs(mean), deviation, 1.0)


class ColumnMoments(NamedTuple):
    """Of all the rows so far, with their sample weights."""

    weight: float
    mean: Array
    #: The sum of squared distances from the mean.
    scatter: Array

    @classmethod
    def empty(cls, n_columns: int) -> "ColumnMoments":
        return cls(0.0, np.zeros(n_columns), np.zeros(n_columns))

    def followed_by(self, block: Matrix, decay: float, threads: int) -> "ColumnMoments":
        """With the rows of `block`, each of which multiplies the earlier weights by `decay`."""
        n_rows = block.shape[0]
        new, kept = InMemory(block, threads).source(faded(decay, n_rows)).moments(), decay**n_rows
        past, added = kept * self.weight, float(new.weight[0])
        shift, share = new.mean - self.mean, added / (past + added)
        scatter = kept * self.scatter + new.scatter + past * share * shift**2
        return ColumnMoments(past + added, self.mean + share * shift, scatter)

    def scale(self, dtype: str) -> Array:
        return divisors_of(self.weight, self.mean, self.scatter, np.dtype(dtype))


def divided(block: Matrix, scale: Array, threads: int) -> Matrix:
    """A copy of `block`, with each column divided by its scale."""
    if not block.is_sparse:
        return Matrix.dense(block.values / scale)
    indices, indptr = block.structure()
    return Matrix.csr(block.shape, indptr, indices, block.values / scale[indices], threads)
