"""Seeded problems with a known answer, of many kinds. Each draws its own size and difficulty."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.signal
import scipy.sparse as sp

Random = np.random.Generator


class Problem(NamedTuple):
    X: Any
    #: The planted components.
    H: Any
    beta: float
    sample_weight: Any = None
    #: Those of the estimator, beside the rank and the loss.
    parameters: dict[str, Any] = {}  # noqa: RUF012
    #: Those that `fit` takes.
    masks: dict[str, Any] = {}  # noqa: RUF012
    #: Whether many components fit equally well, so that it takes `MinVolumeNMF` to find these.
    is_enclosed: bool = False
    batch: Any = None
    entry_weight: Any = None


def gamma_factors(random: Random, most_rank: int = 8) -> tuple[Any, Any]:
    k = random.integers(3, most_rank + 1)
    rows, columns = random.integers(150, 500), random.integers(40, 120)
    return random.gamma(0.5, 2, (rows, k)), random.gamma(0.5, 2, (k, columns))


def observed(mean: Any, beta: float, random: Random) -> Any:
    """A draw around `mean`, with the noise that suits the loss."""
    if beta == 2:
        return np.abs(mean + random.normal(0, 0.1, mean.shape))
    if beta == 1:
        return random.poisson(10 * mean) / 10
    return (mean + 1e-3) * random.gamma(50, 1 / 50, mean.shape)


def loud(axes: str, beta: float, random: Random) -> Problem:
    """Up to three rows, columns or sample weights that are 10³ to 10⁶ times the rest."""
    (W, H), weights = gamma_factors(random), None
    count = random.integers(1, 4)
    gains = 10 ** random.uniform(3, 6, count)
    if axes == "rows":
        W[:count] *= gains[:, None]
    elif axes == "columns":
        H[:, :count] *= gains
    elif axes == "both":
        W[0] *= gains[0] ** 0.5 * 10
        H[:, 0] *= gains[-1] ** 0.5 * 10
    else:
        weights = np.append(gains**beta, np.ones(len(W) - count))
    return Problem(observed(W @ H, beta, random), H, beta, weights)


def other_units(random: Random) -> Problem:
    """A few columns were measured in smaller units, so their noise is as loud as they are."""
    W, H = gamma_factors(random)
    gains = np.ones(H.shape[1])
    gains[:2] = 10 ** random.uniform(3, 5, 2)
    return Problem(observed(W @ H, 2, random) * gains, H * gains, 2)


def graded(axis: int, random: Random) -> Problem:
    """The sizes of the rows, or of the columns, are spread evenly over three to five decades."""
    W, H = gamma_factors(random)
    decades = random.uniform(3, 5)
    if axis == 0:
        W *= np.logspace(0, decades, len(W))[:, None]
    else:
        H *= np.logspace(0, decades, H.shape[1])
    return Problem(observed(W @ H, 2, random), H, 2)


def blocks(beta: float, decades: float, random: Random) -> Problem:
    """Groups of rows with columns of their own, whose depths span some decades."""
    depths = np.logspace(0, decades, random.integers(6, 21))
    shapes = [(random.integers(10, 30), random.integers(6, 15)) for _ in depths]
    W = scipy.linalg.block_diag(*[random.gamma(4, 0.25, (rows, 1)) for rows, _ in shapes])
    H = scipy.linalg.block_diag(*[random.gamma(4, 0.25, columns) for _, columns in shapes])
    mean = 5 * W * depths @ H
    X = random.poisson(mean) if beta == 1 else np.abs(mean + random.normal(0, 0.3, mean.shape))
    return Problem(X.astype(float), H, beta)


def notes(beta: float, random: Random) -> Problem:
    """The spectrogram of chords of plucked notes, whose attacks are sharp."""
    t = np.arange(3000) / 8000
    envelope = np.exp(-6 * t) * np.minimum(1, t / 0.01) * np.minimum(1, (t[-1] - t) / 0.02)
    pitches = 196 * 2 ** (random.choice([0, 2, 4, 5, 7, 9, 11, 14], 5, replace=False) / 12)
    harmonics = np.arange(1, 7)[:, None]
    sounds = [
        envelope * (0.7**harmonics * np.sin(2 * np.pi * f * harmonics * t)).sum(0) for f in pitches
    ]
    song = (random.uniform(0.3, 1, (24, 5)) * (random.random((24, 5)) < 0.35) @ sounds).ravel()
    song += 1e-3 * random.normal(size=song.size)
    X, *alone = (np.abs(scipy.signal.stft(y, nperseg=512)[2]).T for y in (song, *sounds))
    return Problem(X, np.mean(alone, axis=1), beta)


def signatures(beta: float, hypermutators: int, random: Random) -> Problem:
    """Mutation counts in 96 contexts. Two signatures are nearly flat, and so hard to part."""
    k, tumours = random.integers(5, 11), random.integers(100, 300)
    H = np.vstack([random.dirichlet([2.0] * 96, 2), random.dirichlet([0.2] * 96, k - 2)])
    W = random.dirichlet([0.4] * k, tumours) * random.lognormal(8, 0.7, (tumours, 1))
    if hypermutators:
        W[:, -1] = 0
        W[:hypermutators, -1] = 3e5
    return Problem(random.poisson(W @ H).astype(float), H, beta)


def peaks(random: Random) -> Any:
    """Three to seven spectra, each of three broad peaks."""
    k, grid = random.integers(3, 8), np.linspace(0, 1, 150)
    centres, widths = random.random((k, 3, 1)), random.uniform(0.03, 0.15, (k, 3, 1))
    return np.sum(
        random.uniform(0.3, 1, (k, 3, 1)) * np.exp(-(((grid - centres) / widths) ** 2)), 1
    )


def spectra(random: Random) -> Problem:
    """Mixtures of spectra whose broad peaks overlap, at 45 dB."""
    H = peaks(random)
    mean = random.dirichlet([0.5] * len(H), 300) @ H
    return Problem(np.abs(mean + random.normal(0, 0.0056 * mean.std(), mean.shape)), H, 2)


def impure_mixtures(H: Any, shading: float, random: Random) -> Any:
    """2,000 pixels at 30 dB, none more than 80% of one material. `shading` spreads their light."""
    W = random.dirichlet([0.5] * len(H), 6000)
    mean = W[W.max(axis=1) < 0.8][:2000] @ H * random.lognormal(0, shading, (2000, 1))
    return np.maximum(mean + random.normal(0, np.sqrt(np.mean(mean**2) / 1000), mean.shape), 0)


def no_pure_pixel(shading: float, darkest: float, random: Random) -> Problem:
    """Spectra over a continuum, so that no band is zero. The first is `darkest` times as bright."""
    H = 0.2 + peaks(random)
    H[0] *= darkest
    return Problem(impure_mixtures(H, shading, random), H, 2, is_enclosed=True)


def proportions(beta: float, random: Random) -> Problem:
    """Rows whose shares sum to 1, of components that differ in size."""
    _, H = gamma_factors(random)
    H *= random.lognormal(0, 0.7, (len(H), 1))
    X = observed(random.dirichlet([0.3] * len(H), 300) @ H, beta, random)
    return Problem(X, H, beta, parameters={"sum_to_one": True})


def scored(beta: float, random: Random) -> Problem:
    """Sources that are silent in most rows, of which most are known, and a hum."""
    W, H = gamma_factors(random, most_rank=12)
    may_sound = random.random(W.shape) < 0.4
    W *= may_sound & (random.random(W.shape) < 0.7)
    may_sound[:, -1], W[:, -1] = True, random.uniform(0.1, 0.5, len(W))
    return Problem(observed(W @ H, beta, random), H, beta, masks={"W_mask": may_sound})


def gene_sets(beta: float, random: Random) -> Problem:
    """Programs within known sets that overlap and are too wide, and two that nobody listed."""
    k, cells, genes = random.integers(6, 14), 500, 300
    sets = random.random((k, genes)) < 0.15
    sets[-2:] = True
    H = random.gamma(1, 1, (k, genes)) * sets * (random.random((k, genes)) < 0.7)
    X = random.poisson(random.gamma(0.4, 2, (cells, k)) @ H)
    return Problem(sp.csr_array(X.astype(float)), H, beta, masks={"H_mask": sets})


def topics(beta: float, random: Random) -> Problem:
    """Documents of unequal length, on topics whose prevalence falls by Zipf's law."""
    k, words = random.integers(8, 21), 600
    H = random.dirichlet(np.full(words, 0.03), k)
    shares = random.dirichlet(0.6 / np.arange(1, k + 1), 800)
    X = random.poisson(shares * random.lognormal(5.5, 0.6, (800, 1)) @ H)
    return Problem(sp.csr_array(X.astype(float)), H, beta)


