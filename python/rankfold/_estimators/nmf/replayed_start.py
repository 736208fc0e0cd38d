"""The starts of the replayed solvers, on the same NumPy draws that scikit-learn makes."""

import numpy as np
from sklearn.utils import check_random_state

from ..._core.types import Array, Seed
from ..._rankfold import NmfSolver, Source, ensure_room
from ..linear.draws import default_power_steps, sketch_draws

OVERSAMPLES = 10
#: NNDSVD's entries below this count as zeros.
NEGLIGIBLE = 1e-6


def replayed_start(
    source: Source, k: int, init: str, mean: float, gain: Array | None, random_state: Seed
) -> tuple[Array, Array]:
    """W and H, given the mean of all the entries."""
    n_rows, n_columns = source.shape
    ensure_room(32.0 * k * (n_rows + n_columns + k))
    if init == "random":
        random, size = check_random_state(random_state), np.sqrt(mean / k)
        H = np.abs(size * random.standard_normal((k, n_columns)))
        return np.abs(size * random.standard_normal((n_rows, k))), H

    draws = sketch_draws(source.shape, k + OVERSAMPLES, random_state)
    steps = default_power_steps(source.shape, k)
    W, transposed = NmfSolver.nndsvd(source, k, draws=draws, steps=steps, gain=gain)
    H = transposed.T
    # A seed starts over here, while a generator goes on.
    random = check_random_state(random_state) if init == "nndsvdar" else None
    for factor in (W, H):
        is_zero = factor < NEGLIGIBLE
        if random is not None:
            factor[is_zero] = np.abs(mean * random.standard_normal(is_zero.sum()) / 100)
        else:
            np.copyto(factor, mean if init == "nndsvda" else 0.0, where=is_zero)
    return W, H
