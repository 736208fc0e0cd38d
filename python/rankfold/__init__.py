"""Fast non-negative matrix factorization, streaming PCA and truncated SVD."""

from . import plot
from ._linear.incremental import IncrementalPCA
from ._linear.oja import OjaPCA
from ._linear.pca import PCA
from ._linear.randomized import randomized_svd
from ._linear.truncated_svd import TruncatedSVD
from ._nmf.consensus import ConsensusNMF
from ._nmf.estimator import NMF
from ._nmf.function import non_negative_factorization
from ._nmf.online import OnlineNMF
from ._nmf.online_minibatch import MiniBatchNMF
from ._nmf.rank import RankSelection, select_rank
from ._rankfold import __version__
from ._sparse import CsrMatrix
from ._storage import load

__all__ = [
    "NMF",
    "PCA",
    "ConsensusNMF",
    "CsrMatrix",
    "IncrementalPCA",
    "MiniBatchNMF",
    "OjaPCA",
    "OnlineNMF",
    "RankSelection",
    "TruncatedSVD",
    "__version__",
    "load",
    "non_negative_factorization",
    "plot",
    "randomized_svd",
    "select_rank",
]
