"""From raw counts to consensus gene programs."""

from typing import Any

import numpy as np

from .._core.params import BOOLEAN, check_parameters, integer
from .._core.types import MatrixLike
from .._estimators.nmf.consensus import ConsensusNMF
from .._sources.derived import kept_if_small
from ._counts import at_depth, overdispersed, surveyed
from ._fields import Cells, Default, computed, default_mask, mask_of, recorded
from ._results import program_names, usages_of, write_programs

#: With batches, every cell is brought to this depth, so that one background suits a whole batch.
TARGET_SUM = 1e4
RULES = {"n_programs": integer(1), "n_top_genes": integer(1), "check_values": BOOLEAN}


def programs(
    adata: Any,
    n_programs: int,
    batch_key: str | None = None,
    *,
    layer: str | None = None,
    mask_var: MatrixLike = Default.MASK,
    mask_obs: MatrixLike = None,
    n_top_genes: int = 2000,
    check_values: bool = True,
    key_added: str | None = None,
    **parameters: Any,
) -> ConsensusNMF:
    """Find the gene programs in raw counts, and how much each cell uses them.

    The variable genes are scaled and factorized by `rankfold.ConsensusNMF`. Every gene is then
    scored against the usages, as cNMF does it (Kotliar et al. 2019, eLife 8:e43803).

    Parameters
    ----------
    adata : AnnData
        In memory, backed, or with a Dask array. Leave all the genes in: they give a cell's depth.
    n_programs : int
    batch_key : str, optional
        The column of `obs` that tells the batches apart. Each gets its own scales and background,
        and every cell is scaled to a depth of 10,000.
    layer : str, optional
        The layer that holds the counts, if X does not.
    mask_var : str, array of bool or None, default="highly_variable"
        The genes to factorize, or the column of `var` that marks them. If there is no column of
        the default name, the `n_top_genes` most overdispersed are taken. None takes all. A gene
        without counts is always left out.
    mask_obs : str or array of bool, optional
        The cells to use. The others get NaN.
    n_top_genes : int, default=2000
    check_values : bool, default=True
        Refuse values that look log-transformed or scaled. Negative ones are refused in any case.
    key_added : str, optional
        The key for the results, in place of "X_programs" and "programs".
    **parameters
        Those of `rankfold.ConsensusNMF`. Here `random_state` is 0 by default, and `scale` is "std",
        or "rms" with batches.

    Returns
    -------
    ConsensusNMF
        The fitted model, for `project`, the plots and `save`. Its ``target_sum_`` is the depth
        that the cells were scaled to, or None. These fields of `adata` are set:

        ``obsm["X_programs"]``
            Each cell's shares of the programs. They sum to 1, or to 0 if it uses none.
        ``varm["programs"]``
            For every gene, how far its z-score rises with each program. Markers score highest.
        ``varm["programs_tpm"]``
            Every gene's counts per million in a cell that uses only that program.
        ``uns["programs"]``
            "table", with a row for each program; "genes", those that were factorized; "params",
            "reconstruction_err" and "run_errors".

    Examples
    --------
    >>> import anndata, numpy as np, rankfold
    >>> cells = anndata.AnnData(np.array([[9, 0], [0, 6], [3, 0], [0, 2]]))
    >>> model = rankfold.tl.programs(cells, 2)
    >>> cells.obsm["X_programs"].max(axis=1).round(2)
    array([1., 1., 1., 1.])
    """
    given = {"n_programs": n_programs, "n_top_genes": n_top_genes, "check_values": check_values}
    check_parameters("programs", given, RULES)
    parameters = {"scale": "std" if batch_key is None else "rms", "random_state": 0, **parameters}
    model = ConsensusNMF(n_programs, **parameters)
    model._check_parameters()
    cells = Cells.of("programs", adata, layer, mask_obs, key_added, model.n_threads)
    mask_var = default_mask(adata, mask_var)
    mask, batch = mask_of(adata, "var", mask_var), cells.labels(batch_key)

    survey = surveyed(cells, must_be_counts=check_values)
    if mask_var is Default.MASK:
        columns = overdispersed(survey, n_top_genes)
    else:
        columns = np.flatnonzero((survey.sums[0] > 0) & (True if mask is None else mask))
    n_cells = np.count_nonzero(survey.depth)
    if n_programs > min(n_cells, len(columns)):
        raise ValueError(
            f"n_programs is {n_programs}, but only {n_cells} cells and {len(columns)} of the chosen "
            "genes have any counts."
        )
    target_sum = None if batch is None else TARGET_SUM
    data = kept_if_small(at_depth(cells.genes(columns), survey.depth, target_sum))
    W = model.fit_transform(data, **({} if batch is None else {"batch": batch}))
    model.target_sum_ = target_sum

    write_programs(
        cells,
        survey,
        usages_of(np.asarray(computed(W)), model.components_),
        batch,
        key_added=key_added,
        names=program_names(model),
        genes=model.feature_names_in_,
        columns={"stability": model.stability_, "support": model.support_},
        params=recorded(
            n_programs=n_programs,
            batch_key=batch_key,
            layer=layer,
            mask_var=mask_var,
            n_top_genes=n_top_genes if mask_var is Default.MASK else None,
            **parameters,
        ),
        reconstruction_err=model.reconstruction_err_,
        run_errors=model.run_errors_,
    )
    return model
