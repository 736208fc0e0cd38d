"""What the pictures read from a model, and how they label its components."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._core.params import ParameterError, integer
from .._core.text import PLAIN, WARNING, shortened
from .._core.types import Array
from .._estimators.base import Estimator
from .._estimators.nmf.annotation import few_samples_last, per_component

if TYPE_CHECKING:
    from matplotlib.axis import Axis

#: One or more components, by number or by name.
Choice = int | str | Iterable[int | str] | None


class Label(NamedTuple):
    """How a component is called in a picture."""

    name: str
    #: How few samples it has, if it is flagged for that.
    warning: str = ""

    @property
    def text(self) -> str:
        return f"{self.name} ({self.warning})" if self.warning else self.name

    @property
    def style(self) -> dict[str, Any]:
        return WARNING if self.warning else PLAIN


def label_of(model: Estimator, a: int, prefix: str = "") -> Label:
    """The name that component `a` was given, or else its number after `prefix`."""
    names, is_few, counts = (
        per_component(model, name)
        for name in ("component_names_", "few_samples_", "effective_samples_")
    )
    is_named = names is not None and names[a] != f"{type(model).__name__.lower()}{a}"
    name = shortened(names[a]) if names is not None and is_named else f"{prefix}{a}"
    if is_few is None or counts is None or not is_few[a]:
        return Label(name)
    count = round(counts[a])
    return Label(name, f"only {count} sample{'s' * (count > 1)}" if count else "unused")


def set_ticks(axis: "Axis", places: Array, labels: Sequence[Label], **style: Any) -> None:
    axis.set_ticks(places, [label.text for label in labels], size="small", **PLAIN, **style)
    for text, label in zip(axis.get_ticklabels(), labels, strict=True):
        text.set(**label.style)


def chosen_components(model: Estimator, components: Any) -> tuple[list[int], Array]:
    """The numbers and the values of the components to draw."""
    check_model(model)
    values = model._components()
    wanted = few_samples_last(model) if components is None else components
    chosen = list(wanted) if np.iterable(wanted) and not isinstance(wanted, str) else [wanted]
    numbers = {name: a for a, name in enumerate(model.get_feature_names_out())}
    chosen = [numbers.get(a) if isinstance(a, str) else a for a in chosen]
    if not chosen or not all(map(integer(0, len(values) - 1).accepts, chosen)):
        raise ParameterError(
            f"components must be one or more integers from 0 to {len(values) - 1}, or their "
            f"names. Got {components!r} instead."
        )
    return [int(a) for a in chosen], values[chosen]


def check_model(model: Estimator) -> None:
    if not isinstance(model, Estimator):
        raise TypeError(f"Pass a fitted rankfold estimator. Got {type(model).__name__}.")
    model._check_fitted()


def attribute(model: Estimator, name: str, advice: str) -> Array:
    check_model(model)
    if not hasattr(model, name):
        raise ValueError(f"This {type(model).__name__} has no {name}. {advice}")
    return np.asarray(getattr(model, name))
