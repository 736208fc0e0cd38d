"""OnlineNMF: what a stream learns, and what must make no difference to it."""

import copy
import pickle
from itertools import pairwise

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.linalg import block_diag
from scipy.special import kl_div
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from rankfold import NMF, OnlineNMF
from rankfold._input.read import as_data
from rankfold._sources.shuffled import shuffled
from suite import assert_close, assert_same_fit, ignore_convergence, storages

LOSSES = ["frobenius", "kullback-leibler"]
losses = pytest.mark.parametrize("loss", LOSSES)


def topics(n_rows, seed=0, k=4, n_columns=60):
    """Counts of words, each row drawn mostly from one of k topics."""
    rng = np.random.default_rng(seed)
    H = rng.dirichlet(np.full(n_columns, 0.1), k)
    return rng.poisson(200 * rng.dirichlet(np.full(k, 0.2), n_rows) @ H).astype(float)


X = topics(1000)
X.flags.writeable = False


def online(loss="frobenius", k=4, **parameters):
    return OnlineNMF(k, beta_loss=loss, **{"batch_size": 64, "random_state": 0, **parameters})


def error(model, X):
    fitted = model.transform(X).astype(float) @ model.components_
    if model.beta_loss == "frobenius":
        return np.linalg.norm(X - fitted)
    return np.sqrt(2 * kl_div(X, np.maximum(fitted, 1e-9 * X.mean())).sum())


def gap_closed(model, X):
    """The share of the way from a rank-1 fit of X to a batch fit."""
    poor, good = (
        error(NMF(k, beta_loss=model.beta_loss, tol=0, max_iter=60, random_state=0).fit(X), X)
        for k in (1, model.n_components)
    )
    return (poor - error(model, X)) / (poor - good)


