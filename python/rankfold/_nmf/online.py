"""Non-negative matrix factorization of a stream."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

from .._data import Data
from .._params import NONE, Rule, integer, number, one_of, seed_of
from .._progress import progress_bar
from .._rankfold import ensure_room
from .._storage import storable
from .._stream import StreamingMixin, block_rows_for, decay_of
from .._stream_attribute import StreamAttribute
from .._types import Array, MatrixLike, Seed
from .base import NonNegativeModel, survey
from .diagnostics import warn_of_dead_components, warn_of_iteration_limit
from .online_passes import make_passes
from .online_stream import OnlineSettings, OnlineStream
from .parameters import OBJECTIVE_RULES, START_RULES, STOP_RULES, frozen, settings_of
from .refit import solve_weights, weights_of
from .settings import BETA_LOSS, Settings, beta_of

#: Rows in a block. Smaller blocks learn more from a pass, but each pays for an update of all of H.
BLOCK_ROWS = 512

STREAMED_LOSS = Rule(
    "'frobenius' (2) or 'kullback-leibler' (1); NMF takes the other losses",
    lambda value: BETA_LOSS.accepts(value) and beta_of(value) in (1, 2),
)


@storable("solver", "nmf_stream", "frozen_parameters")
class OnlineNMF(StreamingMixin, NonNegativeModel):
    """Non-negative matrix factorization of a stream, with no learning rate to tune.

    Rows wait until a block is full, so the result does not depend on how the stream is cut into
    batches, nor on whether the model is read on the way. Memory does not grow with the stream.

    Parameters
    ----------
    n_components : int, "auto" or None, default="auto"
        "auto" and None give one for each feature.
    init : {"nndsvd", "nndsvda", "nndsvdar", "random"} or None, default=None
        How the fit of the first block starts. All but "random" mean a non-negative SVD, if the
        block has at least `n_components` rows and columns.
    batch_size : int or None, default=None
        The rows in a block, after each of which the components move. None is 512, or fewer for
        very long dense rows. The batches given to `partial_fit` may have any size.
    beta_loss : {"frobenius", "kullback-leibler"}, 2 or 1, default="frobenius"
        Kullback-Leibler suits counts.
    tol : float, default=1e-4
        `fit` stops once a pass changes the error by less than this share. 0 never stops early.
    max_iter : int, default=200
        The most passes that `fit` makes over a matrix.
    alpha_W : float, default=0.0
    alpha_H : float or "same", default="same"
    l1_ratio : float in [0, 1], default=0.0
        The penalties, as in `NMF`.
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
        H. Its rows have unit length unless H is penalised, and are never sorted anew.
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
        "init": one_of("nndsvd", "nndsvda", "nndsvdar", "random", None),
        "batch_size": integer(1) | NONE,
        "beta_loss": STREAMED_LOSS,
        "half_life": number(0, is_open=True) | NONE,
    }
    _frozen_parameters: ClassVar = ("n_components", "batch_size", "half_life", *OBJECTIVE_RULES)

    _stream_: OnlineStream
    components_ = StreamAttribute()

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
        self.half_life = half_life
        self.random_state = random_state
        self.verbose = verbose
        self.n_threads = n_threads

    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Learn the components afresh, in passes over a matrix or one pass over an iterator.

        A matrix in memory is shuffled for each pass, unless there is a `half_life`.

        Parameters
        ----------
        X : matrix of shape (n_samples, n_features), or an iterator of such batches
            Non-negative; sparse or dense; in memory, on disk or a Dask array.
        y : ignored

        Returns
        -------
        self

        Examples
        --------
        >>> from rankfold import OnlineNMF
        >>> OnlineNMF(1, random_state=0).fit([[3, 4], [6, 8]]).components_.round(2)
        array([[0.6, 0.8]])
        """
        if isinstance(X, Iterator):
            return self._fit_batches(_counted(X, self.verbose))
        self._fit(self._read_to_fit(X), wants_weights=False)
        return self

    def fit_transform(self, X: MatrixLike, y: object = None) -> Array:
        """Learn the components of a matrix, and return its weights. X cannot be an iterator.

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
        return self._fit(self._read_to_fit(X), wants_weights=True)

    def partial_fit(self, X: MatrixLike, y: object = None) -> Self:
        """Learn from one more batch. If it is refused, the model stays as it was.

        Parameters
        ----------
        X : matrix of shape (n_samples, n_features)
            One row or more, non-negative, sparse or dense.
        y : ignored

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
        return self._continue(X)

    def _objective(self, n_features: int) -> Settings:
        """The loss and the penalties, that on H for one row. `tol` and `max_iter` are not in it."""
        return settings_of({name: vars(self)[name] for name in OBJECTIVE_RULES}, n_features, 1.0)

    def _new_stream(self, data: Data) -> OnlineStream:
        n_features, wanted = data.shape[1], self.n_components
        k = n_features if wanted is None or isinstance(wanted, str) else int(wanted)
        ensure_room(32.0 * k * (n_features + k))
        objective = self._objective(n_features)
        return OnlineStream(
            OnlineSettings(
                n_features,
                k,
                is_frobenius=objective.beta == 2,
                l1_w=objective.l1_w,
                l2_w=objective.l2_w,
                l1_h=objective.l1_h,
                l2_h=objective.l2_h,
                decay=decay_of(self.half_life),
                is_random_start=self.init == "random",
                seed=seed_of(self.random_state),
                block_rows=int(self.batch_size or block_rows_for(BLOCK_ROWS, data)),
                dtype=data.dtype.name,
            )
        )

    def _fit(self, data: Data, *, wants_weights: bool) -> Any:
        stream, objective = self._new_stream(data), self._objective(data.shape[1])
        with data.open() as source:
            extent = survey(data, source, objective, None).extent
        stream, passes, is_converged = make_passes(
            stream, data, extent, max_iter=self.max_iter, tol=self.tol, verbose=self.verbose
        )
        components = stream.read(data.threads)["components_"]
        refit = solve_weights(data, None, objective, components, None)
        weights = refit.weights
        if wants_weights and weights is None:
            weights = weights_of(data, objective, components, None)
        if not is_converged and self.tol > 0:
            warn_of_iteration_limit(self.max_iter)
        if objective.is_penalised and extent.greatest > 0:
            warn_of_dead_components((refit.weight_squares > 0).tolist())
        self._begin(stream, data, n_iter_=passes, reconstruction_err_=refit.error)
        return weights

    def _begin(self, stream: OnlineStream, data: Data, **fitted: Any) -> None:
        settings = frozen(self._objective(data.shape[1]), self.random_state)
        super()._begin(
            stream, data, _settings_=settings, scale_=None, n_steps_=stream.steps, **fitted
        )

    def _advance(self, stream: OnlineStream) -> None:
        state = dict(vars(self), _stream_=stream, n_samples_seen_=stream.rows())
        # It described the components as they were.
        state.pop("reconstruction_err_", None)
        self.__dict__ = dict(state, n_steps_=stream.steps)


def _counted(batches: Iterator[MatrixLike], verbose: int) -> Iterator[MatrixLike]:
    with progress_bar(verbose, "OnlineNMF", None, "batch") as progress:
        for batch in batches:
            yield batch
            if progress is not None:
                progress(None)
