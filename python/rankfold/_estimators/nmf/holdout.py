"""The loss on entries that were hidden while W was solved.

The rows go in groups, and each group hides its own share of the columns. That needs no mask of
the size of X, so sparse input stays sparse.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from ..._core.data import Data, InMemory
from ..._core.types import Array
from ..._core.weighted import Weighted
from .settings import Settings, gain_of

#: One column in this many is hidden, and so many groups together hide every column once.
FOLDS = 5
GROUPS = 4 * FOLDS
#: The share of each row's prediction that is spread over all features under a loss with β < 2.
#: Without it, one count where the model has an exact zero would make the loss infinite.
SMOOTHING = 1e-3


def held_out_losses(
    data: Data,
    fits: Sequence[tuple[Settings, Array]],
    scale: Array | None,
    sample_weight: Array | None = None,
    *,
    hides_all: bool = False,
) -> tuple[Array, Array]:
    """Each fit's loss on each group's hidden entries, and how many those are.

    The fits are settings and components. They share their seed, loss and `missing`. If it
    `hides_all`, fewer and larger sets of rows each serve as several groups, so that every entry
    is hidden in its turn.
    """
    n_columns, common = data.shape[1], fits[0][0]
    random = np.random.default_rng(common.seed)
    folds = [random.permutation(n_columns) % FOLDS for _ in range(GROUPS // FOLDS)]
    scale = np.ones(n_columns) if scale is None else scale
    fits = [(settings, components.astype(np.float64)) for settings, components in fits]
    losses, entries = np.zeros((len(fits), GROUPS)), np.zeros(GROUPS)
    for group, first, rows in _groups(data, common, FOLDS if hides_all else 1):
        counts = None if sample_weight is None else sample_weight[first:][: rows.shape[0]]
        is_hidden = folds[group // FOLDS] == group % min(FOLDS, n_columns)
        solved = _solved_on(np.flatnonzero(~is_hidden), rows, fits, scale)
        columns = np.flatnonzero(is_hidden)
        hidden, gain = rows.take_columns(columns), gain_of(scale[columns])
        source, solver = hidden.source(counts), common.native()
        statistics = source.statistics(gain)
        for i, (W, (_, components)) in enumerate(zip(solved, fits, strict=True)):
            W, H = _smoothed(W, components, common.beta)
            losses[i, group] += solver.divergence(source, statistics, W, H[:, columns].T, gain=gain)
        observed = _observed_entries(hidden, common)
        entries[group] += observed.sum() if counts is None else observed @ counts
    return losses, entries


def _groups(data: Data, settings: Settings, turns: int) -> Iterator[tuple[int, int, InMemory]]:
    """Each group's number, first row and checked rows, in as many pieces as the blocks make.

    So many `turns` of consecutive groups have the same rows.
    """
    count = min(GROUPS // turns, data.shape[0])
    cuts = np.arange(count + 1) * data.shape[0] // count
    for first_row, block in data.numbered_blocks():
        settings.domain().checked_statistics(block, first_row=first_row)
        local = np.clip(cuts - first_row, 0, block.shape[0])
        for i in np.flatnonzero(np.diff(local)).tolist():
            rows = block.rows(local[i], local[i + 1])
            yield from ((i * turns + turn, first_row + local[i], rows) for turn in range(turns))


def _solved_on(
    columns: Array, rows: InMemory, fits: Sequence[tuple[Settings, Array]], scale: Array
) -> Iterator[Array]:
    """Each fit's W, from these columns alone."""
    if len(columns) == 0:
        yield from (np.zeros((rows.shape[0], len(H))) for _, H in fits)
        return
    source = rows.take_columns(columns).source()
    # The penalty on W is in proportion to the number of columns.
    statistics, share = source.statistics(), len(columns) / rows.shape[1]
    for given, H in fits:
        exact = given._replace(solver="auto", l1_w=given.l1_w * share, l2_w=given.l2_w * share)
        yield exact.transform_checked(H[:, columns], scale[columns], source, statistics)


def _smoothed(W: Array, components: Array, beta: float) -> tuple[Array, Array]:
    """The factors with one more component, which is positive everywhere."""
    if beta >= 2:
        return W, components
    totals = W @ components.sum(axis=1)
    levels = SMOOTHING * np.where(totals > 0, totals, totals.mean() or 1.0)
    background = np.full(components.shape[1], 1 / components.shape[1])
    return np.column_stack([(1 - SMOOTHING) * W, levels]), np.vstack([components, background])


def _observed_entries(rows: InMemory, settings: Settings) -> Array:
    """How many each row has, each counted by its weight."""
    if isinstance(rows, Weighted):
        return rows.weights.to_array().sum(axis=1)
    if settings.missing is None:
        return np.full(rows.shape[0], rows.shape[1])
    values = rows.matrix.values
    if not rows.is_sparse:
        return rows.shape[1] - np.isnan(values).sum(axis=1)
    _, indptr = rows.matrix.structure()
    if settings.missing == "unstored":
        return np.diff(indptr)
    return rows.shape[1] - np.diff(np.append(0, np.cumsum(np.isnan(values)))[indptr])
