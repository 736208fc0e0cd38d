"""What the default solver promises of a fit."""

from functools import cache

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import decomposition
from sklearn.exceptions import ConvergenceWarning

from nmf_reference import COUNTS, SIZES, SMALL, error, model, violation
from rankfold import NMF
from suite import assert_close

BETAS = [2, 1, 0, 0.5, 1.5, 3]
each_size = pytest.mark.parametrize("size", SIZES)
main_losses = pytest.mark.parametrize("beta", [2, 1])


@cache
def plain_fit(size, beta):
    fitted = model(beta_loss=beta)
    return fitted, fitted.fit_transform(SIZES[size])


@each_size
@pytest.mark.parametrize("beta", [2, 1, 0])
@pytest.mark.parametrize(
    ("scale", "dtype"),
    [(1e-30, "f8"), (1e-9, "f8"), (1e4, "f8"), (1e30, "f8"), (1e-15, "f4"), (1e19, "f4")],
)
def test_the_scale_of_x_does_not_matter(size, beta, scale, dtype):
    X, fitted = (SIZES[size] * scale).astype(dtype), model(beta_loss=beta)
    W = fitted.fit_transform(X)
    assert W.dtype == fitted.components_.dtype == dtype
    expected = pytest.approx(plain_fit(size, beta)[0].reconstruction_err_, rel=1e-3)
    assert fitted.reconstruction_err_ / scale ** (beta / 2) == expected
    assert error(X, W, fitted.components_, beta) / scale ** (beta / 2) == expected


@each_size
@pytest.mark.parametrize("beta", BETAS)
def test_the_fit_returns_the_transform_and_its_error(size, beta):
    X, (fitted, W) = SIZES[size], plain_fit(size, beta)
    assert_close(W, model(beta_loss=beta).fit(X).transform(X), 1e-9)
    assert fitted.reconstruction_err_ == pytest.approx(error(X, W, fitted.components_, beta))
    assert violation(X, W, fitted.components_, beta) < 1e-6


@each_size
@main_losses
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("penalty", [{}, {"alpha_W": 0.01, "l1_ratio": 0.5}], ids=["", "penalised"])
def test_the_same_holds_for_sparse_counts(size, beta, dtype, penalty):
    X = sp.csr_array(np.random.default_rng(0).poisson(4 * SIZES[size]).astype(dtype))
    fitted = model(beta_loss=beta, **penalty)
    W = fitted.fit_transform(X)
    # Results that agree to 1e-9 can still round to neighbouring float32 values.
    assert_close(W, fitted.transform(X), max(1e-9, np.finfo(dtype).eps))
    assert fitted.reconstruction_err_ == pytest.approx(error(X, W, fitted.components_, beta), 1e-5)


@each_size
@pytest.mark.parametrize("beta", BETAS)
def test_components_are_alive_of_unit_length_and_in_order(size, beta):
    fitted, W = plain_fit(size, beta)
    np.testing.assert_allclose(np.linalg.norm(fitted.components_, axis=1), 1, rtol=1e-12)
    lengths = np.linalg.norm(W, axis=0)
    assert np.all(np.diff(lengths) <= 0)
    assert lengths[-1] > 0


@each_size
@pytest.mark.parametrize("beta", [2, 1, 0])
def test_the_default_call_converges_to_no_worse_than_scikit_learn(size, beta):
    X, solver = SIZES[size], "cd" if beta == 2 else "mu"
    theirs = decomposition.NMF(4, solver=solver, beta_loss=beta, tol=0, random_state=0).fit(X)
    ours = NMF(4, beta_loss=beta, random_state=0).fit(X)
    assert ours.reconstruction_err_ <= 1.001 * theirs.reconstruction_err_


@each_size
@main_losses
def test_a_tight_tolerance_reaches_a_stationary_point(size, beta):
    X, fitted = SIZES[size], model(beta_loss=beta, tol=0, max_iter=1000)
    W = fitted.fit_transform(X)
    best_H = NMF.from_components(W.T, beta_loss=beta).transform(X.T).T
    assert error(X, W, best_H, beta) > (1 - 1e-4) * fitted.reconstruction_err_


@main_losses
def test_single_precision_does_not_limit_an_exact_fit(beta):
    random = np.random.default_rng(0)
    W, H = (random.random(shape) * (random.random(shape) < 0.6) for shape in [(400, 3), (3, 120)])
    X = W @ H
    assert np.count_nonzero(X) > 20_000
    fitted = model(3, beta_loss=beta, tol=0, max_iter=600)
    assert_close(fitted.inverse_transform(fitted.fit_transform(X)), X, 1e-6 if beta == 2 else 1e-4)


