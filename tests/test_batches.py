"""Rows in batches: scales and a background for each, wherever the rows are kept."""

import pickle

import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linear_sum_assignment, nnls
from sklearn.base import clone

import rankfold
from rankfold import NMF, ConsensusNMF, select_rank
from rankfold._estimators.nmf import batched_data
from rankfold._sources import dask_local, stored

K, GENES = 4, 60
NAMES = np.array(["control", "treated", "washed"])


def planted(rows=450, count=3, seed=0):
    """Counts of programs under backgrounds that outweigh them, with the batches shuffled."""
    random = np.random.default_rng(seed)
    H = np.kron(np.eye(K), np.ones(GENES // K)) * random.gamma(4, 2, GENES)
    W, codes = random.gamma(0.3, 2, (rows, K)), random.permutation(rows) % count
    backgrounds = random.gamma(0.3, 30, (count, GENES))
    return random.poisson(W @ H + backgrounds[codes]).astype(float), codes, H, backgrounds


X, CODES, H, BACKGROUNDS = planted()
BATCH = NAMES[CODES]


def nmf(**parameters):
    return NMF(**{"n_components": K, "scale": "rms", "random_state": 0, **parameters})


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def worst_cosine(found):
    cosines = unit(H) @ unit(found).T
    return cosines[linear_sum_assignment(cosines, maximize=True)].min()


def assert_near(found, wanted, share):
    assert np.linalg.norm(found - wanted) <= share * np.linalg.norm(wanted)


@pytest.fixture(scope="module")
def model():
    return nmf().fit(X, batch=BATCH)


@pytest.mark.parametrize(
    "estimator",
    [nmf(scale=None), nmf(scale=None, n_init=3), ConsensusNMF(K, n_runs=4, random_state=0)],
    ids=["NMF", "restarts", "consensus"],
)
def test_the_programs_are_found_and_not_the_batches(estimator):
    fitted = clone(estimator).fit(X, batch=BATCH)
    assert worst_cosine(fitted.components_) > 0.99
    assert_near(fitted.backgrounds_, BACKGROUNDS, 0.1)
    assert fitted.batch_scales_ is None
    assert worst_cosine(clone(estimator).fit(X).components_) < 0.9


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, np.asfortranarray])
@pytest.mark.parametrize("scale", [None, "rms", "std"])
def test_w_and_the_error_follow_the_formula(scale, form):
    model = nmf(scale=scale)
    W = model.fit_transform(form(X), batch=BATCH)
    scales = np.ones((3, GENES)) if scale is None else model.batch_scales_
    corrected = X / scales[CODES] - model.backgrounds_[CODES]
    assert_allclose(W, [nnls(model.components_.T, row)[0] for row in corrected], atol=1e-8)
    assert_allclose(model.transform(form(X), batch=BATCH), W, atol=1e-10)
    assert_allclose(model.reconstruction_err_, np.linalg.norm(corrected - W @ model.components_))
    restored = (W @ model.components_ + model.backgrounds_[CODES]) * scales[CODES]
    assert_allclose(model.inverse_transform(W, batch=BATCH), restored)
    at = np.arange(0, 450, 9), np.arange(50)
    assert_allclose(model.predict_entries(W, *at, batch=BATCH), restored[at])
    typical = (W @ model.components_ + model.backgrounds_.mean(axis=0)) * (
        1 if scale is None else model.scale_
    )
    assert_allclose(model.inverse_transform(W), typical)
    assert_allclose(model.predict_entries(W, *at), typical[at])


def test_dependent_components_are_solved_without_the_background(model):
    twin = pickle.loads(pickle.dumps(model))
    twin.components_ = model.components_[[0, 1, 2, 3, 3]]
    fitted = [each.transform(X, batch=BATCH) @ each.components_ for each in (model, twin)]
    assert_allclose(*fitted, atol=1e-8)


