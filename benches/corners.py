"""Every public method against scikit-learn's, on generated matrices that nothing was tuned to.

    python benches/corners.py [--threads 1] [--only TEXT] [--worst 10]

RANKFOLD_SIMD=avx2 forces that instruction set; OPENBLAS_CORETYPE=Haswell does so for the peer.
An NMF fit is timed to within 0.1% of the peer's error, as in compare.py. To keep the run short,
the peer gets fewer iterations than its default on large inputs, which is in its favour.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
import sklearn.decomposition as peer
from threadpoolctl import threadpool_limits

import rankfold

#: Seconds of the peer's time that one NMF call may take, roughly.
BUDGET = 0.25


class Corner(NamedTuple):
    rows: int
    columns: int
    k: int
    density: float = 1.0
    form: str = "C"
    dtype: str = "f8"
    has_heavy_rows: bool = False
    #: Variants of NMF to time beside the Frobenius one.
    variants: tuple[dict[str, Any], ...] = ()

    def __str__(self) -> str:
        density = f" {100 * self.density:g}%" if self.density < 1 else ""
        heavy = " heavy rows" if self.has_heavy_rows else ""
        return f"{self.rows}x{self.columns}{density} {self.form} {self.dtype}{heavy} k={self.k}"


KL, HALF, SESQUI = ({"beta_loss": beta} for beta in (1, 0.5, 1.5))
PENALISED = {"alpha_W": 1e-3, "l1_ratio": 0.5}
CORNERS = [
    Corner(20, 10, 2, variants=(KL,)),
    Corner(300, 300, 7, form="frame", variants=(KL, HALF, PENALISED)),
    Corner(1_000_000, 12, 2, dtype="f4", variants=(KL,)),
    Corner(20_000, 60, 7, form="F", variants=(SESQUI,)),
    Corner(1500, 1500, 33, dtype="f4", variants=(KL,)),
    Corner(800, 700, 200),
    Corner(150, 12_000, 64, form="F"),
    Corner(3000, 800, 7, 0.05, variants=(KL,)),
    Corner(1_000_000, 5000, 7, 0.0001, "csr"),
    Corner(3000, 3000, 33, 0.01, "csc", "f4", variants=(KL, {**PENALISED, "alpha_W": 1e-5})),
    Corner(1000, 40_000, 2, 0.002, "csr", has_heavy_rows=True, variants=(KL,)),
    Corner(4000, 2500, 200, 0.01, "csr"),
    Corner(1200, 600, 64, 0.3, "csr", "f4", variants=(SESQUI,)),
]


def generate(corner: Corner) -> Any:
    """Noisy counts from twice as many components as are asked for, of falling size."""
    random = np.random.default_rng(corner.rows + corner.k)
    (n, m), rank = corner[:2], 2 * corner.k
    W = random.gamma(0.4, 1, (n, rank)) / np.sqrt(1 + np.arange(rank))
    H = random.gamma(0.4, 1, (rank, m))
    if corner.density == 1:
        X = (W @ H * random.gamma(20, 0.05, (n, m)) + 0.01).astype(corner.dtype)
    else:
        draws = np.ceil(corner.density * n * m * W.sum(axis=0) / W.sum()).astype(int)
        rows, columns = (
            np.concatenate(
                [
                    random.choice(len(p), size, p=p / p.sum())
                    for p, size in zip(side, draws, strict=True)
                ]
            )
            for side in (W.T, H)
        )
        if corner.has_heavy_rows:
            rows = np.append(rows, np.repeat(np.arange(3), m))
            columns = np.append(columns, np.tile(np.arange(m), 3))
        cells = rows.astype(np.int32), columns.astype(np.int32)
        X = sp.csr_array((np.ones(len(rows), corner.dtype), cells), shape=(n, m))
    if corner.form in ("csr", "csc"):
        return X.asformat(corner.form)
    X = X.toarray() if sp.issparse(X) else X
    return (
        pd.DataFrame(X).rename(columns=str)
        if corner.form == "frame"
        else np.asarray(X, order=corner.form)
    )


def seconds(call: Callable[[], object]) -> float:
    """The best of up to five runs, fewer for a slow call."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < 0.08:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


#: A method's name, with our call and the peer's.
Race = tuple[str, Callable[[], object], Callable[[], object]]


