"""A lock for each model. It is kept outside the model, so that no copy or pickle takes it along."""

import functools
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])

_LOCKS: dict[tuple[int, int], AbstractContextManager[bool]] = {}


def lock_of(model: object) -> AbstractContextManager[bool]:
    # By process, since a forked child lacks the thread that would release its parent's lock.
    key = os.getpid(), id(model)
    if key not in _LOCKS:
        weakref.finalize(model, _LOCKS.pop, key, None)
    return _LOCKS.setdefault(key, threading.RLock())


def locked(method: Method) -> Method:
    """`method`, run by one thread at a time among the locked methods of the same model."""

    @functools.wraps(method)
    def run(model: object, /, *arguments: Any, **options: Any) -> Any:
        with lock_of(model):
            return method(model, *arguments, **options)

    return cast(Method, run)
