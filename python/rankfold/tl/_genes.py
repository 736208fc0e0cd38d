"""What every gene does in each program, from the cells' usages and one pass over the counts."""

from typing import NamedTuple

import numpy as np

from .._core.data import Data, InMemory
from .._core.types import Array
from .._estimators.nmf.settings import Settings
from .._rankfold import back_product
from ._counts import MILLION, Survey, quotient

#: Directions of the usages with less than this share of the leading eigenvalue are rounding.
LEAST_EIGENVALUE = 1e-12


class Profiles(NamedTuple):
    """Each has a row for each gene and a column for each program."""

    #: The least-squares coefficients of the gene's z-scored TPM on the usages.
    scores: Array
    #: The non-negative ones of its TPM on their shares.
    tpm: Array


def shares_of(usages: Array) -> Array:
    """Each row sums to 1, unless it is all zero."""
    return quotient(usages, usages.sum(axis=1, keepdims=True))


def back_products(data: Data, factor: Array) -> Array:
    """``X.T @ factor``, a block at a time."""
    cross = np.zeros((data.shape[1], factor.shape[1]))
    for first_row, block in data.numbered_blocks():
        cross += back_product(block.source(), factor[first_row : first_row + block.shape[0]])
    return cross


def profiles_of(data: Data, survey: Survey, usages: Array, batch: Array | None) -> Profiles:
    k, is_filled = usages.shape[1], survey.depth > 0
    design = np.hstack([usages, shares_of(usages)]) * is_filled[:, None]
    if batch is not None:
        design[is_filled] = _without_batches(design[is_filled], batch[is_filled])
    cross = back_products(data, design * quotient(MILLION, survey.depth)[:, None])

    mean, variance = survey.moments()
    centred = cross[:, :k] - np.outer(mean, design[:, :k].sum(axis=0))
    _, inverse = _root_of_gram(design[:, :k])
    scores = quotient(centred, np.sqrt(variance)[:, None]) @ inverse @ inverse.T
    root, inverse = _root_of_gram(design[:, k:])
    return Profiles(scores, _non_negative_solve(cross[:, k:] @ inverse, root, data.threads))


def _without_batches(design: Array, batch: Array) -> Array:
    """With each batch moved to the mean of all.

    A regression on that gives the coefficients of one that also has an offset for each batch, the
    offsets adding up to nothing (Frisch and Waugh).
    """
    import pandas as pd

    codes, labels = pd.factorize(batch)
    sums = np.zeros((len(labels), design.shape[1]))
    np.add.at(sums, codes, design)
    return design - (sums / np.bincount(codes)[:, None] - design.mean(axis=0))[codes]


def _root_of_gram(design: Array) -> tuple[Array, Array]:
    """A square R with ``R @ R.T == design.T @ design``, and the transpose of its pseudo-inverse."""
    gram = design.T @ design
    lengths = np.sqrt(np.diag(gram))
    values, vectors = np.linalg.eigh(quotient(gram, np.outer(lengths, lengths)))
    roots = np.sqrt(np.where(values > LEAST_EIGENVALUE * values[-1], values, 0))
    return vectors * np.outer(lengths, roots), quotient(vectors, np.outer(lengths, roots))


def _non_negative_solve(targets: Array, basis: Array, threads: int) -> Array:
    """The W ≥ 0 that brings ``W @ basis`` nearest to `targets`. Both may have any signs."""
    source = InMemory.of(targets, threads).source()
    return Settings(beta=2.0).transform_checked(basis, None, source, source.statistics())
