"""Choosing the number of components by how well each predicts entries that it has not seen."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np
from sklearn.base import clone

from ..._core.data import InMemory
from ..._core.params import BOOLEAN, NONE, ParameterError, check_parameters, integer, seed_of
from ..._core.progress import progress_bar
from ..._core.side_by_side import side_by_side
from ..._core.threads import interruptibly
from ..._core.types import MatrixLike, Seed
from .base import weighted
from .consensus import ConsensusNMF
from .estimator import NMF
from .parameters import settings_of
from .rank_folds import Folds, splits
from .rank_rule import FOLDS, Scores
from .rank_selection import STEADY, RankSelection
from .settings import Settings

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
    entry_weight: MatrixLike = None,
    batch: Any = None,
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
    entry_weight : matrix of shape (n_samples, n_features), optional
        As in `NMF.fit`. The held-out loss is then a weighted mean.
    batch : array of shape (n_samples,), optional
        Each row's batch, as in `NMF.fit`.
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
    data, settings = _read(X, model)
    seed = seed_of(random_state)
    judges = [_consensus_like(parameters, rank, consensus, seed) for rank in tried if consensus]
    most = _most_folds(data) if n_folds is None else int(n_folds)

    scored = []
    bar = progress_bar(verbose, "select_rank", most * len(tried) + len(judges), "fit")
    with data.unchanged(), bar as progress:
        folds = Folds.of(weighted(data, X, entry_weight, settings), batch, settings, parameters)
        for split in islice(splits(data.shape[0], seed), most):
            scored.append(folds.score(split, tried, progress))
            losses, entries, training_errors = map(np.array, zip(*scored, strict=True))
            scores, is_round = Scores(losses, entries), len(scored) % FOLDS == 0
            if n_folds is None and is_round and scores.steadiness(seed) >= STEADY:
                break
        del folds
        curve, rows = scores.curve(), data if entry_weight is None else X
        given = {"X": rows, "entry_weight": entry_weight, "batch": batch}
        judged = side_by_side(
            lambda judge: _judge(clone(judge).fit(**given)),
            judges,
            1,
            progress,
        )

    table = {
        "rank": np.array(tried),
        "held_out_loss": curve.means,
        "standard_error": curve.errors,
        "training_error": training_errors.mean(axis=0),
        **{name: np.array([row[name] for row in judged]) for row in judged[:1] for name in row},
    }
    steadiness = scores.steadiness(seed) if len(scored) >= FOLDS else None
    return RankSelection(tried[curve.choice()], table, len(scored), steadiness)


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


def _read(X: MatrixLike, model: NMF) -> tuple[InMemory, Settings]:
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
    return data, settings_of(vars(model), data.shape[1], data.shape[0])


def _most_folds(data: InMemory) -> int:
    positives = interruptibly(lambda: np.count_nonzero(data.matrix.values > 0), data.matrix.stored)
    return min(max(MOST_VALUES // max(int(positives), 1), LEAST_FOLDS), MOST_FOLDS)
