"""Find the endmembers of real scenes, with default settings, beside scikit-learn.

    python benches/unmixing.py --data DATA

DATA holds samson.npz and jasper.npz, each with the pixels "X" and the reference "endmembers".
The angle is the mean over the matched endmembers: its median over the seeds, and its range.
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from sklearn import decomposition

import rankfold
from harness import load, timed
from recovery import matched_cosines

MODELS = {
    "MinVolumeNMF": rankfold.MinVolumeNMF,
    "MinVolumeNMF, `average_pure=False`": partial(rankfold.MinVolumeNMF, average_pure=False),
    "MinVolumeNMF, `sum_to_one=True`": partial(rankfold.MinVolumeNMF, sum_to_one=True),
    'NMF, `init="spa"`': partial(rankfold.NMF, init="spa"),
    "NMF": rankfold.NMF,
    "scikit-learn": decomposition.NMF,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--scenes", nargs="+", default=["samson", "jasper"])
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()

    warnings.simplefilter("ignore")
    print("| scene | model | angle | range | on random halves | ms |\n|---|---|---|---|---|---|")
    for name in options.scenes:
        X = load(options.data, name)
        with np.load(options.data / f"{name}.npz") as file:
            reference = file["endmembers"]

        for title, make in MODELS.items():
            angles, seconds = np.empty((2, options.seeds)), []
            for seed in range(options.seeds):
                half = X[np.random.default_rng(seed).random(len(X)) < 0.5]
                for part, rows in enumerate((X, half)):
                    took, model = timed(make(len(reference), random_state=seed).fit, rows)
                    cosines = matched_cosines(reference, model.components_)
                    angles[part, seed] = np.degrees(np.arccos(cosines)).mean()
                    seconds.append(took)
            ranges = " | ".join(f"{each.min():.1f}° to {each.max():.1f}°" for each in angles)
            middle, fastest = np.median(angles[0]), 1000 * min(seconds[::2])
            print(f"| {name} | {title} | {middle:.1f}° | {ranges} | {fastest:.0f} |", flush=True)


if __name__ == "__main__":
    main()
