"""How many components to keep, when `n_components` is not a count."""

from collections.abc import Callable

import numpy as np
from scipy.special import gammaln

from ..._core.types import Array
from .attributes import shares
from .spectrum import Axes

#: How many components a search for a share of the variance tries first.
FIRST_GUESS = 32


def fewest_explaining(
    share: float, total: float, rank: int, leading: Callable[[int], Axes]
) -> Axes:
    """The fewest axes with more than `share` of the `total` scatter, given any `leading` ones."""
    count = FIRST_GUESS
    while True:
        # Past an eighth of them, finding all the components costs no more.
        axes = leading(rank if 8 * count > rank else count)
        explained = np.cumsum(shares(axes.values**2, total))
        if explained[-1] > share or len(explained) == rank or axes.values[-1] == 0:
            enough = int(np.searchsorted(explained, share, "right")) + 1
            return axes.leading(max(min(enough, int(np.count_nonzero(axes.values))), 1))
        # No later component explains more than the last one did.
        needed = (share - explained[-1]) * total / axes.values[-1] ** 2
        count = max(2 * count, count + int(2 * needed))


def likeliest_rank(variances: Array, n_rows: int) -> int:
    """The rank of greatest evidence, by Laplace's approximation (Minka 2000, equation 30)."""
    d = len(variances)
    candidates = range(1, min(d, int(np.count_nonzero(variances)) + 1))
    if len(candidates) == 0:
        return 1
    halves = (d - np.arange(d)) / 2
    priors = np.cumsum(gammaln(halves) - halves * np.log(np.pi) - np.log(2))

    def evidence(k: int) -> float:
        rest = max(variances[k:].mean(), 1e-15 * variances[0])
        fitted = np.concatenate([variances[:k], np.full(d - k, rest)])
        i, j = np.triu_indices(k, 1, d)
        with np.errstate(divide="ignore", invalid="ignore"):
            curvature = np.log(
                n_rows * (variances[i] - variances[j]) * (1 / fitted[j] - 1 / fitted[i])
            )
        fit = -n_rows / 2 * np.log(fitted).sum()
        volume = (len(i) + k) / 2 * np.log(2 * np.pi) - k / 2 * np.log(n_rows)
        total = priors[k - 1] + fit + volume - curvature.sum() / 2
        return total if np.isfinite(total) else -np.inf

    return max(candidates, key=evidence)
