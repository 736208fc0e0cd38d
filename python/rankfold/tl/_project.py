"""Known programs in new cells."""

from collections import Counter
from typing import Any

import numpy as np

from .._core.data import Data
from .._core.params import BOOLEAN, ParameterError, check_parameters, number, one_of
from .._core.types import Array, MatrixLike
from .._core.warn import warn
from .._estimators.base import Estimator
from .._estimators.nmf.base import NonNegativeModel
from .._input.names import listed
from .._sources.derived import kept_if_small
from ._counts import at_depth, surveyed
from ._fields import Cells, column_of, computed, mask_of, recorded
from ._results import usages_of, write_programs
from ._table import model_of_table, solve_table

RULES = {
    "max_absent": number(0, 1),
    "units": one_of("counts", "std", None),
    "check_values": BOOLEAN,
}


def project(
    adata: Any,
    model: Any,
    batch_key: str | None = None,
    *,
    layer: str | None = None,
    gene_symbols: str | None = None,
    mask_var: MatrixLike = None,
    mask_obs: MatrixLike = None,
    max_absent: float = 0.5,
    units: str | None = None,
    check_values: bool = True,
    key_added: str | None = None,
    n_threads: int | None = None,
) -> None:
    """Find how much each cell uses known programs, from the genes that both have.

    Parameters
    ----------
    adata : AnnData
        Counts, or for a model that `programs` did not make, values like those of its fit. In
        memory, backed, or with a Dask array.
    model : fitted non-negative model, or data frame
        A table may have its genes as rows or as columns. Its other labels name the programs. One
        in counts gives a cell the same usages whatever cells come with it. A scaled one lacks the
        deviations that it was divided by, so they are estimated from these cells.
    batch_key : str, optional
        For a model with batches, the column of `obs` that has these cells'. A label that the fit
        saw means that same batch. By default the cells are one new batch.
    layer : str, optional
        The layer that holds the counts, if X does not.
    gene_symbols : str, optional
        The column of `var` that names the genes as the model does, if `var_names` do not.
    mask_var : str or array of bool, optional
        The genes that may be used. By default that is all, since the model has chosen its own.
    mask_obs : str or array of bool, optional
        The cells to use. The others get NaN.
    max_absent : float, default=0.5
        Refuse if more than this share of the programs lies in absent genes, on average. There is
        a warning for any one program that loses more.
    units : {"counts", "std"}, optional
        Whether a table is in proportion to counts, as TPM is, or has each gene divided by its
        deviation, as cNMF's spectra do. By default, whichever fits the cells better.
    check_values : bool, default=True
        If counts are expected, refuse values that look log-transformed or scaled.
    key_added : str, optional
        The key for the results, in place of "X_programs" and "programs".
    n_threads : int, optional

    Returns
    -------
    None
        It sets the fields that `programs` sets, with the genes' scores and TPM as they are in
        these cells. The table has the share of each program that was "absent".

    Examples
    --------
    >>> import anndata, pandas as pd, rankfold
    >>> table = pd.DataFrame({"T": [4, 1, 0], "B": [0, 1, 5]}, index=["CD3D", "CD52", "CD79A"])
    >>> cells = anndata.AnnData(pd.DataFrame({"CD79A": [0, 7], "CD3D": [9, 0]}, index=["a", "b"]))
    >>> rankfold.tl.project(cells, table, units="counts")
    >>> cells.obsm["X_programs"].round(2)
    array([[1., 0.],
           [0., 1.]])
    >>> cells.uns["programs"]["table"].round(2)
       usage  absent markers
    T    0.5    0.37    CD3D
    B    0.5    0.29   CD79A
    """
    given = {"max_absent": max_absent, "units": units, "check_values": check_values}
    check_parameters("project", given, RULES)
    is_table = not isinstance(model, Estimator)
    if not is_table:
        _check_model(model, units)
        n_threads = model.n_threads if n_threads is None else n_threads
    cells = Cells.of("project", adata, layer, mask_obs, key_added, n_threads)
    genes = adata.var_names
    if gene_symbols is not None:
        genes = column_of(adata, "var", gene_symbols, "gene_symbols")
    cells.data.names = genes = np.array([str(gene) for gene in genes], dtype=object)
    if is_table:
        model, names = model_of_table(model, genes, n_threads)
    else:
        names = model.get_feature_names_out().tolist()
    batch = cells.labels(batch_key)
    if batch is not None and not hasattr(model, "batches_"):
        raise ParameterError("batch_key needs a model that was fitted with batches.")

    kept, columns = _shared(model._names(), genes, mask_of(adata, "var", mask_var))
    part = model.restrict(model._names()[kept])
    part.n_threads = n_threads
    expects_counts = is_table or hasattr(model, "target_sum_")
    survey = surveyed(cells, must_be_counts=check_values and expects_counts)
    data = at_depth(cells.genes(columns), survey.depth, getattr(model, "target_sum_", None))
    data.names = part._names()
    if is_table:
        usages, part.absent_share_, units = solve_table(model, kept, kept_if_small(data), units)
    else:
        usages = usages_of(_solve(part, data, batch), model.components_)
    _check_absent(part, names, len(model._names()), max_absent)

    write_programs(
        cells,
        survey,
        usages,
        batch,
        key_added=key_added,
        names=names,
        genes=genes[columns],
        columns={"absent": part.absent_share_},
        params=recorded(
            batch_key=batch_key,
            layer=layer,
            gene_symbols=gene_symbols,
            mask_var=mask_var,
            units=units,
        ),
    )


