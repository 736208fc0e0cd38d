"""From raw counts to consensus gene programs."""

from typing import Any

from .._core.params import check_parameters, integer
from .._core.types import MatrixLike
from .._estimators.nmf.consensus import ConsensusNMF
from .._sources.derived import kept_if_small
from ._fields import Cells, Default, computed, recorded
from ._results import usages_of, write_programs
from ._variable import Variable, with_defaults

#: The attributes of the model that go in the table.
EVIDENCE = ("effective_samples", "few_samples", "stability", "support")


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
        The fitted model, for `project`, the plots and `save`. Its programs are named "program0"
        and so on. Its ``target_sum_`` is None, or the depth that the cells were scaled to:
        `project` does the same to new cells, while `transform` and `recombine` need them at that
        depth already. These fields are set:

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
    check_parameters("programs", {"n_programs": n_programs}, {"n_programs": integer(1)})
    parameters = with_defaults(parameters, batch_key)
    model = ConsensusNMF(n_programs, **parameters)
    model._check_parameters()
    cells = Cells.of("programs", adata, layer, mask_obs, key_added, model.n_threads)
    variable = Variable.of("programs", cells, batch_key, mask_var, n_top_genes, check_values)
    is_filled = variable.survey.depth > 0
    n_cells, n_genes = int(is_filled.sum()), variable.data.shape[1]
    if n_programs > min(n_cells, n_genes):
        raise ValueError(
            f"n_programs is {n_programs}, but only {n_cells} cells and {n_genes} of the chosen "
            "genes have any counts."
        )
    # An empty droplet would drag its batch's scales and background down.
    sample_weight = None if is_filled.all() else is_filled
    data = kept_if_small(variable.data)
    W = model.fit_transform(data, sample_weight=sample_weight, batch=variable.batch)
    names = [f"program{a}" for a in range(n_programs)]
    model.name_components(names).target_sum_ = variable.target_sum

    write_programs(
        cells,
        variable.survey,
        usages_of(computed(W), model.components_),
        variable.batch,
        key_added=key_added,
        names=names,
        genes=model.feature_names_in_,
        columns={name: getattr(model, f"{name}_") for name in EVIDENCE},
        params={**variable.params, **recorded(n_programs=n_programs, **parameters)},
        reconstruction_err=model.reconstruction_err_,
        run_errors=model.run_errors_,
    )
    return model
