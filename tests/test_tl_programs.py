"""`tl.programs` and `tl.project`, against planted programs and naive formulas."""

import copy

import anndata
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from scipy.optimize import nnls

import rankfold as rf
from annotated_cells import FORMS, GENES, PROGRAMS, K, in_form, order_of, sequenced
from rankfold import tl

OPTIONS = {"n_runs": 2, "n_top_genes": 80}
CELLS = sequenced()
MODEL = tl.programs(CELLS, K, **OPTIONS)


def assert_same_results(cells, expected, atol=1e-6):
    np.testing.assert_allclose(cells.obsm["X_programs"], expected.obsm["X_programs"], atol=atol)
    for key in ("programs", "programs_tpm"):
        size = np.abs(expected.varm[key]).max()
        np.testing.assert_allclose(cells.varm[key], expected.varm[key], atol=atol * size)


def agreement(cells):
    """The mean error of the shares."""
    return np.abs(cells.obsm["X_programs"][:, order_of(cells)] - cells.obsm["truth"]).mean()


def test_the_planted_programs_and_their_markers_are_found():
    assert agreement(CELLS) < 0.04
    np.testing.assert_allclose(CELLS.obsm["X_programs"].sum(axis=1), 1)
    assert not any(gene.startswith("HK") for gene in CELLS.uns["programs"]["genes"])
    table, order = CELLS.uns["programs"]["table"], order_of(CELLS)
    assert [{gene[0] for gene in row.split()} for row in table["markers"].iloc[order]] == [
        {family} for family in "TBM"
    ]
    np.testing.assert_allclose(CELLS.varm["programs_tpm"].T[order] / 1e6, PROGRAMS, 0.15, 0.002)


def test_all_the_genes_are_scored_by_their_definitions():
    X = CELLS.X.toarray()
    tpm = 1e6 * X / X.sum(axis=1, keepdims=True)
    usages = MODEL.transform(CELLS) * MODEL.components_.sum(axis=1)
    scores = np.linalg.lstsq(usages, (tpm - tpm.mean(axis=0)) / tpm.std(axis=0), rcond=None)[0]
    np.testing.assert_allclose(CELLS.varm["programs"], scores.T, atol=1e-9)
    expected = [nnls(CELLS.obsm["X_programs"], gene)[0] for gene in tpm.T]
    np.testing.assert_allclose(CELLS.varm["programs_tpm"], expected, atol=1e-4)


def test_tpm_is_never_negative():
    cells = sequenced(programs=np.where(PROGRAMS > 0.004, PROGRAMS, 0))
    tl.programs(cells, K + 2, max_iter=2000, **OPTIONS)
    X = cells.X.toarray()
    expected = [nnls(cells.obsm["X_programs"], gene)[0] for gene in 1e6 * X.T / X.sum(axis=1)]
    assert np.count_nonzero(np.equal(expected, 0)[X.any(axis=0)]) > 20
    np.testing.assert_allclose(cells.varm["programs_tpm"], expected, atol=1e-3)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same(form, tmp_path, monkeypatch):
    cells = in_form(sequenced(), form, tmp_path, monkeypatch)
    tl.programs(cells, K, **OPTIONS)
    assert_same_results(cells, CELLS, atol=5e-3)
    tl.project(cells, MODEL)
    assert_same_results(cells, CELLS)


def test_the_results_and_the_model_survive_their_files(tmp_path):
    cells = sequenced()
    cells.var["highly_variable"] = np.arange(120) % 3 > 0
    model = tl.programs(cells, K, n_runs=2, random_state=np.random.RandomState(0))
    assert model.feature_names_in_.tolist() == cells.var_names[cells.var.highly_variable].tolist()
    model.save(tmp_path / "model.npz")
    tl.project(cells, rf.load(tmp_path / "model.npz"), key_added="again")
    cells.write_h5ad(tmp_path / "cells.h5ad")
    read = anndata.read_h5ad(tmp_path / "cells.h5ad")
    pd.testing.assert_frame_equal(read.uns["programs"]["table"], cells.uns["programs"]["table"])
    np.testing.assert_allclose(read.obsm["again"], cells.obsm["X_programs"], atol=1e-9)
    np.testing.assert_allclose(read.varm["again_tpm"], cells.varm["programs_tpm"], atol=1e-3)


def test_empty_cells_and_genes_change_nothing_else():
    X = sp.block_diag([CELLS.X, sp.csr_matrix((5, 2))], format="csr")
    cells = anndata.AnnData(X, var=pd.DataFrame(index=[*GENES, "silent", "mute"]))
    tl.project(cells, MODEL)
    assert_same_results(cells[:300, :120], CELLS)
    tl.programs(cells, K, **OPTIONS)
    assert_same_results(cells[:300, :120], CELLS, atol=5e-3)
    assert tl.programs(cells, K, n_runs=2, mask_var=None).n_features_in_ == 120
    for empty in (cells.obsm["X_programs"][300:], *(own[120:] for own in cells.varm.values())):
        np.testing.assert_array_equal(empty, 0)


