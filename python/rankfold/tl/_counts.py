"""One look at the counts: whether they are counts, each cell's depth, and each gene's spread."""

from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from .._core.data import Data, InMemory
from .._core.types import Array
from .._input.values import Domain, check_magnitude
from .._rankfold import Matrix, scaled_rows, scores
from .._sources.derived import derived
from ._fields import Cells, layers_of

MILLION = 1e6
#: The rows of each block that are searched for fractions.
SAMPLED_ROWS = 32
#: Above log2 of a million, and above where z-scores are usually clipped.
GREATEST_LOGARITHM = 25.0
#: A gene whose variance is below this share of its mean square is constant but for rounding.
CONSTANT = 1e-10
#: How many of the most abundant genes set the technical noise.
ABUNDANT = 20


class Survey(NamedTuple):
    """Sums over some consecutive cells. TPM is a cell's counts, scaled to a total of a million."""

    #: Each cell's total over all the genes.
    depth: Array
    #: For each gene, the sum of its TPM and the sum of their squares.
    sums: Array
    least: float
    greatest: float
    has_fractions: bool

    def followed_by(self, later: "Survey") -> "Survey":
        return Survey(
            np.append(self.depth, later.depth),
            self.sums + later.sums,
            min(self.least, later.least),
            max(self.greatest, later.greatest),
            self.has_fractions or later.has_fractions,
        )

    def moments(self) -> tuple[Array, Array]:
        """The mean and variance of each gene's TPM, in the cells that have any counts."""
        mean, square = self.sums / np.count_nonzero(self.depth)
        variance = square - mean**2
        return mean, np.where(variance > CONSTANT * square, variance, 0.0)


def quotient(above: Array | float, below: Array) -> Array:
    """Zero where `below` is."""
    shape = np.broadcast_shapes(np.shape(above), below.shape)
    return np.divide(above, below, out=np.zeros(shape), where=below != 0)


def surveyed(cells: Cells, *, must_be_counts: bool) -> Survey:
    """Refuses negative values always, and what was made from counts if `must_be_counts`."""
    survey = cells.data.summarize(partial(_survey, cells.domain(), cells.name), Survey.followed_by)
    advice = (
        f"Pass the layer that holds the raw counts, as in layer='counts'. {layers_of(cells.adata)}"
    )
    if cells.adata.raw is not None:
        advice += " If they are in adata.raw, pass adata.raw.to_adata()."
    if survey.least < 0:
        raise ValueError(
            f"{cells.name} holds negative values, as scaled data does, and programs are made of "
            f"counts. {advice}"
        )
    if survey.greatest <= 0:
        raise ValueError(f"{cells.name} holds nothing but zeros.")
    check_magnitude(survey.greatest)
    # Fractions alone prove nothing: counts are also estimated, corrected and given as TPM.
    if must_be_counts and survey.has_fractions:
        is_small = survey.greatest < GREATEST_LOGARITHM
        if is_small or _has_unit_variances(cells.data):
            raise ValueError(
                f"{cells.name} looks {'log-transformed or ' * is_small}scaled, and programs are "
                f"made of counts. {advice} To use it as it is, pass check_values=False."
            )
    return survey


def _survey(domain: Domain, name: str, data: Data, first_row: int) -> Survey:
    blocks = data.numbered_blocks(first_row)
    return reduce(
        Survey.followed_by, (_of_block(domain, name, block, row) for row, block in blocks)
    )


def _of_block(domain: Domain, name: str, block: InMemory, first_row: int) -> Survey:
    (n_rows, n_columns), sums = block.shape, np.zeros((2, block.shape[1]))
    statistics = domain.checked_statistics(block, name=name, first_row=first_row)
    depth = scores(block.source(), np.ones((n_columns, 1)))[0][:, 0].astype(np.float64)
    if statistics.least >= 0 and depth.any():
        # With each cell weighted by its gain, or by the square of that, no copy of X is needed.
        gain = quotient(MILLION, depth)
        first, second = (block.source(weights).moments() for weights in (gain, gain**2))
        sums[:] = first.weight * first.mean, second.scatter + second.weight * second.mean**2
    sample = block.take_rows(np.argsort(depth)[:: -max(n_rows // SAMPLED_ROWS, 1)]).matrix.values
    has_fractions = not np.array_equal(sample, np.rint(sample))
    return Survey(depth, sums, statistics.least, statistics.greatest, has_fractions)


def _has_unit_variances(data: Data) -> bool:
    with data.open() as source:
        scatter = source.moments().scatter
    varying = scatter[scatter > 0] / data.shape[0]
    # Clipping, and dropping some cells afterwards, leave the variances near 1.
    return len(varying) > 0 and bool(np.mean(np.abs(varying - 1) < 0.25) > 0.5)


def overdispersed(survey: Survey, count: int) -> Array:
    """The genes whose TPM varies most, beside what genes of their mean do (Kotliar et al. 2019).

    The variance that is expected is ``a * mean**2 + b * mean``: `a` from the steadiest of the
    abundant genes, and `b` from the ordinary ones.
    """
    mean, variance = survey.moments()
    genes = np.flatnonzero(mean > 0)
    if len(genes) <= count:
        return genes
    mean, fano = mean[genes], variance[genes] / mean[genes]
    a = (fano / mean)[np.argsort(-mean, kind="stable")[:ABUNDANT]].min()
    is_ordinary = _is_central(mean) & _is_central(fano)
    b = np.median(fano[is_ordinary] if is_ordinary.any() else fano)
    return np.sort(genes[np.argsort(-quotient(fano, a * mean + b), kind="stable")[:count]])


def _is_central(values: Array) -> Array:
    low, high = np.quantile(values, [0.1, 0.9])
    return (low < values) & (values < high)


def at_depth(data: Data, depth: Array, target_sum: float | None) -> Data:
    """The cells as if each had been sequenced to `target_sum`. None leaves them as they are."""
    if target_sum is None:
        return data
    return derived(data, partial(_scaled_block, quotient(target_sum, depth)))


def _scaled_block(gain: Array, block: InMemory, first_row: int) -> Matrix:
    own = gain[first_row : first_row + block.shape[0]].copy()
    return scaled_rows(block.matrix, own, block.threads)
