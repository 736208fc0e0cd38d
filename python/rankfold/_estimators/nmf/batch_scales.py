"""What each batch's columns are divided by."""

from collections.abc import Iterator
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from ..._core.batches import Batches
from ..._core.data import Data
from ..._core.types import Array
from ..._input.values import Domain, check_magnitude
from ..._rankfold import batch_sums

#: A batch's scales and background are drawn to those of all batches, as by this many more rows.
PRIOR_ROWS = 5.0
#: A scatter below this share of the sum of squares is rounding error.
CANCELLED = 1e-13


class BatchMoments(NamedTuple):
    """With a row for each batch, and the sample weights."""

    weight: Array
    sums: Array
    squares: Array
    #: Of the values' magnitudes.
    greatest: float

    @classmethod
    def of(
        cls, data: Data, batches: Batches, sample_weight: Array | None, domain: Domain
    ) -> "BatchMoments":
        """One pass, which also checks the values."""
        moments = data.summarize(partial(_moments, batches, sample_weight, domain), cls.plus)
        check_magnitude(moments.greatest)
        return moments

    def plus(self, later: "BatchMoments") -> "BatchMoments":
        weight, sums, squares = map(np.add, self[:3], later[:3])
        return BatchMoments(weight, sums, squares, max(self.greatest, later.greatest))

    def pooled(self) -> "BatchMoments":
        """Of all the rows as one batch."""
        weight, sums, squares = (part.sum(axis=0, keepdims=True) for part in self[:3])
        return BatchMoments(weight, sums, squares, self.greatest)

    def spreads(self, kind: str) -> Array:
        """The mean squares for "rms", and the variances for "std"."""
        weight = np.where(self.weight > 0, self.weight, 1)
        if kind == "rms":
            return self.squares / weight
        scatter = self.squares - self.sums * (self.sums / weight)
        return np.where(scatter > CANCELLED * self.squares, scatter, 0) / weight

    def scales(self, kind: str, common: Array, row_weight: float) -> Array:
        """Each batch's own scales, as if it had `PRIOR_ROWS` more rows of the `common` ones.

        So a silent column gets a small scale and not zero. A batch's first row does not count:
        alone, it cannot tell what is its own from what is its batch's.
        """
        ratios, rows = self.spreads(kind) / common**2, np.maximum(self.weight / row_weight - 1, 0)
        trust, rest = rows / (rows + PRIOR_ROWS), PRIOR_ROWS / (rows + PRIOR_ROWS)
        # The added rows take on the batch's overall level, since it may be in other units.
        is_seen = ratios > 0
        logs = np.log(ratios, out=np.zeros_like(ratios), where=is_seen).sum(axis=1, keepdims=True)
        level = np.exp(trust * logs / np.maximum(is_seen.sum(axis=1, keepdims=True), 1))
        return np.ascontiguousarray(common * np.sqrt(trust * ratios + rest * level))


def _moments(
    batches: Batches, sample_weight: Array | None, domain: Domain, data: Data, first_row: int
) -> BatchMoments:
    def parts() -> Iterator[BatchMoments]:
        for start, block in data.numbered_blocks(first_row):
            statistics = domain.checked_statistics(block, first_row=start)
            greatest = max(statistics.greatest, -statistics.least)
            rows = slice(start, start + block.shape[0])
            weights = None if sample_weight is None else sample_weight[rows]
            weight, sums, squares = batch_sums(
                block.matrix, batches.labels[rows], batches.n_batches, weights, block.threads
            )
            yield BatchMoments(np.array(weight)[:, None], sums.T, squares.T, greatest)

    return reduce(BatchMoments.plus, parts())