def test_more_programs_than_the_cells_hold_give_no_nan():
    cells = anndata.AnnData(np.outer([1, 2, 3, 4], [5, 0, 1, 2]))
    tl.programs(cells, 3, n_runs=2)
    np.testing.assert_allclose(cells.varm["programs"], 0)
    fitted = cells.obsm["X_programs"] @ cells.varm["programs_tpm"].T
    np.testing.assert_allclose(fitted, np.tile([625e3, 0, 125e3, 250e3], (4, 1)), rtol=1e-5)


def test_repeated_gene_names():
    cells = sequenced()
    cells.var_names = ["T1", *GENES[1:]]
    model = tl.programs(cells, K, **OPTIONS)
    assert_same_results(cells, CELLS)
    for known in (model, MODEL):
        with pytest.warns(UserWarning, match="repeated: 'T1'"):
            tl.project(cells, known)
        assert agreement(cells) < 0.04
        assert "T1" not in cells.uns["programs"]["genes"]


def test_cells_that_are_masked_take_no_part():
    cells, mask = anndata.concat([sequenced(50, 1), CELLS], index_unique="-"), np.arange(350) >= 50
    tl.programs(cells, K, mask_obs=mask, **OPTIONS)
    assert_same_results(cells[mask], CELLS)
    assert np.isnan(cells.obsm["X_programs"][~mask]).all()


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda X: (X - X.mean(axis=0)) / X.std(axis=0), "holds negative values"),
        (lambda X: np.log1p(1e4 * X / X.sum(axis=1, keepdims=True)), "looks log-transformed"),
        (lambda X: (X + 1e3 * np.eye(*X.shape)) / (X + 1e3 * np.eye(*X.shape)).std(0), "scaled"),
    ],
)
def test_what_is_not_counts_is_pointed_to_the_layer(transform, message):
    cells = sequenced()
    cells.layers["counts"], cells.X = cells.X, transform(cells.X.toarray())
    for call in (lambda: tl.programs(cells, K), lambda: tl.project(cells, MODEL)):
        with pytest.raises(ValueError, match=f"adata.X.*{message}.*layer=.*are 'counts'"):
            call()
    assert not cells.uns
    tl.programs(cells, K, layer="counts", **OPTIONS)
    assert_same_results(cells, CELLS)


def test_scaled_counts_are_told_from_fractional_ones():
    X = np.vstack([sequenced(1000).X.toarray(), 1e3 * np.eye(1, 120)])
    with pytest.raises(ValueError, match=r"looks scaled.*check_values=False"):
        tl.programs(anndata.AnnData(X / X.std(axis=0)), K)
    tl.programs(anndata.AnnData(X / X.std(axis=0)), K, n_runs=2, check_values=False)
    cells = sequenced()
    cells.X *= 0.9
    tl.programs(cells, K, **OPTIONS)
    np.testing.assert_allclose(cells.obsm["X_programs"], CELLS.obsm["X_programs"], atol=1e-3)


def test_bad_counts_are_named():
    with pytest.raises(ValueError, match=r"adata\.X holds NaN at row 0, column 1"):
        tl.programs(anndata.AnnData(np.array([[1, np.nan]])), 1)
    with pytest.raises(ValueError, match="nothing but zeros"):
        tl.programs(anndata.AnnData(sp.csr_matrix((4, 3))), 1)
    with pytest.raises(ValueError, match="only 2 cells and 2 of the chosen genes"):
        tl.programs(anndata.AnnData(np.diag([1, 1, 0, 0])), 3)


def test_absent_genes_are_unknown_and_not_zero():
    new = sequenced(seed=1)[:, :11:-1].copy()
    tl.project(new, MODEL)
    assert agreement(new) < 0.04
    is_absent, H = np.isin(MODEL.feature_names_in_, GENES[:12]), MODEL.components_
    absent = new.uns["programs"]["table"]["absent"]
    np.testing.assert_allclose(absent, (H[:, is_absent] ** 2).sum(axis=1))


def test_too_few_shared_genes():
    with pytest.warns(UserWarning, match="More than 50% is absent of the programs"):
        tl.project(sequenced()[:, 25:].copy(), MODEL)
    few = sequenced()[:, ::4].copy()
    with pytest.raises(ValueError, match=r"of the model's 80 genes.*7\d% of the programs absent"):
        tl.project(few, MODEL)
    assert not few.uns
    tl.project(few, MODEL, max_absent=0.9)
    assert agreement(few) < 0.08
    with pytest.raises(ValueError, match="too few to tell 3 programs apart"):
        tl.project(sequenced()[:, MODEL.feature_names_in_[:2]].copy(), MODEL, max_absent=1)


