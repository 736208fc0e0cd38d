"""What sets a batch of rows apart: ``X_b ≈ (W_b H + background_b) * scales_b``.

The solvers see each batch brought to the common scales, `scale_`, and go on as without batches.
"""

import copy
from typing import Any, NamedTuple

import numpy as np

from ..._core.batches import Batches
from ..._core.data import Data, InMemory
from ..._core.params import ParameterError
from ..._core.types import Array
from ..._core.weighted import Weighted
from ..._input.labels import Labels, as_labels
from ..._input.read import as_factor
from ..._input.values import NON_NEGATIVE
from ..._rankfold import NmfFit, ensure_room
from .batch_scales import PRIOR_ROWS, BatchMoments
from .batched_data import BatchedBlocks, BatchedRows, batched, is_held
from .settings import Settings, gain_of

#: What a fit holds for each column of each batch, at its peak.
BYTES_PER_EFFECT = 80.0
#: For a new batch's background. The problem is convex, and its result should not depend on the way.
NEW_BATCH_LIMITS: dict[str, Any] = {"tol": 1e-8, "max_iter": 1000}
#: Entries that `restored` changes in one step, so that it needs no second copy of them all.
STEP_ENTRIES = 1 << 18


class Batching(NamedTuple):
    """X as a fit is to see it, with or without batches."""

    data: Data
    settings: Settings
    #: As `scaled_statistics` takes it.
    scale: str | Array | None
    names: Array | None = None
    scales: Array | None = None

    @classmethod
    def of(
        cls,
        data: Data,
        batch: Any,
        settings: Settings,
        scale: str | None,
        sample_weight: Array | None,
        unit: float,
    ) -> "Batching":
        """Learn the scales. `sample_weight` is in `unit`."""
        if batch is None:
            return cls(data, settings, scale)
        _refuse_entry_weights(data)
        _check_supported(settings, scale)
        labels, row_weight = (
            as_labels(batch, "batch", data.shape[0]),
            _row_weight(sample_weight, unit),
        )
        batches = _batches(labels, data, settings, row_weight)
        if scale is None:
            return cls(batched(data, batches, settings.domain()), settings, None, labels.names)
        moments = BatchMoments.of(data, batches, sample_weight, settings.domain())
        (spread,) = moments.pooled().spreads(scale)
        common = np.sqrt(np.where(spread > 0, spread, 1))
        scales = np.where(spread > 0, moments.scales(scale, common, row_weight), 1)
        scaled = batched(data, batches._replace(gains=common / scales), settings.domain())
        return cls(scaled, settings._replace(scale=scale), common, labels.names, scales)

    def after(self, fit: NmfFit) -> Data:
        """X less the backgrounds that the fit found."""
        if fit.backgrounds is None:
            return self.data
        assert isinstance(self.data, BatchedRows | BatchedBlocks)
        data = copy.copy(self.data)
        data.batches = data.batches._replace(backgrounds=fit.backgrounds.T)
        return data

    def attributes(self, fit: NmfFit) -> dict[str, Any]:
        if self.names is None:
            return {}
        backgrounds = None if fit.backgrounds is None else fit.backgrounds.T.copy()
        return {"batches_": self.names, "batch_scales_": self.scales, "backgrounds_": backgrounds}


