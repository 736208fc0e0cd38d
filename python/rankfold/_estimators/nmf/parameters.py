"""The parameters that the non-negative estimators share, and the settings that they come to."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._core.params import BOOLEAN, NONE, ParameterError, Rule, integer, number, one_of, seed_of
from ..._core.types import Array, Seed
from .settings import BETA_LOSS, Settings, beta_of

#: What is minimised.
OBJECTIVE_RULES: Mapping[str, Rule] = {
    "beta_loss": BETA_LOSS,
    "alpha_W": number(0),
    "alpha_H": number(0) | one_of("same"),
    "l1_ratio": number(0, 1),
}
#: When to stop.
STOP_RULES: Mapping[str, Rule] = {"tol": number(0), "max_iter": integer(1)}
#: How X is read, and what is known of it.
DATA_RULES: Mapping[str, Rule] = {
    "missing": one_of("nan", "unstored", None),
    "prior": one_of("auto", None),
    "scale": one_of("std", "rms", None),
    "fixed_components": Rule(
        "a matrix with a row for each component, or None",
        lambda value: value is None or hasattr(value, "shape") or isinstance(value, list | tuple),
    ),
}
#: What measurements hold: outliers, and noise that takes a value below zero.
NOISE_RULES: Mapping[str, Rule] = {
    "robust": number(0, is_open=True) | NONE,
    "allow_negative": BOOLEAN,
}
#: How to start.
START_RULES: Mapping[str, Rule] = {
    "n_components": integer(1) | one_of("auto", None),
    "init": one_of("nndsvd", "nndsvda", "nndsvdar", "spa", "random", "custom", None),
}


def settings_of(parameters: Mapping[str, Any], n_features: int, total_weight: float) -> Settings:
    """The settings for checked `parameters`, of which any but `beta_loss` may be absent."""
    beta, solver = beta_of(parameters["beta_loss"]), parameters.get("solver", "auto")
    if solver == "cd" and beta != 2:
        raise ParameterError(
            f"Invalid beta_loss parameter: solver 'cd' does not handle beta_loss = "
            f'{parameters["beta_loss"]!r}. Use solver="auto".'
        )
    robust, allow_negative = parameters.get("robust"), bool(parameters.get("allow_negative"))
    for name, is_set in (("robust", robust is not None), ("allow_negative", allow_negative)):
        if is_set and (beta != 2 or solver != "auto"):
            raise ParameterError(f'{name} needs beta_loss="frobenius" and solver="auto".')
    for name in ("missing", "fixed_components"):
        if solver != "auto" and parameters.get(name) is not None:
            raise ParameterError(f'{name} needs solver="auto", but the solver is "{solver}".')
    if solver != "auto" and parameters.get("sum_to_one"):
        raise ParameterError(f'sum_to_one needs solver="auto", but the solver is "{solver}".')
    if solver != "auto" and parameters.get("n_init", 1) > 1:
        raise ParameterError(f'n_init needs solver="auto", but the solver is "{solver}".')

    alpha_w, alpha_h = parameters.get("alpha_W", 0.0), parameters.get("alpha_H", "same")
    on_w = n_features * float(alpha_w)
    on_h = total_weight * float(alpha_w if isinstance(alpha_h, str) else alpha_h)
    l1_ratio, defaults = float(parameters.get("l1_ratio", 0.0)), Settings(beta)
    return Settings(
        beta,
        solver,
        parameters.get("missing"),
        l1_w=on_w * l1_ratio,
        l2_w=on_w * (1 - l1_ratio),
        l1_h=on_h * l1_ratio,
        l2_h=on_h * (1 - l1_ratio),
        max_iter=int(parameters.get("max_iter", defaults.max_iter)),
        tol=float(parameters.get("tol", defaults.tol)),
        shuffle=bool(parameters.get("shuffle")) and solver == "cd",
        robust=None if robust is None else float(robust),
        allow_negative=allow_negative,
        sum_to_one=bool(parameters.get("sum_to_one")),
    )


def repeats_for_prior(
    prior: str | None, settings: Settings, sample_weight: Array | None, unit: float
) -> float | None:
    """How many repeats a row of weight 1 stands for, or None if no prior is to be learnt.

    `sample_weight` is in `unit`. Weights whose mean is under 1, such as shares that sum to 1,
    would leave H to its prior, so they count as if it were 1.
    """
    if prior is None or settings.missing is None or settings.is_penalised or settings.sum_to_one:
        return None
    return unit if sample_weight is None else max(unit, 1 / sample_weight[sample_weight > 0].mean())


def frozen(settings: Settings, random_state: Seed) -> Settings:
    """The settings that a fitted model keeps. A generator is drawn from only for a shuffle."""
    if isinstance(random_state, np.random.RandomState) and not settings.shuffle:
        return settings
    return settings._replace(seed=seed_of(random_state, default=0))
