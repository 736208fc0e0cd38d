"""What a fitted non-negative model does with new rows, however it was fitted."""

from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from ..._core.data import Data, InMemory
from ..._core.types import Array, MatrixLike
from ..._core.weighted import Weighted
from ..._input.entry_weight import with_entry_weight
from ..._input.names import names_of, with_rows_of
from ..._input.read import as_factor, as_sample_weight
from ..._input.values import NON_NEGATIVE, check_magnitude
from ..._rankfold import Source, Statistics
from ..base import Estimator
from ..product import product
from .aligned import by_component
from .batch_effects import Effects, Projector
from .column_scale import divisors_of
from .entries import predicted_entries
from .holdout import held_out_losses
from .masks import checked_W_mask
from .settings import Settings, gain_of

#: Beyond this factor from 1, the sample weights could overflow or vanish in single precision.
MODERATE = 1e6


class ScaledStatistics(NamedTuple):
    """What a fit must know of X before it starts."""

    #: What each column is divided by, if anything.
    scale: Array | None
    #: Of the scaled values.
    statistics: Statistics


class Checked(InMemory):
    """Rows that nothing else can change, checked once for several fits with the same `scale`."""

    def __init__(self, rows: InMemory, settings: Settings, scale: str | None) -> None:
        super().__init__(rows.matrix, rows.threads)
        self.scaled = scaled_statistics(rows, rows.source(), settings, scale)


def scaled_statistics(
    data: Data, source: Source, settings: Settings, scale: str | Array | None
) -> ScaledStatistics:
    """Check the values, and find the columns' scales unless they are given."""
    if isinstance(data, Checked):
        return data.scaled
    check_storage(data, settings)
    statistics = source.statistics()
    settings.domain().check(data, statistics)
    if isinstance(data, Weighted) and statistics.least > statistics.greatest:
        raise ValueError("entry_weight is zero for every observed entry of X.")
    check_magnitude(max(statistics.greatest, -statistics.least))
    if scale is None:
        return ScaledStatistics(None, statistics)
    if not isinstance(scale, str):
        return ScaledStatistics(scale, source.statistics(gain_of(scale)))
    moments = source.moments(stored_only=settings.missing == "unstored")
    divisors = divisors_of(moments.weight, moments.mean, moments.scatter, data.dtype, scale)
    return ScaledStatistics(divisors, source.statistics(gain_of(divisors)))


def moderated(sample_weight: Array | None) -> tuple[Array | None, float]:
    """The sample weights in a unit that suits the solvers, and that unit."""
    if sample_weight is None or 1 / MODERATE <= sample_weight.max() <= MODERATE:
        return sample_weight, 1.0
    return sample_weight / sample_weight.max(), float(sample_weight.max())


def check_storage(data: Data, settings: Settings) -> None:
    if settings.missing == "unstored" and not data.is_sparse:
        raise ValueError(
            'missing="unstored" needs a sparse X, whose stored entries are the observed ones. '
            'For a dense X, mark the unobserved entries with NaN and pass missing="nan".'
        )


def weighted(data: Data, X: MatrixLike, entry_weight: MatrixLike, settings: Settings) -> Data:
    """`data`, which was read from X, with its entry weights if it has any."""
    if entry_weight is not None:
        check_storage(data, settings)
    return with_entry_weight(data, X, entry_weight, settings.domain(), settings.beta)


