"""How many samples each component rests on, and which rest on too few to be trusted."""

from typing import Any, NamedTuple

import numpy as np

from ..._core.types import Array
from ..._rankfold import NmfFit

#: A component of fewer effective samples than this describes those samples, not a population.
FEW = 10
#: In a small matrix every component has few. There the limit is this share of an even split.
SHARE_OF_EVEN = 0.2


class Evidence(NamedTuple):
    effective_samples: Array
    is_few: Array

    @classmethod
    def of(
        cls, fit: NmfFit, beta: float, n_rows: int, sample_weight: Array | None, unit: float
    ) -> "Evidence":
        # A replayed solver gives W itself, and no sums.
        sums = power_sums(fit.weights, sample_weight) if fit.w_powers is None else fit.w_powers
        return cls.of_sums(np.array(sums), beta, n_rows, sample_weight, unit)

    @classmethod
    def of_sums(
        cls, sums: Array, beta: float, n_rows: int, sample_weight: Array | None, unit: float
    ) -> "Evidence":
        """Kish's effective sample size, ``sum(u)**2 / sum(u**2)``, of each row's say u in H.

        A component is a mean of the rows' parts, weighted by w² under Frobenius and by w under
        Kullback-Leibler. `sample_weight` is in `unit`.
        """
        first, second, fourth = sums
        says, squares = (second, fourth) if beta >= 2 else (first, second)
        counts = says * np.divide(says, squares, out=np.zeros(len(says)), where=squares > 0)
        total = float(n_rows)
        if sample_weight is not None:
            # Weights whose mean is under 1, such as shares, count as if it were 1.
            repeats = max(unit, 1 / sample_weight[sample_weight > 0].mean())
            counts, total = repeats * counts, repeats * sample_weight.sum()
        return cls(counts, counts < min(FEW, SHARE_OF_EVEN * total / len(counts)))

    def order(self, n_fixed: int) -> Array:
        """The components as they are, but with the free ones of few samples last."""
        return np.argsort(self.is_few & (np.arange(len(self.is_few)) >= n_fixed), kind="stable")

    def attributes(self, order: Array | slice = slice(None)) -> dict[str, Any]:
        counts, is_few = (values[order] for values in self)
        return {"effective_samples_": counts, "few_samples_": is_few}


def power_sums(W: Any, sample_weight: Array | None) -> Array:
    """Of the first, second and fourth powers of each column."""
    W = np.asarray(W, dtype=np.float64)
    squares = W * W
    counts = np.ones(len(W)) if sample_weight is None else sample_weight
    return np.array([np.einsum("i,ia->a", counts, power) for power in (W, squares, squares**2)])
