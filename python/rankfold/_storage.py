"""Saving, loading and pickling, all of one versioned state."""

import dataclasses
import functools
import inspect
import os
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, TypeVar

from sklearn.base import BaseEstimator

from ._core.types import Array
from ._estimators.output import OUTPUT
from ._io.archive import read_array, read_header, write_archive
from ._io.records import Record
from ._io.requests import read_requests, write_requests
from ._io.state import PARTS, join_fitted, split_fitted
from ._io.values import decode, encode
from ._rankfold import __version__

Kind = TypeVar("Kind", bound=type)

FORMAT_VERSION = 2
#: Where a pickle holds the state. Beside it are any attributes that the format does not know.
PICKLE_KEY = "__rankfold__"

#: What `storable` has been told, by each estimator's public name.
_CLASSES: dict[str, type[BaseEstimator]] = {}
_NEEDED_PARTS: dict[str, tuple[str, ...]] = {}


def storable(*parts: str) -> Callable[[Kind], Kind]:
    """Enter an estimator in the format, with the `PARTS` that a fitted one cannot be without."""

    def enter(kind: Kind) -> Kind:
        _CLASSES[kind.__name__], _NEEDED_PARTS[kind.__name__] = kind, parts
        return kind

    return enter


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote, in this release or an earlier one.

    The file holds no pickle, so reading it runs no code from it.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    estimator
        Of the class that was saved. It transforms, and continues a stream, as that model would.

    Raises
    ------
    ValueError
        If the file is truncated or damaged, is not a saved model, or needs a newer release.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from rankfold import PCA, load
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "model.npz")
    ...     PCA(1).fit([[0.0, 0], [3, 4]]).save(path)
    ...     load(path).components_.round(6)
    array([[0.6, 0.8]])
    """
    path = os.fsdecode(path)
    with open(path, "rb") as file:
        state = _read_state(file, repr(path))
    with _as_damage(repr(path)):
        model = blank(state["estimator"])
        _restore(model, state)
        _check_complete(model, state)
        read_requests(model, state.get("requests", {}))
    return model


def save(model: BaseEstimator, path: str | os.PathLike[str]) -> None:
    path, name = os.fsdecode(path), public_name(type(model))
    if name is None:
        raise TypeError(
            f"{type(model).__name__} is a subclass, which load could not rebuild. Pickle it."
        )
    model._check_fitted()
    # A stream works its components out on demand. It is worth keeping even if it cannot yet.
    with suppress(ValueError):
        _ = model.components_
    state, rest = _split(model)
    if unknown := [key for key in rest if key.endswith("_") and not key.startswith("__")]:
        raise TypeError(f"A saved model cannot hold the attribute {unknown[0]}.")
    # A pickle carries them as scikit-learn holds them.
    if requests := write_requests(model):
        state["requests"] = requests
    arrays: dict[str, Array] = {}
    write_archive(path, encode(state, "", arrays), arrays)


def save_result(result: Any, path: str | os.PathLike[str]) -> None:
    """A result is a dataclass, so its fields are the format's parameters."""
    arrays: dict[str, Array] = {}
    write_archive(os.fsdecode(path), encode(_split(result)[0], "", arrays), arrays)


def pickled_state(model: BaseEstimator) -> Record:
    state, rest = _split(model)
    return {**rest, PICKLE_KEY: state}


def unpickle(model: BaseEstimator, pickled: Record) -> None:
    rest = dict(pickled)
    if (state := rest.pop(PICKLE_KEY, None)) is not None:
        _check_release(state, "This pickle", type(model))
        _restore(model, state)
    model.__dict__.update(rest)


def blank(name: str) -> BaseEstimator:
    """An instance with no attributes. Pickles call this, so it must keep its name and module."""
    kind = _CLASSES.get(name)
    if kind is None:
        raise ValueError(_newer("This pickle", f"holds the estimator {name!r}"))
    return object.__new__(kind)


def public_name(kind: type) -> str | None:
    """The name of one of our own estimators, or None for any other class."""
    return kind.__name__ if _CLASSES.get(kind.__name__) is kind else None


