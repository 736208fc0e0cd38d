"""What the state of every stream has: rows that wait, and attributes that are read on demand."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any, Self

from .._core.data import Data
from .._core.pending import Pending


@dataclass(frozen=True, kw_only=True)
class Stream(ABC):
    """Each batch gives a new stream; reading one changes nothing that later batches see."""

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
    def flushed(self, threads: int) -> Self:
        """The stream with the waiting rows taken as one short block."""

    @abstractmethod
    def _attributes(self, threads: int) -> dict[str, Any]:
        """The fitted attributes of all the rows, the waiting ones too."""

    def read(self, threads: int) -> dict[str, Any]:
        """The fitted attributes, which are worked out when first asked for."""
        if not self.attributes:
            self.attributes.update(self._attributes(threads))
        return self.attributes

    def with_attributes(self, attributes: dict[str, Any]) -> Self:
        return replace(self, attributes=attributes)
