"""What the state of every stream has: rows that wait, and attributes that are read on demand."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from .._core.data import Data, InMemory
from .._core.pending import Pending
from .._core.types import Array
from .._rankfold import Matrix


def faded(decay: float, n_rows: int) -> Array | None:
    """The sample weights of rows, each of which multiplies those before it by `decay`."""
    return None if decay == 1 else decay ** np.arange(n_rows - 1.0, -1, -1)


@dataclass(frozen=True, kw_only=True)
class Stream(ABC):
    """Each batch gives a new stream; reading one changes nothing that later batches see."""

    #: With `n_components` and `block_rows`.
    settings: Any = field(kw_only=False)
    pending: Pending = field(default_factory=Pending)
    #: The fitted attributes, once they have been read or set.
    attributes: dict[str, Any] = field(default_factory=dict)

    @abstractmethod
    def rows(self) -> int:
        """How many rows it has been given, the waiting ones too."""

    @abstractmethod
    def fed(self, data: Data) -> Self:
        """The stream after the rows of `data`, which are checked."""

    @abstractmethod
    def _absorbed(self, block: Matrix, threads: int) -> Self:
        """The stream after `block`, with no rows waiting."""

    @abstractmethod
    def _attributes(self, threads: int) -> dict[str, Any]:
        """The fitted attributes of all the rows, the waiting ones too."""

    def followed_by(self, rows: InMemory) -> Self:
        """The stream after rows that are known to be valid."""
        pending, stream = self.pending.feed(
            rows, self.settings.block_rows, self, lambda s, block: s._absorbed(block, rows.threads)
        )
        # `replace` is slow enough to show in batches of one row.
        fed = object.__new__(type(self))
        vars(fed).update(vars(stream), pending=pending, attributes={})
        return fed

    def flushed(self, threads: int) -> Self:
        """The stream with the waiting rows taken as one short block."""
        return self._absorbed(self.pending.matrix(threads), threads) if self.pending.count else self

    def read(self, threads: int) -> dict[str, Any]:
        """The fitted attributes, which are worked out when first asked for."""
        if not self.attributes:
            self.attributes.update(self._attributes(threads))
        return self.attributes

    def with_attributes(self, attributes: dict[str, Any]) -> Self:
        return replace(self, attributes=attributes)
