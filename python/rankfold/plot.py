"""Pictures of a fit. They need matplotlib: ``pip install "rankfold[plot]"``.

Each function draws on the `ax` that it is given, or on a new figure, and returns the axes. Names
and labels are drawn as they are, never read as mathematics.
"""

import math
from collections import Counter
from collections.abc import Iterable
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from ._core.axes import axes_or_new, whole_numbers
from ._core.params import ParameterError, integer
from ._core.types import Array, MatrixLike
from ._estimators.base import Estimator
from ._estimators.nmf.consensus_samples import tree_order
from ._estimators.nmf.rank import RankSelection

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "component_images",
    "component_spectra",
    "consensus_heatmap",
    "explained_variance",
    "loss_curve",
    "rank_curve",
    "top_features",
]

#: Keeps matplotlib from reading a user's text as mathematics or TeX.
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
#: A longer name would run into the next panel.
_LONGEST_NAME = 50
#: More sample labels than this would overlap.
_MOST_LABELS = 60
#: A heat map has no more rows than a screen or a page can show.
_MOST_SAMPLES = 2000


def loss_curve(model: Estimator, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the error after each iteration.

    Parameters
    ----------
    model : NMF
        Fitted, or any model with a `loss_curve_`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from rankfold import NMF, plot
    >>> model = NMF(2, random_state=0).fit([[3, 4, 0], [6, 8, 1], [0, 1, 2]])
    >>> plot.loss_curve(model).get_xlabel()
    'Iteration'
    """
    curve = _attribute(model, "loss_curve_", "Pass an NMF that was fitted to data.")
    ax = axes_or_new(ax)
    # A solver that computes only its last error has a curve shorter than its run.
    last = model.n_iter_ if len(curve) == 1 else len(curve)
    ax.plot(np.arange(last - len(curve), last) + 1, curve, marker="." if len(curve) < 60 else None)
    ax.set(xlabel="Iteration", ylabel="Reconstruction error")
    whole_numbers(ax)
    return ax


def explained_variance(model: Estimator, *, ax: "Axes | None" = None) -> "Axes":
    """Draw each component's share of the variance as a bar, and their running sum as a line.

    Parameters
    ----------
    model : PCA, OjaPCA or TruncatedSVD
        Fitted.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from rankfold import PCA, plot
    >>> model = PCA(2).fit([[3, 4, 0], [6, 8, 1], [0, 1, 2]])
    >>> len(plot.explained_variance(model).patches)
    2
    """
    shares = _attribute(model, "explained_variance_ratio_", "Pass a PCA, OjaPCA or TruncatedSVD.")
    ax = axes_or_new(ax)
    ax.bar(np.arange(len(shares)), shares, label="Each")
    ax.plot(np.cumsum(shares), color="C1", marker=".", label="Cumulative")
    ax.set(xlabel="Component", ylabel="Share of the variance")
    ax.legend(frameon=False)
    whole_numbers(ax)
    return ax


def rank_curve(selection: RankSelection, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the held-out loss against the rank, and mark the best rank.

    The bars are one standard error of each rank's gap to the lowest loss.

    Parameters
    ----------
    selection : RankSelection
        What `select_rank` returned.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import numpy as np
    >>> from rankfold import plot, select_rank
    >>> X = np.random.default_rng(0).poisson(np.kron(np.eye(2), np.full((30, 20), 9)))
    >>> plot.rank_curve(select_rank(X, [1, 2, 3], random_state=0)).get_xlabel()
    'Rank'
    """
    if not isinstance(selection, RankSelection):
        raise TypeError(f"Pass the result of select_rank. Got {type(selection).__name__}.")
    return selection.plot(ax)


def top_features(
    model: Estimator,
    n: int = 10,
    *,
    names: Iterable[str] | None = None,
    components: int | Iterable[int] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a panel for each component, with its leading features as named bars.

    A bar's length is its share of the panel's largest absolute weight. Negative weights are red.

    Parameters
    ----------
    model : estimator
        Fitted.
    n : int, default=10
        How many features to show for each component.
    names : sequence of length n_features, optional
        The features' names, if the data had none, such as a vectorizer's words.
    components : int or iterable of int, optional
        Which components to show. By default, all.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from rankfold import NMF, plot
    >>> ax = plot.top_features(NMF.from_components([[0.0, 3.0, 1.0]]), 2)
    >>> [text.get_text() for text in ax.texts]
    ['Component 0', 'x1', 'x2']
    """
    chosen, _ = _chosen(model, components)
    leading = model.top_features(n, names)
    rows, columns = _grid(len(chosen), 5)
    pitch = len(leading[0]) + 2
    longest = max(len(name) for a in chosen for name, _ in leading[a])
    width = max(1.6, 0.4 + 0.085 * min(longest, _LONGEST_NAME))
    ax = axes_or_new(ax, (max(width * columns, 3.0), 0.2 * pitch * rows + 0.2))
    for place, a in enumerate(chosen):
        left, top = place % columns, place // columns * pitch
        labels, weights = zip(*leading[a], strict=True)
        heights = range(top + 1, top + 1 + len(labels))
        lengths = 0.92 * np.abs(weights) / (abs(weights[0]) or 1)
        colours = ["C0" if weight >= 0 else "C3" for weight in weights]
        ax.barh(heights, lengths, left=left, height=0.85, color=colours, alpha=0.35)
        ax.text(left, top, f"Component {a}", va="center", size="small", weight="bold")
        for name, height, weight in zip(labels, heights, weights, strict=True):
            # A feature of no weight leads only by its place among the columns.
            if weight != 0:
                ax.text(left + 0.02, height, _shortened(name), va="center", size="small", **_PLAIN)
    ax.set(xlim=(0, columns), ylim=(rows * pitch - 1, -1))
    ax.set_axis_off()
    return ax


def component_images(
    model: Estimator,
    shape: tuple[int, int],
    *,
    components: int | Iterable[int] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the components as a sheet of images, each scaled to its largest absolute value.

    Zero is white. Non-negative components are drawn in grey, and others in red and blue.

    Parameters
    ----------
    model : estimator
        Fitted to flattened images.
    shape : tuple of two ints
        An image's height and width.
    components : int or iterable of int, optional
        Which components to show. By default, all.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from rankfold import NMF, plot
    >>> model = NMF.from_components([[1, 0, 0, 1], [0, 1, 1, 0]])
    >>> len(plot.component_images(model, (2, 2)).images)
    2
    """
    chosen, values = _chosen(model, components)
    is_pair = np.shape(shape) == (2,) and all(map(integer(1).accepts, shape))
    if not is_pair or math.prod(shape) != values.shape[1]:
        raise ParameterError(
            f"shape must be a height and a width whose product is {values.shape[1]}, the number "
            f"of features. Got {shape!r} instead."
        )
    rows, columns = _grid(len(chosen), max(6, math.isqrt(len(chosen))))
    height, width = np.divide(shape, max(shape))
    # Room for a gutter beside each image and for its number above.
    across, down = width + 0.08, height + 0.2
    ax = axes_or_new(ax, (1.3 * across * columns + 0.2, 1.3 * down * rows + 0.2))
    colours, least = ("RdBu_r", -1) if values.min() < 0 else ("gray_r", 0)
    for place, (a, component) in enumerate(zip(chosen, _peak_scaled(values), strict=True)):
        left, top = place % columns * across, place // columns * down
        box, image = (left, left + width, top + height, top), component.reshape(shape)
        ax.imshow(image, colours, vmin=least, vmax=1, origin="upper", extent=box)
        ax.fill(
            np.take(box, [0, 1, 1, 0]), np.take(box, [2, 2, 3, 3]), fill=False, ec="0.7", lw=0.5
        )
        ax.text(left, top - 0.02, str(a), va="bottom", size="small")
    ax.set(xlim=(-0.04, columns * across - 0.04), ylim=(rows * down - 0.16, -0.2))
    ax.set_axis_off()
    return ax


def component_spectra(
    model: Estimator,
    x: MatrixLike = None,
    *,
    components: int | Iterable[int] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the components as curves, one below another, each scaled to its largest value.

    Parameters
    ----------
    model : estimator
        Fitted to spectra or other ordered features.
    x : array of shape (n_features,), optional
        Each feature's place on the axis, such as its wavelength. By default, its index.
    components : int or iterable of int, optional
        Which components to show. By default, all.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from rankfold import NMF, plot
    >>> model = NMF.from_components([[1, 3, 1, 0], [0, 0, 2, 1]])
    >>> len(plot.component_spectra(model, [400, 500, 600, 700]).lines)
    2
    """
    chosen, values = _chosen(model, components)
    places = np.arange(values.shape[1]) if x is None else np.asarray(x, dtype=np.float64)
    if places.shape != values.shape[1:]:
        raise ValueError(f"x has shape {places.shape}, but there are {values.shape[1]} features.")
    ax = axes_or_new(ax, (6.4, max(3.0, 0.8 + 0.4 * len(chosen))))
    baselines = -np.arange(len(chosen)) * (2.1 if values.min() < 0 else 1.1)
    for baseline, component in zip(baselines, _peak_scaled(values), strict=True):
        (line,) = ax.plot(places, baseline + component, linewidth=1)
        ax.fill_between(places, baseline, baseline + component, fc=line.get_color(), alpha=0.2)
    ax.set_yticks(baselines, [str(a) for a in chosen])
    ax.set(xlabel="Feature" if x is None else "", ylabel="Component")
    ax.margins(x=0, y=0.02)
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
    matrix = _attribute(model, "consensus_matrix_", "Fit ConsensusNMF(consensus_matrix=True).")
    names = None if labels is None else np.array([str(label) for label in labels])
    if names is not None and len(names) != len(matrix):
        raise ValueError(f"labels has {len(names)} entries, but there are {len(matrix)} samples.")
    order = tree_order(matrix)[:: math.ceil(len(matrix) / _MOST_SAMPLES)]
    ax = axes_or_new(ax, (7.0, 5.8))
    image = ax.imshow(matrix[np.ix_(order, order)], "Blues", vmin=0, vmax=1, origin="upper")
    ax.figure.colorbar(image, ax=ax, shrink=0.8, label="Share of runs in the same cluster")
    ax.set(xticks=[], yticks=[], xlabel="Samples")
    ax.set_title(f"Cophenetic correlation {model.cophenetic_correlation_:.3f}")
    if names is not None:
        ax.set_yticks(*_label_ticks(names[order]), size="x-small", **_PLAIN)
    return ax


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"


def _label_ticks(names: Array) -> tuple[list[float], list[str]]:
    """Every row's name if all fit. Else one for each stretch of rows that mostly share it."""
    rows = np.arange(len(names))
    if len(names) <= _MOST_LABELS:
        return [float(row) for row in rows], names.tolist()

    def majority(band: Array) -> str | None:
        ((name, count),) = Counter(names[band].tolist()).most_common(1)
        return name if 2 * count > len(band) else None

    places, texts = [], []
    for name, bands in groupby(np.array_split(rows, _MOST_LABELS // 2), majority):
        if name is not None:
            places.append(float(np.concatenate(list(bands)).mean()))
            texts.append(name)
    return places, texts


def _check_model(model: Estimator) -> None:
    if not isinstance(model, Estimator):
        raise TypeError(f"Pass a fitted rankfold estimator. Got {type(model).__name__}.")
    model._check_fitted()


def _attribute(model: Estimator, name: str, advice: str) -> Array:
    _check_model(model)
    if not hasattr(model, name):
        raise ValueError(f"This {type(model).__name__} has no {name}. {advice}")
    return np.asarray(getattr(model, name))


def _chosen(model: Estimator, components: Any) -> tuple[list[int], Array]:
    """The numbers and the values of the components to draw."""
    _check_model(model)
    values = model._components()
    if components is None:
        components = range(len(values))
    chosen = list(components) if np.iterable(components) else [components]
    if not chosen or not all(map(integer(0, len(values) - 1).accepts, chosen)):
        raise ParameterError(
            f"components must be one or more integers from 0 to {len(values) - 1}. "
            f"Got {components!r} instead."
        )
    return [int(a) for a in chosen], values[chosen]


def _grid(count: int, most_columns: int) -> tuple[int, int]:
    """Rows and columns for `count` panels, with the last row as full as it can be."""
    rows = math.ceil(count / most_columns)
    return rows, math.ceil(count / rows)


def _peak_scaled(values: Array) -> Array:
    peaks = np.abs(values).max(axis=1, keepdims=True)
    return values / np.where(peaks > 0, peaks, 1)
