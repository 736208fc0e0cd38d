"""Rows that wait for their block to fill, so that how a stream is cut changes nothing."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
import scipy.sparse as sp

from .._rankfold import Matrix
from .data import InMemory
from .types import Array

State = TypeVar("State")

#: Dense rows, or the data, indices and indptr of sparse ones.
Piece = tuple[Array, ...]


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
                block = pending.plus(block).matrix(rows.shape[1], rows.threads)
            pending, start, state = Pending(), stop, absorb(state, block)
        return (pending.plus(rows.matrix.rows(start, end)) if start < end else pending), state

    def plus(self, matrix: Matrix) -> "Pending":
        piece = (matrix.values.copy(), *(matrix.structure() if matrix.is_sparse else ()))
        return Pending(self.count + matrix.shape[0], (piece, self.link))

    def matrix(self, n_columns: int, threads: int) -> Matrix:
        """All the waiting rows."""
        return _as_matrix(self.joined(), n_columns, threads)

    def joined(self) -> Piece:
        """All the waiting rows as one piece, which is sparse if any of them is."""
        pieces = list(self._newest_first())[::-1]
        if len(pieces) == 1:
            return pieces[0]
        if all(len(piece) == 1 for piece in pieces):
            return (np.concatenate([piece[0] for piece in pieces]),)
        data, indices, pointers = zip(*map(_sparse, pieces), strict=True)
        starts = np.cumsum([0, *map(len, data)])
        ends = [ends[1:] + start for ends, start in zip(pointers, starts, strict=False)]
        return np.concatenate(data), np.concatenate(indices), np.concatenate([starts[:1], *ends])

    @classmethod
    def of(cls, piece: Piece, n_columns: int) -> "Pending":
        """The inverse of `joined`, with the piece checked."""
        return cls().plus(_as_matrix(piece, n_columns, 1))

    def __reduce__(self) -> tuple[Any, ...]:
        # Flat, because pickle would follow the links by recursion.
        return Pending, (self.count, (self.joined(), None) if self.count else None)

    def __repr__(self) -> str:
        return f"Pending({self.count} rows)"

    def _newest_first(self) -> Iterator[Piece]:
        link = self.link
        while link is not None:
            piece, link = link
            yield piece


def _sparse(piece: Piece) -> Piece:
    if len(piece) == 3:
        return piece
    rows = sp.csr_array(piece[0])
    return rows.data, rows.indices, rows.indptr


def _as_matrix(piece: Piece, n_columns: int, threads: int) -> Matrix:
    if len(piece) == 1:
        return Matrix.dense(piece[0])
    data, indices, indptr = piece
    return Matrix.csr((len(indptr) - 1, n_columns), indptr, indices, data, threads)
