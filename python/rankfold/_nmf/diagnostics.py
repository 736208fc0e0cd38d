"""What a fit or a transform tells the user about its result."""

import os
import sys
import warnings
from collections.abc import Sequence
from types import FrameType

import numpy as np
import sklearn
from sklearn.exceptions import ConvergenceWarning

from .._types import Array

#: scikit-learn is included because it wraps `transform` and `fit_transform`.
_LIBRARIES = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    os.path.dirname(sklearn.__file__) + os.sep,
)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's own line, however deep the call."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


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