@pytest.mark.parametrize("beta", [2, 1, 1.5])
@pytest.mark.parametrize("rows", [60, 600])
@pytest.mark.parametrize("noise", ["none", "poisson"])
def test_structural_zeros_are_fitted_as_well_as_by_scikit_learn(beta, rows, noise):
    random = np.random.default_rng(1)
    W, H = (random.random(shape) * (random.random(shape) < 0.6) for shape in [(rows, 3), (3, 90)])
    X = W @ H if noise == "none" else random.poisson(300 * W @ H) / 300
    solver = "cd" if beta == 2 else "mu"
    theirs = decomposition.NMF(3, solver=solver, beta_loss=beta, max_iter=3000, random_state=0)
    ours = model(3, beta_loss=beta).fit(X)
    assert ours.reconstruction_err_ <= 1.001 * theirs.fit(X).reconstruction_err_


@pytest.mark.parametrize("factor", [1e3, 1e6])
def test_a_rise_in_the_error_is_not_taken_for_convergence(factor):
    X = SMALL.copy()
    X[0] *= factor
    curve = model(beta_loss=1).fit(X).loss_curve_
    assert curve[-2] <= 1.001 * curve[:-1].min()


@main_losses
@pytest.mark.parametrize("factor", [1e-9, 1e4])
def test_the_error_is_true_with_a_column_in_other_units(beta, factor):
    X, fitted = SMALL.copy(), model(beta_loss=beta)
    X[:, 0] *= factor
    W = fitted.fit_transform(X)
    assert fitted.reconstruction_err_ == pytest.approx(error(X, W, fitted.components_, beta))


@pytest.mark.parametrize("solver", ["auto", "cd", "mu"])
def test_an_exact_sparse_fit_reports_its_true_error(solver):
    X = sp.csr_array(np.outer(COUNTS[:, [0]].toarray(), SMALL[0]))
    fitted = model(1, solver=solver, tol=0, max_iter=20)
    true = error(X, fitted.fit_transform(X), fitted.components_)
    assert fitted.reconstruction_err_ == pytest.approx(true, abs=1e-12 * X.max())


@main_losses
@pytest.mark.parametrize("init", [None, "random", "nndsvd", "nndsvda", "nndsvdar"])
def test_every_start_finds_the_planted_factors(beta, init):
    reached = model(beta_loss=beta, init=init).fit(SMALL).reconstruction_err_
    assert reached == pytest.approx(plain_fit("small", beta)[0].reconstruction_err_, rel=0.02)


@each_size
@main_losses
@pytest.mark.parametrize("init", [None, "random"])
def test_no_spare_component_is_left_dead(size, beta, init):
    fitted = model(20, beta_loss=beta, init=init, tol=0, max_iter=30)
    assert fitted.fit_transform(SIZES[size]).any(axis=0).all()
    np.testing.assert_allclose(np.linalg.norm(fitted.components_, axis=1), 1)


@main_losses
@pytest.mark.parametrize("flaw", ["empty", "repeated"])
def test_a_useless_component_in_the_start_is_put_to_use(beta, flaw):
    H = np.random.default_rng(0).random((4, 25))
    H[2] = 0 if flaw == "empty" else H[1]
    reached = model(beta_loss=beta, init="custom").fit(SMALL, H=H).reconstruction_err_
    assert reached < 1.05 * plain_fit("small", beta)[0].reconstruction_err_


@main_losses
def test_a_given_start_keeps_its_order(beta):
    H = plain_fit("small", beta)[0].components_[::-1]
    assert_close(model(beta_loss=beta, init="custom").fit(SMALL, H=H).components_, H, 0.05)


@each_size
@main_losses
def test_the_curve_has_the_error_of_each_iteration(size, beta):
    fitted, _ = plain_fit(size, beta)
    curve = fitted.loss_curve_
    assert curve.shape == (fitted.n_iter_,)
    assert curve[-1] == fitted.reconstruction_err_
    assert curve[-1] <= curve[-2] * 1.001 < curve[0]
    # The last one is after W was solved exactly, which gains a little more.
    assert curve[-2] == pytest.approx(curve[-1], rel=0.05)


@main_losses
@pytest.mark.parametrize("scale", [None, "std"])
def test_a_component_for_each_feature_of_a_wide_matrix_is_an_exact_fit(beta, scale):
    X, fitted = SMALL[:12], NMF(beta_loss=beta, scale=scale)
    W = fitted.fit_transform(X)
    assert_close(fitted.inverse_transform(W), X, 1e-6)
    assert np.all(np.diff(np.linalg.norm(W, axis=0)) < 1e-4)


@pytest.mark.parametrize("solver", ["auto", "cd", "mu"])
def test_reaching_max_iter_warns_at_the_callers_line(solver):
    fitted = model(solver=solver, max_iter=3)
    for call in (fitted.fit, fitted.fit_transform):
        with pytest.warns(ConvergenceWarning, match="iterations 3 reached") as caught:
            call(SMALL)
        assert [warning.filename for warning in caught] == [__file__]
    assert fitted.n_iter_ == 3
    assert model(solver=solver, max_iter=300, tol=0).fit(SMALL).n_iter_ == 300


