"""Time `select_rank` and `ConsensusNMF`, and check the consensus against known classes.

    python benches/analysis.py DATA [golub] [restarts] [ranks] [OPTIONS]

DATA is a folder with pbmc_facs.npz (a SciPy sparse matrix of counts), golub.npz (a dense "X") and
golub.labels.txt (a line for each row). Run it on an idle machine.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn import decomposition
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.cluster import contingency_matrix

from harness import KL, load, nmf_error, timed
from rankfold import ConsensusNMF, select_rank

RUNS = 20


def misplaced(classes, clusters):
    """How many samples are outside their class's cluster, under the best pairing of the two."""
    counts = contingency_matrix(classes, clusters)
    return len(classes) - counts[linear_sum_assignment(counts, maximize=True)].sum()


def golub(options):
    X = load(options.data, "golub")
    subtypes = (options.data / "golub.labels.txt").read_text().split()
    for k, classes in ((2, [name[:3] for name in subtypes]), (3, subtypes)):
        for seed in range(3):
            model = ConsensusNMF(k, beta_loss=KL, consensus_matrix=True, random_state=seed)
            wrong = misplaced(classes, model.fit_transform(X).argmax(axis=1))
            print(
                f"golub, k={k}, seed {seed}: {wrong} of {len(X)} wrong, "
                f"cophenetic correlation {model.cophenetic_correlation_:.4f}"
            )


def restarts(options):
    X = load(options.data, "pbmc_facs").log1p()
    model = ConsensusNMF(10, n_runs=RUNS, random_state=0)
    ours, W = min((timed(model.fit_transform, X) for _ in range(3)), key=lambda run: run[0])
    print(
        f"pbmc_facs log, k=10, {RUNS} restarts: {ours:.2f} s, median error of a run "
        f"{np.median(model.run_errors_):.2f}, "
        f"of the consensus {nmf_error(X, W, model.components_):.2f}"
    )
    seconds, errors = [], []
    for seed in range(options.peer_fits):
        peer = decomposition.NMF(10, init="random", random_state=seed)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            elapsed, W = timed(peer.fit_transform, X)
        seconds.append(elapsed)
        errors.append(nmf_error(X, W, peer.components_))
    theirs = RUNS * np.mean(seconds)
    print(
        f"scikit-learn: {theirs:.1f} s for {RUNS} fits, from the mean of {len(seconds)}, median "
        f"error {np.median(errors):.2f}. Speed-up {theirs / ours:.1f}x"
    )


def ranks(options):
    X = load(options.data, "pbmc_facs")
    for loss in ("frobenius", KL):
        seconds, found = timed(select_rank, X, range(2, 21), beta_loss=loss, random_state=0)
        print(f"pbmc_facs, ranks 2 to 20, {loss}: {seconds:.1f} s, best rank {found.best_rank}")
    if options.peer_divergence:
        peer = decomposition.NMF(10, solver="mu", beta_loss=KL, random_state=0)
        print(f"scikit-learn, one fit, k=10, {KL}: {timed(peer.fit_transform, X)[0]:.1f} s")


def main():
    parts = {part.__name__: part for part in (golub, restarts, ranks)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default, all")
    parser.add_argument(
        "--peer-fits", type=int, default=RUNS, help="how many scikit-learn restarts to time"
    )
    parser.add_argument(
        "--no-peer-divergence",
        dest="peer_divergence",
        action="store_false",
        help="leave out scikit-learn's slow Kullback-Leibler fit",
    )
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"unknown parts: {', '.join(sorted(unknown))}")
    for name in options.parts or parts:
        parts[name](options)


if __name__ == "__main__":
    main()
