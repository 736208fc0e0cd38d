"""How well NMF predicts a hidden tenth of real ratings, with its prior and without.

    python benches/ratings.py DATA

DATA holds movietweetings.npz. Each figure is a root mean square error, over users and films that
the fit never saw too.
"""

import argparse
import warnings
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning

from harness import load, print_table
from rankfold import NMF

HIDDEN, RANKS = 0.1, (2, 10, 20)
#: The ridges that are tried for the users' biases and for the items'.
RIDGES = (1, 2, 3, 5, 10)


def by_biases(seen: Any, hidden: Any, ridges: tuple[float, ...]) -> Any:
    """The mean plus a bias for each row and each column, by alternating ridge regressions."""
    at, centred = (seen.row, seen.col), seen.data - seen.data.mean()
    found = [np.zeros(size) for size in seen.shape]
    for side in (0, 1) * 15:
        residuals, size = centred - found[1 - side][at[1 - side]], seen.shape[side]
        counts = np.bincount(at[side], minlength=size)
        found[side] = np.bincount(at[side], residuals, size) / (counts + ridges[side])
    return seen.data.mean() + found[0][hidden.row] + found[1][hidden.col]


def by_nmf(seen: Any, hidden: Any, k: int, prior: str | None) -> Any:
    model = NMF(k, missing="unstored", prior=prior, random_state=0)
    return model.predict_entries(model.fit_transform(seen), hidden.row, hidden.col)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    R = load(parser.parse_args().data, "movietweetings").tocoo()
    is_hidden = np.random.default_rng(0).random(R.nnz) < HIDDEN
    seen, hidden = (
        sp.coo_array((R.data[own], (R.row[own], R.col[own])), shape=R.shape)
        for own in (~is_hidden, is_hidden)
    )

    def error(predicted: Any) -> float:
        return float(np.sqrt(np.mean((predicted - hidden.data) ** 2)))

    warnings.simplefilter("ignore", ConvergenceWarning)
    biases = min(error(by_biases(seen, hidden, pair)) for pair in product(RIDGES, RIDGES))
    print_table(
        {
            "k": k,
            "default": f"{error(by_nmf(seen, hidden, k, 'auto')):.4g}",
            "`prior=None`": f"{error(by_nmf(seen, hidden, k, None)):.4g}",
            "biases": f"{biases:.4g}",
        }
        for k in RANKS
    )


if __name__ == "__main__":
    main()
