"""Principal components as a Gaussian model (Tipping and Bishop 1999)."""

import numpy as np

from ..._core.types import Array
from ..._rankfold import ensure_room
from .base import LinearModel
from .projection import Projection, inverse_or_zero


class PrincipalModel(LinearModel):
    """A centred projection, with the variance along each component and in all other directions."""

    whiten: bool
    mean_: Array
    explained_variance_: Array
    noise_variance_: float

    def get_covariance(self) -> Array:
        """Return the model's covariance, of shape (n_features, n_features).

        Examples
        --------
        >>> from rankfold import PCA
        >>> model = PCA().fit([[1], [3], [5]])
        >>> model.get_covariance().round(6)
        array([[4.]])
        """
        self._check_fitted()
        return _spectral_matrix(*self._axes_and_variances(), self.noise_variance_)

    def get_precision(self) -> Array:
        """Return the inverse of the model's covariance, or its pseudo-inverse if it is singular.

        Examples
        --------
        >>> from rankfold import PCA
        >>> model = PCA().fit([[1], [3], [5]])
        >>> model.get_precision().round(6)
        array([[0.25]])
        """
        self._check_fitted()
        elsewhere = 1 / self.noise_variance_ if self.noise_variance_ > 0 else 0.0
        axes, variances = self._axes_and_variances()
        return _spectral_matrix(axes, inverse_or_zero(variances), elsewhere)

    def _axes_and_variances(self) -> tuple[Array, Array]:
        """Orthonormal axes of the Gaussian. Those of a restricted one are not its components."""
        components, noise = self._components(), self.noise_variance_
        variances = np.maximum(self.explained_variance_, noise, dtype=np.float64)
        if not self._is_restricted():
            return components, variances
        loadings = components * np.sqrt(variances - noise)[:, None]
        _, values, axes = np.linalg.svd(loadings, full_matrices=False)
        return axes, values**2 + noise

    def _mean(self) -> Array:
        """`mean_`, to full precision unless the user has changed it."""
        exact = self._exact_mean_
        is_untouched = np.array_equal(self.mean_, exact.astype(np.asarray(self.mean_).dtype))
        return exact if is_untouched else self.mean_

    def _projection(self) -> Projection:
        deviations = np.sqrt(self.explained_variance_, dtype=np.float64)
        return Projection(
            self._components(),
            self._mean(),
            getattr(self, "scale_", None),
            deviations if self.whiten else None,
            spread=deviations.min(initial=np.inf),
        )


def _spectral_matrix(axes: Array, along: Array, elsewhere: float) -> Array:
    """The matrix with eigenvalues `along` the axes, and `elsewhere` beside them."""
    ensure_room(float(axes.itemsize) * axes.shape[1] ** 2)
    matrix = (axes.T * (along - elsewhere).astype(axes.dtype)) @ axes
    matrix.flat[:: len(matrix) + 1] += elsewhere
    return matrix
