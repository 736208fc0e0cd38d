"""How far a model's components would move, had other rows been sampled."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from sklearn.base import clone

from ..._core.params import COMMON, ParameterError, check_parameters, integer, number, seed_of
from ..._core.progress import progress_bar
from ..._core.side_by_side import lanes_for, side_by_side
from ..._core.types import Array, MatrixLike, Seed
from ..._core.weighted import Weighted
from ..._input.labels import as_labels
from ..._input.names import match_columns
from ..._input.read import as_sample_weight
from ..._rankfold import ensure_room
from .annotation import per_component
from .base import NonNegativeModel, weighted
from .bootstrap_result import LEVEL, BootstrapResult
from .consensus_match import match_runs

RULES = {
    "n_resamples": integer(2),
    "block_size": integer(1),
    "level": LEVEL,
    "outlier_distance": number(0),
    "random_state": COMMON["random_state"],
    "verbose": COMMON["verbose"],
}

#: How many times each row is drawn.
Resampler = Callable[[np.random.Generator], Array]


def bootstrap(
    model: NonNegativeModel,
    X: MatrixLike,
    n_resamples: int = 100,
    *,
    block_size: int = 1,
    groups: Iterable[object] | None = None,
    level: float = 0.9,
    outlier_distance: float = 0.5,
    random_state: Seed = None,
    verbose: int = 0,
    **fit_params: Any,
) -> BootstrapResult:
    """Give intervals for a model's components, and say how often each one comes back.

    The rows are drawn with replacement, and a clone of the model is fitted to each resample from
    a start of its own. Its components are matched one to one to the model's, as `ConsensusNMF`
    matches its runs. A resample is a set of sample weights, so no rows are copied.

    Parameters
    ----------
    model : NMF, ConsensusNMF or MinVolumeNMF
        Fitted to X. It does not change. Its `n_threads` is shared among the refits, and the
        result is the same for any number.
    X : matrix of shape (n_samples, n_features)
        In memory, on disk or a Dask array.
    n_resamples : int, default=100
    block_size : int, default=1
        Draw runs of this many consecutive rows, for a series whose neighbours are alike.
    groups : sequence of length n_samples, optional
        Draw whole groups of rows instead, such as donors or sites.
    level : float between 0 and 1, default=0.9
        How often an interval should hold the truth.
    outlier_distance : float, default=0.5
        A component has come back if its match is this near it, both at unit length. 0.5 is a
        cosine of 0.875. Every match counts in the intervals, however far.
    random_state : int, RandomState or None, default=None
        For the resamples and the starts.
    verbose : bool or int, default=0
        Show a progress bar.
    **fit_params
        What the model's `fit` was given beside X, such as `entry_weight`, `H_mask` or `batch`.
        A `sample_weight` multiplies the number of times that its row is drawn.

    Returns
    -------
    BootstrapResult
        With `support`, the intervals `components`, `contributions` and `shares`, and `plot()`.

    References
    ----------
    Paatero et al. (2014), Atmospheric Measurement Techniques 7. Politis and Romano (1992), A
    circular block-resampling procedure for stationary data.

    Examples
    --------
    >>> import numpy as np
    >>> from rankfold import NMF, bootstrap
    >>> random = np.random.default_rng(0)
    >>> X = random.poisson(random.gamma(0.5, 9, (200, 2)) @ [[3, 1, 0, 0], [0, 1, 2, 2]])
    >>> result = bootstrap(NMF(2, random_state=0).fit(X), X, 20, random_state=0)
    >>> result.support
    array([1., 1.])
    >>> result.shares.low.shape
    (2, 4)
    """
    check_parameters("bootstrap", locals(), RULES)
    _check_model(model, fit_params)
    components, is_nan = model._checked_components(), model._settings_.missing == "nan"
    data = model._read_to_fit(X, masked_as_nan=is_nan)
    columns = _places_of_features(model, data.names, data.shape[1])
    resampler = _resampler(data.shape[0], int(block_size), groups)
    given = as_sample_weight(fit_params.pop("sample_weight", None), data.shape[0])
    weights = np.ones(data.shape[0]) if given is None else given / given.max()
    ensure_room(40.0 * n_resamples * components.size)
    lanes, threads = lanes_for(data, n_resamples)
    scale = np.ones(data.shape[1]) if model.scale_ is None else model.scale_
    fixed = {"n_components": len(components), "n_threads": threads, "verbose": 0}

    def refit(seed: np.random.SeedSequence) -> tuple[Array, Array]:
        """H in the model's own scales, and the mean of W."""
        random = np.random.default_rng(seed)
        counts = resampler(random)
        while not (counts * weights).any():
            counts = resampler(random)
        other = clone(model).set_params(**fixed, random_state=int(random.integers(2**31)))
        own = counts if given is None else counts * given
        W = other.set_output(transform="default").fit_transform(X, sample_weight=own, **fit_params)
        H = other.components_ if other.scale_ is None else other.components_ * other.scale_
        return H[:, columns] / scale, _mean(W, counts * weights)

    seeds = np.random.SeedSequence(seed_of(random_state)).spawn(n_resamples)
    bar = progress_bar(verbose, "bootstrap", n_resamples, "fit")
    with data.unchanged(), bar as progress:
        accepted = inspect.signature(model.transform).parameters.keys() & fit_params.keys()
        amounts = _mean(model.transform(X, **{key: fit_params[key] for key in accepted}), weights)
        refits = side_by_side(refit, seeds, lanes, progress)
    versions, their_amounts = map(np.array, zip(*refits, strict=True))

    # Features count in a match as they do in the loss, whatever their units.
    seen = weighted(data, X, fit_params.get("entry_weight"), model._settings_)
    gain = np.sqrt(seen.levels[columns]) if isinstance(seen, Weighted) else 1.0
    places, distances = match_runs(components * gain, (version * gain for version in versions))
    matched = np.arange(n_resamples)[:, None], places.T
    versions, their_amounts = versions[matched], their_amounts[matched]
    if not getattr(model, "sum_to_one", False):
        # Otherwise X fixes only the product of a component and its column of W.
        stretch = _lengths(components) * _inverse(_lengths(versions))
        versions, their_amounts = versions * stretch[..., None], their_amounts * _inverse(stretch)
    names = model._names()
    return BootstrapResult(
        level=float(level),
        outlier_distance=float(outlier_distance),
        component_names=model.get_feature_names_out(),
        feature_names=None if names is None else names.copy(),
        few_samples=per_component(model, "few_samples_"),
        scale=scale.copy(),
        fitted_components=components.astype(np.float64),
        fitted_amounts=amounts,
        resampled_components=versions,
        resampled_amounts=their_amounts,
        distances=distances.T,
    )


