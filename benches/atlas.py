"""The default calls on an atlas of 200,000 cells, in this build and in another.

    python benches/atlas.py DATA CACHE [--other COMMAND] [--atlas NAME...] [--job NAME...]

DATA holds pbmc_facs.npz. A row of an atlas is the sum of two random cells of it, thinned. Each
atlas is made once, and kept in CACHE as NAME.npz. COMMAND starts a Python that has the other build.
Each call has a process of its own, so that its peak memory is its own. It needs Linux.
"""

import argparse
import json
import math
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

import anndata
import numpy as np
import scipy.sparse as sp

import rankfold
from harness import FROBENIUS, KL, Row, duration, load, nmf_error, print_table, speed_up, timed

#: Rows that are made, or judged, together.
BLOCK_ROWS = 10_000
#: A rare program adds Poisson counts of this mean to these columns, in every so many rows.
RARE_MEAN, RARE_COLUMNS, RARE_PERIOD = 6, slice(600, 1800, 10), 1000


class Atlas(NamedTuple):
    rows: int = 200_000
    #: Of the genes, ranked by the cells that express them.
    genes: slice = slice(200, 2200)
    #: The chance that a count is kept.
    chance: float = 0.5
    has_rare_program: bool = False


ATLASES = {
    "plain": Atlas(),
    "all-genes": Atlas(genes=slice(None)),
    "5-percent": Atlas(chance=0.118),
    "million": Atlas(rows=1_000_000),
    "rare": Atlas(has_rare_program=True),
}


class Job(NamedTuple):
    estimator: str
    parameters: dict[str, Any]
    is_log: bool = True
    rows: int | None = None
    #: For a gzip .h5ad: "backed", or "loaded" to read it first, within the time.
    file: str | None = None


NMF, PCA = Job("NMF", {"n_components": 20}), Job("PCA", {"n_components": 50})
JOBS = {
    "nmf": NMF,
    "kl": Job("NMF", {"n_components": 20, "beta_loss": KL}, is_log=False),
    "pca": PCA,
    "svd": PCA._replace(estimator="TruncatedSVD"),
    "consensus": Job("ConsensusNMF", {"n_components": 20, "scale": "std"}, False, 50_000),
    "nmf-loaded": NMF._replace(file="loaded"),
    "nmf-backed": NMF._replace(file="backed"),
    "pca-loaded": PCA._replace(file="loaded"),
    "pca-backed": PCA._replace(file="backed"),
}


