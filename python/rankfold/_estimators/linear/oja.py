"""Principal components of a stream."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from ... import _rankfold
from ..._core.data import Data
from ..._core.locks import locked
from ..._core.params import BOOLEAN, NONE, ParameterError, integer, number, one_of, seed_of
from ..._core.types import MatrixLike, Seed
from ..._storage import storable
from ..stream import StreamingMixin, block_rows_for, decay_of
from ..stream_attribute import StreamAttribute
from .gaussian import PrincipalModel
from .oja_stream import OjaStream, StreamSettings
from .refinement import refined
from .sequential import fit_sequential
from .signs import note_of

#: Rows in a block of the rule. Larger blocks are cheaper for each row, and more accurate.
BLOCK_ROWS = 2048


@storable("oja_stream", "frozen_parameters")
class OjaPCA(StreamingMixin, PrincipalModel):
    """Principal components of a stream, by Oja's rule, with no learning rate to tune.

    Rows wait until a block is full, so the result does not depend on how the stream is cut into
    batches, nor on whether the model is read on the way. Memory does not grow with the stream.
    Threads may share a model. Saving or pickling it ends the block, so that no row is written.

    Parameters
    ----------
    n_components : int or None, default=None
        None keeps all: one for each feature, or for each row if `fit` is given fewer rows.
    whiten : bool, default=False
        Scale each score to unit variance. Scores past the numerical rank are zero.
    copy : bool, default=True
    batch_size : int or None, default=None
        Neither has an effect: X is never written to, and batches do not matter.
    scale : {"std", "range"} or None, default=None
        Divide each column by its standard deviation, or map it onto [-1, 1] by its minimum and
        maximum, before centring. A constant column becomes 0. It is learnt on the stream too.
    half_life : float or None, default=None
        After this many further rows, a row counts half. A minimum or maximum is never forgotten.
    solver : {"auto", "sequential"}, default="auto"
        "auto" is the block rule. "sequential" is the textbook single neuron, with deflation: it
        takes a dense matrix in `fit`, and always scales by "range". Its components are only
        nearly orthogonal, and its scores are the projections on them, not the neuron's outputs.
    tol : float, default=1e-6
        `fit` refines until the variances are right to this share. Under "sequential", a
        component is done once an epoch moves it by less.
    max_iter : int, default=1000
        The most passes that `fit` makes; 1 is the single pass of the stream. Under
        "sequential", component j gets at most ``min(10**j, max_iter)`` epochs.
    random_state : int, RandomState or None, default=None
        For the start. The block rule gives the same bits on every run if it is None.
    n_threads : int or None, default=None
        None uses as many as are allowed. The result is the same for any number.
    verbose : bool or int, default=0
        Report the number of passes that `fit` made.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        Orthonormal rows in falling order of variance. After `fit` on a matrix each has its
        largest entry positive; from batch to batch each keeps its sign.
    explained_variance_, explained_variance_ratio_ : ndarray of shape (n_components,)
        Of the scaled columns, as are the next two.
    singular_values_ : ndarray of shape (n_components,)
    noise_variance_ : float
        The mean variance of the components that were left out.
    mean_, var_ : ndarray of shape (n_features,)
        In the units of X.
    scale_ : ndarray of shape (n_features,) or None
        What each centred column is divided by; 0 for a constant column.
    batch_size_ : int
        The rows in a block.
    n_iter_ : int
        The passes that `fit` made, or under "sequential" the most epochs of a component.
    n_components_, n_samples_seen_, n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had column names.

    References
    ----------
    Oja (1982), Journal of Mathematical Biology 15(3).

    Examples
    --------
    >>> from rankfold import OjaPCA
    >>> model = OjaPCA(1)
    >>> for row in [[3.0, 4], [-3, -4], [6, 8]]:
    ...     model = model.partial_fit([row])
    >>> model.components_.round(6)
    array([[0.6, 0.8]])
    """

    _rules: ClassVar = {
        "n_components": integer(1) | NONE,
        "whiten": BOOLEAN,
        "copy": BOOLEAN,
        "batch_size": integer(1) | NONE,
        "scale": one_of("std", "range", None),
        "half_life": number(0, is_open=True) | NONE,
        "solver": one_of("auto", "sequential"),
        "tol": number(0),
        "max_iter": integer(1),
    }
    _frozen_parameters: ClassVar[tuple[str, ...]] = ("n_components", "scale", "half_life", "solver")

    _stream_: OjaStream
    components_ = StreamAttribute()
    explained_variance_ = StreamAttribute()
    explained_variance_ratio_ = StreamAttribute()
    singular_values_ = StreamAttribute()
    noise_variance_ = StreamAttribute()
    mean_ = StreamAttribute()
    var_ = StreamAttribute()
    scale_ = StreamAttribute()
    _exact_mean_ = StreamAttribute()

    # These read several attributes, between which no other thread's batch may come.
    get_covariance = locked(PrincipalModel.get_covariance)
    get_precision = locked(PrincipalModel.get_precision)
    _projection = locked(PrincipalModel._projection)

    def __init__(
        self,
        n_components: int | None = None,
        *,
        whiten: bool = False,
        copy: bool = True,
        batch_size: int | None = None,
        scale: str | None = None,
        half_life: float | None = None,
        solver: str = "auto",
        tol: float = 1e-6,
        max_iter: int = 1000,
        random_state: Seed = None,
        n_threads: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.copy = copy
        self.batch_size = batch_size
        self.scale = scale
        self.half_life = half_life
        self.solver = solver
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.n_threads = n_threads
        self.verbose = verbose

    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Make one pass of the rule over X, and then refine the components until `tol`.

        Parameters
        ----------
        X : matrix of shape (n_samples, n_features), or an iterator of such batches
            In memory, on disk or a Dask array. An iterator gets the one pass alone.
        y : ignored

        Returns
        -------
        self

        Examples
        --------
        >>> from rankfold import OjaPCA
        >>> batches = iter([[[0, 0], [3, 4]], [[6, 8]]])
        >>> OjaPCA(1).fit(batches).components_.round(6)
        array([[0.6, 0.8]])
        """
        if isinstance(X, Iterator):
            self._fit_batches(X)
            self._report(self.n_components_, 1)
        else:
            self._fit(self._read_to_fit(X))
        return self

    def partial_fit(self, X: MatrixLike, y: object = None, check_input: bool = True) -> Self:
        """Learn from one more batch. If it is refused, the model stays as it was.

        Parameters
        ----------
        X : matrix of shape (n_samples, n_features)
            One row or more, sparse or dense.
        y, check_input : ignored

        Returns
        -------
        self

        Examples
        --------
        >>> from rankfold import OjaPCA
        >>> OjaPCA(1).partial_fit([[0, 0]]).partial_fit([[6, 8]]).mean_
        array([3., 4.])
        """
        return self._continue(X)

    @locked
    def merge(self, other: "OjaPCA") -> Self:
        """Take in what another model has learnt from other rows. `other` does not change.

        Under `half_life` the two streams count as having ended at the same time.

        Parameters
        ----------
        other : OjaPCA
            Fitted on the same columns, with the same `n_components`, `scale` and `half_life`.

        Returns
        -------
        self

        Examples
        --------
        >>> from rankfold import OjaPCA
        >>> a = OjaPCA(1).partial_fit([[0.0, 0]])
        >>> a.merge(OjaPCA(1).partial_fit([[3.0, 4]])).components_.round(6)
        array([[0.6, 0.8]])
        """
        if not isinstance(other, OjaPCA):
            raise TypeError(f"Only an OjaPCA can be merged. Got {type(other).__name__}.")
        for model in (self, other):
            model._check_fitted()
            model._check_streams()
        taken = other._stream_
        mine, theirs = self._stream_.settings, taken.settings
        # The half-lives are compared as the decays that they were frozen to.
        different = [
            name.replace("decay", "half_life")
            for name in ("n_features", "n_components", "scale", "decay")
            if getattr(mine, name) != getattr(theirs, name)
        ]
        names = self._names(), other._names()
        if names[0] is not None and names[1] is not None and not np.array_equal(names[0], names[1]):
            different.append("feature names")
        if different:
            raise ValueError(f"The models cannot be merged: they differ in {', '.join(different)}.")
        self._advance(self._stream_.merged(taken, self._threads()))
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not (isinstance(self.solver, str) and self.solver == "sequential")
        return tags

    def _check_streams(self) -> None:
        if "sequential" in (self.solver, self.__dict__.get("_frozen_", {}).get("solver")):
            raise ParameterError(
                'solver="sequential" takes a whole matrix. Use solver="auto" for streams.'
            )

    def _new_stream(self, data: Data, most: int | None = None) -> OjaStream:
        n_columns = data.shape[1]
        count = int(self.n_components or min(n_columns, most or n_columns))
        if count > n_columns:
            raise ValueError(
                f"n_components={count} invalid for n_features={n_columns}: it can be no more."
            )
        _rankfold.ensure_room(40.0 * n_columns * (count + 16))
        seed = 0 if self.solver == "sequential" else seed_of(self.random_state, default=0)
        block_rows, decay = block_rows_for(BLOCK_ROWS, data), decay_of(self.half_life)
        return OjaStream(
            StreamSettings(n_columns, count, self.scale, decay, seed, block_rows, data.dtype.name)
        )

    def _fit(self, data: Data) -> None:
        stream = self._new_stream(data, most=data.shape[0])
        count = stream.settings.n_components
        if self.solver == "sequential":
            if self.scale == "std" or self.half_life is not None:
                raise ParameterError(
                    'solver="sequential" always scales by "range", and has no half_life.'
                )
            attributes, passes = fit_sequential(
                data,
                count,
                max_epochs=self.max_iter,
                tolerance=self.tol,
                random_state=self.random_state,
            )
            stream = stream.with_attributes(attributes)
        else:
            # Parts are merged only in tasks on a cluster, each of which has one thread.
            merge = partial(OjaStream.joined, is_later=True, threads=1)
            stream, passes = data.summarize(stream.fed_at_once, merge), 1
            if self.max_iter > 1:
                stream, further = refined(stream, data, self.tol, self.max_iter - 1)
                passes += further
            stream = replace(stream, noted=note_of(stream.read(data.threads)["components_"]))
        self._report(count, passes)
        self._begin(stream, data, n_iter_=passes, n_samples_seen_=data.shape[0])
