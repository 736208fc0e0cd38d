"""What a consensus keeps of its runs, so that it can be taken again without them being rerun."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._core.types import Array
from ..._rankfold import NmfFit
from ..base import Estimator

ATTRIBUTES = ("run_components_", "run_first_minima_", "run_objectives_", "run_errors_", "n_iter_")


class Runs(NamedTuple):
    components: Array
    #: The search brings runs together even on noise, so each is judged where it first settled.
    #: Only the directions count, for which single precision is enough.
    first_minima: Array
    objectives: Array
    errors: Array
    most_iterations: int

    @classmethod
    def of(cls, fits: Sequence[NmfFit], dtype: np.dtype[Any], unit: float) -> "Runs":
        """Of fits whose sample weights were in `unit`."""
        first = np.array([(fit.components if fit.tied is None else fit.tied).T for fit in fits])
        lengths = np.linalg.norm(first, axis=2, keepdims=True)
        return cls(
            np.array([fit.components.T for fit in fits], dtype),
            (first / np.where(lengths > 0, lengths, 1)).astype(np.float32),
            np.array([fit.objective for fit in fits]) * math.sqrt(unit),
            np.array([fit.error for fit in fits]) * math.sqrt(unit),
            max(fit.iterations for fit in fits),
        )

    @classmethod
    def kept_by(cls, model: Estimator) -> "Runs":
        model._check_fitted()
        held, shape = vars(model), np.shape(model.components_)
        if "run_components_" not in held or held["run_components_"].shape[1:] != shape:
            raise ValueError(
                f"This {type(model).__name__} holds no runs of its components. Fit a ConsensusNMF."
            )
        return cls(*(held[name] for name in ATTRIBUTES))

    def attributes(self) -> dict[str, Any]:
        return dict(zip(ATTRIBUTES, self, strict=True))