def fitted_methods(name: str, ours: Any, theirs: Any, X: Any) -> Iterator[Race]:
    yield f"{name}.transform", lambda: ours.transform(X), lambda: theirs.transform(X)
    scores = ours.transform(X[:2000]).astype(ours.components_.dtype)
    if name in ("NMF", "PCA"):
        yield (
            f"{name}.inverse_transform",
            lambda: ours.inverse_transform(scores),
            lambda: theirs.inverse_transform(scores),
        )


def nmf_races(X: Any, k: int, variant: dict[str, Any]) -> Iterator[Race]:
    name = "NMF" + "".join(f" {key}={value}" for key, value in variant.items())
    settings = {"random_state": 0, **variant}
    solver = "mu" if "beta_loss" in variant else "cd"
    theirs = peer.NMF(k, solver=solver, tol=0, max_iter=4, init="random", **settings)
    iterations = int(np.clip(BUDGET * 4 / seconds(lambda: theirs.fit(X)), 20, 200))
    theirs.set_params(max_iter=iterations, init=None).fit(X)
    ours = rankfold.NMF(k, tol=0, max_iter=iterations, **settings).fit(X)
    is_equal = ours.loss_curve_ <= 1.001 * theirs.reconstruction_err_
    ours.set_params(max_iter=int(np.argmax(is_equal)) + 1 if is_equal.any() else iterations)
    note = "" if is_equal.any() else " (error not reached)"
    yield (
        f"{name}.fit_transform{note}",
        lambda: ours.fit_transform(X),
        lambda: theirs.fit_transform(X),
    )
    # The peer's defaults decide how well it solves W, within the same budget.
    theirs.set_params(tol=1e-4)
    ours.components_ = theirs.components_
    yield from fitted_methods(name, ours, theirs, X)


def linear_races(X: Any, k: int) -> Iterator[Race]:
    for name in ("TruncatedSVD", "PCA"):
        ours, theirs = (getattr(library, name)(k, random_state=0) for library in (rankfold, peer))
        yield f"{name}.fit", lambda o=ours: o.fit(X), lambda t=theirs: t.fit(X)
        yield from fitted_methods(name, ours, theirs, X)
    if not sp.issparse(X) and X.shape[1] <= 2000:
        yield "PCA.score_samples", lambda: ours.score_samples(X), lambda: theirs.score_samples(X)


def stream_races(X: Any, k: int) -> Iterator[Race]:
    rows = X[: max(k, 4_000_000 // X.shape[1] // (4 if sp.issparse(X) else 1))][:50_000]
    ours, theirs = rankfold.OjaPCA(k, max_iter=1), peer.IncrementalPCA(k, batch_size=max(256, k))
    yield "OjaPCA.fit", lambda: ours.fit(rows), lambda: theirs.fit(rows)


def races(corner: Corner) -> Iterator[Race]:
    X = generate(corner)
    for variant in ({}, *corner.variants):
        yield from nmf_races(X, corner.k, variant)
    yield from linear_races(X, corner.k)
    yield from stream_races(X, corner.k)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int)
    parser.add_argument("--only", nargs="*", default=[""], help="corners whose names hold these")
    parser.add_argument("--worst", type=int, default=1000, help="how many rows to print")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    results = []
    with threadpool_limits(arguments.threads):
        for corner in (c for c in CORNERS if any(text in str(c) for text in arguments.only)):
            for method, ours, theirs in races(corner):
                their_time = seconds(theirs)
                # The peer's BLAS threads spin for a while, and would take our cores.
                time.sleep(0.11 if their_time > 1e-3 and arguments.threads != 1 else 0)
                results.append((str(corner), method, seconds(ours), their_time))
    print("| matrix | method | rankfold | scikit-learn | speed-up |\n|---|---|---|---|---|")
    for corner, method, mine, other in sorted(results, key=lambda r: r[3] / r[2])[
        : arguments.worst
    ]:
        times = f"{1e3 * mine:.2f} ms | {1e3 * other:.2f} ms"
        print(f"| {corner} | {method} | {times} | {other / mine:.1f}x |")
    ratios = np.array([other / mine for *_, mine, other in results])
    print(f"\n{len(ratios)} timings; median speed-up {np.median(ratios):.1f}x")


if __name__ == "__main__":
    main()
