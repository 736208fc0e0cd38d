"""What each parameter accepts, and the error that says so."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from .types import Seed


class ParameterError(ValueError, TypeError):
    """A parameter has the wrong type or value. As in scikit-learn, it is both kinds of error."""


class Rule(NamedTuple):
    """A test of a value, and the words for what passes it."""

    description: str
    accepts: Callable[[Any], bool]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(
            f"{self.description}, or {other.description}",
            lambda value: self.accepts(value) or other.accepts(value),
        )


def _is(value: Any, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


def _is_finite(value: Any) -> bool:
    try:
        return math.isfinite(value)
    except OverflowError:
        return False


def integer(least: int, most: int = 2**63 - 1) -> Rule:
    words = f"of at least {least}" if most == 2**63 - 1 else f"from {least} to {most}"
    return Rule(f"an integer {words}", lambda v: _is(v, Integral) and least <= v <= most)


def number(least: float = -math.inf, most: float = math.inf, *, is_open: bool = False) -> Rule:
    """A finite real number within the bounds, which are excluded if `is_open`."""
    left, right = ("(" if is_open else "["), (")" if is_open or most == math.inf else "]")
    bounds = "" if least == -math.inf else f" in {left}{least}, {most}{right}"

    def accepts(value: Any) -> bool:
        if not (_is(value, Real) and _is_finite(value)):
            return False
        return least < value < most if is_open else least <= value <= most

    return Rule(f"a finite number{bounds}", accepts)


def one_of(*options: str | None) -> Rule:
    return Rule(
        " or ".join(map(repr, options)),
        lambda value: (value is None or isinstance(value, str)) and value in options,
    )


NONE = one_of(None)
BOOLEAN = Rule("True or False", lambda value: isinstance(value, bool | np.bool_))
RANDOM_STATE = (
    integer(0, 2**32 - 1)
    | Rule("a numpy.random.RandomState", lambda value: isinstance(value, np.random.RandomState))
    | NONE
)
#: The parameters that every estimator has.
COMMON = {
    "random_state": RANDOM_STATE,
    "n_threads": integer(1) | NONE,
    "verbose": BOOLEAN | integer(0),
}


def check_parameters(owner: str, values: Mapping[str, Any], rules: Mapping[str, Rule]) -> None:
    for name, rule in rules.items():
        if not rule.accepts(values[name]):
            raise ParameterError(
                f"The {name!r} parameter of {owner} must be {rule.description}. "
                f"Got {values[name]!r} instead."
            )


def seed_of(random_state: Seed, *, default: int | None = None) -> int:
    """A seed for the Rust solvers. Without a `default`, None draws from NumPy's global state."""
    if isinstance(random_state, Integral):
        return int(random_state)
    if random_state is None and default is not None:
        return default
    return int(check_random_state(random_state).randint(2**31))
