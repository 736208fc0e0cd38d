"""One run of a batch solver, from a planned start."""

from typing import NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from .._data import Data
from .._params import seed_of
from .._progress import progress_bar
from .._rankfold import NmfFit, Source, ensure_room
from .._types import Array, Seed
from .base import Surveyed
from .diagnostics import check_representable
from .refit import weights_of
from .replayed_start import replayed_start
from .settings import Settings, gain_of
from .start import Start


class Batch(NamedTuple):
    """An open, surveyed matrix, and how it is to be factorized."""

    data: Data
    source: Source
    surveyed: Surveyed
    settings: Settings
    #: The sum of the rows' weights.
    total_weight: float
    #: How many repeats a row of weight 1 stands for, if a prior is to be learnt.
    repeats: float | None = None

    def fit(self, start: Start, random_state: Seed, verbose: int = 0) -> NmfFit:
        settings, scale = self.settings, self.surveyed.scale
        if start.init == "identity":
            start = self._identity(start)
        W, H = start.W, start.H
        if settings.solver != "auto":
            W, H = self._both_factors(start, random_state)
        # Known components are in the units of X, since the user cannot foresee the scales.
        fixed = start.fixed if start.fixed is None or scale is None else start.fixed / scale
        shuffler = check_random_state(random_state) if settings.shuffle else None
        with progress_bar(verbose, "NMF", settings.max_iter) as progress:
            fit = settings.native().fit(
                self.source,
                self.surveyed.extent,
                start.k,
                init=start.init,
                weight=self.total_weight,
                seed=seed_of(random_state) if H is None else 0,
                gain=gain_of(scale),
                fixed=None if fixed is None else fixed.T,
                components=None if H is None else H.T,
                weights=W,
                progress=progress,
                permutation=None if shuffler is None else shuffler.permutation,
                repeats=self.repeats,
            )
        for factor in (fit.components, fit.weights):
            if factor is not None:
                check_representable(factor)
        return fit

    def _identity(self, start: Start) -> Start:
        """X = X I is exact, where a random start would drift among countless exact fits.

        It will not do if it is not the optimum, or if an empty column would waste a component.
        """
        if self.settings.is_penalised or self.settings.missing or start.fixed is not None:
            return start._replace(init="random")
        moments, scale = self.source.moments(stored_only=False), self.surveyed.scale
        lengths = np.sqrt(moments.scatter + moments.weight * moments.mean**2)
        if not lengths.all():
            return start._replace(init="random")
        order = np.argsort(-lengths if scale is None else -lengths / scale, kind="stable")
        ensure_room(16.0 * start.k**2)
        return start._replace(init="custom", H=np.eye(start.k)[order])

    def _both_factors(self, start: Start, random_state: Seed) -> tuple[Array, Array]:
        """The W and H that a replayed solver starts from."""
        scale = self.surveyed.scale
        if start.H is None:
            mean = self.surveyed.extent.sum / (self.total_weight * self.data.shape[1])
            return replayed_start(
                self.source, start.k, start.init, mean, gain_of(scale), random_state
            )
        if start.W is not None:
            return start.W, start.H
        exact = self.settings._replace(solver="auto")
        W = np.asarray(weights_of(self.data, exact, start.H, scale))
        if self.settings.solver == "mu":
            # A multiplicative update could never leave an exact zero.
            W = np.maximum(W, 1e-4 * W.mean(axis=0))
        return W, start.H
