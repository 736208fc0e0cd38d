"""Pictures of how far the runs of a consensus agree."""

import math
from collections import Counter
from collections.abc import Iterable
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from .._core.axes import axes_or_new
from .._core.params import NONE, check_parameters, number
from .._core.text import PLAIN
from .._core.types import Array
from .._estimators.base import Estimator
from .._estimators.nmf.consensus_match import cosines_of, match_runs
from .._estimators.nmf.consensus_runs import Runs
from .._estimators.nmf.consensus_samples import tree_order
from ._model import attribute, chosen_components, label_of, set_ticks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: More sample labels than this would overlap.
MOST_LABELS = 60
#: A heat map has no more rows than a screen or a page can show.
MOST_SAMPLES = 2000


def run_clustergram(
    model: Estimator, outlier_distance: float | None = None, *, ax: "Axes | None" = None
) -> "Axes":
    """Draw the distances between the components of all the runs, grouped by their consensus.

    A component that every run found is a dark block. Within a block the versions go from the
    nearest to the furthest, and red marks beside it are the outliers. The histogram shows each
    version's distance from its component: a gap in it is the place for `outlier_distance`.

    Parameters
    ----------
    model : ConsensusNMF
        Fitted.
    outlier_distance : float, optional
        The cut to show. By default, the model's.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from rankfold import ConsensusNMF, plot
    >>> model = ConsensusNMF(2, n_runs=5, random_state=0).fit([[3, 4, 0], [0, 0, 2], [6, 8, 0]])
    >>> plot.run_clustergram(model).get_title()
    '5 runs: 0 of 10 versions are outliers'
    """
    chosen, components = chosen_components(model, None)
    runs, name = Runs.kept_by(model).first_minima, "outlier_distance"
    check_parameters("run_clustergram", {name: outlier_distance}, {name: number(0) | NONE})
    cut = model.outlier_distance if outlier_distance is None else outlier_distance
    (n_runs, k, _), (places, distances) = runs.shape, match_runs(components, runs)
    nearest = distances.argsort(axis=1, kind="stable")
    versions = runs[nearest.ravel(), np.take_along_axis(places, nearest, axis=1).ravel()]
    outliers = np.flatnonzero(np.sort(distances, axis=1) > cut)

    ax = axes_or_new(ax, (10.0, 5.8))
    between = np.sqrt(2 - 2 * cosines_of(versions))
    image = ax.imshow(between, "Blues_r", origin="upper", vmin=0, vmax=math.sqrt(2), aspect="auto")
    count = len(versions)
    ax.barh(outliers, 0.02 * count, 1.0, 1.005 * count - 0.5, color="C3")
    centres = n_runs * (np.arange(k) + 0.5) - 0.5
    set_ticks(ax.yaxis, centres, [label_of(model, a) for a in chosen])
    ax.set_xticks(centres, [str(a) for a in chosen], size="small")
    # The axes reach past the matrix, to hold the histogram and the colour bar.
    ax.set(xlim=(-0.5, 1.6 * count - 0.5), ylim=(count - 0.5, -0.5), frame_on=False)
    ax.set_xlabel("The runs' versions of each component", x=0.31)
    ax.set_title(f"{n_runs} runs: {len(outliers)} of {count} versions are outliers", x=0.31)

    histogram = ax.inset_axes((0.73, 0.45, 0.27, 0.55))
    histogram.hist(distances.ravel(), 40, range=(0, math.sqrt(2)), color="0.5")
    histogram.axvline(cut, color="C3", linestyle="--", label=f"Cut at {cut:g}")
    histogram.set(xlabel="Distance from the consensus", ylabel="Versions")
    histogram.legend(frameon=False, fontsize="small")
    bar = ax.inset_axes((0.73, 0.15, 0.27, 0.035))
    ax.figure.colorbar(image, bar, orientation="horizontal", label="Distance between versions")
    return ax


def consensus_heatmap(
    model: Estimator, labels: Iterable[object] | None = None, *, ax: "Axes | None" = None
) -> "Axes":
    """Draw the samples' consensus matrix, ordered by its tree so that clusters are blocks.

    Of more than 2,000 samples, an evenly spaced share of that order is drawn.

    Parameters
    ----------
    model : ConsensusNMF
        Fitted with ``consensus_matrix=True``.
    labels : sequence of length n_samples, optional
        The samples' names or classes. Up to 60 are written beside their rows. With more, each
        stretch of rows gets the label that most of them have, if there is one.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from rankfold import ConsensusNMF, plot
    >>> X = [[3, 4, 0], [0, 0, 2], [6, 8, 0], [0, 0, 5]]
    >>> model = ConsensusNMF(2, consensus_matrix=True, random_state=0).fit(X)
    >>> plot.consensus_heatmap(model, ["a", "b", "a", "b"]).get_title()
    'Cophenetic correlation 1.000'
    """
    matrix = attribute(model, "consensus_matrix_", "Fit ConsensusNMF(consensus_matrix=True).")
    names = None if labels is None else np.array([str(label) for label in labels])
    if names is not None and len(names) != len(matrix):
        raise ValueError(f"labels has {len(names)} entries, but there are {len(matrix)} samples.")
    order = tree_order(matrix)[:: math.ceil(len(matrix) / MOST_SAMPLES)]
    ax = axes_or_new(ax, (7.0, 5.8))
    image = ax.imshow(matrix[np.ix_(order, order)], "Blues", vmin=0, vmax=1, origin="upper")
    ax.figure.colorbar(image, ax=ax, shrink=0.8, label="Share of runs in the same cluster")
    ax.set(xticks=[], yticks=[], xlabel="Samples")
    ax.set_title(f"Cophenetic correlation {model.cophenetic_correlation_:.3f}")
    if names is not None:
        ax.set_yticks(*_label_ticks(names[order]), size="x-small", **PLAIN)
    return ax


def _label_ticks(names: Array) -> tuple[list[float], list[str]]:
    """Every row's name if all fit. Else one for each stretch of rows that mostly share it."""
    rows = np.arange(len(names))
    if len(names) <= MOST_LABELS:
        return [float(row) for row in rows], names.tolist()

    def majority(band: Array) -> str | None:
        ((name, count),) = Counter(names[band].tolist()).most_common(1)
        return name if 2 * count > len(band) else None

    places, texts = [], []
    for name, bands in groupby(np.array_split(rows, MOST_LABELS // 2), majority):
        if name is not None:
            places.append(float(np.concatenate(list(bands)).mean()))
            texts.append(name)
    return places, texts
