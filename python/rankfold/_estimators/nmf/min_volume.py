"""The estimator that looks for the tightest components."""

import math
from typing import Any, ClassVar, Self

from ..._core.params import BOOLEAN, integer, number, one_of, seed_of
from ..._core.types import Array, MatrixLike, Seed
from ..._input.read import as_sample_weight
from ..._storage import storable
from .annotation import Annotated
from .base import moderated, scaled_statistics
from .batch import Batch
from .effective_samples import Evidence
from .parameters import START_RULES, STOP_RULES, frozen, settings_of
from .pure_rows import purified, unit_rows
from .refit import refit_of
from .start import given_factors, plan_start
from .volume import left_out, levelled


@storable("solver")
class MinVolumeNMF(Annotated):
    """The tightest non-negative components that enclose the data: X ≈ W H with W, H ≥ 0.

    Many H fit mixed spectra equally well, and `NMF` may return any of them. This takes the one of
    least volume, which is the true one if the mixtures are varied enough, even if no row is pure.

    It minimises ``Σ ‖x - w H‖² / ‖x‖ + λ log det(I + C / δ)`` over the rows x, where C holds the
    components' cosines. δ is 0.01 under plain noise, and up to 2 as the materials themselves vary.

    Parameters
    ----------
    n_components : int
        The number of pure materials.
    volume_weight : float or "auto", default="auto"
        λ, as a share of ``Σ ‖x‖``. A larger one gives tighter components, and 0 no penalty.
        "auto" takes it from the largest singular value that the rank leaves out.
    sum_to_one : bool, default=False
        Whether each row of W sums to 1, in `transform` too. The components are then in the units
        of X, and the volume is that of their simplex. It suits rows that are evenly lit. Rows
        that plainly are so are fitted this way in any case, which places a dark material better.
    average_pure : bool, default=True
        Real materials vary, so that a component at the edge of the data is an extreme sample. If
        the residual shows such variation, and nearly pure rows crowd around a component, it is
        finally moved to their mean. Under plain noise this does nothing.
    allow_negative : bool, default=False
        Whether X may hold negative values, as noise gives them in dark bands.
    init : {"spa", "nndsvd", "nndsvda", "nndsvdar", "random", "custom"} or None, default=None
        The start, as in `NMF`. None is "spa", or "random" if `n_components` exceeds the smaller
        dimension of X.
    tol : float, default=1e-6
        It stops when five iterations together lower the root of the objective by less than this
        share of it.
    max_iter : int, default=2000
        Reaching it gives a `ConvergenceWarning`, unless `tol` is 0.
    random_state : int, RandomState or None, default=None
        For the start.
    verbose : bool or int, default=0
        Show a progress bar.
    n_threads : int or None, default=None
        None uses as many as are allowed. The result is the same for any number.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        H. Its rows have unit length, unless `sum_to_one`.
    volume_weight_ : float
        The `volume_weight` that was used.
    effective_samples_ : ndarray of shape (n_components,)
    few_samples_ : ndarray of bool of shape (n_components,)
    component_names_ : ndarray of shape (n_components,)
        These three are as in `NMF`.
    n_components_ : int
    reconstruction_err_ : float
        ``‖X - W H‖``.
    n_iter_ : int
    scale_ : None
        The columns are not scaled.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had column names.

    References
    ----------
    Leplat, Ang and Gillis (2019), ICASSP. Araújo et al. (2001), Chemometrics and Intelligent
    Laboratory Systems 57(2).

    Examples
    --------
    >>> import numpy as np
    >>> from rankfold import MinVolumeNMF
    >>> shares = np.linspace(0, 1, 11)[:, None]
    >>> X = shares * [4.0, 2, 1] + (1 - shares) * [1, 1, 3]
    >>> model = MinVolumeNMF(2, sum_to_one=True, random_state=0).fit(X)
    >>> model.components_.round(1)
    array([[4., 2., 1.],
           [1., 1., 3.]])
    """

    _rules: ClassVar = {
        **START_RULES,
        **STOP_RULES,
        "n_components": integer(1),
        "volume_weight": number(0) | one_of("auto"),
        "sum_to_one": BOOLEAN,
        "average_pure": BOOLEAN,
        "allow_negative": BOOLEAN,
    }

    def __init__(
        self,
        n_components: int,
        *,
        volume_weight: float | str = "auto",
        sum_to_one: bool = False,
        average_pure: bool = True,
        allow_negative: bool = False,
        init: str | None = None,
        tol: float = 1e-6,
        max_iter: int = 2000,
        random_state: Seed = None,
        verbose: int = 0,
        n_threads: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.volume_weight = volume_weight
        self.sum_to_one = sum_to_one
        self.average_pure = average_pure
        self.allow_negative = allow_negative
        self.init = init
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose
        self.n_threads = n_threads

    def fit(
        self,
        X: MatrixLike,
        y: object = None,
        W: MatrixLike = None,
        H: MatrixLike = None,
        sample_weight: MatrixLike = None,
    ) -> Self:
        """Learn the components.

        Parameters
        ----------
        X : matrix of shape (n_samples, n_features)
            Non-negative; sparse or dense; in memory, on disk or a Dask array.
        y : ignored
        W : matrix of shape (n_samples, n_components), optional
        H : matrix of shape (n_components, n_features), optional
            The start, with ``init="custom"``. Without W, it is solved from H.
        sample_weight : array of shape (n_samples,), optional
            How many times each row counts.

        Returns
        -------
        self

        Examples
        --------
        >>> from rankfold import MinVolumeNMF
        >>> MinVolumeNMF(1, random_state=0).fit([[3, 4], [6, 8]]).components_.round(2)
        array([[0.6, 0.8]])
        """
        self._fit(X, W, H, sample_weight, wants_W=False)
        return self

    def fit_transform(
        self,
        X: MatrixLike,
        y: object = None,
        W: MatrixLike = None,
        H: MatrixLike = None,
        sample_weight: MatrixLike = None,
    ) -> Array:
        """Learn the components, and return W for X. The parameters are those of `fit`.

        Returns
        -------
        W : ndarray of shape (n_samples, n_components)
            The same as ``fit(X).transform(X)``.

        Examples
        --------
        >>> from rankfold import MinVolumeNMF
        >>> MinVolumeNMF(1, random_state=0).fit_transform([[3, 4], [6, 8]]).round(2)
        array([[ 5.],
               [10.]])
        """
        return self._fit(X, W, H, sample_weight, wants_W=True)

    def _fit(
        self, X: MatrixLike, W: Any, H: Any, sample_weight: MatrixLike, *, wants_W: bool
    ) -> Any:
        data, k = self._read_to_fit(X), int(self.n_components)
        sample_weight, unit = moderated(as_sample_weight(sample_weight, data.shape[0]))
        settings = settings_of({**vars(self), "beta_loss": 2}, data.shape[1], 0.0)
        W, H = given_factors(data, self.init, W, H)
        init = self.init or ("spa" if k <= min(data.shape) else "random")
        start = plan_start(data.shape, k, init, settings, W=W, H=H)
        seed = seed_of(self.random_state)

        with data.unchanged():
            weights = levelled(data, settings, sample_weight)
            with data.open(weights) as source:
                scaled = scaled_statistics(data, source, settings, None)
                squares = scaled.statistics.squares
                left = left_out(source, squares, k, seed)
                is_convex = settings.sum_to_one or (left.is_affine and H is None)
                share = left.strength(is_convex=is_convex)
                share = share if isinstance(self.volume_weight, str) else float(self.volume_weight)
                volume = (share * squares, left.softness) if share * squares > 0 else None
                solver = settings._replace(sum_to_one=is_convex)
                batch = Batch(data, source, scaled, solver, float(weights.sum()), volume=volume)
                fit = batch.fit(start, seed, self.verbose)
            settings, components = frozen(settings, self.random_state), fit.components.T
            components = components if settings.sum_to_one else unit_rows(components)
            if self.average_pure and left.spread > 0:
                components = purified(data, sample_weight, settings, components, left.spread)
            error, sums, W = refit_of(data, sample_weight, settings, components, None)

        if wants_W and W is None:
            W = settings.solve_W(data, components, None)
        settings.warn_unless_converged(fit.is_converged)
        self._commit(
            data.shape[1],
            data.names,
            _settings_=settings,
            components_=components,
            scale_=None,
            volume_weight_=share,
            n_components_=k,
            n_iter_=fit.iterations,
            reconstruction_err_=error * math.sqrt(unit),
            **Evidence.of_sums(
                sums, settings.beta, data.shape[0], sample_weight, unit
            ).attributes(),
        )
        return W
