"""Measure how well NMF predicts cells that it never saw.

    python benches/missing.py faces.npz --components 24 --hidden 0.3

The matrix is dense: a .npy file, or a .npz file with an array "X". The error on the hidden cells
is set beside that of a fit that saw them, and that of filling them with their columns' means.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from scipy.special import kl_div
from sklearn.exceptions import ConvergenceWarning

from rankfold import NMF

LOSSES = {"frobenius": lambda x, y: (x - y) ** 2 / 2, "kullback-leibler": kl_div}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("matrix", type=Path)
    parser.add_argument("--components", type=int, default=24)
    parser.add_argument("--hidden", type=float, default=0.3, help="the share of cells to hide")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    loaded = np.load(options.matrix)
    X = np.asarray(loaded["X"] if options.matrix.suffix == ".npz" else loaded, dtype=np.float64)
    is_hidden = np.random.default_rng(options.seed).random(X.shape) < options.hidden
    holed = np.where(is_hidden, np.nan, X)
    inputs = {
        "saw every cell": (X, None),
        '`missing="nan"`': (holed, "nan"),
        "filled with column means": (np.where(is_hidden, np.nanmean(holed, axis=0), X), None),
    }
    # The table shows the iterations.
    warnings.simplefilter("ignore", ConvergenceWarning)
    print("| loss | fit | iterations | error on the hidden cells | above the first |")
    print("|---" * 5 + "|")
    for name, loss in LOSSES.items():
        errors = []
        for label, (seen, missing) in inputs.items():
            model = NMF(
                options.components, beta_loss=name, missing=missing, random_state=options.seed
            )
            fitted = model.inverse_transform(model.fit_transform(seen))
            errors.append(np.sqrt(2 * loss(X[is_hidden], fitted[is_hidden]).mean()))
            excess = errors[-1] / errors[0] - 1
            print(f"| {name} | {label} | {model.n_iter_} | {errors[-1]:.4g} | {excess:.1%} |")


if __name__ == "__main__":
    main()