def _check_model(model: Any, fit_params: dict[str, Any]) -> None:
    if not isinstance(model, NonNegativeModel) or hasattr(model, "partial_fit"):
        raise TypeError(
            "bootstrap needs a fitted NMF, ConsensusNMF or MinVolumeNMF. "
            f"Got {type(model).__name__}."
        )
    model._check_fitted()
    accepted = inspect.signature(model.fit).parameters
    is_open = any(each.kind is each.VAR_KEYWORD for each in accepted.values())
    if not is_open and (unknown := sorted(fit_params.keys() - accepted.keys())):
        raise ParameterError(
            f"{unknown[0]} is an argument of neither bootstrap nor {type(model).__name__}.fit. "
            "Set the model's own parameters on the model."
        )


def _places_of_features(model: NonNegativeModel, names: Array | None, count: int) -> Array:
    """Where each of the model's features is among the columns of X."""
    if count != model.n_features_in_:
        raise ValueError(
            f"X has {count} features, but the model has {model.n_features_in_}. Pass the matrix "
            "that it was fitted to."
        )
    wanted = model._names()
    places = None if wanted is None or names is None else match_columns(wanted, names)
    return np.arange(count) if places is None else places


def _resampler(n_rows: int, block_size: int, groups: Iterable[object] | None) -> Resampler:
    if groups is None:
        if 2 * block_size > n_rows:
            raise ValueError(
                f"X has {n_rows} rows, which is too few for two blocks of block_size={block_size}."
            )
        return lambda random: _block_counts(n_rows, block_size, random)
    if block_size > 1:
        raise ParameterError("Pass block_size or groups, but not both.")
    labels, codes = as_labels(groups, "groups", n_rows)
    if len(labels) < 2:
        raise ValueError("groups has only one label, so every resample would be the same.")
    return lambda random: _block_counts(len(labels), 1, random)[codes]


def _block_counts(n_rows: int, size: int, random: np.random.Generator) -> Array:
    """Blocks wrap round the end, so that every row is as likely to be drawn."""
    starts = random.integers(n_rows, size=-(-n_rows // size))
    rows = (starts[:, None] + np.arange(size)).ravel()[:n_rows] % n_rows
    return np.bincount(rows, minlength=n_rows).astype(np.float64)


def _mean(W: Any, weights: Array) -> Array:
    """Of each column. A Dask array is summed where it lies."""
    rows = W if hasattr(W, "dask") else np.asarray(W)
    return np.asarray((rows * weights[:, None]).sum(axis=0)) / weights.sum()


def _lengths(components: Array) -> Array:
    return np.sqrt(np.square(components, dtype=np.float64).sum(axis=-1))


def _inverse(values: Array) -> Array:
    return np.divide(1, values, out=np.zeros(values.shape), where=values > 0)
