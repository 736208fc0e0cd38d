"""Measure the limits that docs/limits.md states. It needs Linux, and an idle machine.

    python benches/robustness.py interrupt    how long Ctrl-C can wait in each long call
    python benches/robustness.py refuse       how long an impossible request takes to be refused
    python benches/robustness.py growth [DATA]    time and memory, and both at ten times the rows
    python benches/robustness.py huge         a matrix of more than 2**31 non-zeros

DATA is a folder with newsgroups.npz (a SciPy sparse matrix) and indian_pines.npz (a dense "X").
Without it, random matrices stand in. `--only WORD...` keeps the rows that hold one of the words.
"""

import argparse
import ctypes
import mmap
import multiprocessing
import os
import resource
import signal
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import rankfold
from harness import load, timed

KL = {"beta_loss": "kullback-leibler"}
#: Each label's estimator and parameters.
MODELS = {
    "NMF": ("NMF", {}),
    "NMF, KL": ("NMF", KL),
    "NMF, cd": ("NMF", {"solver": "cd"}),
    "NMF, mu KL": ("NMF", {"solver": "mu", **KL}),
    "ConsensusNMF": ("ConsensusNMF", {"n_runs": 4}),
    "OnlineNMF": ("OnlineNMF", {}),
    "OjaPCA": ("OjaPCA", {}),
    "PCA": ("PCA", {}),
    "TruncatedSVD": ("TruncatedSVD", {}),
}
LIBC = ctypes.CDLL(None, use_errno=True)
MAP_FIXED = 0x10


def make(label, k, **parameters):
    name, own = MODELS[label]
    model = getattr(rankfold, name)(k, random_state=0, **own)
    return model.set_params(**{n: v for n, v in parameters.items() if n in model.get_params()})


def chosen(labels, options):
    return [label for label in labels if not options.only or any(w in label for w in options.only)]


