"""Print how far `TruncatedSVD`, `PCA` and `OjaPCA` are from scikit-learn, as a Markdown table.

Each figure is the largest difference over four matrices (tall and wide, sparse and dense), as a
share of the largest entry of scikit-learn's float64 result.
"""

import numpy as np
import scipy.sparse as sp
import sklearn
from sklearn import decomposition
from sklearn.base import clone

from rankfold import PCA, OjaPCA, TruncatedSVD

K = 10
SHAPES = [(2000, 600), (600, 2000)]
COMPARED = ["singular_values_", "explained_variance_ratio_", "components_"]


def topic_counts(shape):
    rng = np.random.default_rng(0)
    weights = rng.gamma(0.2, 1, (shape[0], 15)) * 0.85 ** np.arange(15)
    return rng.poisson(weights @ rng.gamma(0.1, 1, (15, shape[1]))).astype(float)


def results(model, X):
    model = clone(model).fit(X)
    return [*(getattr(model, name) for name in COMPARED), model.transform(X)]


def differences(ours, theirs, dtype):
    """The worst difference in each of `COMPARED`, and in the scores."""
    found = []
    for X in map(topic_counts, SHAPES):
        expected = results(theirs, X)
        for form in (np.asarray, sp.csr_array):
            pairs = zip(results(ours, form(X.astype(dtype))), expected, strict=True)
            found.append([np.abs(a - b).max() / np.abs(b).max() for a, b in pairs])
    return np.max(found, axis=0)


def main():
    arpack = decomposition.TruncatedSVD(K, algorithm="arpack", random_state=0)
    full = decomposition.PCA(K, svd_solver="full")
    svd_replay = {"algorithm": "randomized", "random_state": 0}
    pca_replay = {"svd_solver": "randomized", "random_state": 0}
    cases = [
        ("TruncatedSVD()", TruncatedSVD(K), '"arpack"', arpack),
        (
            'TruncatedSVD(algorithm="arpack")',
            TruncatedSVD(K, algorithm="arpack"),
            '"arpack"',
            arpack,
        ),
        (
            'TruncatedSVD(algorithm="randomized")',
            TruncatedSVD(K, **svd_replay),
            '"randomized"',
            decomposition.TruncatedSVD(K, **svd_replay),
        ),
        ("PCA()", PCA(K), '"full"', full),
        ('PCA(svd_solver="full")', PCA(K, svd_solver="full"), '"full"', full),
        (
            'PCA(svd_solver="randomized")',
            PCA(K, **pca_replay),
            '"randomized"',
            decomposition.PCA(K, **pca_replay),
        ),
        ("OjaPCA()", OjaPCA(K), '"full"', full),
        ("OjaPCA(max_iter=1)", OjaPCA(K, max_iter=1), '"full"', full),
    ]
    print(f"scikit-learn {sklearn.__version__}, {K} components\n")
    print("| rankfold | scikit-learn | dtype | singular values | ratios | components | scores |")
    print("|---" * 7 + "|")
    for label, ours, solver, theirs in cases:
        for dtype in ["float64", "float32"] if label.endswith("()") else ["float64"]:
            figures = " | ".join(f"{value:.0e}" for value in differences(ours, theirs, dtype))
            print(f"| `{label}` | `{solver}` | {dtype} | {figures} |")


if __name__ == "__main__":
    main()
