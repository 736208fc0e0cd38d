"""How many threads a call may use, and how Ctrl-C gets past a long call to another library."""

import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

import threadpoolctl

from .. import _rankfold

#: No job is cut finely enough to balance more threads than this.
MAX_THREADS = 256
#: Converting fewer entries takes too little time for Ctrl-C to be felt waiting.
BRIEF_ENTRIES = 1 << 20

Result = TypeVar("Result")


def _threads_in_environment() -> int | None:
    for name in ("RAYON_NUM_THREADS", "OMP_NUM_THREADS"):
        # OpenMP allows a list, with a count for each level of nesting.
        value = os.environ.get(name, "").partition(",")[0].strip()
        if value.isdecimal() and int(value) > 0:
            return int(value)
    return None


#: Read once, as OpenMP reads it: a later value, such as Dask's, is meant for new processes.
_ENVIRONMENT = _threads_in_environment()
_limit: int | None = None


def resolve_threads(n_threads: int | None) -> int:
    """`n_threads`, else a threadpoolctl limit, else the environment, else the cores."""
    return min(int(n_threads or _limit or _unlimited_threads()), MAX_THREADS)


def interruptibly(call: Callable[[], Result], entries: int) -> Result:
    """Run a conversion by NumPy or SciPy, which heed no signal, so that Ctrl-C can abandon it."""
    if entries < BRIEF_ENTRIES or threading.current_thread() is not threading.main_thread():
        return call()
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, name="rankfold-convert", daemon=True)
    try:
        thread.start()
    except RuntimeError:
        return call()
    # In steps, because the signal may be delivered to another thread, and not wake this one.
    while thread.is_alive():
        thread.join(0.02)
    if not outcome.done():
        raise MemoryError("There is no memory left for a thread.")
    return outcome.result()


def _unlimited_threads() -> int:
    if _ENVIRONMENT is not None:
        return _ENVIRONMENT
    return _cores(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0)


@functools.cache
def _cores(_affinity: int) -> int:
    """Cached for each affinity, because finding a container's quota reads several files."""
    return _rankfold.available_cores()


class _Controller(threadpoolctl.LibController):
    user_api = "rankfold"
    internal_api = "rayon"
    filename_prefixes = ("_rankfold",)

    def get_num_threads(self) -> int:
        return resolve_threads(None)

    def set_num_threads(self, num_threads: int) -> None:
        global _limit
        # threadpoolctl lifts a limit by setting the count that it found.
        _limit = None if num_threads < 1 or num_threads == _unlimited_threads() else num_threads

    def get_version(self) -> str:
        return _rankfold.__version__


threadpoolctl.register(_Controller)
