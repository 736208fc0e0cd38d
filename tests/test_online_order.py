"""OnlineNMF finds every class, in whatever order the rows come and wherever they are kept."""

import pickle

import dask.array as da
import h5py
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.pairwise import cosine_similarity

from rankfold import OnlineNMF
from rankfold._input.read import as_data
from rankfold._sources import shuffled as shuffling
from rankfold._sources import stored
from suite import assert_same_fit, storages

K = 6
TOPICS = np.random.default_rng(0).dirichlet(np.full(150, 0.05), K)
losses = pytest.mark.parametrize("loss", ["frobenius", "kullback-leibler"])


def counts(*stretches):
    """Rows for each (number, topics) in turn, each a mixture of those topics."""
    rng = np.random.default_rng(1)
    means = [rng.dirichlet([0.2] * len(used), n) @ TOPICS[list(used)] for n, used in stretches]
    return rng.poisson(100 * np.vstack(means)).astype(float)


def with_a_late_rare_class():
    X = counts((8000, range(K - 1)))
    X[4000::40] = counts((100, [K - 1]))
    return X


STREAMS = {
    "short opening": counts((600, [0]), (3000, range(K))),
    "long opening": counts((6000, [0]), (3000, range(K))),
    "in turn": counts(*[(1200, [topic]) for topic in range(K)]),
    "one more at a time": counts(*[(1200, range(used + 1)) for used in range(K)]),
    "late and rare": with_a_late_rare_class(),
}


def online(loss="frobenius", **parameters):
    return OnlineNMF(K, beta_loss=loss, random_state=0, **parameters)


def worst_match(model):
    cosines = cosine_similarity(TOPICS, model.components_)
    return cosines[linear_sum_assignment(-cosines)].min()


@losses
@storages
@pytest.mark.parametrize("name", STREAMS)
def test_every_class_gets_a_component(loss, store, name):
    assert worst_match(online(loss).partial_fit(store(STREAMS[name]))) > 0.95


@losses
def test_a_penalised_stream_recovers_too(loss):
    model = online(loss, alpha_W=1e-3, l1_ratio=0.5)
    assert worst_match(model.partial_fit(STREAMS["short opening"])) > 0.95


def test_an_itakura_saito_stream_recovers_too():
    rng = np.random.default_rng(0)
    W = np.vstack([np.tile(np.eye(K)[0], (600, 1)), rng.dirichlet([0.2] * K, 3000)])
    power = W @ (TOPICS + 1e-4) * rng.gamma(30, 1 / 30, (len(W), 150))
    assert worst_match(online("itakura-saito").partial_fit(power)) > 0.95


@losses
def test_components_that_persist_keep_their_places(loss):
    X = counts((2048, range(K - 1)), (2048, range(K)))
    model = online(loss).partial_fit(X[:2048])
    before = cosine_similarity(TOPICS[:-1], model.components_)
    after = cosine_similarity(TOPICS[:-1], model.partial_fit(X[2048:]).components_)
    assert worst_match(model) > 0.95
    assert (before[range(K - 1), after.argmax(axis=1)] > 0.8).all()


@losses
def test_refits_do_not_depend_on_cuts_threads_or_pickles(loss):
    X, model = STREAMS["in turn"][:3000], online(loss, n_threads=3)
    for batch in np.split(X, [1, 700, 1024, 1300, 1536, 2048]):
        if model.partial_fit(batch).n_samples_seen_ % 512 == 0:
            model = pickle.loads(pickle.dumps(model))
    assert_same_fit(model, online(loss, n_threads=1).partial_fit(X))


@pytest.fixture(params=["dense file", "chunked file", "sparse file", "dask"])
def keep(request, tmp_path, monkeypatch):
    """Puts a matrix out of memory, where it has many blocks and is mixed a few at a time."""
    monkeypatch.setattr(stored, "BLOCK_ENTRIES", 20_000)
    monkeypatch.setattr(shuffling, "MIXED_ENTRIES", 40_000)
    with h5py.File(tmp_path / "X.h5", "w") as file:

        def keep(X):
            if request.param == "dask":
                return da.from_array(X, chunks=(100, 100))
            if request.param != "sparse file":
                chunks = (7, X.shape[1]) if request.param == "chunked file" else None
                return file.create_dataset("X", data=X, chunks=chunks)
            group, rows = file.create_group("X"), sp.csr_array(X)
            group.attrs.update({"encoding-type": "csr_matrix", "shape": X.shape})
            group.update(data=rows.data, indices=rows.indices, indptr=rows.indptr)
            return group

        yield keep


def test_a_pass_has_every_row_once_and_mixes_them_from_the_start(keep):
    X = np.tile(np.arange(1.0, 3002)[:, None], 150)
    parts = shuffling.shuffled(as_data(keep(X), 1), 64, np.random.default_rng(0))
    order = np.concatenate([part.to_array().sum(axis=1) / 150 for part in parts])
    np.testing.assert_array_equal(np.sort(order), X[:, 0])
    assert np.ptp(order[:64]) > 1500


def test_a_sorted_file_fits_as_well_as_the_matrix(keep):
    X = STREAMS["in turn"]
    held, kept = (online(1, max_iter=1, tol=0).fit(rows) for rows in (X, keep(X)))
    assert kept.reconstruction_err_ < 1.01 * held.reconstruction_err_