def in_child(function):
    """The result of `function` in a forked process, whose memory and limits are its own."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(function()))
    child.start()
    sender.close()
    try:
        return receiver.recv()
    finally:
        child.join()


def status(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(1024 * int(line.split()[1]) for line in lines if line.startswith(field))


def cap(n_bytes):
    resource.setrlimit(resource.RLIMIT_AS, (int(n_bytes), resource.RLIM_INFINITY))


def random_rows(rows, columns, per_row, seed=0):
    """Counts with `per_row` sorted entries in each row."""
    rng, stride = np.random.default_rng(seed), columns // per_row
    offsets = (stride * rng.random((rows, per_row), np.float32) ** 2).astype(np.int32)
    indices = np.minimum(offsets, stride - 1) + stride * np.arange(per_row, dtype=np.int32)
    data = rng.integers(1, 5, rows * per_row).astype(np.float64)
    indptr = np.arange(rows + 1, dtype=np.int32) * per_row
    return sp.csr_array((data, indices.ravel(), indptr), shape=(rows, columns))


def longest_wait(call, seconds):
    """The longest time in which `call` ran no signal handler, plus the time it takes to stop."""
    beats, is_running = [time.perf_counter()], True

    def beat(*_):
        nonlocal is_running
        if is_running:
            beats.append(time.perf_counter())
            if beats[-1] - beats[0] > seconds:
                is_running = False
                raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, beat)
    signal.setitimer(signal.ITIMER_REAL, 0.002, 0.002)
    try:
        call()
        is_running = False
        return np.diff([*beats, time.perf_counter()]).max()
    except KeyboardInterrupt:
        return np.diff(beats).max() + time.perf_counter() - beats[-1]


def interrupt(options):
    dense = np.random.default_rng(0).random((100_000, 500))
    calls = {}
    for kind, X in {"dense": dense, "sparse": random_rows(200_000, 30_000, 100)}.items():
        for label in MODELS:
            calls[f"{label}: fit, {kind}"] = partial(make(label, 40).fit, X)
        for label in ("NMF", "NMF, KL", "PCA"):
            model = make(label, 40, max_iter=2, tol=0.1).fit(X[:500])
            calls[f"{label}: transform, {kind}"] = partial(model.transform, X)
            calls[f"{label}: score, {kind}"] = partial(model.score, X)
        calls[f"select_rank, {kind}"] = partial(rankfold.select_rank, X, [10, 20])
    for label in ("NMF", "PCA"):
        model = make(label, 200, max_iter=1).fit(dense[:500])
        scores = np.ones((200_000, 200))
        calls[f"{label}: inverse_transform"] = partial(model.inverse_transform, scores)
    calls["PCA: all components"] = partial(make("PCA", None).fit, dense.reshape(-1, 2000)[:4000])
    calls["input: integers"] = partial(make("PCA", 2).fit, np.ones((200_000, 1000), np.int8))
    calls["input: COO"] = partial(make("PCA", 2).fit, X.T.tocoo())
    calls["input: CSC"] = partial(make("PCA", 2).fit, X.T)
    print("| call | longest wait |\n|---|---|")
    for label in chosen(calls, options):
        wait = in_child(partial(longest_wait, calls[label], options.seconds))
        print(f"| {label} | {1e3 * wait:.0f} ms |", flush=True)


def time_to_refuse(model, X):
    cap(2 << 30)
    start = time.perf_counter()
    try:
        model.fit_transform(X)
    except (ValueError, MemoryError):
        return time.perf_counter() - start
    return np.inf


def refuse(options):
    def nearly_empty(rows, columns):
        return sp.coo_array(([1.0, 2.0], ([0, rows - 1], [0, columns - 1])), (rows, columns))

    requests = {
        "9 × 10¹⁰, k = 4": (nearly_empty(9, 10**10), 4),
        "9 × 10⁹, k = 4": (nearly_empty(9, 10**9), 4),
        "9 × 10⁷, k = 4": (nearly_empty(9, 10**7), 4),
        "10⁹ × 9, k = 4": (nearly_empty(10**9, 9), 4),
        "10⁵ × 10⁵, k = 10⁵": (nearly_empty(10**5, 10**5), 10**5),
        "60 × 25, k = 10⁹": (np.ones((60, 25)), 10**9),
    }
    print("| request | slowest refusal | by |\n|---|---|---|")
    for request, (X, k) in requests.items():
        seconds, label = max(
            (in_child(partial(time_to_refuse, make(label, k), X)), label)
            for label in chosen(MODELS, options)
        )
        print(f"| {request} | {1e3 * seconds:.1f} ms | {label} |", flush=True)


def cost_of_fit(label, X, k):
    """The seconds of one iteration or pass, and the most bytes that a fit adds to X."""
    LIBC.malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    count, runs = 1 if hasattr(make(label, k), "partial_fit") else 8, []
    while len(runs) < 2 or (sum(runs) < 1 and len(runs) < 10):
        model = make(label, k, max_iter=count, tol=0)
        runs.append(timed(partial(model.fit, X))[0])
    # The exact solvers count no iterations. Repeating the rows leaves the spectrum as it was.
    return min(runs) / getattr(model, "n_iter_", 1), status("VmHWM") - before


def workloads(folder):
    if folder is None:
        yield "sparse", random_rows(18_000, 25_000, 100), 20
        yield "dense", np.random.default_rng(0).random((21_000, 200)), 16
    else:
        yield "newsgroups", load(folder, "newsgroups"), 20
        yield "indian_pines", load(folder, "indian_pines"), 16


def size_of(X):
    return X.data.nbytes + X.indices.nbytes + X.indptr.nbytes if sp.issparse(X) else X.nbytes


def growth(options):
    for name, X, k in workloads(options.data):
        tall = sp.vstack([X] * 10, format="csr") if sp.issparse(X) else np.tile(X, (10, 1))
        print(f"\n{name}: {X.shape}, k = {k}, {size_of(X) / 1e6:.0f} MB")
        print("| fit | time | at 10× | memory beyond X | at 10× | as a multiple of X at 10× |")
        print("|---|---|---|---|---|---|")
        for row in chosen([f"{label} on {name}" for label in MODELS], options):
            label = row.partition(" on ")[0]
            (short, less), (long, more) = (
                in_child(partial(cost_of_fit, label, rows, k)) for rows in (X, tall)
            )
            print(
                f"| {label} | {1e3 * short:.1f} ms | {long / short:.1f}× | {less / 1e6:.0f} MB "
                f"| {more / less:.1f}× | {more / size_of(tall):.2f} |",
                flush=True,
            )


def repeated(tile, count, last):
    """`count` times `tile` and then `last`, as one array that takes the memory of the two."""
    whole = np.frombuffer(mmap.mmap(-1, (count + 1) * tile.nbytes), tile.dtype)
    whole[-tile.size :] = last
    file = os.memfd_create("tile")
    os.write(file, tile.tobytes())
    for position in range(count):
        place = ctypes.c_void_p(whole.ctypes.data + position * tile.nbytes)
        flags, size = mmap.MAP_SHARED | MAP_FIXED, ctypes.c_size_t(tile.nbytes)
        LIBC.mmap(place, size, mmap.PROT_READ, flags, file, ctypes.c_long(0))
    return whole


def error_of_fit(label, X, last, exact):
    """That of the first singular value, or one minus the cosine with the last rows' component."""
    model = make(label, 1, max_iter=1 if hasattr(make(label, 1), "partial_fit") else 3).fit(X)
    if hasattr(model, "singular_values_"):
        return abs(model.singular_values_[0] / exact[hasattr(model, "mean_")] - 1)
    best = make(label, 1).fit(last).components_[0]
    return (
        1
        - best @ model.components_[0] / np.linalg.norm([best, model.components_[0]], axis=1).prod()
    )


