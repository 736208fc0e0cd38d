"""Measure how soon OnlineNMF reaches MiniBatchNMF's error, and how near three passes come to NMF.

    python benches/online.py data/

The folder holds newsgroups.npz and pbmc_facs.npz, sparse counts as scipy.sparse.save_npz writes
them. Every error is sqrt(2 * divergence), computed here from the factors that a call returned.
"""

import argparse
import json
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.decomposition import MiniBatchNMF
from sklearn.exceptions import ConvergenceWarning

from harness import EQUAL, FROBENIUS, KL, QUITS_WITHIN, Call, Workload, load, nmf_error, race
from rankfold import NMF, OnlineNMF

#: Each with MiniBatchNMF's `max_iter`: its default of 200, or fewer where that would take minutes.
WORKLOADS = {
    Workload("newsgroups", 20, FROBENIUS): 30,
    Workload("pbmc_facs", 10, FROBENIUS, is_log=True): 200,
    Workload("newsgroups", 20, KL): 30,
    Workload("pbmc_facs", 10, KL): 60,
}
MOST_PASSES = 30


def model_for(job: Workload, kind: type, **parameters: Any) -> Any:
    return kind(**{"n_components": job.k, "beta_loss": job.loss, "random_state": 0, **parameters})


def error_of(X: Any, model: Any) -> float:
    return nmf_error(X, model.fit_transform(X), model.components_, model.beta_loss)


def peer_result(job: Workload, X: Any, kept: Path | None, **parameters: Any) -> dict[str, float]:
    """MiniBatchNMF's seconds, error and passes, from the folder `kept` if they are there."""
    path = kept and kept / f"{'-'.join(map(str, [job.name, job.loss, *parameters.values()]))}.json"
    if path and path.exists():
        return dict(json.loads(path.read_text()))
    model = model_for(job, MiniBatchNMF, **parameters)
    race([call := Call(model.fit_transform, X)], [])
    error = nmf_error(X, call.result, model.components_, model.beta_loss)
    result = {"seconds": call.seconds, "error": error, "passes": model.n_iter_}
    if path:
        path.write_text(json.dumps(result))
    return result


def against(peer: dict[str, float], job: Workload, X: Any) -> str:
    """The cells that set the peer beside the fewest passes that reach its error."""
    cells = f"{peer['seconds']:.2f} s | {peer['passes']} | {peer['error']:.1f} |"
    for passes in range(1, MOST_PASSES + 1):
        model = model_for(job, OnlineNMF, max_iter=passes, tol=0)
        if (error := error_of(X, model)) <= peer["error"] * (1 + EQUAL):
            race([], [call := Call(model.fit_transform, X)])
            ratio = peer["seconds"] / call.seconds
            return f"{cells} {call.seconds:.3f} s | {passes} | {error:.1f} | {ratio:.1f}x |"
    return f"{cells} | over {MOST_PASSES} | | |"


def speed_rows(job: Workload, X: Any, kept: Path | None) -> Iterator[str]:
    """Against the peer's defaults; and without its early stops, if they make it quit."""
    peer = peer_result(job, X, kept, max_iter=WORKLOADS[job])
    yield f"| {job}, {job.loss} | {against(peer, job, X)}"
    if peer["passes"] <= QUITS_WITHIN:
        peer = peer_result(job, X, kept, max_iter=WORKLOADS[job], tol=0, max_no_improvement=None)
        yield f"| the same, no early stop | {against(peer, job, X)}"


def gap_row(job: Workload, X: Any) -> str:
    """The stream gets the rows in batches of 500, in a new order for each pass."""
    poor, good = (error_of(X, model_for(job, NMF, n_components=k)) for k in (1, job.k))
    model, random, shares = model_for(job, OnlineNMF), np.random.default_rng(0), []
    for _ in range(3):
        order = random.permutation(X.shape[0])
        for start in range(0, len(order), 500):
            model.partial_fit(X[order[start : start + 500]])
        error = nmf_error(X, model.transform(X), model.components_, model.beta_loss)
        shares.append(f"{(poor - error) / (poor - good):.1%}")
    return f"| {job}, {job.loss} | {poor:.1f} | {good:.1f} | {' | '.join(shares)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--table", choices=["speed", "gap"], help="only this one")
    parser.add_argument("--keep", type=Path, help="a folder that keeps MiniBatchNMF's results")
    options = parser.parse_args()

    warnings.simplefilter("ignore", ConvergenceWarning)
    matrices = {job: job.prepare(load(options.folder, job.name)) for job in WORKLOADS}
    if options.table != "gap":
        print("| workload | MiniBatchNMF | passes | error | OnlineNMF | passes | error | ratio |")
        print("|---" * 8 + "|")
        for job, X in matrices.items():
            print(*speed_rows(job, X, options.keep), sep="\n", flush=True)
        print()
    if options.table != "speed":
        print("| workload | rank-1 error | NMF's error | gap closed in 1 pass | in 2 | in 3 |")
        print("|---" * 6 + "|")
        for job, X in matrices.items():
            print(gap_row(job, X), flush=True)


if __name__ == "__main__":
    main()
