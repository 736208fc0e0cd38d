"""What every estimator shares: checked parameters, the input path, and all-or-nothing fits."""

import inspect
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral
from typing import Any, ClassVar, SupportsIndex

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError

from .. import _storage
from .._core.data import Data
from .._core.params import COMMON, Rule, check_parameters, integer
from .._core.threads import resolve_threads
from .._core.types import Array, MatrixLike
from .._core.warn import warn
from .._input.names import are_text, listed_names, shared_columns
from .._input.read import as_data, as_factor
from .._rankfold import ensure_room
from .output import ready_for_output
from .restriction import restricted

#: Every fit takes at least this much for each column of X, beside its components.
LEAST_BYTES_PER_COLUMN = 200


class Estimator(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A transformer whose fitted state is replaced in one step, or not at all."""

    #: What each parameter accepts, beyond those in `COMMON`.
    _rules: ClassVar[Mapping[str, Rule]]

    n_threads: int | None
    verbose: int
    components_: Array
    n_features_in_: int

    def __init_subclass__(cls, **options: Any) -> None:
        # Before scikit-learn wraps the same methods for `set_output`.
        for name in ("transform", "fit_transform"):
            if inspect.isfunction(method := vars(cls).get(name)):
                setattr(cls, name, ready_for_output(method))
        super().__init_subclass__(**options)

    def top_features(
        self, n: int = 10, names: Iterable[str] | None = None
    ) -> list[list[tuple[str, float]]]:
        """Return each component's leading features.

        Parameters
        ----------
        n : int, default=10
            How many to give for each component, at most.
        names : sequence of str, optional
            A name for each feature, such as a vectorizer's ``get_feature_names_out()``. By
            default, those that the fit saw.

        Returns
        -------
        list of lists of (name, weight)
            For each component, its features of largest absolute weight, largest first. Data
            without column names gives "x0", "x1" and so on.

        Examples
        --------
        >>> from rankfold import NMF
        >>> NMF.from_components([[0.0, 3.0, 1.0]]).top_features(2)
        [[('x1', 3.0), ('x2', 1.0)]]
        """
        self._check_fitted()
        check_parameters("top_features", {"n": n}, {"n": integer(1)})
        labels = self._names() if names is None else listed_names(names, self.n_features_in_)
        return [
            [
                (f"x{j}" if labels is None else str(labels[j]), float(component[j]))
                for j in np.argsort(-np.abs(component), kind="stable")[:n]
            ]
            for component in self._components()
        ]

    def restrict(self, names: Iterable[Any]) -> Any:
        """Return the same model on those of its features that are in `names`.

        Its `transform` gives the best fit to those features alone, in the coordinates of this
        model: the others count as unknown, and not as zero. This model is not changed.

        Parameters
        ----------
        names : collection of names
            Such as the columns of new data. Their order is ignored, and so are names that the
            model does not have.

        Returns
        -------
        estimator
            Of this class, or for a stream an `NMF` or a `PCA`. Its ``absent_share_`` is the share
            of each component that was lost: of its squared length, or under Kullback-Leibler of
            its sum. The attributes that describe the fit, such as its error, stay as they were.

        Examples
        --------
        >>> import pandas as pd
        >>> from rankfold import NMF
        >>> model = NMF.from_components(pd.DataFrame({"a": [3, 0], "b": [4, 0], "c": [0, 1]}))
        >>> new = pd.DataFrame({"c": [5], "a": [6]})
        >>> part = model.restrict(new.columns)
        >>> part.transform(new).round(6), part.absent_share_.round(6)
        (array([[2., 5.]]), array([0.64, 0.  ]))
        """
        self._check_fitted()
        if (own := self._names()) is None:
            raise ValueError(
                f"This {type(self).__name__} has no feature names to restrict it by. Fit it to a "
                "data frame or an AnnData."
            )
        return restricted(self, shared_columns(own, names))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one .npz file, which `rankfold.load` reads.

        The file holds the parameters, the fitted attributes and the state of a stream, and no
        pickle. If the call fails, a file that was at `path` is left as it was.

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
        ...     OjaPCA(1).partial_fit([[0.0, 0]]).save(path)
        ...     load(path).partial_fit([[3.0, 4]]).components_.round(6)
        array([[0.6, 0.8]])
        """
        _storage.save(self, path)

    def __getstate__(self) -> dict[str, Any]:
        return _storage.pickled_state(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        _storage.unpickle(self, state)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        # By its public name, so that a pickle outlives a move of the class to another module.
        name = _storage.public_name(type(self))
        if name is None:
            return super().__reduce_ex__(protocol)
        return _storage.blank, (name,), self.__getstate__()

    def __sklearn_is_fitted__(self) -> bool:
        return "n_features_in_" in self.__dict__ or self._has_assigned_components()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _check_parameters(self) -> None:
        check_parameters(type(self).__name__, self.__dict__, {**self._rules, **COMMON})

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first."
            )
        if self._has_assigned_components():
            # The count is that of the rows, as in scikit-learn. What else was assigned is kept.
            parameters = {**self.get_params(deep=False), "n_components": "auto"}
            known = self.from_components(self.components_, **parameters)
            self.__dict__ = {**vars(known), **vars(self)}

    def _has_assigned_components(self) -> bool:
        """Whether the user has given `components_` to a new model that needs nothing else."""
        held = self.__dict__
        return (
            "_settings_" not in held and "components_" in held and hasattr(self, "from_components")
        )

    def _threads(self) -> int:
        if self.n_threads is not None:
            check_parameters(type(self).__name__, self.__dict__, {"n_threads": COMMON["n_threads"]})
        return resolve_threads(self.n_threads)

    def _names(self) -> Array | None:
        return self.__dict__.get("feature_names_in_", self.__dict__.get("feature_labels_in_"))

    def _is_restricted(self) -> bool:
        return "absent_share_" in self.__dict__

    def _read_to_fit(self, X: MatrixLike, *, masked_as_nan: bool = False) -> Data:
        self._check_parameters()
        data = as_data(X, self._threads(), masked_as_nan=masked_as_nan)
        # The solvers know their needs exactly, but only after a pass that could take long.
        wanted = self.__dict__.get("n_components")
        k = min(int(wanted), *data.shape) if isinstance(wanted, Integral) else 1
        ensure_room(float(data.shape[1]) * (LEAST_BYTES_PER_COLUMN + 8 * k))
        return data

    def _read_as_fitted(self, X: MatrixLike, *, masked_as_nan: bool = False) -> Data:
        """X with the columns that the fit saw, matched by name if both have names."""
        self._check_fitted()
        names, owner = self._names(), type(self).__name__
        data = as_data(X, self._threads(), columns=names, masked_as_nan=masked_as_nan)
        if data.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {data.shape[1]} features, but {owner} is expecting "
                f"{self.n_features_in_} features as input."
            )
        if names is None and data.names is not None:
            warn(f"X has feature names, but {owner} was fitted without feature names")
        elif names is not None and data.names is None:
            warn(f"X does not have valid feature names, but {owner} was fitted with feature names")
        return data

    def _components(self) -> Array:
        """`components_`, which the user may have edited or replaced."""
        components = as_factor(self.components_, "components_", min_rows=0)
        if components.shape[1] != self.n_features_in_:
            raise ValueError(
                f"components_ has {components.shape[1]} columns, but the model has "
                f"{self.n_features_in_} features."
            )
        return components

    def _read_scores(self, X: MatrixLike) -> Array:
        """The input of `inverse_transform`."""
        self._check_fitted()
        scores = as_factor(X, "X")
        if scores.shape[1] != self._n_features_out:
            raise ValueError(
                f"X has {scores.shape[1]} columns, but the model has {self._n_features_out} "
                "components."
            )
        return scores

    @contextmanager
    def _undone_on_failure(self) -> Iterator[None]:
        """Put the model back as it was if a step after the fit fails."""
        before = self.__dict__
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _commit(self, n_features: int, names: Array | None, **fitted: Any) -> None:
        """Replace all that the last fit left, in one assignment that no signal can split."""
        kept = {
            name: value
            for name, value in self.__dict__.items()
            if not name.endswith("_") or name.startswith("__")
        }
        named = {}
        if names is not None:
            # scikit-learn's meta-estimators rely on `feature_names_in_` being strings.
            named["feature_names_in_" if are_text(names) else "feature_labels_in_"] = names
        self.__dict__ = {**kept, **fitted, **named, "n_features_in_": n_features}
