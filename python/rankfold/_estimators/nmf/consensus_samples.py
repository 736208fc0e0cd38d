"""How often the runs put two samples together (Brunet et al. 2004)."""

from typing import Any

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from ..._core.data import Data
from ..._core.types import Array
from ..._rankfold import ensure_room
from .settings import Settings


def bytes_to_compare(n_samples: int) -> float:
    """The memory for the consensus matrix, and for the four half matrices of its correlation."""
    return 3 * 8.0 * n_samples**2


def ensure_room_to_compare(n_samples: int) -> None:
    needed = bytes_to_compare(n_samples)
    try:
        ensure_room(needed)
    except MemoryError:
        raise MemoryError(
            f"The consensus matrix of {n_samples:,} samples needs {needed / 1e9:,.1f} GB, which "
            "is not available. Fit fewer rows, or pass consensus_matrix=False."
        ) from None


def compare(
    data: Data, solvers: list[Settings], runs: Array, scale: Array | None
) -> dict[str, Any]:
    """The attributes that say how alike the runs cluster the samples."""
    labels = [
        np.column_stack(
            [
                largest_component(solver.transform(H, scale, block))
                for solver, H in zip(solvers, runs, strict=True)
            ]
        )
        for block in data.blocks()
    ]
    matrix = consensus_matrix(np.vstack(labels))
    correlation = cophenetic_correlation(matrix)
    return {"consensus_matrix_": matrix, "cophenetic_correlation_": correlation}


def largest_component(W: Array) -> Array:
    """Each row's cluster. Rows without any weight form one of their own."""
    return np.where(W.any(axis=1), W.argmax(axis=1), -1)


def consensus_matrix(labels: Array) -> Array:
    """The share of the runs, the columns of `labels`, in which two rows have the same label."""
    n_samples, n_runs = labels.shape
    shares = np.zeros((n_samples, n_samples))
    for run in labels.T:
        run = np.ascontiguousarray(run)
        shares += run[:, None] == run
    shares /= n_runs
    return shares


def cophenetic_correlation(consensus: Array) -> float:
    """Between the distances `1 - consensus` and those along their average-linkage tree."""
    distances = _distances(consensus)
    if len(distances) == 0 or distances.min() == distances.max():
        # A tree reproduces equal distances exactly, though they have no correlation.
        return 1.0
    along_tree = hierarchy.cophenet(hierarchy.average(distances))
    distances -= distances.mean()
    along_tree -= along_tree.mean()
    spread = np.sqrt(np.sum(distances**2) * np.sum(along_tree**2))
    return min(float(np.sum(distances * along_tree) / spread), 1.0) if spread > 0 else 0.0


def tree_order(consensus: Array) -> Array:
    """The samples in an order that keeps each cluster together."""
    if len(consensus) < 2:
        return np.arange(len(consensus))
    return hierarchy.leaves_list(hierarchy.average(_distances(consensus)))


def _distances(consensus: Array) -> Array:
    return 1 - squareform(consensus, force="tovector", checks=False)
