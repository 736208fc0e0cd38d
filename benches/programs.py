"""Gene programs from raw counts, against cNMF: the same programs, the same markers, and the time.

    python benches/programs.py DATA CNMF_PYTHON [--cache FOLDER]

DATA holds pbmc3k and pbmc_facs, each as NAME.npz with NAME.features.txt. Both sides go from an
.h5ad file to the scores of all genes, with the same number of runs. Each picks its own 2,000 genes.
"""

import argparse
import os
import subprocess
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import anndata
import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.optimize import linear_sum_assignment

import rankfold
from harness import ROUNDS, Call, load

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


def pipeline(path: Path, k: int) -> tuple[Any, Any, float]:
    start = time.process_time()
    cells = anndata.read_h5ad(path)
    model = rankfold.tl.programs(cells, k, n_runs=N_RUNS)
    return cells, model, time.process_time() - start


def cosines(first: Any, second: Any) -> Any:
    first, second = (rows / np.linalg.norm(rows, axis=1)[:, None] for rows in (first, second))
    return first @ second.T


def compare(cells: Any, model: Any, peer: Any) -> None:
    own = pd.DataFrame(model.components_, columns=model.feature_names_in_)
    print(f"  genes in common: {own.columns.isin(peer['genes']).sum()} of {len(peer['genes'])}")
    alike = cosines(peer["programs"], own.reindex(columns=peer["genes"], fill_value=0).to_numpy())
    runs = cosines(peer["programs"], peer["runs"]).reshape(len(alike), N_RUNS, -1).max(axis=2)
    print("  cNMF's program             in its runs  cosine  markers  TPM cosine")
    for theirs, ours in zip(*linear_sum_assignment(-alike), strict=True):
        scores = peer["scores"][theirs], cells.varm["programs"][:, ours]
        leading = [np.argsort(-each)[:MARKERS] for each in scores]
        share = np.mean(runs[theirs] >= SAME)
        tpm = cosines(peer["tpm"][[theirs]], cells.varm["programs_tpm"].T[[ours]]).item()
        print(
            f"  {' '.join(cells.var_names[leading[0][:3]]):30.30}{share:8.0%}"
            f"{alike[theirs, ours]:8.3f}{len(np.intersect1d(*leading)):9}{tpm:12.3f}"
            + ("  (not steady)" if share < STEADY_SHARE else "")
        )


def kept_leaders(cells: Any, model: Any) -> list[float]:
    """For each draw of absent genes, the share of cells whose leading program stays the same."""
    leaders, random, shares = cells.obsm["X_programs"].argmax(axis=1), np.random.default_rng(0), []
    for _ in range(DRAWS):
        fewer = cells[:, random.random(cells.n_vars) >= ABSENT].copy()
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            rankfold.tl.project(fewer, model)
        shares.append(np.mean(fewer.obsm["X_programs"].argmax(axis=1) == leaders))
    return shares


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("cnmf_python")
    parser.add_argument("--cache", type=Path, help="keeps cNMF's results, and its times, for reuse")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name, k in RANKS.items():
            counts = Path(scratch, f"{name}.h5ad")
            result = Path(arguments.cache or scratch, f"{name}.npz")
            write_counts(arguments.data, name, counts)
            if not result.exists():
                script = Path(__file__).with_name("programs_cnmf.py")
                command = [arguments.cnmf_python, script, counts, k, N_RUNS, 0, result]
                # It starts a process for each core, and their threads would compete.
                environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
                subprocess.run(list(map(str, command)), check=True, env=environment)
            peer, ours = dict(np.load(result)), Call(pipeline, counts, k)
            for _ in range(ROUNDS):
                ours.run()
            cells, model, cpu_seconds = ours.result
            print(f"{name}, k={k}, {N_RUNS} runs")
            for clock, theirs, own in (
                ("wall", peer["seconds"], ours.seconds),
                ("CPU", peer["cpu_seconds"], cpu_seconds),
            ):
                print(f"  {clock}: cNMF {theirs:.1f} s, ours {own:.2f} s: {theirs / own:.0f} times")
            compare(cells, model, peer)
            kept = kept_leaders(cells, model)
            print(
                f"  with {ABSENT:.0%} of the genes absent, {np.mean(kept):.1%} of the cells keep "
                f"their leading program (at worst {min(kept):.1%} in {DRAWS} draws)"
            )


if __name__ == "__main__":
    main()
