"""How a fit runs on a cluster: where its rows go, what moves, and what a lost worker costs."""

import os
import pickle
from collections import Counter

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from beyond_memory import COLUMNS, ROWS, counts, eventually, nmf
from dask_arrays import X, chunked
from rankfold import PCA, OjaPCA, OnlineNMF
from rankfold._input.read import as_data
from rankfold._sources import chunks, cluster, local
from rankfold._sources.shard import Shard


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
def test_each_worker_is_dealt_one_stretch_in_proportion_to_its_threads(entries, threads):
    bands = [chunks.Band(row, (1, 1), X.dtype, None) for row in range(len(entries))]
    workers = {f"worker{index}": count for index, count in enumerate(threads)}
    dealt = cluster._deal(bands, [chunks.Size(True, n, 20 * n) for n in entries], workers, 1e9)
    assert [index for placement in dealt for index in placement.bands] == list(range(len(entries)))
    owners = [list(workers).index(placement.worker) for placement in dealt]
    assert owners == sorted(owners)
    for worker, count in workers.items():
        load = sum(entries[i] + 1 for each in dealt if each.worker == worker for i in each.bands)
        assert load <= (sum(entries) + len(entries)) * count / sum(threads) + max(entries) + 1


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
        shard = Shard([chunks.Band(0, X.shape, X.dtype, None)], [None], [None], [[sp.csr_array(X)]])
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


def fit_in_a_task(estimator):
    return clone(estimator).fit(chunked(heights=80)).components_


@pytest.mark.parametrize("estimator", [nmf(), PCA(3), OjaPCA(3), OnlineNMF(3, max_iter=2, tol=0)])
def test_fits_finish_inside_tasks_that_take_every_thread(estimator, client):
    estimator = estimator.set_params(random_state=0)
    fits = [client.submit(fit_in_a_task, estimator, pure=False) for _ in client.nthreads()]
    for fit in fits:
        assert_allclose(fit.result(timeout=60), fit_in_a_task(estimator), atol=1e-4)
        fit.release()


@pytest.mark.parametrize("call", [nmf().fit, OjaPCA(3).fit, OjaPCA(3).partial_fit])
def test_scattered_data_that_is_gone_is_named(call, client):
    part = client.scatter(X, hash=False)
    array = da.from_delayed(part, X.shape, X.dtype)
    client.cancel(part)
    eventually(lambda: not client.who_has())
    with pytest.raises(RuntimeError, match="scattered to a worker that has since been lost"):
        call(array)
