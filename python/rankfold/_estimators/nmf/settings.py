"""The settings that a fit freezes, so that `set_params` cannot change what `transform` does."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._core.data import Data, InMemory
from ..._core.params import number, one_of
from ..._core.types import Array
from ..._core.weighted import Weighted
from ..._input.values import Domain
from ..._rankfold import NmfFit, NmfSolver, Source, Statistics
from .diagnostics import check_representable, warn_of_iteration_limit

BETAS = {"frobenius": 2.0, "kullback-leibler": 1.0, "itakura-saito": 0.0}
BETA_LOSS = one_of(*BETAS) | number()


def beta_of(beta_loss: str | float) -> float:
    return BETAS[beta_loss] if isinstance(beta_loss, str) else float(beta_loss)


def gain_of(scale: Array | None) -> Array | None:
    """What the solvers multiply the columns by."""
    return None if scale is None else 1 / np.asarray(scale, dtype=np.float64)


class Prior(NamedTuple):
    """The penalty ``barrier * (u - 1 - log(u)) + spring * (u - 1)**2 / 2``, ``u = w / mean``."""

    means: tuple[float, ...]
    barriers: tuple[float, ...]
    springs: tuple[float, ...]

    def times(self, factor: float) -> "Prior":
        barriers, springs = (tuple(factor * value for value in part) for part in self[1:])
        return Prior(self.means, barriers, springs)


class Settings(NamedTuple):
    """Plain values only, so that a saved model can hold them."""

    beta: float
    solver: str = "auto"
    missing: str | None = None
    #: The penalties, already multiplied by the number of features (W) or of samples (H).
    l1_w: float = 0.0
    l2_w: float = 0.0
    l1_h: float = 0.0
    l2_h: float = 0.0
    max_iter: int = 200
    tol: float = 1e-4
    #: Whether a replayed sweep visits the components in random order.
    shuffle: bool = False
    #: For the draws that come after the fit: those orders, and the entries that `score` hides.
    seed: int = 0
    #: Whether a row that many W fit gets the shortest.
    breaks_ties: bool = True
    #: The prior on W that the fit learnt.
    prior: Prior | None = None
    #: The threshold of Huber's loss.
    robust: float | None = None
    allow_negative: bool = False
    #: How the scales of a new batch are found, if the fit had batches.
    scale: str | None = None
    sum_to_one: bool = False
    #: Whether a fit leaves a minimum only for one that is clearly better.
    stays_at_ties: bool = False

    @property
    def is_penalised(self) -> bool:
        return any((self.l1_w, self.l2_w, self.l1_h, self.l2_h))

    def with_prior_of(self, fit: NmfFit, unit: float = 1.0) -> "Settings":
        """`unit` is that of the fit's entry weights."""
        prior = None if fit.prior is None else Prior(*map(tuple, fit.prior)).times(unit)
        return self._replace(prior=prior)

    def on(self, data: Data) -> "Settings":
        """The same problem as the solvers must see it, if `data` has entry weights."""
        if not isinstance(data, Weighted):
            return self
        if self.solver != "auto":
            raise ValueError(
                f'entry_weight needs solver="auto", but the solver is "{self.solver}".'
            )
        unit = data.unit
        return self._replace(
            missing="unstored" if data.is_sparse else "nan",
            l1_w=self.l1_w / unit,
            l2_w=self.l2_w / unit,
            l1_h=self.l1_h / unit,
            l2_h=self.l2_h / unit,
            prior=self.prior and self.prior.times(1 / unit),
            robust=self.robust and self.robust / math.sqrt(unit),
        )

    def domain(self) -> Domain:
        return Domain(
            is_non_negative=not self.allow_negative,
            is_positive=self.beta <= 0,
            allows_nan=self.missing == "nan",
            is_stored_only=self.missing == "unstored",
            nan_advice='NMF(missing="nan") treats such entries as unobserved.',
            negative_advice=(
                " If it is noise, allow_negative=True accepts it in NMF, ConsensusNMF and "
                "MinVolumeNMF, under the Frobenius loss."
            ),
        )

    def native(self) -> NmfSolver:
        return NmfSolver(
            solver=self.solver,
            beta=self.beta,
            missing=self.missing,
            on_w=(self.l1_w, self.l2_w),
            on_h=(self.l1_h, self.l2_h),
            max_iter=self.max_iter,
            tol=self.tol,
            robust=self.robust,
            sum_to_one=self.sum_to_one,
            stays_at_ties=self.stays_at_ties,
        )

    def permutation(self) -> Callable[[int], Array] | None:
        return np.random.RandomState(self.seed).permutation if self.shuffle else None

    def warn_unless_converged(self, is_converged: bool) -> None:
        if not is_converged and self.tol > 0:
            warn_of_iteration_limit(self.max_iter)

    def solve_W(
        self, data: Data, components: Array, scale: Array | None, W_mask: Array | None = None
    ) -> Array:
        """W with H held at `components`. It is a lazy Dask array if X is one."""
        return data.map_rows(
            partial(self.transform, components, scale, W_mask=W_mask), len(components)
        )

    def transform(
        self,
        components: Array,
        scale: Array | None,
        block: InMemory,
        first_row: int = 0,
        W_mask: Array | None = None,
    ) -> Array:
        """W for the rows of `block`, with H held at `components`."""
        statistics = self.domain().checked_statistics(block, first_row=first_row)
        own_mask = None if W_mask is None else W_mask[first_row:][: block.shape[0]]
        return self.transform_checked(components, scale, block.source(None, own_mask), statistics)

    def transform_checked(
        self, components: Array, scale: Array | None, source: Source, statistics: Statistics
    ) -> Array:
        """The same for valid rows, given their unscaled `statistics`."""
        if self.prior is not None and len(self.prior.means) != len(components):
            raise ValueError(
                f"components_ has {len(components)} rows, but the prior was learnt for "
                f"{len(self.prior.means)}. Fit again, or use NMF.from_components, which has none."
            )
        gain = gain_of(scale)
        if gain is not None and self.solver != "auto":
            statistics = source.statistics(gain)
        W, is_converged = self.native().transform(
            source,
            statistics,
            components.T,
            gain=gain,
            permutation=self.permutation(),
            prior=self.prior,
            breaks_ties=self.breaks_ties,
        )
        check_representable(W)
        self.warn_unless_converged(is_converged)
        return W
