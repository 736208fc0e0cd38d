"""A published table of programs as a model."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._core.array_like import is_instance
from .._core.data import Data
from .._core.types import Array
from .._estimators.nmf.column_scale import divisors_of
from .._estimators.nmf.estimator import NMF
from .._estimators.restriction import present_shares
from .._input.frames import Frame
from .._input.names import listed
from ._counts import MILLION, quotient
from ._fields import computed
from ._genes import back_products, shares_of

#: A gene of a table in counts is scaled by its root mean square in pure cells of this depth.
TYPICAL_DEPTH = 1000.0
#: For a scaled table: the rounds, and how many counts of a gene weigh as much as its guessed scale.
SCALE_ROUNDS, PRIOR_COUNTS = 20, 3.0
#: Beside a mean of 1. It keeps a gene that the programs lack from being divided by nothing.
LEAST_GUESS = 1e-3

#: W, given the components and what each gene is divided by.
Solve = Callable[[Array, Array], Array]


def model_of_table(table: Any, genes: Array, n_threads: int | None) -> tuple[NMF, list[str]]:
    """The model and the programs' names. The side that has more of `genes` is that of the genes."""
    import pandas as pd

    if not is_instance(table, "pandas", "DataFrame"):
        if (frame := Frame.of(table, "model")) is None:
            raise TypeError(
                "model must be a fitted non-negative model, or a data frame of programs that names "
                f"its genes. Got {type(table).__name__}."
            )
        table = pd.DataFrame(frame.table.to_dict(as_series=False))
    # As a file is read without index_col, and as frames that have no index hold their labels.
    if table.shape[1] > 1 and pd.api.types.infer_dtype(table.iloc[:, 0]) == "string":
        table = table.set_index(table.columns[0])
    table = table.rename(index=str, columns=str)
    in_rows, in_columns = (labels.isin(genes).sum() for labels in table.axes)
    if in_rows == in_columns == 0:
        raise ValueError(
            f"The table names none of these genes: {listed(genes.tolist(), 3)}. Its rows are "
            f"{listed(table.index.tolist(), 3)}, and its columns "
            f"{listed(table.columns.tolist(), 3)}. If a column of adata.var has such names, pass "
            "it as gene_symbols."
        )
    table = table.T if in_rows > in_columns else table
    values = table.to_numpy(np.float64, na_value=np.nan)
    if (is_bad := ~(np.isfinite(values) & (values >= 0))).any():
        row, column = np.argwhere(is_bad)[0]
        advice = (
            "Z-scores cannot be projected on: use the programs themselves, or their TPM."
            if values[row, column] < 0
            else "Fill in 0 where a program lacks a gene, or drop the gene."
        )
        raise ValueError(
            f"The table holds {values[row, column]:g} for program {table.index[row]!r} and gene "
            f"{table.columns[column]!r}. {advice}"
        )
    known = pd.DataFrame(values, columns=table.columns)
    return NMF.from_components(known, n_threads=n_threads), table.index.tolist()


def solve_table(whole: NMF, kept: Array, data: Data, units: str | None) -> tuple[Array, Array, str]:
    """The usages of `data`, which has the `kept` genes, each program's absent share, and the units.

    The cells' own deviations cannot be the genes' scales. In cells of one type or one condition,
    the genes of the others hardly vary, and would count for far too much.
    """
    H, solve = shares_of(whole.components_), partial(_solve, whole, data)
    if units != "std":
        scale = np.sqrt(np.mean(H**2, axis=0) + (H.mean(axis=0) + 1 / MILLION) / TYPICAL_DEPTH)
        W = solve((H / scale)[:, kept], scale[kept])
        if units == "counts" or _is_in_counts(H[:, kept], W, data, solve):
            return W, 1 - present_shares(H / scale, kept, beta=2), "counts"
    return _solve_with_scales(H[:, kept], data, solve), 1 - present_shares(H, kept, beta=2), "std"


def _solve(model: NMF, data: Data, H: Array, scale: Array) -> Array:
    return computed(model._settings_.solve_W(data, H, scale)).astype(np.float64)


def _products(data: Data, W: Array, H: Array) -> tuple[Array, Array]:
    """For each gene, the inner products of its column of W H with that of X, and with itself."""
    return np.sum(back_products(data, W).T * H, axis=0), np.sum(W.T @ W @ H * H, axis=0)


def _is_in_counts(H: Array, W: Array, data: Data, solve: Solve) -> bool:
    """Whether most counts are of genes that W H fits better than H does if it is taken as scaled.

    It is a vote, since a few genes that the cells have switched off would decide a sum of errors.
    """
    with data.open() as source:
        moments = source.moments()
    # Not the deviations, which one or two cells do not have.
    scale = divisors_of(moments.weight, moments.mean, moments.scatter, data.dtype, "rms")
    fits = _products(data, W, H), _products(data, solve(H, scale), H * scale)
    as_counts, as_scaled = (squares - 2 * cross for cross, squares in fits)
    return bool(moments.mean @ np.sign(as_scaled - as_counts) >= 0)


def _solve_with_scales(H: Array, data: Data, solve: Solve) -> Array:
    """W in ``X ≈ (W H) * scale``, by turns with the deviations that the table was divided by.

    A count's variance is about its mean, so a gene's deviation is about its mean in scaled units.
    That is the start, and what a gene with few counts in these cells is drawn to.
    """
    guess = H.mean(axis=0) / (H.mean() or 1) + LEAST_GUESS
    W = solve(H, guess)
    for _ in range(SCALE_ROUNDS):
        # Each gene's slope on its column of W H, as the counts that it implies over the total.
        totals = W.sum(axis=0) @ H
        counts = totals * quotient(*_products(data, W, H))
        if not (is_seen := counts > 0).any():
            break
        prior = guess * np.median(counts[is_seen] / (totals * guess)[is_seen])
        W = solve(H, (counts + PRIOR_COUNTS) / (totals + PRIOR_COUNTS / prior))
    return W
