"""The masks that hold entries of W and H at zero, and the checks that a fit under them can work."""

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ..._core.data import Data, InMemory
from ..._core.params import ParameterError
from ..._core.types import Array, MatrixLike
from ..._input.read import as_factor
from ..._rankfold import Source
from .aligned import aligned_components
from .settings import Settings

#: The entries of X that are looked at together, for those that no component may reach.
SLAB = 1 << 22


class Masks(NamedTuple):
    """Boolean, and True where an entry may be other than zero. At least one is given."""

    W: Array | None
    H: Array | None
    n_components: int

    def flags_of_H(self) -> Array | None:
        """As the solver takes them."""
        return None if self.H is None else self.H.T.view(np.uint8)

    def check_against(self, k: int, fixed: Array | None) -> None:
        if self.n_components != k:
            has = "W_mask has {} columns" if self.H is None else "H_mask has {} rows"
            raise ValueError(f"{has.format(self.n_components)}, but there are {k} components.")
        if fixed is not None and self.H is not None:
            for a, j in np.argwhere((fixed > 0) & ~self.H[: len(fixed)])[:1]:
                raise ValueError(
                    f"H_mask[{a}, {j}] is False, but fixed_components is positive there. Set that "
                    "row of H_mask to True."
                )


def masks_of(
    data: Data,
    W_mask: MatrixLike,
    H_mask: MatrixLike,
    settings: Settings,
    sample_weight: Array | None,
    batch: object,
) -> Masks | None:
    """The masks that were passed to `fit`, checked. None if there is neither."""
    W = checked_W_mask(W_mask, (data.shape[0], None), settings, batch)
    if H_mask is None:
        masks = None if W is None else Masks(W, None, W.shape[1])
    else:
        _check_solver("H_mask", settings)
        H = _flags(aligned_components(data, H_mask, "H_mask"), "H_mask")
        _check_each_is_allowed(H, "Row {} of H_mask")
        masks = Masks(W, H, len(H))
    if masks is None:
        return None
    if W is not None:
        if not isinstance(data, InMemory):
            raise ValueError(
                "A fit with W_mask needs X in memory, but it is on disk or a Dask array. Load it, "
                "or fit on some rows and pass W_mask to transform."
            )
        if W.shape[1] != masks.n_components:
            raise ValueError(
                f"W_mask has {W.shape[1]} columns, but H_mask has {masks.n_components} rows."
            )
        counted = W if sample_weight is None else W[sample_weight > 0]
        _check_each_is_allowed(counted.T, "Column {} of W_mask")
    if settings.beta <= 1:
        _check_reach(data, masks)
    return masks


def checked_W_mask(
    W_mask: MatrixLike, shape: tuple[int, int | None], settings: Settings, batch: object
) -> Array | None:
    """`shape` is that of W, whose width may not be known yet."""
    if W_mask is None:
        return None
    _check_solver("W_mask", settings)
    if batch is not None:
        raise ValueError("batch cannot be used with W_mask: no solver handles both.")
    mask = _flags(as_factor(W_mask, "W_mask"), "W_mask")
    if len(mask) != shape[0]:
        raise ValueError(f"W_mask has {len(mask)} rows, but X has {shape[0]}.")
    if mask.shape[1] == 0 or shape[1] not in (None, mask.shape[1]):
        raise ValueError(
            f"W_mask has {mask.shape[1]} columns, but it needs one for each component"
            + ("." if shape[1] is None else f", of which there are {shape[1]}.")
        )
    if settings.sum_to_one and not (has_any := mask.any(axis=1)).all():
        raise ValueError(
            f"Row {np.argmin(has_any)} of W_mask is all False, so that row of W cannot sum to 1. "
            "Allow it a component, or drop the row."
        )
    return mask


def open_masked(
    data: Data, sample_weight: Array | None, masks: Masks | None
) -> AbstractContextManager[Source]:
    """As `Data.open`, with W's mask."""
    if masks is not None and masks.W is not None and isinstance(data, InMemory):
        return nullcontext(data.source(sample_weight, masks.W))
    return data.open(sample_weight)


def _check_solver(name: str, settings: Settings) -> None:
    if settings.solver != "auto":
        raise ParameterError(f'{name} needs solver="auto", but the solver is "{settings.solver}".')


def _flags(values: Array, name: str) -> Array:
    flags: Array = values == 1
    for i, j in np.argwhere(~flags & (values != 0))[:1]:
        raise ValueError(
            f"{name} holds {values[i, j]} at row {i}, column {j}, but a mask holds only True and "
            "False, or 1 and 0. To allow the positive entries of a matrix A, pass A > 0."
        )
    return flags


def _check_each_is_allowed(mask: Array, place: str) -> None:
    if not (is_allowed := mask.any(axis=1)).all():
        a = np.argmin(is_allowed)
        raise ValueError(
            f"{place.format(a)} allows nothing, which would leave component {a} empty. Allow it "
            "an entry, or drop that component."
        )


def _check_reach(data: Data, masks: Masks) -> None:
    """Refuse a positive entry that the masks force the model to give as zero."""
    H = np.ones((masks.n_components, data.shape[1]), bool) if masks.H is None else masks.H
    is_everywhere = np.ones(len(H), bool) if masks.W is None else masks.W.all(axis=0)
    columns = np.flatnonzero(~H[is_everywhere].any(axis=0))
    if len(columns) == 0 or (masks.H is None and masks.W is not None and masks.W.any(axis=1).all()):
        return
    reach, step = H[:, columns].astype(np.float32), max(1, SLAB // len(columns))
    for first_row, block in data.numbered_blocks():
        for start in range(0, block.shape[0], step):
            rows = block.rows(start, min(start + step, block.shape[0]))
            i, j = sp.coo_array(rows.take_columns(columns).to_array() > 0).nonzero()
            if masks.W is not None:
                is_lost = (masks.W[start:][: rows.shape[0]] @ reach)[i, j] == 0
                i, j = i[is_lost], j[is_lost]
            if len(i):
                raise ValueError(
                    f"X is positive at row {first_row + start + i[0]}, column {columns[j[0]]}, "
                    "where the masks allow no component, so this loss would be infinite. Add a "
                    "component that both masks allow everywhere, to take up the rest."
                )
