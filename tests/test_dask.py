"""Dask arrays give the results of their twins in memory, on a cluster and on local schedulers."""

import os
import pickle
import threading
import time
from collections import Counter
from functools import partial

import anndata
import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from distributed import Client, LocalCluster
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from beyond_memory import COLUMNS, ESTIMATORS, ROWS, VARIANTS, assert_same_fit, counts, nmf
from rankfold import NMF, PCA, OjaPCA, OnlineNMF, TruncatedSVD
from rankfold._input import as_data
from rankfold._sources import chunks, cluster, local
from rankfold._sources.shard import Shard

X = counts()
#: With empty chunks at both ends and inside, a single row, and a chunk of nothing but zeros.
RAGGED = (0, 49, 1, 10, 0, 100, 80, 0)
KINDS = {"dense": np.asarray, "sparse": sp.csr_array}


def chunked(values=X, kind=np.asarray, heights=RAGGED, widths=-1):
    array = da.from_array(values, chunks=(heights, widths))
    return array.map_blocks(kind, meta=kind(np.empty((0, 0), values.dtype)))


def eventually(condition):
    """Wait for what the cluster does in the background."""
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture(scope="module")
def two_workers():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(
        n_workers=2, threads_per_worker=1, scheduler_kwargs={"dashboard": False}, **options
    ) as workers:
        yield workers


@pytest.fixture
def client(two_workers):
    """The cluster as Dask's scheduler. Every test must leave it empty."""
    with Client(two_workers) as connected:
        yield connected
        eventually(lambda: not two_workers.scheduler.tasks)


@pytest.fixture(params=["threads", "synchronous", "cluster"])
def scheduler(request):
    if request.param == "cluster":
        yield request.getfixturevalue("client")
    else:
        with dask.config.set(scheduler=request.param):
            yield None


