"""The methods that the three linear estimators share."""

from functools import partial
from typing import Self

import numpy as np

from ..._core.data import Data
from ..._core.types import Array, MatrixLike
from ..base import Estimator
from .projection import Projection


class LinearModel(Estimator):
    """An estimator whose `transform` is a `Projection`."""

    def fit(self, X: MatrixLike, y: object = None) -> Self:
        """Find the components of X.

        Parameters
        ----------
        X : matrix of shape (n_samples, n_features)
            Sparse or dense; in memory, on disk or a Dask array.
        y : ignored

        Returns
        -------
        self

        Examples
        --------
        >>> from rankfold import PCA
        >>> PCA(1).fit([[0, 0], [6, 8]]).components_.round(6)
        array([[0.6, 0.8]])
        """
        self._fit(self._read_to_fit(X))
        return self

    def fit_transform(self, X: MatrixLike, y: object = None) -> Array:
        """Return ``fit(X).transform(X)``, with X checked once.

        Parameters
        ----------
        X : matrix of shape (n_samples, n_features)
        y : ignored

        Returns
        -------
        ndarray of shape (n_samples, n_components)

        Examples
        --------
        >>> from rankfold import PCA
        >>> PCA(1).fit_transform([[0, 0], [6, 8]]).round(6)
        array([[-5.],
               [ 5.]])
        """
        data = self._read_to_fit(X)
        with self._undone_on_failure():
            self._fit(data)
            return self._scores_of(data)

    def transform(self, X: MatrixLike) -> Array:
        """Project rows on the components.

        Parameters
        ----------
        X : matrix of shape (n_samples, n_features)
            If it and the fit both have column names, they are matched by name.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            A lazy Dask array if X is one.

        Examples
        --------
        >>> from rankfold import PCA
        >>> PCA(1).fit([[0, 0], [6, 8]]).transform([[9, 12]]).round(6)
        array([[10.]])
        """
        return self._scores_of(self._read_as_fitted(X))

    def inverse_transform(self, X: MatrixLike) -> Array:
        """Return the rows that these scores stand for, in the units of the original data.

        Parameters
        ----------
        X : matrix of shape (n_samples, n_components)

        Returns
        -------
        ndarray of shape (n_samples, n_features)

        Examples
        --------
        >>> from rankfold import PCA
        >>> PCA(1).fit([[0, 0], [6, 8]]).inverse_transform([[10]]).round(6)
        array([[ 9., 12.]])
        """
        scores = self._read_scores(X)
        return self._projection().invert(scores)

    def _fit(self, data: Data) -> None:
        raise NotImplementedError

    def _projection(self) -> Projection:
        return Projection(self._components())

    def _scores_of(self, data: Data) -> Array:
        projection = self._projection()
        if self._is_restricted():
            # Parts of orthonormal components are not orthonormal: the scores are least squares.
            duals = np.linalg.pinv(projection.components).T
            projection = projection._replace(components=duals)
        return data.map_rows(partial(Projection.apply, projection), len(projection.components))

    def _report(self, count: int, passes: int) -> None:
        if self.verbose:
            print(f"{type(self).__name__}: {count} components in {passes} passes over X.")
