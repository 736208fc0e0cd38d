"""scanpy itself, on what the tools write."""

import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest

from annotated_cells import K, sequenced
from rankfold import tl

# scanpy's own warnings, and those of what it calls, are not ours to mend.
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def sc():
    plt.switch_backend("agg")
    yield pytest.importorskip("scanpy")
    plt.close("all")


@pytest.fixture
def cells(sc):
    cells = sequenced(150)
    cells.obs["type"] = np.array(list("TBM"))[cells.obsm["truth"].argmax(axis=1)]
    cells.layers["counts"] = cells.X.copy()
    cells.X = cells.X.multiply(1e4 / cells.X.sum(axis=1)).tocsr()
    sc.pp.log1p(cells)
    sc.pp.highly_variable_genes(cells, n_top_genes=80)
    return cells


@pytest.mark.parametrize("options", [{}, {"scale": True}, {"scale": True, "max_value": 1.2}])
def test_pca_writes_what_scanpy_writes(sc, cells, options):
    theirs = cells.copy()
    if options:
        sc.pp.scale(theirs, max_value=options.get("max_value"))
    sc.pp.pca(theirs)
    tl.pca(cells, **options)
    for ours, expected in (
        (cells.obsm["X_pca"], theirs.obsm["X_pca"]),
        (cells.varm["PCs"], theirs.varm["PCs"]),
        *(
            (cells.uns["pca"][key], theirs.uns["pca"][key])
            for key in ("variance", "variance_ratio")
        ),
    ):
        assert (ours.shape, ours.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(ours, expected, atol=1e-5)
    # Later versions of scanpy record less.
    params = theirs.uns["pca"]["params"]
    assert {name: cells.uns["pca"]["params"][name] for name in params} == params


def test_neighbours_and_plots_work(sc, cells):
    tl.pca(cells, 5, scale=True, max_value=10)
    tl.programs(cells, K, layer="counts", n_runs=2)
    types = cells.obs["type"].to_numpy()
    for key in ("X_pca", "X_programs"):
        sc.pp.neighbors(cells, 10, use_rep=key, method="gauss")
        rows, columns = cells.obsp["distances"].nonzero()
        assert np.mean(types[rows] == types[columns]) > 0.9
    names = cells.uns["programs"]["table"].index
    cells.obs[names] = cells.obsm["X_programs"]
    axes = sc.pl.pca(cells, color=[*names, "type"], annotate_var_explained=True, show=False)
    assert axes[0].get_xlabel() == f"PC1 ({cells.uns['pca']['variance_ratio'][0]:.2%})"
    assert len(axes[0].collections[0].get_offsets()) == 150
    for plot in (sc.pl.pca_loadings, sc.pl.pca_variance_ratio):
        plot(cells, show=False)
        assert plt.gcf().axes[0].texts


def test_the_tools_do_not_import_scanpy():
    code = (
        "import sys, rankfold; assert not {'anndata', 'scanpy'} & set(sys.modules);"
        "import anndata, numpy; cells = anndata.AnnData(numpy.eye(3)); rankfold.tl.pca(cells);"
        "rankfold.tl.project(cells, rankfold.tl.programs(cells, 3));"
        "assert 'scanpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
