"""Two hard cases for the linear estimators: very wide sparse matrices, and reads of a stream.

python benches/linear_corners.py
"""

from typing import Any

import numpy as np
from scipy.sparse.linalg import svds
from sklearn.base import clone
from sklearn.decomposition import IncrementalPCA

from corners import Corner, generate
from harness import Call, race
from rankfold import OjaPCA, TruncatedSVD

WIDE = [
    Corner(20_000, 100_000, 12, 0.0005, "csr"),
    Corner(100_000, 100_000, 12, 0.0001, "csr"),
    Corner(200_000, 100_000, 12, 0.0001, "csr"),
]
STREAMS = [
    Corner(6144, 30, 5),
    Corner(6144, 200, 10),
    Corner(6144, 513, 20),
    Corner(6144, 2000, 20),
]
BATCH_ROWS = 32


def learn_and_transform(model: Any, X: Any) -> None:
    model = clone(model)
    for batch in np.split(X, len(X) // BATCH_ROWS):
        model.partial_fit(batch).transform(batch)


def report(corner: Corner, job: str, ours: Call, theirs: Call) -> None:
    race([theirs], [ours])
    times = f"{ours.seconds:.3f} s | {theirs.seconds:.3f} s | {theirs.seconds / ours.seconds:.2f}x"
    print(f"| {corner} | {job} | {times} |", flush=True)


def main() -> None:
    print("| matrix | job | rankfold | peer | speed-up |\n" + "|---" * 5 + "|")
    for corner in WIDE:
        X, k = generate(corner), corner.k
        ours, theirs = Call(TruncatedSVD(k).fit, X), Call(svds, X, k, random_state=0)
        report(corner, "TruncatedSVD against SciPy's svds", ours, theirs)
    for corner in STREAMS:
        X, k = generate(corner), corner.k
        ours, theirs = (Call(learn_and_transform, make(k), X) for make in (OjaPCA, IncrementalPCA))
        report(corner, "partial_fit then transform, against IncrementalPCA", ours, theirs)


if __name__ == "__main__":
    main()
