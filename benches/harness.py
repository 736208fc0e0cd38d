"""What the benchmarks share: the matrices, the clock, NMF's error and the tables."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

FROBENIUS, KL, IS = "frobenius", "kullback-leibler", "itakura-saito"
ROUNDS = 3
#: A peer that takes more seconds than this is run only once.
LONG = 5.0
#: After a call, BLAS threads spin for less than this many seconds, and would rob the next call.
SPIN = 0.2

#: The rows, the columns and, if it is sparse, the stored entries of each real matrix.
SHAPES = {
    "newsgroups": (18_774, 55_911, 2_429_942),
    "pbmc_facs": (3_774, 16_791, 2_702_861),
    "nips": (2_483, 14_036, 1_304_438),
    "movietweetings": (16_554, 10_506, 99_988),
    "indian_pines": (21_025, 200, None),
    "olivetti": (400, 4_096, None),
    "music_stft": (2_645, 513, None),
    "speech_stft": (1_956, 513, None),
}
STAND_IN_RANK = 40

#: A row of a table, by heading.
Row = dict[str, Any]


class Workload(NamedTuple):
    name: str
    k: int
    #: None for a job other than NMF.
    loss: str | None = None
    is_log: bool = False

    def __str__(self) -> str:
        return f"{self.name}{' log' * self.is_log}, k={self.k}"

    @property
    def is_sparse(self) -> bool:
        return SHAPES[self.name][2] is not None

    def prepare(self, X: Any) -> Any:
        if self.is_log:
            return X.log1p()
        # This loss is undefined at zero.
        return X + 1e-6 if self.loss == IS else X


def load(folder: Path, name: str) -> Any:
    """NAME.npz in float64: as `scipy.sparse.save_npz` writes it, or with a dense array "X"."""
    path = folder / f"{name}.npz"
    with np.load(path) as file:
        if "X" in file:
            return np.ascontiguousarray(file["X"], dtype=np.float64)
    return sp.csr_array(sp.load_npz(path), dtype=np.float64)


@cache
def stand_in(name: str, size: float) -> Any:
    """A noisy mixture of parts, as dense as the real matrix, and `size` times as tall and wide."""
    *shape, stored = SHAPES[name]
    rows, columns = (max(round(size * length), 2 * STAND_IN_RANK) for length in shape)
    random = np.random.default_rng(list(name.encode()))
    W = random.gamma(0.3, 1, (rows, STAND_IN_RANK)) / np.arange(1, STAND_IN_RANK + 1) ** 0.5
    H = random.gamma(0.3, 1, (STAND_IN_RANK, columns)) * random.lognormal(0, 1, columns)
    if stored is None:
        return W @ H * random.gamma(20, 1 / 20, (rows, columns))
    mass = W.sum(axis=0) * H.sum(axis=1)
    draws = random.multinomial(round(stored * rows * columns / math.prod(shape)), mass / mass.sum())
    entries = drawn_entries(W, H, draws, random)
    return sp.csr_array((np.ones(draws.sum()), entries), shape=(rows, columns))


def drawn_entries(W: Any, H: Any, draws: Any, random: np.random.Generator) -> tuple[Any, ...]:
    """The rows and columns of `draws[a]` counts from each part a of W H, which is not formed."""
    return tuple(
        np.concatenate(
            [random.choice(len(p), n, p=p / p.sum()) for p, n in zip(parts, draws, strict=True)]
        ).astype(np.int32)
        for parts in (W.T, H)
    )


def nmf_error(X: Any, W: Any, H: Any, loss: str = FROBENIUS) -> float:
    """sqrt(2 * divergence), computed by neither library."""
    if loss == FROBENIUS:
        if not sp.issparse(X):
            return float(np.linalg.norm(X - W @ H))
        cross, square = np.sum((X @ H.T) * W), np.sum((W.T @ W) * (H @ H.T))
        return math.sqrt(X.data @ X.data - 2 * cross + square)
    if sp.issparse(X):
        values, rows = X.data, np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))
        fitted = sum(w[rows] * h[X.indices] for w, h in zip(W.T.copy(), H.copy(), strict=True))
    else:
        values, fitted = X[X > 0], (W @ H)[X > 0]
    # An entry that a model holds to be impossible would make its error infinite.
    ratios = values / np.maximum(fitted, np.finfo(np.float32).eps)
    if loss == IS:
        return math.sqrt(2 * np.sum(ratios - np.log(ratios) - 1))
    return math.sqrt(2 * (values @ np.log(ratios) - values.sum() + W.sum(axis=0) @ H.sum(axis=1)))


def timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result


class Call:
    """A call, with the time and the result of its fastest run."""

    def __init__(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> None:
        self.function = partial(function, *arguments, **options)
        self.seconds, self.runs = math.inf, 0
        self.result: Any = None

    def run(self) -> "Call":
        seconds, result = timed(self.function)
        if seconds < self.seconds:
            self.seconds, self.result = seconds, result
        self.runs += 1
        return self


def race(peers: Sequence[Call], ours: Sequence[Call], long: float = LONG) -> None:
    """Run the calls in turn. A run that a peer has already made counts as its first."""
    for turn in range(ROUNDS):
        due = [peer for peer in peers if peer.runs == turn and (not turn or peer.seconds <= long)]
        for peer in due:
            peer.run()
        if ours and (due or not turn):
            time.sleep(SPIN)
        for call in ours:
            call.run()


def digits(value: float, count: int) -> str:
    """At least `count` significant digits, with no exponent."""
    exponent = int(f"{value:.{count - 1}e}".partition("e")[2])
    return f"{value:,.{max(count - 1 - exponent, 0)}f}"


def duration(seconds: float) -> str:
    return f"{digits(seconds, 3)} s" if seconds >= 1 else f"{digits(1e3 * seconds, 3)} ms"


def speed_up(theirs: float, ours: float) -> str:
    return f"{digits(theirs / ours, 2)}x"


def print_table(rows: Iterable[Row]) -> None:
    """As Markdown, each row as it comes. The first row gives the headings."""
    for number, row in enumerate(rows):
        if not number:
            print("|", " | ".join(row), "|\n" + "|---" * len(row) + "|")
        print("|", " | ".join(map(str, row.values())), "|", flush=True)
    print()
