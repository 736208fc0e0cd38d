"""Every public method against scikit-learn's, on generated matrices that nothing was tuned to.

    python benches/corners.py [--threads 1] [--only TEXT...] [--method TEXT...] [--worst 10]

RANKFOLD_SIMD=avx2 forces that instruction set; OPENBLAS_CORETYPE=Haswell does so for the peer.
An NMF fit is timed to within 0.1% of the peer's error, as in compare.py. To keep the run short,
the peer gets fewer iterations than its default on large inputs, which is in its favour, and the
streaming estimators get the first rows only.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
import sklearn.decomposition as peer
from sklearn.base import clone
from sklearn.utils import gen_batches
from threadpoolctl import threadpool_limits

import rankfold
from compare import QUITS_WITHIN
from harness import SPIN, Call, drawn_entries, nmf_error, timed

#: An error within this share of the peer's counts as equal.
EQUAL = 1e-3

#: Seconds of the peer's time that one NMF call may take, roughly; and one with its defaults.
BUDGET, DEFAULT_BUDGET = 0.25, 1.5
#: A call is run up to this many times, until it has had this many seconds.
MOST_RUNS, ENOUGH = 5, 0.08
#: The rows in a batch of a stream, and the most rows in all.
BATCH_ROWS, STREAM_ROWS = 256, 50_000
#: The passes that MiniBatchNMF's `fit` makes, and those that OnlineNMF tries to match it with.
PEER_PASSES, OUR_PASSES = 10, (1, 2, 3, 5, 10)
#: The most entries in a dense array that a method returns, or that the peer makes of a stream.
MOST_ENTRIES = 4_000_000
#: Singular values with a larger relative error are not of our quality.
EXACT = 1e-4
#: The aim is twice the peer's speed wherever the peer takes more seconds than this.
NOTICEABLE = 0.01

PRODUCT, INEXACT, UNREACHED = "one product", "inexact peer", "error not reached"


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
        rows, columns = drawn_entries(W, H, draws, random)
        if corner.has_heavy_rows:
            rows = np.append(rows, np.repeat(np.arange(3), m))
            columns = np.append(columns, np.tile(np.arange(m), 3))
        entries = rows.astype(np.int32), columns.astype(np.int32)
        X = sp.csr_array((np.ones(len(rows), corner.dtype), entries), shape=(n, m))
    if corner.form in ("csr", "csc"):
        return X.asformat(corner.form)
    X = X.toarray() if sp.issparse(X) else X
    return (
        pd.DataFrame(X).rename(columns=str)
        if corner.form == "frame"
        else np.asarray(X, order=corner.form)
    )


class Race(NamedTuple):
    ours: Call
    theirs: Call
    note: str = ""


#: Methods by name, each with what sets up its race, so that one left out costs nothing. Those
#: that call NumPy's BLAS on our side come last: its threads would rob the calls that follow.
Entries = Iterator[tuple[str, Callable[[], Race | None]]]


def same_call(models: Callable[[], Sequence[Any]], method: str, *X: Any, note: str = "") -> Race:
    ours, theirs = (Call(getattr(model, method), *X) for model in models())
    return Race(ours, theirs, note)


def inverse_race(models: Callable[[], Sequence[Any]], X: Any) -> Race:
    scores = models()[0].transform(X[: min(2000, MOST_ENTRIES // X.shape[1])])
    return same_call(models, "inverse_transform", scores, note=PRODUCT)


def altered(model: Any, **parameters: Any) -> Any:
    return clone(model).set_params(**parameters)


def in_double(X: Any) -> Any:
    return sp.csr_array(X, dtype=np.float64) if sp.issparse(X) else np.asarray(X, np.float64)


def nmf_entries(X: Any, k: int, variant: dict[str, Any]) -> Entries:
    name = "NMF" + "".join(f" {key}={value}" for key, value in variant.items())
    solver = "mu" if "beta_loss" in variant else "cd"
    settings = {"random_state": 0, "tol": 0, **variant}
    ours, theirs = rankfold.NMF(k, **settings), peer.NMF(k, solver=solver, **settings)

    @cache
    def pace() -> float:
        return timed(altered(theirs, max_iter=4, init="random").fit, X)[0] / 4

    def iterations(budget: float = BUDGET) -> int:
        return int(np.clip(budget / pace(), 20, 200))

    @cache
    def their_fit() -> Call:
        """It stands for the peer's `fit` too, which only calls `fit_transform`."""
        return Call(theirs.set_params(max_iter=iterations()).fit_transform, X).run()

    @cache
    def models() -> tuple[Any, Any]:
        """With the same components. The peer's default `tol` decides how well it solves W."""
        their_fit()
        ours.set_params(max_iter=iterations()).fit(X).components_ = theirs.components_
        return ours, copy(theirs).set_params(tol=1e-4)

    @cache
    def their_transform() -> Call:
        return Call(models()[1].transform, X)

    def to_equal_error(method: str) -> Race:
        is_equal = models()[0].loss_curve_ <= (1 + EQUAL) * theirs.reconstruction_err_
        model = altered(ours, max_iter=np.argmax(is_equal) + 1) if is_equal.any() else clone(ours)
        return Race(Call(getattr(model, method), X), their_fit(), UNREACHED * (not is_equal.any()))

    def replayed_fit(replayed: str) -> Race:
        same = {"solver": replayed, "max_iter": iterations()}
        other = Call(altered(theirs, **same).fit_transform, X)
        mine = Call(altered(ours, **same).fit_transform, X)
        return Race(mine, their_fit() if replayed == solver else other)

    def replayed_transform() -> Race:
        fitted = models()[1]
        model = rankfold.NMF.from_components(
            fitted.components_, solver=solver, max_iter=fitted.max_iter, **variant
        )
        return Race(Call(model.transform, X), their_transform())

    def default_call() -> Race:
        limit = iterations(DEFAULT_BUDGET)
        pair = [library.NMF(k, random_state=0, max_iter=limit) for library in (rankfold, peer)]
        mine, other = (Call(model.fit_transform, X).run() for model in pair)
        if pair[1].n_iter_ <= QUITS_WITHIN:
            other = Call(pair[1].set_params(tol=0).fit_transform, X).run()
        excess = pair[0].reconstruction_err_ / pair[1].reconstruction_err_ - 1
        return Race(mine, other, f"max_iter={limit}, our error {excess:+.2%}")

    for method in ("fit", "fit_transform"):
        yield f"{name}.{method}", partial(to_equal_error, method)
    yield f"{name}.transform", lambda: Race(Call(models()[0].transform, X), their_transform())
    yield f"{name} solver={solver}.fit_transform", partial(replayed_fit, solver)
    yield f"{name} solver={solver}.transform", replayed_transform
    if not variant:
        yield "NMF solver=mu.fit_transform", partial(replayed_fit, "mu")
        yield "NMF default call.fit_transform", default_call
        yield "NMF.inverse_transform", partial(inverse_race, models, X)


