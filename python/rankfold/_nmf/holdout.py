"""The loss on cells that were hidden while W was solved.

The rows go in groups, and each group hides its own share of the columns. That needs no mask of
the size of X, so sparse input stays sparse.
"""

from collections.abc import Iterator

import numpy as np

from .._data import Data, InMemory
from .._types import Array
from .settings import Settings, gain_of

#: One column in this many is hidden, and so many groups together hide every column once.
FOLDS = 5
GROUPS = 4 * FOLDS
#: The share of each row's prediction that is spread over all features under a loss with β < 2.
#: Without it, one count where the model has an exact zero would make the loss infinite.
SMOOTHING = 1e-3


def held_out_loss(data: Data, settings: Settings, components: Array, scale: Array | None) -> float:
    """The mean loss of a hidden cell."""
    n_rows, n_columns = data.shape
    random = np.random.default_rng(settings.seed)
    folds = [random.permutation(n_columns) % FOLDS for _ in range(GROUPS // FOLDS)]
    scale = np.ones(n_columns) if scale is None else scale
    components = components.astype(np.float64)
    loss, cells = 0.0, 0
    for group, rows in _groups(data, settings, min(GROUPS, n_rows)):
        is_hidden = folds[group // FOLDS] == group % min(FOLDS, n_columns)
        weights = _solve_on(np.flatnonzero(~is_hidden), rows, settings, components, scale)
        columns = np.flatnonzero(is_hidden)
        weights, model = _smoothed(weights, components, settings.beta)
        hidden, gain = rows.take_columns(columns), gain_of(scale[columns])
        source = hidden.source()
        loss += settings.native().divergence(
            source, source.extent(gain), weights, model[:, columns].T, gain=gain
        )
        cells += _observed_cells(hidden, settings)
    return loss / max(cells, 1)


def _groups(data: Data, settings: Settings, count: int) -> Iterator[tuple[int, InMemory]]:
    """Each group's number and its checked rows, in as many pieces as the blocks cut it into."""
    cuts, first_row = np.arange(count + 1) * data.shape[0] // count, 0
    for block in data.blocks():
        settings.domain().survey(block, first_row=first_row)
        local = np.clip(cuts - first_row, 0, block.shape[0])
        for group in np.flatnonzero(np.diff(local)):
            yield int(group), block.rows(local[group], local[group + 1])
        first_row += block.shape[0]


def _solve_on(
    columns: Array, rows: InMemory, settings: Settings, components: Array, scale: Array
) -> Array:
    if len(columns) == 0:
        return np.zeros((rows.shape[0], len(components)))
    # The penalty on W is in proportion to the number of columns.
    share = len(columns) / rows.shape[1]
    exact = settings._replace(solver="auto", l1_w=settings.l1_w * share, l2_w=settings.l2_w * share)
    return exact.transform(components[:, columns], scale[columns], rows.take_columns(columns))


def _smoothed(weights: Array, components: Array, beta: float) -> tuple[Array, Array]:
    """The factors with one more component, which is positive everywhere."""
    if beta >= 2:
        return weights, components
    totals = weights @ components.sum(axis=1)
    levels = SMOOTHING * np.where(totals > 0, totals, totals.mean() or 1.0)
    background = np.full(components.shape[1], 1 / components.shape[1])
    return np.column_stack([(1 - SMOOTHING) * weights, levels]), np.vstack([components, background])


def _observed_cells(rows: InMemory, settings: Settings) -> int:
    if settings.missing == "unstored":
        return rows.matrix.stored
    return rows.shape[0] * rows.shape[1] - int(np.isnan(rows.matrix.values).sum())
