"""Pictures of how well a fit did."""

from typing import TYPE_CHECKING

import numpy as np

from .._core.axes import axes_or_new, whole_numbers
from .._estimators.base import Estimator
from .._estimators.nmf.rank_selection import RankSelection
from ._model import attribute

if TYPE_CHECKING:
    from matplotlib.axes import Axes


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
    curve = attribute(model, "loss_curve_", "Pass an NMF that was fitted to data.")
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
    shares = attribute(model, "explained_variance_ratio_", "Pass a PCA, OjaPCA or TruncatedSVD.")
    ax = axes_or_new(ax)
    ax.bar(np.arange(len(shares)), shares, label="Each")
    ax.plot(np.cumsum(shares), color="C1", marker=".", label="Cumulative")
    ax.set(xlabel="Component", ylabel="Share of the variance")
    ax.legend(frameon=False)
    whole_numbers(ax)
    return ax


def rank_curve(selection: RankSelection, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the held-out loss against the rank, and mark the best rank.

    The bars are one standard error of each rank's gap to the lowest loss, and a band covers
    the ranks that the data cannot tell apart. If `select_rank` was asked for a consensus, its
    stability and error are drawn too, against scales on the right.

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