@pytest.fixture
def before_pass(monkeypatch):
    """Have `hook(passes)` called before each pass on the cluster."""

    def install(hook):
        run = cluster.ClusterPasses.run

        def hooked(passes, request):
            hook(passes)
            return run(passes, request)

        monkeypatch.setattr(cluster.ClusterPasses, "run", hooked)

    return install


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
def test_row_weights_and_a_given_start_reach_their_chunks(solver, scheduler):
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
    monkeypatch.setattr(local, "KEPT_BYTES", X.nbytes // 2)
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


def test_summaries_are_made_on_the_workers_and_merged_in_order(client):
    def visit(part, first_row):
        return [(first_row, part.shape[0], part.threads, os.getpid())]

    visits = as_data(chunked(heights=10), 8).summarize(visit, list.__add__)
    assert [each[:3] for each in visits] == [(row, 10, 1) for row in range(0, ROWS, 10)]
    assert os.getpid() not in {each[3] for each in visits}


@given(st.integers(1, 300))
def test_the_tree_keeps_the_order_and_is_shallow(count):
    def join(*parts):
        assert len(parts) <= chunks.FAN_IN
        return [leaf for leaves, _ in parts for leaf in leaves], 1 + max(d for _, d in parts)

    ((leaves, depth),) = chunks.tree([([leaf], 0) for leaf in range(count)], join)
    assert leaves == list(range(count))
    assert chunks.FAN_IN ** (depth - 1) < count


@given(st.lists(st.integers(0, 10**8), min_size=1), st.lists(st.integers(1, 8), min_size=1))
def test_each_worker_is_dealt_one_stretch_in_proportion_to_its_threads(cells, threads):
    bands = [chunks.Band(row, (1, 1), X.dtype, None) for row in range(len(cells))]
    workers = {f"worker{index}": count for index, count in enumerate(threads)}
    dealt = cluster._deal(bands, [chunks.Size(True, n, 20 * n) for n in cells], workers, 1e9)
    assert [index for placement in dealt for index in placement.bands] == list(range(len(cells)))
    owners = [list(workers).index(placement.worker) for placement in dealt]
    assert owners == sorted(owners)
    for worker, count in workers.items():
        load = sum(cells[i] + 1 for each in dealt if each.worker == worker for i in each.bands)
        assert load <= (sum(cells) + len(cells)) * count / sum(threads) + max(cells) + 1


@pytest.mark.parametrize(("limit", "shards"), [(np.inf, 2), (4000, 2), (1000, 20), (1, 100)])
def test_a_worker_gets_a_shard_for_each_thread_unless_it_must_spill(limit, shards):
    bands = [chunks.Band(row, (1, 1), X.dtype, None) for row in range(100)]
    assert len(cluster._deal(bands, [chunks.Size(True, 1, 20)] * 100, {"a": 2}, limit)) == shards


def test_many_shards_and_a_shared_request_give_the_same_factors(client, monkeypatch):
    monkeypatch.setattr(cluster.ClusterPasses, "_memory_limit", lambda passes: 20_000)
    monkeypatch.setattr(cluster, "INLINE_BYTES", 0)
    monkeypatch.setattr(cluster, "PART_BYTES", 1000)
    estimator = nmf(solver="cd", init="random", max_iter=3)
    weights, expected = (clone(estimator).fit_transform(data) for data in (chunked(heights=20), X))
    assert_allclose(weights, expected, atol=1e-9)


def test_an_iteration_moves_no_rows_and_leaves_no_tasks(client, before_pass):
    def sent(dask_worker):
        return dask_worker.transfer_outgoing_bytes_total

    def note(passes):
        tasks = client.cluster.scheduler.tasks
        # The last pass is released in the background.
        eventually(lambda: not [key for key in list(tasks) if "-pass-" in str(key)])
        history.append((len(tasks), sum(client.run(sent).values())))
        homes.append([client.who_has(each.future)[each.future.key] for each in passes.placements])

    history, homes, twin = [], [], counts(4000, COLUMNS)
    before_pass(note)
    nmf().fit(chunked(twin, heights=500))
    assert len(history) > nmf().max_iter
    assert history[-1][0] <= history[1][0]
    assert np.diff([moved for _, moved in history[1:]]).max() < twin.nbytes / 100
    assert all(each == homes[1] for each in homes[1:])
    assert sorted(worker for (worker,) in homes[1]) == sorted(client.nthreads())


def test_an_interrupted_fit_frees_the_workers_and_spares_the_user_s_array(client, before_pass):
    def interrupt(passes):
        if passes.passes == 3:
            raise KeyboardInterrupt

    before_pass(interrupt)
    array = client.persist(chunked())
    with pytest.raises(KeyboardInterrupt) as caught:
        nmf().fit(array)
    eventually(lambda: not any("rankfold" in str(key) for key in client.who_has()))
    assert_array_equal(array.compute(), X)
    for future in client.futures_of(array):
        future.release()
    assert caught.traceback


class TestShard:
    """A shard's answers, given the passes of a real fit."""

    @pytest.fixture
    def requests(self, monkeypatch):
        sent, run = [], local.LocalPasses.run
        monkeypatch.setattr(local.LocalPasses, "run", lambda p, r: sent.append(r) or run(p, r))
        nmf(solver="cd", init="random", max_iter=5).fit(chunked(kind=sp.csr_array))
        return sent

    def shard(self, requests=()):
        shard = Shard([chunks.Band(0, X.shape, X.dtype, None)], [None], [[sp.csr_array(X)]])
        for number, request in enumerate(requests):
            shard.run(number, request, 1)
        return shard

    def test_a_repeated_pass_does_not_move_w_twice(self, requests):
        once, twice = self.shard(requests[:4]), self.shard(requests[:4])
        twice.run(3, requests[3], 1)
        assert twice.run(4, requests[4], 1) == once.run(4, requests[4], 1)

    def test_one_that_missed_a_pass_starts_afresh(self, requests):
        current, stale, fresh = (self.shard(requests[:n]).run(4, requests[4], 1) for n in (4, 3, 0))
        assert stale == fresh != current

    def test_one_that_was_spilled_keeps_its_rows(self, requests):
        shard = self.shard(requests[:4])
        spilled = pickle.loads(pickle.dumps(shard))
        assert_array_equal(spilled.matrices[0].values, shard.matrices[0].values)
        assert spilled.run(0, requests[0], 1) == shard.run(0, requests[0], 1)
        assert dask.sizeof.sizeof(shard) > sp.csr_array(X).data.nbytes


def die_in_pass(fatal):
    """Make this worker's process end in the middle of a task."""
    run = Shard.run

    def doomed(shard, number, request, threads):
        answer = run(shard, number, request, threads)
        return os._exit(1) if number == fatal else answer

    Shard.run = doomed


def test_a_killed_worker_costs_time_but_not_the_result(client, before_pass):
    def note(passes):
        if passes.passes == 13:
            client.wait_for_workers(2, timeout=30)
        homes.append(Counter(placement.worker for placement in passes.placements))

    homes, victim = [], min(client.nthreads())
    client.run(die_in_pass, 11, workers=[victim])
    before_pass(note)
    model = nmf(max_iter=25).fit(chunked(kind=sp.csr_array))
    assert_allclose(model.reconstruction_err_, nmf(max_iter=25).fit(X).reconstruction_err_, 1e-3)
    assert victim in homes[10]
    assert victim not in homes[11]
    # The worker that the nanny started in its place has taken over its rows.
    assert homes[-1].keys() == client.nthreads().keys()
    assert len(homes[-1]) == 2


def test_endless_losses_end_in_an_error(client, monkeypatch):
    monkeypatch.setattr(cluster.ClusterPasses, "_attempt", lambda passes, request: None)
    with pytest.raises(RuntimeError, match="Workers were lost 5 times"):
        nmf().fit(chunked())
