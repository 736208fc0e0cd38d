"""The state of an `OnlineNMF`, and the components that follow from it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from .._data import Data, InMemory
from .._pending import Pending
from .._rankfold import Matrix, OnlineMemory, OnlineRule
from .._values import NON_NEGATIVE, check_magnitude
from .diagnostics import check_representable
from .online_restart import absorb


class OnlineSettings(NamedTuple):
    """What the first batch freezes. Plain values only, so that a saved model can hold them."""

    n_features: int
    n_components: int
    is_frobenius: bool
    #: The penalties on W, already multiplied by the number of features, and on H for each row.
    l1_w: float
    l2_w: float
    l1_h: float
    l2_h: float
    decay: float
    is_random_start: bool
    seed: int
    block_rows: int
    dtype: str

    def rule(self) -> OnlineRule:
        return OnlineRule(
            self.n_features,
            self.n_components,
            is_frobenius=self.is_frobenius,
            on_w=(self.l1_w, self.l2_w),
            on_h=(self.l1_h, self.l2_h),
            decay=self.decay,
            is_random_start=self.is_random_start,
            seed=self.seed,
        )


@dataclass(frozen=True)
class OnlineStream:
    """Each batch gives a new stream; reading one changes nothing that later batches see."""

    settings: OnlineSettings
    #: Of all the blocks so far, whose number is `steps`.
    memory: OnlineMemory | None = None
    steps: int = 0
    #: How many of the memory's rows were repeats, from the later passes of a fit.
    repeats: int = 0
    pending: Pending = field(default_factory=Pending)
    #: The fitted attributes, once they have been read or set.
    attributes: dict[str, Any] = field(default_factory=dict)

    def rows(self) -> int:
        return self.pending.count - self.repeats + (0 if self.memory is None else self.memory.rows)

    def loss(self) -> float:
        """The sum of the blocks' losses, each taken before the components learnt from it."""
        return 0.0 if self.memory is None else self.memory.loss

    def fed(self, data: Data) -> "OnlineStream":
        """The stream after the rows of `data`, which are checked."""
        stream, greatest = self, 0.0
        for first_row, block in data.numbered_blocks():
            greatest = max(greatest, NON_NEGATIVE.survey(block, first_row=first_row).greatest)
            stream = stream.followed_by([block], data.threads)
        if self.rows() == 0:
            check_magnitude(greatest)
        return stream

    def followed_by(self, parts: Iterable[InMemory], threads: int) -> "OnlineStream":
        """The stream after rows that are known to be valid."""
        pending, stream = self.pending, self
        for part in parts:
            pending, stream = pending.feed(
                part, self.settings.block_rows, stream, lambda s, rows: s._absorbed(rows, threads)
            )
        return replace(stream, pending=pending, attributes={})

    def flushed(self, threads: int) -> "OnlineStream":
        """The stream with the waiting rows taken as one short block."""
        if self.pending.count == 0:
            return self
        return self._absorbed(self.pending.matrix(self.settings.n_features, threads), threads)

    def read(self, threads: int) -> dict[str, Any]:
        """The fitted attributes, which are worked out when first asked for."""
        if not self.attributes:
            memory, is_single = self.flushed(threads).memory, self.settings.dtype == "float32"
            assert memory is not None, "a stream is read only after its first row"
            components = self.settings.rule().components(memory, is_single, threads).T
            check_representable(components)
            self.attributes.update(components_=components)
        return self.attributes

    def with_attributes(self, attributes: dict[str, Any]) -> "OnlineStream":
        return replace(self, attributes=attributes)

    def _absorbed(self, block: Matrix, threads: int) -> "OnlineStream":
        rule, is_frobenius = self.settings.rule(), self.settings.is_frobenius
        memory = absorb(rule, is_frobenius, self.memory, block, threads)
        return OnlineStream(self.settings, memory, self.steps + 1, self.repeats)
