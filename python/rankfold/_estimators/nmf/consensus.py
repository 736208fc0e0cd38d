"""The estimator that keeps what many random restarts agree on."""

import math
from typing import Any, ClassVar, Self

import numpy as np

from ..._core.data import Data
from ..._core.params import BOOLEAN, integer, number
from ..._core.types import Array, MatrixLike, Seed
from ..._input.read import as_sample_weight
from ..._rankfold import NmfFit, ensure_room
from ..._storage import storable
from . import consensus_samples as samples
from .base import NonNegativeModel, moderated, scaled_statistics
from .batch import Batch
from .batch_effects import Batching
from .consensus_match import FAILED, agreement, bytes_to_combine, medians
from .diagnostics import warn_of_dead_components
from .parameters import (
    DATA_RULES,
    OBJECTIVE_RULES,
    STOP_RULES,
    frozen,
    repeats_for_prior,
    settings_of,
)
from .settings import Settings
from .start import Start, fixed_factor, plan_start


@storable("solver")
class ConsensusNMF(NonNegativeModel):
    """NMF whose components are what the best of many fits from random starts agree on.

    The components of the third of the runs that fit best are matched one to one, by their cosines.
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
    fixed_components : matrix of shape (n_fixed, n_features) or None, default=None
    scale : {"std", "rms"} or None, default=None
        These seven are as in `NMF`.
    verbose : bool or int, default=0
        Show a progress bar.
    n_threads : int or None, default=None
        None uses as many as are allowed. The result is the same for any number.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        H, for the scaled columns. Its rows have unit length unless H is penalised, and come in
        falling order of ``‖W[:, a]‖ ‖H[a]‖``, after any fixed ones.
    stability_ : ndarray of shape (n_components,)
        From 1, if every run found the same component, to 0, if its versions are no more like
        each other than like another component. It is their mean silhouette by cosine distance,
        outliers included.
    support_ : ndarray of shape (n_components,)
        The share of the runs whose version of the component is within `outlier_distance` of it.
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
        batch : array of shape (n_samples,), optional
            Each row's batch: strings, numbers or a categorical, in any order. Each batch gets its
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
        self._fit(X, sample_weight, batch, wants_W=False)
        return self

    def fit_transform(
        self,
        X: MatrixLike,
        y: object = None,
        sample_weight: MatrixLike = None,
        *,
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
        return self._fit(X, sample_weight, batch, wants_W=True)

    def _fit(self, X: MatrixLike, sample_weight: MatrixLike, batch: Any, *, wants_W: bool) -> Any:
        self._check_parameters()
        data = self._read_to_fit(X, masked_as_nan=self.missing == "nan")
        (n_samples, n_features), k, n_runs = data.shape, int(self.n_components), int(self.n_runs)
        sample_weight, unit = moderated(as_sample_weight(sample_weight, n_samples))
        total_weight = float(n_samples if sample_weight is None else sample_weight.sum())
        ensure_room(bytes_to_combine(n_runs, k, n_features))
        if self.consensus_matrix:
            _ensure_room_to_compare(n_samples)
        settings = settings_of(vars(self), n_features, total_weight)
        fixed = fixed_factor(data, self.fixed_components)
        start = plan_start(data.shape, k, "random", settings, fixed=fixed)
        distance = float(self.outlier_distance)

        batching = Batching.of(data, batch, settings, self.scale, sample_weight, unit)
        data, settings = batching.data, batching.settings

        with data.open(sample_weight) as source:
            scaled = scaled_statistics(data, source, settings, batching.scale)
            repeats = repeats_for_prior(self.prior, settings, sample_weight, unit)
            job = Batch(data, source, scaled, settings, total_weight, repeats)
            fits = job.restarts(start, n_runs, self.random_state, self.verbose)
            runs = np.array([fit.components.T for fit in fits])
            fit = _consensus(job, start, runs, np.array([f.objective for f in fits]), distance)
        settings.warn_unless_converged(2 * sum(run.is_converged for run in fits) > n_runs)
        components, W, data = fit.components.T, fit.weights, batching.after(fit)
        solvers = [settings.with_prior_of(run) for run in fits]
        settings = frozen(settings, self.random_state).with_prior_of(fit)
        if wants_W and W is None:
            W = settings.solve_W(data, components, scaled.scale)
        if settings.is_penalised and scaled.statistics.greatest > 0:
            warn_of_dead_components(fit.is_used)
        # The search brings runs together even on noise, so each is judged where it first settled.
        settled = [(run.components if run.tied is None else run.tied).T for run in fits]
        stability, support = agreement(components, settled, distance)
        compared = _compare(data, solvers, runs, scaled.scale) if self.consensus_matrix else {}
        self._commit(
            n_features,
            data.names,
            _settings_=settings,
            components_=components,
            scale_=scaled.scale,
            **batching.attributes(fit),
            stability_=stability,
            support_=support,
            n_components_=k,
            n_iter_=max(run.iterations for run in fits),
            reconstruction_err_=fit.error * math.sqrt(unit),
            run_errors_=np.array([run.error for run in fits]) * math.sqrt(unit),
            **compared,
        )
        return W


def _consensus(
    batch: Batch, start: Start, runs: Array, objectives: Array, distance: float
) -> NmfFit:
    """The fit from the runs' medians or, if those lead to a poor minimum, from the best run."""

    def fit_from(H: Array) -> NmfFit:
        return batch.fit(start._replace(init="custom", H=H), 0, sorts=True)

    fit = fit_from(medians(runs, objectives, distance))
    if fit.objective <= FAILED * np.median(objectives):
        return fit
    return min(fit, fit_from(runs[np.argmin(objectives)]), key=lambda fit: fit.objective)


def _ensure_room_to_compare(n_samples: int) -> None:
    needed = samples.bytes_to_compare(n_samples)
    try:
        ensure_room(needed)
    except MemoryError:
        raise MemoryError(
            f"The consensus matrix of {n_samples:,} samples needs {needed / 1e9:,.1f} GB, which "
            "is not available. Fit fewer rows, or pass consensus_matrix=False."
        ) from None


def _compare(
    data: Data, solvers: list[Settings], runs: Array, scale: Array | None
) -> dict[str, Any]:
    """The attributes that say how alike the runs cluster the samples."""
    labels = [
        np.column_stack(
            [
                samples.largest_component(solver.transform(H, scale, block))
                for solver, H in zip(solvers, runs, strict=True)
            ]
        )
        for block in data.blocks()
    ]
    matrix = samples.consensus_matrix(np.vstack(labels))
    correlation = samples.cophenetic_correlation(matrix)
    return {"consensus_matrix_": matrix, "cophenetic_correlation_": correlation}