def _own_base(kind: type) -> type | None:
    return next(filter(public_name, kind.__mro__), None)


@functools.cache
def _defaults(base: type | None) -> Record:
    parameters = {} if base is None else inspect.signature(base).parameters
    return {name: parameter.default for name, parameter in parameters.items()}


def _split(model: BaseEstimator) -> tuple[Record, Record]:
    """The state of the format, and the attributes that it leaves out."""
    fitted, rest = split_fitted(model.__dict__)
    base = _own_base(type(model))
    state = {
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "estimator": None if base is None else base.__name__,
        "parameters": {name: rest.pop(name) for name in _defaults(base) if name in rest},
        "output": rest.pop(OUTPUT, {}).get("transform"),
        **fitted,
    }
    return state, rest


def _restore(model: BaseEstimator, state: Record) -> None:
    # A parameter that is younger than the state takes its default.
    parameters = {**_defaults(_own_base(type(model))), **state["parameters"]}
    output = {} if state["output"] is None else {OUTPUT: {"transform": state["output"]}}
    model.__dict__.update({**parameters, **output, **join_fitted(state, type(model))})


def _read_state(file: IO[bytes], subject: str) -> Record:
    start = file.read(2)
    if not b"PK".startswith(start):
        advice = " It looks like a pickle." if start.startswith(b"\x80") else ""
        raise ValueError(f"{subject} is not a saved rankfold model: it is no .npz file.{advice}")
    with _as_damage(subject):
        archive = zipfile.ZipFile(file)
        header = read_header(archive)
    if not isinstance(header, dict) or not {"format_version", "estimator"} <= header.keys():
        raise ValueError(f"{subject} is not a saved rankfold model: it has no rankfold header.")
    _check_release(header, subject, _CLASSES.get(str(header["estimator"])))
    with _as_damage(subject):
        return decode(header, functools.partial(read_array, archive))


def _check_release(state: Record, subject: str, kind: type | None) -> None:
    """Refuse a state of which this release would have to ignore a part."""
    version = state["format_version"]
    if type(version) is not int or version < 1:
        raise ValueError(f"{subject} is damaged: its format version is {version!r}.")
    if version > FORMAT_VERSION:
        reason = f"has format version {version}, not {FORMAT_VERSION}"
    elif kind is None:
        reason = f"holds the estimator {state['estimator']!r}"
    else:
        known = {"format_version", "written_by", "estimator", "parameters", "output", "attributes"}
        with _as_damage(subject):
            unknown = state.keys() - known - {"requests"} - PARTS.keys()
            unknown |= state["parameters"].keys() - _defaults(_own_base(kind)).keys()
        if not unknown:
            return
        reason = f"holds {', '.join(map(repr, sorted(unknown)))}"
    raise ValueError(_newer(subject, f"{reason}, from rankfold {state.get('written_by')}"))


def _newer(subject: str, reason: str) -> str:
    return f"{subject} needs a newer rankfold than {__version__}: it {reason}. Upgrade rankfold."


def _check_complete(model: BaseEstimator, state: Record) -> None:
    if dataclasses.is_dataclass(model):
        # The constructor refuses a state that lacks a field.
        _CLASSES[state["estimator"]](**state["parameters"])
        return
    absent = [part for part in _NEEDED_PARTS[state["estimator"]] if part not in state]
    needed = ["n_features_in_"] if "_stream_" in vars(model) else ["n_features_in_", "components_"]
    absent += [name for name in needed if name not in state["attributes"]]
    if absent:
        raise KeyError(absent[0])


@contextmanager
def _as_damage(subject: str) -> Iterator[None]:
    """Damage can show as any error of zipfile, json or NumPy. Those of this machine pass."""
    try:
        yield
    except (MemoryError, ImportError):
        raise
    except Exception as error:
        cause = f"{error.args[0]} is missing" if type(error) is KeyError else str(error).rstrip(".")
        raise ValueError(f"{subject} is truncated or damaged: {cause}.") from error
