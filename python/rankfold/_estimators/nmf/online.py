"""Non-negative matrix factorization of a stream."""

import math
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np

from ..._core.data import Data, InMemory
from ..._core.locks import locked
from ..._core.params import NONE, ParameterError, integer, number, one_of, seed_of
from ..._core.progress import progress_bar
from ..._core.types import Array, MatrixLike, Seed
from ..._rankfold import ensure_room
from ..._storage import storable
from ..stream import StreamingMixin, block_rows_for, decay_of
from ..stream_attribute import StreamAttribute
from .annotation import Annotated
from .base import scaled_statistics
from .column_scale import ColumnMoments
from .diagnostics import warn_of_dead_components, warn_of_iteration_limit
from .online_names import StreamNames
from .online_passes import StopRule, make_passes
from .online_stream import OnlineSettings, OnlineStream
from .parameters import DATA_RULES, OBJECTIVE_RULES, START_RULES, STOP_RULES, frozen, settings_of
from .refit import refit_of
from .settings import Settings
from .start import fixed_factor, given_factors, plan_start

#: Rows in a block. Smaller blocks learn more from a pass, but each pays for an update of all of H.
BLOCK_ROWS = 512


@storable("solver", "nmf_stream", "frozen_parameters")
class OnlineNMF(StreamingMixin, Annotated):
    """Non-negative matrix factorization of a stream, with no learning rate to tune.

    Rows wait until a block is full, so the result does not depend on how the stream is cut into
    batches, nor on whether the model is read on the way. Memory does not grow with the stream.
    A block that is unlike the past brings a batch fit of both, so classes may arrive in turn.

    Parameters
    ----------
    n_components : int, "auto" or None, default="auto"
        "auto" takes the number from H or `fixed_components`, if either is given. Otherwise there is
        one for each feature.
    init : {"nndsvd", "nndsvda", "nndsvdar", "spa", "random", "custom"} or None, default=None
        How the fit of the first block starts. "custom" takes the H that is passed with the first
        rows. "spa" takes the block's purest rows, and the kinds of NNDSVD are one. Those need a
        block with at least `n_components` rows and columns, and are otherwise "random".
    batch_size : int or None, default=None
        The rows in a block, after each of which the components move. None is 512, or fewer for
        very long dense rows. The batches given to `partial_fit` may have any size.
    beta_loss : float or {"frobenius", "kullback-leibler", "itakura-saito"}, default="frobenius"
        Kullback-Leibler suits counts, and Itakura-Saito power spectra. For β ≤ 0, X must be
        positive.
    tol : float, default=1e-4
        `fit` stops once a pass changes the error by less than this share. 0 never stops early.
    max_iter : int, default=200
        The most passes that `fit` makes over a matrix.
    alpha_W : float, default=0.0
    alpha_H : float or "same", default="same"
    l1_ratio : float in [0, 1], default=0.0
        The penalties, as in `NMF`.
    scale : {"std"} or None, default=None
        Divide each column by its standard deviation over the rows so far.
    fixed_components : array of shape (n_fixed, n_features), optional
        Known components, in the units of X. They come first, and are held as they are.
    half_life : float or None, default=None
        After this many further rows, a row counts half as much as it would without.
    random_state : int, RandomState or None, default=None
        For the start, and for the order of the rows in `fit`.
    verbose : bool or int, default=0
        Show a progress bar in `fit`.
    n_threads : int or None, default=None
        None uses as many as are allowed. The result is the same for any number.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        H. Its rows have unit length unless they are penalised or fixed. From the first full block
        on, those that persist keep their places.
    component_names_ : ndarray of shape (n_components,)
        Only after `name_components`.
    scale_ : ndarray of shape (n_features,) or None
        What each column is divided by. `components_` is in those units.
    reconstruction_err_ : float
        ``sqrt(2 * divergence)`` of X. Only after `fit` on a matrix, and until the next batch.
    batch_size_ : int
        The rows in a block.
    n_iter_ : int
        The passes that `fit` made; 1 for a stream.
    n_steps_ : int
        The blocks that have been learnt from, without the rows that still wait.
    n_samples_seen_ : int
        Each row counts once, however many passes `fit` made.
    n_components_, n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had column names.

    References
    ----------
    Mairal, Bach, Ponce and Sapiro (2010), Journal of Machine Learning Research 11.
    Lefèvre, Bach and Févotte (2011), IEEE WASPAA.

    Examples
    --------
    >>> from rankfold import OnlineNMF
    >>> model = OnlineNMF(2, random_state=0)
    >>> for row in [[3.0, 4, 0], [0, 0, 2], [6, 8, 0]]:
    ...     model = model.partial_fit([row])
    >>> model.components_.round(2)
    array([[0.6, 0.8, 0. ],
           [0. , 0. , 1. ]])
    """

    _rules: ClassVar = {
        **START_RULES,
        **OBJECTIVE_RULES,
        **STOP_RULES,
        "batch_size": integer(1) | NONE,
        "scale": one_of("std", None),
        "fixed_components": DATA_RULES["fixed_components"],
        "half_life": number(0, is_open=True) | NONE,
    }
    _frozen_parameters: ClassVar = (
        "n_components",
        "batch_size",
        "scale",
        "half_life",
        *OBJECTIVE_RULES,
    )

    _stream_: OnlineStream
    components_ = StreamAttribute()
    component_names_ = StreamNames()

    def __init__(
        self,
        n_components: int | str | None = "auto",
        *,
        init: str | None = None,
        batch_size: int | None = None,
        beta_loss: float | str = "frobenius",
        tol: float = 1e-4,
        max_iter: int = 200,
        alpha_W: float = 0.0,
        alpha_H: float | str = "same",
        l1_ratio: float = 0.0,
        scale: str | None = None,
        fixed_components: MatrixLike = None,
        half_life: float | None = None,
        random_state: Seed = None,
        verbose: int = 0,
        n_threads: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.init = init
        self.batch_size = batch_size
        self.beta_loss = beta_loss
        self.tol = tol
        self.max_iter = max_iter
        self.alpha_W = alpha_W
        self.alpha_H = alpha_H
        self.l1_ratio = l1_ratio
        self.scale = scale
        self.fixed_components = fixed_components
        self.half_life = half_life
        self.random_state = random_state
        self.verbose = verbose
        self.n_threads = n_threads

    @property
    def scale_(self) -> Array | None:  # type: ignore[override]
        """What each column is divided by, if anything."""
        self._check_fitted()
        stream = self._stream_
        return None if stream.moments is None else stream.scale(self._threads())

    def fit(
        self, X: MatrixLike, y: object = None, W: MatrixLike = None, H: MatrixLike = None
    ) -> Self:
        """Learn the components afresh, in passes over a matrix or one pass over an iterator.

        A matrix is shuffled for each pass, wherever it is kept, unless there is a `half_life`.

        Parameters
        ----------
        X : matrix of shape (n_samples, n_features), or an iterator of such batches
            Non-negative; sparse or dense; in memory, on disk or a Dask array.
        y : ignored
        W : array of shape (n_samples, n_components), optional
        H : array of shape (n_components, n_features), optional
            The start, for ``init="custom"`` and a matrix. W is checked, and then solved from H.

        Returns
        -------
        self

        Examples
        --------
        >>> from rankfold import OnlineNMF
        >>> OnlineNMF(1, random_state=0).fit([[3, 4], [6, 8]]).components_.round(2)
        array([[0.6, 0.8]])
        """
        if not isinstance(X, Iterator):
            self._fit(self._read_to_fit(X), W, H, wants_W=False)
            return self
        if W is not None or H is not None:
            raise TypeError("An iterator cannot take W or H. Pass them to partial_fit instead.")
        return self._fit_batches(_counted(X, type(self).__name__, self.verbose))

    def fit_transform(
        self, X: MatrixLike, y: object = None, W: MatrixLike = None, H: MatrixLike = None
    ) -> Array:
        """Learn the components of a matrix, and return its W. X cannot be an iterator.

        Returns
        -------
        W : ndarray of shape (n_samples, n_components)
            The same as ``fit(X).transform(X)``.

        Examples
        --------
        >>> from rankfold import OnlineNMF
        >>> OnlineNMF(1, random_state=0).fit_transform([[3, 4], [6, 8]]).round(2)
        array([[ 5.],
               [10.]])
        """
        if isinstance(X, Iterator):
            raise TypeError(
                "fit_transform needs the rows twice, and an iterator gives them once. Call fit, "
                "and then transform each batch."
            )
        return self._fit(self._read_to_fit(X), W, H, wants_W=True)

    @locked
    def partial_fit(
        self, X: MatrixLike, y: object = None, W: MatrixLike = None, H: MatrixLike = None
    ) -> Self:
        """Learn from one more batch. If it is refused, the model stays as it was.

        Parameters
        ----------
        X : matrix of shape (n_samples, n_features)
            One row or more, non-negative, sparse or dense.
        y : ignored
        W : array of shape (n_samples, n_components), optional
        H : array of shape (n_components, n_features), optional
            The start, as in `fit`. Only the first call reads them.

        Returns
        -------
        self

        Examples
        --------
        >>> from rankfold import OnlineNMF
        >>> model = OnlineNMF(1, random_state=0).partial_fit([[3, 4]])
        >>> model.partial_fit([[6, 8]]).components_.round(2)
        array([[0.6, 0.8]])
        """
        if self.__sklearn_is_fitted__():
            self._check_fixed_components()
        return self._continue(X, W=W, H=H)

    def _check_fixed_components(self) -> None:
        """Refuse a change in mid-stream, which `!=` cannot tell of arrays."""
        held, given = self._stream_.fixed, self.fixed_components
        if held is not None:
            columns = InMemory.of(held, 1)
            columns.names = self._names()
            given = fixed_factor(columns, given)
        if given is not held and (held is None or not np.array_equal(given, held)):
            raise ParameterError(
                "fixed_components has changed since the stream began. Set it back, or start "
                "again with fit."
            )

    def _decay(self, *, is_repeated: bool) -> float:
        """What each row multiplies the earlier sample weights by, in a stream or in passes."""
        return decay_of(self.half_life)

    def _stop_rule(self, n_blocks: int) -> StopRule:
        return StopRule(self.max_iter, self.tol)

    def _steps_of(self, stream: OnlineStream) -> int:
        return stream.steps

    def _objective(self, n_features: int) -> Settings:
        """The loss and the penalties, that on H for one row. `tol` and `max_iter` are not in it."""
        return settings_of({name: vars(self)[name] for name in OBJECTIVE_RULES}, n_features, 1.0)

    def _new_stream(
        self, data: Data, W: MatrixLike = None, H: MatrixLike = None, *, is_repeated: bool = False
    ) -> OnlineStream:
        n_features, objective = data.shape[1], self._objective(data.shape[1])
        _, H = given_factors(data, self.init, W, H)
        fixed = fixed_factor(data, self.fixed_components)
        k = plan_start(data.shape, self.n_components, None, objective, H=H, fixed=fixed).k
        ensure_room(32.0 * k * (n_features + k))
        return OnlineStream(
            OnlineSettings(
                n_features,
                k,
                beta=objective.beta,
                l1_w=objective.l1_w,
                l2_w=objective.l2_w,
                l1_h=objective.l1_h,
                l2_h=objective.l2_h,
                decay=self._decay(is_repeated=is_repeated),
                is_random_start=self.init == "random",
                is_spa_start=self.init == "spa",
                seed=seed_of(self.random_state),
                block_rows=int(self.batch_size or block_rows_for(BLOCK_ROWS, data)),
                dtype=data.dtype.name,
            ),
            # Copies, since the stream reads them later.
            fixed=None if fixed is None else np.array(fixed, np.float64, order="C"),
            start=None if H is None else np.array(H, np.float64, order="C"),
            moments=None if self.scale is None else ColumnMoments.empty(n_features),
        )

    def _fit(self, data: Data, W: MatrixLike, H: MatrixLike, *, wants_W: bool) -> Any:
        stream = self._new_stream(data, W, H, is_repeated=True)
        objective = self._objective(data.shape[1])
        with data.open() as source:
            statistics = scaled_statistics(data, source, objective, self.scale).statistics
        stop = self._stop_rule(math.ceil(data.shape[0] / stream.settings.block_rows))
        stream, passes, is_converged = make_passes(
            stream, data, statistics, stop, type(self).__name__, self.verbose
        )
        components, scale = stream.read(data.threads)["components_"], stream.scale(data.threads)
        refit = refit_of(data, None, objective, components, scale)
        W = refit.W
        if wants_W and W is None:
            W = objective.solve_W(data, components, scale)
        if not is_converged and self.tol > 0:
            warn_of_iteration_limit(self.max_iter)
        if objective.is_penalised and statistics.greatest > 0:
            warn_of_dead_components((refit.W_powers[0] > 0).tolist())
        self._begin(stream, data, n_iter_=passes, reconstruction_err_=refit.error)
        return W

    def _begin(self, stream: OnlineStream, data: Data, **fitted: Any) -> None:
        settings = frozen(self._objective(data.shape[1]), self.random_state)
        super()._begin(stream, data, _settings_=settings, n_steps_=self._steps_of(stream), **fitted)

    def _advance(self, stream: OnlineStream) -> None:
        state = dict(vars(self), _stream_=stream, n_samples_seen_=stream.rows())
        # It described the components as they were.
        state.pop("reconstruction_err_", None)
        self.__dict__ = dict(state, n_steps_=self._steps_of(stream))


def _counted(batches: Iterator[MatrixLike], title: str, verbose: int) -> Iterator[MatrixLike]:
    with progress_bar(verbose, title, None, "batch") as progress:
        for batch in batches:
            yield batch
            if progress is not None:
                progress(None)
