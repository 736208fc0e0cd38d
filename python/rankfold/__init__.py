"""Fast non-negative matrix factorization, streaming PCA and truncated SVD."""

import sys as _sys

from . import plot, tl
from ._core.sparse import CsrMatrix
from ._estimators.linear.incremental import IncrementalPCA
from ._estimators.linear.oja import OjaPCA
from ._estimators.linear.pca import PCA
from ._estimators.linear.randomized import randomized_svd
from ._estimators.linear.truncated_svd import TruncatedSVD
from ._estimators.nmf.bootstrap import bootstrap
from ._estimators.nmf.bootstrap_result import BootstrapResult
from ._estimators.nmf.consensus import ConsensusNMF
from ._estimators.nmf.estimator import NMF
from ._estimators.nmf.function import non_negative_factorization
from ._estimators.nmf.min_volume import MinVolumeNMF
from ._estimators.nmf.online import OnlineNMF
from ._estimators.nmf.online_minibatch import MiniBatchNMF
from ._estimators.nmf.rank import select_rank
from ._estimators.nmf.rank_selection import RankSelection
from ._rankfold import __version__
from ._storage import load

__all__ = [
    "NMF",
    "PCA",
    "BootstrapResult",
    "ConsensusNMF",
    "CsrMatrix",
    "IncrementalPCA",
    "MinVolumeNMF",
    "MiniBatchNMF",
    "OjaPCA",
    "OnlineNMF",
    "RankSelection",
    "TruncatedSVD",
    "__version__",
    "bootstrap",
    "load",
    "non_negative_factorization",
    "plot",
    "randomized_svd",
    "select_rank",
    "tl",
]

# A pickle names a class by its module: this one, wherever the class is defined.
for _name in __all__:
    if callable(globals()[_name]):
        globals()[_name].__module__ = __name__

# Pickles of format 1 look for the public names in these modules.
for _name in (
    *("_sparse", "_linear", "_linear.oja", "_linear.pca", "_linear.truncated_svd"),
    *("_nmf", "_nmf.consensus", "_nmf.estimator", "_nmf.online", "_nmf.rank"),
):
    _sys.modules[f"{__name__}.{_name}"] = _sys.modules[__name__]
