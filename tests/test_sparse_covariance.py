"""A tall sparse matrix gets its Gram matrix from the stored entries, in one pass."""

import h5py
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

from rankfold import PCA, OjaPCA, TruncatedSVD
from rankfold._sources import stored
from suite import assert_same_bits

K = 20


def tall_counts(dtype, rows=12_000, columns=270):
    """Columns from empty to full, and a stretch of empty rows."""
    random = np.random.default_rng(0)
    rates = np.r_[0, 5, np.geomspace(0.002, 0.5, columns - 2)][random.permutation(columns)]
    means = random.gamma(0.5, 1, (rows, 6)) @ random.gamma(0.5, 0.7, (6, columns)) * rates
    means[100:400] = 0
    return sp.csr_array(np.log1p(random.poisson(means)).astype(dtype))


def exact_values(X, is_centred):
    X = X.toarray().astype(np.float64)
    X -= is_centred * X.mean(axis=0)
    return np.sqrt(np.linalg.eigvalsh(X.T @ X)[::-1][:K])


@pytest.mark.parametrize("estimator", [PCA, TruncatedSVD])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 2e-6), ("f8", 1e-11)])
def test_one_pass_gives_the_values_and_the_same_bits_on_any_threads(
    estimator, dtype, tolerance, capsys
):
    X = tall_counts(dtype)
    model = estimator(K, n_threads=1, verbose=1).fit(X)
    assert " in 1 passes" in capsys.readouterr().out
    assert_allclose(model.singular_values_, exact_values(X, estimator is PCA), rtol=tolerance)
    assert_same_bits(estimator(K, n_threads=7).fit(X).components_, model.components_)


def test_weights_and_scales_reach_the_sums():
    X, model = tall_counts("f8", columns=700), OjaPCA(K, scale="std", half_life=5000, tol=1e-10)
    sparse, dense = (model.fit(form).explained_variance_ for form in (X, X.toarray()))
    assert_allclose(sparse, dense, rtol=1e-9)


def test_a_file_adds_its_sparse_and_its_crowded_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "BLOCK_ENTRIES", 150_000)
    X = tall_counts("f8", rows=24_000)
    X = sp.vstack([X, sp.csr_array(X[:1000].toarray() + 0.5)], format="csr")
    with h5py.File(tmp_path / "X.h5", "w") as file:
        file.attrs.update({"encoding-type": "csr_matrix", "shape": X.shape})
        file.update({key: getattr(X, key) for key in ("data", "indices", "indptr")})
        models = [PCA(K, n_threads=threads).fit(file) for threads in (1, 3)]
    assert_allclose(models[0].singular_values_, exact_values(X, is_centred=True), rtol=1e-11)
    assert_same_bits(*(model.components_ for model in models))


def test_a_large_mean_costs_an_uncentred_float32_matrix_no_second_search(capsys):
    X = np.random.default_rng(0).normal(6, 1, (4000, 150)).astype("f4")
    model = TruncatedSVD(K, verbose=1).fit(X)
    assert " in 1 passes" in capsys.readouterr().out
    assert_allclose(model.singular_values_, exact_values(sp.csr_array(X), False), rtol=2e-6)
