"""The batch estimator."""

import warnings
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.utils import check_random_state

from .._data import Data
from .._input import as_factor, as_weights
from .._names import match_columns, names_of
from .._params import BOOLEAN, ParameterError, Rule, integer, number, one_of, seed_of
from .._progress import progress_bar
from .._rankfold import NmfFit, Source
from .._types import Array, MatrixLike, Seed
from .._values import NON_NEGATIVE
from .base import NonNegativeModel, Surveyed, survey
from .replayed_start import replayed_start
from .settings import BETA_LOSS, Settings, beta_of, check_representable, gain_of


class NMF(NonNegativeModel):
    """Non-negative matrix factorization: X ≈ W H with W, H ≥ 0.

    It minimises the β-divergence of X from W H, plus ``alpha_W * n_features * P(W)`` and
    ``alpha_H * n_samples * P(H)``, where
    ``P(A) = l1_ratio * sum(A) + (1 - l1_ratio) * sum(A**2) / 2``.

    Parameters
    ----------
    n_components : int, "auto" or None, default="auto"
        The number of components, fixed ones included. None means the number of features. "auto"
        takes it from a given H or from `fixed_components`, and is otherwise as None.
    init : {"nndsvd", "nndsvda", "nndsvdar", "random", "custom"} or None, default=None
        The start. None is a form of NNDSVD if `n_components` is at most the smaller dimension of
        X, and otherwise "random". "custom" takes H, and W if given, from `fit`.
    solver : {"auto", "cd", "mu"}, default="auto"
        "auto" is the fastest way to a right answer, for every loss and at any scale of X. "cd"
        (Frobenius only) and "mu" replay scikit-learn's solvers of those names.
    beta_loss : float or {"frobenius", "kullback-leibler", "itakura-saito"}, default="frobenius"
        The β of the divergence; the names are 2, 1 and 0. With β ≤ 0, X must have no zeros.
    tol : float, default=1e-4
        "auto" stops when five iterations together lower the error by less than this share of it.
        "cd" and "mu" stop as they do in scikit-learn.
    max_iter : int, default=200
        Reaching it gives a `ConvergenceWarning`, unless `tol` is 0.
    random_state : int, RandomState or None, default=None
        For the start and for `shuffle`.
    alpha_W : float, default=0.0
        The strength of the penalty on W.
    alpha_H : float or "same", default="same"
        The strength of the penalty on H. If only one factor is penalised, "auto" keeps the
        other's components at unit length, so that the penalty cannot be dodged.
    l1_ratio : float in [0, 1], default=0.0
        The L1 share of the penalties.
    verbose : bool or int, default=0
        Show a progress bar.
    shuffle : bool, default=False
        Whether "cd" visits the components in random order.
    missing : {"nan", "unstored"} or None, default=None
        Which cells are unobserved, in `fit` and `transform`: those that hold NaN (or are masked),
        or those that a sparse matrix does not store. Needs ``solver="auto"``.
    fixed_components : matrix of shape (n_fixed, n_features) or None, default=None
        Components that are held as given while the rest are learnt. They are the first rows of
        `components_`. Needs ``solver="auto"``.
    scale : "std" or None, default=None
        "std" divides each column by its standard deviation, without centring.
    warm_start : bool, default=False
        Start each fit from the `components_` of the last.
    n_threads : int or None, default=None
        None uses as many as are allowed. The result is the same for any number.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        H, for the scaled columns. Under "auto" its rows have unit length unless H is penalised,
        and come in falling order of ``‖W[:, a]‖ ‖H[a]‖`` unless the start was given.
    n_components_ : int
    reconstruction_err_ : float
        ``sqrt(2 * divergence)`` of the fitted factors: under Frobenius, ``‖X - W H‖``.
    loss_curve_ : ndarray
        The error after each iteration. Under "mu" with a loss other than Frobenius, which does
        not compute it, only the last.
    n_iter_ : int
    scale_ : ndarray of shape (n_features,) or None
        What each column is divided by.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had column names.

    References
    ----------
    Gillis and Glineur (2012), Neural Computation 24(4). Ang and Gillis (2019), Neural
    Computation 31(2). Févotte and Idier (2011), Neural Computation 23(9).

    Examples
    --------
    >>> import numpy as np
    >>> from rankfold import NMF
    >>> X = np.array([[3.0, 4, 0], [6, 8, 0], [0, 0, 2], [3, 4, 1]])
    >>> model = NMF(2, random_state=0).fit(X)
    >>> model.components_.round(2)
    array([[0.6, 0.8, 0. ],
           [0. , 0. , 1. ]])
    >>> model.transform([[9, 12, 5]]).round(2)
    array([[15.,  5.]])
    """

    _rules: ClassVar = {
        "n_components": integer(1) | one_of("auto", None),
        "init": one_of("nndsvd", "nndsvda", "nndsvdar", "random", "custom", None),
        "solver": one_of("auto", "cd", "mu"),
        "beta_loss": BETA_LOSS,
        "tol": number(0),
        "max_iter": integer(1),
        "alpha_W": number(0),
        "alpha_H": number(0) | one_of("same"),
        "l1_ratio": number(0, 1),
        "shuffle": BOOLEAN,
        "missing": one_of("nan", "unstored", None),
        "fixed_components": Rule(
            "a matrix with a row for each component, or None",
            lambda value: (
                value is None or hasattr(value, "shape") or isinstance(value, list | tuple)
            ),
        ),
        "scale": one_of("std", None),
        "warm_start": BOOLEAN,
    }

    def __init__(
        self,
        n_components: int | str | None = "auto",
        *,
        init: str | None = None,
        solver: str = "auto",
        beta_loss: float | str = "frobenius",
        tol: float = 1e-4,
        max_iter: int = 200,
        random_state: Seed = None,
        alpha_W: float = 0.0,
        alpha_H: float | str = "same",
        l1_ratio: float = 0.0,
        verbose: int = 0,
        shuffle: bool = False,
        missing: str | None = None,
        fixed_components: MatrixLike = None,
        scale: str | None = None,
        warm_start: bool = False,
        n_threads: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.init = init
        self.solver = solver
        self.beta_loss = beta_loss
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.alpha_W = alpha_W
        self.alpha_H = alpha_H
        self.l1_ratio = l1_ratio
        self.verbose = verbose
        self.shuffle = shuffle
        self.missing = missing
        self.fixed_components = fixed_components
        self.scale = scale
        self.warm_start = warm_start
        self.n_threads = n_threads

    @classmethod
    def from_components(cls, H: MatrixLike, **parameters: Any) -> Self:
        """Make a fitted model from known components.

        Parameters
        ----------
        H : matrix of shape (n_components, n_features)
            Non-negative. A data frame's column names become the model's.
        **parameters
            Those of `NMF`, such as `beta_loss`.

        Returns
        -------
        NMF

        Examples
        --------
        >>> from rankfold import NMF
        >>> NMF.from_components([[1, 1, 0], [0, 0, 2]]).transform([[3, 3, 8]]).round(6)
        array([[3., 4.]])
        """
        components = as_factor(H, "H").copy()
        k, n_features = components.shape
        model = cls(**{"n_components": k, **parameters})
        model._check_parameters()
        if model.n_components != k or model.scale is not None:
            raise ParameterError(f"H has {k} components and no scales: pass neither with it.")
        NON_NEGATIVE.check_array(components, "H", model._threads())
        settings = model._settings(n_features, 0.0)._replace(seed=model._later_seed())
        fitted = {"components_": components, "n_components_": k, "n_iter_": 0, "scale_": None}
        model._commit(n_features, names_of(H), _settings_=settings, **fitted)
        return model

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
        """
        self._fit(X, W, H, sample_weight, wants_weights=False)
        return self

    def fit_transform(
        self,
        X: MatrixLike,
        y: object = None,
        W: MatrixLike = None,
        H: MatrixLike = None,
        sample_weight: MatrixLike = None,
    ) -> Array:
        """Learn the components, and return the weights of X. The parameters are those of `fit`.

        Returns
        -------
        W : ndarray of shape (n_samples, n_components)
            Under the default solver, the same as ``fit(X).transform(X)``.
        """
        return self._fit(X, W, H, sample_weight, wants_weights=True)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = isinstance(self.missing, str) and self.missing == "nan"
        return tags

    def _fit(
        self, X: MatrixLike, W: Any, H: Any, sample_weight: MatrixLike, *, wants_weights: bool
    ) -> Any:
        self._check_parameters()
        is_warm = self.warm_start and self.__sklearn_is_fitted__() and H is None
        read = self._read_as_fitted if is_warm else self._read_to_fit
        data = read(X, masked_as_nan=self.missing == "nan")
        row_weights = as_weights(sample_weight, data.shape[0])
        total_weight = float(data.shape[0] if row_weights is None else row_weights.sum())
        settings = self._settings(data.shape[1], total_weight)
        fixed = self._aligned(self.fixed_components, "fixed_components", data)
        W, H = (None, self._checked_components()) if is_warm else self._given_start(W, H, data)
        k = self._rank(data, fixed, H)

        with data.open(row_weights) as source:
            surveyed = survey(data, source, settings, self.scale)
            init = self._init(data, k, H)
            if settings.solver != "auto":
                W, H = self._replayed_start(
                    data, source, surveyed, settings, (k, init, W, H), total_weight
                )
            shuffler = check_random_state(self.random_state) if settings.shuffle else None
            with progress_bar(self.verbose, "NMF", settings.max_iter) as progress:
                fit = settings.native().fit(
                    source,
                    surveyed.extent,
                    k,
                    init=init,
                    weight=total_weight,
                    seed=seed_of(self.random_state) if H is None else 0,
                    gain=gain_of(surveyed.scale),
                    fixed=None if fixed is None else fixed.T,
                    components=None if H is None else H.T,
                    weights=W,
                    progress=progress,
                    permutation=None if shuffler is None else shuffler.permutation,
                )

        settings = settings._replace(seed=self._later_seed())
        components, weights = fit.components.T, fit.weights
        for factor in (components, weights):
            if factor is not None:
                check_representable(factor)
        if wants_weights and weights is None:
            weights = data.map_rows(
                partial(settings.transform, components.copy(), surveyed.scale), k
            )
        settings.warn_unless_converged(fit.is_converged)
        _warn_of_dead_components(fit, settings, surveyed)
        self._commit(
            data.shape[1],
            self._names() if is_warm else data.names,
            _settings_=settings,
            components_=components,
            scale_=surveyed.scale,
            n_components_=k,
            n_iter_=fit.iterations,
            reconstruction_err_=fit.error,
            loss_curve_=np.append(fit.curve[:-1], fit.error),
        )
        return weights

    def _settings(self, n_features: int, total_weight: float) -> Settings:
        beta = beta_of(self.beta_loss)
        if self.solver == "cd" and beta != 2:
            raise ParameterError(
                f"Invalid beta_loss parameter: solver 'cd' does not handle beta_loss = "
                f'{self.beta_loss!r}. Use solver="auto".'
            )
        if self.solver != "auto" and (self.missing or self.fixed_components is not None):
            raise ParameterError('missing and fixed_components need solver="auto".')
        alpha_h = self.alpha_W if isinstance(self.alpha_H, str) else self.alpha_H
        on_w, on_h = n_features * float(self.alpha_W), total_weight * float(alpha_h)
        l1, l2 = float(self.l1_ratio), 1 - float(self.l1_ratio)
        return Settings(
            beta,
            self.solver,
            self.missing,
            l1_w=on_w * l1,
            l2_w=on_w * l2,
            l1_h=on_h * l1,
            l2_h=on_h * l2,
            max_iter=int(self.max_iter),
            tol=float(self.tol),
            shuffle=bool(self.shuffle) and self.solver == "cd",
        )

    def _later_seed(self) -> int:
        """The seed for after the fit. A generator is drawn from only if a shuffle needs it."""
        is_drawn = self.shuffle or not isinstance(self.random_state, np.random.RandomState)
        return seed_of(self.random_state, default=0) if is_drawn else 0

    def _aligned(self, components: MatrixLike, name: str, data: Data) -> Array | None:
        """Components that the user gave, with the columns of `data`."""
        if components is None:
            return None
        values, names = as_factor(components, name), names_of(components)
        if names is not None and data.names is not None:
            order = match_columns(data.names, names)
            values = values if order is None else values[:, order]
        if values.shape[1] != data.shape[1]:
            raise ValueError(f"{name} has {values.shape[1]} columns, but X has {data.shape[1]}.")
        NON_NEGATIVE.check_array(values, name, data.threads)
        is_empty = ~values.any(axis=1)
        if is_empty.all() or (is_empty.any() and name == "fixed_components"):
            raise ValueError(f"Row {np.argmax(is_empty)} of {name} is full of zeros.")
        return values

    def _given_start(self, W: Any, H: Any, data: Data) -> tuple[Array | None, Array | None]:
        if self.init != "custom":
            if W is not None or H is not None:
                message = 'W and H are ignored unless init="custom".'
                warnings.warn(message, RuntimeWarning, stacklevel=4)
            return None, None
        H = self._aligned(H, "H", data)
        if H is None:
            raise ValueError('init="custom" needs H, as in fit(X, H=H).')
        if W is not None:
            W = as_factor(W, "W")
            if W.shape != (data.shape[0], len(H)):
                raise ValueError(f"W has shape {W.shape}, but {(data.shape[0], len(H))} is needed.")
            NON_NEGATIVE.check_array(W, "W", data.threads)
            if not W.any():
                raise ValueError("W is full of zeros. Leave it out to start from H alone.")
        return W, H

    def _rank(self, data: Data, fixed: Array | None, H: Array | None) -> int:
        if isinstance(self.n_components, str):
            k = next((len(given) for given in (H, fixed) if given is not None), data.shape[1])
        else:
            k = int(self.n_components or data.shape[1])
        if H is not None and len(H) != k:
            raise ValueError(f"The start H has {len(H)} rows, but n_components is {k}.")
        if fixed is not None and len(fixed) > k:
            raise ValueError(f"fixed_components has {len(fixed)} rows, but n_components is {k}.")
        return k

    def _init(self, data: Data, k: int, H: Array | None) -> str:
        fits_svd = k <= min(data.shape)
        if H is not None:
            return "custom"
        if self.init is None:
            return "random" if not fits_svd else "nndsvd" if self.solver == "auto" else "nndsvda"
        if self.init != "random" and not fits_svd:
            raise ValueError(
                f"init = {self.init!r} can only be used when n_components <= "
                f"min(n_samples, n_features), which is {min(data.shape)}."
            )
        if self.init == "nndsvd" and self.solver == "mu":
            message = (
                "The multiplicative update ('mu') solver cannot update zeros, and "
                "init='nndsvd' starts with many. Use init='nndsvda' or solver='auto'."
            )
            warnings.warn(message, UserWarning, stacklevel=4)
        return self.init

    def _replayed_start(
        self,
        data: Data,
        source: Source,
        surveyed: Surveyed,
        settings: Settings,
        start: tuple[int, str, Array | None, Array | None],
        total_weight: float,
    ) -> tuple[Array, Array]:
        k, init, W, H = start
        if H is None:
            mean = surveyed.extent.sum / (total_weight * data.shape[1])
            return replayed_start(source, k, init, mean, gain_of(surveyed.scale), self.random_state)
        if W is None:
            solve = partial(settings._replace(solver="auto").transform, H, surveyed.scale)
            W = np.asarray(data.map_rows(solve, k))
            # A multiplicative update could never leave an exact zero.
            W = np.maximum(W, 1e-4 * W.mean(axis=0)) if settings.solver == "mu" else W
        return W, H


def _warn_of_dead_components(fit: NmfFit, settings: Settings, surveyed: Surveyed) -> None:
    is_penalised = settings.l1_w or settings.l2_w or settings.l1_h or settings.l2_h
    dead = [component for component, is_used in enumerate(fit.is_used) if not is_used]
    if dead and is_penalised and surveyed.extent.greatest > 0:
        warnings.warn(
            f"The penalties left components {dead} at zero. Lower alpha_W or alpha_H, or ask "
            "for fewer components.",
            UserWarning,
            stacklevel=4,
        )
