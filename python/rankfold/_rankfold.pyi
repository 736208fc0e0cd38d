"""The compiled core. Each name is documented where it is defined, in src/python.

A factor here has a row for each row (W) or each column (H, singular vectors) of X. A vector is
contiguous float64.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, final

from ._core.types import Array

__all__ = [
    "BlockState",
    "Mapping",
    "Matrix",
    "Moments",
    "NmfFit",
    "NmfSolver",
    "OjaRule",
    "OjaSummary",
    "OnlineMemory",
    "OnlineRule",
    "Source",
    "SourceBatches",
    "Spectrum",
    "Statistics",
    "__version__",
    "add_sums",
    "available_cores",
    "back_product",
    "batch_sums",
    "checksum",
    "ensure_room",
    "exact_svd",
    "fingerprint",
    "inflate",
    "keep_record",
    "oja_sequential",
    "orthonormal_columns",
    "product_entries",
    "quadratic_form",
    "randomized_svd",
    "randomized_triplets",
    "rough_singular_values",
    "scale_batches",
    "scaled_rows",
    "score_squares",
    "scores",
    "simd_level",
    "squared_lengths",
    "standardized",
    "successive_projection",
    "summed_covariance",
]

__version__: str

def simd_level() -> str: ...
def available_cores() -> int: ...
def keep_record(is_kept: bool) -> list[tuple[int, str, float]]: ...
def ensure_room(n_bytes: float) -> None: ...
def fingerprint(matrix: Matrix, threads: int) -> int: ...
def summed_covariance(request: bytes, blocks: Iterator[Matrix], threads: int) -> bytes | None: ...
def checksum(data: bytes) -> int: ...
def inflate(packed: bytes, size: int, planes: int) -> bytes | None: ...

@final
class Mapping:
    @staticmethod
    def of(address: int, length: int) -> Mapping | None: ...
    @property
    def address(self) -> int: ...
    @property
    def is_cut(self) -> bool: ...

# Matrices, and the sources of their rows

@final
class Matrix:
    @staticmethod
    def dense(array: Array) -> Matrix: ...
    @staticmethod
    def csr(
        shape: tuple[int, int], indptr: Array, indices: Array, data: Array, threads: int
    ) -> Matrix: ...
    @property
    def shape(self) -> tuple[int, int]: ...
    @property
    def is_single(self) -> bool: ...
    @property
    def is_sparse(self) -> bool: ...
    @property
    def stored(self) -> int: ...
    @property
    def values(self) -> Array: ...
    def rows(self, start: int, stop: int) -> Matrix: ...
    def take_rows(self, rows: Array, threads: int) -> Matrix: ...
    def take_columns(self, columns: Array, threads: int) -> Matrix: ...
    @staticmethod
    def stack(parts: Sequence[Matrix], threads: int) -> Matrix: ...
    def transposed(self, threads: int) -> Matrix: ...
    def structure(self) -> list[Array]: ...
    def find(self, least: float, greatest: float, nan: bool) -> tuple[int, int, float] | None: ...

@final
class Source:
    @staticmethod
    def local(
        matrix: Matrix,
        weights: Array | None,
        threads: int,
        entry_weights: tuple[Matrix, Array] | None = None,
        batches: SourceBatches | None = None,
        w_mask: Array | None = None,
    ) -> Source: ...
    @staticmethod
    def remote(
        transport: Callable[[bytes], bytes],
        shape: tuple[int, int],
        is_single: bool,
        sparse_entries: int | None,
        threads: int,
        batches: SourceBatches | None = None,
    ) -> Source: ...
    @property
    def shape(self) -> tuple[int, int]: ...
    def statistics(self, gain: Array | None = None) -> Statistics: ...
    def moments(self, stored_only: bool = False) -> Moments: ...

@final
class BlockState:
    def __new__(
        cls,
        first_row: int,
        weights: Array | None,
        is_resident: bool,
        batch_labels: Array | None = None,
    ) -> Self: ...
    def run(self, request: bytes, matrix: Matrix, threads: int) -> bytes: ...

@final
class SourceBatches:
    def __new__(
        cls,
        labels: Array,
        shape: tuple[int, int],
        prior_weight: float,
        typical: Array | None,
        backgrounds: Array | None,
    ) -> Self: ...

def batch_sums(
    matrix: Matrix, labels: Array, count: int, weights: Array | None, threads: int
) -> tuple[list[float], Array, Array]: ...
def scale_batches(matrix: Matrix, labels: Array, gains: Array, threads: int) -> Matrix: ...
def product_entries(
    left: Array, right: Array, rows: Array, columns: Array, threads: int
) -> Array: ...
def squared_lengths(source: Source) -> Array: ...
def rough_singular_values(
    source: Source, count: int, seed: int, mean: Array | None = None
) -> list[float]: ...
def successive_projection(
    source: Source, k: int, seed: int, gain: Array | None = None
) -> Array: ...
def scaled_rows(matrix: Matrix, gain: Array, threads: int) -> Matrix: ...
def standardized(
    matrix: Matrix, offset: Array, gain: Array, limit: float, threads: int
) -> Matrix: ...
def back_product(source: Source, vectors: Array) -> Array: ...
def add_sums(earlier: bytes, later: bytes) -> bytes: ...

@final
class Statistics:
    @property
    def sum(self) -> float: ...
    @property
    def squares(self) -> float: ...
    @property
    def has_nan(self) -> bool: ...
    @property
    def least(self) -> float: ...
    @property
    def greatest(self) -> float: ...

@final
class Moments:
    @property
    def weight(self) -> Array: ...
    @property
    def mean(self) -> Array: ...
    @property
    def scatter(self) -> Array: ...
    @property
    def least(self) -> Array: ...
    @property
    def greatest(self) -> Array: ...

# Singular values

@final
class Spectrum:
    @property
    def values(self) -> Array: ...
    @property
    def vectors(self) -> Array: ...
    @property
    def passes(self) -> int: ...
    @property
    def is_converged(self) -> bool: ...

def exact_svd(
    source: Source,
    count: int,
    *,
    tolerance: float,
    max_passes: int,
    seed: int,
    greatest_squares: float,
    offset: Array | None = None,
    is_offset_mild: bool = False,
    gain: Array | None = None,
    mean: Array | None = None,
    start: Array | None = None,
) -> Spectrum: ...
def randomized_svd(
    source: Source,
    count: int,
    *,
    draws: Array,
    steps: int,
    offset: Array | None = None,
    is_offset_mild: bool = False,
) -> Spectrum: ...
def randomized_triplets(
    source: Source, count: int, *, draws: Array, steps: int
) -> tuple[Array, Array, Array]: ...
def orthonormal_columns(vectors: Array, threads: int) -> Array: ...
def scores(
    source: Source,
    vectors: Array,
    *,
    offset: Array | None = None,
    gain: Array | None = None,
    shift: Array | None = None,
) -> tuple[Array, bool]: ...
def quadratic_form(
    source: Source, vectors: Array, *, offset: Array, along: Array, elsewhere: float
) -> Array: ...
def score_squares(source: Source, vectors: Array, offset: Array) -> Array: ...

# Oja's rule

@final
class OjaSummary:
    def __new__(
        cls,
        rows: int,
        squared_weight: float,
        moments: Sequence[Array],
        scatter: Array,
        is_whole: bool,
    ) -> Self: ...
    @property
    def rows(self) -> int: ...
    @property
    def squared_weight(self) -> float: ...
    @property
    def is_whole(self) -> bool: ...
    def moments(self) -> Moments: ...
    def scatter(self) -> Array: ...

@final
class OjaRule:
    def __new__(
        cls, columns: int, components: int, scale: str | None, decay: float, seed: int
    ) -> Self: ...
    @property
    def keeps_whole(self) -> bool: ...
    @property
    def most_held(self) -> int: ...
    def absorb(self, earlier: OjaSummary | None, block: Matrix, threads: int) -> OjaSummary: ...
    def hold(self, rows: Matrix, threads: int) -> OjaSummary: ...
    def merge(self, a: OjaSummary, b: OjaSummary, is_later: bool, threads: int) -> OjaSummary: ...
    def gains(self, summary: OjaSummary) -> Array | None: ...
    def spectrum(self, summary: OjaSummary, threads: int) -> Spectrum: ...
    def corrected(
        self, summary: OjaSummary, values: Array, vectors: Array, threads: int
    ) -> OjaSummary: ...

def oja_sequential(
    source: Source,
    count: int,
    *,
    offset: Array,
    gain: Array,
    start: Array,
    max_epochs: int,
    tolerance: float,
) -> tuple[Spectrum, list[int]]: ...

# Non-negative factorization

@final
class NmfFit:
    @property
    def components(self) -> Array: ...
    @property
    def tied(self) -> Array | None: ...
    @property
    def backgrounds(self) -> Array | None: ...
    @property
    def weights(self) -> Array | None: ...
    @property
    def is_used(self) -> list[bool]: ...
    @property
    def w_powers(self) -> list[list[float]] | None: ...
    @property
    def error(self) -> float: ...
    @property
    def curve(self) -> Array: ...
    @property
    def iterations(self) -> int: ...
    @property
    def is_converged(self) -> bool: ...
    @property
    def prior(self) -> list[list[float]] | None: ...
    @property
    def objective(self) -> float: ...

@final
class NmfSolver:
    def __new__(
        cls,
        *,
        solver: str,
        beta: float,
        missing: str | None,
        on_w: tuple[float, float],
        on_h: tuple[float, float],
        max_iter: int,
        tol: float,
        robust: float | None = None,
        sum_to_one: bool = False,
        stays_at_ties: bool = False,
    ) -> Self: ...
    def fit(
        self,
        source: Source,
        statistics: Statistics,
        k: int,
        *,
        init: str,
        weight: float,
        seeds: Sequence[int],
        sorts: bool,
        gain: Array | None = None,
        fixed: Array | None = None,
        components: Array | None = None,
        weights: Array | None = None,
        progress: Callable[[float | None], object] | None = None,
        permutation: Callable[[int], Array] | None = None,
        repeats: float | None = None,
        h_mask: Array | None = None,
        volume: tuple[float, float] | None = None,
    ) -> NmfFit: ...
    def restarts(
        self,
        source: Source,
        statistics: Statistics,
        k: int,
        seeds: Sequence[int],
        *,
        weight: float,
        gain: Array | None = None,
        fixed: Array | None = None,
        progress: Callable[[float | None], object] | None = None,
        repeats: float | None = None,
    ) -> list[NmfFit]: ...
    def transform(
        self,
        source: Source,
        statistics: Statistics,
        components: Array,
        *,
        gain: Array | None = None,
        permutation: Callable[[int], Array] | None = None,
        prior: Sequence[Sequence[float]] | None = None,
        breaks_ties: bool = True,
    ) -> tuple[Array, bool]: ...
    def divergence(
        self,
        source: Source,
        statistics: Statistics,
        weights: Array,
        components: Array,
        *,
        gain: Array | None = None,
    ) -> float: ...
    @staticmethod
    def nndsvd(
        source: Source, k: int, *, draws: Array, steps: int, gain: Array | None = None
    ) -> tuple[Array, Array]: ...

# Non-negative factorization of a stream

@final
class OnlineMemory:
    def __new__(
        cls,
        *,
        components: Array,
        cross: Array,
        denominator: Array,
        gram: Array,
        sums: Array,
        squares: Array,
        tally: dict[str, float],
        watch: dict[str, float],
    ) -> Self: ...
    @property
    def rows(self) -> int: ...
    @property
    def loss(self) -> float: ...
    @property
    def is_blank(self) -> bool: ...
    def fields(self) -> dict[str, Any]: ...

@final
class OnlineRule:
    def __new__(
        cls,
        columns: int,
        k: int,
        *,
        beta: float,
        on_w: tuple[float, float],
        on_h: tuple[float, float],
        decay: float,
        fixed: Array | None,
        start: Array | None,
        is_random_start: bool,
        seed: int,
        is_spa_start: bool = False,
    ) -> Self: ...
    def absorb(self, earlier: OnlineMemory | None, block: Matrix, threads: int) -> OnlineMemory: ...
    def rescaled(self, memory: OnlineMemory, ratios: Array, threads: int) -> OnlineMemory: ...
    def components(self, memory: OnlineMemory, is_single: bool, threads: int) -> Array: ...