@pytest.mark.parametrize("estimator", [nmf(), ConsensusNMF(K, n_runs=2, scale="rms")])
def test_rms_without_batches(estimator):
    silent = np.column_stack([X, np.zeros(len(X))])
    fitted = clone(estimator).fit(sp.csr_array(silent))
    assert_allclose(fitted.scale_, [*np.sqrt(np.mean(X**2, axis=0)), 1])
    assert not hasattr(fitted, "batches_")


def test_a_large_batch_has_nearly_its_own_scales_in_any_units():
    units = np.array([1, 1e-3, 1e3])[CODES, None]
    data = (X + 5) * units
    own = np.sqrt([np.mean(data[b == CODES] ** 2, axis=0) for b in range(3)])
    assert_allclose(
        np.median(nmf().fit(data, batch=BATCH).batch_scales_ / own, axis=1), 1, atol=0.05
    )


def test_one_batch_has_the_common_scales():
    model = nmf().fit(X, batch=["all"] * len(X))
    assert_allclose(model.batch_scales_, [nmf().fit(X).scale_])


@pytest.mark.parametrize("beta_loss", ["frobenius", "kullback-leibler"])
def test_gains_of_genes_in_a_batch_are_taken_out(beta_loss):
    random = np.random.default_rng(1)
    W = random.gamma(0.5, 2, (200, K))
    twice = np.vstack([W @ H, W @ H * random.lognormal(0, 0.7, GENES)])
    found = nmf(beta_loss=beta_loss).fit_transform(twice, batch=np.repeat([0, 1], 200))
    assert_near(found[:200], found[200:], 0.1)


def test_a_new_batch_is_learnt_and_the_model_stays():
    is_new = CODES == 2
    model = nmf(scale=None).fit(X[~is_new], batch=BATCH[~is_new])
    before = pickle.dumps(model)
    W = model.transform(X, batch=BATCH)
    assert pickle.dumps(model) == before
    right = [nnls(model.components_.T, row)[0] for row in X[is_new] - BACKGROUNDS[2]]
    assert_near(W[is_new], right, 0.1)
    assert_allclose(W[~is_new], model.transform(X[~is_new], batch=BATCH[~is_new]), atol=1e-10)
    assert_allclose(W[is_new], model.transform(X[is_new], batch=BATCH[is_new]), atol=1e-10)


def test_a_known_batch_under_a_new_name_gets_the_same_w(model):
    assert_near(model.transform(X, batch=CODES), model.transform(X, batch=BATCH), 0.03)
    assert_allclose(model.score(X, batch=CODES), model.score(X, batch=BATCH), rtol=0.02)


@pytest.mark.parametrize("scale", [None, "rms", "std"])
def test_a_batch_of_one_row_keeps_its_usages(scale):
    data, *_ = planted(count=1)
    batch, lone = np.zeros(len(data), int), np.argsort(-data.sum(axis=1))[40:45]
    together = nmf(scale=scale).fit(data, batch=batch)
    W, batch[lone] = together.transform(data, batch=batch)[lone], 3 + np.arange(5)
    assert_near(together.transform(data, batch=batch)[lone], W, 0.08)
    model = nmf(scale=scale)
    apart = model.fit_transform(data, batch=batch)[lone]
    assert_near(apart @ model.components_, W @ together.components_, 0.08)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scale", ["rms", "std"])
def test_silent_genes_and_empty_batches_give_finite_results(scale, dtype):
    data, batch = X.astype(dtype), CODES.copy()
    data[CODES == 0, 0] = data[:, 1] = data[:3] = 0
    data[:, 2], batch[:3] = 7, 3
    model = nmf(scale=scale).fit(sp.csr_array(data), batch=batch, sample_weight=CODES != 1)
    assert np.all(model.batch_scales_ > 0)
    assert np.all(model.backgrounds_ >= 0)
    W = model.transform(X.astype(dtype), batch=batch)
    assert W.dtype == dtype
    assert np.isfinite(W).all()
    assert np.isfinite(model.transform(data[:3], batch=["new"] * 3)).all()


