"""A matrix as a stream that is repeated until its loss settles."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._data import Data, InMemory
from .._progress import progress_bar
from .._rankfold import Extent
from .online_stream import OnlineStream

#: A shuffled block is made of this many runs of rows. A sparse run costs a call and a copy.
PIECES_IN_BLOCK = 32
#: A loss is summed in single precision, so this share of the size of X is rounding.
ROUNDING = 1e-6


class Passes(NamedTuple):
    stream: OnlineStream
    count: int  # type: ignore[assignment]  # It hides tuple.count, which is not needed.
    is_converged: bool


def make_passes(
    stream: OnlineStream, data: Data, extent: Extent, *, max_iter: int, tol: float, verbose: int
) -> Passes:
    """Feed `data`, whose values are valid, to an empty stream again and again."""
    settings = stream.settings
    random = np.random.default_rng(settings.seed)
    noise = ROUNDING * (extent.squares if settings.is_frobenius else extent.sum)
    count, previous, is_converged = 0, math.inf, False
    with progress_bar(verbose, "OnlineNMF", max_iter, "pass") as progress:
        while count < max_iter and not is_converged:
            # Under a half-life the order of the rows has a meaning.
            if isinstance(data, InMemory) and settings.decay == 1:
                parts = shuffled(data, settings.block_rows, random)
            else:
                parts = data.blocks()
            before = stream.loss()
            stream = stream.followed_by(parts, data.threads).flushed(data.threads)
            count, loss = count + 1, max(stream.loss() - before, 0.0)
            if progress is not None:
                progress(math.sqrt(2 * loss))
            # The error is the root of the loss, so it changes by half the share.
            is_converged = tol > 0 and abs(previous - loss) <= 2 * tol * loss + noise
            # The first pass is no yardstick: it met its first block already fitted.
            previous = loss if count > 1 else math.inf
    return Passes(replace(stream, repeats=(count - 1) * data.shape[0]), count, is_converged)


def shuffled(data: InMemory, block_rows: int, random: np.random.Generator) -> Iterator[InMemory]:
    """Every row once, in short runs, such that each block draws evenly on the whole matrix.

    Real data is often sorted by class, and a block of one class would pull every component to it.
    """
    n_rows = data.shape[0]
    if n_rows <= block_rows:
        yield data
        return
    length = math.ceil(block_rows / PIECES_IN_BLOCK)
    n_blocks = math.ceil(n_rows / block_rows)
    starts = np.arange(0, math.ceil(block_rows / length) * n_blocks) * length
    starts = random.permuted(starts.reshape(-1, n_blocks), axis=1).T.ravel()
    if data.is_sparse:
        for start in starts[starts < n_rows].tolist():
            yield data.rows(start, min(start + length, n_rows))
        return
    # Dense rows are gathered a whole block at a time, which is then their only copy.
    order = np.add.outer(starts, np.arange(length)).ravel()
    for rows in np.split(order[order < n_rows], range(block_rows, n_rows, block_rows)):
        yield InMemory.of(np.ascontiguousarray(data.to_array()[rows]), data.threads)
