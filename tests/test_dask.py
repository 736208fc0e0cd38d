"""Dask arrays give the results of their twins in memory, on a cluster and on local schedulers."""

import pickle
import threading
from functools import partial

import anndata
import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.base import clone

from beyond_memory import COLUMNS, ESTIMATORS, ROWS, VARIANTS, assert_same_fit, counts, nmf
from dask_arrays import RAGGED, X, chunked
from rankfold import NMF, PCA, OjaPCA, OnlineNMF, TruncatedSVD
from rankfold._sources import dask_local

KINDS = {"dense": np.asarray, "sparse": sp.csr_array}


@pytest.fixture(params=["threads", "synchronous", "cluster"])
def scheduler(request):
    if request.param == "cluster":
        yield request.getfixturevalue("client")
    else:
        with dask.config.set(scheduler=request.param):
            yield None


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_fit_and_transform_are_those_in_memory(estimator, kind, scheduler):
    array = chunked(kind=KINDS[kind], widths=(12, 0, 18))
    model = assert_same_fit(ESTIMATORS[estimator], array, X)
    scores = model.transform(array)
    assert scores.chunks == (RAGGED, (len(model.components_),))
    assert_allclose(scores.compute(), model.transform(X), atol=1e-6)


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_solver_gives_the_fit_in_memory(variant, scheduler):
    assert_same_fit(VARIANTS[variant], chunked(kind=sp.csr_matrix), X)


@given(
    st.lists(st.integers(0, ROWS), max_size=9),
    st.lists(st.integers(0, COLUMNS), max_size=2),
    st.sampled_from([np.asarray, np.asfortranarray, sp.csr_array, sp.csc_matrix, sp.coo_array]),
)
def test_any_chunking_gives_the_same_fit(row_cuts, column_cuts, kind):
    heights = tuple(np.diff([0, *sorted(row_cuts), ROWS]).tolist())
    widths = tuple(np.diff([0, *sorted(column_cuts), COLUMNS]).tolist())
    for estimator in (nmf(max_iter=3), PCA(3), OjaPCA(3)):
        assert_same_fit(estimator, chunked(X, kind, heights, widths), X)


@pytest.mark.parametrize("shape", [(900, 700), (150, 900)])
def test_large_fits_agree_when_run_to_convergence(shape, client):
    twin = counts(*shape)
    array = chunked(twin, sp.csr_array, heights=130)
    for estimator in (NMF(4, random_state=0), PCA(4), TruncatedSVD(4), OjaPCA(4)):
        assert_same_fit(estimator, array, twin)


@pytest.mark.parametrize("solver", ["auto", "cd"])
def test_sample_weight_and_a_given_start_reach_their_chunks(solver, scheduler):
    random = np.random.default_rng(1)
    start = {"W": random.random((ROWS, 4)), "H": random.random((4, COLUMNS))}
    start["sample_weight"] = np.arange(ROWS) // 70
    estimator = nmf(solver=solver, init="custom", max_iter=4)
    weights, expected = (clone(estimator).fit_transform(data, **start) for data in (chunked(), X))
    assert_allclose(np.asarray(weights), expected, atol=1e-4)


def test_chunks_of_unknown_size(scheduler):
    array, rows, columns = chunked(heights=60, widths=20), X[:, 0] > 0, X[0] < 2
    masked = array[array[:, 0] > 0][:, array[0] < 2]
    model = assert_same_fit(PCA(3), masked, X[rows][:, columns])
    assert_allclose(model.transform(masked), model.transform(X[rows][:, columns]), atol=1e-9)
    assert np.isnan(masked.shape).all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_float32_stays_and_integers_become_float64(dtype, kind):
    twin = X.astype(dtype)
    array = chunked(twin, KINDS[kind])
    scores = assert_same_fit(nmf(), array, twin).transform(array)
    assert scores.dtype == scores.compute().dtype == ("f4" if dtype == np.float32 else "f8")


def test_chunks_need_not_be_what_the_array_claims():
    array = chunked(X.astype(np.float32)).map_blocks(sp.csr_array, meta=np.empty((0, 0)))
    assert_same_fit(nmf(missing="unstored"), array, sp.csr_array(X))


def test_the_process_scheduler():
    with dask.config.set(scheduler="processes", num_workers=1):
        assert_same_fit(nmf(solver="cd"), chunked(kind=sp.csr_array), X)