def _check_model(model: Estimator, units: str | None) -> None:
    if not isinstance(model, NonNegativeModel):
        raise TypeError(
            f"project needs non-negative programs. For a {type(model).__name__}, use "
            "model.restrict(adata.var_names).transform(adata)."
        )
    model._check_fitted()
    if model._names() is None:
        raise ValueError("The model has no names for its genes. Fit it to an AnnData or a frame.")
    if units is not None:
        raise ParameterError("units is for a table. A model knows its own.")


def _shared(own: Array, genes: Array, mask: Array | None) -> tuple[Array, Array]:
    """Where the shared genes are among the model's `own`, and among `genes`."""
    own_names = list(map(str, own))
    allowed = np.arange(len(genes)) if mask is None else np.flatnonzero(mask)
    counts, own_counts = Counter(genes[allowed]), Counter(own_names)
    repeats = {name: count * counts[name] for name, count in own_counts.items()}
    if ambiguous := [name for name, count in repeats.items() if count > 1]:
        warn(
            f"These genes count as absent, since their names are repeated: {listed(ambiguous)}. "
            "adata.var_names_make_unique() tells them apart."
        )
    kept = np.flatnonzero([repeats[name] == 1 for name in own_names])
    if len(kept) == 0:
        raise ValueError(
            f"The model's genes are {listed(own_names, 3)}, and adata has none of them: its own "
            f"are {listed(genes.tolist(), 3)}. If a column of adata.var has the model's names, "
            "pass it as gene_symbols."
        )
    position = dict(zip(genes[allowed], allowed, strict=True))
    return kept, np.array([position[own_names[j]] for j in kept])


def _solve(part: Any, data: Data, batch: Array | None) -> Array:
    if batch is None and hasattr(part, "batches_"):
        batch = np.full(data.shape[0], object())
    # A new batch's background takes many passes.
    return computed(part.transform(data if batch is None else kept_if_small(data), batch=batch))


def _check_absent(part: Any, names: list[str], n_genes: int, most: float) -> None:
    absent, n_shared = part.absent_share_, part.n_features_in_
    lead = f"adata has {n_shared} of the model's {n_genes} genes"
    if n_shared < min(len(names), n_genes):
        raise ValueError(f"{lead}, too few to tell {len(names)} programs apart.")
    if absent.mean() > most:
        raise ValueError(
            f"{lead}, which leaves {absent.mean():.0%} of the programs absent. Pass it with all "
            f"its genes, check that both name them alike, or raise max_absent from {most:g}."
        )
    if lost := [name for name, share in zip(names, absent, strict=True) if share > most]:
        warn(f"{lead}. More than {most:.0%} is absent of the programs {listed(lost)}.")
