"""From the held-out losses of several splits to a rank, and how sure that choice is."""

from typing import NamedTuple

import numpy as np

from ..._core.types import Array

#: The rows are dealt into this many folds.
FOLDS = 5
#: Losses within this share of the lowest tie with it. Noise that was clipped at zero, or does not
#: suit the loss, gives further components a gain that is consistent but this small.
TIE = 0.02
#: Bounds on that margin, as shares of the curve's whole fall. The upper matters where noise is
#: most of the loss. The lower matters where there is none, and only the solvers' tolerance is left.
LEAST_TIE, GREATEST_TIE = 1e-4, 0.01
#: How many times the folds are drawn again, to see how often the choice stays.
REDRAWS = 200


class Curve(NamedTuple):
    #: Each rank's mean loss for a hidden entry.
    means: Array
    #: The standard error of its gap to the lowest.
    errors: Array

    @classmethod
    def of(cls, losses: Array, entries: Array, *, are_folds: bool) -> "Curve":
        """`losses` has a row for each rank, and a column for each fold or each part of one fold.

        The columns differ far more than the ranks do, so the ranks are compared within each.
        """
        count, means = len(entries), losses.sum(axis=1) / entries.sum()
        lowest = np.argmin(means)
        surprises = (losses - losses[lowest]) - np.outer(means - means[lowest], entries)
        variances = np.sum(surprises**2, axis=1) / max(count - 1, 1) / entries.mean() ** 2
        # Folds share their training rows, so no number of them removes the chance in X itself
        # (Nadeau and Bengio 2003).
        shared = 1 / (FOLDS - 1) if are_folds else 0
        return cls(means, np.sqrt(variances * (1 / count + shared)))

    def ties(self, n_errors: float) -> Array:
        """The places whose gap to the lowest loss is negligible, or within so many errors."""
        gaps = self.means - self.means.min()
        negligible = np.clip(TIE * self.means.min(), LEAST_TIE * gaps[0], GREATEST_TIE * gaps[0])
        # A rank that went wild in one fold would otherwise tie by its own error.
        doubt = np.minimum(n_errors * self.errors, self.means.min())
        return np.flatnonzero(gaps <= np.maximum(doubt, negligible))

    def choice(self) -> int:
        """The one-standard-error rule."""
        return int(self.ties(1)[0])


class Scores(NamedTuple):
    """Of the folds so far."""

    #: Of shape (n_folds, n_ranks, n_parts).
    losses: Array
    #: How many entries were hidden, of shape (n_folds, n_parts).
    entries: Array

    def curve(self) -> Curve:
        losses, entries, are_folds = self._columns()
        return Curve.of(losses, entries, are_folds=are_folds)

    def steadiness(self, seed: int) -> float:
        """How often the same rank is chosen from folds that are drawn again from these."""
        losses, entries, are_folds = self._columns()
        draws = np.random.default_rng(seed).integers(len(entries), size=(REDRAWS, len(entries)))
        choices = [Curve.of(losses[:, i], entries[i], are_folds=are_folds).choice() for i in draws]
        return choices.count(self.curve().choice()) / REDRAWS

    def _columns(self) -> tuple[Array, Array, bool]:
        """The folds that hid any entry, or the parts of the only one."""
        losses, entries = self.losses.sum(axis=2).T, self.entries.sum(axis=1)
        are_folds = np.count_nonzero(entries) > 1
        if not are_folds:
            losses, entries = np.hstack(list(self.losses)), self.entries.ravel()
        if not entries.any():
            raise ValueError("X has too few observed entries to hold any out.")
        return losses[:, entries > 0], entries[entries > 0], bool(are_folds)
