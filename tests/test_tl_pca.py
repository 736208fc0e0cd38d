"""`tl.pca`, against a naive formula. test_tl_scanpy.py has scanpy itself."""

import tracemalloc

import anndata
import numpy as np
import pytest
import scipy.sparse as sp

from annotated_cells import FORMS, in_form, sequenced
from rankfold import tl

CELLS = sequenced()
CELLS.X = CELLS.X.multiply(np.arange(120) != 7).tocsr()
CELLS.var["highly_variable"] = np.arange(120) % 4 > 0


def naive(X, k, scale=False, max_value=np.inf):
    Z = X.toarray() - X.toarray().mean(axis=0)
    if scale:
        deviation = Z.std(axis=0, ddof=1)
        Z = np.clip(Z / np.where(deviation > 0, deviation, 1), -max_value, max_value)
    U, values, V = np.linalg.svd(Z - Z.mean(axis=0), full_matrices=False)
    signs = np.sign(V[np.arange(k), np.abs(V[:k]).argmax(axis=1)])
    return U[:, :k] * values[:k] * signs, V[:k].T * signs, values**2 / (len(Z) - 1)


@pytest.mark.parametrize("form", ["csr", *FORMS])
# The last clips the zeros too.
@pytest.mark.parametrize("options", [{}, {"scale": True}, {"scale": True, "max_value": 0.9}])
def test_every_form_gives_the_naive_result(form, options, tmp_path, monkeypatch):
    cells, mask = in_form(CELLS, form, tmp_path, monkeypatch), CELLS.var["highly_variable"].values
    tl.pca(cells, 4, **options)
    scores, loadings, variances = naive(CELLS.X[:, mask], 4, **options)
    np.testing.assert_allclose(cells.obsm["X_pca"], scores, atol=1e-4)
    np.testing.assert_allclose(cells.varm["PCs"][mask], loadings, atol=1e-6)
    np.testing.assert_array_equal(cells.varm["PCs"][~mask], 0)
    np.testing.assert_allclose(cells.uns["pca"]["variance"], variances[:4])
    np.testing.assert_allclose(cells.uns["pca"]["variance_ratio"], variances[:4] / variances.sum())


@pytest.mark.parametrize("form", ["csr", "backed", "dask"])
def test_some_cells_and_genes(form, tmp_path, monkeypatch):
    cells = in_form(CELLS, form, tmp_path, monkeypatch)
    cells.obs["good"], genes = np.arange(300) % 3 > 0, np.arange(120) < 50
    tl.pca(cells, 3, True, mask_obs="good", mask_var=genes, key_added="own")
    good = cells.obs["good"].values
    expected = naive(CELLS.X[good][:, genes], 3, True)[0]
    np.testing.assert_allclose(cells.obsm["own"][good], expected, atol=1e-4)
    assert np.isnan(cells.obsm["own"][~good]).all()
    assert list(cells.varm) == list(cells.uns) == ["own"]


def test_a_layer_of_a_view_and_all_the_genes(tmp_path):
    whole = anndata.AnnData(var=CELLS.var, obs=CELLS.obs, layers={"logs": CELLS.X.log1p()})
    view = whole[:40]
    with pytest.warns(anndata.ImplicitModificationWarning):
        tl.pca(view, scale=True, max_value=10, layer="logs", mask_var=None)
    assert view.obsm["X_pca"].shape == (40, 39)
    expected = naive(CELLS.X.log1p()[:40], 39, True, 10)[0]
    np.testing.assert_allclose(view.obsm["X_pca"], expected, atol=1e-4)
    assert not whole.obsm
    assert (view.layers["logs"] != CELLS.X.log1p()[:40]).nnz == 0
    view.write_h5ad(tmp_path / "view.h5ad")


def test_sparse_data_stays_sparse():
    X = sp.random(5000, 4000, density=0.002, format="csr", random_state=np.random.default_rng(0))
    cells = anndata.AnnData(X)
    tracemalloc.start()
    tl.pca(cells, 2, scale=True, max_value=0.01, tol=0.1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5000 * 4000 / 2


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"max_value": 10}, ValueError, "needs scale=True"),
        ({"n_comps": 91}, ValueError, "300 cells and 90 genes"),
        ({"n_comps": 0}, ValueError, "'n_comps' parameter of pca"),
        ({"layer": "counts"}, KeyError, "no layer 'counts'"),
        ({"mask_var": "hvg"}, KeyError, "has 'highly_variable'. Got 'hvg'"),
        ({"mask_var": ["T0", "T1"]}, ValueError, "var_names.isin"),
        ({"mask_var": CELLS.var["highly_variable"][::-1]}, ValueError, "Reindex"),
        ({"mask_obs": np.zeros(300, bool)}, ValueError, "False everywhere"),
        ({"key_added": "a/b"}, ValueError, "without a slash"),
    ],
)
def test_a_bad_call_says_why_and_writes_nothing(options, error, message):
    cells = CELLS.copy()
    with pytest.raises(error, match=message):
        tl.pca(cells, **options)
    assert (list(cells.obsm), list(cells.varm), list(cells.uns)) == (["truth"], [], [])


def test_what_is_no_whole_anndata_is_refused(tmp_path, monkeypatch):
    with pytest.raises(TypeError, match="works on an AnnData"):
        tl.pca(CELLS.X)
    with pytest.raises(ValueError, match="mask_obs"):
        tl.pca(in_form(CELLS, "backed", tmp_path, monkeypatch)[:50])
    with pytest.raises(ValueError, match="NaN at row 1, column 0"):
        tl.pca(anndata.AnnData(np.array([[1, 2], [np.nan, 3], [0, 1]])), scale=True, max_value=1)


@pytest.mark.parametrize("form", ["dense", "backed", "dask"])
def test_a_bad_value_is_placed_among_all_the_cells_and_genes(form, tmp_path, monkeypatch):
    cells = CELLS.copy()
    X = cells.X.toarray().astype(float)
    X[31, 9] = np.nan
    cells.X = sp.csr_matrix(X)
    cells, mask = in_form(cells, form, tmp_path, monkeypatch), np.arange(len(X)) % 2 == 1
    for tool, options in ((tl.pca, {}), (tl.pca, {"scale": True}), (tl.programs, {})):
        with pytest.raises(ValueError, match=r"adata\.X holds NaN at row 31, column 9\."):
            tool(cells, 2, mask_obs=mask, **options)


def test_n_components_is_not_silently_overridden():
    with pytest.raises(ValueError, match="n_comps, not n_components"):
        tl.pca(CELLS.copy(), n_components=2)
