"""The result of `select_rank`: its table and its picture."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..._core.axes import axes_or_new, whole_numbers
from ..._core.table import lines_of
from ..._core.types import Array
from ..._storage import storable
from ..result import Result
from .rank_rule import Curve

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: A choice is steady if at least this share of other splits would make it too.
STEADY = 0.9
FORMATS = {
    "held_out_loss": ".6g",
    "standard_error": ".2g",
    "training_error": ".6g",
    "stability": ".3f",
    "consensus_error": ".6g",
}


@storable()
@dataclass(frozen=True, eq=False, repr=False)
class RankSelection(Result):
    """What `select_rank` found. Print it to see the table.

    Attributes
    ----------
    best_rank : int
        The smallest rank whose held-out loss is within one standard error of the lowest and at
        most twice it, or negligibly above it: by under 2% of that loss and under 1% of the fall
        to it from the first rank, or by under 0.01% of that fall.
    tied_ranks : tuple of two ints
        The least and the greatest rank that the data cannot tell from the one of lowest loss:
        the same rule, with two standard errors.
    table : dict of ndarray
        Columns with an entry for each rank, which ``pandas.DataFrame(table)`` accepts.

        - "rank", in rising order.
        - "held_out_loss": the mean loss of a hidden entry.
        - "standard_error": of the gap between that loss and the lowest, on the same entries.
        - "training_error": the fits' mean `reconstruction_err_`, which falls with the rank.

        With ``consensus``, a `ConsensusNMF` of all the rows adds three more.

        - "stability": the mean of its `stability_`.
        - "consensus_error": its `reconstruction_err_`.
        - "few_samples": how many of its components are flagged by `few_samples_`.
    n_folds : int
        How many times a fifth of the rows was held out.
    steadiness : float or None
        An estimate of the chance that another seed gives the same `best_rank`. None with fewer
        than five folds.

    Examples
    --------
    >>> import numpy as np
    >>> from rankfold import select_rank
    >>> X = np.random.default_rng(0).poisson(np.kron(np.eye(2), np.full((30, 20), 9)))
    >>> select_rank(X, [1, 2, 3], random_state=0).table["rank"]
    array([1, 2, 3])
    """

    best_rank: int
    table: dict[str, Array]
    n_folds: int
    steadiness: float | None = None

    @property
    def tied_ranks(self) -> tuple[int, int]:
        places = Curve(self.table["held_out_loss"], self.table["standard_error"]).ties(2)
        least, greatest = self.table["rank"][places[[0, -1]]].tolist()
        return least, greatest

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the evidence for each rank, as `rankfold.plot.rank_curve` does.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            By default, those of a new figure.

        Returns
        -------
        matplotlib.axes.Axes

        Examples
        --------
        >>> import numpy as np
        >>> from rankfold import select_rank
        >>> X = np.random.default_rng(0).poisson(np.kron(np.eye(2), np.full((30, 20), 9)))
        >>> ax = select_rank(X, [1, 2, 3], random_state=0).plot()
        """
        table, best, (least, greatest) = self.table, self.best_rank, self.tied_ranks
        ax = axes_or_new(ax, (8.0, 4.8) if "stability" in table else None)
        ranks, losses, errors = table["rank"], table["held_out_loss"], table["standard_error"]
        keys: list[Any] = [
            ax.errorbar(ranks, losses, errors, marker="o", ms=4, label="Held-out loss")
        ]
        ax.axvline(best, color="0.3", linestyle="--", zorder=0)
        if least < greatest:
            band = f"Not told apart: {least} to {greatest}"
            keys.append(ax.axvspan(least, greatest, color="0.92", zorder=-1, label=band))
        ax.set(xlabel="Rank", ylabel="Held-out loss per entry", title=f"Best rank: {best}")
        whole_numbers(ax)
        if "stability" in table:
            keys += self._plot_consensus(ax)
        if len(keys) > 1:
            below: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.13)}
            ax.legend(handles=keys, ncols=3, frameon=False, fontsize="small", **below)
        return ax

    def _plot_consensus(self, ax: "Axes") -> list[Any]:
        """Each curve against a scale of its own, on the right."""
        table, keys = self.table, []
        curves = [("consensus_error", "C2", "^", 55), ("stability", "C1", "s", 0)]
        for column, colour, marker, offset in curves:
            twin, label = ax.twinx(), column.replace("_", " ").capitalize()
            keys += twin.plot(
                table["rank"], table[column], colour, marker=marker, ms=4, label=label
            )
            twin.spines["right"].set_position(("outward", offset))
            twin.set_ylabel(label, color=colour)
            twin.tick_params(axis="y", colors=colour)
        if (has_few := table["few_samples"] > 0).any():
            points = table["rank"][has_few], table["stability"][has_few]
            label = "With components of few samples"
            keys += twin.plot(*points, "o", ms=10, mfc="none", mec="firebrick", label=label)
        return list(keys)

    def __repr__(self) -> str:
        lines, ranks = lines_of(self.table, FORMATS), self.table["rank"].tolist()
        lines[1 + ranks.index(self.best_rank)] += "  <- best_rank"
        least, greatest = self.tied_ranks
        if least < greatest:
            lines.append(f"The data cannot tell ranks {least} to {greatest} apart.")
        if self.steadiness is not None and self.steadiness < STEADY:
            lines.append(f"About {1 - self.steadiness:.0%} of seeds would choose another rank.")
        if ranks[0] < ranks[-1] == self.best_rank:
            lines.append("The best rank is the largest that was tried: a larger may be better.")
        elif 1 < self.best_rank == ranks[0] < ranks[-1]:
            lines.append("The best rank is the smallest that was tried: a smaller may be better.")
        return "\n".join(lines)
