"""Whole fits on the threads, where that shares the work out better than their passes would."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

from .data import Data, InMemory

#: The passes of a fit keep a thread busy for each so many entries. Every fit under way holds a
#: prepared copy of X, so this is also the most that a thread adds to the memory.
THREAD_ENTRIES = 1 << 22

Item = TypeVar("Item")
Result = TypeVar("Result")


def lanes_for(data: Data, count: int) -> tuple[int, int]:
    """How many of `count` fits of `data` to run at once, and the threads of each."""
    if not isinstance(data, InMemory):
        return 1, data.threads
    busy = max(1, math.ceil(data.matrix.stored / THREAD_ENTRIES))
    lanes = max(1, min(data.threads // busy, count))
    return lanes, data.threads // lanes


def side_by_side(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    lanes: int,
    progress: Callable[[float | None], None] | None = None,
) -> list[Result]:
    """`function` of each item, in order. After an error or Ctrl-C, no more are begun."""

    def counted(result: Result) -> Result:
        if progress is not None:
            progress(None)
        return result

    if lanes == 1:
        return [counted(function(item)) for item in items]
    pool, results = ThreadPoolExecutor(lanes, thread_name_prefix="rankfold-fits"), []
    try:
        for future in [pool.submit(function, item) for item in items]:
            # In steps, because a signal may be delivered to another thread, and not wake this one.
            while not wait([future], 0.02).done:
                pass
            results.append(counted(future.result()))
    except BaseException as error:
        pool.shutdown(wait=isinstance(error, Exception), cancel_futures=True)
        raise
    pool.shutdown()
    return results
