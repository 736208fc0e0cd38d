"""The textbook single neuron, one component after another."""

from typing import Any

from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from ... import _rankfold
from ..._core.data import Data
from ..._core.types import Seed
from ..._core.warn import warn
from .attributes import scaled_attributes
from .projection import inverse_or_zero
from .spectrum import Axes, checked_moments

#: A narrower column counts as constant, since the square of its gain could overflow.
LEAST_SPREAD = 1e-100


def fit_sequential(
    data: Data, count: int, *, max_epochs: int, tolerance: float, random_state: Seed
) -> tuple[dict[str, Any], int]:
    """The fitted attributes, and the most epochs that a component took."""
    if data.is_sparse:
        raise TypeError(
            'solver="sequential" needs dense input, and X is sparse. Use solver="auto".'
        )
    n_rows, n_columns = data.shape
    with data.open() as source:
        moments = checked_moments(data, source)
        spread = (moments.greatest - moments.least) / 2
        gain = inverse_or_zero(spread * (spread > LEAST_SPREAD))
        spectrum, unconverged = _rankfold.oja_sequential(
            source,
            count,
            offset=moments.mean,
            gain=gain,
            start=check_random_state(random_state).uniform(-1, 1, n_columns),
            max_epochs=max_epochs,
            tolerance=tolerance,
        )
    if unconverged:
        warn(
            f"Rows {unconverged} of components_ have not reached an eigenvector. "
            'solver="auto" finds the principal components exactly.',
            ConvergenceWarning,
        )
    size = n_rows, n_rows - 1.0
    return scaled_attributes(Axes.of(spectrum), moments, gain, size, data.dtype), spectrum.passes
