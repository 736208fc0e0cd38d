"""The fitted attributes of a stream, which no batch pays for until they are read."""

from typing import Any

from .._core.locks import lock_of


class StreamAttribute:
    """A fitted attribute that the stream works out when it is first read."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is None:
            return self
        return _attributes(model)[self.name]

    def __set__(self, model: Any, value: Any) -> None:
        """The value holds until the next batch."""
        with lock_of(model):
            attributes = {**_attributes(model), self.name: value}
            model._stream_ = model._stream_.with_attributes(attributes)


def _attributes(model: Any) -> dict[str, Any]:
    model._check_fitted()
    # Counting the threads would be most of the cost of every later read.
    return model._stream_.attributes or model._stream_.read(model._threads())
