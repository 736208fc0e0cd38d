"""A published table of programs as a model."""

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
from ._fields import computed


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


def solve_table(
    whole: NMF, part: NMF, kept: Array, data: Data, units: str | None
) -> tuple[Array, Array, str]:
    """Put `part`, the `kept` genes of `whole`, in the scale of `data`, and solve for W.

    It also gives the components by which to weigh the usages, and the units of the table. Unless
    they are given, those are the ones in which it explains more of the scaled genes.
    """
    with data.open() as source:
        moments = source.moments()
    part.scale_ = divisors_of(moments.weight, moments.mean, moments.scatter, data.dtype)
    candidates = {"std": part.components_, "counts": part.components_ / part.scale_}
    solved = {}
    for name in candidates if units is None else [units]:
        H = candidates[name]
        W = computed(part._settings_.solve_W(data, H, part.scale_)).astype(np.float64)
        # At the optimum, the squared error is ‖X‖² - ‖W H‖².
        solved[name] = np.sum((W.T @ W) * (H @ H.T)), W
    units = max(solved, key=lambda name: solved[name][0])
    part.components_ = candidates[units]
    if units == "std":
        return solved[units][1], whole.components_, units
    # The absent genes have no scale here. A count's variance goes roughly with its mean.
    present = present_shares(whole.components_, kept, beta=1)
    part.absent_share_ = 1 - present
    return solved[units][1], part.components_ / np.where(present > 0, present, 1)[:, None], units
