"""The state of an `OnlineNMF`, and the components that follow from it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ..._core.data import Data
from ..._core.types import Array
from ..._input.values import check_magnitude
from ..._rankfold import Matrix, OnlineMemory, OnlineRule
from ..stream_state import Stream
from .column_scale import ColumnMoments, divided
from .diagnostics import check_representable
from .online_names import Named
from .settings import Settings


class OnlineSettings(NamedTuple):
    """What the first batch freezes. Plain values only, so that a saved model can hold them."""

    n_features: int
    n_components: int
    beta: float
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
    is_spa_start: bool


@dataclass(frozen=True)
class OnlineStream(Stream):
    settings: OnlineSettings
    #: Of all the blocks so far, whose number is `steps`.
    memory: OnlineMemory | None = None
    steps: int = 0
    #: How many of the memory's rows were repeats, from the later passes of a fit.
    repeats: int = 0
    #: The components that are held as given, in the units of X.
    fixed: Array | None = None
    #: The H that the first fit starts from, until that has been made.
    start: Array | None = None
    #: Only if the columns are scaled.
    moments: ColumnMoments | None = None
    #: Only if the components have been named.
    named: Named | None = None

    def rows(self) -> int:
        return self.pending.count - self.repeats + (0 if self.memory is None else self.memory.rows)

    def loss(self) -> float:
        """The sum of the blocks' losses, each taken before the components learnt from it."""
        return 0.0 if self.memory is None else self.memory.loss

    def fed(self, data: Data) -> "OnlineStream":
        """The stream after the rows of `data`, which are checked."""
        stream, greatest, domain = self, 0.0, Settings(self.settings.beta).domain()
        for first_row, block in data.numbered_blocks():
            greatest = max(greatest, domain.checked_statistics(block, first_row=first_row).greatest)
            stream = stream.followed_by(block)
        if self.rows() == 0:
            check_magnitude(greatest)
        return stream

    def _attributes(self, threads: int) -> dict[str, Any]:
        whole, is_single = self.flushed(threads), self.settings.dtype == "float32"
        assert whole.memory is not None, "a stream is read only after its first row"
        scale = whole.scale(threads)
        components = whole._rule(scale).components(whole.memory, is_single, threads).T
        check_representable(components)
        attributes = {"components_": components}
        if self.named is not None:
            attributes["component_names_"] = self.named.names_of(components, scale)
        return attributes

    def scale(self, threads: int) -> Array | None:
        """What the columns are divided by, with the waiting rows counted."""
        settings, moments = self.settings, self.moments
        if moments is not None and self.pending.count > 0:
            moments = moments.followed_by(self.pending.matrix(threads), settings.decay, threads)
        return None if moments is None else moments.scale(settings.dtype)

    def _rule(self, scale: Array | None) -> OnlineRule:
        settings, fixed = self.settings, self.fixed
        return OnlineRule(
            settings.n_features,
            settings.n_components,
            beta=settings.beta,
            on_w=(settings.l1_w, settings.l2_w),
            on_h=(settings.l1_h, settings.l2_h),
            decay=settings.decay,
            fixed=None if fixed is None else (fixed if scale is None else fixed / scale).T,
            start=None if self.start is None else self.start.T,
            is_random_start=settings.is_random_start,
            is_spa_start=settings.is_spa_start,
            seed=settings.seed,
        )

    def _absorbed(self, block: Matrix, threads: int) -> "OnlineStream":
        settings, memory, moments = self.settings, self.memory, self.moments
        if moments is None:
            rule = self._rule(None)
        else:
            before = moments.scale(settings.dtype)
            moments = moments.followed_by(block, settings.decay, threads)
            scale = moments.scale(settings.dtype)
            rule, block = self._rule(scale), divided(block, scale, threads)
            memory = None if memory is None else rule.rescaled(memory, before / scale, threads)
        memory = rule.absorb(memory, block, threads)
        start = self.start if memory.is_blank else None
        return OnlineStream(
            settings, memory, self.steps + 1, self.repeats, self.fixed, start, moments, self.named
        )
