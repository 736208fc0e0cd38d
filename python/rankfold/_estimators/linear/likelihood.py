"""The log density of rows under probabilistic PCA, with no matrix of features by features.

What lies outside the components is a row's squared length less that of its scores. The two nearly
cancel when the noise is faint, so everything here is in float64.
"""

import numpy as np

from ..._core.data import InMemory
from ..._core.types import Array
from ..._input.values import FINITE
from ..._rankfold import quadratic_form


class Density:
    """A Gaussian with `variances` along the `components`, and `noise` in every other direction."""

    def __init__(self, components: Array, mean: Array, variances: Array, noise: float) -> None:
        self.axes = axes = components.astype(np.float64, copy=False)
        if components.dtype == np.float32:
            # One Newton step restores the orthonormality that rounding took away.
            self.axes = 1.5 * axes - 0.5 * (axes @ axes.T) @ axes
        self.mean = np.array(mean, dtype=np.float64)
        self.variances = variances
        self.noise = noise

    def logarithms(self, block: InMemory, first_row: int) -> Array:
        """Each row's log density, as a column."""
        n_rows, n_columns = block.shape
        others = n_columns - len(self.variances)
        if self.variances.min(initial=1.0) == 0 or (others > 0 and self.noise == 0):
            FINITE.checked_statistics(block, first_row=first_row)
            return np.full((n_rows, 1), -np.inf, block.dtype)
        noise = self.noise if others > 0 else np.inf
        total = quadratic_form(
            block.source(),
            self.axes.T,
            offset=self.mean,
            along=1 / self.variances - 1 / noise,
            elsewhere=1 / noise,
        )
        # A bad value spoils its row's total, so X itself needs no pass of its own.
        if not np.isfinite(total.max()):
            FINITE.refuse_first_bad(block, first_row=first_row)
            FINITE.check_array(self.axes, "components_", block.threads)
        outside = others * np.log(noise) if others > 0 else 0.0
        total += np.log(self.variances).sum() + outside + n_columns * np.log(2 * np.pi)
        return np.multiply(total, -0.5, out=total).astype(block.dtype, copy=False)[:, None]
