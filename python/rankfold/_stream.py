"""What the streaming estimators share: a stream that each batch replaces, read only on demand."""

from collections.abc import Iterator
from typing import Any, ClassVar, Self

from ._base import Estimator
from ._data import Data
from ._params import ParameterError
from ._types import MatrixLike

#: The most cells of a dense block, which is what may have to wait in memory.
DENSE_BLOCK_CELLS = 1 << 25


def block_rows_for(wanted: int, rows: Data) -> int:
    """`wanted`, or fewer if dense rows are so long that a block of them would be huge."""
    return wanted if rows.is_sparse else max(16, min(wanted, DENSE_BLOCK_CELLS // rows.shape[1]))


def decay_of(half_life: float | None) -> float:
    """What a row's weight is multiplied by with each later row."""
    return 1.0 if half_life is None else 0.5 ** (1 / float(half_life))


class StreamingMixin(Estimator):
    """An estimator whose `_stream_` has `settings`, `fed`, `rows`, `read` and `with_attributes`."""

    #: The parameters that cannot change in the middle of a stream.
    _frozen_parameters: ClassVar[tuple[str, ...]]

    _stream_: Any
    _frozen_: dict[str, Any]

    def _new_stream(self, data: Data) -> Any:
        """An empty stream for rows like those of `data`."""
        raise NotImplementedError

    def _check_streams(self) -> None:
        """Refuse settings that rule out a stream."""

    def _continue(self, X: MatrixLike) -> Self:
        if not self.__sklearn_is_fitted__():
            data = self._read_to_fit(X)
            self._check_streams()
            self._begin(self._new_stream(data).fed(data), data)
            return self
        self._check_streams()
        for name, frozen in self._frozen_.items():
            if self.__dict__[name] != frozen:
                raise ParameterError(
                    f"{name} was {frozen!r} when the stream began, and is now "
                    f"{self.__dict__[name]!r}. Set it back, or start again with fit."
                )
        self._advance(self._stream_.fed(self._read_as_fitted(X)))
        return self

    def _fit_batches(self, batches: Iterator[MatrixLike]) -> Self:
        """One pass over an iterator, from a fresh start. Batches without rows are passed over."""
        self._check_parameters()
        self._check_streams()
        # On a stand-in, so that this model is untouched until the last batch is in.
        learner = type(self)(**self.get_params(deep=False))
        for position, batch in enumerate(batches):
            shape: tuple[int, ...] = getattr(batch, "shape", ())
            if len(shape) == 2 and shape[0] == 0:
                continue
            try:
                learner._continue(batch)
            except (TypeError, ValueError) as error:
                error.add_note(f"This is batch {position} of the iterator, counting from 0.")
                raise
        if not learner.__sklearn_is_fitted__():
            raise ValueError("The iterator gave no rows. Has it been used up already?")
        fitted = {name: value for name, value in vars(learner).items() if name.endswith("_")}
        self._commit(fitted.pop("n_features_in_"), fitted.pop("feature_names_in_", None), **fitted)
        return self

    def _begin(self, stream: Any, data: Data, **fitted: Any) -> None:
        self._commit(
            data.shape[1],
            data.names,
            _stream_=stream,
            _frozen_={name: self.__dict__[name] for name in self._frozen_parameters},
            n_components_=stream.settings.n_components,
            batch_size_=stream.settings.block_rows,
            **{"n_iter_": 1, "n_samples_seen_": stream.rows(), **fitted},
        )

    def _advance(self, stream: Any) -> None:
        self.__dict__.update(_stream_=stream, n_samples_seen_=stream.rows())
