"""Measure how soon OnlineNMF reaches MiniBatchNMF's error, and how near three passes come to NMF.

    python benches/online.py data/

The folder holds newsgroups.npz and pbmc_facs.npz, sparse counts as scipy.sparse.save_npz writes
them. Every error is sqrt(2 * divergence), computed here from the factors that a call returned.
"""

import argparse
import json
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.decomposition import MiniBatchNMF
from sklearn.exceptions import ConvergenceWarning

from rankfold import NMF, OnlineNMF

#: An error within this share of the peer's counts as equal.
EQUAL = 1e-3
MOST_PASSES = 30
#: A peer that stops within this many passes has quit, not converged.
QUITS_WITHIN = 10


class Workload(NamedTuple):
    name: str
    k: int
    loss: str
    #: MiniBatchNMF's `max_iter`: its default of 200, or fewer where that would take minutes.
    peer_passes: int
    is_log: bool = False

    def __str__(self) -> str:
        return f"{self.name}{' log' * self.is_log}, k={self.k}, {self.loss}"

    def load(self, folder: Path) -> Any:
        X = sp.csr_array(sp.load_npz(folder / f"{self.name}.npz"), dtype=np.float64)
        return X.log1p() if self.is_log else X

    def model(self, kind: type, **parameters: Any) -> Any:
        chosen = {"n_components": self.k, "beta_loss": self.loss, "random_state": 0}
        return kind(**{**chosen, **parameters})

    def error(self, X: Any, W: Any, H: Any) -> float:
        if self.loss == "frobenius":
            cross, square = np.sum((X @ H.T) * W), np.sum((W.T @ W) * (H @ H.T))
            return float(np.sqrt(X.data @ X.data - 2 * cross + square))
        rows = np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))
        fitted = sum(w[rows] * h[X.indices] for w, h in zip(W.T.copy(), H, strict=True))
        # A cell that a model holds to be impossible would make its error infinite.
        logs = np.log(X.data / np.maximum(fitted, np.finfo(np.float32).eps))
        return float(np.sqrt(2 * (X.data @ logs - X.data.sum() + W.sum(axis=0) @ H.sum(axis=1))))

    def run(self, X: Any, model: Any) -> tuple[float, float]:
        """The seconds that `fit_transform` takes, and its error."""
        start = time.perf_counter()
        W = model.fit_transform(X)
        return time.perf_counter() - start, self.error(X, W, model.components_)


WORKLOADS = [
    Workload("newsgroups", 20, "frobenius", 30),
    Workload("pbmc_facs", 10, "frobenius", 200, is_log=True),
    Workload("newsgroups", 20, "kullback-leibler", 30),
    Workload("pbmc_facs", 10, "kullback-leibler", 60),
]


def best_of_three(run: Callable[[], tuple[float, float]]) -> tuple[float, float]:
    """A run of over five seconds is made only once."""
    first = run()
    return first if first[0] > 5 else min(first, run(), run())


def peer_result(job: Workload, X: Any, kept: Path | None, **parameters: Any) -> dict[str, float]:
    """MiniBatchNMF's seconds, error and passes, from the folder `kept` if they are there."""
    path = kept and kept / f"{'-'.join(map(str, [job.name, job.loss, *parameters.values()]))}.json"
    if path and path.exists():
        return dict(json.loads(path.read_text()))
    model = job.model(MiniBatchNMF, **parameters)
    seconds, error = best_of_three(lambda: job.run(X, model))
    result = {"seconds": seconds, "error": error, "passes": model.n_iter_}
    if path:
        path.write_text(json.dumps(result))
    return result


def speed_rows(job: Workload, X: Any, kept: Path | None) -> Iterator[str]:
    """Against the peer's defaults; and without its early stops, if they make it quit."""
    peer = peer_result(job, X, kept, max_iter=job.peer_passes)
    yield f"| {job} | {race(job, X, peer)}"
    if peer["passes"] <= QUITS_WITHIN:
        peer = peer_result(job, X, kept, max_iter=job.peer_passes, tol=0, max_no_improvement=None)
        yield f"| the same, no early stop | {race(job, X, peer)}"


def race(job: Workload, X: Any, peer: dict[str, float]) -> str:
    row = f"{peer['seconds']:.2f} s, {peer['passes']} passes | {peer['error']:.1f} |"
    for passes in range(1, MOST_PASSES + 1):
        model = job.model(OnlineNMF, max_iter=passes, tol=0)
        if job.run(X, model)[1] <= peer["error"] * (1 + EQUAL):
            seconds, error = best_of_three(lambda model=model: job.run(X, model))
            ratio = peer["seconds"] / seconds
            return f"{row} {seconds:.3f} s, {passes} passes | {error:.1f} | {ratio:.1f}x |"
    return f"{row} not in {MOST_PASSES} passes | | |"


def gap_row(job: Workload, X: Any) -> str:
    """The stream gets the rows in batches of 500, in a new order for each pass."""
    _, poor = job.run(X, job.model(NMF, n_components=1))
    _, good = job.run(X, job.model(NMF))
    model, random, shares = job.model(OnlineNMF), np.random.default_rng(0), []
    for _ in range(3):
        order = random.permutation(X.shape[0])
        for start in range(0, len(order), 500):
            model.partial_fit(X[order[start : start + 500]])
        error = job.error(X, model.transform(X), model.components_)
        shares.append(f"{(poor - error) / (poor - good):.1%}")
    return f"| {job} | {poor:.1f} | {good:.1f} | {' | '.join(shares)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--table", choices=["speed", "gap"], help="only this one")
    parser.add_argument("--only", default="", help="only the workloads with this in their names")
    parser.add_argument("--keep", type=Path, help="a folder that keeps MiniBatchNMF's results")
    options = parser.parse_args()

    warnings.simplefilter("ignore", ConvergenceWarning)
    jobs = [(job, job.load(options.folder)) for job in WORKLOADS if options.only in str(job)]
    if options.table != "gap":
        print("| workload | MiniBatchNMF | its error | OnlineNMF | its error | speed-up |")
        print("|---" * 6 + "|")
        for job, X in jobs:
            print(*speed_rows(job, X, options.keep), sep="\n", flush=True)
        print()
    if options.table != "speed":
        print("| workload | rank-1 error | NMF's error | gap closed in 1 pass | in 2 | in 3 |")
        print("|---" * 6 + "|")
        for job, X in jobs:
            print(gap_row(job, X), flush=True)


if __name__ == "__main__":
    main()
