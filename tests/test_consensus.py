"""ConsensusNMF: the matching on made-up runs, and the estimator on planted data."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.cluster import hierarchy
from scipy.special import kl_div
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import silhouette_samples
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

from rankfold import NMF, ConsensusNMF, load
from rankfold._estimators.nmf import consensus, consensus_samples
from rankfold._estimators.nmf.consensus_match import agreement, medians

KL = "kullback-leibler"
LOSSES = ["frobenius", KL]


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def planted(n=120, p=60, k=4, seed=0):
    """Counts, their unit components, and each row's main component."""
    random = np.random.default_rng(seed)
    H = random.gamma(0.3, 1, (k, p)) * (random.random((k, p)) < 0.6)
    classes = np.arange(n) % k
    W = random.gamma(0.3, 0.3, (n, k)) + 3 * np.eye(k)[classes]
    return random.poisson(20 * W @ unit(H)).astype(float), unit(H), classes


def shuffled_runs(H, n_runs, noise=0.01):
    random = np.random.default_rng(1)
    runs = unit(H + noise * random.random((n_runs, *H.shape)))
    return runs, np.array([random.permutation(run) for run in runs])


def order_of(found, H):
    order = (H @ unit(found).T).argmax(axis=1)
    assert sorted(order) == list(range(len(H)))
    return order


X, H, CLASSES = planted()


