"""Which values a job accepts, and the message that points at the first that it does not."""

import math
import operator
from functools import partial
from typing import NamedTuple

from .._core.data import Data, InMemory
from .._core.types import Array
from .._rankfold import Matrix, Source, Statistics

#: The solvers form fourth powers in float64, which these magnitudes keep within its range.
LARGEST, SMALLEST = 1e60, 1e-60


class Domain(NamedTuple):
    """The values that are allowed, beyond being finite."""

    is_non_negative: bool = False
    #: Whether zeros are refused too, as a loss with β ≤ 0 must.
    is_positive: bool = False
    allows_nan: bool = False
    #: Whether a sparse matrix's unstored entries are unobserved, and so no zeros.
    is_stored_only: bool = False
    #: What to do about NaN.
    nan_advice: str = "Fill or drop such entries first."
    #: What else can be done about a negative value.
    negative_advice: str = ""
    #: The positions of the rows and of the columns in the user's matrix, if these are some of it.
    rows: Array | None = None
    columns: Array | None = None

    def check(
        self, data: Data, statistics: Statistics, *, name: str = "X", first_row: int = 0
    ) -> None:
        """Raise a `ValueError` if `statistics`, which describes `data`, shows a bad value."""
        if self._shows_bad_value(statistics):
            self.refuse_first_bad(data, name=name, first_row=first_row)
            raise ValueError(f"{name} changed while it was being read.")
        refuses_unstored = self.is_positive and data.is_sparse and not self.is_stored_only
        if refuses_unstored and data.summarize(_has_unstored_entries, operator.or_):
            raise ValueError(f"{name} is sparse, and so holds zeros. {_ZERO_ADVICE}")

    def checked_statistics(
        self, block: InMemory, *, name: str = "X", first_row: int = 0
    ) -> Statistics:
        """The statistics of a block that passes the check."""
        statistics = block.source().statistics()
        self.check(block, statistics, name=name, first_row=first_row)
        return statistics

    def check_array(self, values: Array, name: str, threads: int) -> Statistics:
        statistics = statistics_of(values, threads)
        if self._shows_bad_value(statistics):
            self.check(InMemory(Matrix.dense(values), threads), statistics, name=name)
        return statistics

    def refuse_first_bad(self, data: Data, *, name: str = "X", first_row: int = 0) -> None:
        """Search `data` for a bad value, and raise a `ValueError` at the first."""
        if message := data.summarize(partial(self._first_bad, name, first_row), _earlier):
            raise ValueError(message)

    def _first_bad(self, name: str, offset: int, data: Data, first_row: int) -> str | None:
        for start, block in data.numbered_blocks(offset + first_row):
            found = block.matrix.find(self._least(), LARGEST, not self.allows_nan)
            if found is not None:
                row, column, value = found
                row = start + row if self.rows is None else self.rows[start + row]
                column = column if self.columns is None else self.columns[column]
                return self._message(name, value, f"at row {row}, column {column}")
        return None

    def _shows_bad_value(self, statistics: Statistics) -> bool:
        is_outside = statistics.least < self._least() or statistics.greatest > LARGEST
        return is_outside or (statistics.has_nan and not self.allows_nan)

    def _least(self) -> float:
        return math.ulp(0.0) if self.is_positive else 0.0 if self.is_non_negative else -LARGEST

    def _message(self, name: str, value: float, place: str) -> str:
        if math.isnan(value):
            return f"{name} holds NaN {place}. {self.nan_advice}"
        if math.isinf(value):
            return f"{name} holds {'-' * (value < 0)}infinity {place}. Every value must be finite."
        if abs(value) > LARGEST:
            return f"{name} holds {value:g} {place}, past the limit of {LARGEST:g}. Rescale it."
        if value < 0:
            return (
                f"Negative values in data passed to NMF: {name} holds {value:g} {place}. "
                f"Use counts or magnitudes that have not been centred.{self.negative_advice}"
            )
        return f"{name} holds 0 {place}. {_ZERO_ADVICE}"


_ZERO_ADVICE = (
    "When beta_loss <= 0 and X contains zeros, the divergence is infinite. "
    "Add a small value to X, or use a positive beta_loss."
)
FINITE = Domain()
NON_NEGATIVE = Domain(is_non_negative=True)


def statistics_of(values: Array, threads: int) -> Statistics:
    return Source.local(Matrix.dense(values), None, threads).statistics()


def _earlier(first: str | None, second: str | None) -> str | None:
    return first or second


def _has_unstored_entries(data: Data, first_row: int) -> bool:
    return any(block.matrix.stored < math.prod(block.shape) for block in data.blocks())


def check_magnitude(magnitude: float) -> None:
    """Refuse to fit data whose largest `magnitude` is too small to be squared twice."""
    if 0 < magnitude < SMALLEST:
        raise ValueError(
            f"The values of X are at most {magnitude:g} in size, below the limit of "
            f"{SMALLEST:g}. Rescale them."
        )
