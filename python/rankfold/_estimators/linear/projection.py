"""The affine map from rows to scores, and back."""

from typing import NamedTuple

import numpy as np

from ... import _rankfold
from ..._core.data import InMemory
from ..._core.types import Array
from ..._input.values import FINITE
from ..product import product

#: By bytes in a value: how many times the spread a mean may be, and still be taken off after the
#: product without loss. That saves centring each entry.
HARMLESS_MEAN = {4: 30.0, 8: 1e4}


def inverse_or_zero(values: Array) -> Array:
    values = np.asarray(values, dtype=np.float64)
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)


class Projection(NamedTuple):
    """The map ``((x - mean) / scale) @ components.T / deviations``. A zero divisor gives zero."""

    components: Array
    mean: Array | None = None
    scale: Array | None = None
    deviations: Array | None = None
    #: The deviation of the least score, before whitening, if it is known.
    spread: float = 0.0

    def apply(self, block: InMemory, first_row: int = 0) -> Array:
        vectors = self.components.T
        if vectors.shape[1] == 0:
            FINITE.checked_statistics(block, first_row=first_row)
            return np.empty((block.shape[0], 0), block.dtype)
        if self.deviations is not None:
            vectors = vectors * inverse_or_zero(self.deviations)
        offset = None if self.mean is None else np.array(self.mean, dtype=np.float64)
        gain = None if self.scale is None else inverse_or_zero(self.scale)
        shift = None
        if offset is not None and gain is None:
            size = np.sqrt(np.einsum("j,j", offset, offset))
            if size < HARMLESS_MEAN[block.dtype.itemsize] * self.spread:
                shift, offset = np.einsum("j,jk", offset, vectors), None
        scores, is_finite = _rankfold.scores(
            block.source(), vectors, offset=offset, gain=gain, shift=shift
        )
        # A bad value spoils its row's scores, so X itself needs no pass of its own.
        if not is_finite:
            FINITE.refuse_first_bad(block, first_row=first_row)
            FINITE.check_array(self.components, "components_", block.threads)
            raise ValueError(f"The scores overflow {block.dtype}. Rescale X.")
        return scores

    def invert(self, scores: Array) -> Array:
        components = self.components
        if self.deviations is not None:
            components = components * self.deviations[:, None]
        if self.scale is not None:
            components = components * self.scale
        if self.mean is not None:
            # As one more component, the mean needs no pass of its own over the result.
            components = np.vstack([components, self.mean])
            scores = np.column_stack([scores, np.ones(len(scores), scores.dtype)])
        return product(scores, components)
