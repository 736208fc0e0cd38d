"""From one pass of Oja's rule to the exact components of the same rows."""

import numpy as np

from ..._core.data import Data
from ..stream_state import faded
from .oja_stream import OjaStream
from .spectrum import TIGHT_TOLERANCE, Axes, centring, exact_spectrum

#: A whole covariance gives the variances down to this share of the largest to 1e-6.
RESOLVED = 1e-8


def refined(stream: OjaStream, data: Data, tol: float, max_passes: int) -> tuple[OjaStream, int]:
    """The stream with the exact components of `data`, all that it has seen, and the passes made."""
    settings, rule, threads = stream.settings, stream.settings.rule(), data.threads
    summary = stream.summary_to_read(threads)
    rough, is_held = rule.spectrum(summary, threads), stream.is_short()

    def unchanged() -> OjaStream:
        kept = stream if is_held else OjaStream(settings, summary)
        return kept.with_attributes(stream.describe(summary, Axes.of(rough)))

    is_resolved = rough.values[-1] ** 2 >= RESOLVED * rough.values[0] ** 2
    # A sketch with more columns than X has rows has lost nothing.
    if ((rule.keeps_whole or is_held) and is_resolved) or settings.n_components > data.shape[0]:
        return unchanged(), 0
    moments, gains = summary.moments(), rule.gains(summary)
    with data.open(faded(settings.decay, data.shape[0])) as source:
        exact = exact_spectrum(
            source,
            settings.n_components,
            moments.scatter if gains is None else moments.scatter * gains**2,
            tolerance=tol or TIGHT_TOLERANCE,
            seed=settings.seed,
            max_passes=max_passes,
            gain=gains,
            start=rough.vectors,
            **centring(moments),
        )
    # Cut short, the refinement can be behind the pass that it began from.
    if not exact.is_converged and np.sum(exact.values**2) < np.sum(rough.values**2):
        return unchanged(), exact.passes
    attributes = stream.describe(summary, Axes.of(exact))
    if is_held:
        return stream.with_attributes(attributes), exact.passes
    corrected = rule.corrected(summary, exact.values, exact.vectors, threads)
    return OjaStream(settings, corrected, attributes=attributes), exact.passes
