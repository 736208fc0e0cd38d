"""Projections on singular vectors: `TruncatedSVD`, `PCA` and `OjaPCA`."""