def rare_programs(beta: float, random: Random) -> Problem:
    """Cell types over a shared background, and two programs that one cell in a hundred has."""
    k, cells, genes = random.integers(5, 10), 1200, 300
    H = random.gamma(0.5, 0.5, genes) + random.gamma(2, 3, (k, genes)) * (
        random.random((k, genes)) < 0.08
    )
    W = np.zeros((cells, k))
    W[:, 2:] = random.dirichlet([0.1] * (k - 2), cells)
    for a in range(2):
        W[random.choice(cells, 12, replace=False), a] = 1.5
    X = random.poisson(W * random.lognormal(0, 0.4, (cells, 1)) @ H)
    return Problem(sp.csr_array(X.astype(float)), H, beta)


def parts(beta: float, random: Random) -> Problem:
    """Figures made of a few of many sparse parts, which overlap and differ in brightness."""
    k = random.integers(10, 25)
    H = (random.random((k, 200)) < 0.1) * random.lognormal(0, 1, (k, 1))
    W = (random.random((400, k)) < 0.2) * random.uniform(0.5, 1.5, (400, k))
    return Problem(observed(5 * W @ H, beta, random), H, beta)


def power_spectra(beta: float, random: Random) -> Problem:
    """Sources whose levels span decades, under multiplicative noise."""
    k = random.integers(3, 9)
    W = random.lognormal(0, 1.5, (300, k)) * (random.random((300, k)) < 0.5) + 1e-3
    H = random.lognormal(0, 2, (k, 80))
    return Problem(observed(W @ H, beta, random), H, beta)


