"""The estimator that keeps what many random restarts agree on."""

import copy
import math
from typing import Any, ClassVar, Self

import numpy as np

from ..._core.data import Data
from ..._core.params import BOOLEAN, integer, number
from ..._core.types import Array, MatrixLike, Seed
from ..._core.weighted import Weighted
from ..._input.read import as_sample_weight
from ..._rankfold import NmfFit, ensure_room
from ..._storage import storable
from . import consensus_samples as samples
from .annotation import Annotated, per_component
from .base import moderated, scaled_statistics, weighted
from .batch import Batch
from .batch_effects import Batching
from .consensus_match import FAILED, agreement, bytes_to_combine, match_runs, medians
from .consensus_runs import Runs
from .diagnostics import warn_of_dead_components
from .effective_samples import Evidence
from .parameters import (
    DATA_RULES,
    NOISE_RULES,
    OBJECTIVE_RULES,
    STOP_RULES,
    frozen,
    repeats_for_prior,
    settings_of,
)
from .settings import Prior, Settings
from .start import Start, fixed_factor, plan_start


@storable("solver")
class ConsensusNMF(Annotated):
    """NMF whose components are what the best of many fits from random starts agree on.

    The components of the runs within 1% of the least error are matched one to one by their cosines.
    In each matched set the outliers are dropped and the median of the rest is taken. One more fit
    starts from the medians, and every run is then compared with its result.

    Parameters
    ----------
    n_components : int, default=2
        The number of components. `select_rank` helps to choose it.
    n_runs : int, default=20
        The number of fits, at least 2. They run in parallel if X is in memory.
    outlier_distance : float, default=0.5
        A run's component is dropped if it lies further than this from the member of its set that
        has the most neighbours, both at unit length. 0.5 is a cosine of 0.875; 2 keeps all.
        `recombine` changes it afterwards.
    consensus_matrix : bool, default=False
        Also compute `consensus_matrix_` and `cophenetic_correlation_`, which takes
        ``24 * n_samples**2`` bytes.
    beta_loss : float or {"frobenius", "kullback-leibler", "itakura-saito"}, default="frobenius"
        As in `NMF`.
    tol : float, default=1e-5
        Each run's, as in `NMF`. Runs that stop on a plateau would disagree for no reason.
    max_iter : int, default=400
        Each run's. If half of the runs reach it, there is a `ConvergenceWarning`.
    random_state : int, RandomState or None, default=None
        For the starts.
    alpha_W : float, default=0.0
    alpha_H : float or "same", default="same"
    l1_ratio : float in [0, 1], default=0.0
    missing : {"nan", "unstored"} or None, default=None
    prior : "auto" or None, default="auto"
    robust : float or None, default=None
    allow_negative : bool, default=False
    fixed_components : matrix of shape (n_fixed, n_features) or None, default=None
    scale : {"std", "rms"} or None, default=None
        These nine are as in `NMF`.
    verbose : bool or int, default=0
        Show a progress bar.
    n_threads : int or None, default=None
        None uses as many as are allowed. The result is the same for any number.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        H, for the scaled columns. Its rows have unit length unless H is penalised, and come in
        falling order of ``‖W[:, a]‖ ‖H[a]‖``, after any fixed ones. Those of few samples come
        last.
    stability_ : ndarray of shape (n_components,)
        From 1, if every run found the same component, to 0, if its versions are no more like
        each other than like another component. It is their mean silhouette by cosine distance,
        with -1 for each one beyond `outlier_distance`: a `support_` of 0.8 allows at most 0.6.
    support_ : ndarray of shape (n_components,)
        The share of the runs whose version of the component is within `outlier_distance` of it.
    effective_samples_ : ndarray of shape (n_components,)
    few_samples_ : ndarray of bool of shape (n_components,)
    component_names_ : ndarray of shape (n_components,)
        These three are as in `NMF`. Every run finds a component of a few outlying samples, so
        `stability_` does not expose it, and `few_samples_` does.
    consensus_matrix_ : ndarray of shape (n_samples, n_samples)
        The share of the runs in which two samples have the same largest weight's component. Only
        with ``consensus_matrix=True``.
    cophenetic_correlation_ : float
        How well a tree describes that matrix: 1 if every run clusters the samples alike. Only
        with ``consensus_matrix=True``.
    reconstruction_err_ : float
        ``sqrt(2 * divergence)`` of the consensus, which fits about as well as the better runs.
    run_errors_ : ndarray of shape (n_runs,)
        The same for each run.
    run_objectives_ : ndarray of shape (n_runs,)
        What the runs are ranked by: their errors, with the penalties or the prior.
    run_components_ : ndarray of shape (n_runs, n_components, n_features)
        Each run's H, in its own order.
    run_first_minima_ : ndarray of shape (n_runs, n_components, n_features)
        The same at unit length, where each run first fitted as well as it did in the end.
        `stability_` and `support_` are judged there.
    checksum_ : float
        A number made from X and its weights, by which `recombine` recognises them.
    n_components_ : int
    n_iter_ : int
        The iterations of the longest run.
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
    Kotliar et al. (2019), eLife 8:e43803. Brunet et al. (2004), PNAS 101(12).

    Examples
    --------
    >>> import numpy as np
    >>> from rankfold import ConsensusNMF
    >>> X = np.array([[3.0, 4, 0], [6, 8, 0], [0, 0, 2], [3, 4, 1]])
    >>> model = ConsensusNMF(2, consensus_matrix=True, random_state=0).fit(X)
    >>> model.components_.round(2)
    array([[0.6, 0.8, 0. ],
           [0. , 0. , 1. ]])
    >>> model.stability_.round(2)
    array([1., 1.])
    >>> model.consensus_matrix_[0]
    array([1., 1., 0., 1.])
    """

    _rules: ClassVar = {
        "n_components": integer(1),
        "n_runs": integer(2),
        "outlier_distance": number(0),
        "consensus_matrix": BOOLEAN,
        **OBJECTIVE_RULES,
        **STOP_RULES,
        **DATA_RULES,
        **NOISE_RULES,
    }

    def __init__(
        self,
        n_components: int = 2,
        *,
        n_runs: int = 20,
        outlier_distance: float = 0.5,
        consensus_matrix: bool = False,
        beta_loss: float | str = "frobenius",
        tol: float = 1e-5,
        max_iter: int = 400,
        random_state: Seed = None,
        alpha_W: float = 0.0,
        alpha_H: float | str = "same",
        l1_ratio: float = 0.0,
        missing: str | None = None,
        prior: str | None = "auto",
        robust: float | None = None,
        allow_negative: bool = False,
        fixed_components: MatrixLike = None,
        scale: str | None = None,
        verbose: int = 0,
        n_threads: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.n_runs = n_runs
        self.outlier_distance = outlier_distance
        self.consensus_matrix = consensus_matrix
        self.beta_loss = beta_loss
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.alpha_W = alpha_W
        self.alpha_H = alpha_H
        self.l1_ratio = l1_ratio
        self.missing = missing
        self.prior = prior
        self.robust = robust
        self.allow_negative = allow_negative
        self.fixed_components = fixed_components
        self.scale = scale
        self.verbose = verbose
        self.n_threads = n_threads

    def fit(
        self,
        X: MatrixLike,
        y: object = None,
        sample_weight: MatrixLike = None,
        *,
        entry_weight: MatrixLike = None,
        batch: Any = None,
    ) -> Self:
        """Learn the components.

        Parameters
        ----------
        X : matrix of shape (n_samples, n_features)
            Non-negative; sparse or dense; in memory, on disk or a Dask array.
        y : ignored
        sample_weight : array of shape (n_samples,), optional
            How many times each row counts.
        entry_weight : matrix of shape (n_samples, n_features), optional
            As in `NMF.fit`.
        batch : array of shape (n_samples,), optional
            Each row's batch: strings, numbers or a categorical, by position. Each batch gets its
            own scales, if there is a `scale`, and under Frobenius its own background, so that
            the components describe what varies within the batches.

        Returns
        -------
        self

        Examples
        --------
        >>> from rankfold import ConsensusNMF
        >>> ConsensusNMF(1, random_state=0).fit([[3, 4], [6, 8]]).components_.round(2)
        array([[0.6, 0.8]])
        """
        self._fit(X, sample_weight, entry_weight, batch, wants_W=False)
        return self

    def fit_transform(
        self,
        X: MatrixLike,
        y: object = None,
        sample_weight: MatrixLike = None,
        *,
        entry_weight: MatrixLike = None,
        batch: Any = None,
    ) -> Array:
        """Learn the components, and return W for X. The parameters are those of `fit`.

        Returns
        -------
        W : ndarray of shape (n_samples, n_components)
            The same as ``fit(X).transform(X)``.

        Examples
        --------
        >>> from rankfold import ConsensusNMF
        >>> ConsensusNMF(1, random_state=0).fit_transform([[3, 4], [6, 8]]).round(2)
        array([[ 5.],
               [10.]])
        """
        return self._fit(X, sample_weight, entry_weight, batch, wants_W=True)

    def recombine(self, outlier_distance: float, X: MatrixLike = None, **fit_params: Any) -> Self:
        """Return the model for another `outlier_distance`, from the runs that this one has kept.

        Parameters
        ----------
        outlier_distance : float
            `rankfold.plot.run_clustergram` helps to choose it.
        X : matrix of shape (n_samples, n_features), optional
            That of the fit. With it, the medians are taken anew and iterated to a minimum, which
            gives what `fit` would. Without it, only `stability_` and `support_` change.
        **fit_params
            What `fit` was given beside X, such as `sample_weight` or `batch`.

        Returns
        -------
        ConsensusNMF
            A new model. The components' names follow them.

        Examples
        --------
        >>> from rankfold import ConsensusNMF
        >>> X = [[3, 4, 0], [6, 8, 0], [0, 0, 2], [3, 4, 1]]
        >>> ConsensusNMF(2, random_state=0).fit(X).recombine(0.1, X).support_
        array([1., 1.])
        """
        runs, components = Runs.kept_by(self), self._checked_components()
        model = copy.copy(self).set_params(outlier_distance=outlier_distance)
        model._check_parameters()
        if X is None:
            if fit_params:
                raise ValueError(f"recombine can use {min(fit_params)} only if it is given X too.")
            found = agreement(components, runs.first_minima, outlier_distance)
            model.stability_, model.support_ = found
            return model
        model._fit(X, **fit_params, wants_W=False, kept=runs)
        for name in ("consensus_matrix_", "cophenetic_correlation_", "target_sum_"):
            if name in vars(self):
                setattr(model, name, getattr(self, name))
        if (names := per_component(self, "component_names_")) is not None:
            model.name_components(names[match_runs(model.components_, [components]).places[:, 0]])
        return model

    def _fit(
        self,
        X: MatrixLike,
        sample_weight: MatrixLike = None,
        entry_weight: MatrixLike = None,
        batch: Any = None,
        *,
        wants_W: bool,
        kept: Runs | None = None,
    ) -> Any:
        self._check_parameters()
        read = self._read_to_fit if kept is None else self._read_as_fitted
        data = read(X, masked_as_nan=self.missing == "nan")
        (n_samples, n_features), k, n_runs = data.shape, int(self.n_components), int(self.n_runs)
        sample_weight, unit = moderated(as_sample_weight(sample_weight, n_samples))
        total_weight = float(n_samples if sample_weight is None else sample_weight.sum())
        ensure_room(bytes_to_combine(n_runs, k, n_features))
        compares = self.consensus_matrix and kept is None
        if compares:
            samples.ensure_room_to_compare(n_samples)
        asked = settings_of(vars(self), n_features, total_weight)
        data = weighted(data, X, entry_weight, asked)
        settings, error_unit = asked.on(data), unit * data.unit
        fixed = fixed_factor(data, self.fixed_components)
        start = plan_start(data.shape, k, "random", settings, fixed=fixed)
        distance = float(self.outlier_distance)

        batching = Batching.of(data, batch, settings, self.scale, sample_weight, unit)
        data, settings = batching.data, batching.settings
        asked = asked._replace(scale=settings.scale)

        with data.open(sample_weight) as source:
            scaled = scaled_statistics(data, source, settings, batching.scale)
            repeats = repeats_for_prior(self.prior, asked, sample_weight, unit)
            # Among minima that tie, the lowest tends to spend a component on one odd row. The one
            # that most starts reach is the better answer.
            staying = settings._replace(stays_at_ties=True)
            job = Batch(data, source, scaled, staying, total_weight, repeats)
            fits = [] if kept else job.restarts(start, n_runs, self.random_state, self.verbose)
            runs = kept or Runs.of(fits, data.dtype, error_unit)
            checksum = scaled.statistics.squares * error_unit * _mean_level(data)
            if kept:
                self._check_same_problem(asked, scaled.scale, checksum, kept, batch)
            fit = _consensus(job, start, runs, error_unit, distance)
        settings.warn_unless_converged(
            2 * sum(run.is_converged for run in fits or [fit]) > len(fits)
        )
        evidence = Evidence.of(fit, settings.beta, n_samples, sample_weight, unit)
        order = evidence.order(0 if fixed is None else len(fixed))
        components, data = fit.components.take(order, axis=1).T, batching.after(fit)
        W = fit.weights.take(order, axis=1) if wants_W and fit.weights is not None else None
        solvers = [settings.with_prior_of(run) for run in fits]
        settings = _reordered(frozen(asked, self.random_state).with_prior_of(fit, data.unit), order)
        if wants_W and W is None:
            W = settings.on(data).solve_W(data, components, scaled.scale)
        if settings.is_penalised and scaled.statistics.greatest > 0:
            warn_of_dead_components([fit.is_used[a] for a in order])
        stability, support = agreement(components, runs.first_minima, distance)
        compared = samples.compare(data, solvers, runs.components, scaled.scale) if compares else {}
        self._commit(
            n_features,
            data.names if kept is None else self._names(),
            _settings_=settings,
            components_=components,
            scale_=scaled.scale,
            **batching.attributes(fit),
            stability_=stability,
            support_=support,
            n_components_=k,
            reconstruction_err_=fit.error * math.sqrt(error_unit),
            checksum_=checksum,
            **runs.attributes(),
            **evidence.attributes(order),
            **compared,
        )
        return W

    def _check_same_problem(
        self, settings: Settings, scale: Array | None, checksum: float, runs: Runs, batch: Any
    ) -> None:
        """The kept runs are of use only for the objective that they minimised."""
        fitted = self._settings_
        new, old = (np.ones(1) if each is None else each for each in (scale, self.scale_))
        is_same = (
            settings._replace(seed=fitted.seed, prior=fitted.prior) == fitted
            and runs.components.shape[:2] == (self.n_runs, self.n_components)
            and (batch is not None) == hasattr(self, "batches_")
            and np.allclose(new, old, rtol=1e-4, atol=0)
            and math.isclose(checksum, vars(self).get("checksum_", checksum), rel_tol=1e-4)
        )
        if not is_same:
            raise ValueError(
                "recombine needs the X, the other arguments and the parameters of the fit, but "
                "some have changed. Pass those, or call fit."
            )


def _consensus(batch: Batch, start: Start, runs: Runs, unit: float, distance: float) -> NmfFit:
    """The fit from the runs' medians or, if those lead to a poor minimum, from the best run."""

    def fit_from(H: Array) -> NmfFit:
        return batch.fit(start._replace(init="custom", H=H), 0, sorts=True)

    fit = fit_from(medians(runs.components, runs.objectives, distance))
    if fit.objective * math.sqrt(unit) <= FAILED * np.median(runs.objectives):
        return fit
    best = runs.components[np.argmin(runs.objectives)]
    return min(fit, fit_from(best), key=lambda fit: fit.objective)


def _mean_level(data: Data) -> float:
    """Of the entry weights, which the statistics of X leave out."""
    return float(data.levels.mean()) if isinstance(data, Weighted) else 1.0


def _reordered(settings: Settings, order: Array) -> Settings:
    if settings.prior is None:
        return settings
    return settings._replace(prior=Prior(*(tuple(row[a] for a in order) for row in settings.prior)))
