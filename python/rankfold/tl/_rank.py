"""How many programs raw counts hold."""

from collections.abc import Iterable
from typing import Any

from .._core.types import MatrixLike
from .._estimators.nmf import rank
from .._estimators.nmf.rank_selection import RankSelection
from .._sources.derived import gathered
from ._fields import Cells, Default, recorded
from ._variable import Variable, with_defaults


def select_rank(
    adata: Any,
    ranks: Iterable[int],
    batch_key: str | None = None,
    *,
    layer: str | None = None,
    mask_var: MatrixLike = Default.MASK,
    mask_obs: MatrixLike = None,
    n_top_genes: int = 2000,
    check_values: bool = True,
    key_added: str | None = None,
    **parameters: Any,
) -> RankSelection:
    """Run `rankfold.select_rank` on the matrix that `programs` would factorize.

    That matrix is held in memory. For an atlas, `mask_obs` can choose a sample of the cells.

    Parameters
    ----------
    adata : AnnData
    ranks : iterable of int
        The numbers of programs to try.
    batch_key, layer, mask_var, mask_obs, n_top_genes, check_values
        As in `programs`.
    key_added : str, optional
        The key in `uns`, in place of "ranks".
    **parameters
        Those of `rankfold.select_rank`, such as `consensus`, with the defaults of `programs`.

    Returns
    -------
    RankSelection
        It also sets ``uns["ranks"]``, with "best_rank", "table" and "params".

    Examples
    --------
    >>> import anndata, numpy as np, rankfold
    >>> X = np.random.default_rng(0).poisson(np.kron(np.eye(2), np.full((30, 20), 9)))
    >>> rankfold.tl.select_rank(anndata.AnnData(X), [1, 2, 3]).best_rank
    2
    """
    import pandas as pd

    parameters = with_defaults(parameters, batch_key)
    cells = Cells.of("select_rank", adata, layer, mask_obs, key_added, parameters.get("n_threads"))
    variable = Variable.of("select_rank", cells, batch_key, mask_var, n_top_genes, check_values)
    selection = rank.select_rank(gathered(variable.data), ranks, batch=variable.batch, **parameters)
    adata.uns[key_added or "ranks"] = {
        "best_rank": selection.best_rank,
        "table": pd.DataFrame(selection.table),
        "params": {**variable.params, **recorded(**parameters)},
    }
    return selection