@pytest.mark.parametrize("model", [MODEL, pd.DataFrame(PROGRAMS, columns=GENES)])
def test_genes_that_go_by_other_names(model):
    cells = sequenced()
    cells.var["symbol"], cells.var_names = GENES, [f"ENSG{i}" for i in range(120)]
    with pytest.raises(ValueError, match=r"'ENSG0'.*gene_symbols"):
        tl.project(cells, model)
    tl.project(cells, model, gene_symbols="symbol")
    assert agreement(cells) < 0.04


TPM = pd.DataFrame(1e6 * PROGRAMS, index=["T/NK", "B", "M"], columns=GENES)


@pytest.mark.parametrize(
    ("table", "units"),
    [
        (TPM, "counts"),
        (TPM.T, "counts"),
        (TPM.T.reset_index(), "counts"),
        (pl.from_pandas(TPM.T.reset_index()), "counts"),
        (TPM / CELLS.X.toarray().std(axis=0), "std"),
    ],
)
def test_a_published_table_is_a_model(table, units, tmp_path):
    new = sequenced(seed=1)[:, 5:].copy()
    tl.project(new, table)
    assert np.abs(new.obsm["X_programs"] - new.obsm["truth"]).mean() < 0.04
    assert new.uns["programs"]["params"]["units"] == units
    assert new.uns["programs"]["table"].index.tolist() == ["T/NK", "B", "M"]
    assert new.uns["programs"]["table"]["absent"].idxmax() == "T/NK"
    new.write_h5ad(tmp_path / "new.h5ad")


def responding():
    """In the first half of the cells, 15 genes are all but silent. The table is of both halves."""
    is_induced = np.arange(120) % 8 == 0
    resting, induced = (PROGRAMS * np.where(is_induced, gain, 1) for gain in (0.002, 4))
    parts = [sequenced(seed=seed, programs=own) for seed, own in enumerate([resting, induced])]
    table = pd.DataFrame(1e6 * (resting + induced) / 2, columns=GENES)
    return anndata.concat(parts, index_unique="-"), table


@pytest.mark.parametrize("units", ["counts", "std"])
@pytest.mark.parametrize("subset", ["condition", "type", "few"])
def test_a_table_gives_some_cells_the_usages_that_they_have_among_all(subset, units):
    cells, table = responding()
    table = table if units == "counts" else table / cells.X.toarray().std(axis=0)
    rows = {
        "condition": np.arange(300),
        "type": np.flatnonzero(cells.obsm["truth"][:, 0] > 0.6),
        "few": np.arange(0, 600, 20),
    }[subset]
    tl.project(cells, table)
    tl.project(some := cells[rows].copy(), table)
    assert some.uns["programs"]["params"]["units"] == units
    error = np.abs(some.obsm["X_programs"] - cells.obsm["X_programs"][rows]).mean()
    assert error < (1e-6 if units == "counts" else 0.035)
    assert np.abs(some.obsm["X_programs"] - some.obsm["truth"]).mean() < 0.05


@pytest.mark.parametrize("form", ["integers", "backed", "dask"])
@pytest.mark.parametrize("units", ["counts", "std"])
def test_a_table_takes_every_form_and_one_cell(form, units, tmp_path, monkeypatch):
    table = TPM if units == "counts" else TPM / CELLS.X.toarray().std(axis=0)
    table = table.assign(T0=0.0, B0=1e-300)
    tl.project(expected := sequenced(100), table)
    tl.project(cells := in_form(sequenced(100), form, tmp_path, monkeypatch), table)
    assert_same_results(cells, expected, atol=1e-4)
    tl.project(one := expected[:1].copy(), table)
    assert one.uns["programs"]["params"]["units"] == units
    assert one.obsm["X_programs"].argmax() == one.obsm["truth"].argmax()


@pytest.mark.parametrize(
    ("model", "options", "error", "message"),
    [
        (TPM - TPM.mean(), {}, ValueError, "program 'T/NK' and gene 'B0'. Z-scores"),
        (TPM.where(TPM > 1e3), {}, ValueError, "holds nan.*Fill in 0"),
        (PROGRAMS, {}, TypeError, "data frame of programs"),
        (rf.PCA(2).fit(CELLS), {}, TypeError, "model.restrict"),
        (rf.NMF.from_components(PROGRAMS), {}, ValueError, "no names for its genes"),
        (MODEL, {"units": "std"}, ValueError, "units is for a table"),
    ],
)
def test_what_is_no_model_is_refused(model, options, error, message):
    with pytest.raises(error, match=message):
        tl.project(sequenced(20), model, **options)


