"""The error for a file that changes under a call."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


def changed(first_row: int | None = None) -> ValueError:
    place = "" if first_row is None else f", in the block that starts at row {first_row}"
    return ValueError(
        f"X changed while it was being read{place}: its file was rewritten or cut short. Let the "
        "writer finish, open the file again, and repeat the call."
    )


@contextmanager
def same_throughout(stamp: Callable[[], object]) -> Iterator[None]:
    """Raise if what `stamp` says of a file differs before and after."""
    before = stamp()
    try:
        yield
    except Exception as error:
        # What looks like damage may be a change.
        if stamp() != before:
            raise changed() from error
        raise
    if stamp() != before:
        raise changed()
