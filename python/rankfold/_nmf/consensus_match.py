"""From the components of many runs to one set: match them, drop outliers and take medians."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from .._types import Array

#: Unit vectors on this grid have inner products that float64 holds exactly, partial sums
#: included. So the matching cannot depend on how BLAS shares a product among its threads.
GRID = 2.0**-25
#: How many runs, those of least error, are each tried as the pattern that the others match.
PATTERNS = 5
#: A matching settles in a few rounds. This only guards against a cycle among ties.
MAX_ROUNDS = 30


class Consensus(NamedTuple):
    components: Array
    #: Each component's mean silhouette over all the runs, floored at 0.
    stability: Array
    #: The share of the runs that went into each component's median.
    support: Array


def bytes_to_combine(n_runs: int, k: int, n_features: int) -> float:
    """The memory that the runs and `combine` need together."""
    count = float(n_runs) * k
    return 8 * count * (3 * n_features + 3 * count)


def combine(runs: Array, errors: Array, outlier_distance: float) -> Consensus:
    """The consensus of `runs`, which has shape (n_runs, k, n_features)."""
    n_runs, k, n_features = runs.shape
    vectors = runs.reshape(n_runs * k, n_features)
    lengths = _lengths(vectors)
    directions = vectors / np.where(lengths > 0, lengths, 1)[:, None]
    cosines = _cosines(directions)
    patterns = np.argsort(errors, kind="stable")[:PATTERNS]
    clusters = max(
        (_match(cosines, k, pattern) for pattern in patterns),
        key=lambda clusters: sum(cosines[np.ix_(c, c)].sum() for c in clusters),
    )
    components, support = np.zeros((k, n_features)), np.zeros(k)
    for a, members in enumerate(clusters):
        kept = _without_outliers(members[lengths[members] > 0], cosines, outlier_distance)
        if len(kept) > 0:
            components[a] = _median_direction(directions[kept]) * np.median(lengths[kept])
            support[a] = len(kept) / n_runs
    return Consensus(components, _silhouettes(cosines, clusters), support)


def _lengths(vectors: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))


def _cosines(directions: Array) -> Array:
    steps = directions / GRID
    np.rint(steps, out=steps)
    return np.minimum(steps @ steps.T * GRID**2, 1.0)


def _match(cosines: Array, k: int, pattern: int) -> Array:
    """k-means in which each run gives one component to each cluster, from one run as the centres.

    Row a of the result lists the members of cluster a, one for each run.
    """
    firsts = np.arange(0, len(cosines), k)
    clusters = pattern * k + np.arange(k)[:, None]
    for _ in range(MAX_ROUNDS):
        affinity = _mean_cosines(cosines, clusters)
        previous = clusters
        clusters = np.column_stack(
            [i + linear_sum_assignment(affinity[:, i : i + k], maximize=True)[1] for i in firsts]
        )
        if np.array_equal(clusters, previous):
            break
    return clusters


def _mean_cosines(cosines: Array, clusters: Array) -> Array:
    """Between each cluster's members and each component."""
    return np.array([cosines[members].mean(axis=0) for members in clusters])


def _without_outliers(members: Array, cosines: Array, outlier_distance: float) -> Array:
    """The members near the one that has the most neighbours, which is always among them."""
    if len(members) == 0:
        return members
    distances = np.sqrt(2 - 2 * cosines[np.ix_(members, members)])
    np.fill_diagonal(distances, 0)
    is_near = distances <= outlier_distance
    centre = np.lexsort((distances.sum(axis=1), -is_near.sum(axis=1)))[0]
    return members[is_near[centre]]


def _median_direction(directions: Array) -> Array:
    median = np.median(directions, axis=0)
    # Members that share no feature have a median of zero.
    centre = median if median.any() else directions.mean(axis=0)
    return centre / _lengths(centre[None])


def _silhouettes(cosines: Array, clusters: Array) -> Array:
    """By cosine distance, which is at most 1: that stands in where there is no other cluster."""
    k, n_runs = clusters.shape
    distances = 1 - _mean_cosines(cosines, clusters)
    scores = np.zeros(k)
    for a, members in enumerate(clusters):
        to_itself = 1 - cosines[members, members]
        within = np.maximum(n_runs * distances[a, members] - to_itself, 0) / (n_runs - 1)
        between = np.delete(distances[:, members], a, axis=0).min(axis=0, initial=1.0)
        scores[a] = np.mean((between - within) / np.maximum(np.maximum(within, between), GRID))
    return np.maximum(scores, 0)
