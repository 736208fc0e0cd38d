"""Time and check `select_rank`, `ConsensusNMF` and `bootstrap`.

    python benches/analysis.py DATA [golub] [restarts] [ranks] [seeds] [coverage] [OPTIONS]

DATA is a folder with pbmc_facs.npz and pbmc3k.npz (SciPy sparse matrices of counts), golub.npz (a
dense "X") and golub.labels.txt (a line for each row). Run it on an idle machine.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from scipy.optimize import linear_sum_assignment
from sklearn import decomposition
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.cluster import contingency_matrix

from harness import KL, load, nmf_error, timed
from rankfold import NMF, ConsensusNMF, bootstrap, select_rank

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
        for n_folds in (1, None):
            chosen = {"beta_loss": loss, "n_folds": n_folds, "random_state": 0}
            seconds, found = timed(select_rank, X, range(2, 21), **chosen)
            print(
                f"pbmc_facs, ranks 2 to 20, {loss}, {found.n_folds} folds: {seconds:.1f} s, "
                f"best rank {found.best_rank}"
            )
    if options.peer_divergence:
        peer = decomposition.NMF(10, solver="mu", beta_loss=KL, random_state=0)
        print(f"scikit-learn, one fit, k=10, {KL}: {timed(peer.fit_transform, X)[0]:.1f} s")


def variable_genes(counts, n=2000):
    """Those of greatest dispersion among genes of like mean, and the cells at equal depth."""
    even = sp.csr_array(sp.diags(1e4 / np.ravel(counts.sum(axis=1))) @ counts)
    means = even.mean(axis=0)
    scores = np.log((even * even).mean(axis=0) / means - means)
    bins = np.digitize(np.log1p(means), np.histogram_bin_edges(np.log1p(means), 20)[1:-1])
    for is_own in bins == np.unique(bins)[:, None]:
        own = scores[is_own]
        scores[is_own] = (own - own.mean()) / own.std() if len(own) > 1 else 1
    return np.sort(np.argsort(-scores)[:n]), even


def seeds(options):
    X = load(options.data, "pbmc3k")
    genes, even = variable_genes(X)
    for name, data, scale in [
        ("variable genes, std", X[:, genes], "std"),
        ("variable genes", X[:, genes], None),
        ("variable genes, log", even[:, genes].log1p(), None),
        ("all genes", X, None),
    ]:
        runs = [
            timed(select_rank, data, range(3, 15), scale=scale, random_state=s) for s in range(5)
        ]
        found = ", ".join(f"{each.best_rank} {each.tied_ranks}" for _, each in runs)
        print(f"pbmc3k, {name}: {found}; {np.mean([run[0] for run in runs]):.1f} s each")


def coverage(_):
    """Of 90% intervals, over planted entries that are not zero and shares that are not whole."""
    noises = {
        "Poisson": lambda random, means: random.poisson(means),
        "10% of the value": lambda random, means: means * random.normal(1, 0.1, means.shape),
        "even and signed": lambda random, means: random.normal(means, 3),
    }
    for has_zeros, noise in [*((True, noise) for noise in noises), (False, "Poisson")]:
        hits = {"components": [], "contributions": [], "shares": []}
        for seed in range(50):
            random = np.random.default_rng(seed)
            H = 30 * random.gamma(1, 1, (3, 16))
            if has_zeros:
                H *= random.random(H.shape) < 0.6
                H[:, :3], H[0, ~H.any(axis=0)] = 60 * np.eye(3), 30
            X = noises[noise](random, random.gamma(0.5, 2, (200, 3)) @ H)
            model = NMF(3, allow_negative=True, max_iter=999, random_state=0).fit(X)
            unit = H / np.linalg.norm(H, axis=1, keepdims=True)
            order = linear_sum_assignment(model.components_ @ unit.T, maximize=True)[1]
            result = bootstrap(model, X, random_state=seed)
            for name, truth in zip(hits, (unit, H, H / H.sum(axis=0)), strict=True):
                truth, (_, low, high) = truth[order], getattr(result, name)
                hits[name] += [*((low <= truth) & (truth <= high))[(truth > 0) & (truth != 1)]]
        found = ", ".join(f"{name} {np.mean(each):.1%}" for name, each in hits.items())
        print(f"noise {noise}, H {'with' if has_zeros else 'without'} zeros: {found}")


def main():
    parts = {part.__name__: part for part in (golub, restarts, ranks, seeds, coverage)}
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
