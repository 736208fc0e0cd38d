"""A matrix in memory with a weight for each entry."""

from .._rankfold import Matrix
from .data import InMemory
from .types import Array


class Weighted(InMemory):
    """An entry of weight zero is unobserved: it is NaN if X is dense, and otherwise not stored."""

    def __init__(self, values: InMemory, weights: InMemory, levels: Array, unit: float) -> None:
        super().__init__(values.matrix, values.threads)
        #: In the layout of the values, and in `unit`.
        self.weights = weights
        #: The typical weight in each column.
        self.levels = levels
        self.unit = unit

    def _entry_weights(self) -> tuple[Matrix, Array]:
        return self.weights.matrix, self.levels

    def rows(self, start: int, stop: int) -> "Weighted":
        weights = self.weights.rows(start, stop)
        return Weighted(super().rows(start, stop), weights, self.levels, self.unit)

    def take_rows(self, rows: Array) -> "Weighted":
        weights = self.weights.take_rows(rows)
        return Weighted(super().take_rows(rows), weights, self.levels, self.unit)

    def take_columns(self, columns: Array) -> "Weighted":
        weights = self.weights.take_columns(columns)
        return Weighted(super().take_columns(columns), weights, self.levels[columns], self.unit)
