"""The names that a user gives to components, and the table that describes them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from typing import Any, Self

import numpy as np

from ..._core.locks import locked
from ..._core.params import ParameterError, integer
from ..._core.table import Table
from ..._core.types import Array
from ..base import Estimator
from .base import NonNegativeModel


def per_component(model: Estimator, attribute: str) -> Array | None:
    """An attribute with a value for each component, unless `components_` has outgrown it."""
    values = getattr(model, attribute, None)
    return None if values is None or len(values) != len(model.components_) else np.asarray(values)


def few_samples_last(model: Estimator) -> Array:
    """The order in which tables and pictures show the components."""
    is_few = per_component(model, "few_samples_")
    return np.arange(len(model.components_)) if is_few is None else is_few.argsort(kind="stable")


class Annotated(NonNegativeModel):
    """A model whose components can be named and described."""

    component_names_: Array

    @locked
    def name_components(self, names: Iterable[str] | Mapping[Any, str] | None) -> Self:
        """Name the components, for `get_feature_names_out`, tables, pictures and `save`.

        The names are kept in `component_names_` until the next fit. Through `partial_fit` a name
        follows its component, and is withheld with a warning while the stream has none like it.

        Parameters
        ----------
        names : sequence of str, mapping or None
            A name for each component, or new names for some, by their numbers or their present
            names. No two may be the same. None removes the names.

        Returns
        -------
        self

        Examples
        --------
        >>> from rankfold import NMF
        >>> model = NMF.from_components([[1, 1, 0], [0, 0, 2]]).name_components({1: "B cells"})
        >>> model.get_feature_names_out().tolist()
        ['nmf0', 'B cells']
        """
        self._check_fitted()
        if names is None:
            with suppress(AttributeError):
                del self.component_names_
        else:
            self.component_names_ = _renamed(self.get_feature_names_out().tolist(), names)
        return self

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the names of the columns of W: those of `name_components`, or "nmf0" and so on.

        Parameters
        ----------
        input_features : sequence of str, optional
            Only checked against the names that the fit saw.

        Returns
        -------
        ndarray of str objects

        Examples
        --------
        >>> from rankfold import NMF
        >>> NMF.from_components([[1, 1, 0], [0, 0, 2]]).get_feature_names_out().tolist()
        ['nmf0', 'nmf1']
        """
        numbered = super().get_feature_names_out(input_features)
        given = per_component(self, "component_names_")
        return numbered if given is None else given.copy()

    def component_table(self, n: int = 5, names: Iterable[str] | None = None) -> dict[str, Array]:
        """Describe each component in a row. Those of few samples come last.

        Parameters
        ----------
        n : int, default=5
            How many leading features to list.
        names : sequence of str, optional
            A name for each feature, as in `top_features`.

        Returns
        -------
        dict of ndarray
            It prints as a table, and ``pandas.DataFrame`` accepts it. The columns are
            "component", "name" and "top_features", and those of "effective_samples",
            "few_samples", "stability" and "support" that the model has as attributes.

        Examples
        --------
        >>> from rankfold import NMF
        >>> NMF(2, random_state=0).fit([[3, 4, 0], [3, 4, 0], [0, 0, 2]]).component_table(1)
        component  name  effective_samples  few_samples  top_features
                0  nmf0                  2        False  x1
                1  nmf1                  1        False  x2
        """
        leading = [
            ", ".join(name for name, weight in features if weight != 0)
            for features in self.top_features(n, names)
        ]
        measures = ("effective_samples", "few_samples", "stability", "support")
        columns = {
            "component": np.arange(len(leading)),
            "name": self.get_feature_names_out(),
            **{name: per_component(self, f"{name}_") for name in measures},
            "top_features": np.array(leading, dtype=object),
        }
        order = few_samples_last(self)
        return Table({name: each[order] for name, each in columns.items() if each is not None})


def _renamed(present: list[str], names: Any) -> Array:
    k = len(present)
    if isinstance(names, str | bytes | Set) or not isinstance(names, Iterable):
        raise ParameterError(
            "names must be a sequence in the order of the components, or a mapping such as "
            f'{{0: "T cells"}}. Got {type(names).__name__}.'
        )
    # A pandas Series is matched by its index, as a mapping is by its keys.
    if hasattr(names, "items"):
        new = list(present)
        for key, name in names.items():
            if not (key in present if isinstance(key, str) else integer(0, k - 1).accepts(key)):
                raise ParameterError(
                    f"There is no component {key!r}. Use a number from 0 to {k - 1}, or one of "
                    f"{present}."
                )
            new[present.index(key) if isinstance(key, str) else key] = name
    else:
        new = list(names)
    if len(new) != k:
        raise ParameterError(f"names has {len(new)} entries, but the model has {k} components.")
    for a, name in enumerate(new):
        if not isinstance(name, str) or not name:
            raise ParameterError(f"The name of component {a} must be some text. Got {name!r}.")
    ((name, count),) = Counter(new).most_common(1)
    if count > 1:
        raise ParameterError(f"{count} components would be named {name!r}. Give each its own name.")
    return np.array([str(name) for name in new], dtype=object)
