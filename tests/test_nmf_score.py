"""`score`: the loss on entries that W was not solved on."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.model_selection import GridSearchCV

from nmf_reference import COUNTS, SMALL, model, planted
from rankfold import NMF

main_losses = pytest.mark.parametrize("beta", [2, 1])


@pytest.mark.parametrize("rank", [3, 6])
@pytest.mark.parametrize("noise", ["gaussian", "poisson", "gaussian with holes"])
def test_a_grid_search_finds_a_planted_rank(rank, noise):
    random = np.random.default_rng(rank)
    mean = random.gamma(0.5, 2, (150, rank)) @ random.gamma(0.5, 2, (rank, 60))
    if noise == "poisson":
        X, settings = sp.csr_array(random.poisson(mean)), {"beta_loss": 1}
    else:
        X, settings = np.maximum(mean + random.normal(0, 0.5, mean.shape), 0), {}
    if noise.endswith("holes"):
        X[random.random(X.shape) < 0.2], settings = np.nan, {"missing": "nan"}
    ranks = {"n_components": [rank - 1, rank, rank + 1, rank + 4]}
    search = GridSearchCV(model(tol=0, max_iter=200, **settings), ranks, cv=3).fit(X)
    assert search.best_params_ == {"n_components": rank}


@pytest.mark.parametrize("missing", [None, "nan", "unstored"])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_it_is_the_mean_loss_of_entries_that_W_never_saw(missing, form):
    # Each column has a component to itself: it is fitted exactly if seen, and as 0 if hidden.
    X = np.full((40, 10), 3.0)
    if missing is not None:
        X[np.random.default_rng(0).random(X.shape) < 0.4] = np.nan if missing == "nan" else 0
    X = sp.csr_array(X) if missing == "unstored" else form(X)
    assert NMF.from_components(np.eye(10), missing=missing).score(X) == pytest.approx(-4.5)


@main_losses
def test_a_true_model_scores_near_zero(beta):
    H = planted(3, 25)
    X = np.random.default_rng(0).random((30, 3)) @ H
    assert NMF.from_components(H, beta_loss=beta).score(X) == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("random_state", [None, 4, np.random.RandomState(0)])
def test_the_hidden_entries_are_the_same_on_every_call(random_state):
    known = NMF.from_components(SMALL[:3], random_state=random_state)
    assert known.score(SMALL) == known.score(SMALL)
    assert known.score(SMALL) != NMF.from_components(SMALL[:3], random_state=5).score(SMALL)


@pytest.mark.parametrize("beta", [2, 1, 1.5, 3])
def test_sparse_and_dense_agree(beta):
    known = NMF.from_components(SMALL[:3], beta_loss=beta, alpha_W=0.01)
    assert known.score(COUNTS) == pytest.approx(known.score(COUNTS.toarray()))


@pytest.mark.parametrize(("solver", "beta"), [("auto", 2), ("auto", 1), ("auto", 0.5), ("mu", 1)])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_an_unseen_feature_costs_something_finite(solver, beta, form):
    seen = np.arange(25) != 6
    fitted = model(solver=solver, beta_loss=beta, tol=0, max_iter=50).fit(SMALL * seen)
    assert -np.inf < fitted.score(form(SMALL)) < fitted.score(form(SMALL * seen))
    assert -np.inf < fitted.score(form(SMALL * ~seen)) < 0


@main_losses
@pytest.mark.parametrize("shape", [(1, 25), (60, 1), (1, 1), (7, 3)])
def test_tiny_shapes(beta, shape):
    rows, columns = shape
    known = NMF.from_components(SMALL[-2:, :columns], beta_loss=beta)
    assert -np.inf < known.score(SMALL[:rows, :columns]) < 0


@main_losses
def test_rows_count_by_their_weights(beta):
    known, spoilt = NMF.from_components(SMALL[:3], beta_loss=beta), SMALL.copy()
    spoilt[::2] = SMALL[::2, ::-1]
    odd = np.arange(60) % 2
    assert known.score(SMALL, sample_weight=np.full(60, 7.0)) == pytest.approx(known.score(SMALL))
    assert known.score(spoilt, None, odd) == pytest.approx(known.score(SMALL, None, odd))
    assert known.score(spoilt) < known.score(SMALL)
