"""Successive projection, and the components of least volume."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import linear_sum_assignment

import rankfold
from rankfold import NMF, MiniBatchNMF, MinVolumeNMF, OnlineNMF
from rankfold._core.data import InMemory
from rankfold._rankfold import successive_projection
from suite import assert_close, assert_same_bits, ignore_convergence, relative_error, storages

GRID = np.linspace(0, 1, 60)
SPECTRA = 0.2 + np.exp(-(((GRID - np.array([[0.1], [0.4], [0.6], [0.9]])) / 0.2) ** 2))


def degrees(found, planted):
    """The mean angle between matched components."""
    a, b = (H / np.linalg.norm(H, axis=1, keepdims=True) for H in (found, planted))
    angles = np.degrees(np.arccos(np.clip(a @ b.T, -1, 1)))
    return angles[linear_sum_assignment(angles)].mean()


def scene(H=SPECTRA, shading=0.0, noise=10**-1.5):
    """1,500 pixels, none more than 80% of one material. The noise is 30 dB down."""
    random = np.random.default_rng(0)
    W = random.dirichlet([0.5] * len(H), 4000)
    mean = W[W.max(axis=1) < 0.8][:1500] @ H * random.lognormal(0, shading, (1500, 1))
    return np.abs(mean + random.normal(0, noise * np.sqrt(np.mean(mean**2)), mean.shape))


def with_pure_rows():
    X = np.vstack([scene(noise=0)[:200], SPECTRA, np.zeros((1, 60))])
    return X * np.random.default_rng(1).lognormal(0, 1, (len(X), 1))


@storages
def test_successive_projection_finds_the_pure_rows_whatever_their_light(store):
    X = np.vstack([with_pure_rows(), 3 * SPECTRA[0] - 0.2 * SPECTRA[1]])
    counts = np.append(np.ones(len(X) - 1), 0)
    found = successive_projection(InMemory.of(store(X), 1).source(counts), 4, 0).T
    assert degrees(found, SPECTRA) < 1e-4


def test_a_faint_row_of_noise_is_not_taken_for_a_pure_one():
    faint = 1e-3 * np.random.default_rng(2).exponential(size=(20, 60)) ** 3
    source = InMemory.of(np.vstack([with_pure_rows(), faint]), 1).source()
    assert degrees(successive_projection(source, 4, 0).T, SPECTRA) < 0.01


@ignore_convergence
@pytest.mark.parametrize(
    "model",
    [NMF(4), NMF(4, solver="cd"), NMF(4, solver="mu"), OnlineNMF(4), MiniBatchNMF(4)],
    ids=repr,
)
def test_every_nmf_starts_from_the_purest_rows(model):
    X = with_pure_rows()
    spa, other = (
        degrees(model.set_params(init=init, random_state=0).fit(X).components_, SPECTRA)
        for init in ("spa", "nndsvda")
    )
    assert spa < 0.2 * other


@ignore_convergence
@pytest.mark.parametrize(
    "parameters",
    [{"beta_loss": 1}, {"beta_loss": 0}, {"missing": "nan"}, {"fixed_components": SPECTRA[:1]}],
    ids=lambda parameters: "-".join(parameters),
)
def test_spa_under_other_settings(parameters):
    X = with_pure_rows()[:-1]
    assert relative_error(NMF(4, init="spa", random_state=0, **parameters).fit(X), X) < 0.01


def test_a_saved_stream_keeps_its_kind_of_start(tmp_path):
    X = with_pure_rows()
    OnlineNMF(4, init="spa", random_state=0).partial_fit(X[:50]).save(tmp_path / "stream.npz")
    assert rankfold.load(tmp_path / "stream.npz")._stream_.settings.is_spa_start


@pytest.mark.parametrize("darkest", [0, 1])
@pytest.mark.parametrize(("noise", "n_init"), [(0, 1), (0.01, 1), (0.01, 6)])
def test_a_simplex_stays_at_its_pure_rows(darkest, noise, n_init):
    H = SPECTRA * [[darkest], [1], [1], [1]]
    for seed in range(8):
        random = np.random.default_rng(seed)
        W = np.vstack([random.dirichlet([0.5] * 4, 1500), np.eye(4)])
        X = np.abs(random.normal(W @ H, noise))
        found = NMF(4, sum_to_one=True, n_init=n_init, random_state=seed).fit(X).components_
        assert_close(np.sort(found, axis=0), np.sort(H, axis=0), 1e-3 + 10 * noise)


@ignore_convergence
@pytest.mark.parametrize("init", ["spa", "random"])
def test_spare_components_of_a_simplex_stay_near_the_rows(init):
    X = scene()
    for seed in range(4):
        model = NMF(6, sum_to_one=True, init=init, random_state=seed).fit(X)
        assert model.components_.max() < 3 * X.max()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("darkest", "shading", "noise"), [(1, 0, 0.03), (1, 0.3, 0.03), (0.15, 0, 0.03), (1, 0.3, 0)]
)
def test_the_least_volume_finds_materials_of_which_no_pixel_is_pure(darkest, shading, noise, dtype):
    H = SPECTRA * [[darkest], [1], [1], [1]]
    X = scene(H, shading, noise).astype(dtype)
    model = MinVolumeNMF(4, random_state=0)
    W = model.fit_transform(X)
    assert degrees(model.components_, H) < 1 < degrees(NMF(4, random_state=0).fit(X).components_, H)
    assert model.reconstruction_err_ == pytest.approx(
        np.linalg.norm(X - W @ model.components_), 1e-2
    )
    np.testing.assert_allclose(np.linalg.norm(model.components_, axis=1), 1, rtol=1e-6)


def test_abundances_sum_to_one_and_the_components_have_their_units():
    model = MinVolumeNMF(4, sum_to_one=True, random_state=0)
    W = model.fit_transform(1e4 * scene())
    np.testing.assert_allclose(W.sum(axis=1), 1, rtol=1e-13)
    assert_close(
        model.components_[np.argsort(model.components_.argmax(axis=1))], 1e4 * SPECTRA, 0.03
    )


def test_the_fit_is_a_minimum_of_the_stated_objective():
    X = scene(shading=0.3)[:300]
    lengths = np.linalg.norm(X, axis=1)

    def objective(H):
        W, unit = NMF.from_components(H).transform(X), H / np.linalg.norm(H, axis=1, keepdims=True)
        volume = np.linalg.slogdet(np.eye(4) + unit @ unit.T / 0.01)[1]
        return np.sum((X - W @ H) ** 2 / lengths[:, None]) + 1e-4 * lengths.sum() * volume

    H = MinVolumeNMF(4, volume_weight=1e-4, tol=1e-11, random_state=0).fit(X).components_
    mixings = np.eye(4) + 1e-3 * np.random.default_rng(3).normal(size=(20, 4, 4))
    assert min(map(objective, mixings @ H)) > objective(H)


def test_a_greater_weight_gives_tighter_components():
    fits = [MinVolumeNMF(4, volume_weight=w, random_state=0).fit(scene()) for w in (1e-5, 1e-3)]
    loose, tight = (np.linalg.det(fit.components_ @ fit.components_.T) for fit in fits)
    assert tight < 0.8 * loose
    assert fits[1].volume_weight_ == 1e-3


def varied_scene():
    """Each material varies along a spectrum of its own, and most pixels are pure."""
    random = np.random.default_rng(4)
    W = random.dirichlet([0.1] * 4, 1500)
    wiggles = SPECTRA * np.sin(np.outer([9, 13, 17, 21], GRID))
    X = W @ SPECTRA + (W * random.normal(0, 0.1, W.shape)) @ wiggles
    return np.abs(X + random.normal(0, 0.003, X.shape))


def test_materials_that_vary_are_the_means_of_their_pure_pixels():
    averaged, edges = (
        MinVolumeNMF(4, average_pure=flag, random_state=0).fit(varied_scene()).components_
        for flag in (True, False)
    )
    W = NMF.from_components(averaged).transform(varied_scene())
    means = (0.8 * W.sum(axis=1, keepdims=True) < W).T @ varied_scene()
    assert degrees(averaged, means) < 0.1 * degrees(edges, means)
    assert degrees(averaged, SPECTRA) < 2.5
    plain = [
        MinVolumeNMF(4, average_pure=flag, random_state=0).fit(scene()) for flag in (True, False)
    ]
    assert_same_bits(plain[0].components_, plain[1].components_)


def test_sparse_and_dask_rows_give_what_dense_ones_give():
    array = pytest.importorskip("dask.array")
    X = varied_scene()
    dense, *others = (
        MinVolumeNMF(4, random_state=0).fit(rows)
        for rows in (X, sp.csr_array(X), array.from_array(X, chunks=(600, -1)))
    )
    for other in others:
        assert_close(other.components_, dense.components_, 2e-3)


@pytest.mark.parametrize("X", [scene(SPECTRA - 0.2), varied_scene()], ids=["mixed", "pure"])
def test_negative_noise_in_dark_bands_is_accepted_on_request(X):
    noisy = np.c_[X, np.random.default_rng(0).normal(0, 0.01, (len(X), 10))]
    with pytest.raises(ValueError, match=r"allow_negative=True .* MinVolumeNMF"):
        MinVolumeNMF(4).fit(noisy)
    H = MinVolumeNMF(4, allow_negative=True, random_state=0).fit(noisy).components_
    assert H.min() >= 0
    assert H[:, -10:].max() < 0.002
    assert degrees(H[:, :-10], MinVolumeNMF(4, random_state=0).fit(X).components_) < 0.5


def test_endmembers_have_names_and_effective_samples():
    X, counts = scene()[:300], np.arange(300) % 3
    model = MinVolumeNMF(4, random_state=0)
    squares = np.repeat(model.fit_transform(X, sample_weight=counts), counts, axis=0) ** 2
    table = model.name_components([*"abcd"]).component_table()
    assert table["name"].tolist() == [*"abcd"]
    assert_close(table["effective_samples"], squares.sum(0) ** 2 / (squares**2).sum(0), 1e-9)
