"""scikit-learn's `randomized_svd`, by the solver that replays it."""

from functools import partial

import numpy as np

from ... import _rankfold
from ..._core.params import BOOLEAN, COMMON, check_parameters, integer, one_of
from ..._core.threads import resolve_threads
from ..._core.types import Array, MatrixLike, Seed
from ..._input.read import as_data
from ..._input.values import FINITE, check_magnitude
from .draws import RANDOMIZED_RULES, default_power_steps, sketch_draws
from .projection import Projection

RULES = {
    **RANDOMIZED_RULES,
    "n_components": integer(1),
    "n_oversamples": integer(0),
    "n_iter": integer(0) | one_of("auto"),
    "transpose": BOOLEAN | one_of("auto"),
    "flip_sign": BOOLEAN,
    "svd_lapack_driver": one_of("gesdd", "gesvd"),
    "random_state": COMMON["random_state"],
    "n_threads": COMMON["n_threads"],
}


def randomized_svd(
    M: MatrixLike,
    n_components: int,
    *,
    n_oversamples: int = 10,
    n_iter: int | str = "auto",
    power_iteration_normalizer: str = "auto",
    transpose: bool | str = "auto",
    flip_sign: bool = True,
    random_state: Seed = None,
    svd_lapack_driver: str = "gesdd",
    n_threads: int | None = None,
) -> tuple[Array, Array, Array]:
    """Approximate the leading singular triplets of M, as scikit-learn does from the same seed.

    Where the spectrum is flat the values can be several percent off. `TruncatedSVD` is exact.

    Parameters
    ----------
    M : matrix of shape (n_rows, n_columns)
        Sparse or dense; in memory, on disk or a Dask array.
    n_components : int
        M has no more triplets than ``min(n_rows, n_columns)``.
    n_oversamples : int, default=10
        The further vectors that are carried.
    n_iter : int or "auto", default="auto"
        The power steps. "auto" is 7 for fewer components than a tenth of the shorter side, else 4.
    power_iteration_normalizer : {"auto", "QR", "LU", "none"}, default="auto"
    transpose : bool or "auto", default="auto"
    flip_sign : bool, default=True
    svd_lapack_driver : {"gesdd", "gesvd"}, default="gesdd"
        None of the four has an effect. The basis is always orthonormalised, the random vectors are
        drawn for the shorter side, and each column of U has its largest entry positive.
    random_state : int, RandomState or None, default=None
        For the random vectors.
    n_threads : int or None, default=None
        None uses as many as are allowed. The result is the same for any number.

    Returns
    -------
    U : ndarray of shape (n_rows, n_components)
        Orthonormal columns.
    s : ndarray of shape (n_components,)
        In falling order.
    Vt : ndarray of shape (n_components, n_columns)
        Orthonormal rows.

    References
    ----------
    Halko, Martinsson and Tropp (2011), SIAM Review 53(2).

    Examples
    --------
    >>> from rankfold import randomized_svd
    >>> U, s, Vt = randomized_svd([[3.0, 4], [6, 8]], 1, random_state=0)
    >>> (U * s @ Vt).round(6)
    array([[3., 4.],
           [6., 8.]])
    """
    check_parameters("randomized_svd", locals(), RULES)
    data = as_data(M, resolve_threads(n_threads))
    count = min(int(n_components), *data.shape)
    steps = default_power_steps(data.shape, n_components) if isinstance(n_iter, str) else n_iter
    with data.open() as source:
        statistics = source.statistics()
        FINITE.check(data, statistics, name="M")
        check_magnitude(max(statistics.greatest, -statistics.least))
        draws = sketch_draws(data.shape, int(n_components) + int(n_oversamples), random_state)
        values, right, to_left = _rankfold.randomized_triplets(
            source, count, draws=draws, steps=steps
        )
    scores = data.map_rows(partial(Projection.apply, Projection(to_left.T)), count)
    # Past the rank of M the scores are zero, or noise.
    left = _rankfold.orthonormal_columns(np.asarray(scores), data.threads)
    signs = np.where(left.max(axis=0) < -left.min(axis=0), -1.0, 1.0)
    left *= signs
    right *= signs
    U, s, Vt = (part.astype(data.dtype, copy=False) for part in (left, values, right.T))
    return U, s, Vt
