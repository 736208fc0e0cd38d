"""The batch estimator."""

import math
from typing import Any, ClassVar, Self

import numpy as np

from ..._core.params import BOOLEAN, ParameterError, integer, one_of
from ..._core.types import Array, MatrixLike, Seed
from ..._input.names import names_of, with_rows_of
from ..._input.read import as_factor, as_sample_weight
from ..._input.values import NON_NEGATIVE
from ..._storage import storable
from .aligned import by_component, names_in_masks
from .annotation import Annotated
from .base import moderated, scaled_statistics, weighted
from .batch import Batch
from .batch_effects import Batching
from .diagnostics import warn_of_dead_components
from .effective_samples import Evidence
from .masks import masks_of, open_masked
from .parameters import (
    DATA_RULES,
    NOISE_RULES,
    OBJECTIVE_RULES,
    START_RULES,
    STOP_RULES,
    frozen,
    repeats_for_prior,
    settings_of,
)
from .start import fixed_factor, given_factors, plan_start, resumed


@storable("solver")
class NMF(Annotated):
    """Non-negative matrix factorization: X ≈ W H with W, H ≥ 0.

    It minimises the β-divergence of X from W H, plus ``alpha_W * n_features * P(W)`` and
    ``alpha_H * n_samples * P(H)``, where
    ``P(A) = l1_ratio * sum(A) + (1 - l1_ratio) * sum(A**2) / 2``.

    Parameters
    ----------
    n_components : int, "auto" or None, default="auto"
        The number of components, fixed ones included. None means the number of features. "auto"
        takes it from a given H, a mask or `fixed_components`, and is otherwise as None.
    init : {"nndsvd", "nndsvda", "nndsvdar", "spa", "random", "custom"} or None, default=None
        The start. None is a form of NNDSVD if `n_components` is at most the smaller dimension of
        X, and otherwise "random", or under "auto" the identity where that is an exact fit.
        With ``missing="unstored"`` it is "random". "custom" takes H, and W if given, from `fit`.
        "spa" takes the purest rows, by successive projection, and is the default with `sum_to_one`.
        With a mask, all but "custom" give way to a start that follows the masks.
    n_init : int, default=1
        The number of fits, of which the one of least objective is kept. All but the first are from
        random starts. They share the work of preparing X. Needs ``solver="auto"``.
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
        The strength of the penalty on H. If only one factor is penalised, "auto" holds the
        other's components at unit length as it iterates, so that the penalty cannot be dodged.
    l1_ratio : float in [0, 1], default=0.0
        The L1 share of the penalties.
    verbose : bool or int, default=0
        Show a progress bar.
    shuffle : bool, default=False
        Whether "cd" visits the components in random order.
    missing : {"nan", "unstored"} or None, default=None
        Which entries are unobserved, in `fit` and `transform`: those that hold NaN (or are masked),
        or those that a sparse matrix does not store. Needs ``solver="auto"``.
    prior : "auto" or None, default="auto"
        With `missing`, "auto" learns a prior for each component of W and H, so that a row or
        column with few observed entries, or none, gets a sensible prediction. `transform` uses it
        too. There is none with a penalty, a mask or `sum_to_one`, or if this is None.
    robust : float or None, default=None
        Huber's loss in place of Frobenius, so that outliers do not bend the fit. The residual r,
        times the root of its `entry_weight`, costs r² up to this size and grows linearly beyond.
        With weights of ``1 / uncertainty**2``, 4 is usual; without any, it is in the units of X.
    allow_negative : bool, default=False
        Whether X may hold negative values, as noise gives them. Needs the Frobenius loss.
    fixed_components : matrix of shape (n_fixed, n_features) or None, default=None
        Components that are held as given while the rest are learnt, in the units of X. They are
        the first rows of `components_`, divided by `scale_` if there is one. Needs
        ``solver="auto"``.
    sum_to_one : bool, default=False
        Whether each row of W sums to 1, in `transform` too. The components are then in the units
        of X, and a later start must beat the first by 1%. Needs ``solver="auto"``.
    scale : {"std", "rms"} or None, default=None
        "std" divides each column by its standard deviation, without centring, and "rms" by its
        root mean square. If `fit` is given `batch`, that is done within each batch.
    warm_start : bool, default=False
        Start each fit from the `components_` of the last.
    n_threads : int or None, default=None
        None uses as many as are allowed. The result is the same for any number.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        H, for the scaled columns. Under "auto" its rows have unit length unless H is penalised
        or W sums to 1. They come in falling order of ``‖W[:, a]‖ ‖H[a]‖`` unless a start or a
        mask was given.
    effective_samples_ : ndarray of shape (n_components,)
        How many samples each component rests on: m, if m samples use it equally.
    few_samples_ : ndarray of bool of shape (n_components,)
        Whether that is under 10, and under a fifth of ``n_samples / n_components``.
    component_names_ : ndarray of shape (n_components,)
        Only after `name_components`, or if a mask named them.
    n_components_ : int
    reconstruction_err_ : float
        ``sqrt(2 * divergence)`` of the fitted factors: under Frobenius, ``‖X - W H‖``.
    loss_curve_ : ndarray
        The error after each iteration. Under "mu" with a loss other than Frobenius, which does
        not compute it, only the last.
    n_iter_ : int
    scale_ : ndarray of shape (n_features,) or None
        What each column is divided by.
    batches_ : ndarray of shape (n_batches,)
        The labels, sorted. It and the next two exist only if the fit had `batch`.
    batch_scales_ : ndarray of shape (n_batches, n_features) or None
    backgrounds_ : ndarray of shape (n_batches, n_features) or None
        Batch b is about ``(W @ components_ + backgrounds_[b]) * batch_scales_[b]``. A small batch
        gets nearly `scale_` and the mean background.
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
        **START_RULES,
        **OBJECTIVE_RULES,
        **STOP_RULES,
        **DATA_RULES,
        **NOISE_RULES,
        "solver": one_of("auto", "cd", "mu"),
        "n_init": integer(1),
        "shuffle": BOOLEAN,
        "warm_start": BOOLEAN,
        "sum_to_one": BOOLEAN,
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
        n_init: int = 1,
        missing: str | None = None,
        prior: str | None = "auto",
        robust: float | None = None,
        allow_negative: bool = False,
        fixed_components: MatrixLike = None,
        sum_to_one: bool = False,
        scale: str | None = None,
        warm_start: bool = False,
        n_threads: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.init = init
        self.n_init = n_init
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
        self.prior = prior
        self.robust = robust
        self.allow_negative = allow_negative
        self.fixed_components = fixed_components
        self.sum_to_one = sum_to_one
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
        if model.n_components not in (k, "auto"):
            raise ParameterError(f"H has {k} rows, but n_components is {model.n_components}.")
        if model.scale is not None:
            raise ParameterError("scale cannot be used here: there is no X to take scales from.")
        NON_NEGATIVE.check_array(components, "H", model._threads())
        settings = frozen(settings_of(vars(model), n_features, 0.0), model.random_state)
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
        *,
        entry_weight: MatrixLike = None,
        batch: Any = None,
        W_mask: MatrixLike = None,
        H_mask: MatrixLike = None,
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
        entry_weight : matrix of shape (n_samples, n_features), optional
            What each entry's loss is multiplied by, such as ``1 / uncertainty**2``. A frame is
            matched to X by name. An entry whose weight is zero, or is not stored, is unobserved.
            X must be in memory.
        batch : array of shape (n_samples,), optional
            Each row's batch: strings, numbers or a categorical, by position. Each batch gets its
            own scales, if there is a `scale`, and under Frobenius its own background, so that
            the components describe what varies within the batches.
        W_mask : boolean matrix of shape (n_samples, n_components), optional
        H_mask : boolean matrix of shape (n_components, n_features), optional
            An entry of the factor stays zero where its mask is False. They need
            ``solver="auto"``, and `W_mask` needs X in memory. A frame is matched by its labels,
            which also name the components.

        Returns
        -------
        self

        Examples
        --------
        >>> from rankfold import NMF
        >>> NMF(1, random_state=0).fit([[3, 4], [6, 8]]).components_.round(2)
        array([[0.6, 0.8]])
        """
        self._fit(X, W, H, sample_weight, entry_weight, batch, (W_mask, H_mask), wants_W=False)
        return self

    def fit_transform(
        self,
        X: MatrixLike,
        y: object = None,
        W: MatrixLike = None,
        H: MatrixLike = None,
        sample_weight: MatrixLike = None,
        *,
        entry_weight: MatrixLike = None,
        batch: Any = None,
        W_mask: MatrixLike = None,
        H_mask: MatrixLike = None,
    ) -> Array:
        """Learn the components, and return W for X. The parameters are those of `fit`.

        Returns
        -------
        W : ndarray of shape (n_samples, n_components)
            Under the default solver, the same as ``fit(X).transform(X)``, each with `W_mask`.

        Examples
        --------
        >>> from rankfold import NMF
        >>> NMF(1, random_state=0).fit_transform([[3, 4], [6, 8]]).round(2)
        array([[ 5.],
               [10.]])
        """
        return self._fit(
            X, W, H, sample_weight, entry_weight, batch, (W_mask, H_mask), wants_W=True
        )

    def _fit(
        self,
        X: MatrixLike,
        W: Any,
        H: Any,
        sample_weight: MatrixLike,
        entry_weight: MatrixLike,
        batch: Any,
        given_masks: tuple[MatrixLike, MatrixLike],
        *,
        wants_W: bool,
    ) -> Any:
        self._check_parameters()
        is_warm = self.warm_start and self.__sklearn_is_fitted__() and W is None and H is None
        read = self._read_as_fitted if is_warm else self._read_to_fit
        data = read(X, masked_as_nan=self.missing == "nan")
        sample_weight, unit = moderated(as_sample_weight(sample_weight, data.shape[0]))
        total_weight = float(data.shape[0] if sample_weight is None else sample_weight.sum())
        asked = settings_of(vars(self), data.shape[1], total_weight)
        data = weighted(data, X, entry_weight, asked)
        settings, entry_unit = asked.on(data), data.unit
        W, H = (None, self._warm_components()) if is_warm else given_factors(data, self.init, W, H)
        fixed = fixed_factor(data, self.fixed_components)
        (W_mask, H_mask), labels = given_masks, names_in_masks(*given_masks)
        W_mask = by_component(with_rows_of(X, W_mask, "W_mask"), labels, "W_mask")
        masks = masks_of(data, W_mask, H_mask, settings, sample_weight, batch)
        start = plan_start(
            data.shape, self.n_components, self.init, settings, W=W, H=H, fixed=fixed, masks=masks
        )

        batching = Batching.of(data, batch, settings, self.scale, sample_weight, unit)
        data, settings = batching.data, batching.settings

        with open_masked(data, sample_weight, masks) as source:
            scaled = scaled_statistics(data, source, settings, batching.scale)
            if is_warm:
                start = start._replace(H=resumed(H, source, scaled.scale))
            repeats = repeats_for_prior(None if masks else self.prior, asked, sample_weight, unit)
            runs = Batch(data, source, scaled, settings, total_weight, repeats)
            fit = runs.fit(start, self.random_state, self.verbose, n_init=int(self.n_init))

        asked = asked._replace(scale=settings.scale)
        settings = frozen(asked, self.random_state).with_prior_of(fit, entry_unit)
        components, W, data = fit.components.T, fit.weights, batching.after(fit)
        if wants_W and W is None:
            W = settings.on(data).solve_W(data, components, scaled.scale)
        settings.warn_unless_converged(fit.is_converged)
        if settings.is_penalised and scaled.statistics.greatest > 0:
            warn_of_dead_components(fit.is_used)
        self._commit(
            data.shape[1],
            self._names() if is_warm else data.names,
            _settings_=settings,
            components_=components,
            scale_=scaled.scale,
            **batching.attributes(fit),
            **({} if labels is None else {"component_names_": labels}),
            n_components_=start.k,
            n_iter_=fit.iterations,
            reconstruction_err_=fit.error * math.sqrt(unit * entry_unit),
            loss_curve_=np.append(fit.curve[:-1], fit.error) * math.sqrt(unit * entry_unit),
            **Evidence.of(fit, settings.beta, data.shape[0], sample_weight, unit).attributes(),
        )
        return W

    def _warm_components(self) -> Array:
        """The last fit's components in the units of X, since the next may have other scales."""
        H = self._checked_components()
        if self.n_components not in (len(H), "auto", None):
            raise ValueError(
                f"warm_start cannot go from {len(H)} components to {self.n_components}. Set "
                "warm_start=False to start afresh."
            )
        return H if self.scale_ is None else H * self.scale_
