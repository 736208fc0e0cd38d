"""Leading singular vectors, without centring."""

from typing import ClassVar

import numpy as np

from ... import _rankfold
from ..._core.data import Data
from ..._core.params import integer, number, one_of, seed_of
from ..._core.types import Array, Seed
from ..._rankfold import Moments, Source, Spectrum
from ..._storage import storable
from .attributes import shares, stored_as
from .base import LinearModel
from .draws import RANDOMIZED_RULES, sketch_draws
from .spectrum import (
    Axes,
    checked_moments,
    exact_spectrum,
    has_mild_mean,
    rounding_scatter,
    tolerance_of,
)


@storable()
class TruncatedSVD(LinearModel):
    """The leading singular vectors of X itself, as in latent semantic analysis.

    Parameters
    ----------
    n_components : int, default=2
        At most the number of features. X has no more singular vectors than rows.
    algorithm : {"auto", "arpack", "randomized"}, default="auto"
        "auto" iterates until the singular values are right to `tol`. "arpack" is the same solver,
        taken to machine precision. "randomized" replays scikit-learn's approximate default.
    n_iter : int, default=5
        The power steps of "randomized".
    n_oversamples : int, default=10
        The further vectors that "randomized" carries.
    power_iteration_normalizer : {"auto", "QR", "LU", "none"}, default="auto"
        Has no effect: all of them span the same subspace.
    random_state : int, RandomState or None, default=None
        For "randomized". The exact solvers give the same bits on every run if it is None.
    tol : float, default=0.0
        The relative error allowed in the singular values. 0 means 1e-6 (1e-4 in float32) under
        "auto", and machine precision under "arpack".
    n_threads : int or None, default=None
        None uses as many as are allowed. The result is the same for any number.
    verbose : bool or int, default=0
        Report the number of passes over X.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        Orthonormal rows, each with its largest entry positive.
    singular_values_ : ndarray of shape (n_components,)
    explained_variance_ : ndarray of shape (n_components,)
        The variance of each column of the scores.
    explained_variance_ratio_ : ndarray of shape (n_components,)
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had column names.

    References
    ----------
    Golub and Underwood (1977), The block Lanczos method for computing eigenvalues. Halko,
    Martinsson and Tropp (2011), SIAM Review 53(2).

    Examples
    --------
    >>> import scipy.sparse as sp
    >>> from rankfold import TruncatedSVD
    >>> X = sp.csr_array([[3.0, 0, 0], [0, 0, 2], [4, 0, 0], [0, 1, 0]])
    >>> TruncatedSVD(2).fit(X).singular_values_.round(6)
    array([5., 2.])
    """

    _rules: ClassVar = {
        "n_components": integer(1),
        "algorithm": one_of("auto", "arpack", "randomized"),
        "n_iter": integer(0),
        "tol": number(0),
        **RANDOMIZED_RULES,
    }

    def __init__(
        self,
        n_components: int = 2,
        *,
        algorithm: str = "auto",
        n_iter: int = 5,
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Seed = None,
        tol: float = 0.0,
        n_threads: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.algorithm = algorithm
        self.n_iter = n_iter
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.tol = tol
        self.n_threads = n_threads
        self.verbose = verbose

    def _fit(self, data: Data) -> None:
        n_rows, n_columns = data.shape
        if self.n_components > n_columns:
            raise ValueError(
                f"n_components({self.n_components}) must be <= n_features({n_columns})."
            )
        count = min(int(self.n_components), n_rows)
        with data.open() as source:
            moments = checked_moments(data, source)
            spectrum = self._spectrum(data, source, moments, count)
            axes = Axes.of(spectrum).without_noise(rounding_scatter(moments, n_rows, data.dtype))
            scatters = self._scatters(data, source, moments.mean, axes)
        self._report(count, spectrum.passes)
        self._commit(
            n_columns,
            data.names,
            components_=axes.vectors.astype(data.dtype, copy=False),
            singular_values_=stored_as(axes.values, data.dtype),
            explained_variance_=stored_as(scatters / n_rows, data.dtype),
            explained_variance_ratio_=shares(scatters, moments.scatter.sum()).astype(data.dtype),
        )

    def _scatters(self, data: Data, source: Source, mean: Array, axes: Axes) -> Array:
        """The sum of squared deviations of each column of the scores."""
        squares = axes.values**2
        scatters = squares - data.shape[0] * np.einsum("kj,j", axes.vectors, mean) ** 2
        is_exact = self.algorithm != "randomized" and data.dtype == np.float64
        # The difference saves a pass, unless it has cancelled away.
        if is_exact and scatters.min() > 1e-4 * squares[0]:
            return scatters
        return _rankfold.score_squares(source, axes.vectors.T, mean)

    def _spectrum(self, data: Data, source: Source, moments: Moments, count: int) -> Spectrum:
        if self.algorithm == "randomized":
            width = int(self.n_components) + int(self.n_oversamples)
            draws = sketch_draws(data.shape, width, self.random_state)
            return _rankfold.randomized_svd(source, count, draws=draws, steps=self.n_iter)
        return exact_spectrum(
            source,
            count,
            moments.scatter + moments.weight * moments.mean**2,
            tolerance=tolerance_of(self.algorithm, self.tol, data.dtype),
            seed=seed_of(self.random_state, default=0),
            mean=moments.mean if has_mild_mean(moments) else None,
        )
