"""Which batch each row of X is in, and what is done to a batch's rows as they are read."""

from typing import NamedTuple

import numpy as np

from .._rankfold import BlockState, Matrix, SourceBatches, scale_batches
from .types import Array


class Batches(NamedTuple):
    #: Each row's batch, as a uint32 below `n_batches`.
    labels: Array
    n_batches: int
    #: What each batch's columns are multiplied by, if anything.
    gains: Array | None = None
    #: The weight with which a background is drawn to the typical one. None if there are none.
    prior_weight: float | None = None
    #: The typical background, unless a fit is to learn it.
    typical: Array | None = None
    #: A row for each batch, once they are known.
    backgrounds: Array | None = None

    def of_rows(self, rows: slice | Array) -> "Batches":
        return self._replace(labels=self.labels[rows])

    def of_columns(self, columns: Array) -> "Batches":
        gains, typical, backgrounds = (
            None if values is None else values.take(columns, axis=-1)
            for values in (self.gains, self.typical, self.backgrounds)
        )
        return self._replace(gains=gains, typical=typical, backgrounds=backgrounds)

    def scaled(self, matrix: Matrix, threads: int) -> Matrix:
        """A copy of these rows times their gains, or the rows themselves if there are none."""
        if self.gains is None:
            return matrix
        return scale_batches(matrix, _aligned(self.labels), _aligned(self.gains), threads)

    def native(self, n_columns: int) -> SourceBatches | None:
        if self.prior_weight is None:
            return None
        backgrounds = None if self.backgrounds is None else self.backgrounds.T
        shape = self.n_batches, n_columns
        return SourceBatches(self.labels, shape, self.prior_weight, self.typical, backgrounds)


def block_state(
    first_row: int, sample_weight: Array | None, batches: Batches | None, is_resident: bool
) -> BlockState:
    """For a block whose own rows have these weights and batches."""
    labels = None if batches is None else _aligned(batches.labels)
    return BlockState(first_row, sample_weight, is_resident, labels)


def _aligned(values: Array) -> Array:
    """What was sent to a worker need not arrive aligned."""
    return np.require(values, None, ["C", "A"])
