"""What a fit or a transform tells the user about its result."""

from collections.abc import Sequence

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ..._core.types import Array
from ..._core.warn import warn


def warn_of_iteration_limit(max_iter: int) -> None:
    warn(
        f"Maximum number of iterations {max_iter} reached. Increase max_iter to improve "
        "convergence.",
        ConvergenceWarning,
    )


def warn_of_dead_components(is_used: Sequence[bool]) -> None:
    """For a penalised fit of a matrix that is not all zeros."""
    if dead := [component for component, used in enumerate(is_used) if not used]:
        warn(
            f"The penalties left components {dead} at zero. Lower alpha_W or alpha_H, or ask "
            "for fewer components."
        )


def check_representable(factor: Array) -> None:
    if not np.isfinite(factor.max()):
        raise ValueError(
            f"The factors overflow {factor.dtype} at this scale of X. Rescale X"
            + (", or pass it as float64." if factor.dtype == np.float32 else ".")
        )
