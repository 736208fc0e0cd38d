"""Masks and `sum_to_one`: exact solves against SciPy's, and fits that must respect them."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.optimize import minimize, nnls
from scipy.special import kl_div

import rankfold
from rankfold import NMF
from suite import assert_close, assert_same_bits, ignore_convergence, large, storages

BETAS = [2, 1, 0, 1.5, 3]
LOSSES = pytest.mark.parametrize(
    ("beta", "missing"), [*((beta, None) for beta in BETAS), (2, "nan"), (1, "nan")]
)

# The SLSQP of older SciPy releases steps outside its bounds, and says so.
pytestmark = pytest.mark.filterwarnings("ignore:Values in x were outside bounds")


def divergence(x, y, beta):
    y = np.maximum(y, 1e-300)
    if beta == 1:
        return np.nansum(kl_div(x, y))
    if beta == 0:
        return np.nansum(x / y - np.log(x / y) - 1)
    return np.nansum(x**beta + (beta - 1) * y**beta - beta * x * y ** (beta - 1)) / (
        beta * (beta - 1)
    )


def by_scipy(x, H, beta, allowed, *, sums_to_one, ridge=0.0):
    """The least objective that SciPy finds for one row, and the objective itself."""

    def objective(w):
        return divergence(x, w @ H, beta) + ridge * (w @ w) / 2

    def gradient(w):
        y = np.maximum(w @ H, 1e-100)
        return H @ np.nan_to_num((y - x) * y ** (beta - 2.0)) + ridge * w

    found = minimize(
        objective,
        allowed / allowed.sum(),
        jac=gradient,
        method="SLSQP",
        bounds=[(1e-12, None) if is_allowed else (0, 0) for is_allowed in allowed],
        constraints=[{"type": "eq", "fun": lambda w: w.sum() - 1}] * sums_to_one,
        options={"ftol": 1e-14, "maxiter": 500},
    )
    return found.x / (found.x.sum() if sums_to_one else 1), objective


def mixtures(rows=120, columns=30, k=4, seed=0, missing=None):
    """X, and the W and H that it is near. W's rows sum to 1. The last component has no zeros."""
    random = np.random.default_rng(seed)
    W, H = random.gamma(2, 1, (rows, k)), random.gamma(2, 1, (k, columns))
    W[:, :-1] *= random.random((rows, k - 1)) < 0.5
    H[:-1] *= random.random((k - 1, columns)) < 0.5
    W /= W.sum(axis=1, keepdims=True)
    X = W @ H * random.gamma(2000, 1 / 2000, (rows, columns))
    if missing:
        X[random.random(X.shape) < 0.2] = np.nan
    return X, W, H


def cosines(A, B):
    return np.sum(A * B, axis=1) / np.linalg.norm(A, axis=1) / np.linalg.norm(B, axis=1)


@LOSSES
@pytest.mark.parametrize(("sums_to_one", "is_masked"), [(True, False), (False, True), (True, True)])
def test_transform_agrees_with_scipy(beta, missing, sums_to_one, is_masked):
    random = np.random.default_rng(1)
    X, _, H = mixtures(6, k=5, missing=missing)
    X, H = X * random.uniform(0.6, 1.5, (6, 1)), H + 0.1
    mask = (random.random((6, 5)) < 0.6) | np.eye(6, 5, dtype=bool) | (not is_masked)
    mask[5, 0] = True
    model = NMF.from_components(H, beta_loss=beta, missing=missing, sum_to_one=sums_to_one)
    W = model.transform(X, W_mask=mask if is_masked else None)
    assert W.min() >= 0
    assert not W[~mask].any()
    if sums_to_one:
        np.testing.assert_allclose(W.sum(axis=1), 1, rtol=1e-13)
    for x, w, allowed in zip(X, W, mask, strict=True):
        theirs, objective = by_scipy(x, H, beta, allowed, sums_to_one=sums_to_one)
        assert objective(w) <= objective(theirs) * (1 + 1e-9)
        # Above β = 2, SciPy can stall at zero, where the gradient vanishes.
        assert beta > 2 or np.abs(w - theirs).max() < 1e-4


@pytest.mark.parametrize("beta", [2, 1])
def test_a_ridge_on_rows_that_sum_to_one(beta):
    X, _, H = mixtures(4)
    W = NMF.from_components(H, beta_loss=beta, sum_to_one=True, alpha_W=0.5).transform(X)
    for x, w in zip(X, W, strict=True):
        theirs, _ = by_scipy(x, H, beta, np.ones(4), sums_to_one=True, ridge=0.5 * 30)
        np.testing.assert_allclose(w, theirs, atol=1e-5)


