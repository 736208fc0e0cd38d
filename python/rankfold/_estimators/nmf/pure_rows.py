"""Components as the means of their nearly pure rows, where those form a crowd."""

import numpy as np

from ..._core.data import Data
from ..._core.types import Array
from .settings import Settings

#: Steps of the mean shift. A crowd has a long tail of mixtures, which more steps would creep down.
ROUNDS = 3


def unit_rows(components: Array) -> Array:
    lengths = np.linalg.norm(components.astype(np.float64), axis=1, keepdims=True)
    unit: Array = (components / np.where(lengths > 0, lengths, 1)).astype(components.dtype)
    return unit


def purified(
    data: Data, sample_weight: Array | None, settings: Settings, components: Array, spread: float
) -> Array:
    """A row is nearly pure if the other components have at most `spread` of its W.

    Such rows are a crowd if they outweigh those within twice that. Otherwise they are only the end
    of a run of mixtures, and their component stays where it is.
    """
    for _ in range(ROUNDS):
        sums, (pure, nearby) = np.zeros(components.shape), np.zeros((2, len(components)))
        for first_row, block in data.numbered_blocks():
            W = settings.transform(components, None, block)
            counts = 1.0 if sample_weight is None else sample_weight[first_row:][: len(W)]
            total = W.sum(axis=1)
            for a, own in enumerate(W.T):
                members = counts * (own > (1 - spread) * total)
                weight = members.sum()
                pure[a] += weight
                nearby[a] += np.sum(counts * (own > (1 - 2 * spread) * total)) - weight
                if weight > 0:
                    sums[a] += weight * block.source(members).moments().mean
        is_crowd = pure > nearby
        components = components.copy()
        components[is_crowd] = sums[is_crowd].clip(0) / pure[is_crowd, None]
        components = components if settings.sum_to_one else unit_rows(components)
    return components
