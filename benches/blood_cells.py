"""Draw the README's picture: the gene programs of sorted blood cells.

    python benches/blood_cells.py DATA docs/blood-cells.png

DATA holds pbmc_facs.npz, with pbmc_facs.features.txt and pbmc_facs.labels.txt. The cells are from
Zheng et al. 2017 and 10x Genomics. Their labels only order the picture.
"""

import argparse
from pathlib import Path

import anndata
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import rankfold
from harness import load

N_PROGRAMS, MARKERS = 7, 3
#: The sorted populations, by a word of their labels. All the others are T cells.
TYPES = {"CD19+": "B cells", "CD14+": "monocytes", "CD34+": "CD34+ cells", "CD56+": "NK cells"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("picture", type=Path)
    options = parser.parse_args()
    genes, labels = (
        (options.data / f"pbmc_facs.{part}.txt").read_text().splitlines()
        for part in ("features", "labels")
    )
    var = pd.DataFrame(index=anndata.utils.make_index_unique(pd.Index(genes)))
    cells = anndata.AnnData(load(options.data, "pbmc_facs"), var=var)
    rankfold.tl.programs(cells, N_PROGRAMS)

    shares, types = cells.obsm["X_programs"], [TYPES.get(x.split()[0], "T cells") for x in labels]
    names, groups, sizes = np.unique(types, return_inverse=True, return_counts=True)
    order = np.lexsort((-shares.max(axis=1), shares.argmax(axis=1), groups))
    markers = [", ".join(var.index[np.argsort(-z)[:MARKERS]]) for z in cells.varm["programs"].T]

    figure, ax = plt.subplots(figsize=(8.5, 3.2), layout="constrained")
    ax.stackplot(np.arange(len(order)), shares[order].T, labels=markers, step="mid", linewidth=0)
    ax.vlines(sizes.cumsum()[:-1], 0, 1, color="white", linewidth=2)
    ax.set_xticks(sizes.cumsum() - sizes / 2, names)
    ax.set(xlim=(0, len(order)), ylim=(0, 1), yticks=[0, 0.5, 1], ylabel="share of the cell")
    figure.legend(
        title="leading genes of each program", loc="outside lower center", ncols=3, frameon=False
    )
    figure.savefig(options.picture, dpi=100)


if __name__ == "__main__":
    main()
