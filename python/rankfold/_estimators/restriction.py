"""A fitted model on some of its features."""

import copy
from typing import Any

import numpy as np

from .. import _storage
from .._core.types import Array
from .._input.names import match_columns, names_of
from .._input.read import as_factor
from .output import OUTPUT

#: The fitted attributes whose last axis runs over the features.
PER_FEATURE = (
    "components_",
    "scale_",
    "mean_",
    "_exact_mean_",
    "var_",
    "batch_scales_",
    "backgrounds_",
    "run_components_",
    "run_first_minima_",
)


def restricted(model: Any, kept: Array) -> Any:
    """A copy of `model` with the features at these positions. It shares no array with it."""
    components, names = model._components(), model._names()
    twin, fitted = _at_rest(model)
    for name in ("n_features_in_", "feature_names_in_", "feature_labels_in_"):
        fitted.pop(name, None)
    fitted = {
        name: np.take(value, kept, axis=-1)
        if name in PER_FEATURE and value is not None
        else copy.deepcopy(value)
        for name, value in {**fitted, "components_": components}.items()
    }
    power = 2.0
    if (settings := fitted.get("_settings_")) is not None:
        # The penalties on W are in proportion to the number of features, as the loss is.
        share, power = len(kept) / len(names), settings.beta
        fitted["_settings_"] = settings._replace(
            l1_w=share * settings.l1_w, l2_w=share * settings.l2_w
        )
    present = (1 - fitted.get("absent_share_", 0.0)) * present_shares(components, kept, power)
    fitted["absent_share_"] = 1 - present
    if (fixed := getattr(twin, "fixed_components", None)) is not None:
        own = names_of(fixed)
        order = None if own is None else match_columns(names, own)
        twin.fixed_components = as_factor(fixed, "fixed_components")[
            :, kept if order is None else order[kept]
        ]
    twin._commit(len(kept), names[kept], **fitted)
    return twin


def present_shares(components: Array, kept: Array, beta: float) -> Array:
    """How much of each component lies in the `kept` features.

    Under a β-divergence, an entry h tells about its component's weight in proportion to h^β.
    """
    sizes = np.abs(components, dtype=np.float64)
    peaks = sizes.max(axis=1, keepdims=True)
    sizes = np.where(sizes > 0, (sizes / np.where(peaks > 0, peaks, 1)) ** max(beta, 0), 0)
    totals = sizes.sum(axis=1)
    shares = np.divide(
        sizes[:, kept].sum(axis=1), totals, out=np.ones_like(totals), where=totals > 0
    )
    return np.minimum(shares, 1)


def _at_rest(model: Any) -> tuple[Any, dict[str, Any]]:
    """An unfitted model like this one, and the fitted attributes to give it.

    What a stream remembers is of all its features, so it gives way to the batch estimator.
    """
    held = dict(vars(model))
    fitted = {n: held.pop(n) for n in list(held) if n.endswith("_") and not n.startswith("__")}
    if "_stream_" not in fitted:
        twin = object.__new__(type(model))
        twin.__dict__ = copy.deepcopy(held)
        return twin, fitted
    fitted.update(fitted.pop("_stream_").read(model._threads()), scale_=model.scale_)
    del fitted["_frozen_"]
    twin = type(_storage.blank("NMF" if "_settings_" in fitted else "PCA"))()
    # A stream's start and its rule for stopping mean something else in a batch fit.
    shared = (vars(twin).keys() | {OUTPUT}) - {"init", "max_iter", "tol"}
    vars(twin).update({name: copy.deepcopy(held[name]) for name in shared & held.keys()})
    return twin, fitted
