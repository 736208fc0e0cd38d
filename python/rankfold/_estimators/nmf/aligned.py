"""Factors and masks that the user gives, matched by name to the features and the components."""

from collections import Counter

from ..._core.array_like import is_instance
from ..._core.data import Data
from ..._core.types import Array, MatrixLike
from ..._input.names import LISTED, are_text, match_columns, names_of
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


def by_component(W: MatrixLike, names: Array | None, name: str) -> MatrixLike:
    """A frame whose columns are the components' `names`, in their order. Anything else as it is."""
    own = names_of(W, may_mix=True)
    if own is None or names is None or Counter(own) != Counter(names):
        return W
    order = match_columns(names, own)
    return W if order is None else as_factor(W, name)[:, order]


def names_in_masks(W_mask: MatrixLike, H_mask: MatrixLike) -> Array | None:
    """What a frame among the masks calls the components, if that can serve as their names."""
    rows = (
        H_mask.index.to_numpy(object, True) if is_instance(H_mask, "pandas", "DataFrame") else None
    )
    for names in (rows, names_of(W_mask, may_mix=True)):
        if names is not None and are_text(names) and len(set(names) - {""}) == len(names):
            return names
    return None
