"""Runs of a batch solver, from a planned start."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from ..._core.data import Data
from ..._core.params import seed_of
from ..._core.progress import progress_bar
from ..._core.types import Seed
from ..._rankfold import NmfFit, Source, ensure_room
from .base import ScaledStatistics
from .diagnostics import check_representable
from .settings import Settings, gain_of
from .start import Start, completed_start, identity_start, purest_start, replayed_start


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
    #: The strength and the softness of a penalty on the components' volume.
    volume: tuple[float, float] | None = None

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
        settings, scale = self.settings, self.scaled.scale
        if start.init == "identity":
            start = identity_start(start, self.source, scale, settings)
        W, H = start.W, start.H
        if settings.solver != "auto" and start.init == "spa":
            H = purest_start(start, self.source, gain_of(scale), random_state)
        if settings.solver != "auto" and H is None:
            mean = self.scaled.statistics.sum / (self.total_weight * self.data.shape[1])
            W, H = replayed_start(start, self.source, mean, gain_of(scale), random_state)
        elif settings.solver != "auto" and H is not None and W is None:
            W, H = completed_start(self.data, H, scale, settings)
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
                sorts=start.masks is None and (sorts or H is None or n_init > 1),
                h_mask=None if start.masks is None else start.masks.flags_of_H(),
                volume=self.volume,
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