@parametrize_with_checks(
    [ConsensusNMF(n_runs=3, max_iter=2000), ConsensusNMF(n_runs=3, tol=0, beta_loss=KL)]
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def with_losers(runs):
    """These runs, and as many that agree with each other and fit a little worse."""
    losers = np.tile(np.random.default_rng(3).random(runs.shape[1:]), (len(runs), 1, 1))
    return np.concatenate([runs, losers]), np.repeat([1, 1.02], len(runs))


def test_the_best_runs_in_any_order_give_the_medians_of_their_sets():
    runs, shuffled = shuffled_runs(H, 9, noise=0.1)
    found = medians(*with_losers(shuffled), 0.5)
    np.testing.assert_allclose(found[order_of(found, H)], unit(np.median(runs, axis=0)), atol=1e-12)


def test_among_minima_that_tie_the_commonest_wins():
    runs, _ = with_losers(shuffled_runs(H, 6)[0])
    found = medians(runs[:10], np.repeat([1.001, 1], [6, 4]), 0.5)
    np.testing.assert_allclose(found[order_of(found, H)], H, atol=0.02)


def test_one_good_run_outvotes_any_number_of_failed_ones():
    runs, errors = with_losers(shuffled_runs(H, 9)[0])
    errors[1:] = 1.1
    np.testing.assert_allclose(medians(runs, errors, 0.5), runs[0])


def test_stability_is_the_silhouette_of_each_components_versions():
    runs, shuffled = shuffled_runs(H, 9, noise=0.1)
    found = agreement(H, shuffled, 0.5)
    sets = np.tile(np.arange(4), 9)
    silhouettes = silhouette_samples(runs.reshape(36, -1), sets, metric="cosine")
    np.testing.assert_allclose(found.stability, silhouettes.reshape(9, 4).mean(0), atol=1e-6)
    np.testing.assert_array_equal(found.support, 1)


def test_outliers_are_dropped_even_if_they_are_most_of_the_best_runs():
    runs, _ = shuffled_runs(H, 10)
    runs[:6, 2] = unit(np.random.default_rng(2).gamma(0.1, 1, (6, H.shape[1])))
    found = medians(*with_losers(runs), 0.5)
    found = found[order_of(found, H)]
    np.testing.assert_allclose(found[2], unit(np.median(runs[6:, 2], axis=0)))
    stability, support = agreement(found, runs, 0.5)
    np.testing.assert_array_equal(support, [1, 1, 0.4, 1])
    assert stability[2] < 0.5 < 0.99 < np.delete(stability, 2).min()
    np.testing.assert_array_equal(agreement(found, runs, 2).support, 1)


def test_dead_components_take_no_part_in_a_median():
    runs, _ = shuffled_runs(H, 5)
    runs[2:, 1] = runs[:, 3] = 0
    found = medians(*with_losers(runs), 2)
    np.testing.assert_allclose(found[1], unit(runs[:2, 1].mean(axis=0)))
    np.testing.assert_array_equal(found[3], 0)
    stability, support = agreement(found, runs, 0.5)
    np.testing.assert_array_equal(support, [1, 0.4, 1, 0])
    assert stability[3] == 0


def test_runs_that_share_no_feature_still_give_a_component():
    runs = np.eye(3)[:, None]
    found = medians(*with_losers(runs), 2)
    np.testing.assert_allclose(found, np.full((1, 3), 3**-0.5))
    assert agreement(found, runs, 2).stability[0] == pytest.approx(0)


@pytest.mark.parametrize("seed", range(3))
def test_a_signature_of_two_hypermutators_costs_no_other(seed):
    random = np.random.default_rng(seed)
    signatures = random.dirichlet(np.full(96, 0.2), 5)
    exposures = np.c_[
        random.dirichlet([0.5] * 4, 100) * random.lognormal(7, 0.7, (100, 1)), [0] * 100
    ]
    exposures[:2, 4] = 3e5
    model = ConsensusNMF(5, n_runs=6, random_state=seed).fit(random.poisson(exposures @ signatures))
    assert (unit(signatures) @ model.components_.T).max(axis=1).min() > 0.98


def test_runs_that_disagree_still_give_a_good_fit_and_say_so():
    random = np.random.default_rng(0)
    mixtures = random.dirichlet([8] * 5, 200) @ (1 + random.random((5, 40)))
    model = ConsensusNMF(5, random_state=0).fit(mixtures + random.normal(0, 0.01, (200, 40)))
    assert model.reconstruction_err_ <= 1.01 * np.median(model.run_errors_)
    assert model.stability_.min() < 0.5


@pytest.mark.parametrize("scale", [None, "std"])
def test_fixed_components_come_first_as_they_were_given(scale):
    model = ConsensusNMF(4, n_runs=5, fixed_components=3 * H[2:], scale=scale, random_state=0).fit(
        X
    )
    found = model.inverse_transform(np.eye(4))
    np.testing.assert_allclose(found[:2], 3 * H[2:])
    assert (H[:2] @ unit(found[2:]).T).max(axis=1).min() > 0.98
    np.testing.assert_array_equal(model.support_[:2], 1)


def test_a_row_with_nothing_observed_gets_a_typical_prediction():
    holed = np.vstack([X, np.full(X.shape[1], np.nan)])
    model = ConsensusNMF(4, n_runs=3, missing="nan", consensus_matrix=True, random_state=0)
    predicted = model.inverse_transform(model.fit_transform(holed))[-1]
    np.testing.assert_allclose(predicted, X.mean(axis=0), atol=0.1 * X.mean(axis=0).max())


@pytest.mark.parametrize("beta_loss", LOSSES)
def test_planted_components_are_found_and_stable(beta_loss):
    model = ConsensusNMF(4, n_runs=10, beta_loss=beta_loss, random_state=0)
    W = model.fit_transform(X)
    order = order_of(model.components_, H)
    assert np.sum(model.components_[order] * H, axis=1).min() > 0.99
    assert model.stability_.min() > 0.8
    np.testing.assert_array_equal(W.argmax(axis=1), order[CLASSES])
    np.testing.assert_allclose(W, model.transform(X), atol=1e-6)
    np.testing.assert_allclose(np.linalg.norm(model.components_, axis=1), 1)
    assert np.all(np.diff(np.linalg.norm(W, axis=0)) <= 0)
    fitted = model.inverse_transform(W)
    twice_loss = 2 * kl_div(X, fitted).sum() if beta_loss == KL else np.sum((X - fitted) ** 2)
    assert model.reconstruction_err_ == pytest.approx(np.sqrt(twice_loss), rel=1e-6)
    assert model.reconstruction_err_ == pytest.approx(model.run_errors_.min(), rel=0.01)
    assert len(set(model.run_errors_)) > 1


def test_too_many_components_are_unstable():
    right, wrong = (ConsensusNMF(k, random_state=0, max_iter=999).fit(X) for k in (4, 8))
    assert wrong.stability_.min() < 0.6 < 0.9 < right.stability_.min()


@pytest.mark.parametrize("beta_loss", LOSSES)
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_the_same_bits_on_any_number_of_threads(form, beta_loss):
    data = form(planted(400, 150)[0])

    def fitted(threads, seed=0):
        options = {"beta_loss": beta_loss, "random_state": seed, "n_threads": threads}
        with threadpool_limits(min(threads, 2), "blas"):
            model = ConsensusNMF(4, n_runs=5, consensus_matrix=True, tol=0, max_iter=15, **options)
            W = model.fit_transform(data)
        return [W, *(value for name, value in vars(model).items() if name.endswith("_"))]

    expected = fitted(1)
    np.testing.assert_equal(fitted(2), expected)
    np.testing.assert_equal(fitted(7), expected)
    assert not np.array_equal(fitted(1, seed=1)[0], expected[0])


def test_sparse_single_and_mapped_input_give_the_same_components(tmp_path):
    np.save(tmp_path / "X.npy", X)
    expected = ConsensusNMF(4, n_runs=5, consensus_matrix=True, random_state=0).fit(X)
    for data in (sp.csc_matrix(X), X.astype("f4"), np.load(tmp_path / "X.npy", mmap_mode="r")):
        model = ConsensusNMF(4, n_runs=5, consensus_matrix=True, random_state=0)
        assert model.fit_transform(data).dtype == model.components_.dtype == data.dtype
        np.testing.assert_allclose(model.components_, expected.components_, atol=5e-3)
        np.testing.assert_array_equal(model.consensus_matrix_, expected.consensus_matrix_)
        assert model.reconstruction_err_ == pytest.approx(expected.reconstruction_err_, rel=1e-3)


def test_a_dask_array_gives_the_components_of_its_rows():
    da = pytest.importorskip("dask.array")
    options = {"n_runs": 3, "random_state": 0, "tol": 0, "max_iter": 15}
    counts = np.arange(len(X)) % 3
    expected = ConsensusNMF(4, **options).fit(X, sample_weight=counts)
    model = ConsensusNMF(4, **options)
    W = model.fit_transform(da.from_array(X, chunks=(70, -1)), sample_weight=counts)
    np.testing.assert_allclose(model.components_, expected.components_, atol=1e-3)
    np.testing.assert_allclose(np.asarray(W), model.transform(X), atol=1e-6)
    assert model.reconstruction_err_ == pytest.approx(expected.reconstruction_err_, rel=0.01)


@pytest.mark.parametrize("factor", [1e-9, 1e19])
def test_the_scale_of_x_does_not_matter(factor):
    plain, scaled = (
        ConsensusNMF(4, n_runs=5, random_state=0).fit((X * f).astype("f4")) for f in (1, factor)
    )
    np.testing.assert_allclose(scaled.components_, plain.components_, atol=5e-3)
    assert scaled.reconstruction_err_ == pytest.approx(factor * plain.reconstruction_err_, 1e-3)


def test_scale_divides_the_columns():
    data = X[:, X.any(axis=0)]
    scaled = ConsensusNMF(4, n_runs=5, scale="std", random_state=0).fit(data)
    plain = ConsensusNMF(4, n_runs=5, random_state=0).fit(data / data.std(axis=0))
    np.testing.assert_allclose(scaled.scale_, data.std(axis=0))
    np.testing.assert_allclose(scaled.components_, plain.components_, atol=5e-3)
    assert scaled.reconstruction_err_ == pytest.approx(plain.reconstruction_err_, rel=1e-3)


@pytest.mark.parametrize("beta_loss", LOSSES)
def test_sample_weights_repeat_rows(beta_loss):
    counts = np.where(CLASSES == 0, 6, np.arange(len(X)) % 3)
    options = {"n_runs": 7, "beta_loss": beta_loss, "random_state": 0}
    weighted = ConsensusNMF(4, **options).fit(X, sample_weight=counts)
    repeated = ConsensusNMF(4, **options).fit(np.repeat(X, counts, axis=0))
    np.testing.assert_allclose(weighted.components_, repeated.components_, atol=0.02)
    assert weighted.reconstruction_err_ == pytest.approx(repeated.reconstruction_err_, rel=5e-3)


def test_missing_entries_are_left_out():
    is_hidden = np.random.default_rng(3).random(X.shape) < 0.3
    holed = np.where(is_hidden, np.nan, X)
    stored = sp.csr_array((X[~is_hidden], np.nonzero(~is_hidden)), shape=X.shape)
    for data, missing in ((holed, "nan"), (stored, "unstored")):
        model = ConsensusNMF(4, n_runs=5, missing=missing, random_state=0)
        residuals = X - model.inverse_transform(model.fit_transform(data))
        assert np.sum(model.components_[order_of(model.components_, H)] * H, axis=1).min() > 0.99
        assert model.reconstruction_err_ == pytest.approx(np.linalg.norm(residuals[~is_hidden]))


def test_penalised_components_keep_the_length_that_the_penalty_chose():
    options = {"alpha_W": 0.01, "random_state": 0}
    model, single = ConsensusNMF(4, n_runs=5, **options).fit(X), NMF(4, **options).fit(X)
    lengths = [np.sort(np.linalg.norm(m.components_, axis=1)) for m in (model, single)]
    np.testing.assert_allclose(*lengths, rtol=0.05)
    assert lengths[0].min() > 2


def test_warnings():
    with pytest.warns(UserWarning, match=r"left components \[0, 1\] at zero"):
        ConsensusNMF(2, n_runs=3, alpha_W=1e4, l1_ratio=1, random_state=0).fit(X)
    with pytest.warns(ConvergenceWarning) as caught:
        ConsensusNMF(4, n_runs=3, max_iter=2, random_state=0).fit(X)
    assert len(caught) == 1


@pytest.mark.parametrize("beta_loss", LOSSES)
def test_a_matrix_of_zeros(beta_loss):
    model = ConsensusNMF(2, n_runs=3, beta_loss=beta_loss, consensus_matrix=True)
    np.testing.assert_array_equal(model.fit_transform(np.zeros((5, 4))), 0)
    assert np.isfinite(model.components_).all()
    assert np.isfinite(model.stability_).all()
    assert (model.reconstruction_err_, model.cophenetic_correlation_) == (0, 1)


def test_the_consensus_matrix_shows_the_classes_only_on_request():
    model = ConsensusNMF(4, n_runs=10, consensus_matrix=True, random_state=0).fit(X)
    np.testing.assert_allclose(model.consensus_matrix_, CLASSES[:, None] == CLASSES, atol=0.15)
    right = model.cophenetic_correlation_
    model.set_params(n_components=7, max_iter=999).fit(X)
    assert model.cophenetic_correlation_ < right == pytest.approx(1, abs=1e-3)
    model.set_params(consensus_matrix=False).fit(X)
    assert not {"consensus_matrix_", "cophenetic_correlation_"} & set(vars(model))


def test_the_samples_consensus_follows_its_definition():
    labels = np.random.default_rng(0).integers(3, size=(25, 12))
    matrix = consensus_samples.consensus_matrix(labels)
    np.testing.assert_allclose(matrix, (labels[:, None] == labels).mean(axis=2))
    distances = 1 - matrix[np.triu_indices(25, 1)]
    expected, _ = hierarchy.cophenet(hierarchy.linkage(distances, "average"), distances)
    assert consensus_samples.cophenetic_correlation(matrix) == pytest.approx(expected)
    weights = np.array([[0.0, 0], [2, 1], [1, 2]])
    assert len(set(consensus_samples.largest_component(weights))) == 3


def test_what_cannot_fit_is_refused_before_any_run(monkeypatch):
    monkeypatch.delattr(consensus.Batch, "restarts")
    with pytest.raises(MemoryError, match=r"3,000,000 samples.*consensus_matrix=False"):
        ConsensusNMF(consensus_matrix=True).fit(sp.csr_array((3_000_000, 3)))
    with pytest.raises(MemoryError):
        ConsensusNMF(n_runs=10**9).fit(X)


def test_a_failed_fit_changes_nothing(monkeypatch):
    model = ConsensusNMF(4, n_runs=3, consensus_matrix=True, random_state=0).fit(X)
    before = dict(vars(model))
    with pytest.raises(ValueError, match="row 0, column 0"):
        model.fit(-1 - X)

    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(consensus_samples, "cophenetic_correlation", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X[:50, :30])
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[name] is value for name, value in before.items())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("n_components", 0),
        ("n_runs", 1),
        ("n_runs", 2.0),
        ("outlier_distance", -1),
        ("consensus_matrix", "yes"),
        ("beta_loss", "poisson"),
    ],
)
def test_bad_parameters_are_named(name, value):
    with pytest.raises(ValueError, match=f"'{name}' parameter of ConsensusNMF"):
        ConsensusNMF(**{name: value}).fit(X)


