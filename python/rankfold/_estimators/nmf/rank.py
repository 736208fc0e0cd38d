"""Choosing the number of components by how well each predicts entries that it has not seen."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from operator import methodcaller
from typing import Any

import numpy as np
from sklearn.base import clone

from ..._core.data import InMemory
from ..._core.params import BOOLEAN, NONE, ParameterError, check_parameters, integer, seed_of
from ..._core.progress import progress_bar
from ..._core.side_by_side import lanes_for, side_by_side
from ..._core.threads import interruptibly
from ..._core.types import Array, MatrixLike, Seed
from .base import Checked, scaled_statistics
from .column_scale import divided
from .consensus import ConsensusNMF
from .estimator import NMF
from .holdout import held_out_losses
from .parameters import settings_of
from .rank_rule import FOLDS, Scores
from .rank_selection import STEADY, RankSelection
from .settings import Settings
from .start import fixed_factor

#: However unsteady the choice, no more folds than this are made by default.
MOST_FOLDS = 40
#: Nor more than this many non-zeros would be fitted at each rank, but for the least folds.
MOST_VALUES, LEAST_FOLDS = 40_000_000, 2
RULES = {"n_folds": integer(1) | NONE, "consensus": BOOLEAN | integer(2)}
#: These say how one fit starts or runs, which a consensus decides for itself.
NOT_FOR_CONSENSUS = {"init", "n_init", "solver", "shuffle", "warm_start"}


def select_rank(
    X: MatrixLike,
    ranks: Iterable[int],
    *,
    n_folds: int | None = None,
    consensus: bool | int = False,
    random_state: Seed = None,
    verbose: int = 0,
    **parameters: Any,
) -> RankSelection:
    """Choose the number of components of an `NMF` by cross-validation.

    Each rank is fitted to four fifths of the rows. In the other rows each fifth of the entries
    is hidden in turn, W is solved from the rest, and the hidden entries are scored, as in
    `NMF.score`. Too few components miss structure and too many fit noise, and both raise this
    loss. Every rank meets the same rows and entries, so their differences have a small standard
    error, and the smallest rank within one of the lowest loss is chosen.

    Parameters
    ----------
    X : matrix of shape (n_samples, n_features)
        Non-negative and in memory. Sparse input stays sparse.
    ranks : iterable of int
        The numbers of components to try, such as ``range(2, 21)``.
    n_folds : int or None, default=None
        How many times a fifth of the rows is held out. After every five they are shuffled anew.
        None goes on, five at a time, until nine seeds in ten would agree on the rank. It stops at
        40, and sooner if X has over a million non-zeros: at 2 for 20 million. 1 is a quick look.
    consensus : bool or int, default=False
        Also fit a `ConsensusNMF` of each rank to all the rows, and add its stability and error to
        the table and the plot. An integer is its `n_runs`. It has no say in `best_rank`.
    random_state : int, RandomState or None, default=None
        For the folds, the hidden entries and the starts.
    verbose : bool or int, default=0
        Show a progress bar.
    **parameters
        Those of `NMF`, such as `beta_loss`, `scale`, `missing` or `n_threads`. Pass the ones
        that the final model will have.

    Returns
    -------
    RankSelection
        With `best_rank`, `tied_ranks`, `table`, `plot()` and `save()`.

    References
    ----------
    Nadeau and Bengio (2003), Machine Learning 52(3).

    Examples
    --------
    >>> import numpy as np
    >>> from rankfold import select_rank
    >>> random = np.random.default_rng(0)
    >>> X = random.poisson(random.gamma(0.5, 2, (100, 3)) @ random.gamma(0.5, 2, (3, 60)))
    >>> select_rank(X, range(1, 7), beta_loss="kullback-leibler", random_state=0).best_rank
    3
    """
    tried = _checked_ranks(ranks)
    check_parameters("select_rank", {"n_folds": n_folds, "consensus": consensus}, RULES)
    model = _checked_model(parameters, random_state, verbose)
    data, settings, scale = _read(X, model)
    seed = seed_of(random_state)
    judges = [_consensus_like(parameters, rank, consensus, seed) for rank in tried if consensus]
    most = _most_folds(data) if n_folds is None else int(n_folds)

    folds = []
    bar = progress_bar(verbose, "select_rank", most * len(tried) + len(judges), "fit")
    with data.unchanged(), bar as progress:
        rows, given = _scaled(data, scale, parameters)
        for split in islice(_folds(data.shape[0], seed), most):
            folds.append(_score_fold(rows, split, tried, settings, given, progress))
            losses, entries, training_errors = map(np.array, zip(*folds, strict=True))
            scores, is_round = Scores(losses, entries), len(folds) % FOLDS == 0
            if n_folds is None and is_round and scores.steadiness(seed) >= STEADY:
                break
        curve = scores.curve()
        judged = side_by_side(lambda judge: _judge(clone(judge).fit(data)), judges, 1, progress)

    table = {
        "rank": np.array(tried),
        "held_out_loss": curve.means,
        "standard_error": curve.errors,
        "training_error": training_errors.mean(axis=0),
        **{name: np.array([row[name] for row in judged]) for row in judged[:1] for name in row},
    }
    return RankSelection(tried[curve.choice()], table, len(folds), scores.steadiness(seed))


def _scaled(
    data: InMemory, scale: Array | None, parameters: dict[str, Any]
) -> tuple[InMemory, dict[str, Any]]:
    """X divided by the scales of all its rows, and the parameters for that matrix.

    With scales of its own, a fold would be judged by the columns that it has barely seen.
    """
    if scale is None:
        return data, parameters
    rows = InMemory(divided(data.matrix, scale.astype(data.dtype), data.threads), data.threads)
    fixed = fixed_factor(data, parameters.get("fixed_components"))
    return rows, {
        **parameters,
        "scale": None,
        "fixed_components": None if fixed is None else fixed / scale,
    }


def _score_fold(
    data: InMemory,
    split: tuple[Array, Array, int],
    ranks: list[int],
    settings: Settings,
    parameters: dict[str, Any],
    progress: Callable[[float | None], None] | None,
) -> tuple[Array, Array, list[float]]:
    """Each rank's losses on the hidden entries, how many those are, and its training error."""
    (training, held_out, seed), (lanes, threads) = split, lanes_for(data, len(ranks))
    rows = Checked(data.take_rows(training), settings, None)
    rows.names, rows.threads = data.names, threads
    # The longest fits go first, so that the lanes end together.
    unfitted = [NMF(rank, random_state=seed, **parameters) for rank in reversed(ranks)]
    models = side_by_side(methodcaller("fit", rows), unfitted, lanes, progress)[::-1]
    del rows
    fits = [(model._settings_, model.components_) for model in models]
    losses, entries = held_out_losses(data.take_rows(held_out), fits, None, hides_all=True)
    return losses, entries, [model.reconstruction_err_ for model in models]


