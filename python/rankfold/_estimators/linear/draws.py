"""The random numbers and the defaults of scikit-learn's randomized decomposition."""

from sklearn.utils import check_random_state

from ..._core.params import integer, one_of
from ..._core.types import Array, Seed
from ..._rankfold import ensure_room

#: The parameters of the replayed randomized solver. Every normalizer spans the same subspace.
RANDOMIZED_RULES = {
    "n_oversamples": integer(1),
    "power_iteration_normalizer": one_of("auto", "QR", "LU", "none"),
}


def sketch_draws(shape: tuple[int, int], width: int, random_state: Seed) -> Array:
    ensure_room(16.0 * min(shape) * width)
    return check_random_state(random_state).normal(size=(min(shape), width))


def default_power_steps(shape: tuple[int, int], n_components: int) -> int:
    return 7 if n_components < 0.1 * min(shape) else 4