@pytest.mark.parametrize(("solver", "beta"), [("auto", 2), ("auto", 1), ("cd", 2), ("mu", 1)])
def test_verbose_shows_a_bar_and_changes_nothing(solver, beta, capsys):
    quiet = model(solver=solver, beta_loss=beta).fit(SMALL)
    assert capsys.readouterr() == ("", "")
    loud = model(solver=solver, beta_loss=beta, verbose=True).fit(SMALL)
    assert f"{loud.n_iter_}/{loud.n_iter_}" in capsys.readouterr().err
    np.testing.assert_array_equal(loud.components_, quiet.components_)


@each_size
def test_a_penalty_on_w_alone_cannot_be_dodged(size):
    fitted = model(alpha_W=0.01, alpha_H=0, l1_ratio=1)
    W = fitted.fit_transform(SIZES[size])
    np.testing.assert_allclose(np.linalg.norm(fitted.components_, axis=1), 1)
    assert np.mean(W == 0) >= 0.25


@main_losses
def test_a_penalty_on_h_alone_cannot_be_dodged(beta):
    fitted = model(beta_loss=beta, alpha_W=0, alpha_H=0.01, l1_ratio=1)
    np.testing.assert_allclose(np.linalg.norm(fitted.fit_transform(SMALL), axis=0), 1, atol=0.35)
    assert fitted.reconstruction_err_ > 1.5 * plain_fit("small", beta)[0].reconstruction_err_


@each_size
@main_losses
@pytest.mark.parametrize("alphas", [(100, 0), (0, 100), (100, 100), (1e8, 0)], ids=str)
@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.filterwarnings("ignore:The penalties left")
def test_an_overwhelming_penalty_still_gives_true_factors(size, beta, alphas, l1_ratio):
    fitted = model(beta_loss=beta, alpha_W=alphas[0], alpha_H=alphas[1], l1_ratio=l1_ratio)
    W = fitted.fit_transform(SIZES[size])
    true = error(SIZES[size], W, fitted.components_, beta)
    assert fitted.reconstruction_err_ == pytest.approx(true)


@each_size
@main_losses
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_penalties_on_both_mean_what_they_do_in_scikit_learn(size, beta, l1_ratio):
    X = SIZES[size]
    settings = {"beta_loss": beta, "alpha_W": 0.004, "alpha_H": 0.01, "l1_ratio": l1_ratio}

    def penalty(A):
        return l1_ratio * A.sum() + (1 - l1_ratio) * np.sum(A**2) / 2

    def objective(W, H):
        penalties = 0.004 * X.shape[1] * penalty(W) + 0.01 * X.shape[0] * penalty(H)
        return error(X, W, H, beta) ** 2 / 2 + penalties

    ours = model(**settings, tol=1e-6)
    W, H = ours.fit_transform(X), ours.components_
    # Started from our answer, its solver has next to nothing to gain.
    solver = "cd" if beta == 2 else "mu"
    theirs = decomposition.NMF(4, init="custom", solver=solver, tol=0, max_iter=50, **settings)
    polished = theirs.fit_transform(X, W=W.copy(), H=H.copy())
    assert objective(W, H) <= 1.001 * objective(polished, theirs.components_)


@main_losses
def test_components_that_a_penalty_kills_are_named(beta):
    fitted = model(8, beta_loss=beta, alpha_W=0.05 if beta == 2 else 1.0, l1_ratio=1)
    with pytest.warns(UserWarning, match="The penalties left components") as caught:
        W = fitted.fit_transform(SMALL)
    dead = np.flatnonzero(~W.any(axis=0)).tolist()
    assert 0 < len(dead) < 8
    assert str(dead) in str(caught[0].message)


@pytest.mark.parametrize("seed", range(4))
def test_equal_disjoint_blocks_leave_no_component_dead(seed):
    # Tied singular values start several components on one block, and all but one die.
    X = np.kron(np.eye(40), np.ones((6, 5)))
    fitted = NMF(40, beta_loss=1, random_state=seed)
    assert fitted.fit_transform(X).any(axis=0).all()
    assert len(fitted.loss_curve_) == fitted.n_iter_


@pytest.mark.parametrize(("seed", "beta"), [(22, 0), (22, 0.5), (2, 0.5)])
def test_blocks_of_loud_and_quiet_entries_do_not_trap_a_low_beta(seed, beta):
    random = np.random.default_rng(seed)
    k, rows, columns = random.integers(2, 8), random.integers(20, 300), random.integers(15, 120)
    density, size = random.choice([0.3, 0.6, 1]), random.choice([1, 20, 1000])
    shapes = (rows, k), (k, columns)
    W, H = (random.gamma(0.7, 1, shape) * (random.random(shape) < density) for shape in shapes)
    X = random.poisson(size * W @ H) + 0.1
    peer = decomposition.NMF(k, solver="mu", beta_loss=beta, random_state=0, max_iter=2000).fit(X)
    assert model(k, beta_loss=beta).fit(X).reconstruction_err_ < 1.02 * peer.reconstruction_err_
