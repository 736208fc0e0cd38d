"""cNMF's whole pipeline on one file of counts. `programs.py` runs it under cNMF's interpreter."""

import contextlib
import io
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from cnmf import cNMF, load_df_from_npz

#: What cNMF's tutorial on blood cells uses.
DENSITY_THRESHOLD = 0.1


def cpu_time() -> float:
    """Of this process and its workers."""
    return sum(os.times()[:4])


def main(counts: str, k: int, n_runs: int, seed: int, result: str) -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        start, cpu_start = time.perf_counter(), cpu_time()
        peer = cNMF(output_dir=folder, name="peer")
        peer.prepare(counts, components=[k], n_iter=n_runs, seed=seed)
        peer.factorize_multi_process(os.cpu_count())
        peer.combine()
        peer.consensus(k, density_threshold=DENSITY_THRESHOLD, show_clustering=False)
        seconds, cpu_seconds = time.perf_counter() - start, cpu_time() - cpu_start

        def read(name: str) -> np.ndarray:
            path = peer.paths[name] % (k, str(DENSITY_THRESHOLD).replace(".", "_"))
            return load_df_from_npz(path).to_numpy(float)

        np.savez(
            result,
            seconds=seconds,
            cpu_seconds=cpu_seconds,
            genes=Path(peer.paths["nmf_genes_list"]).read_text().split("\n"),
            runs=load_df_from_npz(peer.paths["merged_spectra"] % k).to_numpy(float),
            programs=read("consensus_spectra"),
            usages=read("consensus_usages"),
            scores=read("gene_spectra_score"),
            tpm=read("gene_spectra_tpm"),
        )


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:5]), sys.argv[5])
