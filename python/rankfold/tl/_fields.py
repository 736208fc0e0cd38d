"""What the tools read from an AnnData: a layer, some of its cells and genes, and their labels."""

import enum
from typing import Any, NamedTuple

import numpy as np

from .._core.array_like import is_instance
from .._core.data import Data
from .._core.params import COMMON, Rule, check_parameters
from .._core.threads import resolve_threads
from .._core.types import Array, MatrixLike
from .._input.names import listed
from .._input.read import as_data
from .._input.values import Domain

HIGHLY_VARIABLE = "highly_variable"
KEY = Rule(
    "a string without a slash, or None",
    lambda key: key is None or (isinstance(key, str) and key != "" and "/" not in key),
)


class Default(enum.Enum):
    """For `mask_var`, where None means all the genes."""

    MASK = enum.auto()

    def __repr__(self) -> str:
        return repr(HIGHLY_VARIABLE)


class Cells(NamedTuple):
    """The rows that a tool works on."""

    adata: Any
    layer: str | None
    #: Which of the AnnData's they are, unless they are all.
    mask: Array | None
    #: With every gene.
    data: Data

    @classmethod
    def of(
        cls, tool: str, adata: Any, layer: str | None, mask_obs: Any, key_added: Any, n_threads: Any
    ) -> "Cells":
        if not is_instance(adata, "anndata", "AnnData"):
            raise TypeError(
                f"{tool} works on an AnnData, and got {type(adata).__name__}. The estimators take "
                "any matrix."
            )
        if adata.isbacked and adata.is_view:
            raise ValueError(
                "anndata cannot store results in a view of a backed AnnData. Pass the whole of it "
                "and choose with mask_obs and mask_var, or call to_memory() on the view."
            )
        given = {"key_added": key_added, "n_threads": n_threads}
        check_parameters(tool, given, {"key_added": KEY, "n_threads": COMMON["n_threads"]})
        mask = mask_of(adata, "obs", mask_obs)
        if layer is not None:
            if layer not in adata.layers:
                raise KeyError(f"There is no layer {layer!r}. {layers_of(adata)}")
            values = adata.layers[layer]
        elif adata.isbacked:
            values = adata
        elif (values := adata.X) is None:
            raise ValueError(f"adata.X is None, so pass a layer. {layers_of(adata)}")
        if mask is not None:
            values = values[np.flatnonzero(mask)]
        data = as_data(values, resolve_threads(n_threads))
        data.names = np.array(adata.var_names, dtype=object)
        return cls(adata, layer, mask, data)

    @property
    def name(self) -> str:
        return "adata.X" if self.layer is None else f"adata.layers[{self.layer!r}]"

    def domain(self, columns: Array | None = None) -> Domain:
        """Finite values in these genes. Its messages count positions as the AnnData does."""
        return Domain(
            rows=None if self.mask is None else np.flatnonzero(self.mask), columns=columns
        )

    def genes(self, columns: Array) -> Data:
        """Only these columns."""
        if np.array_equal(columns, np.arange(self.data.shape[1])):
            return self.data
        data = self.data.take_columns(columns)
        data.names = np.array(self.adata.var_names[columns], dtype=object)
        return data

    def labels(self, key: str | None) -> Array | None:
        """A column of `obs`, which must have no gaps."""
        if key is None:
            return None
        import pandas as pd

        labels = np.asarray(column_of(self.adata, "obs", key, "batch_key"))
        labels = labels if self.mask is None else labels[self.mask]
        if gaps := np.count_nonzero(pd.isna(labels)):
            raise ValueError(
                f"adata.obs[{key!r}] has no label for {gaps} of the cells. Give them one, or leave "
                "them out with mask_obs."
            )
        return labels

    def for_all(self, values: Array) -> Array:
        """With a row of NaN for each cell that was left out."""
        if self.mask is None:
            return values
        whole = np.full((len(self.mask), values.shape[1]), np.nan, values.dtype)
        whole[self.mask] = values
        return whole


def layers_of(adata: Any) -> str:
    names = [name for name in adata.layers if name is not None]
    return f"The layers are {listed(names)}." if names else "There are no layers."


def column_of(adata: Any, axis: str, key: Any, parameter: str) -> MatrixLike:
    table = getattr(adata, axis)
    if not isinstance(key, str) or key not in table.columns:
        raise KeyError(
            f"{parameter} must name a column of adata.{axis}, which has "
            f"{listed(list(table.columns)) or 'none'}. Got {key!r}."
        )
    return table[key]


def default_mask(adata: Any, mask_var: Any) -> Any:
    """The name of the column of variable genes, if it is wanted and there is one."""
    has_column = HIGHLY_VARIABLE in adata.var.columns
    return HIGHLY_VARIABLE if mask_var is Default.MASK and has_column else mask_var


def mask_of(adata: Any, axis: str, given: Any) -> Array | None:
    """A column's name or an array, as booleans. None if it leaves the choice to the tool."""
    if given is None or given is Default.MASK:
        return None
    parameter, names = f"mask_{axis}", getattr(adata, f"{axis}_names")
    values = column_of(adata, axis, given, parameter) if isinstance(given, str) else given
    if is_instance(values, "pandas", "Series") and not values.index.equals(names):
        raise ValueError(f"The index of {parameter} is not adata.{axis}_names. Reindex it.")
    mask = np.asarray(values)
    if mask.dtype != bool or mask.shape != (len(names),):
        raise ValueError(
            f"{parameter} must be True or False for each of the {len(names)} {axis}_names, as "
            f"adata.{axis}_names.isin(...) is. Got {mask.dtype} of shape {mask.shape}."
        )
    if not mask.any():
        raise ValueError(f"{parameter} is False everywhere.")
    return mask


def recorded(**parameters: Any) -> dict[str, Any]:
    """The parameters for `uns`, without what an .h5ad file cannot hold."""
    return {
        name: value
        for name, value in parameters.items()
        if isinstance(value, str | int | float | np.number | np.bool_)
    }


def computed(values: MatrixLike) -> Array:
    """A result with a row for each cell, in memory even if X is a Dask array."""
    return np.asarray(values.compute() if is_instance(values, "dask.array", "Array") else values)
