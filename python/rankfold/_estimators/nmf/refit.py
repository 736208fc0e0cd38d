"""W and the error of components that no single solver run produced."""

import math
from typing import NamedTuple

import numpy as np

from ..._core.data import Data, InMemory
from ..._core.types import Array
from .effective_samples import power_sums
from .settings import Settings, gain_of


class Refit(NamedTuple):
    error: float
    #: As `power_sums` gives them.
    W_powers: Array
    #: W, if X is in memory.
    W: Array | None


def refit_of(
    data: Data,
    sample_weight: Array | None,
    settings: Settings,
    components: Array,
    scale: Array | None,
) -> Refit:
    """Solve W with H held at `components`, a block of rows at a time."""
    loss, powers, gain = 0.0, np.zeros((3, len(components))), gain_of(scale)
    for first_row, block in data.numbered_blocks():
        counts = None if sample_weight is None else sample_weight[first_row:][: block.shape[0]]
        W, source = settings.transform(components, scale, block), block.source(counts)
        loss += settings.native().divergence(
            source, source.statistics(gain), W, components.T, gain=gain
        )
        powers += power_sums(W, counts)
    error = math.sqrt(2 * max(loss, 0.0))
    return Refit(error, powers, W if isinstance(data, InMemory) else None)
