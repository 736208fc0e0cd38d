"""Where a fit begins: the rank, the kind of start, and the factors that the user gave."""

from typing import NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from ..._core.data import Data
from ..._core.params import seed_of
from ..._core.types import Array, MatrixLike, Seed
from ..._core.warn import warn
from ..._input.read import as_factor
from ..._input.values import NON_NEGATIVE
from ..._rankfold import NmfSolver, Source, ensure_room, successive_projection
from ..linear.draws import default_power_steps, sketch_draws
from .aligned import aligned_components
from .masks import Masks
from .settings import Settings

OVERSAMPLES = 10
#: NNDSVD's entries below this count as zeros.
NEGLIGIBLE = 1e-6


class Start(NamedTuple):
    """Checked against X and against each other."""

    k: int
    #: "custom" exactly when there is an H, and "identity" for one component to each feature.
    init: str
    W: Array | None = None
    H: Array | None = None
    #: The components that are held as given.
    fixed: Array | None = None
    masks: Masks | None = None


def given_factors(
    data: Data, init: str | None, W: MatrixLike, H: MatrixLike
) -> tuple[Array | None, Array | None]:
    """The W and H that were passed to `fit`, checked."""
    if init != "custom":
        if W is not None or H is not None:
            warn('W and H are ignored unless init="custom".', RuntimeWarning)
        return None, None
    if H is None:
        raise ValueError('init="custom" needs H, as in fit(X, H=H).')
    H = aligned_components(data, H, "H")
    if not H.any():
        raise ValueError("H is full of zeros, so it cannot start a fit.")
    if W is not None:
        W = as_factor(W, "W")
        if W.shape != (data.shape[0], len(H)):
            raise ValueError(f"W has shape {W.shape}, but {(data.shape[0], len(H))} is needed.")
        NON_NEGATIVE.check_array(W, "W", data.threads)
        if not W.any():
            raise ValueError("W is full of zeros. Leave it out to start from H alone.")
    return W, H


def resumed(H: Array, source: Source, scale: Array | None) -> Array:
    """The start that an earlier fit's H, in the units of X, gives to a fit on `source`."""
    H = H if scale is None else H / scale
    is_new = ~H.any(axis=0)
    if not is_new.any():
        return H
    # Rows that have only new features would get zeros in W, and so those features no gradient.
    is_new &= source.moments().greatest > 0
    return np.where(is_new, H.mean(axis=1, keepdims=True), H)


def fixed_factor(data: Data, fixed_components: MatrixLike) -> Array | None:
    if fixed_components is None:
        return None
    fixed = aligned_components(data, fixed_components, "fixed_components")
    is_empty = ~fixed.any(axis=1)
    if is_empty.any():
        raise ValueError(f"Row {np.argmax(is_empty)} of fixed_components is full of zeros.")
    return fixed


def plan_start(
    shape: tuple[int, int],
    n_components: int | str | None,
    init: str | None,
    settings: Settings,
    *,
    W: Array | None = None,
    H: Array | None = None,
    fixed: Array | None = None,
    masks: Masks | None = None,
) -> Start:
    """Settle the rank and the kind of start, for X of this `shape`."""
    if isinstance(n_components, str):
        k = next((len(given) for given in (H, fixed) if given is not None), shape[1])
        k = k if masks is None or H is not None else masks.n_components
    else:
        k = int(n_components or shape[1])
    if H is not None and len(H) != k:
        raise ValueError(f"The start H has {len(H)} rows, but n_components is {k}.")
    if fixed is not None and len(fixed) > k:
        raise ValueError(f"fixed_components has {len(fixed)} rows, but n_components is {k}.")
    if masks is not None:
        masks.check_against(k, fixed)
    if H is not None:
        return Start(k, "custom", W, H, fixed, masks)
    if init is not None:
        _check_method(init, settings, k, shape)
    return Start(k, init or _default_method(settings, k, shape), fixed=fixed, masks=masks)


