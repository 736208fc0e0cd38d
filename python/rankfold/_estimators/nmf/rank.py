"""Choosing the number of components by how well each predicts entries that it has not seen."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._core.axes import axes_or_new, whole_numbers
from ..._core.data import InMemory
from ..._core.params import NONE, ParameterError, check_parameters, integer, seed_of
from ..._core.progress import progress_bar
from ..._core.threads import interruptibly
from ..._core.types import Array, MatrixLike, Seed
from ..._input.labels import as_labels
from .base import Checked, scaled_statistics
from .estimator import NMF
from .holdout import held_out_losses
from .parameters import settings_of
from .settings import Settings

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: The rows are dealt into this many folds.
FOLDS = 5
#: Once this many rows and non-zeros have been held out, a further fold changes the curve little.
ENOUGH_ROWS, ENOUGH_VALUES = 500, 250_000
#: Losses within this share of the lowest tie with it. Noise that was clipped at zero, or does not
#: suit the loss, gives further components a gain that is consistent but this small.
TIE = 0.02
#: Bounds on that margin, as shares of the curve's whole fall. The upper matters where noise is
#: most of the loss. The lower matters where there is none, and only the solvers' tolerance is left.
LEAST_TIE, GREATEST_TIE = 1e-4, 0.01


@dataclass(frozen=True, eq=False, repr=False)
class RankSelection:
    """What `select_rank` found. Print it to see the table.

    Attributes
    ----------
    best_rank : int
        The smallest rank whose held-out loss ties with the lowest. A tie is a gap within its
        standard error, or one that is negligible: under 2% of the lowest loss and under 1% of
        the fall to it from the first rank, or under 0.01% of that fall.
    table : dict of ndarray
        Columns with an entry for each rank, which ``pandas.DataFrame(table)`` accepts.

        - "rank", in rising order.
        - "held_out_loss": the mean loss of a hidden entry, or minus `NMF.score`.
        - "standard_error": of the gap between that loss and the lowest, on the same entries.
        - "training_error": the fits' mean `reconstruction_err_`, which falls with the rank.
    n_folds : int
        How many fifths of the rows were held out in turn.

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

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the held-out loss against the rank, as `rankfold.plot.rank_curve` does.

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
        table, best, ax = self.table, self.best_rank, axes_or_new(ax)
        ax.errorbar(
            table["rank"], table["held_out_loss"], table["standard_error"], marker="o", ms=4
        )
        ax.axvline(best, color="C1", linestyle="--", zorder=0)
        ax.set(xlabel="Rank", ylabel="Held-out loss per entry", title=f"Best rank: {best}")
        whole_numbers(ax)
        return ax

    def __repr__(self) -> str:
        lines = ["rank  held_out_loss  standard_error  training_error"]
        for rank, loss, error, training in zip(*self.table.values(), strict=True):
            mark = "  <- best_rank" if rank == self.best_rank else ""
            lines.append(f"{rank:4d}  {loss:13.6g}  {error:14.2g}  {training:14.6g}{mark}")
        least, greatest = self.table["rank"][[0, -1]]
        if least < greatest == self.best_rank:
            lines.append("The best rank is the largest that was tried: a larger may be better.")
        elif 1 < self.best_rank == least < greatest:
            lines.append("The best rank is the smallest that was tried: a smaller may be better.")
        return "\n".join(lines)


def select_rank(
    X: MatrixLike,
    ranks: Iterable[int],
    *,
    batch: Any = None,
    n_folds: int | None = None,
    random_state: Seed = None,
    verbose: int = 0,
    **parameters: Any,
) -> RankSelection:
    """Choose the number of components of an `NMF` by cross-validation.

    Each rank is fitted to four fifths of the rows. In the other rows some entries are hidden,
    W is solved from the rest, and the hidden entries are scored, as in `NMF.score`. Every
    rank meets the same rows and entries. Too few components miss structure and too many fit noise,
    and both raise this loss.

    Parameters
    ----------
    X : matrix of shape (n_samples, n_features)
        Non-negative and in memory. Sparse input stays sparse.
    ranks : iterable of int
        The numbers of components to try, such as ``range(2, 21)``.
    batch : array of shape (n_samples,), optional
        Each row's batch, as in `NMF.fit`.
    n_folds : int from 1 to 5, or None, default=None
        How many fifths of the rows are held out in turn. None takes as many as it needs to hold
        out 500 rows and 250,000 non-zeros: all five for a small matrix, one for a large.
    random_state : int, RandomState or None, default=None
        For the folds, the hidden entries and the starts.
    verbose : bool or int, default=0
        Show a progress bar.
    **parameters
        Those of `NMF`, such as `beta_loss`, `scale`, `missing` or `n_threads`. Pass the ones
        that the final model will have.

    Returns
    -------
    RankSelection
        With `best_rank`, `table` and `plot()`.

    Examples
    --------
    >>> import numpy as np
    >>> from rankfold import select_rank
    >>> random = np.random.default_rng(0)
    >>> X = random.poisson(random.gamma(0.5, 2, (100, 3)) @ random.gamma(0.5, 2, (3, 60)))
    >>> select_rank(X, range(1, 7), beta_loss="kullback-leibler", random_state=0).best_rank
    3
    """
    tried = _checked_ranks(ranks)
    check_parameters("select_rank", {"n_folds": n_folds}, {"n_folds": integer(1, FOLDS) | NONE})
    model = _checked_model(parameters, random_state, verbose)
    data, settings = _read(X, model)
    labels = None if batch is None else as_labels(batch, "batch", data.shape[0]).codes
    seed = seed_of(random_state)
    n_folds = min(_folds_needed(data) if n_folds is None else int(n_folds), data.shape[0])

    scored, training_errors = [], np.zeros(len(tried))
    bar = progress_bar(verbose, "select_rank", n_folds * len(tried), "fit")
    with data.unchanged(), bar as progress:
        for training, held_out, fold_seed in _folds(data.shape[0], n_folds, seed):
            own, held = (None, None) if labels is None else (labels[training], labels[held_out])
            rows, fits = Checked(data.take_rows(training), settings, model.scale), []
            rows.names = data.names
            for i, rank in enumerate(tried):
                fit = NMF(rank, random_state=fold_seed, **parameters).fit(rows, batch=own)
                fits.append(fit)
                training_errors[i] += fit.reconstruction_err_ / n_folds
                if progress is not None:
                    progress(None)
            del rows
            scored.append(_held_out_losses(data.take_rows(held_out), held, fits))

    means, errors = _compare(*map(np.hstack, zip(*scored, strict=True)))
    table = {
        "rank": np.array(tried),
        "held_out_loss": means,
        "standard_error": errors,
        "training_error": training_errors,
    }
    return RankSelection(tried[_first_tied(means, errors)], table, n_folds)


