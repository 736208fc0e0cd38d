"""What the streaming estimators share: a stream that each batch replaces, read only on demand."""

import copy
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, ClassVar, Self

from .._core.data import Data
from .._core.locks import locked
from .._core.params import ParameterError
from .._core.types import Array, MatrixLike
from .base import Estimator

#: The most entries of a dense block, which is what may have to wait in memory.
DENSE_BLOCK_ENTRIES = 1 << 25


def block_rows_for(wanted: int, rows: Data) -> int:
    """`wanted`, or fewer if dense rows are so long that a block of them would be huge."""
    return wanted if rows.is_sparse else max(16, min(wanted, DENSE_BLOCK_ENTRIES // rows.shape[1]))


def decay_of(half_life: float | None) -> float:
    """What a row's weight is multiplied by with each later row."""
    return 1.0 if half_life is None else 0.5 ** (1 / float(half_life))


class StreamingMixin(Estimator):
    """An estimator whose `_stream_` is a `Stream` with `settings`.

    Whatever replaces the stream holds the model's lock, so that no thread undoes another's batch.
    """

    #: The parameters that cannot change in the middle of a stream.
    _frozen_parameters: ClassVar[tuple[str, ...]]

    _stream_: Any
    _frozen_: dict[str, Any]

    @locked
    def save(self, path: str | os.PathLike[str]) -> None:
        """End the stream's block, and write the model to an .npz file for `rankfold.load`.

        The rows that wait for their block are learnt from first, so the file holds none of them.
        This model ends its block too, and goes on to the same bits as the loaded one. If the call
        fails, the model and a file that was at `path` are left as they were.

        Parameters
        ----------
        path : str or path-like
            Used as it is: no suffix is added.

        Examples
        --------
        >>> import pathlib, tempfile
        >>> from rankfold import OjaPCA, load
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     path = pathlib.Path(folder, "stream.npz")
        ...     OjaPCA(1).partial_fit([[1.0], [5]]).save(path)
        ...     load(path).partial_fit([[6.0]]).mean_
        array([4.])
        """
        # On a stand-in, so that this model is untouched until the file is written.
        ended = copy.copy(self)
        has_ended = ended._end_block()
        super(StreamingMixin, ended).save(path)
        if has_ended:
            self._advance(ended._stream_)

    @locked
    def __getstate__(self) -> dict[str, Any]:
        self._end_block()
        return super().__getstate__()

    @locked
    def __copy__(self) -> Self:
        """A copy stays in this process, so it may share the waiting rows, and no block ends."""
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        if "_stream_" in vars(self):
            twin._stream_ = self._stream_.with_attributes(dict(self._stream_.attributes))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = copy.copy(self)
        if (stream := vars(twin).get("_stream_")) is not None:
            # Nothing else in a stream ever changes.
            memo[id(stream)] = stream.with_attributes(copy.deepcopy(stream.attributes, memo))
        twin.__dict__ = copy.deepcopy(twin.__dict__, memo)
        return twin

    def _new_stream(self, data: Data) -> Any:
        """An empty stream for rows like those of `data`."""
        raise NotImplementedError

    def _check_streams(self) -> None:
        """Refuse settings that rule out a stream."""

    @locked
    def _continue(self, X: MatrixLike, **start: Any) -> Self:
        """Learn from a batch. The first hands `start` to `_new_stream`."""
        if not self.__sklearn_is_fitted__():
            data = self._read_to_fit(X)
            self._check_streams()
            self._begin(self._new_stream(data, **start).fed(data), data)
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
        counts = {
            "batch_size_": stream.settings.block_rows,
            "n_iter_": 1,
            "n_samples_seen_": stream.rows(),
        }
        self._commit(
            data.shape[1],
            data.names,
            _stream_=stream,
            _frozen_={name: self.__dict__[name] for name in self._frozen_parameters},
            n_components_=stream.settings.n_components,
            **{**counts, **fitted},
        )

    @locked
    def _commit(self, n_features: int, names: Array | None, **fitted: Any) -> None:
        super()._commit(n_features, names, **fitted)

    def _end_block(self) -> bool:
        """Learn from the waiting rows, if any, and drop them. The attributes stay, edits too."""
        stream = vars(self).get("_stream_")
        if stream is None or stream.pending.count == 0:
            return False
        threads = self._threads()
        # Read now, or what the attributes are would depend on whether they had been.
        with suppress(ValueError):
            stream.read(threads)
        self._advance(stream.flushed(threads).with_attributes(stream.attributes))
        return True

    def _advance(self, stream: Any) -> None:
        self.__dict__.update(_stream_=stream, n_samples_seen_=stream.rows())