def linear_entries(X: Any, k: int, name: str, solver_parameter: str) -> Entries:
    ours, theirs = (getattr(library, name)(k, random_state=0) for library in (rankfold, peer))

    def solved_by(solver: str, model: Any) -> Any:
        return altered(model, **{solver_parameter: solver})

    @cache
    def their_fit() -> Call:
        return Call(theirs.fit, X).run()

    @cache
    def models() -> tuple[Any, Any]:
        return ours.fit(X), their_fit().result

    @cache
    def their_error() -> float:
        exact = solved_by("arpack", ours).fit(in_double(X)).singular_values_
        return float(np.abs(their_fit().result.singular_values_ / exact - 1).max())

    def default_fit(method: str) -> Race:
        mine, other = (Call(getattr(clone(model), method), X) for model in (ours, theirs))
        note = f"{INEXACT if their_error() > EXACT else 'peer'} off by {their_error():.0e}"
        return Race(mine, their_fit() if method == "fit" else other, note)

    def exact_fit() -> Race | None:
        if their_error() <= EXACT:
            return None
        return Race(Call(clone(ours).fit, X), Call(solved_by("arpack", theirs).fit, X))

    def replayed_fit() -> Race:
        return same_call(lambda: [solved_by("randomized", m) for m in (ours, theirs)], "fit", X)

    for method in ("fit", "fit_transform"):
        yield f"{name}.{method}", partial(default_fit, method)
    yield f"{name}.fit against ARPACK", exact_fit
    # The peer's PCA takes sparse input neither under "randomized" nor to score it.
    if name != "PCA" or not sp.issparse(X):
        yield f"{name} {solver_parameter}=randomized.fit", replayed_fit
    yield f"{name}.transform", partial(same_call, models, "transform", X, note=PRODUCT)
    if name == "PCA":
        if not sp.issparse(X) and X.shape[1] ** 2 <= MOST_ENTRIES:
            for method in ("score_samples", "score"):
                yield f"PCA.{method}", partial(same_call, models, method, X)
        yield from covariance_entries(name, models, X.shape[1])
    yield f"{name}.inverse_transform", partial(inverse_race, models, X)