class Effects(NamedTuple):
    """Those of a fitted model, each with a row for each batch."""

    names: Array
    scales: Array | None
    backgrounds: Array | None

    @classmethod
    def of(cls, model: Any, batch: Any) -> "Effects | None":
        """None if the model has no batches. The user may have edited its attributes."""
        if (names := vars(model).get("batches_")) is None:
            if batch is not None:
                raise ValueError(
                    f"batch was given, but this {type(model).__name__} was fitted without batches."
                )
            return None
        tables = (_table(model, name, len(names)) for name in ("batch_scales_", "backgrounds_"))
        return cls(names, *tables)

    def places(self, labels: Labels) -> Array:
        """Where each of the distinct labels is among the model's, or -1."""
        known = {name: place for place, name in enumerate(self.names.tolist())}
        return np.array([known.get(name, -1) for name in labels.names.tolist()], dtype=np.intp)

    def known(self, batch: Any, n_rows: int) -> Array:
        """Each row's batch, which must be one of the model's."""
        labels = as_labels(batch, "batch", n_rows)
        places = self.places(labels)
        if (places < 0).any():
            raise ValueError(
                f"batch holds {labels.names.tolist()[np.argmin(places)]!r}, which is not among "
                "batches_. Leave batch out to get the rows of a typical batch."
            )
        return places[labels.codes]

    def typical(self) -> Array | None:
        return None if self.backgrounds is None else self.backgrounds.mean(axis=0, dtype=np.float64)

    def restored(self, values: Array, scale: Array | None, at: tuple[Any, Any]) -> Array:
        """Entries of W H in the units of X, in place. `at` indexes a batch and a column for each.

        A batch of None is the typical one, with the common `scale`.
        """
        if at[0] is None:
            background, scales, at = self.typical(), scale, at[1]
        else:
            background, scales = self.backgrounds, self.scales
        if background is not None:
            values += background[at]
        if scales is not None:
            values *= scales[at]
        return values

    def restored_rows(self, rows: Array, scale: Array | None, batch: Any) -> Array:
        """The same for the whole of W H."""
        if batch is None:
            return self.restored(rows, scale, (None, slice(None)))
        places, step = self.known(batch, len(rows)), max(STEP_ENTRIES // rows.shape[1], 1)
        for start in range(0, len(rows), step):
            own = slice(start, start + step)
            self.restored(rows[own], scale, (places[own], slice(None)))
        return rows


class Projector(NamedTuple):
    """What is needed to take new rows' batches out of them."""

    effects: Effects
    settings: Settings
    components: Array
    scale: Array | None

    def corrected(self, data: Data, batch: Any, sample_weight: Array | None, unit: float) -> Data:
        """X in the common scales, less its backgrounds. Those of a new batch are learnt from it."""
        if batch is None:
            raise ValueError(
                "The model was fitted with batches, so it needs batch=, a label for each row. A "
                "label that the fit did not see is learnt as a new batch."
            )
        _refuse_entry_weights(data)
        labels = as_labels(batch, "batch", data.shape[0])
        batches = _batches(labels, data, self.settings, _row_weight(sample_weight, unit))
        places = self.effects.places(labels)
        scales, backgrounds = (None if own is None else own[places] for own in self.effects[1:])
        if (is_new := places < 0).any():
            # Known rows would only cost time, and may not move what is known of their batches.
            is_own = is_new[labels.codes]
            codes = (np.cumsum(is_new).clip(1) - 1).astype(np.uint32)[labels.codes]
            rows, new = data, batches._replace(labels=codes, n_batches=int(is_new.sum()))
            weights = is_own * (1.0 if sample_weight is None else sample_weight)
            if isinstance(data, InMemory) and is_held(data) and not is_own.all():
                self.settings.domain().checked_statistics(data)
                own = np.flatnonzero(is_own)
                rows, new, weights = data.take_rows(own), new.of_rows(own), weights[own]
            learnt = self._learn(rows, new, weights, _row_weight(sample_weight, unit))
            for table, found in zip((scales, backgrounds), learnt, strict=True):
                if table is not None:
                    table[is_new] = found
        batches = batches._replace(gains=self._gains(scales), backgrounds=backgrounds)
        return batched(data, batches, self.settings.domain())

    def _learn(
        self, data: Data, batches: Batches, weights: Array, row_weight: float
    ) -> tuple[Array | None, Array | None]:
        """The scales and backgrounds of new batches, with H held fixed."""
        domain, kind, typical = self.settings.domain(), self.settings.scale, self.effects.typical()
        moments, scales = BatchMoments.of(data, batches, weights, domain), None
        if kind is not None and self.scale is not None:
            scales = moments.scales(kind, self.scale, row_weight)
        if typical is None or not weights.any():
            return scales, typical
        gain, H = gain_of(self.scale), self.components.T
        # The solver wants it as it is before the gain.
        typical = typical if self.scale is None else typical * self.scale
        batches = batches._replace(gains=self._gains(scales), typical=typical)
        with batched(data, batches, domain).open(weights) as source:
            solver = self.settings._replace(**NEW_BATCH_LIMITS).native()
            start: dict[str, Any] = {"init": "custom", "components": H, "fixed": H, "seeds": [0]}
            statistics, weight = source.statistics(gain), float(weights.sum())
            fit = solver.fit(
                source, statistics, H.shape[1], weight=weight, gain=gain, sorts=False, **start
            )
        return scales, None if fit.backgrounds is None else fit.backgrounds.T

    def _gains(self, scales: Array | None) -> Array | None:
        return None if scales is None else self.scale / scales


def _refuse_entry_weights(data: Data) -> None:
    if isinstance(data, Weighted):
        raise ValueError("batch cannot be used with entry_weight: no solver handles both.")


def _check_supported(settings: Settings, scale: str | None) -> None:
    if settings.solver != "auto":
        raise ParameterError(f'batch needs solver="auto", but the solver is "{settings.solver}".')
    for name in ("missing", "robust"):
        if getattr(settings, name) is not None:
            raise ParameterError(f"batch cannot be used with {name}: no solver handles both.")
    if settings.sum_to_one:
        raise ParameterError("batch cannot be used with sum_to_one: no solver handles both.")
    if settings.beta != 2 and scale is None:
        raise ParameterError(
            'batch needs a scale, such as scale="rms", unless beta_loss is "frobenius": under '
            "other losses a batch has scales of its own, and no background."
        )


def _row_weight(sample_weight: Array | None, unit: float) -> float:
    """The weight of one row, in `unit`. Weights such as shares count as if their mean were 1."""
    if sample_weight is None:
        return 1.0
    return min(1 / unit, float(sample_weight[sample_weight > 0].mean()))


def _batches(labels: Labels, data: Data, settings: Settings, row_weight: float) -> Batches:
    ensure_room(BYTES_PER_EFFECT * len(labels.names) * data.shape[1])
    prior_weight = PRIOR_ROWS * row_weight if settings.beta == 2 else None
    return Batches(labels.codes, len(labels.names), prior_weight=prior_weight)


def _table(model: Any, name: str, n_batches: int) -> Array | None:
    if (given := vars(model).get(name)) is None:
        return None
    table, shape = as_factor(given, name), (n_batches, model.n_features_in_)
    if table.shape != shape:
        raise ValueError(f"{name} has shape {table.shape}, but {shape} is needed.")
    NON_NEGATIVE.check_array(table, name, threads=1)
    return table