def _consensus_like(parameters: dict[str, Any], rank: int, runs: int, seed: int) -> ConsensusNMF:
    model, defaults = ConsensusNMF(rank, random_state=seed), NMF().get_params()
    shared = parameters.keys() & model.get_params().keys()
    for name in sorted(parameters.keys() - shared - NOT_FOR_CONSENSUS):
        if parameters[name] != defaults[name]:
            raise ParameterError(f"consensus cannot be used with {name}: ConsensusNMF lacks it.")
    count = {} if BOOLEAN.accepts(runs) else {"n_runs": runs}
    return model.set_params(**{name: parameters[name] for name in shared}, **count)


def _judge(model: ConsensusNMF) -> dict[str, Any]:
    return {
        "stability": model.stability_.mean(),
        "consensus_error": model.reconstruction_err_,
        "few_samples": model.few_samples_.sum(),
    }


def _checked_ranks(ranks: Any) -> list[int]:
    values = list(ranks) if np.iterable(ranks) else []
    if not values or not all(map(integer(1).accepts, values)):
        raise ParameterError(
            "ranks must be one or more integers of at least 1, such as range(2, 21). "
            f"Got {ranks!r} instead."
        )
    return sorted({int(rank) for rank in values})


def _checked_model(parameters: dict[str, Any], random_state: Seed, verbose: int) -> NMF:
    if "n_components" in parameters:
        raise ParameterError("select_rank takes n_components from ranks: leave it out.")
    model = NMF(random_state=random_state, verbose=verbose, **parameters)
    model._check_parameters()
    if model.init == "custom":
        raise ParameterError('select_rank cannot use init="custom": a start has only one rank.')
    return model


def _read(X: MatrixLike, model: NMF) -> tuple[InMemory, Settings, Array | None]:
    data = model._read_to_fit(X, masked_as_nan=model.missing == "nan")
    if not isinstance(data, InMemory):
        raise ValueError(
            "select_rank needs X in memory, but it is on disk or a Dask array. Load it, or a "
            "sample of a few thousand of its rows."
        )
    if min(data.shape) < 2:
        raise ValueError(
            f"select_rank needs at least 2 rows and 2 columns, but X has shape {data.shape}."
        )
    settings = settings_of(vars(model), data.shape[1], data.shape[0])
    # Before the rows are shuffled, so that a message gives the place in the caller's matrix.
    with data.open() as source:
        return data, settings, scaled_statistics(data, source, settings, model.scale).scale


def _most_folds(data: InMemory) -> int:
    positives = interruptibly(lambda: np.count_nonzero(data.matrix.values > 0), data.matrix.stored)
    return min(max(MOST_VALUES // max(int(positives), 1), LEAST_FOLDS), MOST_FOLDS)


def _folds(n_rows: int, seed: int) -> Iterator[tuple[Array, Array, int]]:
    """The training rows, the held-out rows and a seed. Each round holds out every row once."""
    random, count = np.random.default_rng(seed), min(FOLDS, n_rows)
    while True:
        order = random.permutation(n_rows)
        for fold in range(count):
            held_out = order[fold::FOLDS]
            yield np.delete(np.arange(n_rows), held_out), held_out, int(random.integers(2**31))
