"""Column names: where they come from, and how new data is matched to them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set

import numpy as np

from ._types import Array, MatrixLike

#: How many names a message lists.
LISTED = 10


def names_of(X: MatrixLike, *, may_mix: bool = False) -> Array | None:
    """The column names of a frame or an AnnData, if all are strings (or any, if `may_mix`)."""
    # A lazy frame has no shape, and would have to run its query to name its columns.
    has_columns = hasattr(X, "shape") and hasattr(X, "columns")
    labels = X.columns if has_columns else getattr(X, "var_names", None)
    if labels is None:
        return None
    names = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    is_text = {issubclass(kind, str) for kind in set(map(type, names))}
    if len(is_text) == 2 and not may_mix:
        raise TypeError(
            "Some column names of X are strings and some are not. Make them all strings, for "
            "example with X.columns = X.columns.astype(str)."
        )
    return np.fromiter(names, object, len(names)) if True in is_text else None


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


def match_columns(wanted: Array, given: Array) -> Array | None:
    """Where each wanted name is among the given ones, or None if they already agree."""
    if np.array_equal(wanted, given):
        return None
    counts, wanted_counts = Counter(given), Counter(wanted)
    absent = [name for name in wanted_counts if name not in counts]
    repeated = [name for name, count in wanted_counts.items() if max(count, counts[name]) > 1]
    problems = [
        f"{words}: {_listed(names)}."
        for words, names in (("Absent from X", absent), ("Repeated, and so ambiguous", repeated))
        if names
    ]
    if problems:
        lead = "The feature names should match those that were passed during fit."
        raise ValueError(" ".join([lead, *problems]))
    position = {name: column for column, name in enumerate(given)}
    return np.array([position[name] for name in wanted])


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - LISTED} more" if len(names) > LISTED else ""
    return ", ".join(repr(str(name)) for name in names[:LISTED]) + more
