"""Pollution sources from air samples with uncertainties: the best of 20 starts, against ESAT.

    python benches/sources.py FOLDER [--esat PYTHON]

FOLDER holds NAME.npz with the arrays "X" and "uncertainty". PYTHON is an interpreter that has ESAT,
whose starts run in as many processes as ours have threads.
"""

import argparse
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from harness import Call, Row, duration, print_table, race, speed_up
from rankfold import NMF

SITES = ("baltimore", "baton_rouge", "st_louis")
SOURCES, STARTS, THRESHOLD = 6, 20, 4
ESAT = """
import sys, time, numpy as np
from esat.model.batch_sa import BatchSA
given, (k, starts, cores) = np.load(sys.argv[1]), map(int, sys.argv[3:])
X, U = given["X"].astype(float), given["uncertainty"].astype(float)
start = time.perf_counter()
batch = BatchSA(X, U, k, models=starts, cores=cores, verbose=False)
batch.train()
seconds = time.perf_counter() - start
np.savez(sys.argv[2], seconds=seconds, models=[run.W @ run.H for run in batch.results])
"""


def plain(residuals: Any) -> float:
    return float(np.sum(residuals**2))


def robust(residuals: Any) -> float:
    """What ESAT and EPA's PMF report as Q(robust)."""
    return float(np.minimum(residuals**2, THRESHOLD * np.abs(residuals)).sum())


def ours(X: Any, uncertainty: Any, threshold: float | None) -> Any:
    model = NMF(SOURCES, n_init=STARTS, robust=threshold, random_state=0)
    return model.fit_transform(X, entry_weight=uncertainty**-2.0) @ model.components_


def esat(python: str, path: Path) -> tuple[float, Any]:
    """The seconds that its starts took, and each one's model of X."""
    with tempfile.TemporaryDirectory() as folder:
        result, cores = Path(folder, "result.npz"), len(os.sched_getaffinity(0))
        arguments = map(str, (path.resolve(), result, SOURCES, STARTS, cores))
        subprocess.run([python, "-c", ESAT, *arguments], check=True, capture_output=True)
        with np.load(result) as file:
            return float(file["seconds"]), file["models"]


def rows_of(path: Path, python: str | None) -> Iterator[Row]:
    with np.load(path) as file:
        X, uncertainty = file["X"].astype(float), file["uncertainty"].astype(float)
    peer = python and esat(python, path)
    for measure, threshold in ((plain, None), (robust, THRESHOLD)):
        call = Call(ours, X, uncertainty, threshold)
        race([], [call])
        row = {
            "site": path.stem,
            "measure": measure.__name__,
            "Q": f"{measure((X - call.result) / uncertainty):,.0f}",
            "rankfold": duration(call.seconds),
        }
        if peer:
            seconds, models = peer
            row |= {
                "ESAT's Q": f"{min(measure((X - model) / uncertainty) for model in models):,.0f}",
                "ESAT": duration(seconds),
                "speed-up": speed_up(seconds, call.seconds),
            }
        yield row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--esat")
    options = parser.parse_args()
    paths = (options.folder / f"{site}.npz" for site in SITES)
    print_table(row for path in paths for row in rows_of(path, options.esat))


if __name__ == "__main__":
    main()
