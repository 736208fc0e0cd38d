"""A file that is replaced in one step, by way of a temporary file beside it.

A writer holds a lock on its temporary file, which the system releases however the process ends.
So a temporary file that can be locked was left by a save that was killed.
"""

import hashlib
import os
import secrets
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

#: The seconds between attempts to replace a file that another program has open, on Windows.
PAUSES = tuple(0.01 * 2**attempt for attempt in range(9))


@contextmanager
def replacing(path: str) -> Iterator[IO[bytes]]:
    """A new file that takes the place of `path`, or of what it links to, once it is complete."""
    target = os.path.realpath(path)
    if os.path.isdir(target) or not os.path.basename(path):
        raise IsADirectoryError(f"Cannot save to {path!r}: it names a folder.")
    if os.path.exists(target) and not os.path.isfile(target):
        raise OSError(f"Cannot save to {path!r}: it is not a regular file.")
    # A rename would not ask the file, only its folder.
    if os.path.exists(target) and not os.access(target, os.W_OK):
        raise PermissionError(f"Cannot save to {path!r}: it is read-only.")
    folder, name = os.path.split(target)
    # A hash, since the name itself may be as long as names can be.
    prefix = f".rankfold-{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}-"
    _remove_abandoned(folder, prefix)
    try:
        with _temporary(folder, prefix) as file:
            # There may be no old file, and some file systems have no permissions.
            with suppress(OSError):
                os.chmod(file.name, stat.S_IMODE(os.stat(target).st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
            _rename(file, target)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, path) from None


@contextmanager
def _temporary(folder: str, prefix: str) -> Iterator[IO[bytes]]:
    while True:
        path = os.path.join(folder, f"{prefix}{secrets.token_hex(8)}.tmp")
        try:
            with open(path, "xb") as file:
                _hold(file)
                # Until it was locked, another save could take it for abandoned.
                if os.path.exists(path):
                    yield file
                    return
        finally:
            with suppress(OSError):
                os.remove(path)


def _remove_abandoned(folder: str, prefix: str) -> None:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(prefix) and entry.is_file(follow_symlinks=False):
                with suppress(OSError):
                    _remove_unless_held(entry.path)


def _rename_when_free(file: IO[bytes], target: str) -> None:
    """Windows renames no open file, nor over one. A reader or a virus scanner soon lets go."""
    file.close()
    for pause in PAUSES:
        with suppress(PermissionError):
            return os.replace(file.name, target)
        time.sleep(pause)
    try:
        return os.replace(file.name, target)
    except PermissionError as error:
        advice = "If a program has the file open, close it there, or save under another name"
        raise PermissionError(error.errno, f"{error.strerror}. {advice}") from None


if sys.platform == "win32":
    _rename = _rename_when_free

    #: A file is closed just before it is renamed, so a younger one may still be wanted.
    RENAME_SECONDS = 60

    def _hold(file: IO[bytes]) -> None:
        """Windows lets nobody remove a file that is open."""

    def _remove_unless_held(path: str) -> None:
        if time.time() - os.path.getmtime(path) > RENAME_SECONDS:
            os.remove(path)

else:
    import fcntl

    def _rename(file: IO[bytes], target: str) -> None:
        os.replace(file.name, target)

    def _hold(file: IO[bytes]) -> None:
        # Where there are no locks, no other save gets one either.
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)

    def _remove_unless_held(path: str) -> None:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            os.remove(path)
