"""Exact principal components of a matrix."""

from numbers import Integral
from typing import ClassVar

import numpy as np

from ... import _rankfold
from ..._core.data import Data
from ..._core.params import BOOLEAN, integer, number, one_of, seed_of
from ..._core.types import Array, MatrixLike, Seed
from ..._rankfold import Moments, Source, Spectrum
from ..._storage import storable
from .attributes import principal_attributes
from .draws import RANDOMIZED_RULES, default_power_steps, sketch_draws
from .gaussian import PrincipalModel
from .likelihood import Density
from .selection import fewest_explaining, likeliest_rank
from .spectrum import (
    Axes,
    centring,
    checked_moments,
    exact_spectrum,
    rounding_scatter,
    tolerance_of,
)

#: Below this share of the variance, what float32 leaves over for `noise_variance_` is too rough.
FAINT_NOISE = 1e-3


@storable("exact_mean")
class PCA(PrincipalModel):
    """Principal component analysis. Sparse input is centred without being made dense.

    Parameters
    ----------
    n_components : int, float, "mle" or None, default=None
        A count of at most ``min(n_samples, n_features)``, which None stands for; a share of the
        variance in (0, 1), for the fewest components that explain more; or Minka's estimate.
    copy : bool, default=True
        Has no effect: X is never written to.
    whiten : bool, default=False
        Scale each score to unit variance. Scores past the numerical rank of X are zero.
    svd_solver : {"auto", "full", "covariance_eigh", "arpack", "randomized"}, default="auto"
        "auto" iterates until the singular values are right to `tol`. The next three are the same
        solver, taken to machine precision. "randomized" replays scikit-learn's approximation.
    tol : float, default=0.0
        The relative error allowed in the singular values. 0 means 1e-6 (1e-4 in float32) under
        "auto", and machine precision under "arpack". The other solvers ignore it.
    iterated_power : int or "auto", default="auto"
        The power steps of "randomized".
    n_oversamples : int, default=10
        The further vectors that "randomized" carries.
    power_iteration_normalizer : {"auto", "QR", "LU", "none"}, default="auto"
        Has no effect: all of them span the same subspace.
    random_state : int, RandomState or None, default=None
        For "randomized". The exact solvers give the same bits on every run if it is None.
    n_threads : int or None, default=None
        None uses as many as are allowed. The result is the same for any number.
    verbose : bool or int, default=0
        Report the number of passes over X.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        Orthonormal rows in falling order of variance, each with its largest entry positive.
    explained_variance_, explained_variance_ratio_ : ndarray of shape (n_components,)
    singular_values_ : ndarray of shape (n_components,)
    mean_ : ndarray of shape (n_features,)
    noise_variance_ : float
        The mean variance of the components that were left out.
    n_components_, n_samples_, n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had column names.

    References
    ----------
    Tipping and Bishop (1999), Journal of the Royal Statistical Society B 61(3). Minka (2000),
    Automatic choice of dimensionality for PCA.

    Examples
    --------
    >>> from rankfold import PCA
    >>> X = [[-3.0, 10], [3, 10], [0, 9], [0, 11]]
    >>> PCA(2).fit(X).explained_variance_ratio_.round(6)
    array([0.9, 0.1])
    """

    _rules: ClassVar = {
        "n_components": integer(0) | number(0, 1, is_open=True) | one_of("mle", None),
        "copy": BOOLEAN,
        "whiten": BOOLEAN,
        "svd_solver": one_of("auto", "full", "covariance_eigh", "arpack", "randomized"),
        "tol": number(0),
        "iterated_power": integer(0) | one_of("auto"),
        **RANDOMIZED_RULES,
    }

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Seed = None,
        n_threads: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.copy = copy
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.n_threads = n_threads
        self.verbose = verbose

    def score_samples(self, X: MatrixLike) -> Array:
        """Return each row's log-likelihood under the model of probabilistic PCA.

        Parameters
        ----------
        X : matrix of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
            All -inf if the model's covariance is singular.

        Examples
        --------
        >>> from rankfold import PCA
        >>> model = PCA().fit([[1], [3], [5]])
        >>> model.score_samples([[3], [7]]).round(2)
        array([-1.61, -3.61])
        """
        data = self._read_as_fitted(X)
        axes, variances = self._axes_and_variances()
        density = Density(axes, self._mean(), variances, self.noise_variance_)
        return data.map_rows(density.logarithms, 1)[:, 0]

    def score(self, X: MatrixLike, y: object = None) -> float:
        """Return the mean log-likelihood of the rows.

        Examples
        --------
        >>> from rankfold import PCA
        >>> model = PCA().fit([[1], [3], [5]])
        >>> round(model.score([[3], [7]]), 2)
        -2.61
        """
        return float(self.score_samples(X).mean(dtype=np.float64))

    def _fit(self, data: Data) -> None:
        n_rows, n_columns = data.shape
        self._check_count(data)
        with data.open() as source:
            moments = checked_moments(data, source)
            axes = self._axes(data, source, moments)
        attributes = principal_attributes(
            axes, moments.mean, moments.scatter.sum(), n_rows - 1, min(data.shape), data.dtype
        )
        self._commit(n_columns, data.names, n_samples_=n_rows, **attributes)

    def _check_count(self, data: Data) -> None:
        wanted, rank = self.n_components, min(data.shape)
        is_count = wanted is None or isinstance(wanted, Integral)
        if isinstance(wanted, Integral) and int(wanted) > rank:
            raise ValueError(
                f"n_components={wanted} must be between 0 and min(n_samples, n_features)={rank}."
            )
        if wanted == "mle" and data.shape[0] < data.shape[1]:
            raise ValueError("n_components='mle' is only supported if n_samples >= n_features.")
        if self.svd_solver == "randomized" and not is_count:
            raise ValueError(
                f"n_components={wanted!r} needs an exact svd_solver, not 'randomized'."
            )

    def _axes(self, data: Data, source: Source, moments: Moments) -> Axes:
        wanted, rank, total = self.n_components, min(data.shape), moments.scatter.sum()
        rounding = rounding_scatter(moments, data.shape[0], data.dtype)

        def leading(count: int) -> Axes:
            spectrum = self._spectrum(data, source, moments, max(count, 1))
            self._report(count, spectrum.passes)
            axes = Axes.of(spectrum)
            is_faint = total - axes.values @ axes.values < FAINT_NOISE * total
            if is_faint and count < rank and data.dtype == np.float32:
                axes = axes.remeasured(source, moments.mean)
            return axes.without_noise(rounding).leading(count)

        if wanted is None or isinstance(wanted, Integral):
            return leading(rank if wanted is None else int(wanted))
        if isinstance(wanted, str):
            axes = leading(rank)
            return axes.leading(likeliest_rank(axes.values**2, data.shape[0]))
        return fewest_explaining(float(wanted), total, rank, leading)

    def _spectrum(self, data: Data, source: Source, moments: Moments, count: int) -> Spectrum:
        if self.svd_solver == "randomized":
            draws = sketch_draws(data.shape, count + int(self.n_oversamples), self.random_state)
            steps = self.iterated_power
            steps = default_power_steps(data.shape, count) if isinstance(steps, str) else steps
            return _rankfold.randomized_svd(
                source, count, draws=draws, steps=steps, **centring(moments)
            )
        return exact_spectrum(
            source,
            count,
            moments.scatter,
            tolerance=tolerance_of(self.svd_solver, self.tol, data.dtype),
            seed=seed_of(self.random_state, default=0),
            **centring(moments),
        )