def make(atlas: Atlas, cells: Any) -> Any:
    ranked = np.argsort(-np.bincount(cells.indices, minlength=cells.shape[1]), kind="stable")
    cells = cells[:, np.sort(ranked[atlas.genes])].astype(np.int32)
    random = np.random.default_rng(0)

    def block() -> Any:
        first, second = random.integers(cells.shape[0], size=(2, BLOCK_ROWS))
        counts = cells[first] + cells[second]
        counts.data = random.binomial(counts.data, atlas.chance).astype(np.float32)
        if atlas.has_rare_program:
            added = np.zeros(counts.shape, np.float32)
            carriers = added[RARE_PERIOD // 3 :: RARE_PERIOD, RARE_COLUMNS]
            carriers += random.poisson(RARE_MEAN, carriers.shape)
            counts += sp.csr_array(added)
        counts.eliminate_zeros()
        counts.sort_indices()
        return counts

    return sp.vstack([block() for _ in range(atlas.rows // BLOCK_ROWS)], format="csr")


def cached(name: str, data: Path, cache: Path) -> Path:
    path = cache / f"{name}.npz"
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(".part.npz")
        sp.save_npz(unfinished, make(ATLASES[name], load(data, "pbmc_facs")), compressed=False)
        unfinished.rename(path)
    return path


def matrix(path: Path, job: Job) -> Any:
    X = sp.csr_matrix(sp.load_npz(path))
    X = X if job.rows is None else X[: job.rows]
    if job.is_log:
        np.log1p(X.data, out=X.data)
    return X


def gzip_file(path: Path, job: Job) -> Path:
    file = path.with_name(f"{path.stem}-{job.rows or 'all'}-log.h5ad")
    if not file.exists():
        unfinished = file.with_suffix(".part.h5ad")
        anndata.AnnData(matrix(path, job)).write_h5ad(unfinished, compression="gzip")
        unfinished.rename(file)
    return file


def error(X: Any, model: Any, scores: Any, job: Job) -> float:
    """Of the approximation that the returned factors make, computed by neither build."""
    H, loss = model.components_.astype(np.float64), job.parameters.get("beta_loss", FROBENIUS)
    W = scores.astype(np.float64)
    if getattr(model, "scale_", None) is not None:
        # The fit's objective is in the scaled columns.
        X = X @ sp.diags_array(1 / np.where(model.scale_ > 0, model.scale_, 1))
    if job.estimator == "PCA":
        W, H = np.column_stack([W, np.ones(len(W))]), np.vstack([H, model.mean_])
    blocks = [slice(start, start + BLOCK_ROWS) for start in range(0, len(W), BLOCK_ROWS)]
    return math.hypot(*(nmf_error(X[rows].astype(np.float64), W[rows], H, loss) for rows in blocks))


def rare_match(H: Any) -> float:
    """The greatest cosine between a component and the rare program."""
    on_program = H[:, RARE_COLUMNS]
    cosines = on_program.sum(axis=1) / np.linalg.norm(H, axis=1) / math.sqrt(on_program.shape[1])
    return float(np.nanmax(np.abs(cosines)))


def resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])


def measure(path: Path, job: Job, threads: int | None) -> dict[str, float]:
    """One call, in this process."""
    model = getattr(rankfold, job.estimator)(**job.parameters, random_state=0, n_threads=threads)
    X = None if job.file else matrix(path, job)
    file = job.file and gzip_file(path, job)

    def call() -> Any:
        if not file:
            return model.fit_transform(X)
        backed = "r" if job.file == "backed" else None
        return model.fit_transform(anndata.read_h5ad(file, backed=backed))

    # Resets the peak to what is resident now.
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    seconds, scores = timed(call)
    peak = resident("VmHWM") - before
    X = matrix(path, job) if X is None else X
    return {
        "seconds": seconds,
        "memory": peak / (X.data.nbytes + X.indices.nbytes + X.indptr.nbytes),
        "error": error(X, model, scores, job),
        "rare": rare_match(model.components_),
    }


def row_of(atlas: str, name: str, options: argparse.Namespace) -> Row:
    path, job = cached(atlas, options.data, options.cache), JOBS[name]
    job = job._replace(rows=options.rows or job.rows)
    if job.file:
        gzip_file(path, job)
    builds = {"this": [sys.executable]}
    if options.other:
        builds["other"] = shlex.split(options.other)
    task = json.dumps([str(path), job, options.threads])
    runs: dict[str, list[dict[str, float]]] = {build: [] for build in builds}
    for _ in range(options.rounds):
        for build, command in builds.items():
            answer = subprocess.check_output([*command, __file__, "--measure", task])
            runs[build].append(json.loads(answer))
    best = {build: min(own, key=lambda run: run["seconds"]) for build, own in runs.items()}
    this, other = best["this"], best.get("other")
    row = {"atlas": atlas, "job": name, "time": duration(this["seconds"])}
    row["peak beyond X"] = f"{this['memory']:.2f} X"
    if other:
        row |= {
            "the other's time": duration(other["seconds"]),
            "its peak": f"{other['memory']:.2f} X",
            "speed-up": speed_up(other["seconds"], this["seconds"]),
            "error": f"{this['error'] / other['error'] - 1:+.3%}",
        }
    if "rare" in options.atlas:
        row["rare program's cosine"] = f"{this['rare']:.2f}" if atlas == "rare" else ""
    return row


def main() -> None:
    if sys.argv[1:2] == ["--measure"]:
        path, job, threads = json.loads(sys.argv[2])
        print(json.dumps(measure(Path(path), Job(*job), threads)))
        return
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--other", help="the command of a Python with the build to compare with")
    parser.add_argument("--atlas", nargs="+", choices=ATLASES, default=["plain"])
    parser.add_argument("--job", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--rows", type=int, help="use only the first rows")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--rounds", type=int, default=1, help="the best of this many counts")
    options = parser.parse_args()
    print_table(row_of(atlas, job, options) for atlas in options.atlas for job in options.job)


if __name__ == "__main__":
    main()