def _default_method(settings: Settings, k: int, shape: tuple[int, int]) -> str:
    if settings.solver != "auto":
        return "nndsvda" if k <= min(shape) else "random"
    if settings.missing == "unstored":
        # A decomposition would describe which entries are stored, and not what they hold.
        return "random"
    if settings.sum_to_one:
        return "spa" if k <= min(shape) else "random"
    return "nndsvd" if k <= min(shape) else "identity" if k == shape[1] else "random"


def _check_method(init: str, settings: Settings, k: int, shape: tuple[int, int]) -> None:
    if init != "random" and k > min(shape):
        raise ValueError(
            f"init = {init!r} can only be used when n_components <= "
            f"min(n_samples, n_features), which is {min(shape)}."
        )
    if init == "nndsvd" and settings.solver == "mu":
        warn(
            "The multiplicative update ('mu') solver cannot update zeros, and "
            "init='nndsvd' starts with many. Use init='nndsvda' or solver='auto'."
        )


def identity_start(start: Start, source: Source, scale: Array | None, settings: Settings) -> Start:
    """X = X I is exact, where a random start would drift among countless exact fits.

    It will not do if it is not the optimum, or if an empty column would waste a component.
    """
    if (
        settings.is_penalised
        or settings.missing
        or start.fixed is not None
        or start.masks is not None
    ):
        return start._replace(init="random")
    moments = source.moments(stored_only=False)
    lengths = np.sqrt(moments.scatter + moments.weight * moments.mean**2)
    if not lengths.all():
        return start._replace(init="random")
    order = np.argsort(-lengths if scale is None else -lengths / scale, kind="stable")
    ensure_room(16.0 * start.k**2)
    return start._replace(init="custom", H=np.eye(start.k)[order])


def replayed_start(
    start: Start, source: Source, mean: float, gain: Array | None, random_state: Seed
) -> tuple[Array, Array]:
    """W and H on the NumPy draws that scikit-learn makes, given the mean of all the entries."""
    (n_rows, n_columns), k, init = source.shape, start.k, start.init
    ensure_room(32.0 * k * (n_rows + n_columns + k))
    if init == "random":
        random, size = check_random_state(random_state), np.sqrt(mean / k)
        H = np.abs(size * random.standard_normal((k, n_columns)))
        return np.abs(size * random.standard_normal((n_rows, k))), H

    draws = sketch_draws(source.shape, k + OVERSAMPLES, random_state)
    steps = default_power_steps(source.shape, k)
    W, transposed = NmfSolver.nndsvd(source, k, draws=draws, steps=steps, gain=gain)
    H = transposed.T
    # A seed starts over here, while a generator goes on.
    random = check_random_state(random_state) if init == "nndsvdar" else None
    for factor in (W, H):
        is_zero = factor < NEGLIGIBLE
        if random is not None:
            factor[is_zero] = np.abs(mean * random.standard_normal(is_zero.sum()) / 100)
        else:
            np.copyto(factor, mean if init == "nndsvda" else 0.0, where=is_zero)
    return W, H


def purest_start(start: Start, source: Source, gain: Array | None, random_state: Seed) -> Array:
    """H by successive projection, for a replayed solver."""
    H = successive_projection(source, start.k, seed_of(random_state), gain).T
    # A multiplicative update could never leave an exact zero.
    return np.maximum(H, 1e-4 * H.mean(axis=1, keepdims=True))


def completed_start(
    data: Data, H: Array, scale: Array | None, settings: Settings
) -> tuple[Array, Array]:
    """W and H for a replayed solver that was given H alone."""
    W = np.asarray(settings._replace(solver="auto").solve_W(data, H, scale))
    # A multiplicative update could never leave an exact zero.
    return np.maximum(W, 1e-4 * W.mean(axis=0)) if settings.solver == "mu" else W, H