@pytest.mark.parametrize("shape", [(6, 40), (12, 5), (70, 90)], ids=str)
def test_least_squares_with_many_or_dependent_components(shape):
    random = np.random.default_rng(2)
    H, X = random.random(shape), random.random((70, shape[1]))
    H[1], H[2], X[0] = H[0], 0, 0
    mask = random.random((70, len(H))) < 0.6
    mask[:, 3] = True
    W = NMF.from_components(H).transform(X, W_mask=mask)
    assert not W[~mask].any()
    best = [nnls(H[allowed].T, x)[1] for x, allowed in zip(X, mask, strict=True)]
    np.testing.assert_allclose(np.linalg.norm(X - W @ H, axis=1), best, atol=1e-9)

    W = NMF.from_components(H, sum_to_one=True).transform(X)
    np.testing.assert_allclose(W.sum(axis=1), 1, rtol=1e-13)
    gradient = (W @ H - X) @ H.T
    assert np.max(np.sum(W * gradient, axis=1) - gradient.min(axis=1)) < 1e-8


@pytest.mark.parametrize("parameters", [{}, {"beta_loss": 1}, {"beta_loss": 1.5}], ids=str)
@pytest.mark.parametrize("sums_to_one", [False, True])
def test_sparse_rows_are_solved_as_dense_ones(parameters, sums_to_one):
    X, W, H = mixtures()
    X, H[-1, :5] = np.random.default_rng(3).poisson(X).astype(float), 0
    X[7] = 0
    model = NMF.from_components(H, sum_to_one=sums_to_one, **parameters)
    dense = model.transform(X, W_mask=W > 0)
    assert_close(model.transform(sp.csr_array(X), W_mask=sp.csr_array(W > 0)), dense, 1e-6)


def test_a_mask_in_the_transform_of_a_model_with_a_prior():
    X, W, _ = mixtures(missing="nan")
    model = NMF(4, missing="nan", random_state=0).fit(X)
    assert_close(model.transform(X, W_mask=np.ones_like(W)), model.transform(X), 1e-9)
    mask = np.tile([True, False, True, True], (len(X), 1))
    masked, dropped = model.transform(X, W_mask=mask), model.transform(X) * mask
    assert not masked[:, 1].any()
    errors = [np.nansum((X - each @ model.components_) ** 2) for each in (masked, dropped)]
    assert errors[0] < 0.9 * errors[1]


@LOSSES
@pytest.mark.parametrize("names", [["W_mask"], ["H_mask"], ["W_mask", "H_mask"]], ids="+".join)
def test_masks_put_each_planted_component_in_its_place(beta, missing, names):
    X, W, H = mixtures(missing=missing)
    masks = {name: {"W_mask": W > 0, "H_mask": H > 0}[name] for name in names}
    model = NMF(beta_loss=beta, missing=missing, random_state=0, max_iter=1000)
    found = model.fit_transform(X, **masks)
    assert not ("W_mask" in masks and found[W == 0].any())
    assert not ("H_mask" in masks and model.components_[H == 0].any())
    assert cosines(model.components_, H).min() > 0.95
    assert divergence(X, found @ model.components_, beta) < divergence(X, W @ H, beta)
    assert_close(model.transform(X, W_mask=masks.get("W_mask")), found, 1e-6)


@LOSSES
@pytest.mark.parametrize("init", [None, "nndsvd", "random"])
def test_a_fit_whose_rows_sum_to_one_reaches_the_planted_loss(beta, missing, init):
    X, W, H = mixtures(missing=missing)
    model = NMF(4, beta_loss=beta, missing=missing, init=init, sum_to_one=True, random_state=0)
    found = model.set_params(max_iter=1000).fit_transform(1000 * X)
    np.testing.assert_allclose(found.sum(axis=1), 1, rtol=1e-13)
    loss = divergence(1000 * X, found @ model.components_, beta)
    assert loss < divergence(1000 * X, 1000 * W @ H, beta)
    assert model.reconstruction_err_ == pytest.approx(np.sqrt(2 * loss), rel=1e-6)
    assert_close(model.transform(1000 * X), found, 1e-8)


