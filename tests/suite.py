"""The table of estimators that the shared tests run over, and the matrices that they use."""

import functools
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.utils import get_tags

import rankfold


@dataclass
class Subject:
    """An estimator under one choice of solver. Calling it makes a seeded model."""

    name: str
    parameters: dict
    #: Whether it keeps scikit-learn's arithmetic, and with it some of scikit-learn's faults.
    is_replayed: bool = False

    def __call__(self, n_components=4, **parameters):
        chosen = {"random_state": 0, **self.parameters, **parameters}
        return getattr(rankfold, self.name)(n_components, **chosen)

    def __repr__(self):
        return "-".join([self.name, *(v for v in self.parameters.values() if isinstance(v, str))])

    def takes(self, parameter):
        return parameter in self().get_params()

    @property
    def is_non_negative(self):
        return get_tags(self()).input_tags.positive_only

    @property
    def streams(self):
        return hasattr(self(), "partial_fit")


#: A new estimator joins every shared test with a line here.
SUBJECTS = [
    Subject("NMF", {}),
    Subject("NMF", {"beta_loss": "kullback-leibler"}),
    Subject("NMF", {"solver": "cd"}, is_replayed=True),
    Subject("NMF", {"solver": "mu", "beta_loss": "kullback-leibler"}, is_replayed=True),
    Subject("ConsensusNMF", {"n_runs": 3}),
    Subject("MinVolumeNMF", {}),
    Subject("OnlineNMF", {}),
    Subject("OnlineNMF", {"beta_loss": "kullback-leibler"}),
    Subject("MiniBatchNMF", {}),
    Subject("OjaPCA", {}),
    Subject("IncrementalPCA", {}),
    Subject("PCA", {}),
    Subject("PCA", {"svd_solver": "randomized"}, is_replayed=True),
    Subject("TruncatedSVD", {}),
    Subject("TruncatedSVD", {"algorithm": "randomized"}, is_replayed=True),
]


def each(applies=lambda subject: True):
    """Run a test, as `make`, for each subject that it applies to."""
    return pytest.mark.parametrize("make", list(filter(applies, SUBJECTS)), ids=repr)


every_solver = each()
own_solvers = each(lambda subject: not subject.is_replayed)
every_estimator = each(lambda s: s is next(t for t in SUBJECTS if t.name == s.name))
every_stream = each(lambda subject: subject.streams)
storages = pytest.mark.parametrize("store", [np.array, sp.csr_array], ids=["dense", "sparse"])
ignore_convergence = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def brief(make, n_components=8, **parameters):
    """A model that stops after a few iterations, for tests that do not need a good fit."""
    limits = {"max_iter": 4, "tol": 0} if make.is_non_negative else {"tol": 1e-2}
    limits = {name: value for name, value in limits.items() if make.takes(name)}
    return make(n_components, **limits, **parameters)


def planted(rows, columns, k=4, seed=0):
    """A positive matrix of rank k plus a little noise."""
    random = np.random.default_rng(seed)
    exact = random.gamma(0.5, 1, (rows, k)) @ random.gamma(0.5, 1, (k, columns))
    X = exact + 0.05 * random.random((rows, columns))
    X.flags.writeable = False
    return X


B = planted(60, 25)
COUNTS = np.random.default_rng(1).poisson(B).astype(float)
COUNTS.flags.writeable = False


@functools.cache
def large(is_sparse, dtype=np.float64):
    """A matrix with enough work in it to be shared among several threads."""
    rng = np.random.default_rng(2)
    if not is_sparse:
        return (
            rng.gamma(1, 1, (2500, 6)) @ rng.gamma(1, 1, (6, 300)) + rng.random((2500, 300))
        ).astype(dtype)
    rows, columns = rng.integers(5000, size=400_000), (1500 * rng.random(400_000) ** 2).astype(int)
    return sp.csr_array((rng.gamma(1, 1, len(rows)).astype(dtype), (rows, columns)), (5000, 1500))


def fitted_attributes(model):
    """Every public fitted attribute, those that a stream works out on demand included."""
    names = [name for name in dir(model) if name.endswith("_") and not name.startswith("_")]
    return {name: getattr(model, name) for name in names if hasattr(model, name)}


def assert_same_bits(found, expected, name=""):
    assert type(found) is type(expected), name
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), name
        for key in expected:
            assert_same_bits(found[key], expected[key], key)
    else:
        np.testing.assert_array_equal(found, expected, err_msg=name, strict=True)


def assert_same_fit(found, expected):
    assert_same_bits(fitted_attributes(found), fitted_attributes(expected))


def assert_close(found, expected, share):
    """Equal to within this share of the largest entry."""
    assert np.shape(found) == np.shape(expected)
    assert np.isfinite(found).all()
    np.testing.assert_allclose(found, expected, rtol=0, atol=share * np.abs(expected).max())


def signed_like(components, others):
    """Each row with the sign that brings it nearer to its row of `others`."""
    return components * np.where(np.sum(components * others, axis=1) < 0, -1, 1)[:, None].astype(
        "i1"
    )


def assert_finite(model):
    for name, value in fitted_attributes(model).items():
        assert value is None or np.isfinite(value).all(), name


def relative_error(model, X):
    """Of the reconstruction of X, by a formula that does not overflow at X's scale."""
    restored = model.inverse_transform(model.transform(X)).astype(np.float64)
    X = (X.toarray() if sp.issparse(X) else X).astype(np.float64)
    return np.linalg.norm(X - restored) / np.linalg.norm(X)


reads_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def peak_growth(call):
    """The most bytes that the process gains during `call`, Rust's and those of mapped files too.

    It belongs in a child, since a process that has freed memory can use that again unseen.
    """

    def peak():
        return 1024 * int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1])

    Path("/proc/self/clear_refs").write_text("5")
    before = peak()
    call()
    return peak() - before


def worst_cosine(found, planted):
    found, planted = (H / np.linalg.norm(H, axis=1, keepdims=True) for H in (found, planted))
    return (planted @ found.T).max(axis=1).min()
