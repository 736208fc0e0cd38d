"""Gene programs from raw counts, against cNMF: the same programs, the same markers, and the time.

    python benches/programs.py DATA CNMF_PYTHON [--cache FOLDER]

DATA holds pbmc3k and pbmc_facs, each as NAME.npz with NAME.features.txt. Both sides go from an
.h5ad file to the scores of all genes, with the same number of runs. Each picks its own 2,000 genes.
The table is of the programs that cNMF finds steadily. Each program's figures go to stderr.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.optimize import linear_sum_assignment

import rankfold
from harness import Call, Row, duration, load, print_table, race, speed_up

RANKS = {"pbmc3k": 7, "pbmc_facs": 10}
N_RUNS = 20
MARKERS = 50
#: cNMF finds a program steadily if this share of its runs have it, at this cosine.
STEADY_SHARE, SAME = 0.8, 0.95
ABSENT, DRAWS = 0.15, 10


def write_counts(folder: Path, name: str, path: Path) -> None:
    X = sp.csr_matrix(load(folder, name), dtype=np.float32)
    genes = pd.Index((folder / f"{name}.features.txt").read_text().splitlines())
    var = pd.DataFrame(index=anndata.utils.make_index_unique(genes))
    anndata.AnnData(X, var=var)[:, X.getnnz(axis=0) >= 3].copy().write_h5ad(path)


def pipeline(path: Path, k: int) -> tuple[Any, Any]:
    cells = anndata.read_h5ad(path)
    return cells, rankfold.tl.programs(cells, k, n_runs=N_RUNS)


def cosines(first: Any, second: Any) -> Any:
    first, second = (rows / np.linalg.norm(rows, axis=1)[:, None] for rows in (first, second))
    return first @ second.T


def agreement(cells: Any, model: Any, peer: Any) -> Row:
    own = pd.DataFrame(model.components_, columns=model.feature_names_in_)
    alike = cosines(peer["programs"], own.reindex(columns=peer["genes"], fill_value=0).to_numpy())
    runs = cosines(peer["programs"], peer["runs"]).reshape(len(alike), N_RUNS, -1).max(axis=2)
    steady = []
    for theirs, ours in zip(*linear_sum_assignment(-alike), strict=True):
        scores = peer["scores"][theirs], cells.varm["programs"][:, ours]
        leading = [np.argsort(-each)[:MARKERS] for each in scores]
        share, markers = np.mean(runs[theirs] >= SAME), len(np.intersect1d(*leading))
        tpm = cosines(peer["tpm"][[theirs]], cells.varm["programs_tpm"].T[[ours]]).item()
        print(
            f"{' '.join(cells.var_names[leading[0][:3]])}: in {share:.0%} of cNMF's runs, cosine "
            f"{alike[theirs, ours]:.3f}, in TPM {tpm:.3f}, {markers} markers",
            file=sys.stderr,
        )
        if share >= STEADY_SHARE:
            steady.append((alike[theirs, ours], markers))
    cosine, markers = np.min(steady, axis=0)
    return {
        "steady programs": len(steady),
        "least cosine": f"{cosine:.3f}",
        f"fewest markers, of {MARKERS}": int(markers),
    }


def kept_leaders(cells: Any, model: Any) -> list[float]:
    """For each draw of absent genes, the share of cells whose leading program stays the same."""
    leaders, random, shares = cells.obsm["X_programs"].argmax(axis=1), np.random.default_rng(0), []
    for _ in range(DRAWS):
        fewer = cells[:, random.random(cells.n_vars) >= ABSENT].copy()
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            rankfold.tl.project(fewer, model)
        shares.append(np.mean(fewer.obsm["X_programs"].argmax(axis=1) == leaders))
    return shares


def row_of(name: str, scratch: str, arguments: argparse.Namespace) -> Row:
    k, counts = RANKS[name], Path(scratch, f"{name}.h5ad")
    result = Path(arguments.cache or scratch, f"{name}.npz")
    write_counts(arguments.data, name, counts)
    if not result.exists():
        script = Path(__file__).with_name("programs_cnmf.py")
        command = [arguments.cnmf_python, script, counts, k, N_RUNS, 0, result]
        # It starts a process for each core, and their threads would compete.
        environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        subprocess.run(list(map(str, command)), check=True, env=environment)
    peer, ours = dict(np.load(result)), Call(pipeline, counts, k)
    race([], [ours])
    return {
        "data": f"{name}, k={k}",
        "cNMF": duration(peer["seconds"]),
        "rankfold": duration(ours.seconds),
        "speed-up": speed_up(peer["seconds"], ours.seconds),
        **agreement(*ours.result, peer),
        "kept": f"{np.mean(kept_leaders(*ours.result)):.1%}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cnmf_python")
    parser.add_argument("--cache", type=Path, help="keeps cNMF's results, and its times, for reuse")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print_table([row_of(name, scratch, arguments) for name in RANKS])


if __name__ == "__main__":
    main()
