"""Measure how well NMF predicts entries that it never saw, with its prior and without.

    python benches/missing.py dense faces.npz --components 24
    python benches/missing.py ratings ratings.npz --components 2 10 20 100
    python benches/missing.py planted

A dense matrix is a .npy file, or a .npz file with an array "X". Ratings are a file of
`scipy.sparse.save_npz`. Planted data is scored against its truth, and the others against the
hidden entries. The divergence is sqrt(2 * mean loss).
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy.special import kl_div
from sklearn.exceptions import ConvergenceWarning

from rankfold import NMF

LOSSES = {"frobenius": lambda x, y: (x - y) ** 2 / 2, "kullback-leibler": kl_div}
#: The ridges that are tried for the users' biases and for the items'.
RIDGES = (1, 2, 3, 5, 10)


class Task(NamedTuple):
    name: str
    seen: Any
    ranks: list[int]
    #: The hidden entries.
    rows: NDArray[Any]
    columns: NDArray[Any]
    values: NDArray[Any]


def hide(name: str, X: Any, truth: Any, ranks: list[int], options: argparse.Namespace) -> Task:
    is_hidden = np.random.default_rng(options.seed).random(X.shape) < (options.hidden or 0.3)
    rows, columns = np.nonzero(is_hidden)
    return Task(name, np.where(is_hidden, np.nan, X), ranks, rows, columns, truth[is_hidden])


def dense(options: argparse.Namespace) -> Iterator[Task]:
    loaded = np.load(options.matrix)
    X = np.asarray(loaded["X"] if options.matrix.suffix == ".npz" else loaded, dtype=np.float64)
    yield hide(options.matrix.stem, X, X, options.components or [24], options)


def ratings(options: argparse.Namespace) -> Iterator[Task]:
    R = sp.load_npz(options.matrix).astype(np.float64).tocoo()
    out = np.random.default_rng(options.seed).random(R.nnz) < (options.hidden or 0.1)
    seen = sp.csr_array((R.data[~out], (R.row[~out], R.col[~out])), shape=R.shape)
    ranks = options.components or [2, 10, 20]
    yield Task(options.matrix.stem, seen, ranks, R.row[out], R.col[out], R.data[out])


def planted(options: argparse.Namespace) -> Iterator[Task]:
    random = np.random.default_rng(options.seed + 1)
    truth = random.gamma(0.5, 2, (600, 10)) @ random.gamma(0.5, 2, (10, 300))
    ranks = options.components or [10]
    yield hide("no noise", truth, truth, ranks, options)
    yield hide("noise 0.1", abs(random.normal(truth, 0.1)), truth, ranks, options)
    yield hide("counts", random.poisson(truth), truth, ranks, options)

    n, m = 5000, 2000
    activity = [random.lognormal(0, 1.3, size) for size in (n, m)]
    drawn = [random.choice(len(each), 150_000, p=each / each.sum()) for each in activity]
    i, j = np.unique(drawn, axis=1)
    liking = (random.dirichlet([0.5] * 5, n)[i] * random.uniform(1, 5, (m, 5))[j]).sum(axis=1)
    stars = np.clip(np.round(random.normal(liking, 0.4)), 1, 5)
    out = random.random(len(stars)) < (options.hidden or 0.1)
    seen = sp.csr_array((stars[~out], (i[~out], j[~out])), shape=(n, m))
    yield Task("five tastes", seen, ranks, i[out], j[out], liking[out])


def rmse(task: Task, predicted: Any) -> float:
    return float(np.sqrt(np.mean((predicted - task.values) ** 2)))


def biases(task: Task, ridges: tuple[float, float]) -> Any:
    """The mean plus a bias for each row and each column, by alternating ridge regressions."""
    seen = task.seen.tocoo()
    at, centred = (seen.row, seen.col), seen.data - seen.data.mean()
    found = [np.zeros(size) for size in seen.shape]
    for side in (0, 1) * 15:
        residuals, size = centred - found[1 - side][at[1 - side]], seen.shape[side]
        counts = np.bincount(at[side], minlength=size)
        found[side] = np.bincount(at[side], residuals, size) / (counts + ridges[side])
    return seen.data.mean() + found[0][task.rows] + found[1][task.columns]


def report(task: Task, options: argparse.Namespace) -> None:
    missing = "unstored" if sp.issparse(task.seen) else "nan"
    if missing == "unstored":
        best = min(rmse(task, biases(task, (a, b))) for a in RIDGES for b in RIDGES)
        print(f"| {task.name} | biases tuned on the hidden entries | | | {best:.4g} | | | |")
    for name, loss in LOSSES.items():
        for k in task.ranks:
            for prior in ("auto", None):
                model = NMF(k, beta_loss=name, missing=missing, prior=prior)
                model.set_params(random_state=options.seed, n_threads=options.threads)
                began = time.perf_counter()
                W = model.fit_transform(task.seen)
                seconds = time.perf_counter() - began
                predicted = model.predict_entries(W, task.rows, task.columns)
                divergence = np.sqrt(2 * loss(task.values, predicted).mean())
                print(
                    f"| {task.name} | {name} | {k} | {prior} | {rmse(task, predicted):.4g} "
                    f"| {divergence:.4g} | {model.n_iter_} | {seconds:.2f} |"
                )


def main() -> None:
    kinds = {"dense": dense, "ratings": ratings, "planted": planted}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kind", choices=kinds)
    parser.add_argument("matrix", type=Path, nargs="?")
    parser.add_argument("--components", type=int, nargs="+")
    parser.add_argument("--hidden", type=float, help="the share to hide: 0.3, or 0.1 of ratings")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if (options.matrix is None) != (options.kind == "planted"):
        parser.error("dense and ratings need a matrix, and planted takes none")

    # The table shows the iterations.
    warnings.simplefilter("ignore", ConvergenceWarning)
    print("| data | loss | k | prior | RMSE | divergence | iterations | seconds |")
    print("|---" * 8 + "|")
    for task in kinds[options.kind](options):
        report(task, options)


if __name__ == "__main__":
    main()
