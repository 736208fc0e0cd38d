"""From raw counts to the matrix that is factorized: the variable genes, perhaps at one depth."""

from typing import Any, NamedTuple

import numpy as np

from .._core.data import Data
from .._core.params import BOOLEAN, check_parameters, integer
from .._core.types import Array, MatrixLike
from ._counts import Survey, at_depth, overdispersed, surveyed
from ._fields import Cells, Default, default_mask, mask_of, recorded

#: With batches, every cell is brought to this depth, so that one background suits a whole batch.
TARGET_SUM = 1e4
RULES = {"n_top_genes": integer(1), "check_values": BOOLEAN}


class Variable(NamedTuple):
    data: Data
    survey: Survey
    batch: Array | None
    target_sum: float | None
    #: How it was made, for `uns`.
    params: dict[str, Any]

    @classmethod
    def of(
        cls,
        tool: str,
        cells: Cells,
        batch_key: str | None,
        mask_var: MatrixLike,
        n_top_genes: int,
        check_values: bool,
    ) -> "Variable":
        check_parameters(tool, {"n_top_genes": n_top_genes, "check_values": check_values}, RULES)
        mask_var = default_mask(cells.adata, mask_var)
        mask, batch = mask_of(cells.adata, "var", mask_var), cells.labels(batch_key)
        survey = surveyed(cells, must_be_counts=check_values)
        params = recorded(batch_key=batch_key, layer=cells.layer, mask_var=mask_var)
        if mask_var is Default.MASK:
            columns, params["n_top_genes"] = overdispersed(survey, n_top_genes), n_top_genes
        else:
            columns = np.flatnonzero((survey.sums[0] > 0) & (True if mask is None else mask))
        if len(columns) == 0:
            raise ValueError(f"None of the genes of mask_var has any counts in {cells.name}.")
        target_sum = None if batch is None else TARGET_SUM
        data = at_depth(cells.genes(columns), survey.depth, target_sum)
        return cls(data, survey, batch, target_sum, params)


def with_defaults(parameters: dict[str, Any], batch_key: str | None) -> dict[str, Any]:
    """Seeded, as scanpy's tools are, and with every gene counting alike."""
    return {"scale": "std" if batch_key is None else "rms", "random_state": 0, **parameters}
