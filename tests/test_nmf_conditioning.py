"""The solve of W where H is badly conditioned, and where many W fit equally well."""

import dask.array as da
import h5py
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import nnls
from sklearn.datasets import load_iris

from nmf_reference import error, excess_length, violation
from rankfold import NMF, ConsensusNMF, OnlineNMF
from suite import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

FORMS = [np.asarray, sp.csr_array]
BETAS = [2, 1, 0, 0.5, 1.5]
RANDOM = np.random.default_rng(0)
PLAIN = RANDOM.random((10, 50))
HOLED = PLAIN * (RANDOM.random(PLAIN.shape) < 0.4)


def loud(H, factor, columns):
    return H * np.where(np.isin(np.arange(H.shape[1]), columns), factor, 1)


def nearly_dependent(H, gap):
    close, noise = H.copy(), gap * np.random.default_rng(1).random((2, H.shape[1]))
    close[1], close[3] = H[0] + noise[0], H[2] + H[4] + noise[1]
    return close


INDEPENDENT = {
    **{f"a column of {f:g}": loud(PLAIN, f, [17]) for f in (1e3, 1e6, 1e9)},
    **{f"columns of {f:g}": loud(PLAIN, f, [0, 20, 49]) for f in (1e3, 1e6, 1e9)},
    **{f"dependent to {gap:g}": nearly_dependent(PLAIN, gap) for gap in (1e-3, 1e-6, 1e-9)},
    "loud columns with zeros": loud(HOLED, 1e9, [3, 20, 41]),
    "loud and tiny components": PLAIN * np.geomspace(1e-4, 1e4, 10)[:, None],
    "overlapping": np.exp(
        -20 * np.subtract.outer(np.linspace(0, 1, 16), np.linspace(0, 1, 50)) ** 2
    ),
}
DEPENDENT = {
    "copies": np.vstack([PLAIN, PLAIN[0], 3 * PLAIN[0], PLAIN[4]]),
    "copies with loud columns": loud(np.vstack([PLAIN, PLAIN[0], 3 * PLAIN[0]]), 1e8, [5, 9]),
    "a sum": nearly_dependent(HOLED, 0),
    "few columns": PLAIN[:, :4],
    "few columns with zeros": np.hstack([HOLED[:, :5], PLAIN[:, :1]]),
    "far fewer columns": RANDOM.gamma(0.3, 1, (40, 9)),
    "low rank": RANDOM.random((10, 3)) @ PLAIN[:3],
}


def mixed(H, noise=0.0):
    """X and its W. Half of the rows use every component."""
    random = np.random.default_rng(2)
    W = random.gamma(0.5, 1, (40, len(H)))
    W[20:, 1:] *= random.random((20, len(H) - 1)) < 0.5
    return W @ H * random.lognormal(0, noise, (40, H.shape[1])), W


def solved(X, H, beta=2, **parameters):
    return NMF.from_components(H, beta_loss=beta, **parameters).transform(X)


def with_losses(problems):
    return [(name, beta) for name, H in problems.items() for beta in BETAS if beta > 0 or H.all()]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("name", "beta"), with_losses(INDEPENDENT))
def test_the_weights_are_as_near_the_truth_as_those_of_nnls(name, beta, form):
    H = INDEPENDENT[name]
    X, W = mixed(H)
    peer = np.array([nnls(H.T, row, maxiter=10_000)[0] for row in X])
    floor = 1e-13 if beta == 2 else 1e-9
    allowed = 5 * np.linalg.norm(peer - W) + floor * np.linalg.norm(W)
    assert np.linalg.norm(solved(form(X), H, beta) - W) <= allowed


@pytest.mark.parametrize("name", INDEPENDENT)
@pytest.mark.parametrize("l2", [0, 0.5])
def test_noisy_rows_get_the_weights_of_nnls(name, l2):
    H = INDEPENDENT[name]
    X, _ = mixed(H, noise=0.2)
    ridged = np.vstack([H.T, np.sqrt(l2) * np.eye(len(H))])
    peer = [nnls(ridged, np.r_[row, np.zeros(len(H))], maxiter=10_000)[0] for row in X]
    assert_close(solved(X, H, alpha_W=l2 / H.shape[1]), np.array(peer), 1e-6)


@pytest.mark.parametrize("beta", BETAS)
def test_missing_entries_do_not_cost_digits_beside_loud_columns(beta):
    H = INDEPENDENT["columns of 1e+09"]
    X, W = mixed(H)
    X[np.random.default_rng(3).random(X.shape) < 0.4] = np.nan
    assert_close(solved(X, H, beta, missing="nan"), W, 1e-8)


@pytest.mark.parametrize("noise", [0, 0.2])
@pytest.mark.parametrize(("name", "beta"), with_losses(DEPENDENT))
def test_of_many_optima_a_row_gets_the_shortest(name, beta, noise):
    H = DEPENDENT[name]
    X, _ = mixed(H, noise)
    W = solved(X, H, beta)
    assert violation(X, W, H, beta) < 1e-6
    assert excess_length(W, H) < 1e-7
    assert_close(solved(sp.csr_array(X), H, beta), W, 1e-9)


