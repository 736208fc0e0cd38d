"""Pictures of a fit. They need matplotlib, which the `plot` extra installs.

Each function draws on the `ax` that it is given, or on a new figure, and returns the axes. Names
and labels are drawn as they are, never read as mathematics. A component goes by the name that
`name_components` gave it. One that rests on few samples comes last, and its label says so.
"""

from ._components import component_images, component_spectra, top_features
from ._consensus import consensus_heatmap, run_clustergram
from ._fit import explained_variance, loss_curve, rank_curve
from ._usage import usage_by_group

__all__ = [
    "component_images",
    "component_spectra",
    "consensus_heatmap",
    "explained_variance",
    "loss_curve",
    "rank_curve",
    "run_clustergram",
    "top_features",
    "usage_by_group",
]