def covariance_entries(name: str, models: Callable[[], Sequence[Any]], columns: int) -> Entries:
    if columns**2 <= MOST_ENTRIES:
        yield f"{name}.get_covariance", partial(same_call, models, "get_covariance", note=PRODUCT)
        yield f"{name}.get_precision", partial(same_call, models, "get_precision")


def batches_of(X: Any, k: int) -> list[Any]:
    return [X[rows] for rows in gen_batches(X.shape[0], max(BATCH_ROWS, k), min_batch_size=k)]


def streamed(model: Any, batches: list[Any]) -> Any:
    """The components of a new model after these batches. Ours learns its last rows when read."""
    model = clone(model)
    needs_dense = isinstance(model, peer.IncrementalPCA) and sp.issparse(batches[0])
    for batch in batches:
        model.partial_fit(batch.toarray() if needs_dense else batch)
    return model.components_


def oja_entries(X: Any, k: int) -> Entries:
    X = X[: min(max(k, MOST_ENTRIES // X.shape[1] // (4 if sp.issparse(X) else 1)), STREAM_ROWS)]
    pair = rankfold.OjaPCA(k, max_iter=1), peer.IncrementalPCA(k, batch_size=max(BATCH_ROWS, k))
    models = cache(lambda: [clone(model).fit(X) for model in pair])

    def partial_fit() -> Race:
        ours, theirs = (Call(streamed, model, batches_of(X, k)) for model in pair)
        return Race(ours, theirs)

    for method in ("fit", "fit_transform"):
        yield f"OjaPCA.{method}", partial(same_call, lambda: pair, method, X)
    yield "OjaPCA.partial_fit", partial_fit
    note = "" if sp.issparse(X) else PRODUCT
    yield "OjaPCA.transform", partial(same_call, models, "transform", X, note=note)
    yield from covariance_entries("OjaPCA", models, X.shape[1])
    yield "OjaPCA.inverse_transform", partial(inverse_race, models, X)


def online_entries(X: Any, k: int) -> Entries:
    X = X[:STREAM_ROWS]
    ours = rankfold.OnlineNMF(k, tol=0, random_state=0)
    theirs = peer.MiniBatchNMF(
        k, max_iter=PEER_PASSES, tol=0, max_no_improvement=None, random_state=0
    )

    def error(components: Any) -> float:
        """With the best weights, so that it judges the components alone."""
        rows, H = in_double(X), in_double(components)
        return nmf_error(rows, rankfold.NMF.from_components(H).transform(rows), H)

    def fewest_passes(learn: Callable[[int], Any], their_components: Any) -> tuple[int, str]:
        target = error(their_components)
        for passes in OUR_PASSES:
            if (excess := error(learn(passes)) / target - 1) <= EQUAL:
                return passes, f"passes: {passes}"
        return OUR_PASSES[-1], f"{UNREACHED}: {excess:+.2%} after {OUR_PASSES[-1]} passes"

    @cache
    def their_fit() -> Call:
        """It stands for the peer's `fit` too, which only calls `fit_transform`."""
        return Call(theirs.fit_transform, X).run()

    @cache
    def matched_fit() -> tuple[int, str]:
        their_fit()
        return fewest_passes(
            lambda passes: altered(ours, max_iter=passes).fit(X).components_, theirs.components_
        )

    def to_equal_error(method: str) -> Race:
        passes, note = matched_fit()
        return Race(Call(getattr(altered(ours, max_iter=passes), method), X), their_fit(), note)

    def partial_fit() -> Race:
        batches = batches_of(X, k)
        other = Call(streamed, altered(theirs, tol=1e-4), batches).run()
        passes, note = fewest_passes(lambda count: streamed(ours, count * batches), other.result)
        return Race(Call(streamed, ours, passes * batches), other, note)

    @cache
    def models() -> tuple[Any, Any]:
        their_fit()
        model = altered(ours, max_iter=1).fit(X)
        model.components_ = theirs.components_
        return model, copy(theirs).set_params(tol=1e-4)

    for method in ("fit", "fit_transform"):
        yield f"OnlineNMF.{method}", partial(to_equal_error, method)
    yield "OnlineNMF.partial_fit", partial_fit
    yield "OnlineNMF.transform", partial(same_call, models, "transform", X)
    yield "OnlineNMF.inverse_transform", partial(inverse_race, models, X)


class Row(NamedTuple):
    corner: Corner
    method: str
    ours: float
    theirs: float
    note: str

    @property
    def speed_up(self) -> float:
        return self.theirs / self.ours

    def __str__(self) -> str:
        times = f"{1e3 * self.ours:.2f} ms | {1e3 * self.theirs:.2f} ms | {self.speed_up:.2f}x"
        return f"| {self.corner} | {self.method} | {times} | {self.note} |"


def best_seconds(call: Call, least_runs: int = 1) -> float:
    while call.runs < least_runs or (call.runs < MOST_RUNS and call.runs * call.seconds < ENOUGH):
        call.run()
    return call.seconds


def matches(name: object, texts: list[str]) -> bool:
    return any(text in str(name) for text in texts)


def rows_of(corner: Corner, methods: list[str]) -> Iterator[Row]:
    X, k = generate(corner), corner.k
    for entries in (
        *(nmf_entries(X, k, variant) for variant in ({}, *corner.variants)),
        linear_entries(X, k, "TruncatedSVD", "algorithm"),
        linear_entries(X, k, "PCA", "svd_solver"),
        oja_entries(X, k),
        online_entries(X, k),
    ):
        races = {
            name: race for name, set_up in entries if matches(name, methods) and (race := set_up())
        }
        their_times = {name: best_seconds(race.theirs) for name, race in races.items()}
        time.sleep(SPIN if races else 0)
        for name, (ours, _, note) in races.items():
            # A run made while setting up may have shared the cores with the peer's threads.
            yield Row(corner, name, best_seconds(ours, ours.runs + 1), their_times[name], note)


def summary(rows: list[Row]) -> Iterator[str]:
    yield f"{len(rows)} timings; median speed-up {np.median([r.speed_up for r in rows]):.1f}x"

    def counted(misses: list[Row], among: list[Row]) -> str:
        inexact = sum(INEXACT in row.note for row in misses)
        return f"{len(misses)} of {len(among)} ({inexact} against an {INEXACT})"

    products = [row for row in rows if row.note == PRODUCT]
    others = [row for row in rows if row.note != PRODUCT]
    long = [row for row in others if row.theirs > NOTICEABLE]
    slower = sum(row.speed_up < 1 for row in products)
    yield f"{PRODUCT} on both sides, and left aside below: {len(products)}, of them {slower} slower"
    yield f"slower than the peer: {counted([r for r in others if r.speed_up < 1], others)}"
    under = counted([row for row in long if row.speed_up < 2], long)
    yield f"under 2x, where the peer takes over {1e3 * NOTICEABLE:g} ms: {under}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int)
    parser.add_argument("--only", nargs="+", default=[""], help="corners whose names hold these")
    parser.add_argument("--method", nargs="+", default=[""], help="methods whose names hold these")
    parser.add_argument("--worst", type=int, help="how many rows to print")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    corners = [corner for corner in CORNERS if matches(corner, options.only)]
    with threadpool_limits(options.threads):
        rows = [row for corner in corners for row in rows_of(corner, options.method)]
    if not rows:
        parser.error("nothing matches --only and --method")
    print("| matrix | method | rankfold | scikit-learn | speed-up | note |\n" + "|---" * 6 + "|")
    print(*sorted(rows, key=lambda row: row.speed_up)[: options.worst], sep="\n")
    print("", *summary(rows), sep="\n")


if __name__ == "__main__":
    main()
