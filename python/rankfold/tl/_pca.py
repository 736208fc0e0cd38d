"""Principal components of an AnnData, in scanpy's fields."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from .._core.data import Data, InMemory
from .._core.params import BOOLEAN, NONE, ParameterError, check_parameters, integer, number
from .._core.types import Array, MatrixLike
from .._estimators.linear.pca import PCA
from .._estimators.linear.spectrum import checked_moments
from .._estimators.nmf.column_scale import divisors_of
from .._rankfold import Matrix, standardized
from .._sources.derived import derived, kept_if_small
from ._fields import HIGHLY_VARIABLE, Cells, Default, computed, default_mask, mask_of

#: scanpy's default.
N_COMPS = 50
RULES = {
    "n_comps": integer(1) | NONE,
    "scale": BOOLEAN,
    "max_value": number(0, is_open=True) | NONE,
}


def pca(
    adata: Any,
    n_comps: int | None = None,
    scale: bool = False,
    max_value: float | None = None,
    *,
    layer: str | None = None,
    mask_var: MatrixLike = Default.MASK,
    mask_obs: MatrixLike = None,
    key_added: str | None = None,
    **parameters: Any,
) -> None:
    """Write what ``scanpy.pp.pca`` writes, after ``scanpy.pp.scale`` if `scale` is set.

    X is neither changed nor made dense.

    Parameters
    ----------
    adata : AnnData
        In memory, backed, or with a Dask array.
    n_comps : int, optional
        By default 50, or one less than the cells or the genes if those are fewer.
    scale : bool, default=False
        Give each gene unit variance first.
    max_value : float, optional
        With `scale`, clip the genes' z-scores to plus or minus this.
    layer : str, optional
        Use this layer, and not X.
    mask_var : str, array of bool or None, default="highly_variable"
        The genes to use, or the column of `var` that marks them. None uses all, and so does the
        default if there is no such column.
    mask_obs : str or array of bool, optional
        Likewise the cells. The others get NaN.
    key_added : str, optional
        The key for all three results, in place of those below.
    **parameters
        Those of `rankfold.PCA`, such as `n_threads`.

    Returns
    -------
    None
        It sets ``obsm["X_pca"]``, the scores in float32; ``varm["PCs"]``, the loadings, which are
        zero for a gene that was not used; and ``uns["pca"]``, with "variance", "variance_ratio"
        and "params".

    Examples
    --------
    >>> import anndata, numpy as np, rankfold
    >>> cells = anndata.AnnData(np.array([[0.0, 0], [6, 8]]))
    >>> rankfold.tl.pca(cells)
    >>> cells.obsm["X_pca"].round(4)
    array([[-5.],
           [ 5.]], dtype=float32)
    """
    check_parameters("pca", {"n_comps": n_comps, "scale": scale, "max_value": max_value}, RULES)
    if max_value is not None and not scale:
        raise ParameterError("max_value clips z-scores, and so needs scale=True.")
    if "n_components" in parameters:
        raise ParameterError("pca takes the number of components as n_comps, not n_components.")
    model = PCA(**parameters)
    cells = Cells.of("pca", adata, layer, mask_obs, key_added, model.n_threads)
    mask_var = default_mask(adata, mask_var)
    mask = mask_of(adata, "var", mask_var)
    columns = np.arange(adata.n_vars) if mask is None else np.flatnonzero(mask)
    rank = min(cells.data.shape[0], len(columns))
    if n_comps is not None and n_comps > rank:
        raise ValueError(
            f"n_comps is {n_comps}, but there are {cells.data.shape[0]} cells and {len(columns)} "
            "genes to use."
        )
    model.n_components = n_comps or max(min(N_COMPS, rank - 1), 1)

    data = kept_if_small(cells.genes(columns))
    limit = math.inf if max_value is None else max_value
    with _placing_bad_values(cells, data, columns):
        scores = computed(model.fit_transform(_standardized(data, limit) if scale else data))

    loadings = np.zeros((adata.n_vars, model.n_components_))
    loadings[columns] = model.components_.T
    is_named = isinstance(mask_var, str)
    params = {
        "zero_center": True,
        "use_highly_variable": is_named and mask_var == HIGHLY_VARIABLE,
        "mask_var": mask_var if is_named else mask,
        "layer": layer,
        "scale": True if scale else None,
        "max_value": max_value,
    }
    adata.obsm[key_added or "X_pca"] = cells.for_all(scores.astype(np.float32, copy=False))
    adata.varm[key_added or "PCs"] = loadings
    adata.uns[key_added or "pca"] = {
        "params": {name: value for name, value in params.items() if value is not None},
        "variance": model.explained_variance_.astype(np.float64),
        "variance_ratio": model.explained_variance_ratio_.astype(np.float64),
    }


@contextmanager
def _placing_bad_values(cells: Cells, data: Data, columns: Array) -> Iterator[None]:
    """The fit sees only the chosen cells and genes, and would count positions among those."""
    try:
        yield
    except ValueError:
        try:
            cells.domain(columns).refuse_first_bad(data, name=cells.name)
        except ValueError as placed:
            raise placed from None
        raise


def _standardized(data: Data, limit: float) -> Data:
    with data.open() as source:
        moments = checked_moments(data, source)
    degrees = data.shape[0] - 1
    gain = 1 / divisors_of(degrees, np.abs(moments.mean), moments.scatter, data.dtype)
    return derived(data, partial(_standardized_block, moments.mean, gain, limit))


def _standardized_block(mean: Array, gain: Array, limit: float, block: InMemory, _: int) -> Matrix:
    # Copies, since what Dask has carried need not be aligned.
    return standardized(block.matrix, mean.copy(), gain.copy(), limit, block.threads)
