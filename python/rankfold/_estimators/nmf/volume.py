"""How a minimum-volume fit should weigh its rows and pull, judged by what its rank leaves out."""

import math
from typing import NamedTuple

import numpy as np

from ..._core.data import Data
from ..._core.types import Array
from ..._input.values import check_magnitude
from ..._rankfold import Source, rough_singular_values, squared_lengths
from .settings import Settings

#: A row shorter than this share of the mean is weighted as if it had that length.
FAINTEST = 1e-2
#: The least share of ‖X‖² that counts as left out, so that exact mixtures are enclosed tightly too.
LEAST_SHARE = 1e-5
#: A squared singular value is noise if it is within this factor of the one so many places on.
FLAT, PLACES = 1.5, 4
#: A smaller share of ‖X‖² is rounding error.
ROUNDING = 1e-10


class LeftOut(NamedTuple):
    """The largest squared singular value that a rank leaves out, as a share of ‖X‖².

    Under noise alone, the volume itself finds the components. Where the materials vary, as in real
    scenes, that variation would be enclosed too, so the penalty is softened toward one on the
    distances between the components, and strengthened. The constants are empirical:
    benches/unmixing.py and the recovery benchmark test them.
    """

    share: float
    #: The part of it that stands above the noise.
    variation: float
    #: Whether the rows lie on the plane through the components, but for noise.
    is_affine: bool

    @property
    def softness(self) -> float:
        return min(0.01 + 2000 * self.variation, 2.0)

    def strength(self, *, is_convex: bool) -> float:
        """As a share of ‖X‖². A simplex's volume moves twice as fast with its vertices."""
        return max(self.share, LEAST_SHARE) * (1 + 6 * self.softness) * (1 if is_convex else 2)

    @property
    def spread(self) -> float:
        """How much of the other materials a pure row may seem to hold."""
        return min(7 * math.sqrt(self.variation), 0.2)


def left_out(source: Source, squares: float, k: int, seed: int) -> LeftOut:
    """`squares` is ‖X‖²."""
    count = min(k + 1 + PLACES, *source.shape)
    if count <= k or squares == 0:
        return LeftOut(0.0, 0.0, is_affine=False)
    plain, centred = (
        np.square(rough_singular_values(source, count, seed, mean)) / squares
        for mean in (None, source.moments().mean)
    )
    noise = max(FLAT * plain[-1], ROUNDING)
    is_affine = k > 1 and centred[k - 1] <= noise
    return LeftOut(float(plain[k]), float(max(plain[k] - noise, 0)), bool(is_affine))


def levelled(data: Data, settings: Settings, sample_weight: Array | None) -> Array:
    """The sample weights over the rows' lengths, so that dark materials count too."""
    lengths = np.empty(data.shape[0])
    for first_row, block in data.numbered_blocks():
        statistics = settings.domain().checked_statistics(block, first_row=first_row)
        check_magnitude(max(statistics.greatest, -statistics.least))
        lengths[first_row:][: block.shape[0]] = np.sqrt(squared_lengths(block.source()))
    counts = np.ones(len(lengths)) if sample_weight is None else sample_weight
    mean = np.average(lengths, weights=counts)
    return counts / np.maximum(lengths / mean, FAINTEST) if mean > 0 else counts
