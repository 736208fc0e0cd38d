"""Made-up single-cell counts, in each of the forms that an AnnData can hold them."""

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse as sp

N_GENES, K = 120, 3
GENES = [f"{family}{i}" for family in ("T", "B", "M", "HK") for i in range(30)]
_random = np.random.default_rng(0)
#: Each program has 30 genes of its own, and the last 30 are alike in all.
PROGRAMS = (0.05 + np.c_[np.kron(np.eye(K), np.ones(30)), np.ones((K, 30))]) * _random.gamma(
    2, 1, N_GENES
)
PROGRAMS /= PROGRAMS.sum(axis=1, keepdims=True)
FORMS = ["csc", "dense", "integers", "backed", "backed dense", "dask", "dask dense"]


def sequenced(n_cells=300, seed=0, programs=PROGRAMS):
    """`obsm["truth"]` has each cell's shares of the programs."""
    random = np.random.default_rng(seed)
    shares = random.dirichlet([0.15] * K, n_cells)
    counts = random.poisson(random.lognormal(6, 0.4, (n_cells, 1)) * shares @ programs)
    cells = anndata.AnnData(sp.csr_matrix(counts, dtype=float), var=pd.DataFrame(index=GENES))
    cells.obsm["truth"] = shares
    return cells


def in_form(cells, form, folder, monkeypatch):
    """A copy. Files and Dask arrays have several blocks, and no file is held in memory."""
    cells = cells.copy()
    if "dense" in form:
        cells.X = cells.X.toarray()
    if form == "csc":
        cells.X = cells.X.tocsc()
    elif form == "integers":
        cells.X = cells.X.astype(np.uint16)
    elif "dask" in form:
        cells.X = da.from_array(cells.X, chunks=(70, 50), asarray=False)
    elif "backed" in form:
        monkeypatch.setattr("rankfold._sources.stored.BLOCK_ENTRIES", 4000)
        monkeypatch.setattr("rankfold._sources.stored.ENTRIES_PER_COLUMN", 1)
        monkeypatch.setattr("rankfold._sources.derived.KEPT_BYTES", 10**9 * ("dense" in form))
        cells.write_h5ad(folder / "cells.h5ad")
        cells = anndata.read_h5ad(folder / "cells.h5ad", backed="r")
    return cells


def order_of(cells):
    """Which program that was found is each planted one."""
    order = np.nan_to_num(cells.obsm["truth"].T @ cells.obsm["X_programs"]).argmax(axis=1)
    assert sorted(order) == list(range(K))
    return order
