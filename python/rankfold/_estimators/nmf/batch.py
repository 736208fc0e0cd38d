"""Runs of a batch solver, from a planned start."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from ..._core.data import Data
from ..._core.params import seed_of
from ..._core.progress import progress_bar
from ..._core.types import Array, Seed
from ..._rankfold import NmfFit, Source, ensure_room
from .base import ScaledStatistics
from .diagnostics import check_representable
from .refit import solve_W
from .replayed_start import replayed_start
from .settings import Settings, gain_of
from .start import Start


class Batch(NamedTuple):
    """An open, checked matrix, and how it is to be factorized."""

    data: Data
    source: Source
    scaled: ScaledStatistics
    settings: Settings
    #: The sum of the sample weights.
    total_weight: float
    #: How many repeats a row of weight 1 stands for, if a prior is to be learnt.
    repeats: float | None = None

    def fit(
        self,
        start: Start,
        random_state: Seed,
        verbose: int = 0,
        *,
        n_init: int = 1,
        sorts: bool = False,
    ) -> NmfFit:
        """The best of `n_init` fits. Given components keep their order, unless it `sorts`."""
        settings = self.settings
        if start.init == "identity":
            start = self._identity(start)
        W, H = start.W, start.H
        if settings.solver != "auto":
            W, H = self._both_factors(start, random_state)
        shuffler = check_random_state(random_state) if settings.shuffle else None
        seed = seed_of(random_state) if H is None or n_init > 1 else 0
        steps = (settings.max_iter, "it") if n_init == 1 else (n_init, "start")
        with progress_bar(verbose, "NMF", *steps) as progress:
            fit = settings.native().fit(
                self.source,
                self.scaled.statistics,
                start.k,
                init=start.init,
                seeds=[seed, *self._seeds(seed, n_init - 1, start.k)],
                sorts=sorts or H is None or n_init > 1,
                components=None if H is None else H.T,
                weights=W,
                progress=progress,
                permutation=None if shuffler is None else shuffler.permutation,
                **self._options(start),
            )
        for factor in (fit.components, fit.weights):
            if factor is not None:
                check_representable(factor)
        return fit

    def restarts(self, start: Start, count: int, random_state: Seed, verbose: int) -> list[NmfFit]:
        """H from each of `count` random starts."""
        seeds = self._seeds(seed_of(random_state), count, start.k)
        with progress_bar(verbose, "ConsensusNMF", count, "run") as progress:
            return self.settings.native().restarts(
                self.source,
                self.scaled.statistics,
                start.k,
                seeds,
                progress=progress,
                **self._options(start),
            )

    def _seeds(self, seed: int, count: int, k: int) -> list[int]:
        if count == 0:
            return []
        ensure_room(8.0 * count * (k * self.data.shape[1] + 8))
        return np.random.SeedSequence(seed).generate_state(count).tolist()

    def _options(self, start: Start) -> dict[str, Any]:
        scale = self.scaled.scale
        # Known components are in the units of X, since the user cannot foresee the scales.
        fixed = start.fixed if start.fixed is None or scale is None else start.fixed / scale
        return {
            "weight": self.total_weight,
            "gain": gain_of(scale),
            "fixed": None if fixed is None else fixed.T,
            "repeats": self.repeats,
        }

    def _identity(self, start: Start) -> Start:
        """X = X I is exact, where a random start would drift among countless exact fits.

        It will not do if it is not the optimum, or if an empty column would waste a component.
        """
        if self.settings.is_penalised or self.settings.missing or start.fixed is not None:
            return start._replace(init="random")
        moments, scale = self.source.moments(stored_only=False), self.scaled.scale
        lengths = np.sqrt(moments.scatter + moments.weight * moments.mean**2)
        if not lengths.all():
            return start._replace(init="random")
        order = np.argsort(-lengths if scale is None else -lengths / scale, kind="stable")
        ensure_room(16.0 * start.k**2)
        return start._replace(init="custom", H=np.eye(start.k)[order])

    def _both_factors(self, start: Start, random_state: Seed) -> tuple[Array, Array]:
        """The W and H that a replayed solver starts from."""
        scale = self.scaled.scale
        if start.H is None:
            mean = self.scaled.statistics.sum / (self.total_weight * self.data.shape[1])
            return replayed_start(
                self.source, start.k, start.init, mean, gain_of(scale), random_state
            )
        if start.W is not None:
            return start.W, start.H
        exact = self.settings._replace(solver="auto")
        W = np.asarray(solve_W(self.data, exact, start.H, scale))
        if self.settings.solver == "mu":
            # A multiplicative update could never leave an exact zero.
            W = np.maximum(W, 1e-4 * W.mean(axis=0))
        return W, start.H
