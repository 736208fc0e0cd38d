"""scikit-learn's `MiniBatchNMF`, on the solver of `OnlineNMF`."""

import math
from typing import ClassVar

from ..._core.params import BOOLEAN, NONE, integer, number
from ..._core.types import Seed
from ..._storage import storable
from .online import OnlineNMF
from .online_passes import StopRule
from .online_stream import OnlineStream
from .parameters import OBJECTIVE_RULES, START_RULES, STOP_RULES

#: Rows fade within a block too, so a smaller factor would leave only the block's last rows.
LEAST_FORGET_FACTOR = 0.1


@storable("solver", "nmf_stream", "frozen_parameters")
class MiniBatchNMF(OnlineNMF):
    """`OnlineNMF` with the parameters of scikit-learn's `MiniBatchNMF`.

    It minimises the same objective by another algorithm, so the factors differ.

    Parameters
    ----------
    n_components : int, "auto" or None, default="auto"
        "auto" takes the number from H, if that is given. Otherwise there is one for each feature.
    init : {"nndsvd", "nndsvda", "nndsvdar", "spa", "random", "custom"} or None, default=None
        As in `OnlineNMF`.
    batch_size : int, default=1024
        The rows in a block, after each of which the components move.
    beta_loss : float or {"frobenius", "kullback-leibler", "itakura-saito"}, default="frobenius"
    tol : float, default=1e-4
        `fit` stops once a pass changes the error by less than this share for each of its blocks.
    max_no_improvement : int or None, default=10
        `fit` stops once whole passes, of this many blocks in all, bring no lower error.
    max_iter : int, default=200
        The most passes that `fit` makes.
    alpha_W : float, default=0.0
    alpha_H : float or "same", default="same"
    l1_ratio : float in [0, 1], default=0.0
        The penalties, as in `NMF`.
    forget_factor : float in [0, 1], default=0.7
        In a stream, what a row's weight is multiplied by with each `batch_size` later rows; at
        least 0.1. The passes of `fit` over a matrix fade as those of `OnlineNMF` do.
    fresh_restarts : bool, default=False
    fresh_restarts_max_iter : int, default=30
        Without effect: each block's W is always solved afresh.
    transform_max_iter : int or None, default=None
        Without effect: `transform` takes each row to its optimum.
    random_state : int, RandomState or None, default=None
    verbose : bool or int, default=0
    n_threads : int or None, default=None
        As in `OnlineNMF`.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
    component_names_ : ndarray of shape (n_components,)
        Only after `name_components`.
    reconstruction_err_ : float
        ``sqrt(2 * divergence)`` of X. Only after `fit` on a matrix, and until the next batch.
    n_iter_ : int
        The passes that `fit` made; 1 for a stream.
    n_steps_ : int
        The blocks that the components have learnt from, a last one that is not yet full included.
    n_components_, n_features_in_, n_samples_seen_, batch_size_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X had column names.

    Examples
    --------
    >>> from rankfold import MiniBatchNMF
    >>> model = MiniBatchNMF(1, random_state=0)
    >>> model.fit_transform([[3, 4], [6, 8]]).round(2)
    array([[ 5.],
           [10.]])
    """

    _rules: ClassVar = {
        **START_RULES,
        **OBJECTIVE_RULES,
        **STOP_RULES,
        "batch_size": integer(1),
        "max_no_improvement": integer(1) | NONE,
        "forget_factor": number(0, 1),
        "fresh_restarts": BOOLEAN,
        "fresh_restarts_max_iter": integer(1),
        "transform_max_iter": integer(1) | NONE,
    }
    _frozen_parameters: ClassVar = ("n_components", "batch_size", "forget_factor", *OBJECTIVE_RULES)

    batch_size: int
    scale = fixed_components = None

    def __init__(
        self,
        n_components: int | str | None = "auto",
        *,
        init: str | None = None,
        batch_size: int = 1024,
        beta_loss: float | str = "frobenius",
        tol: float = 1e-4,
        max_no_improvement: int | None = 10,
        max_iter: int = 200,
        alpha_W: float = 0.0,
        alpha_H: float | str = "same",
        l1_ratio: float = 0.0,
        forget_factor: float = 0.7,
        fresh_restarts: bool = False,
        fresh_restarts_max_iter: int = 30,
        transform_max_iter: int | None = None,
        random_state: Seed = None,
        verbose: int = 0,
        n_threads: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.init = init
        self.batch_size = batch_size
        self.beta_loss = beta_loss
        self.tol = tol
        self.max_no_improvement = max_no_improvement
        self.max_iter = max_iter
        self.alpha_W = alpha_W
        self.alpha_H = alpha_H
        self.l1_ratio = l1_ratio
        self.forget_factor = forget_factor
        self.fresh_restarts = fresh_restarts
        self.fresh_restarts_max_iter = fresh_restarts_max_iter
        self.transform_max_iter = transform_max_iter
        self.random_state = random_state
        self.verbose = verbose
        self.n_threads = n_threads

    def _decay(self, *, is_repeated: bool) -> float:
        factor = 1.0 if is_repeated else max(float(self.forget_factor), LEAST_FORGET_FACTOR)
        return float(factor ** (1 / int(self.batch_size)))

    def _stop_rule(self, n_blocks: int) -> StopRule:
        patience = (self.max_no_improvement or math.inf) / n_blocks
        return StopRule(self.max_iter, self.tol * n_blocks, patience)

    def _steps_of(self, stream: OnlineStream) -> int:
        return stream.steps + (stream.pending.count > 0)
