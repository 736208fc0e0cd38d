"""A second start for a stream that opened with one row over and over.

Such rows say nothing of all but one component, yet their sums would hold the components where the
first fit happened to leave them. Being one row, they can be fitted again with the first new block.
"""

import math

import numpy as np
import scipy.sparse as sp

from .._pending import Pending
from .._rankfold import Matrix, OnlineMemory, OnlineRule
from .._sparse import from_scipy
from .._types import Array

#: A block is a surprise if its loss for each row is this many times that of the earlier rows.
SURPRISE = 3.0
#: Sums in single precision that agree to this share are equal.
ROUNDING = 1e-4


def absorb(
    rule: OnlineRule, is_frobenius: bool, earlier: OnlineMemory | None, block: Matrix, threads: int
) -> OnlineMemory:
    """The memory of the rows of `earlier` followed by those of `block`."""
    memory, (n_rows, n_columns) = rule.absorb(earlier, block, threads), block.shape
    if earlier is None:
        return memory
    loss = (memory.loss - earlier.loss) / n_rows
    if loss <= SURPRISE * earlier.loss / earlier.rows:
        return memory
    row, weight = _only_row(earlier, is_frobenius)
    power = 2 if is_frobenius else 1
    if not row.any() or loss <= ROUNDING * np.sum(row**power):
        return memory

    # Under these losses, scaling a row is the same as weighting it.
    copies = min(math.ceil(weight), n_rows)
    scaled = sp.csr_array(row[None] * (weight / copies) ** (1 / power))
    opening = Pending().plus(from_scipy(scaled[np.zeros(copies, int)], threads))
    arrays = rule.absorb(None, opening.plus(block).matrix(n_columns, threads), threads).arrays()
    rows, total_weight, _, _, total_loss = memory.arrays()["tally"]
    arrays["tally"] = np.array([rows, total_weight, *arrays["tally"][2:4], total_loss])
    return OnlineMemory(**arrays)


def _only_row(memory: OnlineMemory, is_frobenius: bool) -> tuple[Array, float]:
    """The row that all the remembered rows equal, or zeros if they vary; and their total weight."""
    arrays = memory.arrays()
    cross, sums = arrays["cross"].astype(np.float64), arrays["sums"]
    _, weight, positives, squares, _ = arrays["tally"]
    if squares == 0 or not sums.any():
        return np.zeros(len(cross)), weight
    # The sums are of X in a unit that makes `positives` its sum of squares.
    mean = cross.sum(axis=1) / (sums.sum() if is_frobenius else weight)
    is_constant = abs(weight * np.sum(mean**2) - positives) <= ROUNDING * positives
    if is_frobenius:
        # This mean favours long rows, so it proves nothing unless every component agrees with it.
        is_constant &= np.abs(cross - np.outer(mean, sums)).max() <= ROUNDING * cross.max()
    return mean * math.sqrt(squares / positives) * is_constant, weight
