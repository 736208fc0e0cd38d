"""The state of an `OjaPCA`, and the fitted attributes that follow from it."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from .._data import Data
from .._pending import Pending
from .._rankfold import OjaRule, OjaSummary
from .._values import FINITE
from .attributes import scaled_attributes
from .spectrum import Axes


class StreamSettings(NamedTuple):
    """What the first batch freezes. Plain values only, so that a saved model can hold them."""

    n_features: int
    n_components: int
    scale: str | None
    decay: float
    seed: int
    block_rows: int
    dtype: str

    def rule(self) -> OjaRule:
        return OjaRule(self.n_features, self.n_components, self.scale, self.decay, self.seed)


@dataclass(frozen=True)
class OjaStream:
    """Each batch gives a new stream; reading one changes nothing that later batches see."""

    settings: StreamSettings
    #: Of all the full blocks.
    summary: OjaSummary | None = None
    pending: Pending = field(default_factory=Pending)
    #: The fitted attributes, once they have been read or set.
    attributes: dict[str, Any] = field(default_factory=dict)

    def rows(self) -> int:
        return self.pending.count + (0 if self.summary is None else self.summary.rows)

    def fed(self, data: Data, first_row: int = 0) -> "OjaStream":
        """The stream after the rows of `data`."""
        pending, summary, rule = self.pending, self.summary, self.settings.rule()
        for start, block in data.numbered_blocks(first_row):
            FINITE.survey(block, first_row=start)
            pending, summary = pending.feed(
                block,
                self.settings.block_rows,
                summary,
                lambda summary, rows: rule.absorb(summary, rows, data.threads),
            )
        return OjaStream(self.settings, summary, pending)

    def whole_summary(self, threads: int) -> OjaSummary:
        """The summary of every row, the waiting ones too."""
        if self.pending.count == 0 and self.summary is not None:
            return self.summary
        rows = self.pending.matrix(self.settings.n_features, threads)
        return self.settings.rule().absorb(self.summary, rows, threads)

    def is_short(self) -> bool:
        """Whether the rows so far all wait, and are so few that they are best read as they are."""
        fewest, most = self.settings.n_components, self.settings.rule().most_held
        return self.summary is None and fewest <= self.pending.count <= most

    def summary_to_read(self, threads: int) -> OjaSummary:
        """As `whole_summary`, but for a short stream in a form that no stream can go on from."""
        if not self.is_short():
            return self.whole_summary(threads)
        rows = self.pending.matrix(self.settings.n_features, threads)
        return self.settings.rule().hold(rows, threads)

    def merged(self, other: "OjaStream", *, is_later: bool, threads: int) -> "OjaStream":
        """Both streams as one. If `is_later`, the rows of `other` age those of this one."""
        summaries = self.whole_summary(threads), other.whole_summary(threads)
        return OjaStream(self.settings, self.settings.rule().merge(*summaries, is_later, threads))

    def read(self, threads: int) -> dict[str, Any]:
        """The fitted attributes, which are worked out when first asked for."""
        if not self.attributes:
            summary = self.summary_to_read(threads)
            axes = Axes.of(self.settings.rule().spectrum(summary, threads))
            self.attributes.update(self.describe(summary, axes))
        return self.attributes

    def describe(self, summary: OjaSummary, axes: Axes) -> dict[str, Any]:
        moments, gains = summary.moments(), self.settings.rule().gains(summary)
        degrees = moments.weight[0] - summary.squared_weight / moments.weight[0]
        return scaled_attributes(
            axes, moments, gains, (summary.rows, degrees), np.dtype(self.settings.dtype)
        )

    def with_attributes(self, attributes: dict[str, Any]) -> "OjaStream":
        return replace(self, attributes=attributes)
