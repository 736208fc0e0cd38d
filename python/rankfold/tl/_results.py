"""What `programs` and `project` write."""

from typing import Any

import numpy as np

from .._core.types import Array
from ._counts import Survey
from ._fields import Cells
from ._genes import profiles_of, shares_of

#: How many genes the table names for each program.
MARKERS = 5


def write_programs(
    cells: Cells,
    survey: Survey,
    usages: Array,
    batch: Array | None,
    *,
    key_added: str | None,
    names: list[str],
    genes: Array,
    columns: dict[str, Array],
    **details: Any,
) -> None:
    """`usages` is W for programs that each sum to 1. `columns` go in the table."""
    import pandas as pd

    adata, shares = cells.adata, shares_of(usages)
    scores, tpm = profiles_of(cells.data, survey, usages, batch)
    symbols = np.asarray(cells.data.names)
    leading = (np.argsort(-own, kind="stable")[:MARKERS] for own in scores.T)
    markers = [
        " ".join(map(str, symbols[best[own[best] > 0]]))
        for own, best in zip(scores.T, leading, strict=True)
    ]
    table = pd.DataFrame({"usage": shares.mean(axis=0), **columns, "markers": markers}, index=names)
    key = key_added or "programs"
    adata.obsm[key_added or "X_programs"] = cells.for_all(shares.astype(cells.data.dtype))
    adata.varm[key], adata.varm[f"{key}_tpm"] = scores, tpm
    adata.uns[key] = {"table": table, "genes": np.array(genes, dtype=object), **details}


def usages_of(W: Array, components: Array) -> Array:
    """W as it would be if each program summed to 1, which is how cNMF gives usages."""
    return W * components.sum(axis=1, dtype=np.float64)
