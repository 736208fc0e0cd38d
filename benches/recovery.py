"""Judge default fits against planted truth, beside scikit-learn's.

    python benches/recovery.py                          # every kind, 20 seeds
    python benches/recovery.py --only loud notes --first-seed 100 --no-peer

A fit succeeds if its error is within 5% of what a start from the planted components reaches.
"Cosine" is that of the worst-matched planted component, as a median over the seeds.
Where many components fit equally well, `MinVolumeNMF` stands for `NMF`, and a fit succeeds if its
components are within 1° of the planted ones on average. The last table sums up the first.
"""

import argparse
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import tee
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.optimize import linear_sum_assignment
from scipy.special import huber, kl_div
from sklearn import decomposition

import rankfold
from harness import Row, print_table
from planted import KINDS, Problem, draw

NEAR = 1.05
NEAR_DEGREES = 1.0


class Outcome(NamedTuple):
    error: float
    cosine: float
    #: The mean angle, if that is what the fit is judged by.
    degrees: float | None


def error_of(problem: Problem, W: Any, H: Any, background: Any) -> float:
    """sqrt(2 * divergence) over the observed entries, computed by neither library."""
    x = problem.X.toarray() if sp.issparse(problem.X) else problem.X
    y, beta = np.maximum(W @ H + background, 1e-30), problem.beta
    if beta == 2:
        losses = (x - y) ** 2 / 2
    elif beta == 1:
        losses = kl_div(x, y)
    elif beta == 0:
        losses = x / y - np.log(x / y) - 1
    else:
        losses = (x**beta + (beta - 1) * y**beta - beta * x * y ** (beta - 1)) / (beta * (beta - 1))
    losses = losses if problem.entry_weight is None else problem.entry_weight * losses
    if threshold := problem.parameters.get("robust"):
        losses = huber(threshold, np.sqrt(2 * losses))
    weights = 1 if problem.sample_weight is None else problem.sample_weight
    return float(np.sqrt(2 * np.sum(weights * np.nansum(losses, axis=1))))


def matched_cosines(planted: Any, found: Any) -> Any:
    a, b = (H / np.linalg.norm(H, axis=1, keepdims=True).clip(1e-300) for H in (planted, found))
    cosines = a @ b.T
    return cosines[linear_sum_assignment(cosines, maximize=True)].clip(max=1)


def ours(
    problem: Problem, seed: int, estimator: type = rankfold.NMF, **start: Any
) -> Outcome | None:
    """None where the estimator has no such model."""
    is_special = problem.masks or problem.is_enclosed or "sum_to_one" in problem.parameters
    if is_special and estimator is not rankfold.NMF:
        return None
    init = {"init": "custom"} if start else {}
    make = (
        rankfold.MinVolumeNMF if problem.is_enclosed else partial(estimator, beta_loss=problem.beta)
    )
    model = make(len(problem.H), random_state=seed, **problem.parameters, **init)
    given = problem.masks if problem.batch is None else {"batch": problem.batch}
    weights = {"sample_weight": problem.sample_weight}
    if problem.entry_weight is not None:
        weights["entry_weight"] = problem.entry_weight
    W = model.fit_transform(problem.X, **weights, **given, **start)
    background = 0 if problem.batch is None else model.backgrounds_[problem.batch]
    return judged(problem, W, model.components_, background)


def from_planted(problem: Problem, seed: int) -> Outcome | None:
    return ours(problem, seed, H=problem.H)


def peer(problem: Problem, seed: int) -> Outcome | None:
    """None where it has no such model. Scaling a row is the same as weighting it."""
    has_more = problem.batch is not None or problem.entry_weight is not None
    if problem.parameters or problem.masks or has_more:
        return None
    weights = problem.sample_weight
    gains = 1 if weights is None else weights[:, None] ** (1 / problem.beta)
    solver = "cd" if problem.beta == 2 else "mu"
    model = decomposition.NMF(
        len(problem.H), solver=solver, beta_loss=problem.beta, random_state=seed
    )
    return judged(problem, model.fit_transform(problem.X * gains) / gains, model.components_)


def judged(problem: Problem, W: Any, H: Any, background: Any = 0) -> Outcome:
    cosines = matched_cosines(problem.H, H)
    degrees = float(np.degrees(np.arccos(cosines)).mean()) if problem.is_enclosed else None
    return Outcome(error_of(problem, W, H, background), float(cosines.min()), degrees)


def successes(outcomes: list[Any], planted: list[Any]) -> int:
    return sum(
        own.error <= NEAR * best.error if own.degrees is None else own.degrees <= NEAR_DEGREES
        for own, best in zip(outcomes, planted, strict=True)
    )


def median_cosine(outcomes: list[Any]) -> str:
    return f"{np.median([own.cosine for own in outcomes]):.2f}"


def row_of(kind: str, fits: dict[str, Any], seeds: range) -> Row:
    problems = [draw(kind, seed) for seed in seeds]
    planted = list(map(from_planted, problems, seeds))
    row: Row = {"kind": kind}
    for name, fit in fits.items():
        outcomes = list(map(fit, problems, seeds))
        has_model = outcomes[0] is not None
        row[name] = successes(outcomes, planted) if has_model else ""
        row[f"{name}, cosine"] = median_cosine(outcomes) if has_model else ""
    return row | {"cosine from the planted start": median_cosine(planted)}


def totals(rows: list[Row], names: list[str], seeds: int) -> Iterator[Row]:
    """Kinds are pooled with those for which the same estimators have a model."""
    pools = defaultdict(list)
    for row in rows:
        pools[tuple(name for name in names if row[name] != "")].append(row)
    for able, pool in pools.items():
        worst = min(pool, key=lambda row: row["NMF"])
        yield {
            "kinds": len(pool),
            "fits": len(pool) * seeds,
            **{
                name: sum(row[name] for row in pool) if name in able else "no model"
                for name in names
            },
            "NMF's worst kind": f"{worst['kind']}: {worst['NMF']} of {seeds}",
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", default=[""], help="words in the kinds' names")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--consensus", action="store_true", help="add ConsensusNMF")
    options = parser.parse_args()

    fits: dict[str, Callable[[Problem, int], Outcome | None]] = {"NMF": ours}
    if options.consensus:
        fits["ConsensusNMF"] = partial(ours, estimator=rankfold.ConsensusNMF)
    if not options.no_peer:
        fits["scikit-learn"] = peer
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    warnings.simplefilter("ignore")
    kinds = [kind for kind in KINDS if any(word in kind for word in options.only)]
    shown, kept = tee(row_of(kind, fits, seeds) for kind in kinds)
    print_table(shown)
    print_table(totals(list(kept), list(fits), len(seeds)))


if __name__ == "__main__":
    main()
