"""Measure how far NMF's replayed solvers are from scikit-learn's, as a Markdown table.

    python benches/equivalence.py

The equivalence tests run these same cases, and hold them to `Case.bound`.
"""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
import sklearn
from sklearn import decomposition

import rankfold

K, ROWS, COLUMNS, NEW_ROWS = 4, 45, 30, 12
METHODS = [("cd", 2), *(("mu", beta) for beta in (2, 1, 0, 0.5, 1.5, 3, -0.5))]
STARTS = ["custom", "random", "nndsvd", "nndsvda", "nndsvdar"]
PENALTIES = {
    "none": {},
    "l1": {"alpha_W": 0.003, "l1_ratio": 1.0},
    "l2": {"alpha_W": 0.01, "l1_ratio": 0.0},
    "mixed": {"alpha_W": 0.002, "alpha_H": 0.01, "l1_ratio": 0.3},
}


class Case(NamedTuple):
    solver: str
    beta: float
    init: str
    penalty: str = "none"
    is_sparse: bool = False
    shuffle: bool = False
    dtype: str = "float64"
    is_wide: bool = False

    def __str__(self) -> str:
        flags = ("sparse" * self.is_sparse, "shuffle" * self.shuffle, "wide" * self.is_wide)
        parts = (self.solver, f"beta{self.beta}", self.init, self.penalty, self.dtype, *flags)
        return "-".join(filter(None, parts))

    @property
    def bound(self) -> float:
        """The difference that is allowed, as a share of the largest entry."""
        if self.dtype == "float32":
            return 1e-3
        return 1e-9 if self.init == "custom" else 1e-6


class Outcome(NamedTuple):
    """All that a user sees of a fit and a transform."""

    W: np.ndarray
    H: np.ndarray
    error: float
    new_W: np.ndarray
    n_iter: int
    warnings: list[type[Warning]]


#: A component dies in the first sweep, and whether a rounding error revives it is down to luck.
#: The tests show that scikit-learn does not agree with itself here.
UNREPEATABLE = [Case("cd", 2, "nndsvda", "l2", sparse, shuffle=True) for sparse in (False, True)]


def cases() -> list[Case]:
    return [case for case in _grid() if case not in UNREPEATABLE]


def _grid() -> Iterator[Case]:
    for (solver, beta), is_sparse in product(METHODS, (False, True)):
        if is_sparse and beta <= 0:
            continue
        for init, penalty in product(STARTS, PENALTIES):
            yield Case(solver, beta, init, penalty, is_sparse)
            if solver == "cd":
                yield Case(solver, beta, init, penalty, is_sparse, shuffle=True)
        # The randomized decomposition behind the start works on the shorter side.
        yield Case(solver, beta, "nndsvda", is_sparse=is_sparse, is_wide=True)
        for init in ("custom", "random", "nndsvda"):
            yield Case(solver, beta, init, is_sparse=is_sparse, dtype="float32")


def run(estimator: type, case: Case, scale: float = 1.0) -> Outcome:
    """Fit `estimator`, which is either library's NMF, and transform some new rows."""
    random = np.random.default_rng(0)
    rows, columns = (COLUMNS, ROWS) if case.is_wide else (ROWS, COLUMNS)
    mean = random.gamma(0.6, 1, (rows + NEW_ROWS, K)) @ random.gamma(0.6, 1, (K, columns))
    X = scale * mean * random.gamma(8, 1 / 8, mean.shape)
    if case.beta > 0:
        X *= random.poisson(mean) > 0
    X = (sp.csr_array(X) if case.is_sparse else X).astype(case.dtype)
    start: dict[str, Any] = {}
    if case.init == "custom":
        shapes = {"W": (rows, K), "H": (K, columns)}
        start = {name: random.random(shape).astype(case.dtype) for name, shape in shapes.items()}
    # Rounding decides where a single-precision run stops, so those take a set number of steps.
    limits = {"tol": 0, "max_iter": 30} if case.dtype == "float32" else {"max_iter": 120}
    model = estimator(
        K,
        solver=case.solver,
        beta_loss=case.beta,
        init=case.init,
        shuffle=case.shuffle,
        random_state=3,
        **limits,
        **PENALTIES[case.penalty],
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        W = model.fit_transform(X[:rows], **start)
        new_W = model.transform(X[rows:])
    # scikit-learn repeats its advice on the start in `transform`, which has no such start.
    kinds = [entry.category for entry in caught if entry.category is not UserWarning]
    return Outcome(W, model.components_, model.reconstruction_err_, new_W, model.n_iter_, kinds)


def differences(ours: Outcome, theirs: Outcome) -> dict[str, float]:
    """For each result, the largest difference as a share of the largest entry."""
    pairs = {name: (getattr(ours, name), getattr(theirs, name)) for name in Outcome._fields[:4]}
    return {name: float(np.max(np.abs(a - b)) / np.max(b)) for name, (a, b) in pairs.items()}


def main() -> None:
    groups = defaultdict(list)
    for case in cases():
        ours, theirs = run(rankfold.NMF, case), run(decomposition.NMF, case)
        figures = [ours.n_iter == theirs.n_iter, *differences(ours, theirs).values()]
        groups[case.dtype, case.solver].append(figures)
    print(f"scikit-learn {sklearn.__version__}, NumPy {np.__version__}\n")
    print("| dtype | solver | cases | same `n_iter_` | W | H | error | `transform` |")
    print("|---" * 8 + "|")
    for key, rows in sorted(groups.items(), reverse=True):
        table = np.array(rows)
        worst = (f"{value:.0e}" for value in table[:, 1:].max(axis=0))
        print("|", " | ".join([*key, str(len(rows)), str(int(table[:, 0].sum())), *worst]), "|")


if __name__ == "__main__":
    main()
