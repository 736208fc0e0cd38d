"""An interval for each component and feature, and its picture."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..._core.axes import axes_or_new
from ..._core.text import PLAIN, WARNING, shortened
from ..._core.types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: More features than this have no room for their names.
MOST_BARS = 60
#: A row is 1 high, and has its title in the rest of this.
PITCH = 1.45
#: Of a logarithmic scale.
DECADES = 6
AXIS_LABELS = {
    "components": "Weight",
    "contributions": "Mean contribution",
    "shares": "Share of the feature (per cent)",
}


class Interval(NamedTuple):
    estimate: Array
    low: Array
    high: Array

    @classmethod
    def around(
        cls, estimate: Array, resampled: Array, level: float, most: float = math.inf
    ) -> "Interval":
        """The span of the percentile interval and of its mirror image, the basic interval.

        The bounds at zero bias a factorization, in a direction that the refits need not share.
        Either interval alone then misses the truth too often, each on its own side.
        """
        tail = (1 - level) / 2
        # These quantiles have that share of further refits beyond them, however few there are.
        low, high = np.quantile(resampled, [tail, 1 - tail], axis=0, method="weibull")
        reach = np.maximum(high - estimate, estimate - low)
        return cls(estimate, np.maximum(estimate - reach, 0), np.minimum(estimate + reach, most))


def draw_intervals(
    ax: "Axes | None",
    interval: Interval,
    quantity: str,
    rows: Sequence[tuple[str, float, bool]],
    features: Array | None,
    x: Array | None,
) -> "Axes":
    """`rows` has each component's name, its support and whether it has few samples."""
    n_features = interval.estimate.shape[1]
    has_bars, places = (
        x is None and n_features <= MOST_BARS,
        np.arange(n_features) if x is None else x,
    )
    size = (max(6.4, 1.2 + 0.2 * n_features) if has_bars else 7.5, 1.6 + 1.05 * len(rows))
    ax, ticks = axes_or_new(ax, size), {}
    for place, a in enumerate(sorted(range(len(rows)), key=lambda a: rows[a][2])):
        (name, support, is_few), base = rows[a], -PITCH * place
        (estimate, low, high), marks = _heights(interval, a, quantity)
        ticks.update({base + height: text for height, text in marks.items()})
        colour = "0.6" if is_few else f"C{a % 10}"
        if has_bars:
            ax.bar(places, estimate, bottom=base, color=colour, alpha=0.55)
            ax.vlines(places, base + low, base + high, "0.1", linewidth=1.2)
        else:
            ax.fill_between(places, base + low, base + high, fc=colour, alpha=0.35)
            ax.plot(places, base + estimate, color=colour, linewidth=1)
        title = f"{shortened(name)}: came back in {support:.0%}" + ", of few samples" * bool(is_few)
        style = {"size": "small", "weight": "bold", **(WARNING if is_few else PLAIN)}
        ax.text(0.01, base + 1.08, title, transform=ax.get_yaxis_transform(), **style)
    ax.set_yticks(list(ticks), list(ticks.values()), size="x-small")
    ax.set(ylim=(-PITCH * (len(rows) - 1), PITCH - 0.1), ylabel=AXIS_LABELS[quantity], xmargin=0.01)
    ax.grid(axis="y", color="0.9")
    ax.set_axisbelow(True)
    if has_bars:
        texts = [shortened(str(name)) for name in (places if features is None else features)]
        ax.set_xticks(places, texts, rotation=0 if features is None else 90, size="small", **PLAIN)
    if x is None and not (has_bars and features is not None):
        ax.set_xlabel("Feature")
    return ax


def _heights(interval: Interval, a: int, quantity: str) -> tuple[Array, dict[float, str]]:
    """Row `a` of the interval on a scale from 0 to 1, and the marks of that scale."""
    values = np.array([part[a] for part in interval])
    if quantity == "contributions":
        top = math.ceil(math.log10(interval.high.max() or 1))
        logs = np.log10(np.maximum(values, 10.0 ** (top - DECADES)))
        marks = {
            1 - down / DECADES: f"{10.0 ** (top - down):g}" for down in range(0, DECADES + 1, 2)
        }
        return 1 + (logs - top) / DECADES, marks
    if quantity == "shares":
        return values, {0: "0", 0.5: "50", 1: "100"}
    peak = values.max() or 1
    return values / peak, {0: "0", 1: f"{peak:.2g}"}
