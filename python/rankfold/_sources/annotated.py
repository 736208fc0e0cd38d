"""An AnnData or its `raw`, and the part of a file that a view of one selects."""

import numpy as np

from .._core.array_like import is_instance
from .._core.data import Data
from .._core.types import Array, MatrixLike
from .disk import OnDisk
from .formats import stored_rows
from .stored import SelectedRows


def is_annotated(X: object) -> bool:
    return is_instance(X, "anndata", "AnnData") or is_instance(X, "anndata", "Raw")


def main_layer(annotated: MatrixLike, name: str) -> MatrixLike:
    if (values := annotated.X) is None:
        raise ValueError(f"{name} is an AnnData whose X is None. Set that to one of its layers.")
    return values


def open_view(X: MatrixLike, threads: int) -> Data | None:
    """X if it is a view of a file, whose `X` attribute would load all that it selects."""
    if (selected := selection_of(X)) is None:
        return None
    whole, kept_rows, kept_columns = selected
    if (rows := stored_rows(whole.X)) is None:
        return None
    if not np.array_equal(kept_rows, np.arange(rows.shape[0])):
        rows = SelectedRows(rows, kept_rows)
    data, has_all = OnDisk(rows, threads), np.array_equal(kept_columns, np.arange(rows.shape[1]))
    return data if has_all else data.take_columns(kept_columns)


def selection_of(X: MatrixLike) -> tuple[MatrixLike, Array, Array] | None:
    """What X is a view of, and which of its rows and columns. None if X is no view.

    anndata has no public way to tell: the names of the rows may repeat, or differ from the file's.
    This is the only use of its private attributes, and a test watches over them.
    """
    if is_instance(X, "anndata", "AnnData"):
        if not X.is_view:
            return None
        rows, columns = map(np.arange, X._adata_ref.shape)
        return X._adata_ref, rows[X._oidx], columns[X._vidx]
    # In memory, a part of a `raw` is a copy. On disk, its `X` has every column all the same.
    owner = X._adata
    if not owner.isbacked:
        return None
    origin, rows, _ = selection_of(owner) or (owner, np.arange(owner.n_obs), None)
    whole = origin.raw
    if X.var_names.equals(whole.var_names):
        return whole, rows, np.arange(whole.n_vars)
    columns = whole.var_names.get_indexer_for(X.var_names)
    if len(columns) != X.n_vars or (columns < 0).any():
        raise ValueError(
            "X is a part of a backed raw whose var_names do not tell which columns it has. "
            "Load the AnnData into memory first."
        )
    return whole, rows, columns
