"""Pictures of W."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from .._core.axes import axes_or_new
from .._core.text import PLAIN, shortened
from .._core.types import Array, MatrixLike
from .._estimators.base import Estimator
from .._input.labels import as_labels
from .._input.names import names_of
from .._input.read import as_factor
from .._input.values import NON_NEGATIVE
from ._model import Choice, chosen_components, label_of, set_ticks

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: With more groups than this, their labels and figures would overlap.
MOST_GROUPS = 80


def usage_by_group(
    model: Estimator,
    W: MatrixLike,
    groups: Iterable[object],
    *,
    components: Choice = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw how much each group of samples uses each component, as a heat map.

    Each row of W is divided by its sum, and a group's figure is the mean of these shares. Rows
    of zeros are left out.

    Parameters
    ----------
    model : NMF or another non-negative model
        Fitted. It gives the components their labels.
    W : matrix of shape (n_samples, n_components)
        As `transform` gives it, or as shares.
    groups : sequence of length n_samples
        Each row's label, such as its cell type or its site. Categories keep their order.
    components : int, str or an iterable of them, optional
        Which components to show, by number or name. By default, all.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from rankfold import NMF, plot
    >>> model = NMF.from_components([[1, 1, 0], [0, 0, 2]])
    >>> ax = plot.usage_by_group(model, [[3, 1], [1, 1], [0, 2]], ["T", "T", "B"])
    >>> ax.images[0].get_array().tolist()
    [[0.0, 100.0], [62.5, 37.5]]
    """
    chosen, _ = chosen_components(model, components)
    names, columns = model.get_feature_names_out().tolist(), names_of(W)
    W = as_factor(W, "W")
    if W.shape[1] != len(names):
        raise ValueError(f"W has {W.shape[1]} columns, but the model has {len(names)} components.")
    NON_NEGATIVE.check_array(W, "W", model._threads())
    if columns is not None and set(columns) == set(names):
        W = W[:, [columns.tolist().index(name) for name in names]]
    labels, codes = _in_order(groups, len(W))
    totals = W.sum(axis=1, dtype=np.float64)
    rows = np.flatnonzero(totals)
    if len(rows) == 0:
        raise ValueError("W is full of zeros, so there is no usage to show.")
    shown, codes, sizes = np.unique(codes[rows], return_inverse=True, return_counts=True)
    sums = [np.bincount(codes, W[rows, a] / totals[rows]) for a in chosen]
    means = 100 * np.column_stack(sums) / sizes[:, None]

    texts = [f"{shortened(str(labels[g]))} ({n:,})" for g, n in zip(shown, sizes, strict=True)]
    ticks = [label_of(model, a) for a in chosen]
    longest = max(len(tick.text) for tick in ticks)
    width = 1.8 + 0.075 * max(map(len, texts)) + 0.4 * len(chosen)
    ax = axes_or_new(ax, (width, 1.6 + 0.05 * longest + 0.25 * min(len(shown), MOST_GROUPS)))
    image = ax.imshow(means, "Blues", vmin=0, aspect="auto", origin="upper")
    ax.figure.colorbar(image, ax=ax, label="Mean usage (per cent)")
    slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if longest > 3 else {}
    set_ticks(ax.xaxis, np.arange(len(chosen)), ticks, **slant)
    step = -(-len(shown) // MOST_GROUPS)
    ax.set_yticks(range(0, len(shown), step), texts[::step], size="small", **PLAIN)
    ax.set(xlabel="Component", ylabel="Group (samples)")
    for row, column in np.argwhere(means >= 1) if step == 1 else ():
        colour = "white" if means[row, column] > 0.6 * means.max() else "black"
        figure = f"{means[row, column]:.0f}"
        ax.text(column, row, figure, ha="center", va="center", size="x-small", color=colour)
    return ax


def _in_order(groups: Iterable[object], n_rows: int) -> tuple[list[object], Array]:
    """The labels, as a categorical has them or else sorted, and each row's place among them."""
    names, codes = as_labels(groups, "groups", n_rows)
    categories = getattr(getattr(groups, "dtype", None), "categories", None)
    if categories is None:
        return names.tolist(), codes
    return list(categories), categories.get_indexer(names)[codes]