def test_hundreds_of_small_batches_on_any_number_of_threads():
    data, codes, *_ = planted(rows=6000, count=300)
    one, two = (nmf(n_threads=n).fit(sp.csr_array(data), batch=codes) for n in (1, 2))
    assert worst_cosine(one.components_ * one.scale_) > 0.95
    assert_array_equal(one.components_, two.components_)
    assert_array_equal(one.backgrounds_, two.backgrounds_)


def test_a_sample_weight_is_a_count_of_repeats():
    counts = np.random.default_rng(0).integers(0, 4, len(X))
    repeated, parameters = np.repeat(np.arange(len(X)), counts), {"tol": 1e-9, "max_iter": 2000}
    weighted = nmf(**parameters).fit(X, batch=BATCH, sample_weight=counts)
    plain = nmf(**parameters).fit(X[repeated], batch=BATCH[repeated])
    assert_allclose(weighted.batch_scales_, plain.batch_scales_)
    assert_near(weighted.components_, plain.components_, 1e-2)
    assert_near(weighted.backgrounds_, plain.backgrounds_, 1e-2)
    shares = nmf().fit(X, batch=BATCH, sample_weight=np.full(len(X), 1e-9))
    assert_allclose(shares.batch_scales_, nmf().fit(X, batch=BATCH).batch_scales_)


@pytest.mark.parametrize(
    "labels",
    [
        BATCH.tolist(),
        CODES * 10,
        CODES / 2,
        pd.Series(BATCH, index=np.arange(450)[::-1]),
        pd.Categorical(BATCH, categories=["unused", *NAMES[::-1]]),
        pd.Series(CODES, dtype="Int64"),
        [("donor", int(code)) for code in CODES],
        np.datetime64("2020-01-01", "ns") + CODES * np.timedelta64(1, "D"),
    ],
    ids=["list", "int", "float", "series", "categorical", "nullable", "tuples", "dates"],
)
def test_labels_of_any_kind_survive_saving(model, labels, tmp_path):
    fitted = nmf().fit(X, batch=labels)
    assert_array_equal(fitted.backgrounds_, model.backgrounds_)
    fitted.save(tmp_path / "model.npz")
    for again in rankfold.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(fitted)):
        assert again.batches_.tolist() == fitted.batches_.tolist()
        again.set_params(scale="std")
        assert_array_equal(again.transform(X, batch=labels), model.transform(X, batch=BATCH))
        new = ["new"] * 50
        assert_array_equal(again.transform(X[:50], batch=new), model.transform(X[:50], batch=new))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["a", None, "b"], "no label at row 1"),
        (["a", "b", np.nan], "no label at row 2"),
        (np.array([0, np.nan, 1]), "no label at row 1"),
        (pd.Categorical(["a", None, "b"]), "no label at row 1"),
        (pd.Series(["a", pd.NA, "b"], dtype="string"), "no label at row 1"),
        (np.ma.masked_equal([0, 1, 2], 2), "no label at row 2"),
        (["a", "b"], "2 labels, but there are 3 rows"),
        (np.zeros((3, 2)), "shape"),
        ([[0], [1], [2]], "nested"),
        ("donor", r"adata.obs\['donor'\]"),
    ],
)
def test_bad_labels_are_refused(labels, message):
    with pytest.raises(ValueError, match=message):
        NMF(1).fit(X[:3], batch=labels)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"solver": "cd"}, 'batch needs solver="auto"'),
        ({"missing": "nan"}, "batch cannot be used with missing"),
        ({"robust": 4}, "batch cannot be used with robust"),
        ({"beta_loss": "kullback-leibler", "scale": None}, "batch needs a scale"),
    ],
)
def test_a_combination_with_no_solver_is_refused(parameters, message):
    with pytest.raises(ValueError, match=message):
        nmf(**parameters).fit(X, batch=BATCH)


def test_entry_weights_are_refused(model):
    for call in clone(model).fit, model.transform, model.score:
        with pytest.raises(ValueError, match="batch cannot be used with entry_weight"):
            call(X, batch=BATCH, entry_weight=X + 1)


