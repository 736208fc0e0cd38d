"""Fixtures and settings that any test may use."""

import multiprocessing
import traceback

import pytest
from hypothesis import HealthCheck, settings

from beyond_memory import eventually

pytest.register_assert_rewrite("suite")

# The same examples on every run, and no verdict that depends on the speed of the machine.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.register_profile(
    "thorough", settings.get_profile("seeded"), derandomize=False, max_examples=1000
)
settings.load_profile("seeded")

#: Seconds after which a child counts as hung. No test comes near it.
PATIENCE = 120


def _answer(sender, function, arguments):
    try:
        sender.send((True, function(*arguments)))
    except BaseException:
        sender.send((False, traceback.format_exc()))


@pytest.fixture(scope="session")
def in_child():
    """Call a function in a clean process. An exception, a crash or a hang there fails the test."""
    if "forkserver" not in multiprocessing.get_all_start_methods():
        pytest.skip("needs fork")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["rankfold", "pytest", "hypothesis"])

    def call(function, *arguments):
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=_answer, args=(sender, function, arguments))
        child.start()
        sender.close()
        try:
            assert receiver.poll(PATIENCE), "the child hangs"
            has_returned, answer = receiver.recv()
        except EOFError:
            child.join()
            pytest.fail(f"the child died with exit code {child.exitcode}")
        finally:
            child.kill()
            child.join()
            receiver.close()
        assert has_returned, f"the child raised:\n{answer}"
        return answer

    return call


@pytest.fixture(scope="module")
def two_workers():
    from distributed import LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    with LocalCluster(
        n_workers=2, threads_per_worker=1, scheduler_kwargs={"dashboard": False}, **options
    ) as workers:
        yield workers


@pytest.fixture
def client(two_workers):
    """The cluster as Dask's scheduler. Every test must leave it empty."""
    from distributed import Client

    with Client(two_workers) as connected:
        yield connected
        eventually(lambda: not two_workers.scheduler.tasks)
