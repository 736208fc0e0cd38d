"""How many threads are used, and that their number changes nothing."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
import threadpoolctl
from joblib import Parallel, cpu_count, delayed
from joblib.externals.loky import get_reusable_executor

from rankfold import NMF, ConsensusNMF, TruncatedSVD, select_rank
from rankfold._core import side_by_side
from rankfold._core import threads as _threads
from rankfold._core.threads import interruptibly, resolve_threads
from rankfold._input.read import as_data
from rankfold._rankfold import keep_record
from suite import (
    SUBJECTS,
    B,
    assert_same_bits,
    brief,
    every_estimator,
    every_solver,
    fitted_attributes,
    ignore_convergence,
    large,
    reads_proc,
)

pytestmark = ignore_convergence


@pytest.fixture
def environment(monkeypatch):
    """Set variables as if the process had started with them."""

    def start_with(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(_threads, "_ENVIRONMENT", _threads._threads_in_environment())

    for name in ("RAYON_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    start_with()
    return start_with


def test_each_source_of_a_thread_count_overrides_the_next(environment):
    assert 1 <= resolve_threads(None) <= os.cpu_count()
    environment(OMP_NUM_THREADS="5,2")
    assert resolve_threads(None) == 5
    environment(RAYON_NUM_THREADS="6")
    assert resolve_threads(None) == 6
    with threadpoolctl.threadpool_limits(3):
        assert (resolve_threads(None), resolve_threads(7)) == (3, 7)
        with threadpoolctl.threadpool_limits(1, user_api="rankfold"):
            assert resolve_threads(None) == 1
        assert resolve_threads(None) == 3
    assert resolve_threads(None) == 6


@pytest.mark.parametrize("value", ["", "0", "-2", "many", "1.5"])
def test_a_senseless_variable_is_passed_over(environment, value):
    environment(RAYON_NUM_THREADS=value, OMP_NUM_THREADS="5")
    assert resolve_threads(None) == 5


def test_the_variable_is_read_at_import_and_never_again(environment):
    script = (
        "import os; os.environ['OMP_NUM_THREADS'] = '5'; import rankfold;"
        "os.environ['OMP_NUM_THREADS'] = '1'; print(rankfold.PCA()._threads())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "5"


@reads_proc
def test_the_affinity_limits_the_threads(environment):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        assert resolve_threads(None) == 1
    finally:
        os.sched_setaffinity(0, cores)


def test_joblib_workers_share_the_cores_out(environment):
    counts = Parallel(2)(delayed(resolve_threads)(None) for _ in range(2))
    get_reusable_executor().shutdown()
    assert counts == [max(cpu_count() // 2, 1)] * 2


def settled_names():
    """A thread takes its name when it first runs, which a call does not wait for."""
    for _ in range(500):
        # The threads of a pool that was outgrown may end meanwhile.
        with suppress(FileNotFoundError, ProcessLookupError):
            stats = [(task / "stat").read_text() for task in Path("/proc/self/task").iterdir()]
            if sum(") S " not in stat for stat in stats) == 1:
                break
        time.sleep(0.01)
    return [stat.partition("(")[2] for stat in stats]


def threads_started(make, size, n_threads, limit=None):
    X = B if size == "small" else large(size == "sparse")
    with threadpoolctl.threadpool_limits(limit, user_api="rankfold"):
        before = len(list(Path("/proc/self/task").iterdir()))
        brief(make, n_threads=n_threads).fit(X).transform(X)
    names = settled_names()
    return min(len(names) - before, sum(name.startswith("rankfold") for name in names))


@reads_proc
@every_estimator
def test_only_large_inputs_leave_the_calling_thread(make, in_child):
    if isinstance(brief(make), ConsensusNMF):
        # Whole runs go side by side, and the caller may sleep while four helpers end the last one.
        assert in_child(threads_started, make, "dense", 4) in (3, 4)
        return
    assert in_child(threads_started, make, "small", 4) == 0
    assert in_child(threads_started, make, "dense", 4) == 3


@reads_proc
def test_a_threadpoolctl_limit_reaches_the_solver(in_child):
    assert in_child(threads_started, SUBJECTS[0], "sparse", None, 1) == 0
    assert in_child(threads_started, SUBJECTS[0], "sparse", None, 3) == 2


@pytest.mark.parametrize("loss", ["frobenius", "kullback-leibler"])
def test_groups_bands_and_runs_that_share_many_threads_give_the_same_bits(loss):
    X = sp.random(4000, 300, density=0.3, format="csr", random_state=0)
    weights = np.random.default_rng(0).uniform(0.5, 2, X.shape[0])

    def results(n_threads):
        model = NMF(4, beta_loss=loss, n_init=3, max_iter=5, random_state=0, n_threads=n_threads)
        return fitted_attributes(model.fit(X, sample_weight=weights))

    assert_same_bits(results(64), results(1))


def test_a_record_holds_nested_maps_and_changes_no_bit():
    def fitted():
        model = NMF(4, n_init=3, max_iter=5, random_state=0, n_threads=16)
        return fitted_attributes(model.fit(large(True)))

    keep_record(True)
    try:
        recorded = fitted()
    finally:
        steps, _, times = zip(*keep_record(False), strict=True)
    depths = np.cumsum([{2: 1, 4: -1}.get(step, 0) for step in steps])
    assert (depths.min(), depths.max(), depths[-1]) == (0, 2, 0)
    assert np.all(np.diff(times) >= 0)
    assert_same_bits(fitted(), recorded)
    assert keep_record(False) == []


@pytest.mark.parametrize(
    ("threads", "count", "expected"), [(2, 9, (1, 2)), (64, 99, (16, 4)), (64, 2, (2, 32))]
)
def test_large_fits_run_side_by_side_only_on_threads_that_one_would_leave_idle(
    monkeypatch, threads, count, expected
):
    data = as_data(np.ones((20, 20)), threads)
    monkeypatch.setattr(side_by_side, "THREAD_ENTRIES", 100)
    assert side_by_side.lanes_for(data, count) == expected


def test_folds_side_by_side_choose_as_folds_in_turn_do():
    X = np.random.default_rng(0).poisson(3, (60, 20))
    one, many = (select_rank(X, [1, 2], n_folds=7, random_state=0, n_threads=n) for n in (1, 16))
    assert_same_bits(many.table, one.table)


@every_solver
@pytest.mark.parametrize(("is_sparse", "dtype"), [(False, "f8"), (True, "f8"), (False, "f4")])
def test_any_number_of_threads_gives_the_same_bits(make, is_sparse, dtype):
    X = large(is_sparse, dtype)

    def results(n_threads):
        model = brief(make, n_threads=n_threads).fit(X)
        return {**fitted_attributes(model), "scores": model.transform(X)}

    expected = results(1)
    for n_threads in (2, 7):
        assert_same_bits(results(n_threads), expected)


@every_solver
def test_several_threads_may_transform_with_one_model(make):
    X = large(is_sparse=False)
    model, twin = (brief(make, n_threads=3) for _ in range(2))
    for learner in (model, twin):
        # A stream has then not worked out its components yet, and the threads race to.
        (learner.partial_fit if make.streams else learner.fit)(X[:300])
    parts = [X[start : start + 900] for start in range(0, 1600, 200)]
    with ThreadPoolExecutor(4) as pool:
        for found, part in zip(pool.map(model.transform, parts), parts, strict=True):
            assert_same_bits(found, twin.transform(part))


def test_fits_in_several_threads_do_not_disturb_each_other():
    X = large(is_sparse=True)

    def fit(n_threads):
        return NMF(8, max_iter=5, random_state=0, n_threads=n_threads).fit(X).components_

    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(fit, [1, 2, 9, 3, 12, 2])
    for other in others:
        assert_same_bits(other, first)


def runs_beside_an_endless_fit():
    X, model = large(is_sparse=False), TruncatedSVD(algorithm="randomized", n_iter=10**9)
    fitter = threading.Thread(target=model.fit, args=(X,), daemon=True)
    fitter.start()
    for _ in range(20):
        fitter.join(0.01)
    return fitter.is_alive()


def test_python_runs_while_rust_works(in_child):
    assert in_child(runs_beside_an_endless_fit)


def test_a_long_conversion_returns_or_raises_as_itself():
    assert interruptibly(threading.current_thread, entries=10) is threading.main_thread()
    assert interruptibly(threading.current_thread, entries=10**9) is not threading.main_thread()
    with pytest.raises(ValueError, match="could not convert"):
        interruptibly(lambda: np.array(["a"], object).astype(float), entries=10**9)
