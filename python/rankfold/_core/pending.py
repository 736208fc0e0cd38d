"""Rows that wait for their block to fill, so that how a stream is cut changes nothing."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from .._rankfold import Matrix
from .data import InMemory

State = TypeVar("State")


class Pending(NamedTuple):
    """Copies of the waiting rows. It never changes, so a failed call leaves it as it was."""

    count: int = 0  # type: ignore[assignment]  # It hides tuple.count, which is not needed.
    #: The newest piece and the link to those before it.
    link: Any = None

    def feed(
        self,
        rows: InMemory,
        block_rows: int,
        state: State,
        absorb: Callable[[State, Matrix], State],
    ) -> tuple["Pending", State]:
        """Pass each block that `rows` completes to `absorb`. Return what is left, and the state."""
        pending, start, end = self, 0, rows.shape[0]
        while pending.count + end - start >= block_rows:
            stop = start + block_rows - pending.count
            block = rows.matrix.rows(start, stop)
            if pending.count > 0:
                block = pending.plus(block).matrix(rows.threads)
            pending, start, state = Pending(), stop, absorb(state, block)
        return (pending.plus(rows.matrix.rows(start, end)) if start < end else pending), state

    def plus(self, rows: Matrix) -> "Pending":
        copy = Matrix.stack([rows], 1) if rows.is_sparse else Matrix.dense(rows.values.copy())
        return Pending(self.count + rows.shape[0], (copy, self.link))

    def matrix(self, threads: int) -> Matrix:
        """All the waiting rows."""
        pieces, link = [], self.link
        while link is not None:
            piece, link = link
            pieces.append(piece)
        return pieces[0] if len(pieces) == 1 else Matrix.stack(pieces[::-1], threads)

    def rows(self, start: int, stop: int, threads: int) -> Matrix:
        """Some of the waiting rows, at a cost that does not follow the earlier ones."""
        pieces, link, first = [], self.link, self.count
        while first > start:
            piece, link = link
            first -= piece.shape[0]
            if first < stop:
                pieces.append(piece.rows(max(start - first, 0), stop - first))
        return pieces[0] if len(pieces) == 1 else Matrix.stack(pieces[::-1], threads)

    def __reduce__(self) -> tuple[Any, ...]:
        # Flat, because pickle would follow the links by recursion.
        return (_of, (InMemory(self.matrix(1), 1).to_array(),)) if self.count else (Pending, ())

    def __repr__(self) -> str:
        return f"Pending({self.count} rows)"


def _of(array: Any) -> Pending:
    return Pending().plus(InMemory.of(array, 1).matrix)
