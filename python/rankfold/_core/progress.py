"""The progress bar of `verbose=True`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(
    verbose: int, title: str, total: int | None, unit: str = "it"
) -> Iterator[Callable[[float | None], None] | None]:
    """Yield a callback that counts a step and shows its error, or None if not `verbose`."""
    if not verbose:
        yield None
        return
    from tqdm.auto import tqdm

    with tqdm(desc=title, total=total, unit=unit) as bar:

        def advance(error: float | None) -> None:
            if error is not None:
                bar.set_postfix(error=f"{error:.6g}", refresh=False)
            bar.update()

        yield advance
        # Stopping early is finishing, and the bar should look it.
        bar.total = bar.n
