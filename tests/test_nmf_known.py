"""NMF with what the user knows: missing entries, row weights, components, starts and scales."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone

from nmf_reference import SIZES, SMALL, error, losses, model, planted, violation
from rankfold import NMF
from suite import assert_close

each_size = pytest.mark.parametrize("size", SIZES)
main_losses = pytest.mark.parametrize("beta", [2, 1])
FEW_STEPS = {"tol": 0, "max_iter": 12}
NAMES = [f"gene{j}" for j in range(25)]


def holed(X, share=0.3):
    return np.where(np.random.default_rng(2).random(X.shape) < share, np.nan, X)


def stored(X):
    """The entries that are not NaN, zeros included, as a sparse matrix."""
    places = np.nonzero(~np.isnan(X))
    return sp.csr_array((X[places], places), shape=X.shape)


MARKINGS = {
    "nan": ("nan", np.asarray),
    "sparse nan": ("nan", sp.csr_array),
    "masked": ("nan", lambda X: np.ma.array(np.nan_to_num(X, nan=99), mask=np.isnan(X))),
    "unstored": ("unstored", stored),
}
each_marking = pytest.mark.parametrize(("missing", "mark"), MARKINGS.values(), ids=MARKINGS)


@each_size
@main_losses
@each_marking
def test_hidden_entries_are_recovered(size, beta, missing, mark):
    X, Z = SIZES[size], holed(SIZES[size])
    fitted = model(beta_loss=beta, missing=missing)
    W = fitted.fit_transform(mark(Z))
    assert np.sqrt(np.mean((W @ fitted.components_ - X)[np.isnan(Z)] ** 2)) < 0.05 * X.std()
    assert fitted.reconstruction_err_ == pytest.approx(error(Z, W, fitted.components_, beta))
    assert_close(fitted.transform(mark(Z)), W, 1e-9)


@each_size
def test_the_default_call_gets_near_the_optimum_with_missing_entries(size):
    Z = holed(SIZES[size])
    best = model(missing="nan").fit(Z).reconstruction_err_
    assert model(missing="nan", tol=0, max_iter=200).fit(Z).reconstruction_err_ < 1.05 * best


@pytest.mark.parametrize("beta", [2, 1, 0.5, 1.5])
@pytest.mark.parametrize("share", [0.3, 0.9])
@pytest.mark.parametrize("alpha", [0, 0.01])
@each_marking
def test_rows_are_optimal_on_their_observed_entries(beta, share, alpha, missing, mark):
    Z, H = holed((4 * SMALL).round(), share), planted(5, 25, seed=1)
    Z[0] = np.nan
    assert np.any(Z == 0)
    known = NMF.from_components(H, beta_loss=beta, missing=missing, alpha_W=alpha, l1_ratio=1)
    W = known.transform(mark(Z))
    assert violation(Z, W, H, beta, l1=25 * alpha) < 1e-6
    assert not W[0].any()


@main_losses
@each_marking
def test_without_a_prior_a_line_with_nothing_observed_gets_zeros(beta, missing, mark):
    Z = holed(SMALL)
    Z[4] = Z[:, 9] = np.nan
    fitted = model(beta_loss=beta, missing=missing, prior=None, **FEW_STEPS)
    W = fitted.fit_transform(mark(Z))
    assert np.flatnonzero(~W.any(axis=1)).tolist() == [4]
    assert np.flatnonzero(~fitted.components_.any(axis=0)).tolist() == [9]


def test_itakura_saito_takes_unstored_entries_for_missing_and_not_for_zeros():
    Z, fitted = holed(SMALL), model(beta_loss=0, missing="unstored", **FEW_STEPS)
    W = fitted.fit_transform(stored(Z))
    assert fitted.reconstruction_err_ == pytest.approx(error(Z, W, fitted.components_, 0))


@main_losses
def test_unstored_never_visits_the_other_entries(beta):
    # Ten billion entries.
    size, random = 100_000, np.random.default_rng(0)
    places = random.integers(size, size=(2, 300))
    X = sp.csr_array((1 + random.random(300), places), shape=(size, size))
    fitted = model(1, beta_loss=beta, missing="unstored", prior=None, tol=0, max_iter=2)
    W = fitted.fit_transform(X)
    assert np.array_equal(np.flatnonzero(W), np.unique(places[0]))
    assert np.isfinite(fitted.score(X))


@main_losses
def test_ratings_of_rare_items_are_predicted(beta):
    random = np.random.default_rng(0)
    X = np.outer(random.uniform(1, 2, 1500), random.uniform(2, 4, 600))
    is_rated = random.random(X.shape) < 0.003 + 0.5 / np.arange(1, 601)
    fitted = model(1, beta_loss=beta, missing="unstored", tol=0, max_iter=200)
    predicted = fitted.inverse_transform(fitted.fit_transform(sp.csr_array(X * is_rated)))
    is_known = np.outer(is_rated.sum(axis=1) > 1, is_rated.sum(axis=0) > 1)
    assert np.quantile(np.abs(predicted / X - 1)[is_known], 0.99) < 0.01


def test_missing_entries_must_be_declared_in_the_right_way():
    with pytest.raises(ValueError, match=r'NaN at row .* NMF\(missing="nan"\)'):
        model().fit(holed(SMALL))
    with pytest.raises(ValueError, match="needs a sparse X"):
        model(missing="unstored").fit(SMALL)
    with pytest.raises(ValueError, match="holds NaN"):
        model(missing="unstored").fit(sp.csr_array(holed(SMALL)))
    with pytest.raises(ValueError, match="holds infinity"):
        model(missing="nan").fit(holed(SMALL) + np.inf)


WEIGHTED = {
    "frobenius": {},
    "kullback-leibler": {"beta_loss": 1},
    "itakura-saito": {"beta_loss": 0},
    "random start": {"init": "random"},
    "penalised": {"alpha_W": 0.01, "l1_ratio": 0.5},
    "scaled": {"scale": "std"},
    "missing": {"missing": "nan"},
    "fixed": {"fixed_components": SMALL[:1]},
}


@pytest.mark.parametrize("settings", WEIGHTED.values(), ids=WEIGHTED)
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    "limits", [{"tol": 0, "max_iter": 2}, {"tol": 0.02}], ids=["start", "stop"]
)
def test_a_weight_is_a_number_of_repeats(settings, form, limits):
    X = holed(SMALL) if "missing" in settings else SMALL
    counts = np.random.default_rng(0).integers(4, size=60)
    weighted = model(**settings, **limits).fit(form(X), sample_weight=counts)
    repeated = model(**settings, **limits).fit(form(X.repeat(counts, axis=0)))
    assert weighted.n_iter_ == repeated.n_iter_
    assert_close(weighted.components_, repeated.components_, 1e-6)
    assert_close(weighted.loss_curve_, repeated.loss_curve_, 1e-6)


@pytest.mark.parametrize(("solver", "beta"), [("cd", 2), ("mu", 2), ("mu", 1)])
def test_the_same_holds_for_a_replayed_solver_from_the_same_start(solver, beta):
    counts = np.random.default_rng(0).integers(4, size=60)
    start = model(solver=solver, beta_loss=beta, init="custom", alpha_W=0.001, tol=1e-3)
    W, H = SMALL[:, :4], SMALL[:4]
    weighted = clone(start).fit(SMALL, W=W, H=H, sample_weight=counts)
    repeated = clone(start).fit(SMALL.repeat(counts, axis=0), W=W.repeat(counts, axis=0), H=H)
    assert weighted.n_iter_ == repeated.n_iter_
    assert_close(weighted.components_, repeated.components_, 1e-9)


@each_size
@main_losses
@pytest.mark.parametrize("unit", [1e-200, 1e-5, 1e5, 1e16, 1e200])
def test_the_unit_of_the_weights_does_not_matter(size, beta, unit):
    X = SIZES[size]
    weights = np.random.default_rng(0).random(len(X))
    fitted = model(beta_loss=beta)
    W = fitted.fit_transform(X, sample_weight=unit * weights)
    true = np.sqrt(2 * weights @ losses(X, W @ fitted.components_, beta).sum(axis=1))
    assert fitted.reconstruction_err_ / np.sqrt(unit) == pytest.approx(true)
    plain = model(beta_loss=beta).fit(X, sample_weight=weights)
    assert true == pytest.approx(plain.reconstruction_err_, rel=0.01)


@each_size
@main_losses
def test_a_row_of_weight_zero_is_transformed_but_teaches_nothing(size, beta):
    X = SIZES[size]
    with_outlier, weights = np.vstack([X, 1e12 * X[::-1, ::-1][0]]), np.append(np.ones(len(X)), 0)
    fitted = model(beta_loss=beta)
    W = fitted.fit_transform(with_outlier, sample_weight=weights)
    without = model(beta_loss=beta).fit(X)
    assert fitted.reconstruction_err_ == pytest.approx(without.reconstruction_err_, rel=1e-3)
    assert violation(with_outlier, W, fitted.components_, beta) < 1e-6


def mixture(rows=80, columns=25):
    random = np.random.default_rng(3)
    W, H = (random.random(s) * (random.random(s) < 0.6) for s in [(rows, 4), (4, columns)])
    return W @ H, H


@main_losses
@pytest.mark.parametrize("shape", [(80, 25), (400, 90)])
@pytest.mark.parametrize("init", [None, "random"])
def test_fixed_components_are_held_while_the_rest_are_learnt(beta, shape, init):
    X, H = mixture(*shape)
    known = H[:2] * [[1e-3], [50]]
    fitted = model(beta_loss=beta, init=init, fixed_components=known, tol=0, max_iter=400)
    W = fitted.fit_transform(X)
    np.testing.assert_array_equal(fitted.components_[:2], known)
    assert_close(W @ fitted.components_, X, 0.01)
    cosines = fitted.components_[2:] @ H[2:].T / np.linalg.norm(H[2:], axis=1)
    assert cosines.max(axis=0).min() > 0.99


@main_losses
@pytest.mark.parametrize("penalty", [{}, {"alpha_W": 0.001, "l1_ratio": 0.5}])
def test_with_every_component_fixed_a_fit_is_a_transform(beta, penalty):
    _, H = mixture()
    W = model("auto", beta_loss=beta, fixed_components=H, **penalty).fit_transform(SMALL)
    assert_close(W, NMF.from_components(H, beta_loss=beta, **penalty).transform(SMALL), 1e-9)


def test_fixed_components_are_in_the_units_of_x():
    X, H = mixture()
    fitted = model(fixed_components=H[:3], scale="std")
    W = fitted.fit_transform(X)
    assert_close(fitted.inverse_transform(np.eye(4))[:3], H[:3], 1e-12)
    assert_close(fitted.inverse_transform(W), X, 1e-4)


def test_fixed_components_are_matched_by_name():
    X, H = mixture()
    library = pd.DataFrame(H[:2], columns=NAMES).iloc[:, ::-1].assign(other=1.0)
    frame = pd.DataFrame(X, columns=NAMES)
    fitted = model(fixed_components=library, **FEW_STEPS).fit(frame)
    np.testing.assert_array_equal(fitted.components_[:2], H[:2])
    with pytest.raises(ValueError, match=r"fixed_components must name .*'gene3'"):
        model(fixed_components=library.drop(columns="gene3")).fit(frame)


def test_from_components_keeps_a_copy_and_the_names():
    X, H = mixture()
    frame = pd.DataFrame(H.copy(), columns=NAMES)
    known = NMF.from_components(frame)
    frame.iloc[:] = 0
    assert (known.n_components_, known.n_features_in_) == (4, 25)
    assert list(known.feature_names_in_) == NAMES
    assert_close(known.transform(pd.DataFrame(X, columns=NAMES).iloc[:, ::-1]) @ H, X, 1e-9)


@pytest.mark.parametrize(("solver", "beta"), [("auto", 2), ("auto", 1), ("cd", 2), ("mu", 1)])
def test_a_start_from_h_alone_goes_on_from_it(solver, beta):
    good = model(beta_loss=beta).fit(SMALL)
    H = good.components_.copy()
    again = model("auto", solver=solver, beta_loss=beta, init="custom", **FEW_STEPS).fit(SMALL, H=H)
    assert again.reconstruction_err_ < 1.001 * good.reconstruction_err_
    np.testing.assert_array_equal(H, good.components_)


@pytest.mark.parametrize(("solver", "beta"), [("auto", 2), ("auto", 1), ("cd", 2), ("mu", 1)])
def test_warm_starts_keep_gaining(solver, beta):
    fitted = model(solver=solver, beta_loss=beta, warm_start=True, tol=0, max_iter=3)
    errors = [fitted.fit(SMALL).reconstruction_err_ for _ in range(3)]
    assert errors[0] > errors[1] > errors[2]
    assert fitted.set_params(warm_start=False).fit(SMALL).reconstruction_err_ == errors[0]


def test_a_warm_start_follows_new_scales():
    fitted = model(warm_start=True).fit(SMALL)
    best = model(scale="std").fit(SMALL).reconstruction_err_
    assert (
        fitted.set_params(scale="std", tol=0, max_iter=1).fit(SMALL).reconstruction_err_
        < 1.1 * best
    )


def test_a_warm_start_matches_names_and_refuses_another_shape():
    frame = pd.DataFrame(SMALL, columns=NAMES)
    fitted = model(warm_start=True).fit(frame)
    H = fitted.components_
    assert_close(fitted.fit(frame.iloc[:, ::-1]).components_, H, 0.05)
    with pytest.raises(ValueError, match="from 4 components to 5"):
        fitted.set_params(n_components=5).fit(frame)
    with pytest.raises(ValueError, match="24 features"):
        model(warm_start=True).fit(SMALL).fit(SMALL[:, 1:])


@pytest.mark.parametrize(("solver", "beta"), [("auto", 2), ("auto", 1), ("cd", 2), ("mu", 1)])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_scale_is_a_division_by_each_deviation(solver, beta, form):
    X, new = (4 * SMALL).round() * np.geomspace(1e-3, 1e3, 25), planted(5, 25, seed=1)
    deviations = X.std(axis=0)
    scaled = model(solver=solver, beta_loss=beta, scale="std", **FEW_STEPS).fit(form(X))
    by_hand = model(solver=solver, beta_loss=beta, **FEW_STEPS).fit(form(X / deviations))
    np.testing.assert_allclose(scaled.scale_, deviations)
    assert_close(scaled.components_, by_hand.components_, 1e-6)
    W = scaled.transform(form(new))
    assert_close(W, by_hand.transform(form(new / deviations)), 1e-6)
    assert_close(scaled.inverse_transform(W), by_hand.inverse_transform(W) * deviations, 1e-6)
    assert scaled.score(form(X)) == pytest.approx(by_hand.score(form(X / deviations)), rel=1e-4)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_constant_column_is_left_unscaled(dtype):
    X = SMALL.astype(dtype)
    X[:, :2] = [0, 0.1]
    assert model(scale="std", **FEW_STEPS).fit(X).scale_[:2].tolist() == [1, 1]


@each_marking
def test_scales_come_from_the_observed_entries(missing, mark):
    Z = holed((4 * SMALL).round())
    fitted = model(scale="std", missing=missing, **FEW_STEPS).fit(mark(Z))
    np.testing.assert_allclose(fitted.scale_, np.nanstd(Z, axis=0))


@pytest.mark.parametrize("scale", [None, "std"])
def test_a_warm_start_learns_rows_that_have_only_new_features(scale):
    rng = np.random.default_rng(0)
    X = np.zeros((200, 41))
    for rows, columns in [(slice(100), slice(20)), (slice(100, 200), slice(20, 40))]:
        X[rows, columns] = rng.gamma(0.7, 1, (100, 3)) @ rng.gamma(0.7, 1, (3, 20))
    X *= rng.uniform(0.9, 1.1, X.shape)
    warm = NMF(6, scale=scale, max_iter=2000, random_state=0, warm_start=True).fit(X[:100]).fit(X)
    new = X[100:]
    left = new - warm.inverse_transform(warm.transform(new))
    assert np.linalg.norm(left) < 0.5 * np.linalg.norm(new)
    assert not warm.components_[:, -1].any()
