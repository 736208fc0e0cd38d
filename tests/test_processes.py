"""Fork, spawn and Ctrl-C, and that a call which does not finish changes nothing."""

import copy
import inspect
import itertools
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import warnings
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning

import rankfold
from rankfold._core.threads import interruptibly
from suite import (
    COUNTS,
    SUBJECTS,
    B,
    assert_same_bits,
    assert_same_fit,
    brief,
    each,
    every_estimator,
    every_solver,
    every_stream,
    ignore_convergence,
    large,
)

pytestmark = ignore_convergence


def agrees_after_forks(make, depth):
    X = large(is_sparse=False)
    model = brief(make, n_threads=3)
    expected = model.fit_transform(X)
    for generation in range(depth):
        if (child := os.fork()) != 0:
            agrees = os.waitpid(child, 0)[1] == 0
            return agrees if generation == 0 else os._exit(int(not agrees))
        signal.alarm(60)
        if not np.array_equal(model.fit_transform(X), expected):
            os._exit(1)
    return os._exit(0)


@every_estimator
def test_a_forked_child_and_its_child_fit_in_parallel(make, in_child):
    assert in_child(agrees_after_forks, make, 2)


def survives_forks_during_a_fit():
    X = large(is_sparse=False)
    busy = rankfold.TruncatedSVD(algorithm="randomized", n_iter=10**9, n_threads=3)
    threading.Thread(target=busy.fit, args=(X,), daemon=True).start()
    model = rankfold.NMF(8, max_iter=3, tol=0, random_state=0, n_threads=3)
    expected, statuses = model.fit_transform(X), []
    for _ in range(5):
        if (child := os.fork()) == 0:
            signal.alarm(60)
            os._exit(int(not np.array_equal(model.fit_transform(X), expected)))
        statuses.append(os.waitpid(child, 0)[1])
    return statuses


def test_a_fork_while_another_thread_fits_is_harmless(in_child):
    assert in_child(survives_forks_during_a_fit) == [0] * 5


def test_models_travel_to_and_from_a_spawned_process():
    quiet = {"initializer": warnings.simplefilter, "initargs": ("ignore",)}
    with multiprocessing.get_context("spawn").Pool(1, **quiet) as pool:
        for make in SUBJECTS:
            assert_same_fit(pool.apply_async(make().fit, (B,)).get(120), make().fit(B))


def press_ctrl_c_during(call):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        call()


def interrupt_an_endless_fit(make):
    X, model = large(is_sparse=True), make().fit(B)
    before = copy.deepcopy(model)
    endless = {"max_iter": 10**9, "n_iter": 10**9, "iterated_power": 10**9, "tol": 0}
    model.set_params(n_threads=3, **{k: v for k, v in endless.items() if make.takes(k)})
    press_ctrl_c_during(lambda: model.fit(X))
    assert_same_fit(model, before)
    assert_same_bits(model.transform(B), before.transform(B))


@each(lambda subject: subject.is_non_negative or subject.is_replayed)
def test_ctrl_c_ends_a_fit_that_would_not_end(make, in_child):
    in_child(interrupt_an_endless_fit, make)


def interrupt_a_conversion():
    def deaf():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        threading.Event().wait()

    press_ctrl_c_during(lambda: interruptibly(deaf, entries=10**9))


def test_ctrl_c_abandons_a_conversion_that_does_not_heed_it(in_child):
    in_child(interrupt_a_conversion)


def is_interrupted_at_call(number, call):
    """Raise KeyboardInterrupt as the package enters its function of this number."""
    calls, package = itertools.count(), os.path.dirname(rankfold.__file__)

    def trace(frame, event, argument):
        # A generator may be entered by the garbage collector, which would swallow the exception.
        is_function = not frame.f_code.co_flags & inspect.CO_GENERATOR
        if is_function and frame.f_code.co_filename.startswith(package) and next(calls) == number:
            raise KeyboardInterrupt

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        with suppress(KeyboardInterrupt):
            call()
            return False
    finally:
        sys.settrace(earlier)
    return True


@every_estimator
def test_an_interrupt_at_any_step_leaves_the_model_as_it_was(make):
    X = sp.csr_array(COUNTS)
    for method in ["fit", "fit_transform", *["partial_fit"] * make.streams]:
        model = brief(make, 2).fit(B)
        before = pickle.dumps(model)
        for number in itertools.count():
            if not is_interrupted_at_call(number, partial(getattr(model, method), X)):
                break
            assert pickle.dumps(model) == before, f"{method}, at call {number}"
        assert number > 10
        assert pickle.dumps(model) != before


def with_value(value):
    X = np.tile(B, (100, 1))
    X[-1, -1] = value
    return X


BAD_BATCHES = [with_value(np.nan), sp.csr_array(with_value(np.inf)), B[:, 1:], B[:0], None]


@every_solver
def test_a_refused_fit_leaves_the_model_as_it_was(make):
    frame = pd.DataFrame(B).add_prefix("gene")
    model, twin, unfitted = make().fit(frame), make().fit(frame), make()
    for X in (with_value(np.nan), B[:0], B * 1e-200):
        for call in (model.fit, model.fit_transform, unfitted.fit):
            with pytest.raises(ValueError, match=r"NaN|0 sample|below the limit"):
                call(X)
    assert_same_fit(model, twin)
    assert vars(unfitted) == vars(make())


@each(lambda subject: subject.is_non_negative)
def test_a_warning_that_is_an_error_leaves_the_model_as_it_was(make):
    model = make().fit(B).set_params(max_iter=1, tol=1e-12)
    with warnings.catch_warnings(action="error"), pytest.raises(ConvergenceWarning):
        model.fit(COUNTS)
    assert_same_fit(model, make().fit(B))


@every_stream
def test_bad_batches_cost_a_stream_nothing(make):
    model, twin = make(), make()
    for batch in (B, np.tile(COUNTS, (50, 1)), sp.csr_array(B)):
        model.partial_fit(batch), twin.partial_fit(batch)
        for bad in BAD_BATCHES:
            with pytest.raises(ValueError, match=r"NaN|infinity|features|0 sample|None"):
                model.partial_fit(bad)
    assert_same_fit(model, twin)
