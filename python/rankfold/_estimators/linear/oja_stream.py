"""The state of an `OjaPCA`, and the fitted attributes that follow from it."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from ..._core.data import Data, InMemory
from ..._core.types import Array
from ..._input.values import FINITE
from ..._rankfold import Matrix, OjaRule, OjaSummary
from ..stream_state import Stream
from .attributes import scaled_attributes
from .signs import note_of, oriented, rows_to_next_note
from .spectrum import Axes

#: A read takes in the waiting rows up to a multiple of each of these in turn, and leaves what it
#: got for the next read. So it seldom goes over many rows, and its bits follow from the rows alone.
STRIDES = (1024, 256, 64, 1)
#: A whole covariance of more columns is too large to keep a copy for each stride.
WIDEST_IN_STEPS = 1024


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
class OjaStream(Stream):
    settings: StreamSettings
    #: Of all the full blocks.
    summary: OjaSummary | None = None
    #: The components as last noted, whose signs the later ones keep.
    noted: Array | None = None
    #: `STRIDES`, unless the waiting rows came from a file, whose results were read in one.
    strides: tuple[int, ...] = STRIDES
    #: What the last read got, by the count of waiting rows that each summary covers.
    steps: dict[int, OjaSummary] = field(default_factory=dict)

    def rows(self) -> int:
        return self.pending.count + (0 if self.summary is None else self.summary.rows)

    def fed(self, data: Data) -> "OjaStream":
        stream, settings, threads = self, self.settings, data.threads
        if self.noted is None and self.rows() > 1:
            stream = self._noting(threads)
        for first_row, block in data.numbered_blocks():
            FINITE.checked_statistics(block, first_row=first_row)
            start, end = 0, block.shape[0]
            while start < end:
                due = start + rows_to_next_note(stream.rows(), settings.decay, settings.block_rows)
                stream, start = stream.followed_by(block.rows(start, min(due, end))), due
                if due <= end:
                    stream = stream._noting(threads)
        return stream

    def fed_at_once(self, data: Data, first_row: int = 0) -> "OjaStream":
        """As `fed`, for a fit: nobody sees its components on the way, so none are noted."""
        stream = self
        for start, block in data.numbered_blocks(first_row):
            FINITE.checked_statistics(block, first_row=start)
            stream = stream.followed_by(block)
        return stream

    def followed_by(self, rows: InMemory) -> "OjaStream":
        stream = super().followed_by(rows)
        # A copy of the model may go on from this stream with other rows.
        vars(stream)["steps"] = dict(stream.steps)
        return stream

    def flushed(self, threads: int) -> "OjaStream":
        # An older note, set beside the summary, would tell of the few rows between the two.
        return super().flushed(threads)._noting(threads) if self.pending.count else self

    def whole_summary(self, threads: int) -> OjaSummary:
        """The summary of every row, the waiting ones too."""
        summary = super().flushed(threads).summary
        assert summary is not None, "a stream is read only after its first row"
        return summary

    def is_short(self) -> bool:
        """Whether the rows so far all wait, and are so few that they are best read as they are."""
        fewest, most = self.settings.n_components, self.settings.rule().most_held
        return self.summary is None and fewest <= self.pending.count <= most

    def summary_to_read(self, threads: int) -> OjaSummary:
        """As `whole_summary`, but for a short stream in a form that no stream can go on from."""
        rule, summary = self.settings.rule(), self.summary
        if self.is_short():
            return rule.hold(self.pending.matrix(threads), threads)
        if summary is None or (summary.is_whole and self.settings.n_features > WIDEST_IN_STEPS):
            return self.whole_summary(threads)
        start, known = 0, dict(self.steps)
        self.steps.clear()
        for stride in self.strides:
            if (stop := self.pending.count // stride * stride) > start:
                summary = known.get(stop) or rule.absorb(
                    summary, self.pending.rows(start, stop, threads), threads
                )
                self.steps[stop], start = summary, stop
        return summary

    def joined(self, other: "OjaStream", *, is_later: bool, threads: int) -> "OjaStream":
        """Both streams as one. If `is_later`, the rows of `other` age those of this one."""
        summaries = self.whole_summary(threads), other.whole_summary(threads)
        return OjaStream(self.settings, self.settings.rule().merge(*summaries, is_later, threads))

    def merged(self, other: "OjaStream", threads: int) -> "OjaStream":
        """Both streams as one, ending at the same time, with the signs of this one."""
        mine = self.flushed(threads) if self.pending.count else self._noting(threads)
        both = mine.joined(other, is_later=False, threads=threads)
        return replace(both, noted=mine.noted)._noting(threads)

    def describe(self, summary: OjaSummary, axes: Axes) -> dict[str, Any]:
        moments, gains = summary.moments(), self.settings.rule().gains(summary)
        degrees = moments.weight[0] - summary.squared_weight / moments.weight[0]
        return scaled_attributes(
            axes, moments, gains, (summary.rows, degrees), np.dtype(self.settings.dtype)
        )

    def _attributes(self, threads: int) -> dict[str, Any]:
        summary = self.summary_to_read(threads)
        return self.describe(summary, self._axes(summary, threads))

    def _axes(self, summary: OjaSummary, threads: int) -> Axes:
        return oriented(Axes.of(self.settings.rule().spectrum(summary, threads)), self.noted)

    def _noting(self, threads: int) -> "OjaStream":
        """The stream with its present components noted."""
        stream, count = self, min(self.settings.n_components, self.rows())
        # Few rows have few components, which are much cheaper to find than a full set.
        fewer = replace(self, settings=self.settings._replace(n_components=count))
        if fewer.is_short():
            stream = fewer
        axes = stream._axes(stream.summary_to_read(threads), threads)
        return replace(self, noted=note_of(axes.vectors[:count]))

    def _absorbed(self, block: Matrix, threads: int) -> "OjaStream":
        summary = self.settings.rule().absorb(self.summary, block, threads)
        return OjaStream(self.settings, summary, self.noted)
