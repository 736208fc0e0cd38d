"""scikit-learn's name for the principal components of a stream."""

from typing import Any, ClassVar

from ..._core.data import Data
from ..._core.types import Seed
from ..._storage import storable
from .oja import OjaPCA
from .oja_stream import OjaStream

#: scikit-learn's default batch has this many rows for each feature.
ROWS_PER_FEATURE = 5


@storable("oja_stream", "frozen_parameters")
class IncrementalPCA(OjaPCA):
    """`OjaPCA`, with the parameters and conventions of scikit-learn's `IncrementalPCA`.

    `fit` finds the exact components. `partial_fit` takes any batch from one row up, sparse or
    dense, and each component keeps its sign from batch to batch.

    Parameters
    ----------
    n_components : int or None, default=None
        None keeps one for each feature, or for each row of the first batch if those are fewer.
    whiten : bool, default=False
        Scale each score to unit variance. Scores past the numerical rank are zero.
    copy : bool, default=True
        Has no effect: X is never written to.
    batch_size : int or None, default=None
        What counts as the first batch in `fit`, for ``n_components=None``. None is five rows for
        each feature. It changes nothing else: X is read in place, whatever its size.
    random_state : int, RandomState or None, default=None
        For the start. Every run gives the same bits if it is None.
    n_threads : int or None, default=None
        None uses as many as are allowed. The result is the same for any number.
    verbose : bool or int, default=0
        Report the number of passes that `fit` made.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        Orthonormal rows in falling order of variance.
    explained_variance_, explained_variance_ratio_ : ndarray of shape (n_components,)
    singular_values_ : ndarray of shape (n_components,)
    noise_variance_ : float
        The mean variance of the components that were left out.
    mean_, var_ : ndarray of shape (n_features,)
    batch_size_ : int
        `batch_size`, or what None stands for.
    n_components_, n_samples_seen_, n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had column names.

    Examples
    --------
    >>> from rankfold import IncrementalPCA
    >>> model = IncrementalPCA(1).partial_fit([[0, 0], [3, 4]])
    >>> model.partial_fit([[6, 8]]).components_.round(6)
    array([[0.6, 0.8]])
    """

    _rules: ClassVar = {
        name: OjaPCA._rules[name] for name in ("n_components", "whiten", "copy", "batch_size")
    }
    _frozen_parameters: ClassVar = ("n_components",)

    # The parameters that only `OjaPCA` has, at its defaults.
    scale, half_life, solver, tol, max_iter = None, None, "auto", 1e-6, 1000

    def __init__(
        self,
        n_components: int | None = None,
        *,
        whiten: bool = False,
        copy: bool = True,
        batch_size: int | None = None,
        random_state: Seed = None,
        n_threads: int | None = None,
        verbose: int = 0,
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.copy = copy
        self.batch_size = batch_size
        self.random_state = random_state
        self.n_threads = n_threads
        self.verbose = verbose

    def _new_stream(self, data: Data, most: int | None = None) -> OjaStream:
        first_batch = data.shape[0] if most is None else min(most, self._batch_size(data))
        return super()._new_stream(data, first_batch)

    def _begin(self, stream: OjaStream, data: Data, **fitted: Any) -> None:
        super()._begin(stream, data, batch_size_=self._batch_size(data), **fitted)

    def _batch_size(self, data: Data) -> int:
        return int(self.batch_size or ROWS_PER_FEATURE * data.shape[1])
