"""Fast non-negative matrix factorization, streaming PCA and truncated SVD."""

from ._linear.oja import OjaPCA
from ._linear.pca import PCA
from ._linear.truncated_svd import TruncatedSVD
from ._nmf.estimator import NMF
from ._rankfold import __version__
from ._sparse import CsrMatrix

__all__ = ["NMF", "PCA", "CsrMatrix", "OjaPCA", "TruncatedSVD", "__version__"]
