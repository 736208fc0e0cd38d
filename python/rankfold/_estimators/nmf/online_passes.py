"""A matrix as a stream that is repeated until its loss settles."""

import math
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from ..._core.data import Data
from ..._core.progress import progress_bar
from ..._rankfold import Statistics
from ..._sources.shuffled import shuffled
from .online_stream import OnlineStream

#: A loss is summed in single precision, so this share of the size of X is rounding.
ROUNDING = 1e-6


class StopRule(NamedTuple):
    max_iter: int
    #: The share of the error by which a pass must change it.
    tol: float
    #: How many passes in a row may fail to lower the least error so far.
    patience: float = math.inf


class Passes(NamedTuple):
    stream: OnlineStream
    count: int  # type: ignore[assignment]  # It hides tuple.count, which is not needed.
    is_converged: bool


def make_passes(
    stream: OnlineStream,
    data: Data,
    statistics: Statistics,
    stop: StopRule,
    title: str,
    verbose: int,
) -> Passes:
    """Feed `data`, whose values are valid, to an empty stream again and again."""
    settings = stream.settings
    free = settings._replace(l1_w=0.0, l2_w=0.0, l1_h=0.0, l2_h=0.0)
    random = np.random.default_rng(settings.seed)
    # The size of the loss's terms: the sum of X under β = 1 and of its squares under 2.
    typical = statistics.squares / statistics.sum if statistics.squares > 0 else 1.0
    noise = ROUNDING * statistics.sum * typical ** (settings.beta - 1)
    count, failures, previous, least, is_converged = 0, 0, math.inf, math.inf, False
    with progress_bar(verbose, title, stop.max_iter, "pass") as progress:
        while count < stop.max_iter and not is_converged:
            # Under a half-life the order of the rows has a meaning.
            is_ordered = settings.decay < 1
            parts = data.blocks() if is_ordered else shuffled(data, settings.block_rows, random)
            # A penalty would kill, for good, each component that has yet to find its rows.
            is_lenient = count == 0 and stop.max_iter > 1
            stream = replace(stream, settings=free if is_lenient else settings)
            before = stream.loss()
            stream = reduce(OnlineStream.followed_by, parts, stream).flushed(data.threads)
            count, loss = count + 1, max(stream.loss() - before, 0.0)
            if progress is not None:
                progress(math.sqrt(2 * loss))
            failures = 0 if loss < least else failures + 1
            # The error is the root of the loss, so it changes by half the share.
            is_settled = stop.tol > 0 and abs(previous - loss) <= 2 * stop.tol * loss + noise
            is_converged = is_settled or failures >= stop.patience
            # The first pass is no yardstick: it met its first block already fitted.
            if count > 1:
                previous, least = loss, min(least, loss)
    return Passes(replace(stream, repeats=(count - 1) * data.shape[0]), count, is_converged)
