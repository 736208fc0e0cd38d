"""The default solver leaves poor minima: fits are judged against what was planted."""

import h5py
import numpy as np
import pytest
import scipy.linalg
import scipy.signal
import scipy.sparse as sp

from nmf_reference import error
from rankfold import NMF
from suite import assert_close, assert_same_fit, storages


def loud(axis, gain, beta, seed=0):
    """Noisy data with one loud row or column, and its planted factors."""
    random = np.random.default_rng(seed)
    W, H = random.gamma(0.5, 2, (200, 4)), random.gamma(0.5, 2, (4, 40))
    (W[0] if axis == 0 else H[:, 0])[:] *= gain
    X = np.abs(W @ H + random.normal(0, 0.1, (200, 40))) if beta == 2 else random.poisson(W @ H)
    return X.astype(float), W, H


def groups(count=10, seed=2):
    """Counts in blocks whose depths span two decades, and their least Kullback-Leibler error."""
    random = np.random.default_rng(seed)
    blocks = [
        random.poisson(5 * depth * np.outer(random.gamma(4, 0.25, 20), random.gamma(4, 0.25, 10)))
        for depth in np.logspace(0, 2, count)
    ]
    X = scipy.linalg.block_diag(*blocks).astype(float)
    W = scipy.linalg.block_diag(*[block.sum(axis=1, keepdims=True) for block in blocks])
    H = scipy.linalg.block_diag(*[block.sum(axis=0) / block.sum() for block in blocks])
    return X, H, error(X, W, H, 1)


@storages
@pytest.mark.parametrize("beta", [2, 1])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("gain", [1e3, 1e6])
def test_a_loud_row_or_column_does_not_hold_the_fit_on_a_plateau(store, beta, axis, gain):
    X, W, H = loud(axis, gain, beta)
    model = NMF(4, beta_loss=beta, random_state=0)
    found = model.fit_transform(store(X))
    assert error(X, found, model.components_, beta) < error(X, W, H, beta)
    assert len(model.loss_curve_) == model.n_iter_ <= model.max_iter


@pytest.mark.parametrize("weight", [1e6, 1e12])
def test_nor_does_a_loud_sample_weight(weight):
    X, W, H = loud(0, np.sqrt(weight), 2)
    weights = np.append(weight, np.ones(199))
    model = NMF(4, random_state=0).fit(X / np.sqrt(weights)[:, None], sample_weight=weights)
    assert model.reconstruction_err_ < error(X, W, H)


@pytest.mark.parametrize("axis", [0, 1])
def test_fixed_components_and_scales_outlast_the_tempering(axis):
    X, W, H = loud(axis, 1e4, 2)
    model = NMF(4, fixed_components=H[:1], random_state=0).fit(X)
    np.testing.assert_array_equal(model.components_[0], H[0])
    assert model.reconstruction_err_ < error(X, W, H)
    scaled = NMF(4, scale="std", random_state=0).fit(X)
    assert scaled.reconstruction_err_ < error(X / scaled.scale_, W, H / scaled.scale_)


@storages
@pytest.mark.parametrize("init", [None, "random"])
@pytest.mark.parametrize("seed", range(3))
def test_groups_of_unequal_depth_each_get_a_component(store, init, seed):
    X, _, best = groups(seed=seed)
    model = NMF(10, beta_loss=1, init=init, random_state=seed).fit(store(X))
    assert model.reconstruction_err_ == pytest.approx(best, rel=1e-3)


def test_so_they_do_with_entries_missing_or_a_penalty():
    X, H, _ = groups()
    holed = np.where(np.random.default_rng(0).random(X.shape) < 0.2, np.nan, X)
    for data, settings in [(holed, {"missing": "nan", "prior": None}), (X, {"alpha_W": 1e-5})]:
        found = NMF(10, beta_loss=1, random_state=0, **settings).fit(data).components_
        assert sorted((found @ H.T).argmax(axis=1)) == list(range(10))


def test_an_exchange_leaves_the_other_components_in_their_places():
    X, H, best = groups()
    start = H.copy()
    start[0] = H[9] * np.linspace(0.5, 1.5, H.shape[1])
    model = NMF(beta_loss=1, init="custom").fit(X, H=start)
    owners = (model.components_ @ H.T).argmax(axis=1)
    assert model.reconstruction_err_ == pytest.approx(best, rel=1e-3)
    assert owners[1:9].tolist() == list(range(1, 9))