def test_a_saved_model_keeps_its_names_and_its_consensus(tmp_path):
    frame = pd.DataFrame(X).add_prefix("gene")
    model = ConsensusNMF(4, n_runs=3, consensus_matrix=True, scale="std").fit(frame)
    model.save(tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    np.testing.assert_equal(vars(loaded), vars(model))
    np.testing.assert_array_equal(loaded.transform(frame.iloc[:, ::-1]), model.transform(frame))


def test_verbose_counts_the_runs(capsys):
    ConsensusNMF(4, n_runs=5, verbose=True, random_state=0).fit(X)
    assert "5/5" in capsys.readouterr().err


@pytest.mark.parametrize(
    "options", [{}, {"scale": "std", "beta_loss": KL}, {"missing": "nan", "consensus_matrix": True}]
)
def test_kept_runs_give_the_fit_of_another_outlier_distance(options, tmp_path, monkeypatch):
    options, counts = (
        {"n_runs": 9, "random_state": 0, "tol": 0, "max_iter": 25, **options},
        1 + H[0] @ X.T,
    )
    expected = ConsensusNMF(6, outlier_distance=0.02, **options).fit(X, sample_weight=counts)
    ConsensusNMF(6, **options).fit(X, sample_weight=counts).save(tmp_path / "model.npz")
    model = load(tmp_path / "model.npz")
    before = dict(vars(model))
    monkeypatch.delattr(consensus.Batch, "restarts")
    np.testing.assert_equal(vars(model.recombine(0.02, X, sample_weight=counts)), vars(expected))
    assert expected.support_.sum() < model.support_.sum()
    without_x = model.recombine(2)
    assert without_x.components_ is model.components_
    np.testing.assert_array_equal(without_x.support_, 1)
    assert all(vars(model)[name] is value for name, value in before.items())


def test_names_follow_their_components_through_a_recombination():
    model = ConsensusNMF(4, n_runs=3, random_state=0).fit(X)
    model.components_ = model.components_[[2, 0, 1, 3]]
    assert "".join(model.name_components([*"cabd"]).recombine(0.1, X).component_names_) == "abcd"


def test_runs_of_another_problem_are_not_recombined():
    def fitted():
        return ConsensusNMF(4, n_runs=3, scale="std", random_state=0).fit(X)

    for changes in ({"beta_loss": KL}, {"scale": None}, {"n_components": 3}):
        with pytest.raises(ValueError, match="parameters of the fit"):
            fitted().set_params(**changes).recombine(0.1, X)
    batched = ConsensusNMF(3, n_runs=3, random_state=0).fit(X, batch=CLASSES % 2)
    np.testing.assert_equal(vars(batched.recombine(0.5, X, batch=CLASSES % 2)), vars(batched))
    with pytest.raises(ValueError, match="other arguments"):
        batched.recombine(0.1, X)
    with pytest.raises(ValueError, match="needs the X"):
        fitted().recombine(0.1, X[:50])
    with pytest.raises(ValueError, match="'outlier_distance' parameter"):
        fitted().recombine(-1)
    released = load(Path(__file__).parent / "saved/format-1/consensus.model.npz")
    with pytest.raises(ValueError, match="holds no runs"):
        released.recombine(0.1)


def test_a_few_runs_that_miss_a_component_do_not_spoil_the_score_of_the_others():
    alike = unit(np.r_[H[:1], H[:1] + H[1:2], H[2:3]])
    runs = np.array([alike] * 8 + [np.r_[H[3:], alike[1:]]] * 2)
    np.testing.assert_allclose(agreement(alike, runs, 0.5).stability, [0.6, 1, 1], atol=1e-5)


def test_a_recombination_needs_the_weights_of_the_fit():
    weights = np.random.default_rng(0).gamma(2, 1, X.shape)
    for given in ({"entry_weight": weights}, {"sample_weight": weights[:, 0]}):
        model = ConsensusNMF(4, n_runs=2, random_state=0).fit(X, **given)
        np.testing.assert_equal(vars(model.recombine(0.5, X, **given)), vars(model))
        with pytest.raises(ValueError, match="other arguments"):
            model.recombine(0.5, X)
        with pytest.raises(ValueError, match="_weight only if it is given X"):
            model.recombine(0.5, **given)