def _held_out_losses(rows: InMemory, batch: Array | None, models: list[NMF]) -> tuple[Array, Array]:
    fits, scale = [(model._settings_, model.components_) for model in models], models[0].scale_
    if batch is None:
        return held_out_losses(rows, fits, scale)
    # Each rank has backgrounds of its own.
    each = [
        held_out_losses(model._corrected(rows, batch), [fit], scale)
        for model, fit in zip(models, fits, strict=True)
    ]
    return np.vstack([losses for losses, _ in each]), each[0][1]


def _checked_ranks(ranks: Any) -> list[int]:
    values = list(ranks) if np.iterable(ranks) else []
    if not values or not all(map(integer(1).accepts, values)):
        raise ParameterError(
            "ranks must be one or more integers of at least 1, such as range(2, 21). "
            f"Got {ranks!r} instead."
        )
    return sorted({int(rank) for rank in values})


def _checked_model(parameters: dict[str, Any], random_state: Seed, verbose: int) -> NMF:
    if "n_components" in parameters:
        raise ParameterError("select_rank takes n_components from ranks: leave it out.")
    model = NMF(random_state=random_state, verbose=verbose, **parameters)
    model._check_parameters()
    if model.init == "custom":
        raise ParameterError('select_rank cannot use init="custom": a start has only one rank.')
    return model


def _read(X: MatrixLike, model: NMF) -> tuple[InMemory, Settings]:
    data = model._read_to_fit(X, masked_as_nan=model.missing == "nan")
    if not isinstance(data, InMemory):
        raise ValueError(
            "select_rank needs X in memory, but it is on disk or a Dask array. Load it, or a "
            "sample of a few thousand of its rows."
        )
    if min(data.shape) < 2:
        raise ValueError(
            f"select_rank needs at least 2 rows and 2 columns, but X has shape {data.shape}."
        )
    settings = settings_of(vars(model), data.shape[1], data.shape[0])
    # Before the rows are shuffled, so that a message gives the place in the caller's matrix.
    scaled_statistics(data, data.source(), settings, None)
    return data, settings


def _folds_needed(data: InMemory) -> int:
    positives = interruptibly(lambda: np.count_nonzero(data.matrix.values > 0), data.matrix.stored)
    share = max(ENOUGH_ROWS / data.shape[0], ENOUGH_VALUES / max(int(positives), 1))
    return min(int(np.ceil(FOLDS * share)), FOLDS)


def _folds(n_rows: int, count: int, seed: int) -> Iterator[tuple[Array, Array, int]]:
    """The training rows, the held-out rows and a seed, for each of the first `count` folds."""
    random = np.random.default_rng(seed)
    order = random.permutation(n_rows)
    for fold in range(count):
        held_out = order[fold::FOLDS]
        yield np.delete(np.arange(n_rows), held_out), held_out, int(random.integers(2**31))


def _compare(losses: Array, entries: Array) -> tuple[Array, Array]:
    """Each rank's mean loss, and the standard error of its gap to the lowest.

    `losses` has a row for each rank and a column for each group of rows. The groups differ far
    more than the ranks do, so the ranks are compared within each group.
    """
    losses, entries = losses[:, entries > 0], entries[entries > 0]
    if len(entries) == 0:
        raise ValueError("X has too few observed entries to hold any out.")
    means = losses.sum(axis=1) / entries.sum()
    lowest = np.argmin(means)
    surprises = (losses - losses[lowest]) - np.outer(means - means[lowest], entries)
    variances = np.sum(surprises**2, axis=1) * len(entries) / max(len(entries) - 1, 1)
    return means, np.sqrt(variances) / entries.sum()


def _first_tied(means: Array, errors: Array) -> int:
    """The place of the first loss that is as good as the lowest."""
    gaps = means - means.min()
    negligible = np.clip(TIE * means.min(), LEAST_TIE * gaps[0], GREATEST_TIE * gaps[0])
    return int(np.argmax(gaps <= np.maximum(errors, negligible)))
