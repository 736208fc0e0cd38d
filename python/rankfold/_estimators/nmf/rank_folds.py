"""The folds of `select_rank`: fits to some of the rows, scored on the others."""

from collections.abc import Callable, Iterator
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from ..._core.data import Data, InMemory
from ..._core.side_by_side import lanes_for, side_by_side
from ..._core.types import Array
from ..._core.weighted import Weighted
from ..._input.labels import as_labels
from ..._rankfold import Matrix
from .base import Checked, scaled_statistics
from .batch_effects import Batching
from .column_scale import divided
from .estimator import NMF
from .holdout import held_out_losses
from .rank_rule import FOLDS
from .settings import Settings
from .start import fixed_factor

#: The training rows, the held-out rows and a seed.
Split = tuple[Array, Array, int]


def splits(n_rows: int, seed: int) -> Iterator[Split]:
    """Without end. Each round of folds holds out every row once."""
    random, count = np.random.default_rng(seed), min(FOLDS, n_rows)
    while True:
        order = random.permutation(n_rows)
        for fold in range(count):
            held_out = order[fold::FOLDS]
            yield np.delete(np.arange(n_rows), held_out), held_out, int(random.integers(2**31))


def _like(data: InMemory, matrix: Matrix) -> InMemory:
    """Other values, without names, with the entry weights of `data` if it has any."""
    rows = InMemory(matrix, data.threads)
    if isinstance(data, Weighted):
        return Weighted(rows, data.weights, data.levels, data.unit)
    return rows


class Folds(NamedTuple):
    """X divided by the scales of all its rows, and how that matrix is to be fitted.

    With scales of its own, a fold would be judged by the columns that it has barely seen.
    """

    data: InMemory
    #: Each row's batch, if the batches have backgrounds.
    labels: Array | None
    settings: Settings
    parameters: dict[str, Any]

    @classmethod
    def of(cls, data: Data, batch: Any, settings: Settings, parameters: dict[str, Any]) -> "Folds":
        fixed = fixed_factor(data, parameters.get("fixed_components"))
        assert isinstance(data, InMemory)
        rows = _like(data, data.matrix)
        batching = Batching.of(rows, batch, settings.on(data), parameters.get("scale"), None, 1.0)
        assert isinstance(batching.data, InMemory)
        rows = _like(data, batching.data.matrix)
        # Before the rows are shuffled, so that a message gives the place in the caller's matrix.
        scale = scaled_statistics(rows, rows.source(), settings.on(data), batching.scale).scale
        if scale is not None:
            rows = _like(data, divided(rows.matrix, scale.astype(rows.dtype), rows.threads))
            fixed = None if fixed is None else fixed / scale
        has_backgrounds = batch is not None and settings.beta == 2
        labels = as_labels(batch, "batch", data.shape[0]).codes if has_backgrounds else None
        return cls(rows, labels, settings, {**parameters, "scale": None, "fixed_components": fixed})

    def score(
        self, split: Split, ranks: list[int], progress: Callable[[float | None], None] | None
    ) -> tuple[Array, Array, list[float]]:
        """Each rank's losses on the hidden entries, how many those are, and its training error."""
        (training, held_out, seed), (lanes, threads) = split, lanes_for(self.data, len(ranks))
        rows, given = self._to_fit(training)
        rows.threads = threads
        # The longest fits go first, so that the lanes end together.
        unfitted = [NMF(rank, random_state=seed, **self.parameters) for rank in reversed(ranks)]
        models = side_by_side(methodcaller("fit", rows, **given), unfitted, lanes, progress)
        del rows, given
        models.reverse()
        return *self._losses(held_out, models), [model.reconstruction_err_ for model in models]

    def _to_fit(self, training: Array) -> tuple[InMemory, dict[str, Any]]:
        """The training rows, and what `fit` takes beside them."""
        rows = self.data.take_rows(training)
        if isinstance(rows, Weighted):
            weights = rows.weights.to_array() * rows.unit
            return InMemory(rows.matrix, rows.threads), {"entry_weight": weights}
        batch = None if self.labels is None else self.labels[training]
        return Checked(rows, self.settings, None), {"batch": batch}

    def _losses(self, held_out: Array, models: list[NMF]) -> tuple[Array, Array]:
        rows = self.data.take_rows(held_out)
        fits = [(model._settings_.on(rows), model.components_) for model in models]
        if self.labels is None:
            return held_out_losses(rows, fits, None, hides_all=True)
        # Each rank has backgrounds of its own.
        corrected = (model._corrected(rows, self.labels[held_out]) for model in models)
        each = [
            held_out_losses(own, [fit], None, hides_all=True)
            for own, fit in zip(corrected, fits, strict=True)
        ]
        return np.vstack([losses for losses, _ in each]), each[0][1]