@losses
@storages
@pytest.mark.parametrize("half_life", [None, 100])
def test_cuts_reads_and_copies_change_no_bit(loss, store, half_life):
    whole, model = (online(loss, half_life=half_life) for _ in range(2))
    whole.partial_fit(store(X))
    for start, stop in pairwise([0, 1, 2, 63, 64, 65, 128, 500, 501, 1000]):
        model.partial_fit(store(X[start:stop])).transform(X[:2])
        model = copy.deepcopy(model)
    assert_same_fit(model, whole)
    assert (model.n_samples_seen_, model.n_steps_, model.n_iter_) == (1000, 1000 // 64, 1)


@losses
def test_single_rows_of_either_storage_give_the_same_model(loss):
    model = online(loss)
    for i, row in enumerate(X[:200, None]):
        model.partial_fit(sp.csr_array(row) if i % 2 else row)
    assert_close(model.components_, online(loss).partial_fit(X[:200]).components_, 1e-2)


def test_a_batch_may_be_overwritten_once_it_has_been_given():
    model, buffer = online(), np.empty((10, 60))
    for batch in np.split(X[:100], 10):
        buffer[:] = batch
        model.partial_fit(buffer)
    assert_same_fit(model, online().partial_fit(X[:100]))


@losses
def test_the_rows_that_wait_are_in_the_components(loss):
    old, new = np.hstack([X[:128], np.zeros((128, 1))]), np.hstack([X[:5], np.full((5, 1), 50)])
    model = online(loss).partial_fit(old)
    assert not model.components_[:, -1].any()
    assert model.partial_fit(new).components_[:, -1].max() > 1e-3


@losses
@storages
def test_fit_reports_the_weights_and_the_error_of_its_components(loss, store):
    model = online(loss, max_iter=3, tol=0)
    weights = model.fit_transform(store(X))
    assert_same_fit(model, online(loss, max_iter=3, tol=0).fit(store(X)))
    np.testing.assert_array_equal(weights, model.transform(store(X)))
    np.testing.assert_allclose(np.linalg.norm(model.components_, axis=1), 1, rtol=1e-6)
    assert model.reconstruction_err_ == pytest.approx(error(model, X), rel=1e-5)
    assert (model.n_iter_, model.n_steps_, model.n_samples_seen_) == (3, 3 * 16, 1000)


def test_a_stream_goes_on_from_a_fit():
    model = online(max_iter=3, tol=0).fit(X)
    before = model.components_
    model.partial_fit(X[:70])
    assert 0 < np.abs(model.components_ - before).max() < 0.02
    assert model.n_samples_seen_ == 1070
    assert not hasattr(model, "reconstruction_err_")


@losses
def test_fit_stops_by_its_tolerance_or_warns(loss):
    loose, tight = (online(loss, tol=tol).fit(X) for tol in (1e-1, 1e-4))
    assert loose.n_iter_ <= tight.n_iter_ < 200
    assert gap_closed(tight, X) > 0.99
    with pytest.warns(ConvergenceWarning, match="iterations 2 reached"):
        assert online(loss, max_iter=2).fit(X).n_iter_ == 2


@pytest.mark.parametrize(("n_rows", "block_rows"), [(5, 8), (9, 1), (1000, 64), (1001, 100)])
def test_a_shuffled_pass_has_every_row_once_however_it_is_stored(n_rows, block_rows):
    def order(store):
        data = as_data(store(np.arange(n_rows, dtype=float)[:, None]), 1)
        parts = shuffled(data, block_rows, np.random.default_rng(0))
        return [row for part in parts for row in part.to_array().sum(axis=1)]

    assert sorted(order(np.array)) == list(range(n_rows))
    assert order(sp.csr_array) == order(np.array)


@losses
def test_one_pass_of_fit_copes_with_rows_sorted_by_class(loss):
    classes = block_diag(*[topics(250, seed, k=1, n_columns=15) for seed in range(4)])
    assert gap_closed(online(loss, max_iter=1, tol=0).fit(classes), classes) > 0.99


@pytest.mark.parametrize(("loss", "target"), [("frobenius", 0.9), ("kullback-leibler", 0.8)])
@pytest.mark.parametrize("init", [None, "random"])
def test_three_shuffled_passes_come_near_a_batch_fit(loss, target, init):
    corpus, rng = topics(4000, k=10, n_columns=400), np.random.default_rng(1)
    model = OnlineNMF(10, beta_loss=loss, init=init, random_state=0)
    for _ in range(3):
        model.partial_fit(sp.csr_array(rng.permutation(corpus)))
    assert gap_closed(model, corpus) > target


@losses
@pytest.mark.parametrize(
    "opening",
    [0 * X[:200], np.tile(X[0], (200, 1)), X[:200] * (np.arange(60) < 20), 1e-6 * X[:200]],
    ids=["zeros", "identical", "few features", "faint"],
)
def test_a_stream_recovers_from_a_poor_opening(loss, opening):
    model = online(loss).partial_fit(opening)
    assert np.isfinite(model.transform(X)).all()
    assert gap_closed(model.partial_fit(np.tile(X, (10, 1))), X) > 0.9


@losses
@storages
def test_an_opening_of_identical_rows_is_neither_a_burden_nor_forgotten(loss, store):
    padded, row = np.hstack([X, 0 * X[:, :3]]), np.append(0 * X[0], [30, 40, 50])[None]
    stream = np.vstack([np.tile(row, (640, 1)), padded])
    model = online(loss, k=5).partial_fit(store(stream))
    assert model.n_samples_seen_ == 1640
    assert gap_closed(model, stream) > 0.99
    assert_close(model.inverse_transform(model.transform(row)), row, 1e-2)


@losses
def test_a_run_of_zeros_in_the_middle_loses_nothing(loss):
    model = online(loss).partial_fit(X[:640])
    before = model.components_
    assert_close(model.partial_fit(sp.csr_array((6400, 60))).components_, before, 1e-2)


@losses
@pytest.mark.parametrize(
    ("scale", "dtype"), [(1e50, "f8"), (1e-50, "f8"), (1e19, "f4"), (1e-25, "f4")]
)
def test_the_components_are_the_same_at_any_scale(loss, scale, dtype):
    model = online(loss).partial_fit((X * scale).astype(dtype))
    assert model.components_.dtype == dtype
    assert_close(model.components_, online(loss).partial_fit(X).components_, 1e-2)


@losses
def test_a_half_life_follows_a_drifting_stream(loss):
    later = topics(1000, seed=1)
    stream = np.vstack([np.tile(X, (6, 1)), np.tile(later, (3, 1))])
    forgetful, steady = (online(loss, half_life=h).partial_fit(stream) for h in (100, None))
    assert gap_closed(forgetful, later) > max(0.9, gap_closed(steady, later))


def test_fit_keeps_the_order_of_the_rows_under_a_half_life():
    fitted = online(half_life=100, max_iter=1, tol=0).fit(X)
    streamed = online(half_life=100).partial_fit(X)
    np.testing.assert_array_equal(fitted.components_, streamed.components_)


@losses
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_penalties_mean_what_they_do_in_the_batch_fit(loss, l1_ratio):
    alpha = 0.1 if loss == "frobenius" else 0.01
    penalties = {"alpha_W": alpha, "l1_ratio": l1_ratio, "tol": 0}

    def objective(model):
        total = error(model, X) ** 2 / 2
        for factor, count in [(model.transform(X), 60), (model.components_, 1000)]:
            l1, l2 = factor.sum(), np.sum(factor**2) / 2
            total += alpha * count * (l1_ratio * l1 + (1 - l1_ratio) * l2)
        return total

    batch = NMF(4, beta_loss=loss, random_state=0, **penalties).fit(X)
    model = online(loss, max_iter=20, **penalties).fit(X)
    assert objective(model) == pytest.approx(objective(batch), rel=0.01)


@losses
def test_the_state_does_not_grow(loss):
    model = online(loss).partial_fit(X[:640])
    size = len(pickle.dumps(model))
    assert len(pickle.dumps(model.partial_fit(np.tile(X[:640], (20, 1))))) < size + 16


@losses
@pytest.mark.parametrize(("value", "words"), [(-1, "Negative"), (np.nan, "NaN"), (np.inf, "inf")])
def test_a_refused_batch_changes_nothing(loss, value, words):
    bad, model = X.copy(), online(loss).partial_fit(X[:100])
    bad[900, 3] = value
    for call in (model.partial_fit, model.fit):
        with pytest.raises(ValueError, match=f"{words}.* row 900, column 3"):
            call(bad)
    assert_same_fit(model.partial_fit(X[100:]), online(loss).partial_fit(X))


@pytest.mark.parametrize(
    "change",
    [
        {"n_components": 5},
        {"beta_loss": 1},
        {"batch_size": 9},
        {"alpha_W": 1},
        {"half_life": 9},
        {"scale": "std"},
    ],
    ids=str,
)
def test_a_stream_refuses_a_change_of_its_settings(change):
    model = online().partial_fit(X[:100]).set_params(**change)
    with pytest.raises(ValueError, match=f"{next(iter(change))} was .* when the stream began"):
        model.partial_fit(X)


@pytest.mark.parametrize(("source", "count"), [(np.vstack, "2/2"), (iter, "5/5")])
def test_verbose_counts_passes_or_batches(capsys, source, count):
    online(verbose=True, max_iter=2, tol=0).fit(source(np.split(X, 5)))
    assert count in capsys.readouterr().err


@ignore_convergence
@parametrize_with_checks([OnlineNMF(), OnlineNMF(2, beta_loss="kullback-leibler", max_iter=10)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