def offset_counts(beta: float, random: Random) -> Problem:
    """Counts with structural zeros, raised a little so that the loss is defined."""
    W, H = (factor * (random.random(factor.shape) < 0.5) for factor in gamma_factors(random))
    return Problem(random.poisson(random.choice([1, 20, 1000]) * W @ H) + 0.1, H, beta)


def batches(count: int, random: Random) -> Problem:
    """Programs under backgrounds that outweigh them, in batches that use them unequally."""
    k, cells, genes = random.integers(4, 10), 600, 200
    H = random.gamma(2, 2, (k, genes)) * (random.random((k, genes)) < 0.15)
    batch = random.integers(count, size=cells)
    W = random.gamma(random.uniform(0.1, 0.4, (count, k))[batch], 2)
    backgrounds = random.gamma(0.5, 10 ** random.uniform(0.3, 1.3), (count, genes))
    X = random.poisson(W @ H + backgrounds[batch])
    return Problem(sp.csr_array(X.astype(float)), H, 2, batch=batch)


def air_samples(outliers: float, random: Random) -> Problem:
    """Species of very unequal size, with uncertainties, values below zero and perhaps outliers."""
    W, H = gamma_factors(random, 6)
    H = H[:, :30] * (random.random((len(H), 30)) < 0.6) * random.lognormal(0, 2, 30)
    mean = W @ H
    limits = 0.05 * mean.mean(axis=0) + 1e-6
    uncertainty = np.hypot(0.1 * mean, limits) * random.lognormal(0, 0.5, mean.shape)
    X = random.normal(mean, uncertainty)
    X += (random.random(X.shape) < outliers) * random.uniform(10, 50, X.shape) * uncertainty
    parameters = {"allow_negative": True, "robust": 4 if outliers else None}
    return Problem(X, H, 2, parameters=parameters, entry_weight=uncertainty**-2)


