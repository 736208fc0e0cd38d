"""Measure fits from a file and on a cluster, on generated counts like those of single cells.

    python benches/scaling.py memory nmf    # peak memory of a fit from a 4 GB .h5ad file
    python benches/scaling.py memory pca
    python benches/scaling.py passes        # a pass from a file against one in memory
    python benches/scaling.py workers       # two one-thread workers against two threads
    python benches/scaling.py traffic       # the bytes and the delay of an iteration on a cluster

Files go to a temporary folder (TMPDIR says where) and are deleted. It needs Linux or macOS.
"""

import argparse
import io
import re
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext, redirect_stdout
from functools import cache
from itertools import pairwise
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
import scipy.sparse as sp

from harness import FROBENIUS, KL, timed
from rankfold import NMF, PCA

COLUMNS, TOPICS = 20_000, 30
#: The matrix is one tile of this many rows, repeated. Each row stores about 1,000 entries.
TILE_ROWS, DRAWS = 4000, 1350
THREADS = 2
LOSSES = (FROBENIUS, KL)


@cache
def tile(rows=TILE_ROWS):
    """Counts from a topic model, as float32 values with int32 indices: 8 bytes an entry."""
    random = np.random.default_rng(0)
    topics = random.lognormal(0, 1.3, COLUMNS) * random.gamma(0.5, 1, (TOPICS, COLUMNS))
    draws = random.multinomial(DRAWS, random.dirichlet(0.6 / np.arange(1, TOPICS + 1), rows))
    row = np.concatenate([np.repeat(np.arange(rows), counts) for counts in draws.T])
    column = np.concatenate(
        [
            random.choice(COLUMNS, count, p=topic / topic.sum())
            for topic, count in zip(topics, draws.sum(axis=0), strict=True)
        ]
    )
    entries = np.ones(len(row), np.float32), (row.astype(np.int32), column.astype(np.int32))
    return sp.csr_matrix(entries, shape=(rows, COLUMNS))


def tiles_in(gigabytes):
    return int(np.ceil(gigabytes * 1e9 / (8 * tile().nnz)))


def write_h5ad(path, gigabytes):
    import anndata
    import h5py
    import pandas as pd

    part, count = tile(), tiles_in(gigabytes)
    obs, var = (
        pd.DataFrame(index=np.arange(length).astype(str)) for length in (count * TILE_ROWS, COLUMNS)
    )
    anndata.AnnData(obs=obs, var=var).write_h5ad(path)
    with h5py.File(path, "a") as file:
        group = file.create_group("X")
        group.attrs.update({"encoding-type": "csr_matrix", "encoding-version": "0.1.0"})
        group.attrs["shape"] = len(obs), COLUMNS
        group["indptr"] = np.append(0, np.cumsum(np.tile(np.diff(part.indptr), count)))
        for name in ("data", "indices"):
            values = getattr(part, name)
            array = group.create_dataset(name, (count * part.nnz,), values.dtype)
            for start in range(0, len(array), part.nnz):
                array[start : start + part.nnz] = values


@contextmanager
def backed_file(gigabytes):
    """A backed AnnData, written by another process so as not to count in this one's memory."""
    import anndata

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "cells.h5ad"
        with ProcessPoolExecutor(1, get_context("spawn")) as writer:
            writer.submit(write_h5ad, path, gigabytes).result()
        adata = anndata.read_h5ad(path, backed="r")
        try:
            entries = len(adata.file["X"]["data"])
            print(f"{path.stat().st_size / 1e9:.2f} GB: shape {adata.shape}, {entries:,} entries")
            yield adata
        finally:
            adata.file.close()


@contextmanager
def two_workers(threads=1):
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 40}
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=threads,
            scheduler_kwargs={"dashboard": False},
            **options,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def dask_tiles(part, count):
    """`count` copies of `part` as a Dask array, each made on a worker."""
    import dask
    import dask.array as da
    from distributed import get_client

    shared = get_client().scatter(part, broadcast=True)
    copies = [dask.delayed(sp.csr_matrix.copy)(shared) for _ in range(count)]
    return da.concatenate([da.from_delayed(each, part.shape, meta=part[:0]) for each in copies])


def per_iteration(X, k, loss, iterations, meter=time.perf_counter):
    """The median rise of `meter` in an iteration of NMF, and the fitted model."""
    readings = []
    model = NMF(k, beta_loss=loss, init="random", max_iter=iterations, tol=0, random_state=0)
    progress = nullcontext(lambda error: readings.append(meter()))
    with patch("rankfold._estimators.nmf.batch.progress_bar", return_value=progress):
        model.set_params(n_threads=THREADS).fit(X)
    return float(np.median(np.diff(readings))), model


def fit_pca(X, k):
    """The seconds that a fit takes, and the passes that its solver reports."""
    with redirect_stdout(io.StringIO()) as report:
        seconds = timed(PCA(k, n_threads=THREADS, random_state=0, verbose=1).fit, X)[0]
    return seconds, int(re.search(r"(\d+) pass", report.getvalue())[1])


