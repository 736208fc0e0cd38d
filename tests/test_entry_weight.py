"""Entry weights, Huber's loss and negative noise."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.optimize import minimize, nnls

from rankfold import NMF, ConsensusNMF, load, select_rank
from suite import worst_cosine

BETAS = [2, 1, 0, 0.5, 1.5, 3]


def measured(rows=60, columns=19, k=3, seed=0, noise=0.05):
    """Planted components, noisy values with uneven uncertainties, and their weights."""
    random = np.random.default_rng(seed)
    H = random.gamma(0.6, 1, (k, columns)) * (random.random((k, columns)) < 0.7) + 0.02
    truth = (random.gamma(0.6, 1, (rows, k)) + 0.01) @ H
    share = noise * random.lognormal(0, 1, truth.shape)
    return truth * np.exp(share * random.standard_normal(truth.shape)), (share * truth) ** -2, H


def divergence(x, y, beta):
    if beta == 0:
        return x / y - np.log(x / y) - 1
    if beta == 1:
        return x * np.log(x / y) - x + y
    return (x**beta + (beta - 1) * y**beta - beta * x * y ** (beta - 1)) / (beta * (beta - 1))


def huber(residuals, threshold):
    size = np.abs(residuals)
    return np.where(size <= threshold, size**2, 2 * threshold * size - threshold**2).sum()


def product(model, X, **options):
    return model.fit_transform(X, **options) @ model.components_


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("k", [3, 9])
def test_transform_is_scipys_weighted_nnls(dtype, k):
    X, weights, H = measured(columns=150, k=k)
    X = (X - 0.3 * np.random.default_rng(1).random(X.shape)).astype(dtype)
    weights[::3, ::4] = 0
    W = NMF.from_components(H, allow_negative=True).transform(X, entry_weight=weights)
    expected = [nnls((H * root).T, x * root)[0] for x, root in zip(X, weights**0.5, strict=True)]
    assert W.dtype == dtype
    np.testing.assert_allclose(W, expected, rtol=1e-8 if dtype == np.float64 else 1e-5, atol=1e-9)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("beta", BETAS)
def test_transform_is_stationary_under_every_loss(beta, form):
    X, weights, H = measured(columns=140)
    weights[::2, ::3] = 0
    W = NMF.from_components(H, beta_loss=beta).transform(X, entry_weight=form(weights))
    Y = W @ H
    gradient = (weights * Y ** (beta - 2) * (Y - X)) @ H.T / ((weights * Y ** (beta - 1)) @ H.T)
    assert np.abs(gradient[W > 0]).max() < 1e-7
    assert gradient.min() > -1e-7


@pytest.mark.parametrize("threshold", [4, 1, 0.01])
def test_robust_transform_is_as_low_as_scipys(threshold):
    X, weights, H = measured(rows=25)
    X[:, ::6] *= 5
    W = NMF.from_components(H, robust=threshold).transform(X, entry_weight=weights)
    for x, root, w in zip(X, np.sqrt(weights), W, strict=True):

        def loss(w, x=x, root=root):
            return huber(root * (x - w @ H), threshold)

        for start in (w, np.ones(3)):
            peer = minimize(loss, start, bounds=[(0, None)] * 3, method="SLSQP", tol=1e-14)
            assert loss(w) <= peer.fun * (1 + 1e-8)


@pytest.mark.parametrize("beta", BETAS)
def test_a_fit_minimises_and_reports_the_weighted_loss(beta):
    X, weights, _ = measured()
    weights = weights * X ** (2 - beta)
    model = NMF(3, beta_loss=beta, random_state=0, max_iter=1000)
    loss = np.sum(weights * divergence(X, product(model, X, entry_weight=weights), beta))
    assert model.reconstruction_err_ == pytest.approx(np.sqrt(2 * loss), rel=1e-7)
    unweighted = product(NMF(3, beta_loss=beta, random_state=0, max_iter=1000), X)
    assert loss < 0.5 * np.sum(weights * divergence(X, unweighted, beta))
    np.testing.assert_allclose(
        model.transform(X, entry_weight=weights),
        model.fit_transform(X, entry_weight=weights),
        atol=1e-7,
    )


@pytest.mark.parametrize("k", [3, 34])
def test_weights_reach_the_noise_level_with_few_components_or_many(k):
    X, weights, _ = measured(rows=300, columns=120, k=k, noise=0.02)
    model = NMF(k, random_state=0, max_iter=2000).fit(X, entry_weight=weights)
    assert model.reconstruction_err_**2 < 1.3 * X.size


@pytest.mark.parametrize("beta", [2, 1, 0])
@pytest.mark.parametrize("junk", [np.nan, -999, 1e9])
def test_a_weight_of_zero_is_a_missing_entry(beta, junk):
    X = measured()[0]
    is_seen = np.random.default_rng(0).random(X.shape) < 0.8
    options = {"beta_loss": beta, "random_state": 0}
    missing = NMF(3, missing="nan", prior=None, **options)
    np.testing.assert_allclose(
        product(NMF(3, **options), np.where(is_seen, X, junk), entry_weight=is_seen),
        product(missing, np.where(is_seen, X, np.nan)),
        rtol=2e-3,
    )


def test_a_wild_value_with_a_large_uncertainty_does_no_harm():
    X, weights, H = measured(rows=200, columns=60)
    X[::17, ::5], weights[::17, ::5] = 1e5, 1e-12
    assert worst_cosine(NMF(3, random_state=0).fit(X, entry_weight=weights).components_, H) > 0.99


@pytest.mark.parametrize("options", [{}, {"alpha_W": 0.01}, {"robust": 2.0}, {"missing": "nan"}])
def test_the_unit_of_the_weights_does_not_matter(options):
    X, weights, _ = measured()
    changes = {"alpha_W": 4.0**20, "robust": 2.0**20}
    changed = {name: v * changes[name] if name in changes else v for name, v in options.items()}
    np.testing.assert_allclose(
        product(NMF(3, random_state=0, **changed), X, entry_weight=weights * 4.0**20),
        product(NMF(3, random_state=0, **options), X, entry_weight=weights),
    )


@pytest.mark.parametrize("beta", [2, 1])
def test_weights_by_row_are_sample_weights(beta):
    X, counts = measured()[0], np.arange(60) % 4 + 1.0
    weights = np.repeat(counts[:, None], X.shape[1], axis=1)
    model = NMF(3, beta_loss=beta, tol=1e-9, max_iter=3000, random_state=0)
    by_row = model.fit(X, sample_weight=counts).reconstruction_err_
    assert model.fit(X, entry_weight=weights).reconstruction_err_ == pytest.approx(by_row, rel=1e-4)
    assert model.score(X, entry_weight=weights) == pytest.approx(model.score(X, None, counts))


@pytest.mark.parametrize("options", [{}, {"beta_loss": 1}, {"robust": 3}])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, sp.csc_array])
def test_sparse_weights_are_their_dense_twin(form, options):
    X, weights, _ = measured(rows=200, columns=40)
    weights *= np.random.default_rng(0).random(X.shape) < 0.6
    X[:, 0] = 0
    model = NMF(3, tol=1e-9, max_iter=3000, random_state=0, **options)
    error = model.fit(X, entry_weight=weights).reconstruction_err_
    sparse = {"X": form(X), "entry_weight": sp.coo_array(weights)}
    np.testing.assert_allclose(
        model.transform(**sparse), model.transform(X, entry_weight=weights), atol=1e-7
    )
    assert model.score(**sparse) == pytest.approx(model.score(X, entry_weight=weights))
    assert model.fit(**sparse).reconstruction_err_ == pytest.approx(error, rel=1e-4)


@pytest.mark.parametrize("is_sparse", [False, True])
def test_weights_go_with_missing_entries_and_their_prior(is_sparse):
    X, weights, H = measured(rows=300, columns=30)
    is_seen = np.random.default_rng(0).random(X.shape) < 0.5
    weights[~is_seen] = np.nan
    X = sp.csr_array(X * is_seen) if is_sparse else np.where(is_seen, X, np.nan)
    model = NMF(3, missing="unstored" if is_sparse else "nan", random_state=0)
    W = model.fit_transform(X, entry_weight=weights)
    assert worst_cosine(model.components_, H) > 0.99
    np.testing.assert_allclose(model.transform(X, entry_weight=weights), W, rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"robust": 4, "allow_negative": True}])
def test_consensus_takes_weights(options):
    X, weights, H = measured(rows=200, columns=60)
    X[::17, ::5], weights[::17, ::5] = 1e5, 0
    model = ConsensusNMF(3, n_runs=5, consensus_matrix=True, random_state=0, **options)
    W = model.fit_transform(X, entry_weight=weights)
    assert worst_cosine(model.components_, H) > 0.99
    np.testing.assert_allclose(model.transform(X, entry_weight=weights), W, atol=1e-7)
    loss = huber(np.sqrt(weights) * (X - W @ model.components_), options.get("robust", 1e99))
    np.testing.assert_allclose([model.reconstruction_err_, *model.run_errors_], loss**0.5, 1e-3)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_weights_show_the_rank_that_wild_values_hide(form):
    X, weights, _ = measured(rows=150, columns=40)
    X[::7, ::3], weights[::7, ::3] = 1e3, 0
    options = {"n_folds": 5, "consensus": 2, "tol": 1e-2, "random_state": 0}
    assert select_rank(X, range(1, 6), entry_weight=form(weights), **options).best_rank == 3


def test_a_frame_of_weights_is_matched_by_name():
    X, weights, _ = measured()
    labels = {"columns": [f"species {j}" for j in range(19)], "index": np.arange(60) * 7}
    X_frame, frame = pd.DataFrame(X, **labels), pd.DataFrame(weights, **labels)
    model = NMF(3, random_state=0)
    W = model.fit_transform(X_frame, entry_weight=frame.iloc[::-1, ::-1].assign(site="a"))
    np.testing.assert_allclose(W, NMF(3, random_state=0).fit_transform(X, entry_weight=weights))
    # An array of weights is in the order of the X that it comes with.
    turned = model.transform(X_frame.iloc[:, ::-1], entry_weight=weights[:, ::-1])
    np.testing.assert_allclose(turned, W, atol=1e-9)
    with pytest.raises(ValueError, match=r"entry_weight.*species 0"):
        model.fit(X_frame, entry_weight=frame.iloc[:, 1:])
    with pytest.raises(ValueError, match="row labels of entry_weight"):
        model.fit(X_frame, entry_weight=frame.set_axis(frame.index + 1))


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("value", [-1, np.nan, np.inf])
def test_a_bad_weight_is_named_by_its_place(value, form):
    X, weights, H = measured()
    weights[7, 2] = value
    model = NMF.from_components(H)
    for method in (model.fit, model.transform, model.score):
        with pytest.raises(ValueError, match=r"entry_weight holds .* at row 7, column 2"):
            method(X, entry_weight=form(weights))


def test_what_cannot_be_weighted_is_refused():
    X, weights, _ = measured()
    holed = np.where(np.eye(60, 19, 4), np.nan, X)
    for model, given, weight, words in [
        (NMF(3), X, weights.T, r"shape \(19, 60\), but X has shape \(60, 19\)"),
        (NMF(3), X, weights[0], "entry_weight must be a matrix"),
        (NMF(3), X, 0 * weights, "zero for every"),
        (NMF(3), holed, weights, "X holds NaN at row 0, column 4"),
        (NMF(3), da.from_array(X), weights, "in memory"),
        (NMF(3, solver="cd"), X, weights, 'entry_weight needs solver="auto"'),
        (NMF(3, robust=4, beta_loss=1), X, None, "robust needs"),
        (NMF(3, allow_negative=True, beta_loss=1), X, None, "allow_negative needs"),
        (NMF(3), -X, None, "allow_negative=True"),
    ]:
        with pytest.raises(ValueError, match=words):
            model.fit(given, entry_weight=weight)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, lambda X: da.from_array(X, (70, -1))])
def test_a_robust_fit_ignores_outliers(form):
    X, _, H = measured(rows=200, columns=30, noise=0.01)
    X += 30 * (np.random.default_rng(0).random(X.shape) < 0.03)
    model = NMF(3, robust=0.1, random_state=0, max_iter=1000).fit(form(X))
    assert worst_cosine(model.components_, H) > 0.99
    assert worst_cosine(NMF(3, random_state=0).fit(X).components_, H) < 0.9
    loss = huber(X - model.transform(X) @ model.components_, 0.1)
    assert model.reconstruction_err_**2 == pytest.approx(loss, rel=1e-7)


@pytest.mark.parametrize("options", [{}, {"robust": 3}, {"missing": "nan"}, {"scale": "std"}])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, lambda X: da.from_array(X, (700, -1))])
def test_negative_noise_is_fitted_without_the_bias_of_clipping(form, options):
    X = measured(rows=2000, noise=1e-9)[0]
    X[:, 0] = 0
    noisy = X + np.random.default_rng(0).normal(0, 0.3, X.shape)
    model = NMF(3, allow_negative=True, random_state=0, **options).fit(form(noisy))
    assert model.inverse_transform(model.transform(noisy))[:, 0].mean() < 0.03
    assert noisy.clip(0)[:, 0].mean() > 0.1


@pytest.mark.parametrize("options", [{}, {"robust": 1}, {"missing": "nan"}])
def test_nothing_but_negative_values_gives_a_model_of_zeros(options):
    X = -measured()[0]
    assert np.abs(product(NMF(2, allow_negative=True, random_state=0, **options), X)).max() < 1e-9


def test_noise_below_zero_gets_no_prior():
    X = np.random.default_rng(0).normal(-1, 1, (29, 5))
    W = NMF(2, allow_negative=True, missing="nan", random_state=0).fit_transform(X)
    assert np.isfinite(W).all()


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_threads_and_saving_change_no_bit(form, tmp_path):
    X, weights, _ = measured(rows=900, columns=300, k=5)
    given = {"X": X - 0.05, "entry_weight": form(weights)}
    options = {"robust": 4, "allow_negative": True, "max_iter": 9, "tol": 0, "random_state": 0}
    one, many = (NMF(5, n_threads=count, **options).fit(**given) for count in (1, 3))
    np.testing.assert_array_equal(one.components_, many.components_)
    one.save(tmp_path / "model")
    np.testing.assert_array_equal(
        load(tmp_path / "model").transform(**given), many.transform(**given)
    )