def uneven_exposure(random: Random) -> Problem:
    """Rates from counts whose exposure differs a thousandfold from entry to entry."""
    W, H = gamma_factors(random)
    exposure = 10 ** random.uniform(-2, 1, (len(W), H.shape[1]))
    return Problem(random.poisson(W @ H * exposure) / exposure, H, 1, entry_weight=exposure)


def spiked(random: Random) -> Problem:
    """One entry in fifty is far too large, and nothing says which."""
    W, H = gamma_factors(random)
    X = random.normal(W @ H, 0.1)
    X += (random.random(X.shape) < 0.02) * random.uniform(5, 20) * X.mean()
    return Problem(X, H, 2, parameters={"allow_negative": True, "robust": 0.4})


def holed(kind: Callable[[Random], Problem], random: Random) -> Problem:
    """Another kind, with three entries in ten unobserved."""
    problem = kind(random)
    X = np.where(random.random(problem.X.shape) < 0.3, np.nan, problem.X)
    return problem._replace(X=X, parameters={"missing": "nan"})


KINDS: dict[str, Callable[[Random], Problem]] = {
    "loud rows": partial(loud, "rows", 2),
    "loud columns": partial(loud, "columns", 2),
    "a loud row and column": partial(loud, "both", 2),
    "loud sample weights": partial(loud, "weights", 2),
    "loud rows, KL": partial(loud, "rows", 1),
    "loud columns, KL": partial(loud, "columns", 1),
    "loud sample weights, KL": partial(loud, "weights", 1),
    "columns in other units": other_units,
    "graded rows": partial(graded, 0),
    "graded columns": partial(graded, 1),
    "unequal groups": partial(blocks, 2, 2),
    "unequal groups, KL": partial(blocks, 1, 2),
    "equal groups, KL": partial(blocks, 1, 0),
    "notes": partial(notes, 2),
    "notes, KL": partial(notes, 1),
    "signatures": partial(signatures, 2, 0),
    "signatures, KL": partial(signatures, 1, 0),
    "hypermutators": partial(signatures, 2, 2),
    "hypermutators, KL": partial(signatures, 1, 2),
    "overlapping spectra": spectra,
    "topics": partial(topics, 2),
    "topics, KL": partial(topics, 1),
    "rare programs": partial(rare_programs, 2),
    "rare programs, KL": partial(rare_programs, 1),
    "two batches": partial(batches, 2),
    "six batches": partial(batches, 6),
    "parts": partial(parts, 2),
    "parts, KL": partial(parts, 1),
    "parts, β = 1.5": partial(parts, 1.5),
    "power spectra, β = 0.5": partial(power_spectra, 0.5),
    "power spectra, IS": partial(power_spectra, 0),
    "offset counts, β = 0.5": partial(offset_counts, 0.5),
    "offset counts, IS": partial(offset_counts, 0),
    "proportions": partial(proportions, 2),
    "proportions, KL": partial(proportions, 1),
    "sources with a score": partial(scored, 2),
    "sources with a score, KL": partial(scored, 1),
    "sources with a score, IS": partial(scored, 0),
    "gene sets": partial(gene_sets, 2),
    "gene sets, KL": partial(gene_sets, 1),
    "no pure pixel": partial(no_pure_pixel, 0, 1),
    "no pure pixel, uneven light": partial(no_pure_pixel, 0.3, 1),
    "no pure pixel, a dark material": partial(no_pure_pixel, 0, 0.2),
    "sources with a score and holes": partial(holed, partial(scored, 2)),
    "air samples": partial(air_samples, 0),
    "air samples with outliers": partial(air_samples, 0.02),
    "uneven exposure, KL": uneven_exposure,
    "spikes": spiked,
    "parts with holes": partial(holed, partial(parts, 2)),
    "loud columns with holes": partial(holed, partial(loud, "columns", 2)),
    "loud rows with holes": partial(holed, partial(loud, "rows", 2)),
    "unequal groups with holes, KL": partial(holed, partial(blocks, 1, 2)),
}


def draw(kind: str, seed: int) -> Problem:
    return KINDS[kind](np.random.default_rng([seed, *kind.encode()]))
