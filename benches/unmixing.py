"""Find the endmembers of real scenes, with default settings, beside scikit-learn.

    python benches/unmixing.py --data DATA

DATA holds samson.npz and jasper.npz, each with the pixels "X" and the reference "endmembers".
The angle is the mean over the matched endmembers: its median over the seeds, and its range over
random halves of the pixels.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from sklearn import decomposition

import rankfold
from harness import Row, load, print_table
from recovery import matched_cosines

MODELS = {
    "`MinVolumeNMF`": rankfold.MinVolumeNMF,
    "with `average_pure=False`": partial(rankfold.MinVolumeNMF, average_pure=False),
    "`NMF`": rankfold.NMF,
    "scikit-learn": decomposition.NMF,
}


def angles(make: Any, folder: Path, name: str, seeds: int) -> Row:
    X = load(folder, name)
    with np.load(folder / f"{name}.npz") as file:
        reference = file["endmembers"]

    def angle(rows: Any, seed: int) -> float:
        found = make(len(reference), random_state=seed).fit(rows).components_
        return np.degrees(np.arccos(matched_cosines(reference, found))).mean()

    whole = np.median([angle(X, seed) for seed in range(seeds)])
    halves = [
        angle(X[np.random.default_rng(seed).random(len(X)) < 0.5], seed) for seed in range(seeds)
    ]
    return {name: f"{whole:.1f}° ({min(halves):.1f}° to {max(halves):.1f}°)"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--scenes", nargs="+", default=["samson", "jasper"])
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()

    def row(title: str) -> Row:
        figures = {"model": title}
        for name in options.scenes:
            figures |= angles(MODELS[title], options.data, name, options.seeds)
        return figures

    warnings.simplefilter("ignore")
    print_table(map(row, MODELS))


if __name__ == "__main__":
    main()
