"""Names that follow a stream's components, which may change places or give way to others."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..._core.locks import lock_of
from ..._core.types import Array
from ..._core.warn import warn
from ..._input.names import listed
from ..stream_attribute import StreamAttribute
from .consensus_match import cosines_of

#: Below this cosine, a component is no longer the one that was named.
LEAST_COSINE = 0.5
#: Between components that are the same but for rounding, a name stays in its place.
ROUNDING = 1e-5


class Named(NamedTuple):
    """The components as they were when they were named, in the units of X."""

    components: Array
    names: list[str]
    #: A component without a name goes by this and its number.
    prefix: str

    def given(self) -> dict[int, str]:
        return {a: name for a, name in enumerate(self.names) if name != f"{self.prefix}{a}"}

    def names_of(self, present: Array, scale: Array | None) -> Array:
        """A name goes to the present component that is most like its own, if the reverse holds too.

        They must also be more alike than its own was to any of the others beside it.
        """
        former, count = self.components / (1 if scale is None else scale), len(self.names)
        cosines = cosines_of(np.vstack([former, present]))[:count]
        bars = np.max(cosines[:, :count] - np.eye(count), axis=1, initial=LEAST_COSINE)
        is_still_unused = np.outer(~former.any(axis=1), ~present.any(axis=1))
        alike = cosines[:, count:] + np.eye(count, len(present)) * (ROUNDING + is_still_unused)
        names = np.array([f"{self.prefix}{b}" for b in range(len(present))], dtype=object)
        for a, name in self.given().items():
            b = alike[a].argmax()
            if alike[:, b].argmax() == a and alike[a, b] >= bars[a]:
                names[b] = name
        return names


class StreamNames(StreamAttribute):
    """`component_names_`, which is absent until it is set, and then outlasts the next batch."""

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is None:
            return self
        model._check_fitted()
        with lock_of(model):
            if (named := model._stream_.named) is None:
                raise AttributeError(f"{self.name} is set by name_components.")
            names = super().__get__(model)
        if lost := [name for name in named.given().values() if name not in names]:
            warn(
                f"The stream no longer has the components that were named {listed(lost)}. See "
                "component_table for those that it has, and call name_components again."
            )
        return names

    def __set__(self, model: Any, names: Any) -> None:
        with lock_of(model):
            components, scale = model._components().astype(np.float64), model.scale_
            components *= 1 if scale is None else scale
            named = Named(components, list(names), type(model).__name__.lower())
            super().__set__(model, names)
            model._stream_ = replace(model._stream_, named=named)

    def __delete__(self, model: Any) -> None:
        with lock_of(model):
            rest = {key: own for key, own in model._stream_.attributes.items() if key != self.name}
            model._stream_ = replace(model._stream_, named=None, attributes=rest)