class NonNegativeModel(Estimator):
    """A model with `components_`, `scale_` and the frozen `_settings_` of its fit."""

    _settings_: Settings
    scale_: Array | None

    def transform(
        self,
        X: MatrixLike,
        *,
        entry_weight: MatrixLike = None,
        batch: Any = None,
        W_mask: MatrixLike = None,
    ) -> Array:
        """Find W for new rows, with the components held fixed.

        It uses the loss, solver and penalties of the fit. The default solver takes each row to
        its own optimum, whatever rows come with it.

        Parameters
        ----------
        X : matrix of shape (n_samples, n_features)
            Non-negative. If it and the fit both have column names, they are matched by name.
        entry_weight : matrix of shape (n_samples, n_features), optional
            As in `NMF.fit`. Those of the fit are not kept.
        batch : array of shape (n_samples,), optional
            Each row's batch, if the fit had batches. A new one gets scales and a background from
            its rows here, so pass them all at once. The model does not change.
        W_mask : boolean matrix of shape (n_samples, n_components), optional
            W is zero where this is False, and the best that it can be elsewhere.

        Returns
        -------
        W : ndarray of shape (n_samples, n_components)
            A lazy Dask array if X is one.

        Examples
        --------
        >>> from rankfold import NMF
        >>> model = NMF.from_components([[1, 1, 0], [0, 0, 2]])
        >>> model.transform([[2, 4, 0], [0, 0, 8]]).round(6)
        array([[3., 0.],
               [0., 4.]])
        """
        data, components = self._read_new_rows(X, entry_weight), self._checked_components()
        W_mask = self._by_component(with_rows_of(X, W_mask, "W_mask"), "W_mask")
        mask = checked_W_mask(W_mask, (data.shape[0], len(components)), self._settings_, batch)
        data = self._corrected(data, batch)
        return self._settings_.on(data).solve_W(data, components, self.scale_, mask)

    def inverse_transform(self, X: MatrixLike, *, batch: Any = None) -> Array:
        """Return the rows that this W stands for, in the units of the original data.

        Parameters
        ----------
        X : matrix of shape (n_samples, n_components)
            A frame whose columns have the components' names is matched by them.
        batch : array of shape (n_samples,), optional
            Labels among `batches_`. Without them, every row is as in a typical batch, with
            `scale_` and the mean of `backgrounds_`.

        Returns
        -------
        ndarray of shape (n_samples, n_features)

        Examples
        --------
        >>> from rankfold import NMF
        >>> NMF.from_components([[1, 1, 0], [0, 0, 2]]).inverse_transform([[3, 4]])
        array([[3., 3., 8.]])
        """
        W, components = self._read_scores(self._by_component(X, "X")), self._components()
        if effects := Effects.of(self, batch):
            return effects.restored_rows(product(W, components), self.scale_, batch)
        if self.scale_ is not None:
            components = components * self.scale_
        return product(W, components)

    def predict_entries(
        self, W: MatrixLike, rows: ArrayLike, columns: ArrayLike, *, batch: Any = None
    ) -> Array:
        """Return ``inverse_transform(W)[rows, columns]``, without forming the whole product.

        Parameters
        ----------
        W : matrix of shape (n_samples, n_components)
            As `transform` gives it.
        rows, columns : arrays of int
            Positions from 0, among the rows of W and the features. They broadcast together.
        batch : array of shape (n_samples,), optional
            For each row of W, as in `inverse_transform`.

        Returns
        -------
        ndarray
            Of their shape, in the units of the original data.

        Examples
        --------
        >>> from rankfold import NMF
        >>> model = NMF.from_components([[1, 1, 0], [0, 0, 2]])
        >>> model.predict_entries([[3, 4], [5, 0]], rows=[0, 1], columns=[2, 0])
        array([8., 5.])
        """
        self._check_fitted()
        W, components = as_factor(self._by_component(W, "W"), "W"), self._components()
        if W.shape[1] != len(components):
            raise ValueError(
                f"W has {W.shape[1]} columns, but the model has {len(components)} components."
            )
        effects, threads = Effects.of(self, batch), self._threads()
        return predicted_entries(W, components, self.scale_, rows, columns, threads, effects, batch)

    def score(
        self,
        X: MatrixLike,
        y: object = None,
        sample_weight: MatrixLike = None,
        *,
        entry_weight: MatrixLike = None,
        batch: Any = None,
    ) -> float:
        """Return minus the mean loss on entries that were hidden while W was solved.

        A seeded fifth of each row is hidden. Unlike the reconstruction error, this does not keep
        improving with the number of components, so cross-validation can choose it.

        Parameters
        ----------
        X : matrix of shape (n_samples, n_features)
            Rows that the fit did not see.
        y : ignored
        sample_weight : array of shape (n_samples,), optional
            How many times each row counts.
        entry_weight : matrix of shape (n_samples, n_features), optional
            As in `NMF.fit`. The mean is then a weighted one.
        batch : array of shape (n_samples,), optional
            As in `transform`.

        Returns
        -------
        float
            Higher is better.

        Examples
        --------
        >>> from rankfold import NMF
        >>> X = [[1, 2, 3, 4, 5], [2, 4, 6, 8, 10]]
        >>> flat, rising = NMF.from_components([[1] * 5]), NMF.from_components([[1, 2, 3, 4, 5]])
        >>> rising.score(X) > flat.score(X)
        True
        """
        data = self._read_new_rows(X, entry_weight)
        sample_weight, unit = moderated(as_sample_weight(sample_weight, data.shape[0]))
        data = self._corrected(data, batch, sample_weight, unit)
        fit = self._settings_.on(data), self._checked_components()
        losses, entries = held_out_losses(data, [fit], self.scale_, sample_weight)
        return -float(losses.sum() / entries.sum()) if entries.any() else 0.0

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = vars(self).get("allow_negative") is not True
        missing = vars(self).get("missing")
        tags.input_tags.allow_nan = isinstance(missing, str) and missing == "nan"
        return tags

    def _read_new_rows(self, X: MatrixLike, entry_weight: MatrixLike = None) -> Data:
        self._check_fitted()
        data = self._read_as_fitted(X, masked_as_nan=self._settings_.missing == "nan")
        check_storage(data, self._settings_)
        return weighted(data, X, entry_weight, self._settings_)

    def _by_component(self, W: MatrixLike, name: str) -> MatrixLike:
        if W is None or names_of(W, may_mix=True) is None:
            return W
        self._check_fitted()
        return by_component(W, self.get_feature_names_out(), name)

    def _corrected(
        self, data: Data, batch: Any, sample_weight: Array | None = None, unit: float = 1.0
    ) -> Data:
        """New rows without the effects of their batches, if the fit had any."""
        if (effects := Effects.of(self, batch)) is None:
            return data
        projector = Projector(effects, self._settings_, self._checked_components(), self.scale_)
        return projector.corrected(data, batch, sample_weight, unit)

    def _checked_components(self) -> Array:
        components = self._components()
        NON_NEGATIVE.check_array(components, "components_", self._threads())
        return components
