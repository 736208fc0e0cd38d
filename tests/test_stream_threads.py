"""Threads may share a stream."""

import copy
import os
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sklearn.base import clone

from rankfold import OjaPCA
from rankfold._core import locks as _locks
from suite import B, assert_close, assert_same_fit, every_stream, planted

X = planted(8000, 30)


class Slow:
    """A batch that stays half read until it is told to go on."""

    def __init__(self):
        self.is_being_read, self.may_finish = threading.Event(), threading.Event()

    def __array__(self, dtype=None, copy=None):
        self.is_being_read.set()
        self.may_finish.wait()
        return B


@every_stream
def test_every_batch_counts_however_the_model_is_used_meanwhile(make, tmp_path):
    model = make()
    uses = [pickle.dumps, copy.deepcopy, clone, lambda model: model.transform(X[:2])]
    uses.append(lambda model: model.save(tmp_path / "model"))
    uses.append(lambda model: setattr(model, "components_", model.components_))

    def feed(number):
        model.partial_fit(X[number::40])
        uses[number % len(uses)](model)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(feed, range(40)))
    assert model.n_samples_seen_ == len(X)
    if not make.is_non_negative:
        assert_close(model.explained_variance_, make().fit(X).explained_variance_, 1e-9)


@every_stream
def test_a_batch_that_comes_while_the_first_is_read_waits_for_it(make):
    model, first = make(), Slow()
    with ThreadPoolExecutor(2) as pool:
        calls = [pool.submit(model.partial_fit, first)]
        assert first.is_being_read.wait(60)
        calls.append(pool.submit(model.partial_fit, B[:7]))
        threading.Timer(0.05, first.may_finish.set).start()
    assert_same_fit(calls[1].result(), make().partial_fit(B).partial_fit(B[:7]))


def test_merges_and_batches_all_count():
    model, other = OjaPCA(3).partial_fit(X[:100]), OjaPCA(3).partial_fit(X[:100])
    with ThreadPoolExecutor(4) as pool:
        for _ in range(20):
            pool.submit(model.merge, other), pool.submit(model.partial_fit, X[:3000])
    assert model.n_samples_seen_ == 100 + 20 * 3100


def child_feeds_while_a_thread_of_its_parent_does(make):
    model, batch = make().partial_fit(B), Slow()
    threading.Thread(target=model.partial_fit, args=(batch,), daemon=True).start()
    batch.is_being_read.wait()
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(int(model.partial_fit(B).n_samples_seen_ != 2 * len(B)))
    return os.waitpid(child, 0)[1]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@every_stream
def test_a_fork_in_the_middle_of_a_batch_leaves_the_child_free(make, in_child):
    assert in_child(child_feeds_while_a_thread_of_its_parent_does, make) == 0


def test_a_lock_goes_with_its_model():
    model = OjaPCA(1).partial_fit(B)
    key = os.getpid(), id(model)
    assert key in _locks._LOCKS
    del model
    assert key not in _locks._LOCKS
