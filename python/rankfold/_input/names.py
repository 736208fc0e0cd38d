"""Column names: where they come from, and how new data is matched to them.

A name is any label that a frame can have: a string, a number, a date or a tuple.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from .._core.array_like import is_instance
from .._core.types import Array, MatrixLike
from .._sources.annotated import is_annotated
from .frames import Frame

#: How many names a message lists.
LISTED = 10


def names_of(X: MatrixLike, *, may_mix: bool = False) -> Array | None:
    """The column names of a frame or an AnnData. The default of 0, 1, 2 and so on is none.

    Strings may be mixed with other labels only if `may_mix`.
    """
    if type(X) is np.ndarray:
        return None
    if frame := Frame.of(X):
        names = frame.labels
    elif is_annotated(X):
        names = X.var_names.tolist()
    else:
        return None
    kinds = set(map(type, names))
    is_text = {issubclass(kind, str) for kind in kinds}
    if len(is_text) == 2 and not may_mix:
        raise TypeError(
            "Some column names of X are strings and some are not. Make them all strings, for "
            "example with X.columns = X.columns.astype(str)."
        )
    if not kinds <= {str, int}:
        names = list(map(_plain, names))
    if not names or (type(names[-1]) is int and names == list(range(len(names)))):
        return None
    return np.fromiter(names, object, len(names))


def are_text(names: Array) -> bool:
    return all(issubclass(kind, str) for kind in set(map(type, names)))


def _plain(label: Any) -> Any:
    """In Python's own types. NaN and its like become None, since they do not equal themselves."""
    if type(label) is float:
        return label if label == label else None
    if isinstance(label, tuple):
        return tuple(map(_plain, label))
    if isinstance(label, np.generic):
        return _plain(label.item())
    return None if (label == label) is not True else label


def listed_names(names: Iterable[str], n_features: int) -> Array:
    """Names that the user supplies, one for each column."""
    # A vectorizer's `vocabulary_` has the right length, and the wrong order.
    if isinstance(names, str | bytes | Mapping | Set) or not isinstance(names, Iterable):
        raise TypeError(
            f"names must be a sequence in the order of the features. Got {type(names).__name__}."
        )
    labels = np.fromiter(names, object)
    if len(labels) != n_features:
        raise ValueError(
            f"names has {len(labels)} entries, but the model has {n_features} features."
        )
    return labels


def shared_columns(own: Array, names: Iterable[Any]) -> Array:
    """The positions of those of a model's `own` names that are among `names`, at least one."""
    if isinstance(names, str | bytes) or not isinstance(names, Iterable):
        raise TypeError(f"names must be a collection of names. Got {type(names).__name__}.")
    others = dict.fromkeys(map(_plain, names))
    shared = np.flatnonzero([name in others for name in own])
    if len(shared) == 0:
        raise ValueError(
            f"The model has none of these features. Its names are {listed(own.tolist(), 3)}, and "
            f"those given are {listed(list(others), 3) or 'none'}."
        )
    return shared


def match_columns(wanted: Array, given: Array) -> Array | None:
    """Where each wanted name is among the given ones, or None if they already agree."""
    if wanted.tolist() == given.tolist():
        return None
    counts, wanted_counts = Counter(given), Counter(wanted)
    absent = [name for name in wanted_counts if name not in counts]
    repeated = [name for name, count in wanted_counts.items() if max(count, counts[name]) > 1]
    problems = [
        f"{words}: {listed(names)}."
        for words, names in (("Absent from X", absent), ("Repeated, and so ambiguous", repeated))
        if names
    ]
    if absent and set(map(str, absent)) <= set(map(str, given)):
        problems.append("X has them as labels of another type. Convert X.columns with astype.")
    elif 0 < len(absent) < len(wanted_counts):
        problems.insert(0, "model.restrict(names) gives a model for fewer of them.")
    if problems:
        lead = "The feature names should match those that were passed during fit."
        raise ValueError(" ".join([lead, *problems]))
    position = {name: column for column, name in enumerate(given)}
    return np.array([position[name] for name in wanted])


def with_rows_of(X: MatrixLike, given: MatrixLike, name: str) -> MatrixLike:
    """A frame that goes with X, with its rows in the order of X's if both have labels."""
    if not is_instance(given, "pandas", "DataFrame"):
        return given
    if not is_annotated(X) and not is_instance(X, "pandas", "DataFrame"):
        return given
    labels, own = X.obs_names if is_annotated(X) else X.index, given.index
    if own.equals(labels):
        return given
    if own.is_unique and labels.isin(own).all():
        return given.loc[labels]
    if any(np.array_equal(index, np.arange(len(index))) for index in (own, labels)):
        return given
    raise ValueError(
        f"The row labels of {name} do not match those of X. Give it each of them once, or pass "
        "an array to match the rows by position."
    )


def listed(names: Sequence[Any], most: int = LISTED) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    shown = (repr(str(name)) if isinstance(name, str) else str(name) for name in names[:most])
    return ", ".join(shown) + more
