"""The sections of compare.py on `TruncatedSVD`, `PCA` and `OjaPCA`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator, svds
from sklearn import decomposition
from sklearn.datasets import load_iris

import rankfold
from compare_tables import Row
from harness import Call, Workload, first_rows, race

WORKLOADS = [
    Workload("newsgroups", 20, is_log=True),
    Workload("pbmc_facs", 20, is_log=True),
    Workload("nips", 20, is_log=True),
    Workload("pbmc_facs", 50, is_log=True),
    Workload("indian_pines", 10),
    Workload("olivetti", 20),
    Workload("music_stft", 20),
]
#: The relative error of the singular values that counts as equal accuracy.
ACCURACY = 1e-6
#: A solver of SciPy's gets the loosest of these that reaches `ACCURACY`.
TOLERANCES = (0.1, 0.05, 0.02, 0.01, 1e-3, 0)
BATCH_ROWS = 256
#: `IncrementalPCA` makes every batch dense, and takes minutes on more entries than this.
MOST_PEER_ENTRIES = 2e8
CALLS = 5000
EPOCHS = 10_000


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


def values_within(X: Any, components: Any, is_centred: bool) -> Any:
    """The singular values of X in the span of `components`, whatever a solver says they are."""
    scores = operator(X, is_centred) @ np.linalg.qr(components.T).Q
    return np.linalg.svd(scores, compute_uv=False)


def decompose(kind: type, X: Any, k: int) -> Any:
    model = kind(k, random_state=0)
    model.fit_transform(X)
    return model.components_


def iterate(solver: str, tolerance: float, X: Any, k: int, is_centred: bool) -> Any:
    return svds(operator(X, is_centred), k, tol=tolerance, solver=solver, random_state=0)[2]


def compare_decomposition(name: str, job: Workload, X: Any) -> Row:
    is_centred = name == "PCA"
    exact = exact_values(X, job.k, is_centred)

    def error(call: Call) -> float:
        return float(np.abs(values_within(X, call.result, is_centred) / exact - 1).max())

    def loosest(solver: str) -> Call:
        for tolerance in TOLERANCES:
            call = Call(iterate, solver, tolerance, X, job.k, is_centred).run()
            if error(call) <= ACCURACY:
                return call
        raise RuntimeError(f"{solver} does not reach {ACCURACY:g} on {job}.")

    solvers = {solver: loosest(solver) for solver in ("arpack", "propack") if job.is_sparse}
    peer, ours = (Call(decompose, getattr(at, name), X, job.k) for at in (decomposition, rankfold))
    race([*solvers.values(), peer], [ours])
    figures = {
        "ours": ours.seconds,
        "error": error(ours),
        "peer": peer.seconds,
        "peer_error": error(peer),
        "over_default": peer.seconds / ours.seconds,
        "speed_up": min(call.seconds for call in solvers.values() or [peer]) / ours.seconds,
        **{solver: call.seconds for solver, call in solvers.items()},
    }
    table = f"{'sparse' if job.is_sparse else 'dense'} decompositions"
    return table, {"estimator": f"`{name}`", "workload": str(job)}, figures


def decompositions(job: Workload, X: Any) -> Iterator[Row]:
    for name in ("TruncatedSVD", "PCA"):
        yield compare_decomposition(name, job, X)


def one_pass(job: Workload, X: Any) -> Iterator[Row]:
    best = np.sum(exact_values(X, job.k, is_centred=True) ** 2)

    def accuracy(model: Any, key: str) -> dict[str, float]:
        """The share of exact PCA's variance, and the worst error of `explained_variance_`."""
        variances = (X @ model.components_.T).var(axis=0, ddof=1)
        captured = np.sum(values_within(X, model.components_, is_centred=True) ** 2) / best
        misstated = np.abs(model.explained_variance_ / variances - 1).max()
        return {key.format("captured"): captured, key.format("misstated"): misstated}

    def stream(rows: Any) -> Any:
        return rankfold.OjaPCA(job.k, max_iter=1, random_state=0).fit(rows)

    ours = Call(stream, X)
    peer = Call(lambda: decomposition.IncrementalPCA(job.k, batch_size=BATCH_ROWS).fit(X))
    race([peer] if np.prod(X.shape) <= MOST_PEER_ENTRIES else [], [ours])
    shuffled = stream(X[np.random.default_rng(0).permutation(X.shape[0])])
    speed = {"ours": ours.seconds}
    figures = accuracy(ours.result, "{}") | accuracy(shuffled, "{}_shuffled")
    if peer.runs:
        speed |= {"peer": peer.seconds, "speed_up": peer.seconds / ours.seconds}
        figures |= accuracy(peer.result, "peer_{}")
    yield "one pass, speed", {"workload": str(job)}, speed
    yield "one pass, accuracy", {"workload": str(job)}, figures


def single_rows(job: Workload, X: Any) -> Iterator[Row]:
    """Dense rows only, since the peer's `partial_fit` takes no others."""
    rows = first_rows(X, job.k + CALLS)

    def feed(kind: type) -> Any:
        # The peer needs k rows in its first call.
        model = kind(job.k).partial_fit(rows[: job.k])
        for row in rows[job.k :, None]:
            model.partial_fit(row)
        return model.components_

    peer, ours = Call(feed, decomposition.IncrementalPCA), Call(feed, rankfold.OjaPCA)
    race([peer], [ours])
    figures = {
        "ours": ours.seconds / CALLS,
        "peer": peer.seconds / CALLS,
        "speed_up": peer.seconds / ours.seconds,
    }
    yield "a row at a time", {"workload": str(job)}, figures


def neuron_loop(X: Any) -> Any:
    """Oja's single neuron with deflation, as a textbook has it."""
    rows = 2 * (X - X.mean(axis=0)) / np.ptp(X, axis=0)
    w = np.random.RandomState(0).uniform(-1, 1, X.shape[1])
    w /= np.linalg.norm(w)
    components, outputs = [], np.empty(len(rows))
    for j in range(1, X.shape[1] + 1):
        for _ in range(min(10**j, EPOCHS)):
            for i, x in enumerate(rows):
                y = outputs[i] = w @ x
                w = w + y * (x - y * w) / len(rows)
                w /= np.linalg.norm(w)
        rows = rows - np.outer(outputs, w)
        components.append(w)
    return np.array(components)


def sequential() -> Iterator[Row]:
    X = load_iris().data
    model = rankfold.OjaPCA(
        solver="sequential", scale="range", tol=0, max_iter=EPOCHS, random_state=0
    )
    peer, ours = Call(neuron_loop, X), Call(model.fit, X)
    race([peer], [ours])
    signs = np.sign(np.sum(peer.result * model.components_, axis=1, keepdims=True))
    figures = {
        "ours": ours.seconds,
        "peer": peer.seconds,
        "speed_up": peer.seconds / ours.seconds,
        "difference": np.abs(signs * peer.result - model.components_).max(),
    }
    yield "sequential rule", {"workload": f"iris, `max_iter={EPOCHS}`"}, figures