def test_no_note_of_a_tune_with_sharp_attacks_is_lost():
    random, t = np.random.default_rng(0), np.arange(3000) / 8000
    envelope = np.exp(-6 * t) * np.minimum(1, t / 0.01) * np.minimum(1, (t[-1] - t) / 0.02)
    harmonics = np.arange(1, 7)[:, None]
    waves = [
        0.7**harmonics * np.sin(2 * np.pi * f * harmonics * t) for f in (196, 247, 294, 370, 440)
    ]
    notes = envelope * np.sum(waves, axis=1)
    song = (random.uniform(0.3, 1, (24, 5)) * (random.random((24, 5)) < 0.35) @ notes).ravel()
    song += 1e-3 * random.normal(size=song.size)
    X, *alone = (np.abs(scipy.signal.stft(y, nperseg=512)[2]).T for y in (song, *notes))
    truth = np.mean(alone, axis=1)
    found = NMF(5, beta_loss=1, random_state=0).fit(X).components_
    assert np.min((truth @ found.T).max(axis=1) / np.linalg.norm(truth, axis=1)) > 0.99


def test_the_start_under_itakura_saito_does_not_see_the_columns_units():
    random = np.random.default_rng(0)
    X = random.lognormal(0, 2, (150, 6)) @ random.lognormal(0, 2, (6, 50))
    X *= random.exponential(1, X.shape)
    errors = [
        NMF(6, beta_loss=0, random_state=0).fit(X * units).reconstruction_err_
        for units in (1, np.geomspace(1, 1e-7, 50))
    ]
    assert errors[1] == pytest.approx(errors[0], rel=5e-3)


@pytest.mark.parametrize("kind", ["groups", "loud row", "loud column"])
def test_files_and_dask_arrays_leave_the_same_minima(kind, tmp_path, monkeypatch):
    da = pytest.importorskip("dask.array")
    monkeypatch.setattr("rankfold._sources.stored.BLOCK_ENTRIES", 4000)
    is_groups = kind == "groups"
    X = groups(6)[0] if is_groups else loud(int(kind == "loud column"), 1e4, 2)[0]
    model = NMF(6 if is_groups else 4, beta_loss=1 if is_groups else 2, random_state=0)
    expected = pytest.approx(model.fit(X).reconstruction_err_, rel=5e-3)
    with h5py.File(tmp_path / "X.h5", "w") as file:
        assert model.fit(file.create_dataset("X", data=X)).reconstruction_err_ == expected
    assert model.fit(da.from_array(X, chunks=(110, -1))).reconstruction_err_ == expected


@pytest.mark.parametrize("axis", [0, 1])
def test_the_search_gives_the_same_bits_on_any_number_of_threads(axis):
    X = sp.csr_array(np.tile(loud(axis, 1e3, 2)[0], (12, 4)))
    one, many = (NMF(4, random_state=0, n_threads=n).fit(X) for n in (1, 5))
    assert_same_fit(one, many)


def test_a_few_iterations_without_a_tolerance_are_all_that_is_done():
    X, _, best = groups()
    model = NMF(10, beta_loss=1, random_state=0, tol=0, max_iter=3).fit(X)
    assert model.n_iter_ == 3
    assert model.reconstruction_err_ > 2 * best


@pytest.mark.parametrize("beta", [1, 0.5])
def test_more_starts_can_end_lower(beta):
    X = np.random.default_rng(0).gamma(0.2, 1, (60, 40))
    one, many = (NMF(8, beta_loss=beta, n_init=n, random_state=0, max_iter=999) for n in (1, 12))
    W = many.fit_transform(X)
    assert many.reconstruction_err_ < 0.999 * one.fit(X).reconstruction_err_
    assert many.reconstruction_err_ == pytest.approx(error(X, W, many.components_, beta))
    assert_close(W, many.transform(X), 1e-9)
    assert_same_fit(NMF(**{**many.get_params(), "n_threads": 1}).fit(X), many)


def test_more_starts_need_the_default_solver():
    with pytest.raises(ValueError, match='n_init needs solver="auto"'):
        NMF(2, solver="cd", n_init=2).fit(np.eye(3))


@pytest.mark.parametrize("missing", ["nan", "unstored"])
@pytest.mark.parametrize("seed", range(3))
def test_holes_in_bright_parts_do_not_hide_faint_ones(missing, seed):
    random = np.random.default_rng(seed)
    H = (random.random((14, 150)) < 0.1) * np.logspace(0, 1.5, 14)[:, None]
    W = (random.random((300, 14)) < 0.2) * random.uniform(2, 8, (300, 14))
    X = np.abs(W @ H + random.normal(0, 0.1, (300, 150)))
    is_seen = random.random(X.shape) < 0.7
    holed = np.where(is_seen, X, np.nan) if missing == "nan" else sp.csr_array(X * is_seen)
    model = NMF(14, missing=missing, random_state=0)
    found = model.fit_transform(holed) @ model.components_
    assert np.sqrt(np.mean((found - X)[is_seen] ** 2)) < 0.1