def test_negative_noise_is_fitted_as_it_is():
    noisy = X + np.random.default_rng(0).normal(0, 1, X.shape)
    model = nmf(scale=None, allow_negative=True).fit(noisy, batch=BATCH)
    assert worst_cosine(model.components_) > 0.99


def test_new_rows_must_match_the_fit(model):
    with pytest.raises(ValueError, match="needs batch="):
        model.transform(X)
    with pytest.raises(ValueError, match="fitted without batches"):
        clone(model).fit(X, batch=BATCH).fit(X).transform(X, batch=BATCH)
    with pytest.raises(ValueError, match="'other', which is not among batches_"):
        model.inverse_transform(np.ones((1, K)), batch=["other"])
    bad = X.copy()
    bad[7, 3] = -2
    for call in clone(model).fit, model.transform:
        for labels in BATCH, [*BATCH[:5], *CODES[5:]]:
            with pytest.raises(ValueError, match="-2 at row 7, column 3"):
                call(bad, batch=labels)


def test_the_score_is_the_loss_beside_the_backgrounds():
    model = nmf(scale=None).fit(X, batch=BATCH)
    # Half the variance of the Poisson noise.
    assert_allclose(-model.score(sp.csr_array(X), batch=BATCH), X.mean() / 2, rtol=0.2)


def test_select_rank_does_not_count_the_batches():
    assert select_rank(X, range(3, 8), batch=BATCH, n_folds=2, random_state=0).best_rank == K
    assert select_rank(X, range(3, 8), n_folds=2, random_state=0).best_rank > K


def assert_fits_as_in_memory(elsewhere, **parameters):
    weights, model = 1 + np.arange(len(X)) % 3, nmf(max_iter=6, tol=0, **parameters)
    twin = clone(model)
    W = model.fit_transform(elsewhere, batch=BATCH, sample_weight=weights)
    assert_near(np.asarray(W), twin.fit_transform(X, batch=BATCH, sample_weight=weights), 1e-3)
    assert_allclose(model.batch_scales_, twin.batch_scales_)
    assert_allclose(model.reconstruction_err_, twin.reconstruction_err_, rtol=1e-4)
    return model


def assert_as_in_memory(elsewhere, **parameters):
    model = assert_fits_as_in_memory(elsewhere, **parameters)
    half_new = np.where(CODES == 1, "new", BATCH)
    W = np.asarray(model.transform(elsewhere, batch=half_new))
    assert_near(W, model.transform(X, batch=half_new), 1e-2)
    assert_allclose(model.score(elsewhere, batch=BATCH), model.score(X, batch=BATCH))


@pytest.mark.parametrize("beta_loss", ["frobenius", "kullback-leibler"])
def test_a_file(tmp_path, monkeypatch, beta_loss):
    monkeypatch.setattr(stored, "BLOCK_ENTRIES", 6000)
    with h5py.File(tmp_path / "matrix.h5", "w") as file:
        assert_as_in_memory(file.create_dataset("X", data=X), beta_loss=beta_loss)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_memory_map(tmp_path, monkeypatch, is_sparse):
    monkeypatch.setattr(batched_data, "SLAB_ENTRIES", 6000)
    matrix = sp.csr_array(X)
    np.save(tmp_path / "values.npy", matrix.data if is_sparse else X)
    matrix.data = values = np.load(tmp_path / "values.npy", mmap_mode="r")
    assert_as_in_memory(matrix if is_sparse else values)


def chunked():
    return da.from_array(X, chunks=(160, 40)).map_blocks(sp.csr_array)


@pytest.mark.parametrize("kept_bytes", [0, 1 << 30])
def test_a_dask_array(monkeypatch, kept_bytes):
    monkeypatch.setattr(dask_local, "KEPT_BYTES", kept_bytes)
    assert_as_in_memory(chunked())


def test_a_cluster(client):
    assert_fits_as_in_memory(chunked())