@pytest.mark.parametrize("beta", BETAS)
@pytest.mark.parametrize("count", [1, 3])
def test_a_row_with_few_observed_entries_gets_the_shortest(beta, count):
    X, _ = mixed(PLAIN, noise=0.2)
    X[:, count:] = np.nan
    W = solved(X, PLAIN, beta, missing="nan")
    stored = sp.csr_array(np.nan_to_num(X))
    assert violation(X, W, PLAIN, beta) < 1e-9
    assert_close(solved(stored, PLAIN, beta, missing="unstored"), W, 1e-9)
    assert excess_length(W, PLAIN, slice(count)) < 1e-7


@pytest.mark.parametrize("form", FORMS)
def test_components_that_differ_only_where_a_row_is_zero_share_it(form):
    H = np.array([[2.0, 1, 0, 0], [2, 0, 1, 0], [2, 0, 0, 1], [2, 1, 1, 1]])
    assert_close(solved(form([[9.0, 0, 0, 0]]), H, 1), np.array([[1.0, 1, 1, 0]]), 1e-12)


@pytest.mark.parametrize("beta", [2, 1])
def test_an_l1_penalty_chooses_among_copies_before_length_does(beta):
    H = np.vstack([PLAIN, 2 * PLAIN[0], 2 * PLAIN[0]])
    X, _ = mixed(H, noise=0.2)
    W = solved(X, H, beta, alpha_W=0.01, l1_ratio=1)
    assert violation(X, W, H, beta, l1=0.5) < 1e-9
    assert not W[:, 0].any()
    assert_close(W[:, -1], W[:, -2], 1e-12)


@pytest.mark.parametrize(("name", "beta"), with_losses(INDEPENDENT | DEPENDENT))
def test_neither_the_order_of_the_components_nor_other_rows_matter(name, beta):
    H = (INDEPENDENT | DEPENDENT)[name]
    (X, _), order = mixed(H), np.random.default_rng(4).permutation(len(H))
    assert_close(solved(X[25:30], H[order], beta), solved(X, H, beta)[25:30, order], 1e-11)


IRIS = load_iris().data
SPARE = {
    "more components than columns": (IRIS, 12),
    "more components than the rank": (mixed(PLAIN[:3])[0], 8),
    "a loud column": (mixed(loud(PLAIN[:5], 1e7, [8]), noise=0.05)[0], 5),
}
GAPS = np.random.default_rng(5).random((150, 50)) < 0.5
VARIANTS = {
    "dense": (np.asarray, {}),
    "sparse": (sp.csr_array, {}),
    "float32": (np.float32, {}),
    "l1": (np.asarray, {"alpha_W": 1e-3, "l1_ratio": 1}),
    "slight l2": (np.asarray, {"alpha_W": 1e-9}),
    "scaled": (np.asarray, {"scale": "std"}),
    "missing": (lambda X: np.where(GAPS[: len(X), : X.shape[1]], np.nan, X), {"missing": "nan"}),
}


@pytest.mark.filterwarnings("ignore:.*component")
@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("beta", [2, 1, 0])
@pytest.mark.parametrize("name", SPARE)
def test_fit_transform_equals_transform(name, beta, variant):
    (X, k), (form, parameters) = SPARE[name], VARIANTS[variant]
    fitted = NMF(k, beta_loss=beta, max_iter=40, random_state=0, **parameters)
    assert_close(fitted.fit_transform(form(X)), fitted.transform(form(X)), 1e-9)


@pytest.mark.parametrize("beta", [2, 1])
@pytest.mark.parametrize("kind", [ConsensusNMF, OnlineNMF])
def test_so_it_does_in_the_other_estimators(kind, beta):
    fitted = kind(7, beta_loss=beta, max_iter=20, random_state=0)
    assert_close(fitted.fit_transform(IRIS), fitted.transform(IRIS), 1e-9)


@pytest.mark.parametrize("beta", [2, 1])
def test_so_it_does_from_a_file_and_from_dask(beta, tmp_path):
    with h5py.File(tmp_path / "X.h5", "w") as file:
        for X in (file.create_dataset("X", data=IRIS), da.from_array(IRIS, chunks=(64, 4))):
            fitted = NMF(12, beta_loss=beta, max_iter=10, random_state=0)
            assert_close(np.asarray(fitted.fit_transform(X)), fitted.transform(IRIS), 1e-9)


@pytest.mark.parametrize("beta", [2, 1])
@pytest.mark.parametrize("alpha", [0, 1e-6])
def test_the_reported_error_is_that_of_the_factors(beta, alpha):
    X, counts = mixed(PLAIN, noise=0.3)[0], np.arange(40) % 3 + 1
    copies = {"fixed_components": PLAIN[[0, 0, 1]], "alpha_W": alpha, "alpha_H": 0}
    fitted = NMF(5, beta_loss=beta, max_iter=30, random_state=0, **copies)
    W = fitted.fit_transform(X, sample_weight=counts)
    expected = error(X.repeat(counts, axis=0), W.repeat(counts, axis=0), fitted.components_, beta)
    assert fitted.reconstruction_err_ == pytest.approx(expected, rel=1e-11)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("beta", [2, 1, 1.5])
def test_hundreds_of_overlapping_components_reach_their_optimum(beta, form):
    random = np.random.default_rng(6)
    H = np.exp(-4000 * np.subtract.outer(random.random(160), np.linspace(0, 1, 200)) ** 2)
    H[H < 1e-6] = 0
    X = random.gamma(0.1, 1, (8, 160)) @ H * random.lognormal(0, 1, (8, 200))
    assert violation(X, solved(form(X), H, beta), H, beta) < 1e-6