def test_a_model_of_logarithms_takes_logarithms():
    cells = sequenced()
    cells.X = cells.X.log1p()
    model = rf.OnlineNMF(K, random_state=0).fit(cells)
    tl.project(cells, model)
    usages = model.transform(cells) * model.components_.sum(axis=1)
    np.testing.assert_allclose(cells.obsm["X_programs"], usages / usages.sum(axis=1)[:, None])


def two_batches(seed=0):
    """The second has its genes distorted, and more of the first program."""
    distorted = PROGRAMS * np.random.default_rng(5).lognormal(0, 0.7, 120)
    parts = {"a": sequenced(seed=seed), "b": sequenced(seed=seed + 1, programs=distorted)}
    cells = anndata.concat(parts, label="donor", index_unique="-")
    is_kept = (cells.obs["donor"] == "a") | (cells.obsm["truth"][:, 0] > 0.3)
    return cells[is_kept | (np.arange(600) % 3 > 0)].copy()


@pytest.mark.parametrize("form", ["csr", "backed", "dask"])
def test_batches_cost_no_program_and_are_kept_out_of_the_scores(form, tmp_path, monkeypatch):
    X = two_batches().X.toarray()
    cells = in_form(two_batches(), form, tmp_path, monkeypatch)
    model = tl.programs(cells, K, "donor", **OPTIONS)
    assert agreement(cells) < 0.06
    assert (model.batches_.tolist(), model.target_sum_) == (["a", "b"], 1e4)

    tpm = 1e6 * X / X.sum(axis=1, keepdims=True)
    frame, is_a = pd.DataFrame(tpm / 100, columns=GENES), (cells.obs["donor"] == "a").to_numpy()
    usages = model.transform(frame, batch=cells.obs["donor"]) * model.components_.sum(axis=1)
    design, z = np.c_[usages, is_a - is_a.mean()], (tpm - tpm.mean(axis=0)) / tpm.std(axis=0)
    scores = np.linalg.lstsq(design, z, rcond=None)[0][:K].T
    np.testing.assert_allclose(cells.varm["programs"], scores, atol=1e-4 * np.abs(scores).max())
    tl.project(cells, model, "donor", key_added="again")
    np.testing.assert_allclose(cells.obsm["again"], cells.obsm["X_programs"], atol=1e-4)


def test_a_new_batch_with_fewer_genes():
    cells = two_batches()
    model = tl.programs(cells, K, "donor", **OPTIONS)
    distorted = PROGRAMS * np.random.default_rng(6).lognormal(0, 0.7, 120)
    new = sequenced(seed=7, programs=distorted)[:, 8:].copy()
    tl.project(new, model)
    assert agreement(new) < 0.06
    new.obs["donor"] = "c"
    tl.project(new, model, "donor", key_added="labelled")
    np.testing.assert_allclose(new.obsm["labelled"], new.obsm["X_programs"])
    with pytest.raises(ValueError, match="fitted with batches"):
        tl.project(new, MODEL, "donor")
    cells.obs.iloc[:2, 0] = np.nan
    with pytest.raises(ValueError, match="no label for 2 of the cells"):
        tl.programs(cells, K, "donor")


def test_names_and_flags_reach_the_table():
    table = CELLS.uns["programs"]["table"]
    assert table.index.tolist() == MODEL.get_feature_names_out().tolist()
    np.testing.assert_array_equal(table["effective_samples"], MODEL.effective_samples_)
    assert not table["few_samples"].any()
    cells = sequenced(20)
    tl.project(cells, copy.copy(MODEL).name_components({"program1": "T/NK"}))
    assert cells.uns["programs"]["table"].index.tolist() == ["program0", "T/NK", "program2"]


@pytest.mark.parametrize("form", ["backed", "dask"])
def test_the_rank_is_chosen_on_what_is_factorized(form, tmp_path, monkeypatch):
    cells = in_form(sequenced(), form, tmp_path, monkeypatch)
    selection = tl.select_rank(cells, [2, 3, 4], n_top_genes=80, n_folds=2)
    genes = CELLS[:, MODEL.feature_names_in_]
    expected = rf.select_rank(genes, [2, 3, 4], scale="std", random_state=0, n_folds=2)
    assert selection.best_rank == cells.uns["ranks"]["best_rank"] == K
    np.testing.assert_allclose(cells.uns["ranks"]["table"], pd.DataFrame(expected.table))


def test_a_recombined_model_projects_as_the_first_does():
    cells = sequenced()
    cells.obs["batch"] = np.arange(cells.n_obs) % 2
    model = tl.programs(cells, K, "batch", **OPTIONS)
    X = cells.X.toarray()
    X = (1e4 * X / X.sum(axis=1, keepdims=True))[:, cells.var_names.isin(model.feature_names_in_)]
    with pytest.warns(UserWarning, match="feature names"):
        again = model.recombine(0.5, X, batch=cells.obs["batch"])
    tl.project(new := cells.copy(), again, "batch")
    assert_same_results(new, cells, atol=1e-3)