def test_an_anndata_of_dask_chunks_is_matched_by_name(scheduler):
    frame = pd.DataFrame(X, columns=[f"gene{j}" for j in range(COLUMNS)])
    obs, var = pd.DataFrame(index=frame.index.astype(str)), pd.DataFrame(index=frame.columns)
    adata = anndata.AnnData(chunked(kind=sp.csr_matrix, heights=100), obs=obs, var=var)
    assert assert_same_fit(PCA(3), adata, X).feature_names_in_.tolist() == list(frame)
    model, twin = (nmf(warm_start=True, max_iter=3).fit(frame.iloc[:, ::-2]) for _ in range(2))
    assert_allclose(model.transform(adata).compute(), twin.transform(frame), atol=1e-6)
    assert_allclose(model.fit(adata).components_, twin.fit(frame).components_, atol=1e-6)


def test_scores_and_streams_take_a_dask_array():
    for model in (nmf().fit(X), PCA(3).fit(X)):
        assert_allclose(model.score(chunked()), model.score(X), rtol=1e-6)
    streamed, expected = (OjaPCA(3).partial_fit(data) for data in (chunked(), X))
    assert_allclose(streamed.components_, expected.components_, atol=1e-9)


def test_online_nmf_learns_from_the_rows_in_order(scheduler):
    model = OnlineNMF(4, batch_size=70, half_life=500, max_iter=2, tol=0, random_state=0)
    assert_same_fit(model, chunked(), X)


@pytest.fixture
def watched():
    """An array of four chunks, and a list that grows whenever one of them is computed."""
    computed = []
    noted = chunked(heights=60).map_blocks(lambda x: computed.append(1) or x, meta=X[:0, :0])
    return noted, computed


@pytest.mark.parametrize("estimator", [nmf(), PCA(3)])
def test_transform_is_lazy_and_is_of_the_model_as_it_was(estimator, watched):
    (array, computed), model = watched, clone(estimator).fit(X)
    scores, expected = model.transform(array), model.transform(X)
    model.components_[:] = 1
    assert not computed
    assert_allclose(scores[:60].compute(), expected[:60], atol=1e-6)
    assert len(computed) == 1


def test_locally_chunks_are_kept_only_if_there_is_room(watched, monkeypatch):
    array, computed = watched
    assert_same_fit(nmf(), array, X)
    assert len(computed) == 4
    monkeypatch.setattr(dask_local, "KEPT_BYTES", X.nbytes // 2)
    assert_same_fit(nmf(), array, X)
    assert len(computed) > 4 * nmf().max_iter
    assert not [thread for thread in threading.enumerate() if "rankfold" in thread.name]


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_a_bad_value_is_named_by_its_row_in_the_array(estimator, scheduler):
    bad, model = X.copy(), clone(ESTIMATORS[estimator]).fit(X)
    bad[201, 17] = np.inf
    array = chunked(bad, widths=10)
    for call in (model.fit, lambda array: model.transform(array).compute()):
        with pytest.raises(ValueError, match="infinity at row 201, column 17"):
            call(array)


def unreadable(chunk):
    if len(chunk) == 100:
        raise FileNotFoundError("part 5 has gone")
    return chunk


def damaged(chunk):
    matrix = sp.csr_array(chunk)
    if len(chunk) == 100:
        matrix.indices[3] = 10**6
    return matrix


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (unreadable, FileNotFoundError, "part 5 has gone"),
        (damaged, ValueError, r"start at row 60 .* indices\[3\] is 1000000"),
        (partial(np.ma.masked_equal, value=3), ValueError, "masked"),
        (partial(np.repeat, repeats=2, axis=0), ValueError, "should make up shape"),
        (pd.DataFrame, TypeError, "one is a DataFrame"),
    ],
)
def test_a_bad_chunk_stops_the_fit_and_changes_nothing(spoil, error, message, scheduler):
    for model in (nmf().fit(X), OjaPCA(3).fit(X)):
        before = pickle.dumps(model)
        with pytest.raises(error, match=message):
            model.fit(chunked().map_blocks(spoil, meta=X[:0, :0]))
        assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (da.ones(5), "Expected a 2D matrix"),
        (da.ones((0, 3)), "0 sample"),
        (da.ones((3, 3), dtype=complex), "Complex data"),
        (chunked().map_blocks(lambda x: sp.csr_array(x) if len(x) > 9 else x), "some are dense"),
    ],
)
def test_an_array_that_is_no_matrix_is_refused(array, message):
    with pytest.raises(ValueError, match=message):
        PCA(1).fit(array)
