"""Matrices that the user gives with a row for each component, matched to the columns of X."""

from collections import Counter

from ..._core.data import Data
from ..._core.types import Array, MatrixLike
from ..._input.names import LISTED, match_columns, names_of
from ..._input.read import as_factor
from ..._input.values import NON_NEGATIVE


def aligned_components(data: Data, components: MatrixLike, name: str) -> Array:
    """Components that the user gave, with the columns of `data`."""
    values, names = as_factor(components, name), names_of(components)
    if names is not None and data.names is not None:
        try:
            order = match_columns(data.names, names)
        except ValueError:
            counts = Counter(names)
            odd = [str(column) for column in data.names if counts[column] != 1]
            raise ValueError(
                f"{name} must name each column of X once"
                + (f", which it does not for {odd[:LISTED]}." if odd else ", and so must X.")
            ) from None
        values = values if order is None else values[:, order]
    if values.shape[1] != data.shape[1]:
        raise ValueError(f"{name} has {values.shape[1]} columns, but X has {data.shape[1]}.")
    NON_NEGATIVE.check_array(values, name, data.threads)
    return values