@ignore_convergence
@storages
@pytest.mark.parametrize("beta", [2, 1])
@pytest.mark.parametrize(
    "parameters",
    [
        {"n_init": 3},
        {"init": "spa"},
        {"init": "custom"},
        {"alpha_W": 1e-4, "l1_ratio": 0.5},
        {"scale": "std"},
        {"sum_to_one": True},
        {"sum_to_one": True, "init": "custom"},
        {"sum_to_one": True, "fixed_components": mixtures()[2][:1]},
        {"fixed_components": mixtures()[2][:1]},
    ],
    ids=lambda parameters: "-".join(parameters),
)
def test_masks_hold_beside_other_options(parameters, beta, store):
    X, W, H = mixtures()
    start = {"W": W + 0.1, "H": H + 0.1} if parameters.get("init") == "custom" else {}
    model = NMF(beta_loss=beta, random_state=0, **parameters)
    found = model.fit_transform(store(X.astype(np.float32)), W_mask=W > 0, H_mask=H > 0, **start)
    assert found.dtype == np.float32
    assert not found[W == 0].any()
    assert not model.components_[H == 0].any()
    assert np.linalg.norm(X - model.inverse_transform(found)) < 0.03 * np.linalg.norm(X)
    if "fixed_components" in parameters:
        assert_close(model.components_[0], H[0], 1e-6)


@pytest.mark.parametrize("sums_to_one", [False, True])
def test_constraints_hold_beside_a_loud_column(sums_to_one):
    X, W, H = mixtures()
    X[:, 0] = 1e5 * (W @ H)[:, 0]
    model = NMF(sum_to_one=sums_to_one, random_state=0, max_iter=1000)
    found = model.fit_transform(X, W_mask=W > 0, H_mask=H > 0)
    assert not found[W == 0].any()
    assert not model.components_[H == 0].any()
    assert model.reconstruction_err_ < 1.1 * np.linalg.norm((X - W @ H)[:, 1:])


@pytest.mark.parametrize("sums_to_one", [False, True])
@pytest.mark.parametrize("parameters", [{}, {"robust": 2.0}, {"beta_loss": 1}], ids=str)
def test_constraints_hold_under_entry_weights(parameters, sums_to_one):
    X, W, H = mixtures()
    is_spoilt = np.random.default_rng(5).random(X.shape) < 0.1
    X, weights = X + 3 * is_spoilt, np.where(is_spoilt, 1e-4, 100)
    model = NMF(sum_to_one=sums_to_one, random_state=0, max_iter=1000, **parameters)
    found = model.fit_transform(X, entry_weight=weights, W_mask=W > 0, H_mask=H > 0)
    assert not found[W == 0].any()
    assert not model.components_[H == 0].any()
    assert np.linalg.norm(found @ model.components_ - W @ H) < 0.02 * np.linalg.norm(W @ H)
    assert_close(model.transform(X, entry_weight=weights, W_mask=W > 0), found, 1e-6)


@pytest.mark.parametrize("missing", [None, "nan"])
def test_rows_that_sum_to_one_under_negative_noise(missing):
    X, W, H = mixtures(missing=missing)
    X = X + np.random.default_rng(6).normal(0, 0.7, X.shape)
    model = NMF(4, sum_to_one=True, allow_negative=True, missing=missing, random_state=0)
    found = model.set_params(max_iter=1000).fit_transform(X)
    np.testing.assert_allclose(found.sum(axis=1), 1, rtol=1e-13)
    assert np.nansum((X - found @ model.components_) ** 2) < np.nansum((X - W @ H) ** 2)


def test_a_mask_on_the_components_holds_beside_batches():
    X, _, H = mixtures()
    batch = np.arange(len(X)) % 2
    model = NMF(random_state=0, max_iter=3000).fit(X + batch[:, None], batch=batch, H_mask=H > 0)
    assert not model.components_[H == 0].any()
    assert cosines(model.components_, H)[:3].min() > 0.9


def test_unstored_entries_under_every_constraint():
    X, W, H = mixtures(missing="nan")
    model = NMF(missing="unstored", sum_to_one=True, random_state=0, max_iter=1000)
    found = model.fit_transform(sp.csr_array(np.nan_to_num(X)), W_mask=W > 0, H_mask=H > 0)
    assert_close(found, W, 0.1)


