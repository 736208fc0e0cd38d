"""Tall matrices, which are fitted from a sample of their rows."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp

from rankfold import NMF, ConsensusNMF
from suite import worst_cosine

ROWS, COLUMNS, K = 40_000, 60, 4


def counts(rare_rows=0, seed=0):
    """Rows sorted by their leading program. The last program is in `rare_rows` rows alone."""
    random = np.random.default_rng(seed)
    H = np.kron(np.eye(K), np.ones(COLUMNS // K)) * random.uniform(1, 3, (K, COLUMNS)) + 0.02
    W = random.gamma(0.4, 1, (ROWS, K))
    if rare_rows:
        W[:, -1] = 0
        W[random.choice(ROWS, rare_rows, replace=False), -1] = 12
    return random.poisson(W[np.argsort(W.argmax(axis=1))] @ H).astype(np.float32), H


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("options", [{}, {"beta_loss": 1}, {"alpha_W": 1e-4}, {"scale": "std"}])
def test_a_sample_leads_to_the_minimum_of_all_the_rows(options, form):
    X, H = counts()
    model = NMF(K, random_state=0, **options).fit(form(X))
    start = H if model.scale_ is None else H / model.scale_
    whole = NMF(K, init="custom", tol=1e-6, **options).fit(form(X), H=start)
    assert model.reconstruction_err_ < 1.001 * whole.reconstruction_err_
    assert model.n_iter_ < whole.n_iter_


@pytest.mark.parametrize("beta", [2, 1])
@pytest.mark.parametrize("seed", range(3))
def test_a_program_that_the_even_sample_may_miss_is_found(beta, seed):
    X, H = counts(rare_rows=20, seed=seed)
    X[:, -COLUMNS // K :] *= 3
    model = NMF(K, beta_loss=beta, random_state=seed).fit(sp.csr_array(X))
    H[:, -COLUMNS // K :] *= 3
    assert worst_cosine(model.components_, H) > 0.95


def test_consensus_on_samples_is_stable():
    X, H = counts()
    model = ConsensusNMF(K, n_runs=4, random_state=0).fit(sp.csr_array(X))
    assert worst_cosine(model.components_, H) > 0.99
    assert model.stability_.min() > 0.95


def test_rows_of_no_weight_do_not_steer_the_fit():
    X, H = counts()
    weights = np.zeros(ROWS)
    weights[::800] = 1
    X[weights == 0] = X[weights == 0, ::-1] * np.arange(COLUMNS)
    tall = NMF(K, random_state=0).fit(X, sample_weight=weights)
    short = NMF(K, random_state=0).fit(X[weights > 0])
    assert tall.reconstruction_err_ < 1.005 * short.reconstruction_err_
    assert worst_cosine(tall.components_, H) > 0.8


@pytest.mark.parametrize("beta", [2, 1])
def test_a_sample_that_misses_every_weighted_row_is_not_used(beta):
    X, weights = counts()[0] + 1, np.zeros(ROWS)
    weights[[5, 9_001, 20_014, 30_015, 39_016]] = 1
    options = {"beta_loss": beta, "max_iter": 2000, "random_state": 0}
    tall = NMF(2, **options).fit(X, sample_weight=weights)
    short = NMF(2, **options).fit(X[weights > 0])
    assert tall.reconstruction_err_ == pytest.approx(short.reconstruction_err_, rel=0.02)


@pytest.mark.parametrize("beta", [2, 1])
def test_blocks_and_threads_draw_the_same_sample(beta):
    X = counts()[0].astype(np.float64)
    options = {"beta_loss": beta, "random_state": 0}
    one, many = (NMF(K, n_threads=n, **options).fit(sp.csr_array(X)) for n in (1, 3))
    np.testing.assert_array_equal(one.components_, many.components_)
    for form in (np.asarray, sp.csr_matrix):
        chunked = NMF(K, **options).fit(da.from_array(X, (9000, -1)).map_blocks(form))
        np.testing.assert_allclose(chunked.components_, one.components_, atol=2e-3)


@pytest.mark.parametrize("beta", [2, 1])
@pytest.mark.parametrize("columns", [65_535, 65_537])
def test_indices_of_either_width_give_the_same_fit(columns, beta):
    X = sp.csr_array(counts()[0][::100])
    wide = sp.hstack([sp.csr_array((X.shape[0], columns - COLUMNS), dtype=X.dtype), X], "csr")
    options = {"beta_loss": beta, "tol": 1e-7, "max_iter": 500, "random_state": 0}
    errors = [NMF(K, **options).fit(matrix).reconstruction_err_ for matrix in (X, wide)]
    assert errors[0] == pytest.approx(errors[1], rel=1e-4)
