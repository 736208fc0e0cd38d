"""From the components of many runs to one set, and how far the runs bear it out."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from ..._core.types import Array

#: Unit vectors on this grid have inner products that float64 holds exactly, partial sums
#: included. So the matching cannot depend on how BLAS shares a product among its threads.
GRID = 2.0**-25
#: A fit whose error is this many times another's has failed beside it.
FAILED = 1.01
#: How many runs are each tried as the pattern that the others match.
PATTERNS = 5
#: A matching settles in a few rounds. This only guards against a cycle among ties.
MAX_ROUNDS = 30


class Agreement(NamedTuple):
    """How far the runs bear out each component."""

    #: The mean silhouette of the runs' versions of it, floored at 0. An outlier's counts as -1.
    stability: Array
    #: The share of the runs whose version is near it.
    support: Array


class Matching(NamedTuple):
    """Each component's version in each run. Both have shape (k, n_runs)."""

    #: Its row in that run.
    places: Array
    #: How far it lies from the component, both at unit length.
    distances: Array


def bytes_to_combine(n_runs: int, k: int, n_features: int) -> float:
    """The memory that the runs and their matching need together."""
    count = float(n_runs) * k
    return 8 * count * (5 * n_features + 3 * count)


def medians(runs: Array, errors: Array, outlier_distance: float) -> Array:
    """The consensus of the best of `runs`, which has shape (n_runs, k, n_features)."""
    voters = np.flatnonzero(errors <= FAILED * errors.min())
    _, k, n_features = runs.shape
    directions, lengths = _directions(runs[voters].reshape(-1, n_features))
    cosines = _cosines(directions)
    clusters = max(
        (_match(cosines, k, pattern) for pattern in range(min(PATTERNS, len(voters)))),
        key=lambda clusters: sum(cosines[np.ix_(c, c)].sum() for c in clusters),
    )
    components = np.zeros((k, n_features))
    for a, members in enumerate(clusters):
        kept = _without_outliers(members[lengths[members] > 0], cosines, outlier_distance)
        if len(kept) > 0:
            components[a] = _median_direction(directions[kept]) * np.median(lengths[kept])
    return components


def match_runs(components: Array, runs: Iterable[Array]) -> Matching:
    """Match the components of every run to `components`, one to one, by their cosines."""
    steps = _steps(_directions(components)[0])
    cosines = np.hstack([_inner(steps, _steps(_directions(run)[0])) for run in runs])
    clusters = _assign(cosines)
    distances = np.sqrt(2 - 2 * np.take_along_axis(cosines, clusters, axis=1))
    return Matching(clusters % len(components), distances)


def agreement(components: Array, runs: Array, outlier_distance: float) -> Agreement:
    """Match every run to `components`, and see how alike the matches are."""
    matching, (n_runs, k, n_features) = match_runs(components, runs), runs.shape
    cosines = cosines_of(runs.reshape(-1, n_features))
    clusters = matching.places + k * np.arange(n_runs)
    # Left in its set, an outlier would spoil the silhouette of every sound version too.
    near = [
        own[far <= outlier_distance] for own, far in zip(clusters, matching.distances, strict=True)
    ]
    outliers = n_runs - np.array([len(own) for own in near])
    stability = np.maximum(_summed_silhouettes(cosines, near) - outliers, 0) / n_runs
    return Agreement(stability, support_of(components, matching.distances, outlier_distance))


def support_of(components: Array, distances: Array, outlier_distance: float) -> Array:
    """The share of the runs whose version is near each component. One of zeros has none."""
    return np.mean(distances <= outlier_distance, axis=1) * components.any(axis=1)


def cosines_of(vectors: Array) -> Array:
    """Between each pair of rows. A row of zeros is like no other."""
    return _cosines(_directions(vectors)[0])


def _directions(vectors: Array) -> tuple[Array, Array]:
    """At unit length, and the lengths."""
    vectors = np.ascontiguousarray(vectors, dtype=np.float64)
    lengths = _lengths(vectors)
    return vectors / np.where(lengths > 0, lengths, 1)[:, None], lengths


def _lengths(vectors: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))


def _cosines(directions: Array) -> Array:
    steps = _steps(directions)
    return _inner(steps, steps)


def _steps(directions: Array) -> Array:
    steps = directions / GRID
    return np.rint(steps, out=steps)


def _inner(steps: Array, other_steps: Array) -> Array:
    return np.minimum(steps @ other_steps.T * GRID**2, 1.0)


def _match(cosines: Array, k: int, pattern: int) -> Array:
    """k-means in which each run gives one component to each cluster, from one run as the centres.

    Row a of the result lists the members of cluster a, one for each run.
    """
    clusters = pattern * k + np.arange(k)[:, None]
    for _ in range(MAX_ROUNDS):
        previous, clusters = clusters, _assign(_mean_cosines(cosines, clusters))
        if np.array_equal(clusters, previous):
            break
    return clusters


def _assign(affinity: Array) -> Array:
    """For each of k centres, the component of each run that goes to it."""
    k, count = affinity.shape
    runs = range(0, count, k)
    return np.column_stack(
        [i + linear_sum_assignment(affinity[:, i : i + k], maximize=True)[1] for i in runs]
    )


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


def _summed_silhouettes(cosines: Array, clusters: list[Array]) -> Array:
    """By cosine distance, which is at most 1: that stands in where there is no other cluster."""
    distances = 1 - np.array([cosines[own].sum(axis=0) / max(len(own), 1) for own in clusters])
    scores = np.zeros(len(clusters))
    for a, members in enumerate(clusters):
        if (size := len(members)) < 2:
            continue
        to_itself = 1 - cosines[members, members]
        within = np.maximum(size * distances[a, members] - to_itself, 0) / (size - 1)
        between = np.delete(distances[:, members], a, axis=0).min(axis=0, initial=1.0)
        scores[a] = np.sum((between - within) / np.maximum(np.maximum(within, between), GRID))
    return scores