def error_of_transform(label, X, last, exact):
    model = make(label, 1).fit(last)
    expected = model.transform(last)
    return np.abs(model.transform(X)[-len(expected) :] - expected).max() / np.abs(expected).max()


def within(gigabytes, call):
    cap(status("VmSize") + 1e9 * gigabytes)
    try:
        seconds, error = timed(call)
    except MemoryError:
        return f"needs more than {gigabytes} GB |"
    return f"{seconds:.1f} s | {error:.0e}"


def huge(options):
    rows, columns, per_row, count = 1 << 14, 2048, 256, options.tiles
    tile, last = (random_rows(rows, columns, per_row, seed).astype("f4") for seed in (0, 1))
    # The entries past 2**31 outweigh all the others, so no result can be right without them.
    last.data *= 100
    X = sp.csr_array(((count + 1) * rows, columns), dtype="f4")
    X.data = repeated(tile.data, count, last.data)
    X.indices = repeated(tile.indices, count, last.indices)
    X.indptr = np.arange(X.shape[0] + 1, dtype=np.int64) * per_row
    parts = [(count, tile.toarray().astype("f8")), (1, last.toarray().astype("f8"))]
    gram = sum(weight * part.T @ part for weight, part in parts)
    sums = sum(weight * part.sum(axis=0) for weight, part in parts)
    exact = [
        np.linalg.eigvalsh(gram - c * np.outer(sums, sums))[-1] ** 0.5 for c in (0, 1 / X.shape[0])
    ]
    del parts
    print(f"{X.shape[0]:,} × {columns:,}, with {len(X.data):,} non-zeros")
    calls = {
        f"{label}: {method}": partial(error, label, X, last, exact)
        for label in MODELS
        for method, error in (("fit", error_of_fit), ("transform", error_of_transform))
    }
    print("| call | time | relative error |\n|---|---|---|")
    for label in chosen(calls, options):
        print(
            f"| {label} | {in_child(partial(within, options.gigabytes, calls[label]))} |",
            flush=True,
        )


def main():
    parts = {part.__name__: part for part in (interrupt, refuse, growth, huge)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", nargs="?", type=Path)
    parser.add_argument("--only", nargs="+", metavar="WORD")
    parser.add_argument("--seconds", type=float, default=1.0, help="when to interrupt a call")
    parser.add_argument("--tiles", type=int, default=512, help="of 2**22 entries each, in `huge`")
    parser.add_argument("--gigabytes", type=float, default=19, help="the most that `huge` may take")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    parts[options.part](options)


if __name__ == "__main__":
    main()