@ignore_convergence
@pytest.mark.parametrize("beta", [2, 1])
def test_any_number_of_threads_gives_the_same_bits(beta):
    X, random = large(is_sparse=False, dtype=np.float32), np.random.default_rng(4)
    W_mask, H_mask = random.random((len(X), 6)) < 0.8, random.random((6, X.shape[1])) < 0.8
    W_mask[:, 0] = H_mask[0] = True
    model = NMF(beta_loss=beta, init="spa", sum_to_one=True, max_iter=3, random_state=0)
    fits = [
        model.set_params(n_threads=n).fit_transform(X, W_mask=W_mask, H_mask=H_mask) for n in (1, 3)
    ]
    assert_same_bits(*fits)


@pytest.mark.parametrize("beta", [2, 1])
def test_a_dask_array_gives_what_memory_gives(beta):
    array = pytest.importorskip("dask.array")
    X, W, H = mixtures()
    blocks = array.from_array(X, chunks=(50, -1))
    here, there = (
        NMF(beta_loss=beta, sum_to_one=True, random_state=0, max_iter=1000).fit(rows, H_mask=H > 0)
        for rows in (X, blocks)
    )
    assert_close(there.components_, here.components_, 1e-3)
    assert_close(
        here.transform(blocks, W_mask=W > 0).compute(), here.transform(X, W_mask=W > 0), 1e-9
    )
    with pytest.raises(ValueError, match="W_mask needs X in memory"):
        NMF().fit(blocks, W_mask=W > 0)


def test_sum_to_one_is_frozen_and_kept(tmp_path):
    X, _, _ = mixtures()
    model = NMF(4, sum_to_one=True, random_state=0).fit(X)
    expected = model.transform(2 * X)
    model.set_params(sum_to_one=False).save(tmp_path / "model.npz")
    for copy in (model, rankfold.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model))):
        assert_same_bits(copy.transform(2 * X), expected)


def test_the_columns_of_a_mask_are_matched_by_name():
    X, _, H = mixtures()
    names = [f"gene{j}" for j in range(X.shape[1])]
    sets = pd.DataFrame(H > 0, columns=names)[names[::-1]]
    model = NMF(random_state=0).fit(pd.DataFrame(X, columns=names), H_mask=sets)
    assert_same_bits(model.components_ > 0, H > 0)


def without(shape, *places):
    mask = np.ones(shape, bool)
    for place in places:
        mask[place] = False
    return mask


@pytest.mark.parametrize(
    ("parameters", "masks", "message"),
    [
        ({}, {"H_mask": without((4, 30), 2)}, "Row 2 of H_mask allows nothing"),
        ({}, {"W_mask": without((120, 4), np.s_[:, 1])}, "Column 1 of W_mask allows nothing"),
        ({}, {"W_mask": np.ones((119, 4))}, "119 rows, but X has 120"),
        ({}, {"H_mask": np.ones((4, 29))}, "29 columns, but X has 30"),
        ({}, {"W_mask": np.ones((120, 3)), "H_mask": np.ones((4, 30))}, "3 columns, but H_mask"),
        ({"n_components": 5}, {"H_mask": np.ones((4, 30))}, "4 rows, but there are 5"),
        ({}, {"H_mask": np.full((4, 30), 0.5)}, "0.5 at row 0, column 0"),
        ({}, {"W_mask": np.full((120, 4), np.nan)}, "nan at row 0, column 0"),
        ({}, {"W_mask": np.ones((120, 4)), "batch": [0] * 120}, "batch cannot be used with W_mask"),
        ({"sum_to_one": True}, {"batch": [0] * 120}, "batch cannot be used with sum_to_one"),
        ({"solver": "mu"}, {"H_mask": np.ones((4, 30))}, 'H_mask needs solver="auto"'),
        ({"solver": "cd", "sum_to_one": True}, {}, 'sum_to_one needs solver="auto"'),
        ({"sum_to_one": True}, {"W_mask": without((120, 4), 9)}, "Row 9 of W_mask is all False"),
        (
            {"fixed_components": np.ones((1, 30))},
            {"H_mask": without((4, 30), (0, 3))},
            r"H_mask\[0, 3\] is False",
        ),
        ({"beta_loss": 1}, {"H_mask": without((4, 30), np.s_[:, 6])}, "row 0, column 6, where"),
        ({"beta_loss": 0}, {"W_mask": without((120, 4), 9)}, "row 9, column 0, where"),
        (
            {"beta_loss": 1},
            {"W_mask": without((120, 2), (5, 0)), "H_mask": without((2, 30), (1, 8))},
            "row 5, column 8, where",
        ),
    ],
)
def test_a_bad_mask_is_refused_by_its_place(parameters, masks, message):
    with pytest.raises(ValueError, match=message):
        NMF(**parameters).fit(mixtures()[0], **masks)
