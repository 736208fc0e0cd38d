"""`transform`: its contract under every solver, and the default solver's optimum in each row."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import nnls
from scipy.special import kl_div
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from nmf_reference import COUNTS, SMALL, excess_length, model, planted, violation
from rankfold import NMF
from suite import assert_close

NEW = planted(12, 25, seed=5)
FORMS = [np.asarray, sp.csr_array]
METHODS = [("auto", 2), ("auto", 1), ("auto", 0.5), ("cd", 2), ("mu", 2), ("mu", 1), ("mu", 1.5)]


@pytest.fixture(params=METHODS, ids=str)
def fitted(request):
    solver, beta = request.param
    return model(solver=solver, beta_loss=beta, tol=0, max_iter=20).fit(SMALL)


@pytest.mark.parametrize("form", FORMS)
def test_the_result_is_row_major_and_the_model_is_untouched(fitted, form):
    before = fitted.components_.tobytes()
    W = fitted.transform(form(np.asfortranarray(NEW)))
    assert W.shape == (12, 4)
    assert W.flags.c_contiguous
    assert W.min() >= 0
    assert fitted.components_.tobytes() == before


@pytest.mark.parametrize("form", FORMS)
def test_zero_rows_give_zeros(fitted, form):
    X = NEW.copy()
    X[3] = 0
    assert list(np.flatnonzero(~fitted.transform(form(X)).any(axis=1))) == [3]
    assert not fitted.transform(form(0 * X)).any()


def test_later_parameters_do_not_reach_it(fitted):
    before = fitted.transform(NEW)
    fitted.set_params(
        n_components=2, solver="mu", beta_loss=3, alpha_W=9.0, max_iter=1, tol=0.5, random_state=8
    )
    fitted.set_params(shuffle=True, missing="unstored", scale="std")
    np.testing.assert_array_equal(fitted.transform(NEW), before)


def test_an_edit_of_the_components_is_obeyed(fitted):
    fitted.components_ = fitted.components_[:2]
    settings = {**fitted.get_params(), "n_components": 2}
    twin = NMF.from_components(fitted.components_, **settings)
    np.testing.assert_array_equal(fitted.transform(NEW), twin.transform(NEW))
    fitted.components_[1, 2] = -1
    with pytest.raises(ValueError, match="components_ holds -1 at row 1, column 2"):
        fitted.transform(NEW)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("value", "word"), [(-1, "-1"), (np.nan, "NaN"), (np.inf, "infinity")])
def test_a_bad_value_is_refused_with_its_place(fitted, form, value, word):
    X = NEW.copy()
    X[2, 7] = value
    with pytest.raises(ValueError, match=f"{word} at row 2, column 7"):
        fitted.transform(form(X))


@pytest.mark.parametrize(
    ("X", "message"), [(None, "None"), (NEW[:0], "0 sample"), (NEW[:, 1:], "24 features")]
)
def test_a_bad_shape_is_refused(fitted, X, message):
    with pytest.raises(ValueError, match=message):
        fitted.transform(X)


@pytest.mark.parametrize("method", ["transform", "inverse_transform", "score"])
def test_it_needs_a_fit(method):
    with pytest.raises(NotFittedError):
        getattr(NMF(), method)(NEW)


@pytest.mark.parametrize("solver", ["auto", "mu"])
@pytest.mark.parametrize("form", FORMS)
def test_itakura_saito_refuses_zeros_and_says_why(solver, form):
    fitted = model(solver=solver, beta_loss="itakura-saito", tol=0, max_iter=3).fit(SMALL)
    for call in (fitted.fit, fitted.transform, fitted.score):
        with pytest.raises(ValueError, match="divergence is infinite"):
            call(form(COUNTS.toarray()))


@pytest.mark.parametrize("form", FORMS)
def test_mu_starts_from_the_mean_of_every_entry(form):
    # With a ridge, one step remembers where it began.
    X, H = COUNTS.toarray(), NEW[:3]
    known = NMF.from_components(H, solver="mu", beta_loss=1, alpha_W=0.1, max_iter=1, tol=0)
    W = np.full((60, 3), np.sqrt(X.mean() / 3))
    W *= (X / (W @ H)) @ H.T / (H.sum(axis=1) + 2.5 * W)
    assert_close(known.transform(form(X)), W, 1e-12)


@pytest.mark.parametrize("solver", ["cd", "mu"])
def test_only_a_replayed_solver_is_held_to_max_iter(solver):
    with pytest.warns(ConvergenceWarning, match="iterations 2 reached"):
        NMF.from_components(NEW[:4], solver=solver, max_iter=2).transform(SMALL)
    W = NMF.from_components(NEW[:4], max_iter=1, tol=0.5).transform(SMALL)
    assert violation(SMALL, W, NEW[:4], 2) < 1e-9


def hard_problems():
    random = np.random.default_rng(0)
    H = random.gamma(0.5, 1, (8, 40))
    X = random.gamma(0.5, 1, (30, 8)) @ H * random.gamma(10, 0.1, (30, 40))
    holed, few = H * (random.random(H.shape) < 0.25), random.poisson(0.03 * X).astype(float)
    yield "plain", (X, H)
    yield "counts", (random.poisson(X).astype(float), H)
    yield "exact", (np.maximum(random.normal(size=(30, 8)), np.eye(8)[0]) @ H, H)
    yield "fewer entries than components", (few, H)
    yield "fewer columns than components", (X[:, :5], H[:, :5])
    yield "zeros in H", (X, holed)
    yield "zeros in both", (few, holed)
    yield "an empty component", (X, H * (np.arange(8) != 2)[:, None])
    for gap in (1e-3, 1e-6, 1e-9, 0):
        close = H.copy()
        close[1] = H[0] * (1 + gap * random.random(40))
        close[3] = H[2] + H[4] + gap * random.random(40)
        yield f"dependent to {gap}", (X, close)
    bumps = np.exp(-20 * np.subtract.outer(np.linspace(0, 1, 20), np.linspace(0, 1, 40)) ** 2)
    yield "overlapping", (random.random((30, 20)) @ bumps + 0.01 * random.random(X.shape), bumps)
    yield "range in H", (X, H * 10 ** random.uniform(-12, 0, H.shape))
    yield "range in X", (X * 10 ** random.uniform(-8, 8, X.shape), H)
    columns = 10 ** random.uniform(-6, 6, 40)
    yield "range in columns", (X * columns, H * columns)
    rows, lengths = 10 ** random.uniform(-25, 25, (30, 1)), 10 ** random.uniform(-12, 12, (8, 1))
    yield "range in rows", (X * rows, H * lengths)
    wide = random.gamma(0.5, 1, (8, 1000))
    long = random.gamma(0.5, 1, (60, 8)) @ wide * random.gamma(10, 0.1, (60, 1000))
    yield "long rows", (long, wide)
    wide = np.vstack([wide[:7], wide[0] * (1 + 1e-4 * random.random(1000))])
    yield "long rows, dependent to 1e-4", (long * 10 ** random.uniform(-25, 25, (60, 1)), wide)
    many = random.gamma(0.3, 1, (70, 150))
    yield "many components", (random.poisson(random.gamma(0.2, 1, (6, 70)) @ many) + 0.0, many)


HARD = dict(hard_problems())
HARD_LOSSES = [
    (name, beta)
    for name, (X, _) in HARD.items()
    for beta in (2, 1, 0, 0.5, 1.5, 3, -1)
    if beta > 0 or X.all()
]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", HARD)
def test_the_frobenius_loss_is_that_of_nnls(name, form):
    X, H = HARD[name]
    W = NMF.from_components(H).transform(form(X))
    basis = H.T / np.maximum(np.linalg.norm(H, axis=1), 1e-300)
    best = np.array([nnls(basis, row, maxiter=10_000)[1] for row in X])
    rounding = 1e-10 * np.linalg.norm(X, axis=1)
    assert np.all(np.linalg.norm(X - W @ H, axis=1) <= best * (1 + 1e-6) + rounding)


@pytest.mark.parametrize(("name", "beta"), HARD_LOSSES)
@pytest.mark.parametrize("alpha", [0, 0.01])
def test_each_row_is_optimal_and_the_same_alone(name, beta, alpha):
    X, H = HARD[name]
    known = NMF.from_components(H, beta_loss=beta, alpha_W=alpha, l1_ratio=0.25)
    strength = alpha * X.shape[1]
    for form in FORMS:
        W = known.transform(form(X))
        assert W.min() >= 0
        assert violation(X, W, H, beta, 0.25 * strength, 0.75 * strength) < 1e-6
        for row in (0, 3, len(X) - 1):
            assert_close(known.transform(form(X[[row]])), W[[row]], 1e-9)


@pytest.mark.parametrize("beta", [2, 1, 0.5, 1.5])
@pytest.mark.parametrize("form", FORMS)
def test_a_feature_that_the_fit_never_saw_changes_nothing(beta, form):
    seen = np.arange(25) != 6
    fitted = model(beta_loss=beta).fit(form(SMALL * seen))
    assert not fitted.components_[:, 6].any()
    assert_close(fitted.transform(form(NEW)), fitted.transform(form(NEW * seen)), 1e-9)
    assert not fitted.transform(form(NEW * ~seen)).any()


def test_weights_past_float32_are_refused():
    known = NMF.from_components(np.full((1, 2), 1e-20))
    with pytest.raises(ValueError, match="overflow float32"):
        known.transform(np.full((1, 2), 1e30, dtype=np.float32))


def test_inverse_transform_is_the_product(fitted):
    W = fitted.transform(NEW)
    assert_close(fitted.inverse_transform(W), W @ fitted.components_, 1e-14)
    with pytest.raises(ValueError, match="3 columns, but the model has 4"):
        fitted.inverse_transform(W[:, :3])


def test_a_weight_does_not_bounce_off_zero_where_the_curvature_is_infinite():
    random = np.random.default_rng(0)
    H = random.gamma(0.5, 1, (8, 200)) * (random.random((8, 200)) < 0.25)
    X = random.poisson(0.01, (2000, 200)).astype(float)
    W = NMF.from_components(H, beta_loss=1.5).transform(X)
    assert violation(X, W, H, 1.5) < 1e-6


@pytest.mark.parametrize("beta", [2, 1])
def test_a_transform_of_many_rows_puts_each_in_its_place(beta):
    X = np.random.default_rng(0).random((140_000, 3))
    known = NMF.from_components([[1, 2, 0], [0, 1, 1]], beta_loss=beta)
    np.testing.assert_array_equal(known.transform(X)[::997], known.transform(X[::997]))


def topics(k, rows, columns, words):
    """Counts of about so many words in a row, and topics that have few words in common."""
    random = np.random.default_rng(k)
    H = random.gamma(0.3, 1, (k, columns)) * (random.random((k, columns)) < 0.15)
    H[random.integers(k, size=columns), np.arange(columns)] += 1e-3
    mixed = random.dirichlet(np.full(k, 0.1), rows) @ H
    X = random.poisson(words * mixed / mixed.sum(axis=1, keepdims=True))
    return (X + (random.random(X.shape) < 0.003)).astype(float), H


@pytest.mark.parametrize("words", [5, 100, 5000])
@pytest.mark.parametrize("k", [1, 7, 9, 16, 20, 33, 150])
def test_counts_get_one_optimum_in_either_form(k, words):
    X, H = topics(k, 40, 1300, words)
    known = NMF.from_components(H, beta_loss=1)
    W = [known.transform(form(X)) for form in FORMS]
    assert max(violation(X, each, H, 1) for each in W) < 1e-7
    assert_close(*W, 1e-8)


def test_the_order_of_the_components_does_not_matter():
    X, H = topics(20, 40, 600, 300)
    order = np.random.default_rng(0).permutation(20)
    W = [NMF.from_components(h, beta_loss=1).transform(sp.csr_array(X)) for h in (H, H[order])]
    assert_close(W[0][:, order], W[1], 1e-12)


@pytest.mark.parametrize("alpha", [0, 0.001])
def test_a_sparse_fit_reports_the_loss_of_its_optimal_rows(alpha):
    X, _ = topics(10, 200, 300, 200)
    fitted = NMF(10, beta_loss=1, alpha_W=alpha, alpha_H=0, l1_ratio=1, random_state=0)
    W, H = fitted.fit_transform(sp.csr_array(X)), fitted.components_
    assert violation(X, W, H, 1, alpha * X.shape[1]) < 1e-9
    assert_close(fitted.reconstruction_err_, np.sqrt(2 * kl_div(X, W @ H).sum()), 1e-11)


@pytest.mark.parametrize("form", ["unstored", "nan"])
def test_rows_with_far_fewer_entries_than_components_get_the_shortest_fit(form):
    random = np.random.default_rng(0)
    H, X = random.random((60, 40)) ** 3, random.uniform(1, 5, (12, 40))
    is_seen = random.random(X.shape) < np.linspace(0.1, 0.9, 12)[:, None]
    is_seen[:, 0] = True  # Older SciPy cannot solve for a row of nothing.
    holed = np.where(is_seen, X, np.nan)
    given = holed if form == "nan" else sp.csr_array(X * is_seen)
    W = NMF.from_components(H, missing=form, prior=None).transform(given)
    for x, w, seen in zip(X, W, is_seen, strict=True):
        best = nnls(H[:, seen].T, x[seen])[1]
        assert np.linalg.norm((x - w @ H)[seen]) <= best + 1e-9
        assert excess_length(w[None], H, seen) < 1e-7