def peak_megabytes():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024) / 1e6


def resident_bytes():
    return psutil.Process().memory_info().rss


def memory(options):
    k = options.components or 20
    with backed_file(options.gigabytes or 4) as adata:
        print(f"peak before the fit: {peak_megabytes():.0f} MB")
        if options.estimator == "nmf":
            model = NMF(k, max_iter=options.iterations, tol=0, random_state=0, n_threads=THREADS)
            print(f"NMF({k}), {options.iterations} iterations: {timed(model.fit, adata)[0]:.1f} s")
        else:
            seconds, count = fit_pca(adata, k)
            print(f"PCA({k}), {count} passes: {seconds:.1f} s")
        print(f"peak: {peak_megabytes():.0f} MB")


def read_through(group):
    cuts = [*range(0, len(group["data"]), 1 << 22), None]
    for start, stop in pairwise(cuts):
        for name in ("data", "indices"):
            group[name][start:stop]


def passes(options):
    k = options.components or 20
    with backed_file(options.gigabytes or 0.5) as adata:
        loaded = adata.X.to_memory()
        reading = min(timed(read_through, adata.file["X"])[0] for _ in range(3))
        print(f"reading the file: {reading:.3f} s")

        def report(name, in_memory, on_disk):
            bound = 2 * in_memory + reading
            print(
                f"{name}: {in_memory:.3f} s in memory, {on_disk:.3f} s from the file, "
                f"{on_disk / bound:.2f} of (2 x memory + reading)"
            )

        for loss in LOSSES:
            times = (per_iteration(X, k, loss, options.iterations)[0] for X in (loaded, adata))
            report(f"NMF({k}) iteration, {loss}", *times)
        fits = (fit_pca(X, k) for X in (loaded, adata))
        report(f"PCA({k}) fit over its passes", *(seconds / count for seconds, count in fits))


def workers(options):
    k, count = options.components or 100, 4 * tiles_in((options.gigabytes or 1) / 4)
    arguments = k, options.loss, options.iterations
    entries = count * tile().nnz
    print(f"shape {(count * TILE_ROWS, COLUMNS)}, {entries:,} entries, NMF({k}), {options.loss}")
    with two_workers() as client:
        idle = sum(client.run(resident_bytes).values())
        seconds, model = per_iteration(dask_tiles(sp.vstack([tile()] * 2), count // 2), *arguments)
        growth = 1e6 * sum(client.run(peak_megabytes).values()) - idle
    print(f"two workers: {seconds:.2f} s an iteration, error {model.reconstruction_err_:.2f}")
    print(f"their peak above idle: {growth / 1e9:.2f} GB, {growth / entries:.1f} bytes an entry")
    threaded, model = per_iteration(sp.vstack([tile()] * count, format="csr"), *arguments)
    print(f"two threads: {threaded:.2f} s an iteration, error {model.reconstruction_err_:.2f}")
    print(f"ratio: {seconds / threaded:.2f}")


def traffic(options):
    from rankfold._sources.cluster import ClusterPasses

    def loopback_bytes():
        counters = psutil.net_io_counters(pernic=True)
        return sum(each.bytes_sent for name, each in counters.items() if name.startswith("lo"))

    def measured(passes, request):
        answer = run(passes, request)
        messages.append((len(request), len(answer)))
        return answer

    k, run, iterations = options.components or 20, ClusterPasses.run, max(options.iterations, 15)
    with two_workers(), patch.object(ClusterPasses, "run", measured):
        for loss in LOSSES:
            for count in (2, 16):
                messages, X = [], dask_tiles(tile(500), count)
                moved, _ = per_iteration(X, k, loss, iterations, loopback_bytes)
                request, answer = np.median(messages, axis=0) / 1e6
                print(
                    f"NMF({k}), {loss}, shape {X.shape}: request {request:.2f} MB, sums "
                    f"{answer:.2f} MB, {moved / 1e6:.1f} MB an iteration over loopback"
                )
    for threads in (1, 32):
        with two_workers(threads):
            X = dask_tiles(tile(50)[:, :100], 2 * threads)
            seconds, _ = per_iteration(X, k, "frobenius", iterations)
        print(f"an iteration on {2 * threads} tiny shards: {1e3 * seconds:.0f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    jobs = {job.__name__: job for job in (memory, passes, workers, traffic)}
    parser.add_argument("job", choices=jobs)
    parser.add_argument("estimator", nargs="?", choices=("nmf", "pca"), default="nmf")
    parser.add_argument("--gigabytes", type=float, help="the size of X; each job has a default")
    parser.add_argument("--components", type=int)
    parser.add_argument("--iterations", type=int, default=5)
    parser.add_argument("--loss", choices=LOSSES, default="frobenius", help="for workers")
    options = parser.parse_args()
    jobs[options.job](options)


if __name__ == "__main__":
    main()
