"""Tools that work on an `AnnData` in place, as scanpy's do. They need anndata, and not scanpy."""

from ._pca import pca
from ._programs import programs
from ._project import project
from ._rank import select_rank

__all__ = ["pca", "programs", "project", "select_rank"]
