"""Pictures of the components themselves."""

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from .._core.axes import axes_or_new
from .._core.params import ParameterError, integer
from .._core.text import LONGEST_NAME, PLAIN, shortened
from .._core.types import Array, MatrixLike
from .._estimators.base import Estimator
from ._model import Choice, chosen_components, label_of, set_ticks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: The colours of positive and of negative weights, and of a component of few samples.
POSITIVE, NEGATIVE, DOUBTFUL = "C0", "C3", "0.6"


def top_features(
    model: Estimator,
    n: int = 10,
    *,
    names: Iterable[str] | None = None,
    components: Choice = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a panel for each component, with its leading features as named bars.

    A bar's length is its share of the panel's largest absolute weight. Negative weights are red,
    and a legend then says so. A component of few samples is grey.

    Parameters
    ----------
    model : estimator
        Fitted.
    n : int, default=10
        How many features to show for each component.
    names : sequence of length n_features, optional
        The features' names, if the data had none, such as a vectorizer's words.
    components : int, str or an iterable of them, optional
        Which components to show, by number or name. By default, all.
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
    chosen, _ = chosen_components(model, components)
    leading = model.top_features(n, names)
    rows, columns = _grid(len(chosen), 5)
    pitch = len(leading[0]) + 2
    titles = [label_of(model, a, "Component ") for a in chosen]
    longest = max(len(name) for a in chosen for name, _ in leading[a])
    longest = max(longest, *(len(title.text) - 2 for title in titles))
    is_signed = any(weight < 0 for a in chosen for _, weight in leading[a])
    width = max(1.6, 0.4 + 0.085 * min(longest, LONGEST_NAME + 15))
    ax = axes_or_new(ax, (max(width * columns, 3.0), 0.2 * (pitch * rows + 1 + is_signed)))
    for place, (a, title) in enumerate(zip(chosen, titles, strict=True)):
        left, top = place % columns, place // columns * pitch
        labels, weights = zip(*leading[a], strict=True)
        heights = range(top + 1, top + 1 + len(labels))
        lengths = 0.92 * np.abs(weights) / (abs(weights[0]) or 1)
        colours = [DOUBTFUL if title.warning else NEGATIVE if w < 0 else POSITIVE for w in weights]
        ax.barh(heights, lengths, left=left, height=0.85, color=colours, alpha=0.35)
        ax.text(left, top, title.text, va="center", size="small", weight="bold", **title.style)
        for name, height, weight in zip(labels, heights, weights, strict=True):
            # A feature of no weight leads only by its place among the columns.
            if weight != 0:
                ax.text(left + 0.02, height, shortened(name), va="center", size="small", **PLAIN)
    if is_signed:
        _add_legend_of_signs(ax, POSITIVE, NEGATIVE, 0.35)
    ax.set(xlim=(0, columns), ylim=(rows * pitch - 1, -1))
    ax.set_axis_off()
    return ax


def component_images(
    model: Estimator,
    shape: tuple[int, int],
    *,
    components: Choice = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the components as a sheet of images, each scaled to its largest absolute value.

    Zero is white. Non-negative components are drawn in grey, and others in red and blue,
    with a legend.

    Parameters
    ----------
    model : estimator
        Fitted to flattened images.
    shape : tuple of two ints
        An image's height and width.
    components : int, str or an iterable of them, optional
        Which components to show, by number or name. By default, all.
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
    chosen, values = chosen_components(model, components)
    is_pair = np.shape(shape) == (2,) and all(map(integer(1).accepts, shape))
    if not is_pair or math.prod(shape) != values.shape[1]:
        raise ParameterError(
            f"shape must be a height and a width whose product is {values.shape[1]}, the number "
            f"of features. Got {shape!r} instead."
        )
    rows, columns = _grid(len(chosen), max(6, math.isqrt(len(chosen))))
    height, width = np.divide(shape, max(shape))
    colours, least = ("RdBu", -1) if values.min() < 0 else ("gray_r", 0)
    # Room for a gutter beside each image and for its number above.
    across, down = width + 0.08, height + 0.2
    ax = axes_or_new(ax, (1.3 * across * columns + 0.2, 1.3 * down * rows + 0.2 - 0.3 * least))
    for place, (a, component) in enumerate(zip(chosen, _peak_scaled(values), strict=True)):
        left, top = place % columns * across, place // columns * down
        box, image = (left, left + width, top + height, top), component.reshape(shape)
        ax.imshow(image, colours, vmin=least, vmax=1, origin="upper", extent=box)
        ax.fill(
            np.take(box, [0, 1, 1, 0]), np.take(box, [2, 2, 3, 3]), fill=False, ec="0.7", lw=0.5
        )
        label = label_of(model, a)
        size = min(8.5, 170 * across / len(label.text))
        ax.text(left, top - 0.02, label.text, va="bottom", size=size, **label.style)
    if least < 0:
        palette = ax.images[-1].get_cmap()
        _add_legend_of_signs(ax, palette(0.85), palette(0.15), 1.0)
    ax.set(xlim=(-0.04, columns * across - 0.04), ylim=(rows * down - 0.16, -0.2))
    ax.set_axis_off()
    return ax


def component_spectra(
    model: Estimator,
    x: MatrixLike = None,
    *,
    components: Choice = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the components as curves, one below another, each scaled to its largest value.

    Parameters
    ----------
    model : estimator
        Fitted to spectra or other ordered features.
    x : array of shape (n_features,), optional
        Each feature's place on the axis, such as its wavelength. By default, its index.
    components : int, str or an iterable of them, optional
        Which components to show, by number or name. By default, all.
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
    chosen, values = chosen_components(model, components)
    places = np.arange(values.shape[1]) if x is None else np.asarray(x, dtype=np.float64)
    if places.shape != values.shape[1:]:
        raise ValueError(f"x has shape {places.shape}, but there are {values.shape[1]} features.")
    ax = axes_or_new(ax, (6.4, max(3.0, 0.8 + 0.4 * len(chosen))))
    baselines = -np.arange(len(chosen)) * (2.1 if values.min() < 0 else 1.1)
    labels, is_signed = [label_of(model, a) for a in chosen], values.min() < 0
    for baseline, component, label in zip(baselines, _peak_scaled(values), labels, strict=True):
        colour = DOUBTFUL if label.warning else "0.25" if is_signed else None
        (line,) = ax.plot(places, baseline + component, linewidth=1, color=colour)
        above = POSITIVE if is_signed else line.get_color()
        for side, fill in ((component >= 0, above), (component < 0, NEGATIVE)):
            curve = baseline + component
            ax.fill_between(places, baseline, curve, side, True, fc=fill, alpha=0.25)
    if is_signed:
        _add_legend_of_signs(ax, POSITIVE, NEGATIVE, 0.25)
    set_ticks(ax.yaxis, baselines, labels)
    ax.set(xlabel="Feature" if x is None else "", ylabel="Component")
    ax.margins(x=0, y=0.02)
    return ax


def _add_legend_of_signs(ax: "Axes", positive: Any, negative: Any, alpha: float) -> None:
    from matplotlib.patches import Patch

    keys = [Patch(fc=colour, alpha=alpha) for colour in (positive, negative)]
    place: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0}
    ax.legend(keys, ["Positive", "Negative"], ncols=2, frameon=False, fontsize="small", **place)


def _grid(count: int, most_columns: int) -> tuple[int, int]:
    """Rows and columns for `count` panels, with the last row as full as it can be."""
    rows = math.ceil(count / most_columns)
    return rows, math.ceil(count / rows)


def _peak_scaled(values: Array) -> Array:
    peaks = np.abs(values).max(axis=1, keepdims=True)
    return values / np.where(peaks > 0, peaks, 1)
