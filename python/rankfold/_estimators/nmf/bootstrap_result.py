"""The result of `bootstrap`: the matched refits, and the intervals that they give."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from ..._core.params import check_parameters, number, one_of
from ..._core.table import Table
from ..._core.types import Array, MatrixLike
from ..._input.names import listed_names
from ..._storage import storable
from ..result import Result
from .bootstrap_intervals import Interval, draw_intervals
from .consensus_match import support_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LEVEL = number(0, 1, is_open=True)
QUANTITIES = ("components", "contributions", "shares")


@storable()
@dataclass(frozen=True, eq=False, repr=False)
class BootstrapResult(Result):
    """What `bootstrap` found. Print it to see how often each component came back.

    Attributes
    ----------
    support : ndarray of shape (n_components,)
        The share of the refits in which each component came back.
    components, contributions, shares : named tuples of `estimate`, `low` and `high`
        Each is an array of shape (n_components, n_features).

        - `components` is the model's `components_`. A refit's version is brought to the same
          length, unless `sum_to_one` has fixed that.
        - `contributions` is what each component adds to each feature in the mean row, in the
          units of X. A batch's background is no component, and is left out.
        - `shares` is that as a share of what all the components add to the feature.
    level : float
    outlier_distance : float
    component_names : ndarray of shape (n_components,)
    feature_names : ndarray of shape (n_features,) or None
    few_samples : ndarray of shape (n_components,) or None
    scale : ndarray of shape (n_features,)
        The model's `few_samples_`, and its `scale_` or ones.
    fitted_components : ndarray of shape (n_components, n_features)
    fitted_amounts : ndarray of shape (n_components,)
        The model's H, and the mean of each column of its W.
    resampled_components : ndarray of shape (n_resamples, n_components, n_features)
    resampled_amounts : ndarray of shape (n_resamples, n_components)
        The same of each refit, in the model's order and scales.
    distances : ndarray of shape (n_resamples, n_components)
        Between each component and its match, both at unit length.

    Examples
    --------
    >>> import numpy as np
    >>> from rankfold import NMF, bootstrap
    >>> X = np.tile([[3, 4, 0], [0, 0, 2]], (50, 1))
    >>> print(bootstrap(NMF(2, random_state=0).fit(X), X, 10, random_state=0))
    component  name  support  median_cosine  few_samples
            0  nmf0        1              1        False
            1  nmf1        1              1        False
    """

    level: float
    outlier_distance: float
    component_names: Array
    feature_names: Array | None
    few_samples: Array | None
    scale: Array
    fitted_components: Array
    fitted_amounts: Array
    resampled_components: Array
    resampled_amounts: Array
    distances: Array

    @property
    def support(self) -> Array:
        return support_of(self.fitted_components, self.distances.T, self.outlier_distance)

    @property
    def components(self) -> Interval:
        return Interval.around(self.fitted_components, self.resampled_components, self.level)

    @property
    def contributions(self) -> Interval:
        fitted, resampled = self._contributions()
        return Interval.around(fitted, resampled, self.level)

    @property
    def shares(self) -> Interval:
        fitted, resampled = map(_shares, self._contributions())
        return Interval.around(fitted, resampled, self.level, most=1.0)

    def at_level(self, level: float) -> Self:
        """Return the result for another `level`, from the same refits.

        Parameters
        ----------
        level : float between 0 and 1

        Returns
        -------
        BootstrapResult
        """
        check_parameters("at_level", {"level": level}, {"level": LEVEL})
        return replace(self, level=float(level))

    def table(self, quantity: str = "shares") -> dict[str, Array]:
        """Return the intervals with a row for each component and feature.

        Parameters
        ----------
        quantity : {"shares", "contributions", "components"}, default="shares"

        Returns
        -------
        dict of ndarray
            "component", "feature", "estimate", "low" and "high". It prints as a table, and
            ``pandas.DataFrame`` accepts it.
        """
        interval, (k, n_features) = self._interval(quantity), self.fitted_components.shape
        features = np.arange(n_features) if self.feature_names is None else self.feature_names
        return Table(
            component=np.repeat(self.component_names, n_features),
            feature=np.tile(features, k),
            **{name: values.ravel() for name, values in interval._asdict().items()},
        )

    def plot(
        self,
        quantity: str = "components",
        *,
        names: Iterable[str] | None = None,
        x: MatrixLike = None,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw a row for each component, with its intervals and how often it came back.

        Up to 60 features are drawn as named bars. More, or any with `x`, are a curve in a band.

        Parameters
        ----------
        quantity : {"components", "contributions", "shares"}, default="components"
            Contributions are drawn on a logarithmic scale.
        names : sequence of length n_features, optional
            The features' names, if the data had none.
        x : array of shape (n_features,), optional
            Each feature's place on the axis, such as its wavelength.
        ax : matplotlib.axes.Axes, optional

        Returns
        -------
        matplotlib.axes.Axes
        """
        interval, n_features = self._interval(quantity), len(self.scale)
        features = self.feature_names if names is None else listed_names(names, n_features)
        places = None if x is None else np.asarray(x, dtype=np.float64)
        if places is not None and places.shape != (n_features,):
            raise ValueError(f"x has shape {places.shape}, but there are {n_features} features.")
        is_few = np.zeros(len(self.support), bool) if self.few_samples is None else self.few_samples
        titles = zip(self.component_names.tolist(), self.support, is_few, strict=True)
        ax = draw_intervals(ax, interval, quantity, list(titles), features, places)
        ax.set_title(
            f"{self.level * 100:g}% intervals from {len(self.distances)} refits", usetex=False
        )
        return ax

    def _interval(self, quantity: str) -> Interval:
        check_parameters(
            "BootstrapResult", {"quantity": quantity}, {"quantity": one_of(*QUANTITIES)}
        )
        interval: Interval = getattr(self, quantity)
        return interval

    def _contributions(self) -> tuple[Array, Array]:
        return (
            self.fitted_amounts[:, None] * self.fitted_components * self.scale,
            self.resampled_amounts[..., None] * self.resampled_components * self.scale,
        )

    def __repr__(self) -> str:
        table = Table(
            component=np.arange(len(self.component_names)),
            name=self.component_names,
            support=self.support,
            median_cosine=np.median(1 - self.distances**2 / 2, axis=0),
        )
        if self.few_samples is not None:
            table["few_samples"] = self.few_samples
        return repr(table)


def _shares(contributions: Array) -> Array:
    totals = contributions.sum(axis=-2, keepdims=True)
    return contributions / np.where(totals > 0, totals, 1)
