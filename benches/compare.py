"""Time the default calls against scikit-learn's, and print Markdown tables. Use an idle machine.

    python benches/compare.py --data DATA            the real matrices, in about five minutes
    python benches/compare.py nmf svd --only nips    some sections, on generated stand-ins

DATA holds NAME.npz for each workload: sparse as scipy.sparse.save_npz writes it, or a dense array
named "X". docs/performance.md gives the method.
"""

import argparse
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import sklearn
from scipy.sparse.linalg import LinearOperator, svds
from sklearn import decomposition
from sklearn.exceptions import ConvergenceWarning

import rankfold
from harness import (
    FROBENIUS,
    IS,
    KL,
    Call,
    Row,
    Workload,
    duration,
    load,
    nmf_error,
    print_table,
    race,
    speed_up,
    stand_in,
)

NMF_WORKLOADS = [
    Workload("newsgroups", 20, FROBENIUS),
    Workload("pbmc_facs", 10, FROBENIUS, is_log=True),
    Workload("nips", 28, FROBENIUS),
    Workload("movietweetings", 20, FROBENIUS),
    Workload("indian_pines", 16, FROBENIUS),
    Workload("olivetti", 24, FROBENIUS),
    Workload("music_stft", 16, FROBENIUS),
    Workload("newsgroups", 20, KL),
    Workload("pbmc_facs", 10, KL),
    Workload("nips", 30, KL),
    Workload("music_stft", 16, KL),
    Workload("olivetti", 24, KL),
    Workload("music_stft", 16, IS),
    Workload("speech_stft", 16, IS),
]
LINEAR_WORKLOADS = [
    Workload("newsgroups", 20, is_log=True),
    Workload("pbmc_facs", 20, is_log=True),
    Workload("nips", 20, is_log=True),
    Workload("pbmc_facs", 50, is_log=True),
    Workload("indian_pines", 10),
    Workload("olivetti", 20),
    Workload("music_stft", 20),
]
LOSS_NAMES = {FROBENIUS: "Frobenius", KL: "KL", IS: "IS"}
#: A peer that stops within this many iterations has quit, not converged.
QUITS_WITHIN = 10
BATCH_ROWS = 256
#: `IncrementalPCA` makes every batch dense, and takes minutes on more entries than this.
MOST_PEER_ENTRIES = 2e8


def fit(kind: type, job: Workload, X: Any, **parameters: Any) -> tuple[Any, Any]:
    """One whole call of either library: the model, and the rows' W or scores."""
    model = kind(job.k, random_state=0, **parameters)
    return model, model.fit_transform(X)


def times(peer: Call, ours: Call) -> Row:
    return {
        "scikit-learn": duration(peer.seconds),
        "rankfold": duration(ours.seconds),
        "speed-up": speed_up(peer.seconds, ours.seconds),
    }


def nmf(job: Workload, X: Any) -> Iterator[Row]:
    theirs = {"beta_loss": job.loss, "solver": "cd" if job.loss == FROBENIUS else "mu"}
    peer = Call(fit, decomposition.NMF, job, X, **theirs).run()
    if peer.result[0].n_iter_ <= QUITS_WITHIN:
        peer = Call(fit, decomposition.NMF, job, X, **theirs, tol=0).run()
    ours = Call(fit, rankfold.NMF, job, X, beta_loss=job.loss)
    race([peer], [ours])
    peer_error, error = (
        nmf_error(X, W, model.components_, job.loss) for model, W in (peer.result, ours.result)
    )
    names = {"loss": LOSS_NAMES[job.loss], "workload": str(job)}
    yield names | times(peer, ours) | {"error": f"{error / peer_error - 1:+.2%}"}


def operator(X: Any, is_centred: bool) -> Any:
    """X or, without making it dense, X less its columns' means."""
    if not is_centred:
        return X
    mean, transposed = X.mean(axis=0), X.T

    def forward(V: Any) -> Any:
        # Not by NumPy's BLAS, whose threads would fight those of SciPy's own copy.
        return X @ V - np.einsum("j,j...", mean, V)

    def backward(U: Any) -> Any:
        return transposed @ U - np.multiply.outer(mean, U.sum(axis=0))

    return LinearOperator(X.shape, forward, backward, forward, X.dtype, backward)


def exact_values(X: Any, k: int, is_centred: bool) -> Any:
    """The leading singular values, to machine precision."""
    values = svds(operator(X, is_centred), k, return_singular_vectors=False, random_state=0)
    return np.sort(values)[::-1]


def values_within(X: Any, model: Any, is_centred: bool) -> Any:
    """The singular values of X in the span of the components, whatever a solver says they are."""
    scores = operator(X, is_centred) @ np.linalg.qr(model.components_.T).Q
    return np.linalg.svd(scores, compute_uv=False)


def svd(job: Workload, X: Any) -> Iterator[Row]:
    for name, is_centred in (("TruncatedSVD", False), ("PCA", True)):
        peer, ours = (Call(fit, getattr(at, name), job, X) for at in (decomposition, rankfold))
        race([peer], [ours])
        exact = exact_values(X, job.k, is_centred)
        errors = {
            title: f"{np.abs(values_within(X, call.result[0], is_centred) / exact - 1).max():.0e}"
            for title, call in (("their error", peer), ("ours", ours))
        }
        yield {"estimator": f"`{name}`", "workload": str(job)} | times(peer, ours) | errors


def oja(job: Workload, X: Any) -> Iterator[Row]:
    if np.prod(X.shape) > MOST_PEER_ENTRIES:
        return
    peer = Call(lambda: decomposition.IncrementalPCA(job.k, batch_size=BATCH_ROWS).fit(X))
    ours = Call(lambda: rankfold.OjaPCA(job.k, max_iter=1, random_state=0).fit(X))
    race([peer], [ours])
    best = np.sum(exact_values(X, job.k, is_centred=True) ** 2)
    captured = {
        title: f"{np.sum(values_within(X, call.result, is_centred=True) ** 2) / best:.2%}"
        for title, call in (("their variance", peer), ("ours", ours))
    }
    yield {"workload": str(job)} | times(peer, ours) | captured


SECTIONS = {
    "nmf": (nmf, NMF_WORKLOADS),
    "svd": (svd, LINEAR_WORKLOADS),
    "oja": (oja, LINEAR_WORKLOADS),
}


def rows_of(section: str, options: argparse.Namespace) -> Iterator[Row]:
    measure, jobs = SECTIONS[section]
    for job in jobs:
        words = f"{job} {job.loss} {'sparse' if job.is_sparse else 'dense'}"
        if all(word in words for word in options.only):
            X = load(options.data, job.name) if options.data else stand_in(job.name, options.size)
            yield from measure(job, job.prepare(X))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; by default, all")
    add("--data", type=Path, help="the folder of real matrices")
    add("--size", type=float, default=0.25, help="a stand-in's share of the real rows and columns")
    add(
        "--only", nargs="+", default=[], help="a name, k=20, a loss, sparse or dense; all must hold"
    )
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"unknown sections: {', '.join(sorted(unknown))}")

    warnings.simplefilter("ignore", ConvergenceWarning)
    matrices = "real matrices" if options.data else f"stand-ins of size {options.size:g}"
    print(f"rankfold {rankfold.__version__}, scikit-learn {sklearn.__version__}, on {matrices}\n")
    for section in options.sections or SECTIONS:
        print_table(rows_of(section, options))


if __name__ == "__main__":
    main()
